// SPDX-License-Identifier: GPL-2.0

//! Registrations that fail half-way, and the regions that they leave.

use super::super::steps::{bounced_sinks, staying_connected};
use super::super::{rust_first, Scenario, Scope, ONCE};
use super::{failures, SMALL_POOLS};
use crate::fault::Fault;
use crate::host::{Op, Transfer};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("registration-short", ONCE, short).with_hooks(),
    Scenario::new("registration-aborted", Scope::Minilnet, aborted)
        .registering_sources()
        .with_hooks(),
    Scenario::new("registration-fails", Scope::Lustre, under_lustre).with_hooks(),
];

/// Regions take turns, so this many sinks use each of a pool's reserve.
const RESERVE: u32 = 8;

/// Waits until the node has all of its regions, and has revoked every key that it has posted.
fn wait_until_clean(node: &Node<'_>) -> Result<()> {
    node.guest.wait_until("every region was idle", || {
        let pools = Status::pools(node)?;
        Ok(pools.sum("idle_regions")? == pools.sum("regions")?
            && pools.sum("registrations")? == pools.sum("invalidations")?)
    })
}

/// How often `point` strikes a sink. After a short count the driver tries bounce pages.
fn tries(point: &str) -> u32 {
    1 + u32::from(point == "short_map")
}

/// Has `point` spoil one registration of each of a's regions, and then uses them all at once.
fn spoil_and_reuse(a: &Node<'_>, b: &Node<'_>, point: &str) -> Result<()> {
    let [put, get] = [Op::Put, Op::Get].map(|op| Transfer::new(op, 65536));
    let (fault, resources) = (Fault::new(a, point), a.guest.rdma_resources()?);
    let (failed, pools) = (failures(a)?, Status::pools(a)?);
    fault.arm(0, 1, -1)?;
    for flow in (0..RESERVE / 2).flat_map(|_| [a.flow(b, &get), b.flow(a, &put)]) {
        ensure!(a.host.transfer(&[flow]).is_err(), "a sink needed no key");
    }
    wait_until_clean(a)?;
    let hits = fault.hits()?;
    ensure!(hits == u64::from(RESERVE * tries(point)), "{hits} hits");
    // A GET fails together with its reply.
    let due = failed + u64::from(RESERVE / 2 * 3);
    a.guest
        .wait_until("just those failed", || Ok(failures(a)? == due))?;
    let after = Status::pools(a)?;
    after.expect("registrations", &pools.values("registrations"))?;
    ensure!(a.guest.rdma_resources()? == resources, "regions changed");
    fault.disarm()?;

    // On rxe, a registration that follows other requests first invalidates the region's last key.
    let mix = [put, get].map(|transfer| transfer.repeat(RESERVE, 2));
    a.exchange(b, &mix)?;
    wait_until_clean(a)
}

/// Pools that cannot grow, so that no sound region takes a spoiled one's place.
fn connect_with_fixed_pools(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let limit = 2 * RESERVE;
    a.preset(&format!("{SMALL_POOLS} test_region_limit={limit}"));
    a.connect(b, "")
}

/// A count that stays short fails the transfer.
fn short(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    connect_with_fixed_pools(a, b)?;
    staying_connected(a, || {
        (0..3).try_for_each(|_| spoil_and_reuse(a, b, "short_map"))?;
        a.wait_for_log("its buffer cannot be mapped (error -34)")?;
        let bounced = bounced_sinks(a)?;
        Fault::new(a, "short_map").arm(0, 1, 1)?;
        a.transfer(b, &[Transfer::new(Op::Get, 65536)])?;
        ensure!(bounced_sinks(a)? == bounced + 1, "the sink did not bounce");
        Ok(())
    })
}

/// The regions are new the first time, and used the second. A source can do without its region.
fn aborted(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    connect_with_fixed_pools(a, b)?;
    ensure!(
        Status::pools(a)?.sum("registrations")? == 0,
        "a region is not new"
    );
    staying_connected(a, || {
        (0..2).try_for_each(|_| spoil_and_reuse(a, b, "abort_registration"))?;
        let fault = Fault::new(a, "abort_registration");
        fault.arm(0, 2, -1)?;
        a.transfer(b, &[Transfer::new(Op::Put, 1 << 18).repeat(4, 4)])?;
        ensure!(fault.hits()? > 0, "no source was to be registered");
        fault.disarm()?;
        a.verify(b)?;
        wait_until_clean(a)
    })
}

fn under_lustre(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let (node, peer) = rust_first(a, b);
    node.preset(SMALL_POOLS);
    a.connect(b, "")?;
    let gets = Transfer::new(Op::Get, 65536).repeat(RESERVE, 1);
    staying_connected(node, || {
        for point in ["abort_registration", "short_map"] {
            let (fault, before) = (Fault::new(node, point), failures(node)?);
            let hits = RESERVE * tries(point);
            fault.arm(0, 1, hits as i32)?;
            node.host.start_load(&[node.flow(peer, &gets)])?;
            fault.wait_for_hits(hits.into())?;
            node.host.stop_traffic()?;
            ensure!(failures(node)? > before, "no transfer failed");
            wait_until_clean(node)?;
            a.verify(b)?;
        }
        Ok(())
    })
}
