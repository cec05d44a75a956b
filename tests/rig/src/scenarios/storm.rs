// SPDX-License-Identifier: GPL-2.0

//! A sender that keeps trying a node on which nothing listens.

use super::steps::fails_as;
use super::{Scenario, Scope};
use crate::host::Minilnet;
use crate::memory::Memory;
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};
use rustix::io::Errno;
use std::thread::sleep;
use std::time::{Duration, Instant};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("reconnect-storm", Scope::Minilnet, |a, b| {
        without_listener(a, b, || storm(a, b, 1))
    }),
    Scenario::new("reconnect-minute", Scope::BothRust, |a, b| {
        without_listener(a, b, || in_flat_memory(a, || storm(a, b, 60)))
    })
    .lengthy(),
];

/// Queue pairs are destroyed in the background, so those of a few attempts can overlap.
const MOST_QUEUE_PAIRS: u64 = 16;

/// Pings b in a tight loop, and returns how often.
fn ping_for(a: &Node<'_>, b: &Node<'_>, time: Duration) -> Result<u64> {
    let pings = a
        .guest
        .repeat(&a.host.ping_command(b.nid(), a.guest.seconds(2)))?;
    let start = Instant::now();
    while start.elapsed() < time {
        sleep(time / 30);
        // LNet pings an NI of its own whose health has fallen.
        let (peers, own) = (Status::peers(a)?, a.nid().to_string());
        let others = peers.values("nid").into_iter().filter(|&nid| nid != own);
        ensure!(others.count() == 1, "{peers:?}");
        let count = a.guest.rdma_count("qp")?;
        ensure!(count <= MOST_QUEUE_PAIRS, "a has {count} queue pairs");
    }
    pings.stop()
}

/// Each ping must be refused and fail at once.
fn storm(a: &Node<'_>, b: &Node<'_>, seconds: u64) -> Result<()> {
    let refusals = b.guest.refusals()?;
    let mut pings = 0;
    let failed = fails_as(a, "remote_dropped", || {
        pings = ping_for(a, b, Duration::from_secs(seconds))?;
        Ok(())
    })?;
    // A ping that outlasted its two seconds would have overlapped the next, and shared its refusal.
    let refused = b.guest.refusals()? - refusals;
    ensure!(
        pings > 0 && failed >= pings && refused >= pings,
        "of {pings} pings {refused} were refused and {failed} failed"
    );
    if a.has_minilnet() {
        let unreachable = Minilnet::failed_with(a.guest, Errno::HOSTUNREACH)?;
        let all = Minilnet::stat(a.guest, "messages_failed")?;
        ensure!(
            unreachable == all,
            "{unreachable} of {all} pings had EHOSTUNREACH"
        );
    }
    Ok(())
}

fn in_flat_memory(node: &Node<'_>, action: impl FnOnce() -> Result<()>) -> Result<()> {
    let measure = || {
        if !node.has_minilnet() {
            // Lustre's debug log grows with each failure.
            node.guest.run("lctl clear")?;
            // This fails unless LNet's recovery has connected the node to itself.
            let _ = node.disconnect(node);
        }
        Memory::measure(node.guest)
    };
    let start = measure()?;
    action()?;
    let mut growth = String::new();
    let back = node.guest.wait_until("its memory was back", || {
        let now = measure()?;
        growth = format!("{start} became {now}: {}", now.growth(&start));
        Ok(now.is_back_at(&start))
    });
    back.map_err(|error| error.context(growth))
}

/// Runs `pings` while b has no driver. They must leave no RDMA resource, and a line a minute.
fn without_listener(a: &Node<'_>, b: &Node<'_>, pings: impl FnOnce() -> Result<()>) -> Result<()> {
    a.up("")?;
    let (idle, start) = (a.guest.rdma_resources()?, Instant::now());
    ensure!(!a.reaches(b.nid())?, "a node without a driver answered");
    pings()?;
    a.guest.wait_for_resources(&idle)?;

    let mut log = a.rust_log()?;
    log.retain(|line| line.contains("cannot connect"));
    let words = format!(
        "to {} on port 987: the peer refused: nothing listens",
        b.nid()
    );
    let most = 1 + start.elapsed().as_secs() as usize / 60;
    ensure!(
        (1..=most).contains(&log.len()) && log.iter().all(|line| line.contains(&words)),
        "{log:#?}"
    );

    b.up("")?;
    a.reconnect(b)
}
