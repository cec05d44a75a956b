// SPDX-License-Identifier: GPL-2.0

//! Queue pairs that shrink to fit a device.

use super::{rust_first, Scenario, Scope, ONCE};
use crate::fault::Fault;
use crate::host::{Minilnet, Op, Transfer};
use crate::node::Node;
use crate::status::Status;
use crate::wire::Message;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("shrink-connecting", Scope::Rust, |a, b| {
        one_side(a, b, true)
    })
    .with_hooks(),
    Scenario::new("shrink-accepting", Scope::Rust, |a, b| {
        one_side(a, b, false)
    })
    .with_hooks(),
    Scenario::new("shrink-both", Scope::OneNode, both_sides).with_hooks(),
    Scenario::new("shrink-to-nothing", Scope::Rust, nothing_fits).with_hooks(),
    Scenario::new("shrink-not-for-other-device", ONCE, other_device).with_hooks(),
];

/// The work requests of the smallest queue pair of a depth.
const fn room_for(depth: u32) -> u32 {
    4 * depth + 7
}

fn up_with_room(node: &Node<'_>, credits: u16, requests: u32) -> Result<()> {
    node.up(&format!("peer_credits={credits} test_qp_limit={requests}"))
}

/// Has `from` connect, and checks the depth on the wire.
fn expect_depth(from: &Node<'_>, to: &Node<'_>, depth: u16) -> Result<()> {
    let seen = from
        .guest
        .record(|| from.without_errors(to, || from.ping(to)))?;
    let depths: Vec<_> = seen.iter().filter_map(Message::granted_depth).collect();
    ensure!(
        !depths.is_empty() && depths.iter().all(|&granted| granted == depth),
        "depths {depths:?} were granted, not {depth}"
    );
    Ok(())
}

fn part(from: &Node<'_>, to: &Node<'_>) -> Result<()> {
    from.host.stop_traffic()?;
    from.disconnect(to)?;
    to.wait_for_connections(from, 0)
}

/// Has `from` connect twice at `depth`, and fills that both ways.
fn connect_at_depth(from: &Node<'_>, to: &Node<'_>, depth: u16) -> Result<()> {
    expect_depth(from, to, depth)?;
    part(from, to)?;
    expect_depth(from, to, depth)?;
    let load = [Op::Put, Op::Get]
        .map(|op| [1024, 65536].map(|size| Transfer::new(op, size).repeat(32, 1)));
    from.exchange(to, load.as_flattened())
}

/// `lst` also has a node connect to itself, which is another peer with a line of its own.
fn expect_lowered(node: &Node<'_>, peer: &Node<'_>, from: u16, to: u16) -> Result<()> {
    let start = format!("queue depth for {} lowered", peer.nid());
    let device = Status::devices(node)?.values("device").concat();
    let why = format!("{device} refused a larger queue pair (error -12)");
    node.expect_log(&start, 1)?;
    node.expect_log(&format!("{start} from {from} to {to}: {why}"), 1)
}

fn one_side(a: &Node<'_>, b: &Node<'_>, connecting: bool) -> Result<()> {
    let (limited, peer) = rust_first(a, b);
    up_with_room(limited, 32, room_for(16))?;
    peer.up("peer_credits=32")?;
    let (from, to) = if connecting {
        (limited, peer)
    } else {
        (peer, limited)
    };
    connect_at_depth(from, to, 16)?;

    // The shortage passes.
    limited.set_parameter("test_qp_limit", 0)?;
    part(from, to)?;
    expect_depth(from, to, 32)?;
    expect_lowered(limited, peer, 32, 16)
}

fn both_sides(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    up_with_room(a, 128, room_for(16))?;
    up_with_room(b, 128, room_for(3))?;
    connect_at_depth(a, b, 3)?;
    expect_lowered(a, b, 128, 16)?;
    expect_lowered(b, a, 16, 3)
}

/// A route through another device says nothing about the size.
fn other_device(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    b.up("")?;
    Fault::new(a, "other_device").arm(0, 1, 1)?;
    ensure!(!a.reaches(b.nid())?, "it tried a smaller queue pair");
    a.wait_for_log(
        "failed to route to the peer through its own device (error -18); check source routing",
    )?;
    expect_depth(a, b, 8)
}

fn nothing_fits(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const WHY: &str = "the device refuses a queue pair even of depth 3 (error -12)";

    let (limited, peer) = rust_first(a, b);
    up_with_room(limited, 32, room_for(3) - 1)?;
    peer.up("")?;
    ensure!(
        !limited.reaches(peer.nid())? && !peer.reaches(limited.nid())?,
        "they connected"
    );
    let log = limited.rust_log()?;
    for start in ["cannot connect to", "cannot accept"] {
        let said = log
            .iter()
            .any(|line| line.contains(start) && line.contains(WHY));
        ensure!(said, "no line with {start:?} gives the cause: {log:#?}");
    }

    if limited.has_minilnet() {
        let reports = Minilnet::stat(limited.guest, "peer_down")?;
        ensure!(reports == 0, "the node's own shortage condemned its peer");
    }

    limited.set_parameter("test_qp_limit", 0)?;
    limited.reconnect(peer)?;
    peer.reconnect(limited)
}
