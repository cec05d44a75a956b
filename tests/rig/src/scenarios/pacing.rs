// SPDX-License-Identifier: GPL-2.0

//! Connection requests that wait while the answers to others queue.

use super::{Scenario, ONCE};
use crate::fault::{Fault, FAULTS};
use crate::host::{Minilnet, Nid};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Context, Result};
use std::thread::sleep;
use std::time::Duration;

// With one CPU the RDMA core takes one answer at a time.
pub const SCENARIOS: &[Scenario] = &[Scenario::new("handshake-paced", ONCE, paced)
    .with_hooks()
    .with_cpus(1)
    .only_where(|_| false)];

/// A request waits while so many are unanswered.
const WINDOW: usize = 64;
/// The requests that are never answered, and those of each round that are.
const CROWD: usize = 48;
/// The answer that makes room for another request.
const FREEING: usize = 2 * CROWD - WINDOW + 1;

/// A request starts at the answer that makes room for it. A driver that polls every half second
/// would be up to five answers late.
fn paced(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let parameters = format!("timeout={}", a.guest.seconds(600));
    a.up(&parameters)?;
    b.up(&parameters)?;

    let silent = add_net(a, b, 1, CROWD)?;
    let stall = Fault::new(a, "stalled_connect");
    stall.arm(0, 1, CROWD as i32)?;
    let ping = a.host.ping_command(silent, 1);
    a.guest.run(&format!("! {ping}"))?;
    stall.wait_for_hits(CROWD as u64)?;

    let rounds = [2, 4, 6].map(|net| answers_before_start(a, b, net));
    let rounds = rounds.into_iter().collect::<Result<Vec<_>>>()?;
    // When its guest stalls, the driver takes the answers to have stopped, and lets it go early.
    ensure!(
        rounds.iter().any(|&answers| answers >= FREEING),
        "no request waited: they started after {rounds:?} answers"
    );
    ensure!(
        rounds.iter().all(|&answers| answers <= FREEING + 1),
        "there was room after {FREEING} answers, but requests started after {rounds:?}"
    );
    a.host.del_peer(a.guest, silent)
}

/// Gives b's NID on the new net.
fn add_net(a: &Node<'_>, b: &Node<'_>, net: u32, connections: usize) -> Result<Nid> {
    a.net_add(net)?;
    b.net_add(net)?;
    let set = format!("net_set net={net} conns_per_peer={connections}");
    Minilnet::control(a.guest, &set)?;
    Ok(Nid { net, ..b.nid() })
}

/// Makes one more request while a crowd's answers come 100 ms apart, on `net` and the next.
fn answers_before_start(a: &Node<'_>, b: &Node<'_>, net: u32) -> Result<usize> {
    let (crowd, last) = (add_net(a, b, net, CROWD)?, add_net(a, b, net + 1, 1)?);
    let ping = |to| a.host.ping_command(to, a.guest.seconds(60));
    let accepted = || anyhow::Ok(Status::peers(b)?.values("number").len());
    let (before, late) = (accepted()?, Fault::new(a, "late_established"));
    // Nothing waits unless an answer has just come.
    sleep(Duration::from_secs(1));

    late.arm(u32::MAX, 1, -1)?;
    a.guest.start_trace(&["ko2iblnd/ko2iblnd_phase"])?;
    let first = a.guest.spawn(&ping(crowd))?;
    b.guest.wait_until("it had answered the crowd", || {
        Ok(accepted()? == before + CROWD)
    })?;
    a.guest.run(&format!(
        "cd {FAULTS}/late_established; echo 100 >value
        until read hits <hits; [ $hits -gt 3 ]; do usleep 10000; done
        {}",
        ping(last)
    ))?;
    first.finish()?;
    late.disarm()?;

    let trace = a.guest.finish_trace()?;
    let (before_start, _) = trace
        .split_once(&format!("peer={last} Connecting"))
        .with_context(|| format!("the request never started:\n{trace}"))?;
    Ok(before_start.matches(&format!("peer={crowd} Open")).count())
}
