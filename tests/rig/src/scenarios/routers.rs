// SPDX-License-Identifier: GPL-2.0

//! LNet routers. Guest c forwards between a's net and b's, and has one buffer of each size.

use super::{Scenario, AGAINST_C, REAL_LNET};
use crate::host::{Lustre, Op, Transfer, MIB};
use crate::node::Node;
use crate::pairing::Driver;
use crate::wire::Message;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("router-o2ib-o2ib", AGAINST_C, between_o2ib).with_router(Driver::Rust),
    Scenario::new("router-o2ib-tcp", AGAINST_C, to_tcp).with_router(Driver::Rust),
    Scenario::new("router-with-c-driver", REAL_LNET, between_o2ib).with_router(Driver::C),
    Scenario::new("router-with-extensions", REAL_LNET, between_o2ib).with_router(Driver::Rust),
];

fn between_o2ib(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    join_by_o2ib(a, b)?;
    move_data(a, b)
}

/// Brings up a on net 0, b on net 1, and the router between them.
pub fn join_by_o2ib(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let router = a.router()?;
    a.up("")?;
    router.up("")?;
    router.net_add_on(1, "eth1")?;
    b.load_driver("")?;
    b.net_add(1)?;
    add_routes(a, b, "o2ib1")
}

fn to_tcp(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    with_tcp_beyond_router(a, b, || route(a, b, "tcp"))
}

/// Brings up a and the router on net 0, and joins the router to b by TCP during `body`.
pub(super) fn with_tcp_beyond_router(
    a: &Node<'_>,
    b: &Node<'_>,
    body: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let router = a.router()?;
    a.up("")?;
    router.up("")?;
    for (node, interface) in [(router, "eth1"), (b, "eth0")] {
        node.host.load_tcp_driver(node.guest)?;
        node.guest.run(&format!(
            "lnetctl net add --net tcp --if {interface} --skip-mr-route-setup"
        ))?;
    }
    body()?;
    for node in [router, b] {
        node.guest
            .run("lnetctl net del --net tcp; rmmod ksocklnd")?;
    }
    Ok(())
}

/// Adds the routes between a on net 0 and b on `far`, and moves data through the router.
fn route(a: &Node<'_>, b: &Node<'_>, far: &str) -> Result<()> {
    add_routes(a, b, far)?;
    move_data(a, b)
}

pub(super) fn add_routes(a: &Node<'_>, b: &Node<'_>, far: &str) -> Result<()> {
    let router = a.router()?;
    start_routing(router)?;
    let ping = |node: &Node<'_>, nid: &str| {
        let ping = format!("lnetctl ping --timeout {} {nid}", node.guest.seconds(2));
        node.guest.wait_until(&format!("{nid} answered"), || {
            Ok(node.guest.try_run(&ping)?.success)
        })
    };
    let (near_side, far_side) = (
        router.nid().to_string(),
        format!("{}@{far}", router.guest.address_of(1)),
    );
    // A router calls a net down until it has heard from it.
    ping(a, &near_side)?;
    ping(b, &far_side)?;
    for (node, net, gateway) in [(a, far, near_side), (b, "o2ib", far_side)] {
        node.guest.run(&format!(
            "lnetctl route add --hop 1 --net {net} --gateway {gateway}"
        ))?;
    }
    ping(a, &format!("{}@{far}", b.guest.address))?;
    ping(b, &a.nid().to_string())
}

fn move_data(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let router = a.router()?;
    // A copy, a small router buffer, and large ones. The first three also use up the router's
    // credits for each peer.
    for (size, concurrency) in [(1024, 16), (4096, 16), (16384, 8), (MIB, 2)] {
        forward(
            a,
            b,
            [Op::Put, Op::Get].map(|op| Transfer::new(op, size).repeat(concurrency, 2)),
        )?;
    }
    // The router's buffers are aligned, so no page of these lines up with one of its.
    for offset in [8, 4088] {
        let unaligned = |op| Transfer::new(op, MIB - 4088).with(format!("remote_offset={offset}"));
        let seen = a
            .guest
            .record(|| forward(a, b, [Op::Put, Op::Get].map(unaligned)))?;
        let mut sinks = seen.iter().filter_map(Message::sink);
        ensure!(
            sinks.any(|(_, address)| address % 4096 == offset),
            "no sink began at byte {offset}"
        );
    }
    expect_exhaustion(router)?;
    a.host.stop_traffic()
}

/// Runs transfers both ways, all of which the router must forward.
pub(super) fn forward(a: &Node<'_>, b: &Node<'_>, transfers: [Transfer; 2]) -> Result<()> {
    let router = a.router()?;
    let before = Lustre::stat(router.guest, "route_length")?;
    router.without_errors(a, || a.exchange(b, &transfers))?;
    let routed = Lustre::stat(router.guest, "route_length")? - before;
    let due = 2 * transfers.iter().map(Transfer::bytes).sum::<u64>();
    ensure!(
        routed >= due,
        "the router forwarded {routed} bytes of {due}"
    );
    Ok(())
}

/// LNet takes as long over this as its peers may take to notice, so those times are cut meanwhile.
pub(super) fn start_routing(router: &Node<'_>) -> Result<()> {
    let guest = router.guest;
    let set_times = |seconds| {
        guest.run(&format!(
            "cd /sys/module/lnet/parameters
            echo {seconds} >alive_router_check_interval; echo {seconds} >router_ping_timeout"
        ))
    };
    set_times(1)?;
    guest.run("lnetctl set routing 1")?;
    guest.wait_until("it routed", || {
        let routes = guest.run("cat /sys/kernel/debug/lnet/routes")?;
        Ok(routes.starts_with("Routing enabled"))
    })?;
    set_times(60).map(drop)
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
