// SPDX-License-Identifier: GPL-2.0

//! Handshakes that fail too soon, end too late or never end.

use super::super::steps::{resume, staying_connected, up_to_wait, wait_for_fatal};
use super::super::{rust_first, Scenario, Scope, AGAINST_C, ONCE};
use super::failures;
use crate::fault::Fault;
use crate::host::{Nid, Op, Transfer, BY_RDMA};
use crate::node::Node;
use crate::pairing::Driver;
use crate::status::Status;
use anyhow::{ensure, Result};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("handshake-early-error", Scope::Rust, early_error).with_hooks(),
    Scenario::new("handshake-link-flap", Scope::BothRust, link_flap).rxe_only(),
    Scenario::new("handshake-during-startup", Scope::Rust, during_startup).with_hooks(),
    Scenario::new("handshake-over-limit", Scope::Rust, over_limit)
        .with_hooks()
        .rxe_only(),
    Scenario::new("handshake-fails-beside-accept", ONCE, fails_beside_accept).with_hooks(),
    Scenario::new("handshake-own-stalls", Scope::Rust, own_stalls).with_hooks(),
    Scenario::new("handshake-own-expires", Scope::Minilnet, own_expires)
        .with_hooks()
        .lengthy(),
    Scenario::new("handshake-peers-stalls", Scope::Lustre, peers_stalls)
        .with_hooks()
        .rxe_only(),
    Scenario::new("handshake-overtaken", Scope::Rust, overtaken).with_hooks(),
    Scenario::new("handshake-closed-unconfirmed", AGAINST_C, unconfirmed).closing_under_load(),
];

/// Waits until the node has a connection in this state.
fn wait_for_state(node: &Node<'_>, state: &str) -> Result<()> {
    node.guest
        .wait_until(&format!("a connection was {state}"), || {
            Ok(Status::peers(node)?.values("state").contains(&state))
        })
}

/// The address fails to resolve before the call that asked for it has returned.
fn early_error(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const PINGS: u64 = 4;

    a.up("conns_per_peer=2")?;
    b.up("conns_per_peer=2")?;
    let (node, peer) = rust_first(a, b);
    let (resources, before) = (node.guest.rdma_resources()?, failures(node)?);
    let fault = Fault::new(node, "early_address_error");
    fault.arm(0, 1, -1)?;
    for _ in 0..PINGS {
        ensure!(!node.reaches(peer.nid())?, "a ping needed no address");
    }
    fault.wait_for_hits(2 * PINGS)?;
    ensure!(failures(node)? >= before + PINGS, "a ping never ended");
    // LNet's recovery may have tried the node's own NID as well.
    let line = format!(
        "{} on port 987: its address does not resolve (error -113)",
        peer.nid()
    );
    node.expect_log(&line, 1)?;
    node.guest.wait_for_resources(&resources)?;
    fault.disarm()?;
    resume(a, b)
}

/// b's answer is lost, so the link goes and returns while each end is in its half of the handshake.
fn link_flap(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    b.up("")?;
    // Losing the carrier empties the table of neighbours, but for those that are pinned.
    a.guest.pin_neighbour(b.guest, true)?;
    b.guest.pin_neighbour(a.guest, true)?;

    b.guest.impair("loss 100%")?;
    let ping = a
        .guest
        .spawn(&format!("{} || true", a.ping_command(b.nid())))?;
    wait_for_state(b, "accepting")?;
    wait_for_state(a, "connecting")?;
    for node in [a, b] {
        node.guest.set_link(0, false)?;
        wait_for_fatal(node, 0, true)?;
    }
    b.guest.repair()?;
    for node in [a, b] {
        node.guest.set_link(0, true)?;
        wait_for_fatal(node, 0, false)?;
    }
    ping.finish()?;
    resume(a, b)?;
    a.guest.pin_neighbour(b.guest, false)?;
    b.guest.pin_neighbour(a.guest, false)
}

/// The request comes when the node listens, and before its LNet knows that the NI has started.
fn during_startup(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let (node, peer) = rust_first(b, a);
    up_to_wait(peer)?;
    node.load_driver("")?;
    let fault = Fault::new(node, "slow_startup");
    fault.arm(u32::MAX, 1, 1)?;
    let add = node.guest.spawn(&node.host.net_add_command(0, "eth0"))?;
    fault.wait_for_hits(1)?;
    let ping = peer.guest.spawn(&peer.ping_command(node.nid()))?;
    wait_for_state(node, "accepting")?;
    // A request that was accepted would bring its message within this time.
    sleep(Duration::from_secs(1));
    Status::peers(node)?.expect("state", &["accepting"])?;
    fault.disarm()?;
    add.finish()?;
    ping.finish()?;
    node.net_del(0)
}

/// The second of two requests finds `max_handshakes` reached, and is made again.
fn over_limit(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let (node, peer) = rust_first(b, a);
    node.up("max_handshakes=1")?;
    up_to_wait(peer)?;
    node.net_add(1)?;
    peer.net_add(1)?;
    let fault = Fault::new(node, "slow_queue_pair");
    fault.arm(u32::MAX, 1, 1)?;
    peer.without_errors(node, || {
        let first = peer.guest.spawn(&peer.ping_command(node.nid()))?;
        fault.wait_for_hits(1)?;
        let second = peer.guest.spawn(&peer.ping_command(Nid {
            net: 1,
            ..node.nid()
        }))?;
        node.wait_for_log("max_handshakes")?;
        fault.disarm()?;
        first.finish()?;
        second.finish().map(drop)
    })
}

/// a's own attempt fails while it is accepting b's, on which its message then leaves.
fn fails_beside_accept(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    b.up("")?;
    let [slow, error] = ["slow_queue_pair", "early_address_error"].map(|name| Fault::new(a, name));
    slow.arm(u32::MAX, 1, 1)?;
    error.arm(0, 1, -1)?;
    a.without_errors(b, || {
        let inbound = b.guest.spawn(&b.ping_command(a.nid()))?;
        slow.wait_for_hits(1)?;
        let outbound = a.guest.spawn(&a.ping_command(b.nid()))?;
        a.wait_for_log("cannot connect")?;
        slow.disarm()?;
        inbound.finish()?;
        outbound.finish().map(drop)
    })
}

/// a has accepted, and its administrator deletes the peer before b has confirmed the connection.
fn unconfirmed(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const DELAY: Duration = Duration::from_secs(2);

    a.connect(b, "")?;
    a.disconnect(b)?;
    a.wait_for_connections(b, 0)?;
    b.wait_for_connections(a, 0)?;
    let (rejects, closes) = (a.guest.refusals()?, a.guest.closes()?);

    a.guest.impair(&format!("delay {}ms", DELAY.as_millis()))?;
    let ping = b.host.ping_command(a.nid(), b.guest.seconds(6));
    let ping = b.guest.spawn(&format!("{ping} || true"))?;
    wait_for_state(a, "accepting")?;
    b.guest.while_paused(|| {
        // The CONNACK has to leave the delaying queue, and waits for b from then on.
        sleep(DELAY);
        a.guest.repair()?;
        Status::peers(a)?.expect("state", &["accepting"])?;
        a.host.del_peer(a.guest, b.nid())
    })?;
    a.guest.wait_until("it told the peer", || {
        Ok(a.guest.refusals()? + a.guest.closes()? > rejects + closes)
    })?;
    ensure!(a.guest.refusals()? == rejects, "b was sent a reject");
    ping.finish()?;
    resume(a, b)
}

/// The node's own attempt never ends, and what waits for it leaves on the peer's connection.
fn stall_and_cross(node: &Node<'_>, peer: &Node<'_>) -> Result<()> {
    let fault = Fault::new(node, "stalled_connect");
    fault.arm(0, 1, 1)?;
    node.without_errors(peer, || {
        let ping = node.guest.spawn(&node.ping_command(peer.nid()))?;
        fault.wait_for_hits(1)?;
        peer.ping(node)?;
        ping.finish().map(drop)
    })?;
    Status::peers(node)?.expect("state", &["connecting", "open"])
}

/// It is on the higher NID, unless that has the C driver.
fn own_stalls(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let (node, peer) = rust_first(b, a);
    node.up(&format!("timeout={}", node.guest.seconds(200)))?;
    peer.up("")?;
    stall_and_cross(node, peer)?;
    a.verify(b)
}

/// The end of that attempt costs the other connection nothing.
fn own_expires(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    b.up(&format!("timeout={}", b.guest.seconds(20)))?;
    stall_and_cross(b, a)?;
    staying_connected(a, || {
        a.without_errors(b, || b.wait_for_log("got no answer").map(drop))?;
        Status::peers(b)?.expect("state", &["open"])?;
        a.verify(b)
    })
}

/// The peer's attempt never ends. Meanwhile the C driver turns down 20 requests of a node that loses
/// its tie-break. Releases differ in that rule, so each NID takes a turn as the C driver's.
fn peers_stalls(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const RACE: u8 = 1;
    /// Pauses double from 10 ms, and so take this many tries to reach their second.
    const SHORT_PAUSES: u64 = 7;

    let (node, peer) = rust_first(a, b);
    let timeout = format!("timeout={}", a.guest.seconds(200));
    a.up(&timeout)?;
    b.up(&timeout)?;
    let fault = Fault::new(node, "stalled_accept");
    fault.arm(0, 1, 1)?;
    let ping = |to: &Node<'_>| a.host.ping_command(to.nid(), a.guest.seconds(45));
    let stalled = peer.guest.spawn(&ping(node))?;
    fault.wait_for_hits(1)?;

    let start = Instant::now();
    let seen = node
        .guest
        .record(|| node.guest.run(&ping(peer)).map(drop))?;
    let took = start.elapsed();
    stalled.finish()?;
    let races = seen.iter().filter(|m| m.reject_reason() == Some(RACE));
    let (races, loses) = (races.count() as u64, b.driver == Driver::C);
    ensure!(
        (races > SHORT_PAUSES) == loses && races <= SHORT_PAUSES + took.as_secs(),
        "{races} requests were turned down in {took:?}"
    );
    node.expect_log("cannot connect", 0)?;
    a.verify(b)
}

/// The types of the messages that a tracepoint saw while `action` ran on the two nodes.
fn traced(
    points: [(&Node<'_>, &str); 2],
    action: impl FnOnce() -> Result<()>,
) -> Result<[Vec<String>; 2]> {
    for (node, point) in points {
        node.guest
            .start_trace(&[&format!("ko2iblnd/ko2iblnd_{point}")])?;
    }
    action()?;
    let types = |point: (&Node<'_>, &str)| {
        let trace = point.0.guest.finish_trace()?;
        // `lst` also sends to its own node.
        let own = format!("peer={}", point.0.nid());
        let lines = trace.lines().filter(|line| !line.contains(&own));
        let words = lines.flat_map(str::split_whitespace);
        let types = words.filter_map(|word| word.strip_prefix("type="));
        anyhow::Ok(types.map(str::to_owned).collect())
    };
    Ok([types(points[0])?, types(points[1])?])
}

/// The accepting end hears that the connection is established only after its transfers are done.
fn overtaken(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    b.up("")?;
    // `lst` needs a connection of a to itself, which could not be made while an event is held up.
    a.transfer(b, &[Transfer::new(Op::Put, 8)])?;
    a.disconnect(b)?;
    a.wait_for_connections(b, 0)?;
    b.wait_for_connections(a, 0)?;

    let (node, peer) = rust_first(b, a);
    let fault = Fault::new(node, "late_established");
    fault.arm(u32::MAX, 1, 1)?;

    let mix = [(Op::Put, 1024), (Op::Put, BY_RDMA), (Op::Get, 8192)]
        .map(|(op, size)| Transfer::new(op, size).repeat(2, 4));
    let flows = mix.each_ref().map(|transfer| peer.flow(node, transfer));
    let transfers = || {
        node.without_errors(peer, || {
            peer.ping(node)?;
            peer.host.transfer(&flows)
        })
    };
    if peer.driver == Driver::Rust {
        let [received, sent] = traced([(node, "receive"), (peer, "send")], transfers)?;
        // A last NOOP may have been under way.
        ensure!(
            received.len() > 24 && sent.starts_with(&received),
            "{sent:?} arrived as {received:?}"
        );
    } else {
        transfers()?;
    }
    ensure!(fault.hits()? == 1, "the event was not held up");

    staying_connected(node, || {
        fault.disarm()?;
        a.verify(b)
    })?;
    // The disconnect follows the event, so that has been handled by then.
    peer.disconnect(node)?;
    node.wait_for_connections(peer, 0)?;
    node.expect_log("ignored", 0)
}
