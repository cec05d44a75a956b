// SPDX-License-Identifier: GPL-2.0

//! The pools of memory regions, under both policies.

use super::steps::starve;
use super::{rust_first, transfer, Scenario, Scope, ONCE};
use crate::fault::Fault;
use crate::host::{Minilnet, Op, Transfer, BY_RDMA, MIB};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};
use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("pool-grows-and-shrinks", Scope::Minilnet, grows_and_shrinks).with_hooks(),
    Scenario::new("pool-repeated-burst", ONCE, repeated_burst).only_where(|_| false),
    Scenario::new(
        "pool-shrinks-from-its-limit",
        Scope::Minilnet,
        shrinks_from_limit,
    )
    .with_hooks()
    .rxe_only(),
    Scenario::new("pool-runs-dry", Scope::Minilnet, runs_dry).with_hooks(),
    Scenario::new("pool-dry-sources", ONCE, dry_sources)
        .with_hooks()
        .only_where(|_| false),
    Scenario::new("pool-half-built", Scope::OneNode, half_built).with_hooks(),
    Scenario::new("pool-unknown-policy", Scope::Minilnet, unknown_policy),
    Scenario::new("fastreg-revokes-every-key", Scope::Rust, revokes_every_key),
    Scenario::new("sink-addresses-random", Scope::Rust, random_addresses).rxe_only(),
    Scenario::new("fastreg-stale-key", Scope::Minilnet, |a, b| {
        stale_key(a, b, "fastreg")
    })
    .with_hooks()
    .rxe_only(),
    Scenario::new("fmr-stale-key", Scope::Minilnet, |a, b| {
        stale_key(a, b, "fmr extensions=0")
    })
    .with_hooks()
    .rxe_only(),
    Scenario::new("fmr-flush-trigger", Scope::Minilnet, flush_trigger).registering_sources(),
    Scenario::new("fmr-cache", Scope::Minilnet, cache).with_virtual_dma(),
    Scenario::new("fmr-close", Scope::Minilnet, close)
        .in_parallel()
        .registering_sources(),
    Scenario::new("fmr-transfers", Scope::Minilnet, |a, b| {
        transfer::all_with(a, b, "mr_policy=fmr fmr_flush_trigger=16", |_| Ok(()))
    }),
    Scenario::new("fmr-transfers", Scope::Lustre, fmr_under_lustre),
];

fn pooled(node: &Node<'_>, key: &str) -> Result<u64> {
    Status::pools(node)?.sum(key)
}

/// Waits until every region is back in its pool.
fn wait_until_clean(node: &Node<'_>) -> Result<()> {
    node.guest.wait_until("every region was idle", || {
        let pools = Status::pools(node)?;
        Ok(pools.sum("idle_regions")? == pools.sum("regions")? && pools.sum("dirty_regions")? == 0)
    })
}

/// Held GETs keep their sinks, so the pool must outgrow its reserve to send them all.
fn grows_and_shrinks(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const GETS: u32 = 48;

    a.connect(b, "peer_credits=64")?;
    let reserve = pooled(a, "reserve")?;
    let at_reserve =
        || anyhow::Ok(pooled(a, "regions")? == reserve && pooled(a, "lists")? == reserve);
    ensure!(
        reserve < u64::from(GETS) && at_reserve()?,
        "{:?}",
        Status::pools(a)?
    );

    a.without_errors(b, || {
        b.host.hold(b.guest)?;
        let gets = Transfer::new(Op::Get, 8192).repeat(GETS, 1);
        a.host.start_load(&[a.flow(b, &gets)])?;
        b.guest.wait_until("every GET had a sink", || {
            Ok(b.host.held(b.guest)? == u64::from(GETS))
        })?;
        ensure!(
            pooled(a, "regions")? >= u64::from(GETS),
            "the pool did not grow"
        );
        b.host.release(b.guest)?;
        a.host.stop_traffic()
    })?;
    end_keep_time(a)?;
    a.guest.wait_until("the pools shrank", at_reserve)
}

fn end_keep_time(node: &Node<'_>) -> Result<()> {
    Fault::new(node, "pool_idle").arm(0, 1, -1)
}

/// A checkpoint finds the regions that the last one needed.
fn repeated_burst(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const GETS: u64 = 200;

    // With much more data or many connections, a slow guest makes rxe retransmit, and rxe can
    // then deliver a message twice.
    a.connect(b, "peer_credits=255")?;
    // A held GET keeps its sink, so each burst needs the same number of regions at once.
    // How many PUTs have a sink at once depends on which guest is the faster.
    let burst = || {
        b.host.hold(b.guest)?;
        let gets = Minilnet::burst(Op::Get, b.nid(), 8192, GETS);
        let gets = a.guest.spawn(&gets)?;
        b.guest
            .wait_until("it held every GET", || Ok(b.host.held(b.guest)? == GETS))?;
        b.host.release(b.guest)?;
        gets.finish()
    };

    a.without_errors(b, burst)?;
    let pools = Status::pools(a)?;
    ensure!(
        pools.sum("reserve")? < GETS / 2 && pools.sum("regions")? >= GETS,
        "the burst did not outgrow the reserve: {pools:?}"
    );
    sleep(Duration::from_secs(12));
    a.without_errors(b, burst)?;
    let again = pooled(a, "waits")? - pools.sum("waits")?;
    ensure!(
        again == 0,
        "the second burst waited {again} times. After the first: {pools:?}"
    );
    Ok(())
}

/// A pool that could not grow as far as it wanted still frees what it got.
fn shrinks_from_limit(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    // Each of the two partitions has a reserve of 8.
    a.up("peer_credits=32 fmr_pool_size=1 test_region_limit=28")?;
    b.up("peer_credits=32")?;
    b.host.hold(b.guest)?;
    let gets = Transfer::new(Op::Get, 8192).repeat(32, 1);
    a.host.start_load(&[a.flow(b, &gets)])?;
    a.guest.wait_until("the pool hit the limit", || {
        Ok(pooled(a, "regions")? == 28 && pooled(a, "idle_regions")? < 12)
    })?;
    b.host.release(b.guest)?;
    a.host.stop_traffic()?;
    end_keep_time(a)?;
    a.guest
        .wait_until("the pool shrank", || Ok(pooled(a, "regions")? == 16))
}

/// With no region beyond the reserve, transfers wait for one.
fn runs_dry(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    // Each of the two partitions has a reserve of 8.
    a.connect(b, "peer_credits=32 fmr_pool_size=1 test_region_limit=16")?;
    let large = [Op::Put, Op::Get].map(|op| Transfer::new(op, MIB / 4).repeat(24, 1));
    a.exchange(b, &large)?;
    for node in [a, b] {
        let pools = Status::pools(node)?;
        ensure!(
            pools.sum("regions")? == 16 && pools.sum("waits")? > 0,
            "{pools:?}"
        );
    }
    Ok(())
}

/// A source waits for a region too: hfi1 accelerates only the WRITEs of 256 KiB or more.
fn dry_sources(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const SOURCES: u64 = 4;

    starve(a, b)?;
    let received = || Minilnet::stat(a.guest, "messages_received");
    let before = received()?;
    a.guest.record(|| {
        let gets = Minilnet::burst(Op::Get, a.nid(), MIB, SOURCES);
        let gets = b.guest.spawn(&gets)?;
        a.guest.wait_until(
            "it had every source",
            || Ok(received()? == before + SOURCES),
        )?;
        // A driver that would do without a region has the time to.
        sleep(Duration::from_secs(1));
        b.host.release(b.guest)?;
        gets.finish().map(drop)
    })?;
    a.host.stop_traffic()?;

    let writes = a.guest.recorded_transport()?.writes;
    let lengths = writes.get(&a.guest.address);
    ensure!(
        lengths.and_then(BTreeSet::first) >= Some(&(MIB / 4)),
        "a's WRITEs had {lengths:?} bytes"
    );
    Ok(())
}

/// Fails each of a pool's regions in turn.
fn half_built(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    for (node, policy) in [(a, "fastreg"), (b, "fmr")] {
        node.load_driver(&format!("mr_policy={policy} fmr_pool_size=1"))?;
        let before = node.guest.rdma_resources()?;
        node.net_add(0)?;
        let regions = pooled(node, "regions")?;
        node.net_del(0)?;

        for limit in 1..regions {
            node.set_parameter("test_region_limit", limit)?;
            ensure!(
                node.net_add(0).is_err(),
                "the NI started with {limit} regions"
            );
            let left = node.guest.rdma_resources()?;
            ensure!(left == before, "{before:?} became {left:?}");
        }
        // The whole reserve fits only if every earlier region was freed.
        node.set_parameter("test_region_limit", regions)?;
        node.net_add(0)?;
    }
    a.verify(b)
}

fn unknown_policy(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    ensure!(
        a.load_driver("mr_policy=global").is_err(),
        "the driver loaded"
    );
    // BusyBox's insmod tries two system calls, so the line may be there twice.
    let (log, why) = (
        a.rust_log()?,
        "mr_policy is \"global\", but must be fastreg or fmr",
    );
    ensure!(log.iter().any(|line| line.contains(why)), "{log:#?}");
    a.connect(b, "")
}

fn revokes_every_key(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let (node, peer) = rust_first(a, b);
    a.connect(b, "")?;
    node.transfer(peer, &[Transfer::new(Op::Put, 1024).repeat(4, 4)])?;
    ensure!(
        pooled(node, "registrations")? == 0,
        "a small message was registered"
    );
    a.verify(b)?;
    wait_until_clean(node)?;
    let pools = Status::pools(node)?;
    let registrations = pools.sum("registrations")?;
    ensure!(
        registrations > 0 && registrations == pools.sum("invalidations")?,
        "{pools:?}"
    );
    Ok(())
}

/// A key has only 8 bits that change, so the address must keep other peers out.
fn random_addresses(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const GETS: u32 = 16;

    let (node, peer) = rust_first(a, b);
    a.connect(b, "")?;
    let gets = [Transfer::new(Op::Get, 8192).repeat(1, GETS)];
    let seen = a.guest.record(|| node.transfer(peer, &gets))?;
    let own = seen
        .iter()
        .filter(|message| message.from == node.guest.address);
    let highs: BTreeSet<_> = own
        .filter_map(|message| Some(message.sink()?.1 >> 32))
        .collect();
    let first = highs.first().copied().unwrap_or(0);
    let varying = highs.iter().fold(0, |bits, high| bits | (high ^ first));
    ensure!(
        highs.len() >= GETS as usize && varying.count_ones() >= 28,
        "the addresses begin with {highs:x?}"
    );
    Ok(())
}

/// a writes with the key of a sink that b has finalized. minilnet checks, when b's net is deleted,
/// that the sink's bytes have not changed since.
fn stale_key(a: &Node<'_>, b: &Node<'_>, policy: &str) -> Result<()> {
    a.connect(b, &format!("mr_policy={policy} fmr_cache=0"))?;
    let put = [Transfer::new(Op::Put, BY_RDMA)];
    a.transfer(b, &put)?;

    a.set_parameter("test_stale_key", 1)?;
    ensure!(
        a.host.transfer(&[a.flow(b, &put[0])]).is_err(),
        "the PUT succeeded"
    );
    a.expect_log("a send failed with \"remote access error\"", 1)?;
    a.set_parameter("test_stale_key", 0)?;
    a.reconnect(b)?;
    a.verify(b)
}

/// A PUT whose source has too many pages to be gathered, and so takes a region.
fn registered() -> Transfer {
    Transfer::new(Op::Put, 33 * 4096)
}

fn flush_trigger(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const TRANSFERS: u32 = 16;

    // Each of the two partitions has half of the trigger.
    a.up("mr_policy=fmr fmr_cache=0 fmr_flush_trigger=8")?;
    b.up("mr_policy=fmr fmr_cache=0 fmr_flush_trigger=1000")?;
    a.ping(b)?;
    a.exchange(b, &[registered().repeat(4, TRANSFERS / 4)])?;
    for node in [a, b] {
        wait_until_clean(node)?;
        let invalidations = pooled(node, "invalidations")?;
        ensure!(
            invalidations == u64::from(2 * TRANSFERS),
            "{invalidations} invalidations"
        );
    }
    let (low, high) = (Status::pools(a)?, Status::pools(b)?);
    ensure!(
        (1..=u64::from(TRANSFERS / 4)).contains(&low.sum("triggered_flushes")?),
        "{low:?}"
    );
    ensure!(
        high.sum("triggered_flushes")? == 0 && high.sum("timed_flushes")? > 0,
        "{high:?}"
    );
    Ok(())
}

/// The page allocator hands minilnet the same pages again and again.
fn cache(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const TRANSFERS: u32 = 32;

    a.up("mr_policy=fmr fmr_cache=1")?;
    b.up("mr_policy=fmr fmr_cache=0")?;
    a.ping(b)?;
    for (node, peer, cached) in [(a, b, true), (b, a, false)] {
        let before = pooled(node, "registrations")?;
        let puts = registered().with("same_source=1").repeat(1, TRANSFERS);
        node.transfer(peer, &[puts])?;
        let pools = Status::pools(node)?;
        let (hits, made) = (
            pools.sum("cache_hits")?,
            pools.sum("registrations")? - before,
        );
        ensure!(
            (hits > 0) == cached && hits + made == u64::from(TRANSFERS),
            "{pools:?}"
        );
    }
    Ok(())
}

/// A connection that closes under load has dirty regions, which are never invalidated.
fn close(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "mr_policy=fmr fmr_cache=0")?;
    // A flush may come just before a close, so this takes some tries.
    b.guest.wait_until("a close destroyed dirty regions", || {
        b.transfer(a, &[registered().repeat(2, 1)])?;
        b.disconnect(a)?;
        a.wait_for_connections(b, 0)?;
        wait_until_clean(b)?;
        Ok(pooled(b, "invalidations")? < pooled(b, "registrations")?)
    })?;
    a.ping(b)?;
    a.verify(b)
}

fn fmr_under_lustre(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    transfer::both_ways_with(a, b, "mr_policy=fmr fmr_flush_trigger=8")?;
    let (node, peer) = rust_first(a, b);
    // A source of adjacent pages needs no region, and lst takes whichever are free. Nine runs of them
    // are enough at this size, and the page tables of every other process leave such short runs.
    node.guest.run(
        "for _ in $(seq 150); do for list in staying leaving; do
            sleep 999 </dev/null >/dev/null 2>&1 & echo $! >>/run/$list
        done; done
        sleep 1; kill $(cat /run/leaving)",
    )?;
    // The source of a PUT would be one of the buffers that lst has had since it was loaded.
    let source = || Transfer::new(Op::Get, 127 * 4096).repeat(4, 4);
    node.guest.wait_until("dirty regions were flushed", || {
        peer.transfer(node, &[source()])?;
        wait_until_clean(node)?;
        Ok(pooled(node, "triggered_flushes")? + pooled(node, "timed_flushes")? > 0)
    })?;
    let end = "kill $(cat /run/staying); rm /run/staying /run/leaving";
    node.guest.run(end).map(drop)
}
