// SPDX-License-Identifier: GPL-2.0

//! Many peers at once.

use super::{Scenario, EACH_LNET, ONCE};
use crate::crowd::Crowd;
use crate::fault::Fault;
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    // More than the disconnects that the kernel has outstanding at a time.
    Scenario::new("crowd-returns", EACH_LNET, |a, b| returns(a, b, 200)),
    Scenario::new("crowd-of-2000", EACH_LNET, |a, b| returns(a, b, 2000)).lengthy(),
    Scenario::new("crowd-stalled-upcall", EACH_LNET, stalled_upcall).with_hooks(),
    Scenario::new("crowd-stalled-reader", ONCE, |a, b| stalled_reader(a, b, 8)).with_hooks(),
    Scenario::new("crowd-of-2000-stalled-reader", ONCE, |a, b| {
        stalled_reader(a, b, 2000)
    })
    .with_hooks()
    .lengthy(),
];

fn returns(a: &Node<'_>, b: &Node<'_>, size: u32) -> Result<()> {
    a.up("")?;
    b.up("")?;
    Crowd::with(a, b, size, |crowd| {
        crowd.ping(size)?;
        let peers = Status::peers(a)?;
        let counts = ["nid", "number"].map(|key| peers.values(key).len() as u32);
        ensure!(counts == [size; 2], "{counts:?} peers and connections");

        let lines = crowd.drop_and_return()?;
        ensure!(
            lines == 0,
            "an orderly close was logged: {:#?}",
            a.rust_log()?
        );
        Ok(())
    })
}

/// The guest has one CPU, which all of the connections' tasks share.
fn stalled_upcall(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    b.up("")?;
    Crowd::with(a, b, 8, |crowd| {
        crowd.with_one_stalled(|| {
            crowd.ping(70)?;
            a.verify(b)
        })
    })
}

/// A reader that stops in the middle of a file holds up neither traffic nor a connection's close and return.
fn stalled_reader(a: &Node<'_>, b: &Node<'_>, size: u32) -> Result<()> {
    a.up("")?;
    b.up("")?;
    Crowd::with(a, b, size, |crowd| {
        let stall = Fault::new(a, "slow_read");
        // In `peers` the even turns come between the connections of a peer.
        for file in ["peers", "peer_totals", "nis"] {
            stall.arm(u32::MAX, size, 1)?;
            let reader = format!("cat /sys/kernel/debug/ko2iblnd/{file} >/dev/null");
            let reader = a.guest.spawn(&reader)?;
            stall.wait_for_hits(1)?;
            crowd.ping(size)?;
            a.verify(b)?;
            a.disconnect(b)?;
            b.wait_for_connections(a, 0)?;
            stall.disarm()?;
            reader.finish()?;
        }
        let known = Status::peer_totals(a)?.values("nid").len() as u32;
        ensure!(known == size + 1, "{known} peers have totals");
        Ok(())
    })
}
