// SPDX-License-Identifier: GPL-2.0

//! Devices that fail their queues, lose completions or refuse commands, as during a reset.

use super::super::steps::{
    hold_gets, recover, resume, staying_connected, wait_for_fatal, BACK, LEAKED, OUT,
};
use super::super::{rust_first, Scenario, Scope, ONCE};
use super::start_gets;
use crate::fault::Fault;
use crate::host::{Minilnet, Nid};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("device-fails-queues", Scope::Rust, fails_queues)
        .closing_under_load()
        .rxe_only()
        .with_hooks(),
    Scenario::new("device-loses-flushes", Scope::Minilnet, loses_flushes).with_hooks(),
    Scenario::new("device-keeps-regions", Scope::Minilnet, keeps_regions).with_hooks(),
    Scenario::new("device-slow-commands", ONCE, slow_commands).with_hooks(),
    Scenario::new("invariant-broken", ONCE, invariant).with_hooks(),
];

/// The kernel's numbers for the events of queues.
const CQ_ERR: u32 = 0;
const QP_FATAL: u32 = 1;
const QP_REQ_ERR: u32 = 2;

/// Has `point` strike on a new connection, which must close with a line that has `words`.
fn expect_close(node: &Node<'_>, peer: &Node<'_>, point: (&str, u32), words: &str) -> Result<()> {
    // LNet's recovery may have connected the node to itself.
    node.host.disconnect_all(node.guest)?;
    peer.wait_for_connections(node, 0)?;
    node.reconnect(peer)?;
    let old = Status::peer(node, peer)?;
    Fault::new(node, point.0).arm(point.1, 1, 1)?;
    node.reaches(peer.nid())?;
    node.wait_for_log(&format!("closed a connection to {}: {words}", peer.nid()))?;
    let now = Status::peer(node, peer)?;
    ensure!(
        now.values("number") != old.values("number"),
        "{old:?} outlived the failure"
    );
    Ok(())
}

fn fails_queues(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let (node, peer) = rust_first(a, b);
    for (point, words) in [
        (("queue_event", CQ_ERR), "the device reported \"CQ error\""),
        (("queue_event", QP_FATAL), "the device reported \"QP fatal"),
        (("poll", 0), "this node failed to poll a completion queue"),
    ] {
        expect_close(node, peer, point, words)?;
    }
    if node.has_minilnet() {
        let reports = Minilnet::stat(node.guest, "peer_down")?;
        ensure!(reports == 0, "the node's own failure condemned its peer");
    }
    let words = "the device reported \"QP request error\"; check the peer";
    expect_close(node, peer, ("queue_event", QP_REQ_ERR), words)?;
    recover(a, b)
}

fn invariant(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    for _ in 0..2 {
        expect_close(a, b, ("invariant", 0), "one of the driver's invariants")?;
    }
    a.expect_log("an invariant is broken in ", 1)?;
    a.allow_broken_invariants(2);
    recover(a, b)
}

/// Removing the device waits for every reference to it.
fn replace_device(node: &Node<'_>) -> Result<()> {
    node.guest.replace_device()?;
    wait_for_fatal(node, 0, false)
}

/// No flushed request completes.
fn loses_flushes(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    start_gets(a, b)?;
    let fault = Fault::new(a, "lost_flush");
    fault.arm(0, 1, -1)?;
    a.disconnect(b)?;
    a.host.stop_traffic()?;
    Minilnet::wait_until_all_finalized(a.guest)?;
    ensure!(fault.hits()? > 0, "no completion was lost");
    replace_device(a)?;
    a.expect_log(LEAKED, 0)?;
    resume(a, b)
}

/// A key that cannot be revoked costs the protection domain, and with it every connection that
/// could use the key.
fn keeps_regions(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    b.up("")?;
    let (idle, pds) = (a.guest.rdma_resources()?, a.guest.rdma_count("pd")?);
    a.ping(b)?;
    a.ping(a)?;
    hold_gets(a, b)?;

    let fault = Fault::new(a, "deregister");
    fault.arm(0, 1, -1)?;
    a.disconnect(b)?;
    a.host.stop_traffic()?;
    Minilnet::wait_until_all_finalized(a.guest)?;
    a.wait_for_connections(a, 0)?;
    a.wait_for_log(&format!("{OUT}its RDMA device had a fatal error"))?;
    fault.disarm()?;
    a.wait_for_log(BACK)?;
    // The device says that it has kept valid keys, so their PD stays until its removal.
    let kept = idle.replace(&format!("pd {pds} "), &format!("pd {} ", pds + 1));
    a.guest.wait_for_resources(&kept)?;
    b.host.release(b.guest)?;
    resume(a, b)?;
    replace_device(a)?;
    a.expect_log(LEAKED, 0)
}

/// Only so many queue pairs are made at once, and an open connection waits for none of them.
fn slow_commands(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const AT_ONCE: u64 = 32;

    a.connect(b, &format!("timeout={}", a.guest.seconds(200)))?;
    Minilnet::control(a.guest, "net_add net=1 if=eth0 conns_per_peer=48")?;
    b.net_add(1)?;
    let fault = Fault::new(a, "slow_queue_pair");
    fault.arm(u32::MAX, 1, -1)?;
    let ping = a
        .host
        .ping_command(Nid { net: 1, ..b.nid() }, a.guest.seconds(60));
    let ping = a.guest.spawn(&ping)?;
    fault.wait_for_hits(AT_ONCE)?;
    staying_connected(b, || a.verify(b))?;
    let begun = fault.hits()?;
    ensure!(begun == AT_ONCE, "{begun} queue pairs were begun at once");
    fault.disarm()?;
    ping.finish()?;
    a.guest.wait_until("every connection was open", || {
        Ok(Status::peers(a)?.values("state") == ["open"; 49])
    })?;
    a.net_del(1)
}
