// SPDX-License-Identifier: GPL-2.0

//! Losing the peer or the connection at a bad moment, and recovering.

use super::steps::{recover, renew_c_pools, resume, short_timeout, stale_region_lines, up_to_wait};
use super::{Scenario, Scope, RUST_ON_A};
use crate::guest::Provider;
use crate::host::{Minilnet, MIB};
use crate::host::{Op, Transfer};
use crate::node::Node;
use crate::pairing::Driver;
use crate::pairing::Pairing;
use crate::status::Status;
use crate::wire::{Kind, Message};
use anyhow::{bail, ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("peer-restart", Scope::All, peer_restart),
    Scenario::new("peer-restart-under-load", RUST_ON_A, restart_under_load),
    Scenario::new("disconnect-under-load", Scope::All, disconnect_under_load)
        .in_parallel()
        .closing_under_load(),
    Scenario::new(
        "c-driver-stale-regions",
        Scope::Only(&[Pairing::BASELINE]),
        stale_regions,
    ),
    Scenario::new(
        "disconnect-while-writing",
        Scope::Minilnet,
        disconnect_while_writing,
    )
    .in_parallel(),
    Scenario::new(
        "receives-held-past-disconnect",
        Scope::All,
        held_past_disconnect,
    )
    .in_parallel()
    .closing_under_load(),
    Scenario::new("timeout-silent-peer", Scope::All, silent_peer).closing_under_load(),
    Scenario::new("timeout-dead-link", Scope::All, dead_link).closing_under_load(),
    Scenario::new("packet-loss", Scope::All, packet_loss).rxe_only(),
];

/// b goes away unheard and returns with a new incarnation, while a still has the old connection.
fn peer_restart(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    if a.guest.spec.provider == Provider::Siw {
        // TCP would retransmit a's first NOOP until the new b reset the connection. b's follows it.
        let last =
            |message: &Message| message.kind == Kind::Noop && message.from == b.guest.address;
        a.guest.record_until(|| a.connect(b, ""), last)?;
    } else {
        a.connect(b, "")?;
    }
    b.crash()?;
    ensure!(a.connections_to(b)? == 1, "a noticed too soon");

    up_to_wait(b)?;
    // The RDMA core can miss an ARP answer, and the C driver then waits for its whole timeout.
    let pins = b.driver == Driver::C;
    if pins {
        b.guest.pin_neighbour(a.guest, true)?;
    }
    b.ping(a)?;
    if pins {
        b.guest.pin_neighbour(a.guest, false)?;
    }
    a.ping(b)?;
    a.wait_for_connections(b, 1)?;
    a.verify(b)
}

/// Only b's new incarnation can end a's four busy connections: on rxe, 7 retries are endless.
fn restart_under_load(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let parameters = format!(
        "conns_per_peer=4 retry_count=7 timeout={}",
        a.guest.seconds(120)
    );
    // If b came back with the same queue pair numbers, a's connection manager would notice first.
    a.connect(b, &parameters)?;
    for _ in 0..3 {
        a.wait_for_connections(b, 4)?;
        a.disconnect(b)?;
        b.wait_for_connections(a, 0)?;
        a.ping(b)?;
    }
    a.wait_for_connections(b, 4)?;
    a.start_bulk_load(b)?;
    let errors = a.host.errors(a.guest)?;
    b.crash()?;
    let old = Status::peer(a, b)?;
    old.expect("state", &["open"; 4])?;
    ensure!(
        old.sum("own_transfers")? > 0,
        "nothing was under way: {old:?}"
    );

    b.up(&parameters)?;
    b.reconnect(a)?;
    a.guest
        .wait_until("it had four new connections and no other", || {
            let now = Status::peer(a, b)?;
            Ok(now.values("state") == ["open"; 4] && !now.shares_connection(&old))
        })?;
    a.expect_log(&format!("to {}: the peer has restarted", b.nid()), 1)?;
    a.guest.wait_until("their messages failed", || {
        Ok(a.host.errors(a.guest)? != errors)
    })?;
    recover(a, b)?;

    // A queue pair is destroyed only after its last flushed request, which an overflow would lose.
    a.guest.wait_until("the old queue pairs were gone", || {
        let open = a.host.connections(a.guest)?.len() as u64;
        Ok(a.guest.rc_queue_pairs()? == open)
    })?;
    a.expect_log("did not give back", 0)
}

/// Retransmissions fall among registrations, and cost no message.
fn packet_loss(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    a.guest.impair("loss 2%")?;
    a.exchange(
        b,
        &[Op::Put, Op::Get].map(|op| Transfer::new(op, 8192).repeat(8, 8)),
    )?;
    ensure!(a.guest.dropped()? > 0, "nothing was lost");
    a.guest.repair()
}

fn disconnect_under_load(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    for (node, peer) in [(a, b), (b, a)] {
        a.start_load(b)?;
        let closes = node.guest.closes()?;
        node.disconnect(peer)?;
        node.guest.wait_until("it closed the connection", || {
            Ok(node.guest.closes()? > closes)
        })?;
        recover(a, b)?;
        renew_c_pools(a, b)?;
    }
    Ok(())
}

/// The one fault of the C driver's that [`recover`] excuses, between two C nodes.
fn stale_regions(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let lines = || anyhow::Ok(stale_region_lines(a)? + stale_region_lines(b)?);
    a.connect(b, "")?;
    let gets = Transfer::new(Op::Get, 65536).repeat(8, 128);
    let flows = [a.flow(b, &gets), b.flow(a, &gets)];
    for _ in 0..8 {
        a.host.start_load(&flows)?;
        a.guest.wait_for_traffic()?;
        a.disconnect(b)?;
        resume(a, b)?;
        let before = lines()?;
        a.host.start_load(&flows)?;
        // 16 MiB take over 512 sends of each node.
        let received = || {
            a.guest
                .read_number("/sys/class/net/eth0/statistics/rx_bytes")
        };
        let goal = received()? + (16 << 20);
        a.guest.wait_until("the pools had come round", || {
            Ok(lines()? > before || received()? > goal)
        })?;
        if lines()? > before {
            return resume(a, b);
        }
        a.host.stop_traffic()?;
    }
    bail!("the C driver no longer has this fault: remove its excuse")
}

/// a closes while its send queue is full of long WRITEs, and must get every one of them back.
fn disconnect_while_writing(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let puts = format!(
        "put to={} size={MIB} count=999 concurrency=8 timeout={}",
        b.nid(),
        a.guest.seconds(5)
    );
    let puts = format!("{} || true", Minilnet::command(&puts));
    for _ in 0..4 {
        let job = a.guest.spawn(&puts)?;
        a.guest.wait_for_traffic()?;
        a.disconnect(b)?;
        job.finish()?;
        Minilnet::wait_until_all_finalized(a.guest)?;
        a.reconnect(b)?;
    }
    recover(a, b)
}

fn held_past_disconnect(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    a.start_load(b)?;
    b.host.hold(b.guest)?;
    b.guest
        .wait_until("it held a receive", || Ok(b.host.held(b.guest)? > 0))?;

    let errors = a.host.errors(a.guest)?;
    b.disconnect(a)?;
    a.guest.wait_until("its requests failed", || {
        Ok(a.host.errors(a.guest)? != errors)
    })?;
    ensure!(b.host.held(b.guest)? > 0, "b let go of its receives");
    b.host.release(b.guest)?;
    recover(a, b)
}

/// b's adapter acknowledges everything, but its LNet answers nothing: only the driver can notice.
fn silent_peer(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up(&short_timeout(a))?;
    b.up("")?;
    a.start_load(b)?;
    let (timeouts, closes) = (a.host.timeouts(a.guest)?, a.guest.closes()?);
    b.host.hold(b.guest)?;
    a.guest.wait_until("a message timed out", || {
        Ok(a.host.timeouts(a.guest)? > timeouts)
    })?;
    a.guest.wait_until(
        "it closed the connection",
        || Ok(a.guest.closes()? > closes),
    )?;
    b.host.release(b.guest)?;
    recover(a, b)
}

fn dead_link(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, &short_timeout(a))?;
    let errors = a.host.errors(a.guest)?;
    // siw completes a send once TCP has it, so only a request that awaits an answer can time out.
    if a.guest.spec.provider == Provider::Siw {
        a.start_load(b)?;
    }
    b.guest.impair("loss 100%")?;
    ensure!(!a.reaches(b.nid())?, "b answered over a dead link");
    a.wait_for_connections(b, 0)?;
    a.guest
        .wait_until("a message failed", || Ok(a.host.errors(a.guest)? != errors))?;
    b.guest.repair()?;
    recover(a, b)
}
