// SPDX-License-Identifier: GPL-2.0

//! A strict adapter that dies, or keeps what it should destroy.

use super::adapters::is_mlx5;
use super::steps::{hold_gets, resume, wait_for_fatal, BACK, LEAKED};
use super::{Scenario, Scope};
use crate::guest::Adapter;
use crate::host::{Minilnet, Op, Transfer};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("adapter-reset", Scope::Rust, reset).strict(|it| it != Adapter::SWIOTLB),
    Scenario::new("adapter-reset-idle", Scope::Minilnet, reset_idle)
        .strict(|it| it == Adapter::IRDMA),
    Scenario::new("adapter-dies-in-flush", Scope::Minilnet, dies_in_flush).strict(is_mlx5),
    Scenario::new("adapter-hides-flushes", Scope::Minilnet, hides_flushes)
        .strict(|it| it == Adapter::BNXT_RE),
    Scenario::new("adapter-overflow", Scope::Minilnet, overflow).strict(is_mlx5),
    Scenario::new(
        "adapter-loses-cm-packets",
        Scope::Minilnet,
        loses_cm_packets,
    )
    .strict(is_mlx5),
    Scenario::new("adapter-keeps-key", Scope::Minilnet, keeps_key).strict(is_mlx5),
    Scenario::new("adapter-keeps-queues", Scope::Minilnet, keeps_queues).strict(is_mlx5),
];

/// Goes on as the adapter's driver would, which waits for every reference to the device.
fn finish_reset(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.guest.replace_device()?;
    wait_for_fatal(a, 0, false)?;
    resume(a, b)?;
    a.expect_log(LEAKED, 0)
}

/// Both ways, keys are valid and requests outstanding when it dies.
fn reset(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let (a, b) = super::rust_first(a, b);
    a.connect(b, "")?;
    a.start_bulk_load(b)?;
    if a.guest.kill_adapter()? {
        // The others raise no event of the device's.
        if (a.guest.spec.adapter).is_some_and(|it| it.profile.starts_with("mlx")) {
            wait_for_fatal(a, 0, true)?;
        }
        finish_reset(a, b)
    } else {
        a.wait_for_log("closed a connection")?;
        resume(a, b)
    }
}

/// The device refuses to destroy even the regions that nothing has used.
fn reset_idle(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    a.guest.set_control("dereg_mr/failed", 0)?;
    a.guest.kill_adapter()?;
    finish_reset(a, b)?;
    ensure!(
        a.guest.control("dereg_mr/failed")? > 0,
        "no region was kept"
    );
    Ok(())
}

/// The flush that is then made up names the first requests again, and never the last.
fn dies_in_flush(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "retry_count=7")?;
    a.guest.set_control("software_flushes", 0)?;
    a.guest.set_control("fatal_in_flush", 1)?;
    a.guest.impair("loss 100%")?;
    let puts = Transfer::new(Op::Put, 1024).repeat(6, 1);
    a.host.start_load(&[a.flow(b, &puts)])?;
    a.guest
        .wait_until("it had sent them", || Ok(a.guest.dropped()? >= 12))?;
    a.disconnect(b)?;
    a.guest
        .wait_for_control("software_flushes", |count| count > 0)?;
    a.guest.repair()?;
    finish_reset(a, b)
}

/// A close polls every flushed receive, although arming shows none, and so need not destroy the
/// queue pair to get its buffers back.
fn hides_flushes(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let receives = 2 * Status::peer(a, b)?.sum("depth")? + 2;
    a.guest.set_control("software_flushes", 0)?;
    a.guest.kill_adapter()?;
    a.wait_for_connections(b, 0)?;
    a.guest
        .wait_for_control("software_flushes", |count| count >= receives)?;
    finish_reset(a, b)
}

fn overflow(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    a.start_load(b)?;
    a.guest.set_control("overflows", 1)?;
    a.wait_for_log("the device reported \"CQ error\"")?;
    resume(a, b)?;
    a.expect_log(LEAKED, 0)
}

/// The kernel repeats each, and the peer hears of the disconnect without sending anything.
fn loses_cm_packets(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const REQ: u32 = 0x10;
    const REP: u32 = 0x13;
    const RTU: u32 = 0x14;
    const DREQ: u32 = 0x15;

    a.up("")?;
    b.up("")?;
    for (node, attribute) in [(a, REQ), (b, REP), (a, RTU), (a, DREQ)] {
        node.guest.set_control("lose_cm_attribute", attribute)?;
        node.guest.set_control("lose_cm", 1)?;
        a.ping(b)?;
        a.disconnect(b)?;
        b.wait_for_connections(a, 0)?;
        ensure!(
            node.guest.control("lose_cm")? == 0,
            "no packet {attribute:#x} was lost"
        );
        node.guest.set_control("lose_cm_attribute", 0)?;
    }
    b.expect_log("closed a connection", 0)
}

/// The domain of a key that may be valid outlasts its net, so that nobody else gets its number.
fn keeps_key(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let idle = a.guest.rdma_count("pd")?;
    a.connect(b, "")?;
    hold_gets(a, b)?;
    a.guest.set_control("dereg_mr/fail", 1)?;
    a.disconnect(b)?;
    a.wait_for_log(BACK)?;
    b.host.release(b.guest)?;
    a.host.stop_traffic()?;
    a.net_del(0)?;
    let pds = a.guest.rdma_count("pd")?;
    ensure!(
        pds == idle + 1,
        "{pds} domains are left, of {idle} at first"
    );
    ensure!(
        !a.guest.try_run("rmmod ko2iblnd")?.success,
        "the module has left its domain"
    );
    a.guest.replace_device()
}

/// What a device will not destroy stays with it, and the NI goes on in a new domain. The kernel
/// cannot remove such a device cleanly, so the guest restarts at the end.
fn keeps_queues(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    for command in ["destroy_cq", "destroy_qp"] {
        let control = format!("{command}/fail");
        a.guest.set_control(&control, 1)?;
        a.start_load(b)?;
        a.disconnect(b)?;
        a.guest.wait_for_control(&control, |left| left == 0)?;
        if command == "destroy_qp" {
            a.wait_for_log(BACK)?;
        }
        resume(a, b)?;
    }
    Minilnet::wait_until_all_finalized(a.guest)?;
    a.net_del(0)?;
    ensure!(
        !a.guest.try_run("rmmod ko2iblnd")?.success,
        "the kept CQ has lost its handlers"
    );
    a.crash()
}
