// SPDX-License-Identifier: GPL-2.0

//! Many peers at once.

use super::adapters::is_mlx5;
use super::{Scenario, EACH_LNET, ONCE};
use crate::crowd::Crowd;
use crate::host::{Minilnet, Op, Transfer};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    // More than the disconnects that the kernel has outstanding at a time.
    Scenario::new("crowd-returns", EACH_LNET, |a, b| returns(a, b, 200)),
    Scenario::new("crowd-of-2000", EACH_LNET, |a, b| returns(a, b, 2000)).lengthy(),
    Scenario::new("crowd-stalled-upcall", EACH_LNET, stalled_upcall).with_hooks(),
    Scenario::new("crowd-storm", ONCE, |a, b| storm(a, b, 200)).strict(is_mlx5),
    Scenario::new("crowd-storm-of-2000", ONCE, |a, b| storm(a, b, 2000))
        .strict(is_mlx5)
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

/// The connects wait for slow commands, in a bounded number of threads. An open connection waits for
/// none of that: it loses no message, and stays.
fn storm(a: &Node<'_>, b: &Node<'_>, size: u32) -> Result<()> {
    /// Set-ups, and the pools' task.
    const AT_ONCE: u64 = 32 + 1;

    a.connect(b, "")?;
    let own = Status::peer(a, b)?;
    a.guest.set_control("command_us", 20_000)?;
    a.guest.set_control("most_pending", 0)?;
    let pings = Transfer::new(Op::Get, 64).repeat(1, 1000);
    let done = || Minilnet::stat(a.guest, "transfers_done");
    a.without_errors(b, || {
        a.host.start_load(&[a.flow(b, &pings)])?;
        let before = done()?;
        Crowd::with(a, b, size, |crowd| {
            let (pings, most) = (done()? - before, a.guest.control("most_pending")?);
            ensure!(
                pings > size.into(),
                "{pings} pings passed beside {size} connects"
            );
            ensure!(
                (2..=AT_ONCE).contains(&most),
                "{most} commands were pending at once"
            );
            a.guest.set_control("command_us", 0)?;
            crowd.ping(size)?;
            Status::peer(a, b)?.expect("number", &own.values("number"))
        })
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
