// SPDX-License-Identifier: GPL-2.0

//! An NI that loses its link, its address or its RDMA device, and gets it back.

use super::steps::{expect_change, resume, short_timeout, wait_for_fatal, BACK, OUT};
use super::{Scenario, Scope, EACH_LNET};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};
use std::time::Instant;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("outage-link-and-address", EACH_LNET, link_and_address),
    Scenario::new(
        "outage-device-under-load",
        Scope::BothRust,
        device_under_load,
    ),
    Scenario::new("outage-device-receives-held", EACH_LNET, device_with_held),
    Scenario::new("outage-device-net-del", EACH_LNET, net_del_without_device),
];

fn link_and_address(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    // No driver is loaded yet, so this is the kernel's own doing.
    let probe = "ip link set eth0 down; ip link set eth0 up; sleep 1; rdma resource show qp";
    let deaf = a.guest.run(probe)?.contains("state ERR");
    if deaf {
        println!("note     this rxe loses its connection manager with its interface: that step is left out");
        a.guest.remove_device(0)?;
        a.guest.add_device(0, "eth0")?;
    }
    a.connect(b, &short_timeout(a))?;
    ensure!(!a.host.is_fatal(a.guest, 0)?, "a new NI is fatal");
    let ip = |words: String| a.guest.run(&format!("ip {words}")).map(drop);
    let cable = |up| a.guest.set_link(0, up);
    let interface = |up| ip(format!("link set eth0 {}", if up { "up" } else { "down" }));
    let address = |up| {
        let verb = if up { "add" } else { "del" };
        ip(format!("address {verb} {}/24 dev eth0", a.guest.address))
    };
    let switches: [(&dyn Fn(bool) -> Result<()>, _); 3] = [
        (&interface, "link"),
        (&cable, "link"),
        (&address, "address"),
    ];
    let switches = &switches[usize::from(deaf)..];

    for &(switch, why) in switches {
        expect_change(a, true, &[OUT, why], || switch(false))?;
        a.wait_for_connections(b, 0)?;
        expect_change(a, false, &[BACK, "rxe0"], || switch(true))?;
        // b hears of the close when the link returns, but never from an address that was removed.
        if why == "address" {
            b.host.del_peer(b.guest, a.nid())?;
        }
        b.wait_for_connections(a, 0)?;
        a.reconnect(b)?;
    }
    a.expect_log(OUT, switches.len())?;
    a.expect_log(BACK, switches.len())?;
    resume(a, b)
}

/// Removes the node's device, which must be done within 10 seconds and leave the driver nothing of it.
fn remove_device(node: &Node<'_>) -> Result<()> {
    let start = Instant::now();
    node.guest.remove_device(0)?;
    let took = start.elapsed();
    ensure!(
        took.as_secs() < node.guest.seconds(10).into(),
        "the removal took {took:?}"
    );
    wait_for_fatal(node, 0, true)?;
    let (devices, pools) = (Status::devices(node)?, Status::pools(node)?);
    let connections = node.host.connections(node.guest)?;
    ensure!(
        devices.values("device").is_empty()
            && pools.values("cpt").is_empty()
            && connections.is_empty(),
        "the driver kept {devices:?}, {pools:?} and {connections:?}"
    );
    node.expect_log(OUT, 1)
}

fn return_device(node: &Node<'_>) -> Result<()> {
    node.guest.add_device(0, "eth0")?;
    wait_for_fatal(node, 0, false)?;
    node.expect_log(&format!("{BACK}{}", node.guest.device(0)), 1)
}

/// Both the node that starts the transfers and its target take a turn.
fn device_under_load(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, &short_timeout(a))?;
    for (node, peer) in [(a, b), (b, a)] {
        a.start_load(b)?;
        remove_device(node)?;
        ensure!(!node.reaches(peer.nid())?, "a ping needed no device");
        return_device(node)?;
        resume(a, b)?;
    }
    Ok(())
}

/// LNet answers the receives of the old device only when the new one is in use.
fn device_with_held(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, &short_timeout(a))?;
    a.start_load(b)?;
    b.host.hold(b.guest)?;
    b.guest
        .wait_until("it held a receive", || Ok(b.host.held(b.guest)? > 0))?;
    remove_device(b)?;
    return_device(b)?;
    ensure!(b.host.held(b.guest)? > 0, "b let go of its receives");
    b.host.release(b.guest)?;
    resume(a, b)
}

fn net_del_without_device(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, &short_timeout(a))?;
    remove_device(a)?;
    a.net_del(0)?;
    a.guest.add_device(0, "eth0")?;
    a.net_add(0)?;
    resume(a, b)?;
    a.expect_log(BACK, 0)
}
