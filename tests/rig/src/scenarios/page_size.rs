// SPDX-License-Identifier: GPL-2.0

//! What follows a node's page size.

use super::steps::bounced_sinks;
use super::{Scenario, Scope};
use crate::guest::{Dma, Provider};
use crate::host::{Op, Transfer, MIB};
use crate::node::Node;
use crate::wire::Message;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("page-size", Scope::Minilnet, start_up_line),
    Scenario::new("page-straddling", Scope::Minilnet, straddling),
];

fn start_up_line(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    for node in [a, b] {
        let kib = node.guest.spec.arch.page_kib();
        let pages = format!("pages of {kib} KiB;");
        let vector = format!("LNET_MAX_IOV {}", MIB / 1024 / kib);
        let log = node.rust_log()?;
        ensure!(
            log.iter()
                .any(|line| line.contains(&pages) && line.ends_with(&vector)),
            "{} did not say {pages:?} and {vector:?} in {log:#?}",
            node.guest.name
        );
    }
    Ok(())
}

/// An unaligned MiB has one page more than `LNET_MAX_IOV`, and one region still covers it, except on
/// siw and behind swiotlb. None covers 256 fragments with gaps, even if they share a page.
fn straddling(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    // One transfer each way, which gives each node a sink.
    let both_sinks = |size, options: &str, bounces: bool| {
        let before = [bounced_sinks(a)?, bounced_sinks(b)?];
        let transfers = [Op::Put, Op::Get].map(|op| Transfer::new(op, size).with(options));
        let seen = a.guest.record(|| a.transfer(b, &transfers))?;
        let bounced = [bounced_sinks(a)? - before[0], bounced_sinks(b)? - before[1]];
        ensure!(
            bounced == [u64::from(bounces); 2],
            "{bounced:?} sinks bounced with {options}"
        );
        Ok(seen)
    };
    // 4096 is aligned for small pages only.
    for offset in [8, 4088, 4096, 65535] {
        let whole_pages = a.guest.spec.provider == Provider::Siw || a.guest.has_dma(Dma::Swiotlb);
        let bounces = whole_pages && offset != 4096;
        let seen = both_sinks(
            MIB,
            &format!("offset={offset} remote_offset={offset}"),
            bounces,
        )?;
        let sinks = seen.iter().filter_map(Message::sink);
        let starts: Vec<_> = sinks.map(|(_, address)| address % 4096).collect();
        let start = if bounces { 0 } else { offset % 4096 };
        ensure!(
            starts.len() >= 2 && starts.iter().all(|&other| other == start),
            "at offset {offset}, sinks began at {starts:?}"
        );
    }
    both_sinks(20001, "layout=tiny remote_layout=tiny", true).map(drop)
}
