// SPDX-License-Identifier: GPL-2.0

//! An NI that loses its link, its address or its RDMA device, and gets it back.

use super::steps::{
    expect_change, resume, short_timeout, staying_connected, wait_for_fatal, BACK, OUT,
};
use super::{Scenario, Scope, Skipped, AGAINST_C, BESIDE_C, EACH_LNET, ONCE, RUST_ON_A};
use crate::guest::Checkers;
use crate::host::{Lustre, Minilnet};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};
use std::thread::sleep;
use std::time::{Duration, Instant};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("outage-cable", RUST_ON_A, cable),
    Scenario::new("outage-cable-while-waiting", ONCE, cable_while_waiting),
    Scenario::new("outage-address", EACH_LNET, address),
    Scenario::new("outage-address-twice", BESIDE_C, address_twice),
    Scenario::new("outage-interface", EACH_LNET, interface),
    Scenario::new(
        "outage-interface-net-del",
        BESIDE_C,
        net_del_without_interface,
    ),
    Scenario::new("outage-interface-unconfigure", AGAINST_C, unconfigure),
    Scenario::new("outage-failed-pings", ONCE, failed_pings).on_ethernet(),
    Scenario::new(
        "outage-device-under-load",
        Scope::BothRust,
        device_under_load,
    ),
    Scenario::new("outage-device-receives-held", EACH_LNET, device_with_held),
    Scenario::new("outage-device-net-del", EACH_LNET, net_del_without_device),
];

fn ip(node: &Node<'_>, words: &str) -> Result<()> {
    node.guest.run(&format!("/sbin/ip {words}")).map(drop)
}

/// The transport's retries carry a ping that is sent meanwhile. The debug kernel is so slow that it
/// needs 7, which are endless on rxe. Nothing is sent at the cut itself, when IP may refuse a packet
/// and rxe then fails.
fn cable(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let retries = a.guest.has(Checkers::Debug).then_some("retry_count=7");
    a.connect(b, retries.unwrap_or_default())?;
    let failures = || anyhow::Ok([a.host.failures(a.guest)?, b.host.failures(b.guest)?]);
    let before = failures()?;
    staying_connected(a, || {
        expect_change(a, true, &[OUT, "link"], || a.guest.set_link(0, false))?;
        // The LNet of Lustre 2.15 gives a fatal NI no new message, whatever its driver.
        let own = (!a.is_before(Lustre::V2_16)).then_some((a, b));
        let pings: Vec<_> = (own.into_iter().chain([(b, a)]))
            .map(|(from, to)| from.guest.spawn(&from.ping_command(to.nid())))
            .collect();
        sleep(Duration::from_millis(300));
        expect_change(a, false, &[BACK, "rxe0"], || a.guest.set_link(0, true))?;
        pings
            .into_iter()
            .try_for_each(|ping| ping?.finish().map(drop))
    })?;
    let after = failures()?;
    ensure!(
        after == before,
        "failures went from {before:?} to {after:?}"
    );
    a.verify(b)
}

/// a has nothing to send for a GET that b holds, and its timeout is longer than the rig waits.
fn cable_while_waiting(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "timeout=3600 keepalive=0")?;
    b.host.hold(b.guest)?;
    let get = format!("get to={} size=65536 timeout=3600", b.nid());
    let get = a.guest.spawn(&format!("! {}", Minilnet::command(&get)))?;
    b.guest
        .wait_until("the GET had arrived", || Ok(b.host.held(b.guest)? == 1))?;
    expect_change(a, true, &[OUT, "link"], || a.guest.set_link(0, false))?;
    get.finish()?;
    Status::peer(a, b)?.expect("last_error_code", &["link_down"])?;

    expect_change(a, false, &[BACK, "rxe0"], || a.guest.set_link(0, true))?;
    b.host.release(b.guest)?;
    resume(a, b)
}

/// Takes the NI out of service and back with `ip`. The log must name `why`.
fn switch(a: &Node<'_>, b: &Node<'_>, why: &str, [off, on]: [&str; 2]) -> Result<()> {
    a.connect(b, &short_timeout(a))?;
    ensure!(!a.host.is_fatal(a.guest, 0)?, "a new NI is fatal");
    expect_change(a, true, &[OUT, why], || ip(a, off))?;
    expect_change(a, false, &[BACK, "rxe0"], || ip(a, on))?;
    resume(a, b)
}

fn address(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let words =
        ["del", "add"].map(|verb| format!("address {verb} {}/24 dev eth0", a.guest.address));
    switch(a, b, "address", words.each_ref().map(String::as_str))
}

fn need_lasting_gsi(node: &Node<'_>) -> Result<()> {
    ensure!(
        !node.guest.loses_gsi_with_interface()?,
        Skipped(
            "this kernel's rxe loses its connection manager with its interface, under any driver"
        )
    );
    Ok(())
}

fn interface(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    need_lasting_gsi(a)?;
    switch(a, b, "link", ["link set eth0 down", "link set eth0 up"])
}

/// A disconnect that was sent without the interface would cost rxe its connection manager.
fn net_del_without_interface(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    need_lasting_gsi(a)?;
    a.connect(b, "")?;
    ip(a, "link set eth0 down")?;
    wait_for_fatal(a, 0, true)?;
    a.net_del(0)?;
    ip(a, "link set eth0 up")?;
    a.net_add(0)?;
    b.wait_for_connections(a, 0)?;
    resume(a, b)
}

/// The same when all of LNet stops.
fn unconfigure(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    need_lasting_gsi(a)?;
    a.connect(b, "")?;
    a.guest.run("rmmod lnet_selftest; ip link set eth0 down")?;
    wait_for_fatal(a, 0, true)?;
    a.guest
        .run("lnetctl lnet unconfigure; ip link set eth0 up; lnetctl lnet configure")?;
    Lustre::load_selftest(a.guest)?;
    a.net_add(0)?;
    b.wait_for_connections(a, 0)?;
    resume(a, b)
}

/// Another interface, which is down, gets the NI's address too.
fn address_twice(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    staying_connected(a, || {
        ip(a, "link add twin type dummy")?;
        ip(a, &format!("address add {}/32 dev twin", a.guest.address))?;
        // The driver looks at once, and again a second later.
        a.guest.run("sleep 1.5")?;
        a.ping_each_other(b)
    })?;
    for (node, peer) in [(a, b), (b, a)] {
        a.disconnect(b)?;
        b.wait_for_connections(a, 0)?;
        a.without_errors(b, || node.ping(peer))?;
    }
    ip(a, "link del twin")?;
    a.expect_log(OUT, 0)
}

/// Only the listener and the connections that had been open may keep their CM ids.
fn failed_pings(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, &format!("conns_per_peer=4 {}", short_timeout(a)))?;
    a.wait_for_connections(b, 4)?;
    ip(a, "link set eth0 down")?;
    let ping = a.host.ping_command(b.nid(), 1);
    a.guest.run(&format!(
        "for i in $(seq 50); do if {ping}; then exit 1; fi; done"
    ))?;
    a.guest.wait_until("the attempts had left no CM id", || {
        Ok(a.guest.rdma_count("cm_id")? <= 5)
    })?;
    a.guest.remove_device(0)?;
    ip(a, "link set eth0 up")?;
    a.guest.add_device(0, "eth0")?;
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
    node.wait_for_log(&format!("{OUT}its RDMA device was removed"))?;
    // IPoIB's link and interface go first.
    if node.guest.has_infiniband() {
        return Ok(());
    }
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
