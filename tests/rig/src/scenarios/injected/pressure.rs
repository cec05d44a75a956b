// SPDX-License-Identifier: GPL-2.0

//! Load on pools that are too small for it, while memory is slow to come or does not.

use super::super::steps::staying_connected;
use super::super::{Scenario, Scope, ONCE};
use super::{failures, rust_ends, SMALL_POOLS};
use crate::fault::Fault;
use crate::host::{Minilnet, Op, Transfer, MIB};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};
use std::time::Instant;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("memory-slow", ONCE, slow).with_hooks(),
    Scenario::new("memory-gone", Scope::Rust, |a, b| gone(a, b, "fastreg")).with_hooks(),
    Scenario::new("memory-gone-fmr", ONCE, |a, b| gone(a, b, "fmr"))
        .with_hooks()
        .lengthy(),
];

/// Held GETs keep their sinks, so all but a few wait for memory, which is first gone and then slow.
fn slow(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const GETS: u32 = 128;
    /// Far more than a pool's keeper makes, and far fewer than a loop would.
    const TRIES_A_SECOND: u128 = 100;

    a.connect(b, &format!("{SMALL_POOLS} ntx=16 peer_credits=128"))?;
    let [alloc, slow_alloc] = ["alloc", "slow_alloc"].map(|name| Fault::new(a, name));
    let waits = || Status::pools(a)?.sum("waits");
    a.without_errors(b, || {
        b.host.hold(b.guest)?;
        alloc.arm(0, 1, -1)?;
        let gets = Minilnet::burst(Op::Get, b.nid(), 8192, GETS.into());
        let job = a.guest.spawn(&gets)?;
        a.guest.wait_until("every GET was held or waited", || {
            let queued = Status::peers(a)?.sum("queued")?;
            Ok(queued > 0 && queued + b.host.held(b.guest)? == u64::from(GETS))
        })?;
        a.wait_for_log("cannot allocate more")?;

        let start = Instant::now();
        let (hits, waited) = (alloc.hits()?, waits()?);
        alloc.wait_for_hits(hits + 10)?;
        let tries = alloc.hits()? - hits + waits()? - waited;
        let took = start.elapsed();
        ensure!(
            u128::from(tries) <= took.as_millis() * TRIES_A_SECOND / 1000,
            "{tries} tries in {took:?}"
        );

        slow_alloc.arm(5, 4, -1)?;
        alloc.disarm()?;
        b.guest.wait_until("every GET had a sink", || {
            Ok(b.host.held(b.guest)? == u64::from(GETS))
        })?;
        ensure!(slow_alloc.hits()? > 0, "no allocation was slow");
        slow_alloc.disarm()?;
        b.host.release(b.guest)?;
        job.finish().map(drop)
    })?;

    // One failure costs one attempt to connect, and the message that waited for it.
    a.disconnect(b)?;
    b.wait_for_connections(a, 0)?;
    let before = failures(a)?;
    alloc.arm(0, 1, 1)?;
    ensure!(!a.reaches(b.nid())?, "connecting needed no memory");
    ensure!(failures(a)? == before + 1, "not one message failed");
    a.verify(b)
}

/// No allocation succeeds on either node, and there are more transfers at once than regions.
fn gone(a: &Node<'_>, b: &Node<'_>, policy: &str) -> Result<()> {
    for node in [a, b] {
        node.preset(&format!("{SMALL_POOLS} mr_policy={policy}"));
    }
    a.connect(b, "peer_credits=32")?;
    // `lst` also needs a connection of a to itself.
    a.transfer(b, &[Transfer::new(Op::Put, 8)])?;
    // The first copy to GPU memory makes the loopback connection.
    let to_gpu = [Transfer::new(Op::Put, 8).with("remote_gpu=1")];
    if a.has_minilnet() {
        a.transfer(b, &to_gpu)?;
    }
    let mut ends = Vec::new();
    for (node, _) in rust_ends(a, b) {
        let fault = Fault::new(node, "alloc");
        fault.arm(0, 1, -1)?;
        ends.push((node, fault, Status::pools(node)?));
    }

    let both = |size, streams, options: &str| {
        [Op::Put, Op::Get].map(|op| Transfer::new(op, size).repeat(streams, 1).with(options))
    };
    let mut mix = vec![both(1024, 32, ""), both(32768, 32, ""), both(MIB, 1, "")];
    let gaps = a.has_minilnet();
    if gaps {
        mix.push(both(20001, 12, "layout=gaps remote_layout=tiny"));
        a.transfer(b, &to_gpu)?;
    }
    staying_connected(ends[0].0, || a.exchange(b, mix.as_flattened()))?;

    for (node, fault, before) in ends {
        let pools = Status::pools(node)?;
        ensure!(
            fault.hits()? > 0 && pools.sum("waits")? > 0,
            "the reserve was enough: {pools:?}"
        );
        ensure!((pools.sum("bounced_sinks")? > 0) == gaps, "{pools:?}");
        for key in ["regions", "lists", "bounces"] {
            pools.expect(key, &before.values(key))?;
        }
        fault.disarm()?;
    }
    Ok(())
}
