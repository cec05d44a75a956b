// SPDX-License-Identifier: GPL-2.0

//! Loading, configuring and unloading.

use super::steps::recover;
use super::{Scenario, Scope, Skipped, EACH_LNET, REAL_LNET};
use crate::fault::Fault;
use crate::host::{Lustre, Minilnet, Nid};
use crate::node::Node;
use crate::pairing::Driver;
use crate::status::Status;
use anyhow::{ensure, Context, Result};
use rustix::io::Errno;
use std::time::Instant;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("net-add-del-repeated", Scope::All, add_del_repeated).in_parallel(),
    Scenario::new("net-del-under-load", Scope::All, |a, b| {
        del_under_load(a, b, 2)
    })
    .in_parallel()
    .closing_under_load(),
    Scenario::new("net-del-100-times", Scope::BothRust, |a, b| {
        del_under_load(a, b, 100)
    })
    .in_parallel()
    .lengthy(),
    Scenario::new(
        "unconfigure-while-parsing",
        REAL_LNET,
        unconfigure_while_parsing,
    )
    .with_hooks(),
    Scenario::new("rmmod-refused", Scope::OneNode, rmmod_refused),
    Scenario::new("rmmod-with-open-files", EACH_LNET, rmmod_with_open_files).in_parallel(),
    Scenario::new("net-add-duplicate-nid", REAL_LNET, duplicate_nid),
];

fn add_del_repeated(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    for (from, to) in [(a, b), (b, a), (a, b), (b, a)] {
        a.net_del(0)?;
        b.wait_for_connections(a, 0)?;
        a.net_add(0)?;
        from.ping(to)?;
    }
    Ok(())
}

/// b deletes and adds its net, and then unloads, while a never stops sending.
fn del_under_load(a: &Node<'_>, b: &Node<'_>, rounds: u32) -> Result<()> {
    let bare = b.guest.rdma_resources()?;
    a.connect(b, "")?;
    let (to, seconds) = (b.nid(), a.guest.seconds(1));
    let commands = if a.has_minilnet() {
        // More than the credits, so that some are always queued.
        let keys = format!("to={to} size=65536 count=9999 concurrency=16 timeout={seconds}");
        ["put", "get"].map(|verb| Minilnet::command(&format!("{verb} {keys}")))
    } else {
        // `lst` gives up at the first deletion.
        a.start_load(b)?;
        [(); 2].map(|()| a.host.ping_command(to, seconds))
    };
    let senders = commands.map(|command| a.guest.repeat(&format!("{command} || usleep 20000")));

    for round in 0..rounds {
        if round > 0 {
            b.net_add(0)?;
        }
        del_while_busy(a, b, &bare).with_context(|| format!("deletion {round}"))?;
    }
    b.down()?;
    for sender in senders {
        sender?.stop()?;
    }
    if a.has_minilnet() {
        Minilnet::wait_until_all_finalized(a.guest)?;
        let aborted = Minilnet::failed_with(a.guest, Errno::CONNABORTED)?;
        ensure!(
            aborted >= rounds.into(),
            "the closes failed {aborted} waiting messages"
        );
    }
    a.wait_for_connections(b, 0)?;
    b.expect_log("did not give back", 0)?;
    b.up("")?;
    recover(a, b)
}

/// When the deletion returns, b must be back to its `bare` RDMA resources. Only the CM id of a
/// disconnect that a has not answered within a second may stay, until a answers.
fn del_while_busy(a: &Node<'_>, b: &Node<'_>, bare: &str) -> Result<()> {
    b.guest.wait_until("a was sending to it", || {
        let queues = || anyhow::Ok(Status::peers(a)?.values("queued").iter().any(|&n| n != "0"));
        Ok(b.connections_to(a)? > 0 && (!a.has_minilnet() || queues()?))
    })?;
    let start = Instant::now();
    b.net_del(0)?;
    let took = start.elapsed();
    if b.driver == Driver::Rust {
        ensure!(
            took.as_secs() < b.guest.seconds(10).into(),
            "it took {took:?}"
        );
        let left = b.guest.rdma_resources()?;
        let unanswered = took.as_secs() >= 1 && left.replace("cm_id 1 ", "cm_id 0 ") == bare;
        ensure!(left == bare || unanswered, "after {took:?} it left {left}");
        b.guest.wait_for_resources(bare)?;
    }
    Ok(())
}

/// Messages reach `lnet_parse` while LNet stops. Lustre 2.14 has the first wait for a mutex that it
/// holds during the NI's shutdown, and Lustre 2.15 before 2.15.6 forgets the second.
fn unconfigure_while_parsing(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const DEAD: &str = "10.0.0.99@o2ib";

    a.up("")?;
    a.net_add(1)?;
    b.load_driver("")?;
    b.net_add(1)?;
    let second = Nid { net: 1, ..a.nid() };
    let ping = || b.guest.try_run(&b.host.ping_command(second, 2));
    let first_net = Fault::new(a, "slow_shutdown");
    first_net.arm(a.guest.seconds(60) * 1000, 1, 1)?;

    // LNet stops only after its discovery of this router has failed, which takes seconds.
    let stopping = a.guest.spawn(&format!(
        "rmmod lnet_selftest; lnetctl route add --net o2ib9 --gateway {DEAD}
        until lctl --net o2ib peer_list | grep -q {DEAD}; do usleep 20000; done
        : >/run/stopping; lnetctl lnet unconfigure"
    ))?;
    a.guest.run(
        "until [ -e /run/stopping ]; do usleep 20000; done; rm /run/stopping; usleep 500000",
    )?;
    ping()?;
    first_net.wait_for_hits(1)?;
    ping()?;
    let was_parsing = |line: &String| line.contains("error -108 looking up sender");
    a.guest.wait_until("LNet had turned a message down", || {
        Ok(a.guest.log()?.iter().any(was_parsing))
    })?;
    first_net.disarm()?;
    stopping.finish()?;

    a.guest.run("lnetctl lnet configure")?;
    Lustre::load_selftest(a.guest)?;
    a.net_add(0)?;
    a.net_add(1)?;
    a.net_del(1)?;
    b.net_del(1)?;
    b.net_add(0)?;
    recover(a, b)
}

/// One file is half read, and the other not at all.
fn rmmod_with_open_files(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let reader = a.guest.spawn(
        "cd /sys/kernel/debug/ko2iblnd; exec 3<peers 4<pools; cd /; read line <&3
        : >/run/reading; while [ -e /run/reading ]; do usleep 50000; done
        cat <&3 || true; ! cat <&4",
    )?;
    a.guest
        .run("until [ -e /run/reading ]; do usleep 50000; done")?;
    a.down()?;
    a.guest.run("rm /run/reading")?;
    reader.finish().map(drop)
}

/// LNet frees the NI twice if it finds the duplicate itself.
fn duplicate_nid(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    ensure!(
        !a.is_before(Lustre::V2_16),
        Skipped("needs `lnetctl net add --nid`, as in Lustre 2.16")
    );
    a.connect(b, "")?;
    let add = format!("lnetctl net add --nid {}", a.nid());
    ensure!(!a.guest.try_run(&add)?.success, "`{add}` worked");
    a.expect_log("its NID is up already", 1)?;
    a.without_errors(b, || a.ping(b))
}

fn rmmod_refused(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    ensure!(
        !a.guest.try_run("rmmod ko2iblnd")?.success,
        "the driver unloaded with a net up"
    );
    a.without_errors(b, || a.ping(b))
}
