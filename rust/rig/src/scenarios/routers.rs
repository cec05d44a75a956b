// SPDX-License-Identifier: GPL-2.0

//! LNet routers. Guest c forwards between a's net and b's, and has one buffer of each size.

use super::{Scenario, Scope};
use crate::host::{Lustre, Op, Transfer, MIB};
use crate::node::Node;
use crate::pairing::{Driver, Pairing};
use anyhow::{ensure, Result};

const MIXED_ENDS: Scope = Scope::Only(&[Pairing::RUST_C]);

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("router-o2ib-o2ib", MIXED_ENDS, between_o2ib).with_router(Driver::Rust),
    Scenario::new("router-o2ib-tcp", MIXED_ENDS, to_tcp).with_router(Driver::Rust),
    Scenario::new(
        "router-with-c-driver",
        Scope::Only(&[Pairing::RUST_RUST]),
        between_o2ib,
    )
    .with_router(Driver::C),
];

fn between_o2ib(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let router = a.router()?;
    a.up("")?;
    router.up("")?;
    router.net_add_on(1, "eth1")?;
    b.load_driver("")?;
    b.net_add(1)?;
    route(a, b, "o2ib1")
}

fn to_tcp(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let router = a.router()?;
    a.up("")?;
    router.up("")?;
    for (node, interface) in [(router, "eth1"), (b, "eth0")] {
        node.host.load_tcp_driver(node.guest)?;
        node.guest
            .run(&format!("lnetctl net add --net tcp --if {interface}"))?;
    }
    route(a, b, "tcp")?;
    a.host.stop_traffic()?;
    for node in [router, b] {
        node.guest
            .run("lnetctl net del --net tcp; rmmod ksocklnd")?;
    }
    Ok(())
}

/// Adds the routes between a on net 0 and b on `far`, and moves data through the router.
fn route(a: &Node<'_>, b: &Node<'_>, far: &str) -> Result<()> {
    let router = a.router()?;
    let add = "lnetctl route add --net";
    a.guest
        .run(&format!("{add} {far} --gateway {}", router.nid()))?;
    b.guest.run(&format!(
        "{add} o2ib --gateway {}@{far}",
        router.guest.address_of(1)
    ))?;
    for (node, to) in [
        (a, format!("{}@{far}", b.guest.address)),
        (b, a.nid().to_string()),
    ] {
        let ping = format!("lnetctl ping --timeout {} {to}", node.guest.seconds(2));
        node.guest.wait_until("a ping crossed the router", || {
            Ok(node.guest.try_run(&ping)?.success)
        })?;
    }

    // A copy, RDMA into a small router buffer, and into a large one. The first two also use up
    // the router's credits for each peer.
    for (size, concurrency) in [(1024, 16), (4096, 16), (MIB, 2)] {
        let transfers = [Op::Put, Op::Get].map(|op| Transfer::new(op, size).repeat(concurrency, 2));
        let before = Lustre::stat(router.guest, "route_length")?;
        router.without_errors(a, || a.exchange(b, &transfers))?;
        let routed = Lustre::stat(router.guest, "route_length")? - before;
        let due = 2 * transfers.iter().map(Transfer::bytes).sum::<u64>();
        ensure!(
            routed >= due,
            "the router forwarded {routed} bytes of {due}"
        );
    }
    expect_exhaustion(router)
}

/// Fails unless messages have waited for each size of buffer, and none still does.
fn expect_exhaustion(router: &Node<'_>) -> Result<()> {
    let mut table = String::new();
    let settled = router.guest.wait_until("every pool had run out and was full again", || {
        table = router.guest.run("cat /sys/kernel/debug/lnet/buffers")?;
        let pools = table.lines().filter(|line| {
            let numbers = line.split_whitespace().filter_map(|word| word.parse().ok());
            matches!(numbers.collect::<Vec<i64>>()[..], [_pages, count, credits, least] if credits == count && least < 0)
        });
        Ok(pools.count() >= 3)
    });
    settled.map_err(|error| error.context(table))
}
