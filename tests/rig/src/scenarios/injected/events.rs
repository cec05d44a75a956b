// SPDX-License-Identifier: GPL-2.0

//! Events from the connection manager and the device that come at the wrong time.

use super::super::steps::{resume, staying_connected, wait_for_fatal, BACK, OUT};
use super::super::{rails, rust_first, Scenario, Scope, REAL_LNET};
use super::{cm, rust_ends, start_gets};
use crate::fault::{self, Fault};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("event-on-open-connection", Scope::Rust, while_open).with_hooks(),
    Scenario::new("event-during-close", Scope::Rust, during_close)
        .in_parallel()
        .with_hooks(),
    Scenario::new("event-device-fatal", Scope::BothRust, device_fatal)
        .on_ethernet()
        .with_hooks(),
    Scenario::new("event-rail-fatal", REAL_LNET, rail_fatal)
        .on_ethernet()
        .with_hooks()
        .with_two_rails(),
];

/// The kernel's numbers for a device's events.
const DEVICE_FATAL: u32 = 8;
const PORT_ACTIVE: u32 = 9;

const FATAL_ERROR: &str = "its RDMA device had a fatal error";

fn while_open(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let events = [
        (cm::UNREACHABLE, "Unreachable(-110)"),
        (cm::CONNECT_ERROR, "ConnectError(-110)"),
        (cm::ESTABLISHED, "Established"),
        (cm::CONNECT_RESPONSE, "Other(\"connect response\")"),
        (cm::ADDR_ERROR, "AddressError(-113)"),
    ];

    a.connect(b, "")?;
    a.start_load(b)?;
    for (node, peer) in rust_ends(a, b) {
        ensure!(fault::traces(node)? == [true; 2], "no fault points");
        let deliver = |&(number, name)| {
            Fault::new(node, "open_event").arm(number, 1, 1)?;
            let peer = peer.nid();
            node.wait_for_log(&format!(
                "ignored {name} on a connection to {peer} that is Open"
            ))
            .map(drop)
        };
        staying_connected(node, || {
            node.without_errors(peer, || {
                events.iter().try_for_each(deliver)?;
                node.guest.wait_for_traffic()
            })
        })?;
        node.expect_log("ignored", events.len())?;
    }
    a.host.stop_traffic()?;
    a.verify(b)
}

/// Each event comes as the queue pair is stopped, and again in a pause before the queue pair goes.
/// Both the end that closes and the one that is told get it.
fn during_close(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    b.up("")?;
    let (mut faults, mut idle) = (Vec::new(), Vec::new());
    for (node, _) in rust_ends(a, b) {
        faults.extend(["drain_event", "destroy_event"].map(|name| Fault::new(node, name)));
        idle.push((node, node.guest.rdma_resources()?, node.rust_log()?));
    }

    let events = [
        cm::REJECTED,
        cm::UNREACHABLE,
        cm::ESTABLISHED,
        cm::DISCONNECTED,
    ];
    let (closer, other) = rust_first(a, b);
    a.without_errors(b, || {
        events.into_iter().try_for_each(|event| {
            a.ping(b)?;
            faults.iter().try_for_each(|fault| fault.arm(event, 1, 1))?;
            closer.disconnect(other)?;
            faults.iter().try_for_each(|fault| fault.wait_for_hits(1))?;
            (idle.iter())
                .try_for_each(|(node, resources, _)| node.guest.wait_for_resources(resources))
        })
    })?;
    for (node, _, before) in idle {
        let log = node.rust_log()?;
        ensure!(log == before, "an event had an effect: {log:#?}");
    }
    a.verify(b)
}

/// The NI is out of service until its port is reported active.
fn device_fatal(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    start_gets(a, b)?;
    let (event, old) = (Fault::new(a, "device_event"), Status::peer(a, b)?);
    event.arm(DEVICE_FATAL, 1, 1)?;
    wait_for_fatal(a, 0, true)?;
    a.wait_for_log(&format!("{}: {OUT}{FATAL_ERROR}", a.nid()))?;
    // The device still works, so a reconnects, and b may then be the first to send a DREQ.
    a.guest.wait_until("it closed the connection", || {
        Ok(!Status::peers(a)?.shares_connection(&old))
    })?;
    ensure!(a.host.is_fatal(a.guest, 0)?, "it returned by itself");

    // The point needs a message to arrive.
    event.arm(PORT_ACTIVE, 1, 1)?;
    a.guest.wait_until("its port was active", || {
        b.reaches(a.nid())?;
        Ok(event.hits()? == 1)
    })?;
    wait_for_fatal(a, 0, false)?;
    a.wait_for_log(&format!("{BACK}{}", a.guest.device(0)))?;
    a.expect_log(OUT, 1)?;
    resume(a, b)
}

/// The load goes on over the other rail, until the device is reset as its driver would do.
fn rail_fatal(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    rails::start(a, b)?;
    a.guest.wait_for_traffic_on(1)?;
    Fault::new(a, "device_event").arm(DEVICE_FATAL, 1, 1)?;
    let line = a.wait_for_log(FATAL_ERROR)?;
    let broken = usize::from(line.contains("@o2ib1"));
    let (net, sound) = (broken as u32, 1 - broken);
    wait_for_fatal(a, net, true)?;
    ensure!(!a.host.is_fatal(a.guest, 1 - net)?, "the other NI is fatal");
    a.guest.wait_for_traffic_on(sound)?;
    rails::verify(a, b)?;

    a.start_load(b)?;
    a.guest.remove_device(broken)?;
    a.guest.add_device(broken, &format!("eth{broken}"))?;
    wait_for_fatal(a, net, false)?;
    a.guest.wait_for_traffic_on(broken)?;
    rails::verify(a, b)
}
