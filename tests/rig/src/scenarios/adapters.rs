// SPDX-License-Identifier: GPL-2.0

//! Device capabilities, and transfers under other adapters' limits and the checking DMA layer.

use super::{rust_first, transfer, Scenario, Scope};
use crate::host::{Op, Transfer};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("capabilities", Scope::Rust, capabilities),
    Scenario::new("device-cannot-register", Scope::Rust, cannot_register).with_hooks(),
    Scenario::new("as-mlx4", Scope::Minilnet, |a, b| {
        profile(a, b, "mlx4", 1, ("max_region_pages", 511))
    })
    .with_hooks()
    .rxe_only(),
    Scenario::new("as-mlx5", Scope::Minilnet, |a, b| {
        profile(a, b, "mlx5", 2, ("max_sge", 30))
    })
    .with_hooks()
    .rxe_only(),
    Scenario::new("as-hfi1", Scope::Minilnet, |a, b| {
        profile(a, b, "hfi1", 2, ("max_wr", 16_383))
    })
    .with_hooks()
    .rxe_only(),
    Scenario::new("behind-swiotlb", Scope::Minilnet, behind_swiotlb)
        .with_hooks()
        .rxe_only(),
    Scenario::new("checked-dma", Scope::Lustre, checked_dma)
        .with_hooks()
        .rxe_only(),
];

/// Two NIs share one answer, and each logs it.
fn capabilities(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let (node, peer) = rust_first(a, b);
    peer.up("")?;
    node.up("")?;
    node.net_add(1)?;

    let devices = Status::devices(node)?;
    ensure!(devices.values("device").len() == 1, "{devices:?}");
    let limits = format!(
        "limits {} WRs, {} SGEs, {} CQEs",
        devices.sum("max_wr")?,
        devices.sum("max_sge")?,
        devices.sum("max_cqe")?
    );
    let device = devices.values("device").concat();
    let transport = devices.values("transport").concat();
    let link = node.guest.run("rdma link show")?;
    let expected = match device.as_str() {
        "rxe0 port 1" if link.contains("rxe0/1") => ("RoCE", 32),
        "siw0 port 1" if link.contains("siw0/1") => ("iWARP", 6),
        _ => ("the device that `rdma link` shows", 0),
    };
    ensure!(
        (transport.as_str(), devices.sum("max_sge")?) == expected,
        "{devices:?}"
    );
    node.expect_log(&format!("{device} ({transport}); fastreg regions of"), 2)?;
    node.expect_log(&limits, 2)
}

fn cannot_register(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let (node, peer) = rust_first(a, b);
    peer.up("")?;
    node.load_driver("test_profile=no-registration")?;
    ensure!(node.net_add(0).is_err(), "the NI started");
    node.expect_log("0 port 1: it cannot register memory", 1)
}

/// Runs every transfer scenario under a profile, which must lower `key` to `limit`.
fn profile(
    a: &Node<'_>,
    b: &Node<'_>,
    name: &str,
    dma: u32,
    (key, limit): (&str, u64),
) -> Result<()> {
    let mut merged = 0;
    let parameters = format!("test_profile={name} test_dma={dma}");
    transfer::all_with(a, b, &parameters, |node| {
        let devices = Status::devices(node)?;
        ensure!(devices.sum(key)? == limit, "{devices:?}");
        ensure!(
            node.parameter("test_checked_mappings")? > 0,
            "nothing was checked"
        );
        merged += node.parameter("test_merged_fragments")?;
        Ok(())
    })?;
    ensure!((merged > 0) == (dma == 2), "{merged} fragments were merged");
    Ok(())
}

/// Only a sink of whole pages keeps its layout there.
fn behind_swiotlb(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "test_dma=3")?;
    for (size, bounced) in [(8192, 0), (5000, 1), (200_000, 2)] {
        a.transfer(b, &[Op::Put, Op::Get].map(|op| Transfer::new(op, size)))?;
        for node in [a, b] {
            let pools = Status::pools(node)?;
            ensure!(pools.sum("bounced_sinks")? == bounced, "{size}: {pools:?}");
        }
    }
    Ok(())
}

fn checked_dma(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    transfer::both_ways_with(a, b, "test_profile=mlx5 test_dma=2")?;
    let merged = rust_first(a, b).0.parameter("test_merged_fragments")?;
    ensure!(merged > 0, "no fragments were merged");
    Ok(())
}
