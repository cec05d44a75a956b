// SPDX-License-Identifier: GPL-2.0

//! What follows a node's page size.

use super::{connect, Scenario, Scope};
use crate::host::{Op, Transfer, MIB};
use crate::node::Node;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("page-size", Scope::Minilnet, start_up_line),
    // siw's regions are one page short of these.
    Scenario::new("page-straddling", Scope::Minilnet, straddling).rxe_only(),
];

fn start_up_line(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    connect(a, b, "")?;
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

fn bounced_sinks(node: &Node<'_>) -> Result<u64> {
    let sum = "awk '/bounced_sinks:/ { n += $2 } END { print n }' /sys/kernel/debug/ko2iblnd/pools";
    Ok(node.guest.run(sum)?.trim().parse()?)
}

/// An unaligned MiB has one page more than `LNET_MAX_IOV`, and one region still covers it. None
/// covers 256 fragments with gaps, even if they share a page.
fn straddling(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    connect(a, b, "")?;
    let both_sinks = |size, options: &str| {
        a.transfer(
            b,
            &[Op::Put, Op::Get].map(|op| Transfer::new(op, size).with(options)),
        )?;
        anyhow::Ok([bounced_sinks(a)?, bounced_sinks(b)?])
    };
    // 4096 is aligned for small pages only.
    for offset in [1, 4096, 65535] {
        let bounced = both_sinks(MIB, &format!("offset={offset} remote_offset={offset}"))?;
        ensure!(
            bounced == [0, 0],
            "{bounced:?} sinks bounced at offset {offset}"
        );
    }
    let bounced = both_sinks(20001, "layout=tiny remote_layout=tiny")?;
    ensure!(
        bounced == [1, 1],
        "{bounced:?} sinks of tiny fragments bounced"
    );
    Ok(())
}
