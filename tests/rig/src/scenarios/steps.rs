// SPDX-License-Identifier: GPL-2.0

//! Steps that scenarios of several files take.

use crate::fault::Fault;
use crate::guest::Provider;
use crate::host::{Op, Transfer, BY_RDMA, HEALTH};
use crate::node::Node;
use crate::pairing::Driver;
use crate::status::Status;
use anyhow::{ensure, Context, Result};

/// The largest payload that travels inside its message.
pub const IMMEDIATE: u32 = 3976;

pub fn short_timeout(node: &Node<'_>) -> String {
    format!("timeout={}", node.guest.seconds(3))
}

/// Brings up a node whose message will wait for a connection. The C driver of Lustre 2.15 gives that
/// no deadline, and fails it if its periodic check comes by. A long timeout makes those checks rare.
pub fn up_to_wait(node: &Node<'_>) -> Result<()> {
    node.up(if node.has_c_driver_of_2_15() {
        "timeout=1000"
    } else {
        ""
    })
}

/// Stops the load, and shows that the nodes work as before.
pub fn recover(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.host.stop_traffic()?;
    a.reconnect(b)?;
    b.reconnect(a)?;
    // TCP tells of a close only at its next retransmission, and what is sent until then is lost.
    if a.guest.spec.provider == Provider::Siw {
        b.guest.wait_until("both had the same connections", || {
            Ok(a.connections_to(b)? == b.connections_to(a)?)
        })?;
    }

    let before = [stale_region_lines(a)?, stale_region_lines(b)?];
    let own_closes = || anyhow::Ok(own_closes(a)? + own_closes(b)?);
    let closed = own_closes()?;
    let Err(error) = a.verify(b) else {
        return Ok(());
    };
    // The C driver would log the same if the Rust one broke the connection.
    if [stale_region_lines(a)?, stale_region_lines(b)?] == before || own_closes()? > closed {
        return Err(error);
    }
    println!("excused  once, the C driver's {STALE_REGION:?}");
    renew_c_pools(a, b)?;
    a.verify(b)
}

/// The connections that the Rust driver has closed for another reason than the peer's failure of a
/// request, or its disconnect.
fn own_closes(node: &Node<'_>) -> Result<usize> {
    const PROVOKED: [&str; 3] = [
        "failed with",
        "the device reported",
        "the peer disconnected",
    ];

    let is_own = |line: &&String| {
        line.contains("closed a connection") && !PROVOKED.iter().any(|text| line.contains(text))
    };
    Ok(node.rust_log()?.iter().filter(is_own).count())
}

/// The C driver fails a send on a healthy connection when its pool has come round to the regions
/// that were in flight at a close, about 512 sends later. `c-driver-stale-regions` shows that.
const STALE_REGION: &str = "kiblnd_tx_complete()) Tx -> ";

pub fn stale_region_lines(node: &Node<'_>) -> Result<usize> {
    let log = node.guest.log()?;
    let is_it = |line: &&String| line.contains(STALE_REGION) && line.ends_with(": failed 5");
    Ok(log.iter().filter(is_it).count())
}

/// Keeps that from the next round of a scenario. A new NI has a new pool.
pub fn renew_c_pools(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    for (node, peer) in [(a, b), (b, a)] {
        if node.driver == Driver::C {
            a.host.stop_traffic()?;
            node.net_del(0)?;
            peer.wait_for_connections(node, 0)?;
            node.net_add(0)?;
            node.reconnect(peer)?;
        }
    }
    Ok(())
}

/// Fails unless the node still has all of its connections after `action`.
pub fn staying_connected(node: &Node<'_>, action: impl FnOnce() -> Result<()>) -> Result<()> {
    let before = Status::peers(node)?;
    let numbers = before.values("number");
    ensure!(!numbers.is_empty(), "no connection in {before:?}");
    action()?;
    let after = Status::peers(node)?;
    let kept = |number| after.values("number").contains(number);
    ensure!(numbers.iter().all(kept), "{before:?} became {after:?}");
    Ok(())
}

/// Fails if either node closes a connection during `action`.
pub fn without_closes(
    a: &Node<'_>,
    b: &Node<'_>,
    action: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let closes = || anyhow::Ok(a.guest.closes()? + b.guest.closes()?);
    let before = closes()?;
    action()?;
    ensure!(closes()? == before, "a connection was closed");
    Ok(())
}

/// Runs `body` while a ping of a's waits for a connection that b never hears of.
pub fn while_connecting(
    a: &Node<'_>,
    b: &Node<'_>,
    body: impl FnOnce() -> Result<()>,
) -> Result<()> {
    a.disconnect(b)?;
    b.wait_for_connections(a, 0)?;
    b.guest.impair("loss 100%")?;
    let ping = a.guest.spawn(&format!("! {}", a.ping_command(b.nid())))?;
    body()?;
    a.host.del_peer(a.guest, b.nid())?;
    ping.finish()?;
    b.guest.repair()
}

/// Runs `body` while a's upcall for a ping of b's sleeps. It needs the test hooks.
pub fn while_asleep(a: &Node<'_>, b: &Node<'_>, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let stall = Fault::new(a, "slow_upcall");
    stall.arm(u32::MAX, 1, 1)?;
    let ping = b
        .guest
        .spawn(&format!("{} || :", b.ping_command(a.nid())))?;
    stall.wait_for_hits(1)?;
    body()?;
    stall.disarm()?;
    ping.finish().map(drop)
}

/// Has b hold four of a's GETs, whose keys so stay valid.
pub fn hold_gets(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    b.host.hold(b.guest)?;
    let gets = Transfer::new(Op::Get, 65536).repeat(4, 1);
    a.host.start_load(&[a.flow(b, &gets)])?;
    b.guest
        .wait_until("it held every GET", || Ok(b.host.held(b.guest)? == 4))
}

/// Brings both up, and has b hold more of a's GETs than a may have regions for. Gives their number.
/// It needs the test hooks.
pub fn starve(a: &Node<'_>, b: &Node<'_>) -> Result<u64> {
    const GETS: u32 = 12;

    // Each of the two partitions has a reserve of 8.
    a.up("peer_credits=32 fmr_pool_size=1 test_region_limit=16")?;
    b.up("peer_credits=32")?;
    a.ping(b)?;
    b.host.hold(b.guest)?;
    let gets = Transfer::new(Op::Get, BY_RDMA).repeat(GETS, 1);
    a.host.start_load(&[a.flow(b, &gets)])?;
    a.guest.wait_until("a GET waited for a region", || {
        Ok(Status::pools(a)?.sum("waits")? > 0)
    })?;
    Ok(gets.count())
}

pub const LEAKED: &str = "did not give back";
pub const OUT: &str = "out of service: ";
pub const BACK: &str = "back in service on ";

pub fn wait_for_fatal(node: &Node<'_>, net: u32, fatal: bool) -> Result<()> {
    let what = format!("the fatal state of net {net} was {fatal}");
    node.guest
        .wait_until(&what, || Ok(node.host.is_fatal(node.guest, net)? == fatal))
}

/// Runs `change`, after which net 0 must have the state `fatal` and the log one more line, with `text`.
pub fn expect_change(
    node: &Node<'_>,
    fatal: bool,
    text: &[&str],
    change: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let old = node.rust_log()?.len();
    change()?;
    wait_for_fatal(node, 0, fatal)?;
    let mut new = Vec::new();
    node.guest.wait_until("it logged the change", || {
        new = node.rust_log()?.split_off(old);
        Ok(!new.is_empty())
    })?;
    let nid = node.nid().to_string();
    ensure!(
        matches!(&new[..], [line] if line.contains(&nid) && text.iter().all(|text| line.contains(text))),
        "not one line with {text:?}: {new:#?}"
    );
    Ok(())
}

/// Stops the load and shows that the nodes work as before, once each has found out which of its
/// connections the other dropped unheard.
pub fn resume(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    // The console of `lst` needs both, and LNet fails a PUT at once until it has tried an NI again.
    if !a.has_minilnet() {
        a.reconnect(a)?;
        a.reconnect(b)?;
    }
    a.host.stop_traffic()?;
    a.guest
        .wait_until("the nodes agreed on their connections", || {
            Ok(a.reaches(b.nid())?
                && b.reaches(a.nid())?
                && a.connections_to(b)? == b.connections_to(a)?)
        })?;
    a.verify(b)
}

/// Runs `action`, which must make messages fail with `status` and no other. Returns their number.
pub fn fails_as(node: &Node<'_>, status: &str, action: impl FnOnce() -> Result<()>) -> Result<u64> {
    let before = node.host.failures(node.guest)?;
    action().context(status.to_owned())?;
    let mut moved = Vec::new();
    node.guest
        .wait_until(&format!("a message failed as {status}"), || {
            moved = failed_since(node, before)?;
            Ok(!moved.is_empty())
        })?;
    match moved[..] {
        [(only, count)] if only == status => Ok(count),
        _ => anyhow::bail!("messages failed as {moved:?}, not as {status}"),
    }
}

pub fn bounced_sinks(node: &Node<'_>) -> Result<u64> {
    Status::pools(node)?.sum("bounced_sinks")
}

/// The health statuses with which messages have failed since `before` was read, and how often.
pub fn failed_since(
    node: &Node<'_>,
    before: [u64; HEALTH.len()],
) -> Result<Vec<(&'static str, u64)>> {
    let counts = node.host.failures(node.guest)?.into_iter().zip(before);
    let growth = HEALTH
        .into_iter()
        .zip(counts.map(|(now, before)| now - before));
    Ok(growth.filter(|&(_, count)| count > 0).collect())
}
