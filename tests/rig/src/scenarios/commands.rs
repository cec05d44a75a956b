// SPDX-License-Identifier: GPL-2.0

//! A strict adapter whose commands fail or take long.

use super::adapters::is_mlx5;
use super::steps::{hold_gets, resume, staying_connected, LEAKED};
use super::{Scenario, Scope};
use crate::guest::{Adapter, Guest};
use crate::host::{Minilnet, Nid, Op, Transfer, MIB};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new(
        "adapter-slow-dereg-sources",
        Scope::Minilnet,
        slow_dereg_of_sources,
    )
    .strict(|it| it == Adapter::HFI1),
    Scenario::new(
        "adapter-slow-dereg-sinks",
        Scope::Minilnet,
        slow_dereg_of_sinks,
    )
    .strict(|it| it == Adapter::HFI1),
    Scenario::new("adapter-commands-fail", Scope::Minilnet, commands_fail).strict(is_mlx5),
    Scenario::new("adapter-storm", Scope::Minilnet, |a, b| storm(a, b, 1)).strict(is_mlx5),
    Scenario::new("adapter-storm-of-2000", Scope::Minilnet, |a, b| {
        storm(a, b, 20)
    })
    .strict(is_mlx5)
    .lengthy(),
];

/// Runs `body` while a command does not return.
fn holding(guest: &Guest, command: &str, body: impl FnOnce() -> Result<()>) -> Result<()> {
    guest.set_control(&format!("{command}/hold"), 1)?;
    let result = body();
    guest.set_control(&format!("{command}/hold"), 0).and(result)
}

/// LNet gets a closed connection's sources back, to send them on another rail, before their regions
/// are destroyed.
fn slow_dereg_of_sources(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    a.guest.impair("delay 2s")?;
    let puts = Transfer::new(Op::Put, MIB).repeat(4, 1);
    a.host.start_load(&[a.flow(b, &puts)])?;
    a.guest.wait_until("a source was registered", || {
        Ok(Status::pools(a)?.sum("registrations")? > 0)
    })?;
    holding(a.guest, "dereg_mr", || {
        a.disconnect(b)?;
        a.guest.change_impairment("delay 0ms")?;
        a.host.stop_traffic()?;
        Minilnet::wait_until_all_finalized(a.guest)?;
        a.guest
            .wait_for_control("dereg_mr/pending", |count| count > 0)
    })?;
    a.guest.repair()?;
    resume(a, b)
}

/// Sinks must wait for that, and meanwhile another connection takes the closed one's place.
fn slow_dereg_of_sinks(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    hold_gets(a, b)?;
    holding(a.guest, "dereg_mr", || {
        a.disconnect(b)?;
        a.guest
            .wait_for_control("dereg_mr/pending", |count| count > 0)?;
        Status::peers(a)?;
        b.host.release(b.guest)?;
        b.reconnect(a)?;
        b.transfer(a, &[Transfer::new(Op::Put, 65536)])
    })?;
    resume(a, b)
}

/// Each costs one attempt, at either end.
fn commands_fail(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    for command in ["create_cq", "create_qp", "modify_qp", "fail_qp"] {
        for (from, to) in [(a, b), (b, a)] {
            let control = format!("{command}/fail");
            a.guest.set_control(&control, 1)?;
            a.disconnect(b)?;
            b.wait_for_connections(a, 0)?;
            from.reconnect(to)?;
            ensure!(a.guest.control(&control)? == 0, "{command} did not fail");
        }
    }
    staying_connected(a, || a.verify(b))?;
    a.expect_log(LEAKED, 0)
}

/// Each of `nets` makes 100 connections at once, which wait for slow commands in a bounded number of
/// threads. An open connection waits for none of that. Its rates are only shown.
fn storm(a: &Node<'_>, b: &Node<'_>, nets: u32) -> Result<()> {
    const CONNECTIONS: u32 = 100;
    /// Set-ups, and the pools' task.
    const AT_ONCE: u64 = 32 + 1;

    let seconds = a.guest.seconds(600);
    a.connect(b, &format!("max_conns_per_host=4096 timeout={seconds}"))?;
    for (node, net) in (1..=nets).flat_map(|net| [(a, net), (b, net)]) {
        let add = format!("net_add net={net} if=eth0 conns_per_peer={CONNECTIONS}");
        Minilnet::control(node.guest, &add)?;
    }
    let pings = Transfer::new(Op::Get, 64).repeat(1, 1000);
    let count = || anyhow::Ok((Minilnet::stat(a.guest, "transfers_done")?, Instant::now()));
    let rate = |(from, start): (u64, Instant), (to, end): (u64, Instant)| {
        (to - from) as f64 / (end - start).as_secs_f64()
    };
    a.without_errors(b, || {
        a.host.start_load(&[a.flow(b, &pings)])?;
        let calm = count()?;
        sleep(Duration::from_secs(2));
        for guest in [a.guest, b.guest] {
            guest.set_control("command_us", 50_000)?;
            guest.set_control("most_pending", 0)?;
        }
        let (start, mut open) = (count()?, 0);
        let ping = |net| a.host.ping_command(Nid { net, ..b.nid() }, seconds);
        let jobs = (1..=nets).map(|net| a.guest.spawn(&ping(net)));
        let jobs = jobs.collect::<Result<Vec<_>>>()?;
        while open <= u64::from(nets * CONNECTIONS) {
            let before = (open, count()?.0);
            a.guest
                .wait_until("a connection opened, and a ping passed", || {
                    sleep(Duration::from_millis(500));
                    let states = "grep -c 'state: open' /sys/kernel/debug/ko2iblnd/peers";
                    open = a.guest.run(states)?.trim().parse()?;
                    Ok(open > before.0 && count()?.0 > before.1)
                })?;
        }
        let (before, during) = (rate(calm, start), rate(start, count()?));
        println!(
            "         {before:.0} pings a second before {} connects, and {during:.0} beside them",
            open - 1
        );
        jobs.into_iter().try_for_each(|job| job.finish().map(drop))
    })?;
    for guest in [a.guest, b.guest] {
        let most = guest.control("most_pending")?;
        ensure!(
            (2..=AT_ONCE).contains(&most),
            "{most} commands were pending at once"
        );
        guest.set_control("command_us", 0)?;
    }
    a.expect_log("closed a connection", 0)?;
    a.host.stop_traffic()?;
    (1..=nets).try_for_each(|net| a.net_del(net).and_then(|()| b.net_del(net)))
}
