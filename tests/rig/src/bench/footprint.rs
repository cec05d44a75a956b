// SPDX-License-Identifier: GPL-2.0

//! The memory of an NI, of a connection, and under load. Guest a is the one that is measured.

use super::{settle, used, Contender, Figure, Targets, Trial};
use crate::node::Node;
use anyhow::Result;

const CONNECTIONS: usize = 64;

pub fn trials() -> [Trial; 4] {
    let with_credits = |credits, target| {
        let name = format!("memory-{credits}-credits");
        Trial::new(name, Contender::BOTH, move |a, b, _| {
            connections(a, b, credits, target)
        })
    };
    [
        Trial::new("memory-ni", Contender::BOTH, |a, b, _| idle(a, b)),
        with_credits(8, 0.17),
        with_credits(32, 0.17),
        Trial::new("memory-load", Contender::BOTH, |a, b, _| loaded(a, b)),
    ]
}

fn at_most(ratio: f64) -> Targets {
    Targets {
        rust_peer: Some(ratio),
        c_peer: None,
    }
}

/// Brings both nodes up, and gives what a held just before its NI started.
fn start(a: &Node<'_>, b: &Node<'_>) -> Result<f64> {
    b.up("")?;
    a.load_driver("")?;
    settle(2);
    let before = used(a)?;
    a.net_add(0)?;
    Ok(before)
}

fn idle(a: &Node<'_>, b: &Node<'_>) -> Result<Vec<Figure>> {
    let before = start(a, b)?;
    Ok(vec![
        Figure::new("KiB", used(a)? - before).aiming_at(at_most(0.06))
    ])
}

fn connections(a: &Node<'_>, b: &Node<'_>, credits: u32, target: f64) -> Result<Vec<Figure>> {
    a.up(&format!("peer_credits={credits}"))?;
    b.up(&format!(
        "peer_credits={credits} conns_per_peer={CONNECTIONS}"
    ))?;
    settle(2);
    let before = used(a)?;
    // The C driver can lose one of so many while it accepts the rest.
    b.reconnect(a)?;
    let mut open = 0;
    a.guest.wait_until("no more connections came", || {
        settle(3);
        let now = a.connections_to(b)?;
        Ok(std::mem::replace(&mut open, now) == now && now > CONNECTIONS / 2)
    })?;
    let each = (used(a)? - before) / open as f64;
    Ok(vec![
        Figure::new("KiB a connection", each).aiming_at(at_most(target))
    ])
}

/// From before the NI starts. Under load that includes the buffers of the traffic itself.
fn loaded(a: &Node<'_>, b: &Node<'_>) -> Result<Vec<Figure>> {
    let before = start(a, b)?;
    a.start_bulk_load(b)?;
    let during = used(a)? - before;
    a.host.stop_traffic()?;
    Ok(vec![Figure::new("KiB during", during)])
}
