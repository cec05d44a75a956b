// SPDX-License-Identifier: GPL-2.0

//! Moving data of every size and shape.

use super::steps::{bounced_sinks, without_closes, IMMEDIATE};
use super::{Scenario, Scope};
use crate::host::{Lustre, Minilnet, Op, Transfer, MIB};
use crate::node::Node;
use crate::pairing::Pairing;
use crate::wire::Kind;
use anyhow::{ensure, Context, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("put-sizes", Scope::All, |a, b| sizes(a, b, Op::Put)).in_parallel(),
    Scenario::new("get-sizes", Scope::All, |a, b| sizes(a, b, Op::Get)).in_parallel(),
    Scenario::new("two-way-load", Scope::All, two_way_load).in_parallel(),
    Scenario::new("odd-sizes", Scope::Minilnet, odd_sizes).in_parallel(),
    Scenario::new("odd-offsets", Scope::Minilnet, odd_offsets).in_parallel(),
    Scenario::new("gaps", Scope::Minilnet, gaps).in_parallel(),
    Scenario::new("adjacent-pages", Scope::Minilnet, adjacent_pages).in_parallel(),
    Scenario::new("truncated", Scope::Minilnet, truncated).in_parallel(),
    Scenario::new("indirect-get", Scope::Minilnet, indirect_get).in_parallel(),
    Scenario::new("source-reused", Scope::Minilnet, source_reused).in_parallel(),
    Scenario::new("unmatched", Scope::Minilnet, unmatched).in_parallel(),
    Scenario::new("unmatched", Scope::Lustre, discarded).in_parallel(),
];

const OPS: [Op; 2] = [Op::Put, Op::Get];

/// Runs each of minilnet's scenarios above with more module parameters, and `check`s both nodes.
pub fn all_with(
    a: &Node<'_>,
    b: &Node<'_>,
    parameters: &str,
    mut check: impl FnMut(&Node<'_>) -> Result<()>,
) -> Result<()> {
    a.preset(parameters);
    b.preset(parameters);
    for scenario in SCENARIOS
        .iter()
        .filter(|scenario| scenario.suits(Pairing::MINILNET))
    {
        (scenario.body)(a, b).context(scenario.name)?;
        check(a)?;
        check(b)?;
        a.down_with(b)?;
        for node in [a, b] {
            node.host.finish(node.guest)?;
            node.host.load(node.guest)?;
        }
    }
    Ok(())
}

/// Moves small and bulk data both ways, with more module parameters for the Rust driver.
pub fn both_ways_with(a: &Node<'_>, b: &Node<'_>, parameters: &str) -> Result<()> {
    a.preset(parameters);
    b.preset(parameters);
    two_way_load(a, b)?;
    a.exchange(b, &OPS.map(|op| Transfer::new(op, MIB).repeat(2, 1)))
}

fn sizes(a: &Node<'_>, b: &Node<'_>, op: Op) -> Result<()> {
    a.connect(b, "")?;
    let mut transfers = Vec::new();
    for size in [8, IMMEDIATE, 3984, 4096, 16384, 65536, MIB] {
        let rounds = if size == MIB { 1 } else { 4 };
        transfers.push(Transfer::new(op, size).repeat(1, 4 * rounds));
        transfers.push(Transfer::new(op, size).repeat(32, rounds));
    }
    a.transfer(b, &transfers)
}

fn two_way_load(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let mix = OPS.map(|op| [1024, 65536].map(|size| Transfer::new(op, size).repeat(16, 4)));
    a.exchange(b, mix.as_flattened())
}

/// A PUT and a GET of each size with each of the options.
fn variants(sizes: &[u32], options: &[impl AsRef<str>]) -> Vec<Transfer> {
    let mut transfers = Vec::new();
    for &size in sizes {
        for option in options {
            transfers.extend(OPS.map(|op| Transfer::new(op, size).with(option.as_ref())));
        }
    }
    transfers
}

fn odd_sizes(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let mut transfers = Vec::new();
    for transfer in variants(&[0, 1, IMMEDIATE + 1, 4097, 65535], &[""]) {
        transfers.extend([transfer.clone().repeat(1, 4), transfer.repeat(32, 2)]);
    }
    a.transfer(b, &transfers)
}

fn odd_offsets(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    // A node takes these modulo its page size, so they are near the end or middle of any page.
    let options = [
        "offset=1",
        "remote_offset=65535",
        "offset=65533 remote_offset=7",
        "offset=333 skip=2 remote_offset=34817 remote_skip=3",
    ];
    a.transfer(
        b,
        &variants(&[1, IMMEDIATE, IMMEDIATE + 1, 65536, MIB], &options),
    )
}

fn gaps(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let mut options = vec!["layout=gaps offset=5 skip=1 remote_layout=tiny".to_owned()];
    for layout in ["gaps", "starts", "ends", "tiny"] {
        options.extend([
            format!("layout={layout}"),
            format!("remote_layout={layout}"),
        ]);
    }
    a.transfer(b, &variants(&[1000, 20001, MIB], &options))?;
    // Each layout but `tiny`, whose MiB is whole pages, gave each node two sinks that no region covers.
    for node in [a, b] {
        let bounced = bounced_sinks(node)?;
        ensure!(
            bounced >= 6,
            "{} had {bounced} sinks with gaps",
            node.guest.name
        );
    }
    let both = "layout=tiny remote_layout=gaps";
    a.exchange(
        b,
        &OPS.map(|op| Transfer::new(op, 65536).repeat(16, 2).with(both)),
    )
}

/// The driver may merge the pages that are adjacent in memory, but nothing across a gap.
fn adjacent_pages(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    for memory in ["apart", "adjacent", "runs"] {
        let put = Transfer::new(Op::Put, MIB);
        a.transfer(
            b,
            &[put.with(format!("memory={memory} remote_memory={memory}"))],
        )?;
        for node in [a, b] {
            let all = u64::from(MIB / 1024 / node.guest.spec.arch.page_kib()) - 1;
            let found = Minilnet::stat(node.guest, "adjacent_pages")?;
            let expected = match memory {
                "apart" => 0..=0,
                "adjacent" => all..=all,
                _ => 1..=all - 1,
            };
            ensure!(
                expected.contains(&found),
                "{found} pages were adjacent with memory={memory}"
            );
            Minilnet::control(node.guest, "reset_stats")?;
        }
    }

    let large = [
        "memory=adjacent offset=65533 remote_memory=runs remote_offset=7",
        "memory=runs offset=333 skip=2 remote_memory=adjacent remote_offset=34817 remote_skip=3",
    ];
    a.transfer(b, &variants(&[MIB], &large))?;
    let mut options = Vec::from(large.map(str::to_owned));
    for key in [
        "limit=12345",
        "layout=starts remote_layout=ends",
        "layout=ends remote_layout=tiny",
    ] {
        options.push(format!("memory=adjacent remote_memory=adjacent {key}"));
    }
    a.transfer(b, &variants(&[IMMEDIATE, 8192, 140_001], &options))
}

fn truncated(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let mut transfers = variants(&[1000], &["limit=0", "limit=1", "limit=999"]);
    let limits = [0, 1, IMMEDIATE, 4096, 12345, 65535].map(|limit| format!("limit={limit}"));
    transfers.extend(variants(&[65536], &limits));
    transfers.extend(variants(
        &[65536],
        &["limit=12345 layout=gaps remote_layout=tiny"],
    ));
    a.transfer(b, &transfers)
}

fn indirect_get(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let get = |size, options| Transfer::new(Op::Get, size).repeat(2, 2).with(options);
    let mut transfers =
        Vec::from([0, 1, IMMEDIATE, IMMEDIATE + 1, MIB].map(|n| get(n, "direct=0")));
    transfers.push(get(65536, "direct=0 limit=12345"));
    a.transfer(b, &transfers)?;
    ensure!(
        Minilnet::stat(a.guest, "rdma_replies")? == 0,
        "a GET went as a GET_REQ"
    );
    ensure!(
        Minilnet::stat(a.guest, "rdma_receives")? > 0,
        "no REPLY came by RDMA"
    );
    Ok(())
}

/// minilnet overwrites a source at its finalize. The delay keeps packets in the sender for long after
/// they were posted, so any that still refer to the source's pages arrive wrong.
fn source_reused(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    for node in [a, b] {
        node.guest.impair("delay 50ms")?;
    }
    // Gathered sources, and registered ones.
    let mix = OPS.map(|op| [16384, MIB / 4].map(|size| Transfer::new(op, size).repeat(2, 2)));
    a.transfer(b, mix.as_flattened())?;
    // The driver's own buffers are reused too, and these messages fill a page of one.
    a.transfer(b, &[Transfer::new(Op::Put, 3976).repeat(32, 4)])?;
    a.guest.repair()?;
    b.guest.repair()
}

/// More unmatched requests than there are credits leave the connection up and usable.
fn unmatched(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    without_closes(a, b, || {
        let mut count = 0;
        for transfer in variants(&[0, 1000, 5000, 17_000, 65536], &["unmatched=1"]) {
            let transfer = transfer.repeat(8, 4);
            a.host.transfer(&[a.flow(b, &transfer)])?;
            count += transfer.count();
        }
        let discarded = Minilnet::stat(b.guest, "receives_discarded")?;
        ensure!(
            discarded == count,
            "b discarded {discarded} of {count} requests"
        );
        a.verify(b)
    })
}

/// The same under Lustre's LNet, where a drop rule stands in for the missing match.
fn discarded(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    without_closes(a, b, || {
        Lustre::discard(b.guest, a.nid(), Lustre::BULK_PORTAL)?;
        let errors = Lustre::stat(a.guest, "remote_error_count")?;
        let transfers = OPS.map(|op| Transfer::new(op, 65536).repeat(16, 1));
        let start = || {
            a.host
                .start_load(&transfers.each_ref().map(|t| a.flow(b, t)))
        };
        a.guest
            .record_until(start, |message| message.kind == Kind::PutNak)?;
        a.guest.wait_until("every GET failed, and no PUT", || {
            Ok(Lustre::stat(a.guest, "remote_error_count")? == errors + 16)
        })?;
        Lustre::stop_discarding(b.guest)?;

        a.host.stop_traffic()?;
        a.verify(b)
    })
}
