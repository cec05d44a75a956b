// SPDX-License-Identifier: GPL-2.0

//! What hardware or rare timing can do to the driver, brought about by its fault points.

pub mod closes;
pub mod completions;
pub mod devices;
pub mod events;
pub mod handshakes;
pub mod pressure;
pub mod registration;
pub mod sweeps;

use crate::host::{Op, Transfer};
use crate::node::Node;
use crate::pairing::Driver;
use anyhow::Result;

/// Gives each of an NI's pools the least reserve.
const SMALL_POOLS: &str = "fmr_pool_size=1";

/// The kernel's numbers for the connection manager's events.
mod cm {
    pub const ADDR_ERROR: u32 = 1;
    pub const CONNECT_RESPONSE: u32 = 5;
    pub const CONNECT_ERROR: u32 = 6;
    pub const UNREACHABLE: u32 = 7;
    pub const REJECTED: u32 = 8;
    pub const ESTABLISHED: u32 = 9;
    pub const DISCONNECTED: u32 = 10;
}

/// Each node that has the Rust driver, with its peer.
fn rust_ends<'n>(
    a: &'n Node<'n>,
    b: &'n Node<'n>,
) -> impl Iterator<Item = (&'n Node<'n>, &'n Node<'n>)> {
    let ends = [(a, b), (b, a)].into_iter();
    ends.filter(|(node, _)| node.driver == Driver::Rust)
}

/// Starts GETs both ways. Unlike a PUT, which may only lose its ACK, each ends with its connection.
fn start_gets(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let gets = Transfer::new(Op::Get, 65536).repeat(4, 8);
    a.host.start_load(&[a.flow(b, &gets), b.flow(a, &gets)])?;
    a.guest.wait_for_traffic()
}

/// Waits until `count` of the driver's lines contain `text`, and fails if there are more. It takes
/// long enough for the rate limit to let the next through.
fn wait_for_lines(node: &Node<'_>, text: &str, count: usize) -> Result<()> {
    node.guest
        .wait_until(&format!("{count} lines said {text:?}"), || {
            let log = node.rust_log()?;
            Ok(log.iter().filter(|line| line.contains(text)).count() >= count)
        })?;
    node.guest.run("sleep 1.1")?;
    node.expect_log(text, count)
}

/// The messages that the node's driver has failed.
fn failures(node: &Node<'_>) -> Result<u64> {
    Ok(node.host.failures(node.guest)?.iter().sum())
}
