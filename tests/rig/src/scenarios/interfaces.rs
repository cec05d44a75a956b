// SPDX-License-Identifier: GPL-2.0

//! Interfaces that cannot carry a net, and those of another network namespace.

use super::{Need, Scenario, BESIDE_C, ONCE};
use crate::guest::quote;
use crate::host::{Lustre, Nid};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("interface-unfit", BESIDE_C, unfit).on_ethernet(),
    Scenario::new("interface-in-namespace", BESIDE_C, in_namespace).on_ethernet(),
    Scenario::new("data-in-namespace", ONCE, data_in_namespace)
        .on_ethernet()
        .needing(Need::RxeInNamespaces),
];

/// BusyBox's knows neither namespaces nor the peer of a veth.
const IP: &str = "/sbin/ip";

/// Runs a `net add` that must fail with one line, which has `words`, and leave nothing behind.
fn expect_refusal(node: &Node<'_>, command: &str, words: &str) -> Result<()> {
    let (resources, lines) = (node.guest.rdma_resources()?, node.rust_log()?.len());
    ensure!(!node.guest.try_run(command)?.success, "`{command}` worked");
    let log = node.rust_log()?.split_off(lines);
    // That lnetctl itself refuses an interface without a usable address.
    let unasked = node.is_before(Lustre::V2_16) && log.is_empty() && !words.contains("RDMA");
    ensure!(
        unasked || matches!(&log[..], [line] if line.contains(words)),
        "`{command}` logged {log:#?}, not one line with {words:?}"
    );
    let left = node.guest.rdma_resources()?;
    ensure!(left == resources, "`{command}` left {left}");
    Ok(())
}

/// Each step mends what the line before it complained of.
fn unfit(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.load_driver("")?;
    let add = a.host.net_add_command(1, "spare");
    for (words, remedy) in [
        (
            "no such interface",
            "link add spare type veth peer name far",
        ),
        ("it is down", "link set spare up"),
        (
            "it has no IPv4 address",
            "address add fd00::1/64 dev spare nodad",
        ),
        ("IPv6", "address add 10.0.9.1/24 dev spare"),
        ("it has no RDMA device", "link set far up"),
    ] {
        expect_refusal(a, &add, words)?;
        a.guest.run(&format!("{IP} {remedy}"))?;
    }
    a.expect_log(
        "cannot start on \"spare\"",
        if a.is_before(Lustre::V2_16) { 1 } else { 5 },
    )?;
    a.guest.add_device(1, "spare")?;
    a.net_add_on(1, "spare")?;
    a.expect_log("10.0.9.1@o2ib1: up on spare, rxe1", 1)?;

    a.net_add(0)?;
    b.up("")?;
    a.ping(b)?;
    a.net_del(1)?;
    a.guest.run("rdma link del rxe1; ip link del spare")?;
    Ok(())
}

fn inside(command: &str) -> String {
    format!("nsenter -n/run/netns/inner sh -ec {}", quote(command))
}

/// Each guest's only card moves to a namespace, so nothing can go by way of the first one.
fn data_in_namespace(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    for node in [a, b] {
        node.guest.remove_device(0)?;
        node.guest.run(&format!(
            "{IP} netns add inner; {IP} link set eth0 netns inner"
        ))?;
        node.load_driver("")?;
        node.guest.run(&inside(&format!(
            "ip link set eth0 up; ip address add {}/24 dev eth0
            rdma link add rxe0 type rxe netdev eth0
            {}",
            node.guest.address,
            node.host.net_add_command(0, "eth0")
        )))?;
    }
    a.verify(b)?;
    for node in [a, b] {
        node.guest.run(&inside(&format!(
            "{}; rdma link del rxe0; {IP} link set eth0 netns 1",
            node.host.net_del_command(0)
        )))?;
        node.guest.run(&format!("{IP} netns del inner"))?;
        node.guest.configure_cards()?;
    }
    Ok(())
}

/// The namespace's `eth0` has the name and address of the real one, and leads nowhere.
fn in_namespace(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let twin = Nid { net: 1, ..a.nid() };
    a.up("")?;
    b.up("")?;
    b.net_add(1)?;
    a.guest.run(&format!("{IP} netns add inner"))?;
    let add = inside(&a.host.net_add_command(1, "eth0"));
    expect_refusal(a, &add, "no such interface")?;

    a.guest.run(&inside(&format!(
        "{IP} link add eth0 type veth peer name far
        ip address add {}/32 dev eth0
        ip link set far up
        ip link set eth0 up
        rdma link add rxe1 type rxe netdev eth0",
        twin.address
    )))?;
    expect_refusal(a, &a.host.net_add_command(2, "far"), "no such interface")?;
    a.guest.run(&add)?;
    let devices = Status::devices(a)?;
    devices.expect("device", &["rxe0 port 1", "rxe1 port 1"])?;
    devices.expect("nids", &[&a.nid().to_string(), &twin.to_string()])?;

    let requests = a.guest.cm_sent("req")?;
    let beyond = Nid { net: 1, ..b.nid() };
    ensure!(!a.reaches(beyond)?, "the inner NI reached b");
    ensure!(
        a.guest.cm_sent("req")? == requests,
        "the inner NI sent a request through the outer interface"
    );
    ensure!(!b.reaches(twin)?, "b reached the inner NI");
    a.wait_for_log(&format!("meant for {twin}, which is not on this interface"))?;

    a.guest.run(&inside("ip link set eth0 down"))?;
    a.wait_for_log(&format!("{twin}: out of service"))?;
    a.ping(b)?;
    a.expect_log("out of service", 1)?;

    a.guest.run(&inside(&a.host.net_del_command(1)))?;
    a.guest
        .run(&format!("rdma link del rxe1; {IP} netns del inner"))?;
    Ok(())
}
