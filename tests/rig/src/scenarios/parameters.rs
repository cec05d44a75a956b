// SPDX-License-Identifier: GPL-2.0

//! The module parameters: what there is, what loads, and what each does on the wire.

use super::{Scenario, BESIDE_C, ONCE};
use crate::fault;
use crate::host::Lustre;
use crate::host::{Op, Transfer};
use crate::node::Node;
use crate::pairing::Driver;
use crate::wire::{Kind, Message};
use anyhow::{ensure, Context, Result};
use std::collections::BTreeSet;
use std::fs;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("parameters-declared", BESIDE_C, declared).in_production(),
    Scenario::new("parameters-from-the-field", BESIDE_C, from_the_field),
    Scenario::new("parameters-clamped", BESIDE_C, clamped),
    Scenario::new("parameters-impossible", ONCE, impossible),
    Scenario::new("parameters-of-the-path", BESIDE_C, of_the_path).on_ethernet(),
    Scenario::new("parameters-live", BESIDE_C, live),
];

/// The C driver's parameters: name, type, default and mode.
const DECLARED: [&str; 27] = [
    "service int 987 444",
    "cksum int 0 644",
    "timeout int 50 644",
    "nscheds int 0 444",
    "conns_per_peer uint 1 444",
    "ntx int 512 444",
    "credits int 256 444",
    "peer_credits int 8 444",
    "peer_credits_hiw int 0 444",
    "peer_buffer_credits int 0 444",
    "peer_timeout int 180 444",
    "ipif_name charp ib0 444",
    "retry_count int 5 644",
    "rnr_retry_count int 6 644",
    "keepalive int 100 644",
    "ib_mtu int 0 444",
    "concurrent_sends int 0 444",
    "use_fastreg_gaps int 0 444",
    "map_on_demand int 1 444",
    "fmr_pool_size int 512 444",
    "fmr_flush_trigger int 384 444",
    "fmr_cache int 1 444",
    "dev_failover int 0 444",
    "require_privileged_port int 0 644",
    "use_privileged_port int 1 644",
    "wrq_sge uint 2 444",
    "tos int -1 444",
];
const ADDED: [&str; 5] = [
    "require_nid_address int 1 644",
    "extensions int 1 644",
    "mr_policy charp fastreg 444",
    "max_conns_per_host uint 256 644",
    "max_handshakes uint 8192 644",
];

/// The same for a loaded module, from its `.modinfo` section and sysfs.
fn declarations(node: &Node<'_>) -> Result<BTreeSet<String>> {
    let files = node
        .guest
        .run("cd /sys/module/ko2iblnd/parameters; grep . *; stat -c %n:%a *")?;
    let module = fs::read(&node.module)?;
    let strings = module.split(|&byte| byte == 0);
    let types = strings.filter_map(|text| text.strip_prefix(b"parmtype="));
    types
        .map(|text| {
            let (name, kind) = str::from_utf8(text)?.split_once(':').context("no type")?;
            // An `int` with a range check is declared as a type of its own name.
            let kind = if kind == name { "int" } else { kind };
            let shown = files
                .lines()
                .filter_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
            Ok(format!("{name} {kind} {}", Vec::from_iter(shown).join(" ")))
        })
        .collect()
}

fn declared(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    for node in [a, b] {
        node.load_driver("")?;
        let added = ADDED.into_iter().filter(|_| node.driver == Driver::Rust);
        let mut expected: BTreeSet<String> =
            DECLARED.into_iter().chain(added).map(From::from).collect();
        if node.is_before(Lustre::V2_17) {
            expected.remove("timeout int 50 644");
            expected.insert("timeout int 0 644".into());
        }
        if node.driver == Driver::Rust {
            expected.remove("require_privileged_port int 0 644");
            expected.insert("require_privileged_port int -1 644".into());
        }
        if node.has_c_driver_of_2_15() {
            expected.remove("tos int -1 444");
        }
        let found = declarations(node)?;
        let odd: Vec<_> = found.symmetric_difference(&expected).collect();
        ensure!(odd.is_empty(), "the {:?} driver: {odd:?}", node.driver);
    }
    let traces = fault::traces(a)?;
    ensure!(traces == [false; 2], "it has fault points: {traces:?}");

    a.down()?;
    let defaults = DECLARED.map(|line| {
        let words: Vec<_> = line.split(' ').collect();
        format!("{}={}", words[0], words[2])
    });
    a.up(&defaults.join(" "))?;
    b.net_add(0)?;
    a.ping(b)
}

/// The nodes that have something to show: a, and b if it has the other driver.
fn each_driver<'n>(a: &'n Node<'n>, b: &'n Node<'n>) -> impl Iterator<Item = &'n Node<'n>> {
    [a].into_iter().chain((b.driver != a.driver).then_some(b))
}

/// Starts a node, which must settle on these peer credits, return mark and concurrent sends.
fn expect_settled(node: &Node<'_>, options: &str, expected: [u64; 3]) -> Result<()> {
    node.up(options)?;
    let names = ["peer_credits", "peer_credits_hiw", "concurrent_sends"];
    for (name, expected) in names.into_iter().zip(expected) {
        let value = node.host.tunable(node.guest, name)?;
        ensure!(
            value == expected,
            "{options} gives the {:?} driver {name}={value}, not {expected}",
            node.driver
        );
    }
    Ok(())
}

/// Lines from Lustre's Omni-Path profiles, vendors' guides and sites.
fn from_the_field(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const OPA: &str = "fmr_pool_size=2048 fmr_flush_trigger=512 fmr_cache=1 conns_per_peer=4";
    let lines = [
        (
            &*format!(
                "peer_credits=32 peer_credits_hiw=16 credits=1024 concurrent_sends=64 ntx=2048 \
                 map_on_demand=256 {OPA}"
            ),
            [32, 16, 64],
        ),
        (
            &*format!(
                "peer_credits=128 peer_credits_hiw=64 credits=1024 concurrent_sends=256 ntx=2048 \
                 map_on_demand=32 {OPA}"
            ),
            [128, 64, 256],
        ),
        (
            &*format!(
                "peer_credits=128 peer_credits_hiw=64 credits=1024 ntx=2048 map_on_demand=256 {OPA}"
            ),
            [128, 64, 128],
        ),
        (
            "peer_credits=32 concurrent_sends=64 peer_credits_hiw=16 map_on_demand=0",
            [32, 16, 64],
        ),
        (
            "conns_per_peer=4 peer_credits=42 concurrent_sends=84 ntx=2048 credits=1024",
            [42, 21, 84],
        ),
        ("dev_failover=1", [8, 4, 8]),
    ];
    b.up("")?;
    for (options, expected) in lines {
        expect_settled(a, options, expected)?;
        a.ping(b)?;
        a.down()?;
    }
    a.expect_log("changed from", 0)?;
    a.expect_log("unknown parameter", 0)
}

fn clamped(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let cases = [
        (
            "peer_credits=4 peer_credits_hiw=1 concurrent_sends=99",
            [8, 4, 16],
        ),
        (
            "peer_credits=300 credits=512 peer_credits_hiw=300 concurrent_sends=2",
            [255, 254, 127],
        ),
        ("peer_credits=64 credits=20 retry_count=9", [20, 10, 20]),
    ];
    for node in each_driver(a, b) {
        for (options, expected) in cases {
            expect_settled(node, options, expected)?;
            node.down()?;
        }
    }
    b.up("")?;

    let changes = [
        "peer_credits changed from 4 to 8: it must be 8 to 255",
        "peer_credits_hiw changed from 1 to 4: it must be at least half of peer_credits",
        "concurrent_sends changed from 99 to 16: it must be between half and twice peer_credits",
        "peer_credits changed from 300 to 255: it must be 8 to 255",
        "peer_credits_hiw changed from 300 to 254: it must be at least half of peer_credits, and less",
        "concurrent_sends changed from 2 to 127: it must be between half and twice peer_credits",
        "peer_credits changed from 64 to 20: it must be 8 to 255, and no more than credits",
        "retry_count changed from 9 to 7: it must be 0 to 7",
    ];
    changes.iter().try_for_each(|line| a.expect_log(line, 1))?;
    a.expect_log("changed from", changes.len())
}

fn impossible(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    for (name, value, range, loads) in [
        ("tos", 256, "-1 to 255", false),
        ("tos", -2, "-1 to 255", false),
        ("ib_mtu", 1500, "0, 256, 512, 1024, 2048 or 4096", true),
        ("service", 65536, "1 to 65535", true),
        ("credits", 0, "3 or more", true),
        ("fmr_pool_size", -1, "0 to 2147483647", true),
    ] {
        let option = format!("{name}={value}");
        let loaded = a.load_driver(&option).is_ok();
        ensure!(loaded == loads, "with {option}, loaded is {loaded}");
        ensure!(a.net_add(0).is_err(), "a net started with {option}");
        a.wait_for_log(&format!("{name} is {value}, but must be {range}"))?;
        a.down()?;
    }
    a.connect(b, "")
}

/// The end that connects sets the type of service and the MTU for both.
fn of_the_path(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("service=1987 tos=104 ib_mtu=1024")?;
    b.up("service=1987")?;
    a.guest.record(|| {
        a.ping(b)?;
        for node in [a, b] {
            let listed = node.host.path_mtus(node.guest)?;
            ensure!(listed == ["1024"], "{} lists {listed:?}", node.guest.name);
        }
        a.verify(b)
    })?;
    let seen = a.guest.recorded_transport()?;
    ensure!(
        seen.services == [1987].into() && seen.tos == [104].into() && seen.mtus == [1024].into(),
        "{seen:?}"
    );

    a.host.stop_traffic()?;
    a.down()?;
    a.up("")?;
    ensure!(!a.reaches(b.nid())?, "b answered on another port");
    a.wait_for_log("on port 987: the peer refused: nothing listens there")?;
    Ok(())
}

/// Has a connect to b afresh, and returns what a sent.
fn connect_again(a: &Node<'_>, b: &Node<'_>) -> Result<Vec<Message>> {
    a.disconnect(b)?;
    b.wait_for_connections(a, 0)?;
    let mut seen = a.guest.record(|| a.ping(b))?;
    seen.retain(|message| message.from == a.guest.address);
    Ok(seen)
}

/// Each writable parameter is changed under a running net.
fn live(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    // An idle connection looks at the parameters four times in each timeout.
    let (long, short) = (a.guest.seconds(8).into(), a.guest.seconds(1).into());
    a.connect(b, &format!("keepalive=0 timeout={long}"))?;
    b.set_parameter("require_privileged_port", 0)?;
    for (cksum, retries, rnr_retries, privileged) in [(1, 3, 2, 0), (0, 7, 4, 1)] {
        a.set_parameter("cksum", cksum)?;
        a.set_parameter("retry_count", retries.into())?;
        a.set_parameter("rnr_retry_count", rnr_retries.into())?;
        a.set_parameter("use_privileged_port", privileged)?;
        let sent = connect_again(a, b)?;
        let port = sent.iter().find_map(|message| message.source_port);
        let transport = a.guest.recorded_transport()?;
        ensure!(
            sent.iter().all(|m| m.has_checksum() == (cksum == 1))
                && port.map(|port| port < 1024) == Some(privileged == 1)
                && transport.retries == [(retries, rnr_retries)].into(),
            "from port {port:?}, with {transport:?}, a sent {sent:02x?}"
        );
    }

    a.guest.record_until(
        || a.set_parameter("keepalive", 1),
        |message| message.kind == Kind::Noop && message.from == a.guest.address,
    )?;
    a.set_parameter("keepalive", 0)?;

    a.set_parameter("require_privileged_port", 1)?;
    b.set_parameter("use_privileged_port", 0)?;
    a.disconnect(b)?;
    b.wait_for_connections(a, 0)?;
    ensure!(!b.reaches(a.nid())?, "a answered an unprivileged port");
    a.wait_for_log("it came from the unprivileged port")?;
    a.set_parameter("require_privileged_port", 0)?;
    b.reconnect(a)?;

    // The line tells which limit applied.
    let get = Transfer::new(Op::Get, 65536);
    a.host.start_load(&[a.flow(b, &get)])?;
    a.set_parameter("timeout", short)?;
    b.host.hold(b.guest)?;
    let line = a.wait_for_log("a message waited ")?;
    b.host.release(b.guest)?;
    let mut words = line.split(' ').skip_while(|&word| word != "waited");
    let waited: u64 = words.nth(1).context("no time")?.parse()?;
    ensure!((short..long).contains(&waited), "{line}");
    Ok(())
}
