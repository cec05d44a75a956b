// SPDX-License-Identifier: GPL-2.0

//! Completions for requests that the device does not have, and posts that it refuses.

use super::super::steps::{recover, renew_c_pools, staying_connected};
use super::super::{rust_first, Scenario, Scope};
use super::{failures, start_gets, wait_for_lines};
use crate::fault::Fault;
use crate::guest::Dma;
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("completion-spurious", Scope::Rust, spurious).with_hooks(),
    Scenario::new("completion-after-refused-post", Scope::Rust, refused_post)
        .closing_under_load()
        .with_hooks(),
];

const STRAY: &str = "that matches no request";

fn spurious(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    // The messages come one at a time, and a connection has 18 receive buffers. So after 3 more
    // receives a buffer is posted again, and after 30 it has also brought another message.
    let oddities = [
        ("repeated_receive", 0),
        ("repeated_receive", 3),
        ("repeated_receive", 30),
        ("repeated_send", 0),
        ("repeated_send", 30),
        ("unknown_completion", 0),
        ("unknown_completion", 1),
    ];

    a.connect(b, "")?;
    let (node, peer) = rust_first(a, b);
    staying_connected(node, || {
        for ((point, value), count) in oddities.into_iter().zip(1..) {
            let fault = Fault::new(node, point);
            fault.arm(value, 1, 1)?;
            // Each has a completion in either queue. `lst` would also use a connection of the node to itself.
            let pings = vec![node.ping_command(peer.nid()); 2 + value as usize].join("; ");
            node.without_errors(peer, || node.guest.run(&pings).map(drop))?;
            ensure!(fault.hits()? == 1, "{point} did not strike");
            wait_for_lines(node, STRAY, count)?;
        }
        a.verify(b)
    })
}

/// The device takes none, one or two requests of a chain, and later completes the next.
fn refused_post(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    // A refusal costs no message if all that was left to do was to invalidate keys.
    const TRIES: u32 = 12;

    a.connect(b, "")?;
    let node = rust_first(a, b).0;
    let mut refusals = 0;
    // Behind an IOMMU a source is one WRITE, and no chain is sure to have a third request.
    let most = if a.guest.has_dma(Dma::Iommu) { 1 } else { 2 };
    for taken in 0..=most {
        let mut lost = 0;
        for _ in 0..TRIES {
            refusals += 1;
            lost = refuse(a, b, taken)?;
            wait_for_lines(node, STRAY, refusals)?;
            wait_for_lines(node, "failed to post a work request (error -5)", refusals)?;
            if lost > 0 {
                break;
            }
        }
        ensure!(lost > 0, "no refusal after {taken} requests met a message");
    }
    Ok(())
}

/// Has one post refused under load, and gives the number of messages that failed with it.
fn refuse(a: &Node<'_>, b: &Node<'_>, taken: u32) -> Result<u64> {
    let (node, peer) = rust_first(a, b);
    let [post, completion] = ["post_send", "unposted_completion"].map(|n| Fault::new(node, n));
    // A second connection may survive a round, and a repeat is logged only after a new one.
    node.disconnect(peer)?;
    peer.wait_for_connections(node, 0)?;
    node.reconnect(peer)?;
    start_gets(a, b)?;

    let before = failures(node)?;
    completion.arm(0, 1, 1)?;
    post.arm(taken, 1, 1)?;
    completion.wait_for_hits(1)?;
    ensure!(post.hits()? == 1, "no post was refused");
    recover(a, b)?;
    node.guest.wait_until("its pools had everything back", || {
        let pools = Status::pools(node)?;
        Ok(pools.sum("idle_regions")? == pools.sum("regions")?
            && pools.sum("idle_lists")? == pools.sum("lists")?)
    })?;
    let lost = failures(node)? - before;
    renew_c_pools(a, b)?;
    Ok(lost)
}
