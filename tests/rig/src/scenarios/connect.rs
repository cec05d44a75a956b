// SPDX-License-Identifier: GPL-2.0

//! Making, refusing and closing connections.

use super::steps::up_to_wait;
use super::{Scenario, Scope, BESIDE_C, ON_SIW};
use crate::guest::{Provider, TcpState};
use crate::host::{Nid, Op, Transfer};
use crate::node::Node;
use crate::wire::{Kind, Message};
use anyhow::{ensure, Result};
use std::collections::BTreeSet;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("ping", Scope::All, ping),
    Scenario::new("connect-to-self", Scope::OneNode, to_self),
    Scenario::new("connect-simultaneously", Scope::All, simultaneously),
    Scenario::new("connect-no-listener", Scope::All, no_listener),
    Scenario::new("connect-wrong-net", Scope::All, wrong_net),
    Scenario::new("connect-with-more-credits", Scope::All, |a, b| {
        unequal_credits(a, 32, b, 8)
    }),
    Scenario::new("connect-with-fewer-credits", Scope::All, |a, b| {
        unequal_credits(a, 8, b, 32)
    }),
    Scenario::new("connect-four-per-peer", Scope::All, four_per_peer),
    Scenario::new(
        "connect-privileged-ports",
        Scope::BothRust,
        privileged_ports,
    ),
    Scenario::new("connect-from-used-port", ON_SIW, used_port),
    Scenario::new("connect-repeatedly", Scope::Minilnet, repeatedly),
    Scenario::new("connect-after-arp-flush", BESIDE_C, after_arp_flush),
    Scenario::new("disconnect-packet-lost", BESIDE_C, disconnect_lost),
    Scenario::new(
        "disconnect-and-reconnect",
        Scope::All,
        disconnect_and_reconnect,
    ),
];

fn ping(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    b.up("")?;
    a.without_errors(b, || {
        a.ping(b)?;
        b.ping(a)
    })?;
    for (node, peer) in [(a, b), (b, a)] {
        let expected = [peer.nid().to_string()];
        let peers = node.host.peers(node.guest)?;
        let connections = node.host.connections(node.guest)?;
        ensure!(
            peers == expected && connections == expected,
            "{} lists peers {peers:?} and connections {connections:?}",
            node.guest.name
        );
    }
    Ok(())
}

fn to_self(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    b.up("")?;
    a.without_errors(b, || a.ping(a))?;
    ensure!(
        a.connections_to(a)? > 0,
        "the ping did not go through the driver"
    );
    a.transfer(
        a,
        &[Op::Put, Op::Get].map(|op| Transfer::new(op, 65536).repeat(4, 2)),
    )
}

fn simultaneously(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    up_to_wait(a)?;
    up_to_wait(b)?;
    // With addresses resolved, each request leaves long before the other's arrives.
    a.guest.run(&format!("ping -c 1 {}", b.guest.address))?;
    for node in [a, b] {
        node.guest.impair("delay 600ms")?;
    }
    let seen = a
        .guest
        .record(|| a.without_errors(b, || a.ping_each_other(b)))?;
    for node in [a, b] {
        node.guest.repair()?;
        let asked = seen
            .iter()
            .any(|m| m.kind == Kind::ConnReq && m.from == node.guest.address);
        ensure!(
            asked,
            "{} sent no request, so there was no race",
            node.guest.name
        );
    }
    a.verify(b)?;
    let counts = (a.connections_to(b)?, b.connections_to(a)?);
    ensure!(
        matches!(counts, (1, 1) | (2, 2)),
        "the nodes have {counts:?} connections"
    );
    Ok(())
}

fn no_listener(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    let (rejects, errors) = (b.guest.refusals()?, a.host.errors(a.guest)?);
    ensure!(!a.reaches(b.nid())?, "a node without a driver answered");
    ensure!(b.guest.refusals()? > rejects, "no request was rejected");
    ensure!(
        a.host.errors(a.guest)? != errors,
        "the driver failed no message"
    );

    b.up("")?;
    a.reconnect(b)
}

fn wrong_net(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const FATAL: u8 = 3;

    a.load_driver("")?;
    a.net_add(1)?;
    b.up("")?;
    let on_net_1 = Nid { net: 1, ..b.nid() };
    let seen = b.guest.record(|| {
        ensure!(
            !a.reaches(on_net_1)?,
            "b answered on a net that it is not on"
        );
        Ok(())
    })?;
    let reasons: Vec<_> = seen
        .iter()
        .filter_map(|message| message.reject_reason())
        .collect();
    ensure!(
        reasons.first() == Some(&FATAL),
        "b rejected with reasons {reasons:?}"
    );
    ensure!(
        b.host.connections(b.guest)?.is_empty(),
        "b kept a connection"
    );

    // Both of b's nets now share one address, and so one listener.
    b.net_add(1)?;
    a.guest
        .wait_until("b answered on net 1", || a.reaches(on_net_1))
}

fn unequal_credits(a: &Node<'_>, of_a: u64, b: &Node<'_>, of_b: u64) -> Result<()> {
    for (node, credits) in [(a, of_a), (b, of_b)] {
        node.up(&format!("peer_credits={credits}"))?;
        let shown = node.host.tunable(node.guest, "peer_credits")?;
        ensure!(shown == credits, "peer_credits is {shown}, not {credits}");
    }
    let seen = a.guest.record(|| a.without_errors(b, || a.ping(b)))?;
    // On iWARP a request is granted its depth, where elsewhere it is rejected for it.
    let expected = match a.guest.spec.provider {
        Provider::Rxe => of_a.min(of_b),
        Provider::Siw => of_a,
    };
    let granted = seen.iter().find_map(|message| message.granted_depth());
    ensure!(
        granted.map(u64::from) == Some(expected),
        "b granted a depth of {granted:?}, not {expected}"
    );
    a.exchange(
        b,
        &[Op::Put, Op::Get].map(|op| Transfer::new(op, 8192).repeat(32, 2)),
    )
}

fn four_per_peer(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "conns_per_peer=4")?;
    a.wait_for_connections(b, 4)?;
    b.wait_for_connections(a, 4)?;
    a.exchange(
        b,
        &[Op::Put, Op::Get].map(|op| Transfer::new(op, 8192).repeat(16, 2)),
    )?;
    ensure!(a.connections_to(b)? == 4, "the connections did not last");
    Ok(())
}

/// A close that is never acknowledged keeps the port that a new load of the driver tries first.
fn used_port(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    // Data that crossed the close would reset the socket. b's NOOP is the last, and follows a's.
    let last = |message: &Message| message.kind == Kind::Noop && message.from == b.guest.address;
    a.guest.record_until(|| a.connect(b, "keepalive=0"), last)?;
    a.ping(b)?;
    for node in [b, a] {
        node.guest.impair("loss 100%")?;
    }
    a.down()?;
    ensure!(
        a.guest.has_socket(TcpState::FinWait1)?,
        "the close did not keep its port"
    );
    a.up("")?;
    let ping = a.guest.spawn(&a.ping_command(b.nid()))?;
    a.guest.wait_until("it tried another port", || {
        a.guest.has_socket(TcpState::SynSent)
    })?;
    b.guest.repair()?;
    a.guest.repair()?;
    ping.finish()?;
    a.expect_log("cannot connect", 0)
}

/// By default, b takes four connections from privileged ports, and none from any other.
fn privileged_ports(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("conns_per_peer=4")?;
    b.up("conns_per_peer=4")?;
    let seen = a.guest.record(|| {
        a.without_errors(b, || a.ping(b))?;
        a.wait_for_connections(b, 4)?;
        b.wait_for_connections(a, 4)
    })?;
    let from_a = seen.iter().filter(|m| m.from == a.guest.address);
    let ports: Vec<_> = from_a.filter_map(|m| m.source_port).collect();
    // TCP tells the connections apart by nothing else.
    let told_apart =
        a.guest.spec.provider != Provider::Siw || BTreeSet::from_iter(&ports).len() == 4;
    ensure!(
        ports.len() >= 4 && told_apart && ports.iter().all(|&port| port < 1024),
        "a connected from ports {ports:?}"
    );
    a.verify(b)?;
    ensure!(a.connections_to(b)? == 4, "the connections did not last");

    a.host.stop_traffic()?;
    a.down()?;
    b.wait_for_connections(a, 0)?;
    a.up("use_privileged_port=0")?;
    ensure!(!a.reaches(b.nid())?, "b answered an unprivileged port");
    let refusal = format!("refused a connection from {}", a.guest.address);
    b.guest.wait_until("it logged why it refused", || {
        let says_why =
            |line: &String| line.contains(&refusal) && line.contains("require_privileged_port");
        Ok(b.rust_log()?.iter().any(says_why))
    })?;
    ensure!(b.connections_to(a)? == 0, "b kept a connection");
    // siw can lose a reject's data.
    if a.guest.spec.provider != Provider::Siw {
        a.wait_for_log("check use_privileged_port here")?;
    }

    // A site that uses no privileged ports needs no second option.
    b.set_parameter("use_privileged_port", 0)?;
    a.reconnect(b)
}

/// A lone first message races with the end of the handshake, and must arrive whichever wins.
fn repeatedly(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "keepalive=0")?;
    a.without_errors(b, || {
        (0..40).try_for_each(|_| {
            a.disconnect(b)?;
            b.wait_for_connections(a, 0)?;
            a.ping(b)
        })
    })
}

/// The RDMA core can miss a prompt answer to ARP, and then waits for as long as it was allowed to.
fn after_arp_flush(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let ping = a.host.ping_command(b.nid(), a.guest.seconds(4));
    a.without_errors(b, || {
        (0..40).try_for_each(|_| {
            a.disconnect(b)?;
            b.wait_for_connections(a, 0)?;
            a.guest
                .run(&format!("ip neigh flush dev eth0; {ping}"))
                .map(drop)
        })
    })
}

/// The peer must hear of the close from a repetition, and not by losing a message.
fn disconnect_lost(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "keepalive=0")?;
    a.without_errors(b, || {
        a.guest.impair("loss 100%")?;
        a.disconnect(b)?;
        a.guest.wait_until("it had sent the disconnect", || {
            Ok(a.guest.rc_queue_pairs()? == 0 && a.guest.dropped()? > 0)
        })?;
        a.guest.repair()?;
        b.wait_for_connections(a, 0)?;
        b.ping(a)
    })
}

fn disconnect_and_reconnect(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let closed = || {
        a.wait_for_connections(b, 0)?;
        b.wait_for_connections(a, 0)
    };
    a.without_errors(b, || {
        let closes = a.guest.closes()?;
        a.disconnect(b)?;
        closed()?;
        a.guest
            .wait_until("it told b", || Ok(a.guest.closes()? > closes))?;
        b.ping(a)?;

        a.host.del_peer(a.guest, b.nid())?;
        closed()?;
        ensure!(
            a.host.peers(a.guest)?.is_empty(),
            "a still lists its deleted peer"
        );
        a.ping(b)
    })?;
    a.verify(b)
}
