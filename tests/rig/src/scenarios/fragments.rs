// SPDX-License-Identifier: GPL-2.0

//! Sinks that one ordinary region cannot describe.

use super::{Scenario, Scope};
use crate::guest::Dma;
use crate::host::{Op, Transfer, BY_RDMA, MIB};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("gap-regions-absent", Scope::Minilnet, gap_regions_absent)
        .only_where(|it| it.profile != "mlx5"),
    Scenario::new("fmr-era-peer", Scope::Minilnet, fmr_era_peer)
        .with_virtual_dma()
        .with_hooks(),
];

/// `use_fastreg_gaps` on a device without such regions.
fn gap_regions_absent(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "use_fastreg_gaps=1")?;
    b.net_add(1)?;
    b.expect_log("has no SG_GAPS regions, so gaps use bounce pages", 1)?;

    let put = |layouts| Transfer::new(Op::Put, MIB / 2).with(layouts);
    a.transfer(
        b,
        &[put("layout=pages"), put("layout=gaps remote_layout=tiny")],
    )?;
    let (source, sink) = (Status::pools(a)?, Status::pools(b)?);
    // An IOMMU makes one segment of the whole pages.
    let gathered = 1 + u64::from(a.guest.has_dma(Dma::Iommu));
    ensure!(source.sum("gathered_sources")? == gathered, "{source:?}");
    ensure!(sink.sum("bounced_sinks")? == 1, "{sink:?}");
    Ok(())
}

/// b describes its sinks from address 0 on, in 257 fragments.
fn fmr_era_peer(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    b.up("test_fmr_fragments=257")?;
    a.ping(b)?;
    let options = [
        "",
        "offset=77 remote_offset=77",
        "layout=tiny remote_layout=tiny",
        "limit=5000",
    ];
    let all = |op| {
        let sized = |size| options.map(|options| Transfer::new(op, size).with(options));
        [BY_RDMA, MIB].map(sized).concat()
    };
    let seen = a.guest.record(|| {
        a.transfer(b, &all(Op::Put))?;
        b.transfer(a, &all(Op::Get))
    })?;

    let sinks: Vec<_> = seen.iter().filter_map(|message| message.sink()).collect();
    ensure!(sinks.len() >= 16, "{} sinks crossed", sinks.len());
    for (fragments, address) in sinks {
        ensure!(
            fragments == 257 && address <= 77,
            "a sink of {fragments} fragments at {address:#x}"
        );
    }
    Ok(())
}
