// SPDX-License-Identifier: GPL-2.0

//! Nodes with net 0 on one rail and net 1 on another, of which one is cut.

use super::faults::short_timeout;
use super::outages::{wait_for_fatal, BACK, OUT};
use super::{Scenario, ONCE, REAL_LNET};
use crate::host::{Nid, Op, Transfer};
use crate::node::Node;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("rails-apart", ONCE, apart).with_two_rails(),
    Scenario::new("rails-cut-under-load", REAL_LNET, cut_under_load).with_two_rails(),
];

fn second_nid(node: &Node<'_>) -> Nid {
    Nid {
        address: node.guest.address_of(1),
        net: 1,
    }
}

/// Starts both nets on both nodes, and a load from a to b.
pub(super) fn start(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    for node in [a, b] {
        node.up(&short_timeout(node))?;
        node.net_add_on(1, "eth1")?;
    }
    a.guest.run(&a.ping_command(second_nid(b)))?;
    a.start_load(b)
}

/// Cuts or restores the node's second rail, which must leave the first in service.
fn set_rail(node: &Node<'_>, up: bool) -> Result<()> {
    node.guest.set_link(1, up)?;
    wait_for_fatal(node, 1, !up)?;
    ensure!(!node.host.is_fatal(node.guest, 0)?, "the other NI is fatal");
    let change = format!("{}: {}", second_nid(node), if up { BACK } else { OUT });
    node.wait_for_log(&change)?;
    node.expect_log(OUT, 1)
}

/// The load on the first rail sees nothing of it.
fn apart(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    start(a, b)?;
    a.without_errors(b, || {
        set_rail(a, false)?;
        a.guest.wait_for_traffic()?;
        set_rail(a, true)?;
        a.guest.wait_for_traffic()?;
        a.host.stop_traffic()
    })?;
    a.guest
        .wait_until("the rail worked again", || a.reaches(second_nid(b)))
}

/// LNet's own probes of a dead rail move error counters, so only `lst` judges these transfers.
pub(super) fn verify(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let [put, get] = [Op::Put, Op::Get].map(|op| Transfer::new(op, 65536).repeat(4, 2));
    a.host.stop_traffic()?;
    a.host.transfer(&[
        a.flow(b, &put),
        a.flow(b, &get),
        b.flow(a, &put),
        b.flow(a, &get),
    ])
}

/// LNet spreads the load over both rails. b keeps its carrier, and learns of the cut from a.
fn cut_under_load(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    start(a, b)?;
    a.guest.wait_for_traffic_on(1)?;
    set_rail(a, false)?;
    // More than was in flight. Only those of `lst`'s streams that lose an RPC stop.
    a.guest.wait_for_traffic()?;
    verify(a, b)?;

    a.start_load(b)?;
    set_rail(a, true)?;
    a.guest.wait_for_traffic_on(1)?;
    verify(a, b)
}
