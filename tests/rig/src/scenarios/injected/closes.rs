// SPDX-License-Identifier: GPL-2.0

//! Connections and peers that both nodes keep closing while they are in use.

use super::super::steps::recover;
use super::super::{Scenario, Scope, ONCE};
use super::failures;
use crate::fault::Fault;
use crate::host::Minilnet;
use crate::node::Node;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("closes-under-load", Scope::Rust, |a, b| closes(a, b, 1))
        .in_parallel()
        .closing_under_load(),
    Scenario::new("closes-at-length", Scope::Minilnet, |a, b| closes(a, b, 8))
        .in_parallel()
        .lengthy(),
    Scenario::new("closes-with-jitter", ONCE, with_jitter)
        .with_hooks()
        .in_parallel(),
];

/// The senders run while this file exists.
const FLAG: &str = "/run/closes";

/// Commands that send to `peer`. Unlike a load, they start again when they fail.
fn senders(node: &Node<'_>, peer: &Node<'_>) -> Vec<String> {
    let (to, seconds) = (peer.nid(), node.guest.seconds(1));
    let commands = if node.has_minilnet() {
        Vec::from(["put", "get"].map(|verb| {
            Minilnet::command(&format!(
                "{verb} to={to} size=65536 count=32 concurrency=8 timeout={seconds}"
            ))
        }))
    } else {
        vec![node.host.ping_command(to, seconds)]
    };
    let repeat = |command| format!("while [ -e {FLAG} ]; do {command} || true; done");
    commands.iter().map(repeat).collect()
}

fn with_jitter(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.preset("test_jitter=50");
    b.preset("test_jitter=50");
    closes(a, b, 1)?;
    ensure!(Fault::new(a, "jitter").hits()? > 0, "nothing was delayed");
    Ok(())
}

/// In a round, each node disconnects and deletes its peer twice.
fn closes(a: &Node<'_>, b: &Node<'_>, rounds: u32) -> Result<()> {
    a.connect(b, "")?;
    let ends = [(a, b), (b, a)];
    let before = failures(a)? + failures(b)?;
    a.start_load(b)?;
    let mut jobs = Vec::new();
    for (node, peer) in ends {
        node.guest.run(&format!(": >{FLAG}"))?;
        for command in senders(node, peer) {
            jobs.push(node.guest.spawn(&command)?);
        }
    }

    // Either command fails if it finds nothing to close.
    for (node, peer) in (0..2 * rounds).flat_map(|_| ends) {
        let guest = node.guest;
        guest.wait_until("it closed a connection", || {
            Ok(node.disconnect(peer).is_ok())
        })?;
        guest.wait_until("it deleted its peer", || {
            Ok(node.host.del_peer(guest, peer.nid()).is_ok())
        })?;
    }

    for (node, _) in ends {
        node.guest.run(&format!("rm {FLAG}"))?;
    }
    for job in jobs {
        job.finish()?;
    }
    ensure!(
        failures(a)? + failures(b)? > before,
        "no close met a message"
    );
    recover(a, b)
}
