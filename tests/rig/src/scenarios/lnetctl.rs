// SPDX-License-Identifier: GPL-2.0

//! Lustre's tools, which must print for the Rust driver on a what they do for the C driver on b.
//!
//! Up to 2.17.0, the C driver and `lnetctl` have faults that the comparisons must avoid.

use super::{Body, Need, Scenario, AGAINST_C};
use crate::guest::{host_file, quote};
use crate::host::{Lustre, Nid};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};

/// Each holds a's answers to those of the C driver on b.
const fn compared(name: &'static str, body: Body) -> Scenario {
    Scenario::new(name, AGAINST_C, body).needing(Need::OneLustre)
}

pub const SCENARIOS: &[Scenario] = &[
    compared("lnetctl-add", add),
    compared("lnetctl-module-options", module_options),
    compared("lnetctl-set", set),
    compared("lnetctl-import-export", import_export),
    compared("lnetctl-two-interfaces", two_interfaces).with_two_rails(),
    compared("lnetctl-peers", peers),
    compared("lnetctl-autoload", autoload),
];

const SHOW: &str = "lnetctl net show -v";
const DELETE: &str = "lnetctl net del --net o2ib";

/// Runs a command on both nodes, with `$N` as the last byte of their addresses. Both must print the
/// same, but for that byte.
fn on_both(a: &Node<'_>, b: &Node<'_>, command: &str) -> Result<String> {
    let host = |node: &Node<'_>| node.guest.address.octets()[3];
    let [ours, theirs] = [a, b].map(|node| {
        let command = format!("N={}; {command}", host(node));
        node.guest.spawn(&command)
    });
    let ours = ours?.finish()?;
    let theirs = theirs?
        .finish()?
        .replace(&format!(".{}@", host(b)), &format!(".{}@", host(a)));
    ensure!(
        ours == theirs,
        "`{command}` prints\n{ours}\nbut with the C driver\n{theirs}"
    );
    Ok(ours)
}

/// Runs a command on both, and returns the nets that both then have.
fn configure(a: &Node<'_>, b: &Node<'_>, command: &str) -> Result<Status> {
    on_both(a, b, command)?;
    Status::parse(&on_both(a, b, SHOW)?)
}

/// Fails unless the last NI that `node` has shown has these values, given as `key=value`.
fn expect_last(node: &Node<'_>, nets: &Status, values: &str) -> Result<()> {
    let old = node.release()? < Lustre::V2_16;
    for (key, value) in values.split(' ').filter_map(|pair| pair.split_once('=')) {
        // Before 2.17 the default is LNet's timeout, and before 2.16 lnetctl takes a 0 for no value.
        if ((key, value) == ("timeout", "50") && node.is_before(Lustre::V2_17))
            || (old && (key, value) == ("peer_timeout", "0"))
        {
            continue;
        }
        let shown = !(old && ["timeout", "tos"].contains(&key));
        ensure!(
            nets.values(key).last() == shown.then_some(&value),
            "{key} is not {value} in {nets:?}"
        );
    }
    Ok(())
}

fn load(a: &Node<'_>, b: &Node<'_>, options: &str) -> Result<()> {
    a.load_driver(options)?;
    b.load_driver(options)
}

fn add(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    load(a, b, "")?;
    let release = b.release()?;
    let by_nid = if release < Lustre::V2_16 {
        "--net o2ib1 --if eth0"
    } else if release <= Lustre::V2_17 {
        // There the C driver cannot find an interface by its NID.
        "$([ $N = 1 ] && echo --nid 10.0.0.1@o2ib1 || echo --net o2ib1 --if eth0)"
    } else {
        "--nid 10.0.0.$N@o2ib1"
    };
    for (options, values) in [
        (
            "--net o2ib --if eth0",
            "nid=10.0.0.1@o2ib status=up peer_credits=8 timeout=50 tos=-1",
        ),
        (by_nid, "nid=10.0.0.1@o2ib1"),
        (
            "--net o2ib2 --if eth0 --cpt [0] --peer-credits 32 --credits 512 --peer-timeout 60 \
             --peer-buffer-credits 4 --conns-per-peer 3 --tos 104",
            "CPT=[0] peer_credits=32 peercredits_hiw=16 concurrent_sends=32 credits=512 \
             peer_timeout=60 peer_buffer_credits=4 conns_per_peer=3 tos=104",
        ),
        (
            "--net o2ib3 --if eth0 --peer-credits 300 --credits 100 --peer-timeout 0 --tos 0",
            "peer_credits=100 peer_timeout=0 tos=0",
        ),
    ] {
        let options = match options.split_once(" --tos") {
            Some((known, _)) if release < Lustre::V2_16 => known,
            _ => options,
        };
        // That lnetctl frees a list of partitions twice.
        let options = match release {
            [2, 16, _] => options.replace("--cpt [0] ", ""),
            _ => options.to_owned(),
        };
        expect_last(
            a,
            &configure(a, b, &format!("lnetctl net add {options}"))?,
            values,
        )?;
    }
    on_both(a, b, "! lnetctl net add --net o2ib --if eth0")?;

    // The four nets share a listener, and each keeps its own tunables.
    let nid = |net| Nid { net, ..b.nid() };
    for net in 0..4 {
        a.guest.run(&a.ping_command(nid(net)))?;
    }
    a.guest.wait_until("net 2 had three connections", || {
        let list = a.guest.run("lctl --net o2ib2 conn_list")?;
        Ok(list.matches(&nid(2).to_string()).count() == 3)
    })?;

    let by_nid = if release < Lustre::V2_16 {
        by_nid
    } else {
        "--nid 10.0.0.$N@o2ib1"
    };
    let left = on_both(
        a,
        b,
        &format!("{DELETE} --if eth0; lnetctl net del {by_nid}; {DELETE}3; lnetctl net show"),
    )?;
    Status::parse(&left)?.expect("nid", &["0@lo", "10.0.0.1@o2ib2"])?;
    a.guest.wait_until("net 2 answered", || a.reaches(nid(2)))?;
    on_both(a, b, "lnetctl net del --net o2ib2").map(drop)
}

/// An NI takes from the module what its command leaves out.
fn module_options(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    for (options, values) in [
        (
            "peer_credits=32 peer_credits_hiw=20 credits=1024 concurrent_sends=64 ntx=2048 \
             map_on_demand=256 fmr_pool_size=2048 fmr_flush_trigger=512 fmr_cache=0 \
             conns_per_peer=4 tos=8 timeout=65 peer_timeout=0 peer_buffer_credits=2",
            "peer_credits=16 peercredits_hiw=15 concurrent_sends=32 ntx=2048 tos=8 timeout=65",
        ),
        (
            "conns_per_peer=0 timeout=0 map_on_demand=0 peer_timeout=-1",
            "conns_per_peer=1",
        ),
    ] {
        let (mut options, mut values) = (options.to_owned(), values.to_owned());
        if b.is_before(Lustre::V2_16) {
            // That C driver shows the one as it was given, and forgets the other for a net with options.
            options = options
                .replace("demand=256", "demand=1")
                .replace("sends=64", "sends=16");
            options = options.replace("tos=8", "");
            values = values.replace("sends=32", "sends=16");
        }
        load(a, b, &options)?;
        let commands = "lnetctl net add --net o2ib --if eth0
            lnetctl net add --net o2ib1 --if eth0 --peer-credits 16";
        expect_last(a, &configure(a, b, commands)?, &values)?;
        on_both(a, b, &format!("{DELETE}; {DELETE}1"))?;
        a.down_with(b)?;
    }
    Ok(())
}

fn set(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    b.up("")?;
    if b.release()? >= Lustre::V2_17 {
        let nets = configure(a, b, "lnetctl net set --net o2ib --lnd-timeout 65")?;
        expect_last(a, &nets, "timeout=65")?;
    }
    for (options, values) in [
        // Lustre 2.17.57 applies this to no NI.
        ("--nid 10.0.0.$N@o2ib --conns-per-peer 2", ""),
        ("--all --conns-per-peer 3", "conns_per_peer=3"),
    ] {
        expect_last(
            a,
            &configure(a, b, &format!("lnetctl net set {options}"))?,
            values,
        )?;
    }
    a.ping(b)?;
    a.wait_for_connections(b, 3)
}

const CONFIGURATION: &str = "net:
    - net type: o2ib
      local NI(s):
        - interfaces:
            0: eth0
          tunables:
            peer_timeout: 90
            peer_credits: 16
            peer_buffer_credits: 2
            credits: 128
          lnd tunables:
            peercredits_hiw: 12
            map_on_demand: 1
            concurrent_sends: 24
            fmr_pool_size: 1024
            fmr_flush_trigger: 256
            fmr_cache: 1
            ntx: 1024
            conns_per_peer: 2
            timeout: 7
            tos: 32
";

/// A configuration survives the C driver's export and both drivers' import.
fn import_export(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let import = |option: &str, yaml: &str| {
        format!(
            "echo {} >/run/net; lnetctl import {option} /run/net",
            quote(yaml)
        )
    };
    load(a, b, "")?;
    let values = "peer_timeout=90 peer_credits=16 credits=128 conns_per_peer=2 timeout=50 tos=32";
    expect_last(a, &configure(a, b, &import("", CONFIGURATION))?, values)?;
    on_both(a, b, "lnetctl export --backup")?;
    let mut backup = b.guest.run("lnetctl export --backup")?;
    if b.release()? <= Lustre::V2_17 {
        // There lnetctl refuses this line of its own export.
        backup = backup.replace("map_on_demand: true", "map_on_demand: 1");
    }
    on_both(a, b, DELETE)?;
    expect_last(a, &configure(a, b, &import("", &backup))?, values)?;
    on_both(a, b, DELETE)?;

    // There lnetctl cannot be told to use the ioctl.
    if b.release()? <= Lustre::V2_17 {
        return Ok(());
    }
    // Through netlink, lnetctl passes on only two of the driver's keys. Through the ioctl it
    // passes on all but the return mark.
    expect_last(
        a,
        &configure(a, b, &import("--old-api", CONFIGURATION))?,
        "peer_credits=16 peercredits_hiw=8 concurrent_sends=24 fmr_pool_size=1024 \
         fmr_flush_trigger=256 ntx=1024 timeout=50",
    )?;
    on_both(a, b, DELETE).map(drop)
}

fn two_interfaces(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    load(a, b, "")?;
    let nets = configure(a, b, "lnetctl net add --net o2ib --if eth0,eth1")?;
    nets.expect("nid", &["0@lo", "10.0.0.1@o2ib", "10.0.1.1@o2ib"])?;
    Status::devices(a)?.expect("device", &["rxe0 port 1", "rxe1 port 1"])?;

    let nets = configure(a, b, &format!("{DELETE} --if eth0"))?;
    nets.expect("nid", &["0@lo", "10.0.1.1@o2ib"])?;
    Status::devices(a)?.expect("device", &["rxe1 port 1"])?;
    let address = b.guest.address_of(1);
    a.guest.run(&a.ping_command(Nid { address, net: 0 }))?;
    on_both(a, b, DELETE).map(drop)
}

fn peers(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let lctl = |words| format!("lctl --net o2ib {words}");
    a.connect(b, "conns_per_peer=2")?;
    a.wait_for_connections(b, 2)?;
    b.wait_for_connections(a, 2)?;
    for (node, peer) in [(a, b), (b, a)] {
        let list = node.guest.run(&lctl("conn_list"))?;
        ensure!(
            list == format!("{} mtu 4096\n", peer.nid()).repeat(2),
            "{list}"
        );
        let list = node.guest.run(&lctl("peer_list"))?;
        let words: Vec<_> = list.split_whitespace().collect();
        ensure!(
            words.len() == 2 && words[0] == peer.nid().to_string(),
            "{list}"
        );
    }

    if a.release()? >= Lustre::V2_16 {
        let lines = a.rust_log()?.len();
        a.guest
            .run(&format!("lnetctl debug peer --nid {}", b.nid()))?;
        let logged = a.rust_log()?.split_off(lines).concat();
        ensure!(
            logged.contains(&b.nid().to_string()) && logged.matches("credits").count() >= 2,
            "debug peer logged {logged:?}"
        );
    }

    for command in ["disconnect 10.0.0.9@o2ib", "del_peer 10.0.0.9@o2ib"] {
        on_both(a, b, &format!("! {}", lctl(command)))?;
    }
    // Without a NID they mean every peer.
    for command in ["disconnect", "del_peer"] {
        a.guest.run(&lctl(command))?;
        a.wait_for_connections(b, 0)?;
        b.wait_for_connections(a, 0)?;
        a.ping(b)?;
    }
    Ok(())
}

/// LNet asks for the driver by name, for a `net add` and for its own `networks` option.
fn autoload(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const HELPER: &str = "/proc/sys/kernel/modprobe";

    let usual = a.guest.run(&format!("cat {HELPER}"))?;
    for node in [a, b] {
        let script = format!(
            "#!/bin/sh\n[ \"$3\" = ko2iblnd ] && /run/bin/insmod {} ipif_name=eth0 peer_credits=16",
            host_file(&node.module)
        );
        node.guest.run(&format!(
            "echo {} >/run/modprobe; chmod +x /run/modprobe; echo /run/modprobe >{HELPER}",
            quote(&script)
        ))?;
    }
    let nets = configure(a, b, "lnetctl net add --net o2ib --if eth0")?;
    expect_last(a, &nets, "nid=10.0.0.1@o2ib peer_credits=16")?;
    on_both(a, b, &format!("{DELETE}; rmmod ko2iblnd"))?;

    // There the C driver garbles the NID of a net that names no interface.
    let theirs = if (Lustre::V2_16..=Lustre::V2_17).contains(&b.release()?) {
        "o2ib(eth0)"
    } else {
        "o2ib"
    };
    for (node, first) in [(a, "o2ib"), (b, theirs)] {
        node.host
            .restart_with(node.guest, &format!("{first},o2ib1(eth0)[0]"))?;
    }
    let nets = Status::parse(&on_both(a, b, SHOW)?)?;
    nets.expect("nid", &["0@lo", "10.0.0.1@o2ib", "10.0.0.1@o2ib1"])?;
    expect_last(a, &nets, "peer_credits=16 peercredits_hiw=8")?;
    a.ping(b)?;
    let undo = format!(
        "{DELETE}; {DELETE}1; rmmod ko2iblnd; echo {} >{HELPER}",
        usual.trim()
    );
    on_both(a, b, &undo).map(drop)
}
