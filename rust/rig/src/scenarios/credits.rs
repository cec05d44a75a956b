// SPDX-License-Identifier: GPL-2.0

//! Credits: the most that a peer can have, and NOOPs as their carriers and as keepalives.

use super::{connect, Scenario, Scope};
use crate::guest::Provider;
use crate::host::{Lustre, Minilnet, Op, Transfer};
use crate::node::Node;
use crate::wire::{Kind, Message};
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("one-way-traffic", Scope::Minilnet, burst_of_acks),
    Scenario::new("one-way-traffic", Scope::Lustre, unanswered_requests),
    Scenario::new("keepalive", Scope::All, keepalive),
    Scenario::new("peer-credits-128", Scope::BothRust, |a, b| {
        deep_queue(a, b, 128)
    })
    .rxe_only(),
    Scenario::new("peer-credits-255", Scope::BothRust, |a, b| {
        deep_queue(a, b, 255)
    })
    .rxe_only(),
];

const CREDITS: u64 = 8;

fn noops<'a>(seen: &'a [Message], node: &Node<'_>) -> impl Iterator<Item = &'a Message> {
    let address = node.guest.address;
    seen.iter()
        .filter(move |message| message.kind == Kind::Noop && message.from == address)
}

fn expect_credits_in_noops(seen: &[Message], node: &Node<'_>) -> Result<()> {
    let returned = noops(seen, node).any(|noop| noop.credits() > 0);
    ensure!(returned, "{} returned no credit in a NOOP", node.guest.name);
    Ok(())
}

/// b spends every credit on ACKs when a has nothing left to send, and then needs another.
fn burst_of_acks(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    for node in [a, b] {
        node.up(&format!("keepalive=0 peer_credits={CREDITS}"))?;
    }
    b.host.hold(b.guest)?;
    let puts = format!(
        "put to={} size=8 count={CREDITS} concurrency={CREDITS}",
        b.nid()
    );
    let puts = a.guest.spawn(&Minilnet::command(&puts))?;
    b.guest
        .wait_until("it held every PUT", || Ok(b.host.held(b.guest)? == CREDITS))?;
    let seen = a.guest.record(|| {
        b.host.release(b.guest)?;
        puts.finish()?;
        b.ping(a)
    })?;
    expect_credits_in_noops(&seen, a)
}

/// a sends four times as many requests as it has credits, and b's LNet answers none.
fn unanswered_requests(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    connect(a, b, &format!("keepalive=0 peer_credits={CREDITS}"))?;
    Lustre::discard(b.guest, a.nid(), Lustre::REQUEST_PORTAL)?;
    let transfer = Transfer::new(Op::Put, 8).repeat(4 * CREDITS as u32, 1);
    let goal = Lustre::stat(b.guest, "drop_count")? + transfer.count();
    let seen = a.guest.record(|| {
        // In lst, the node that is to receive the data asks for it.
        a.host.start_load(&[b.flow(a, &transfer)])?;
        b.guest.wait_until("every request arrived", || {
            Ok(Lustre::stat(b.guest, "drop_count")? >= goal)
        })
    })?;
    Lustre::stop_discarding(b.guest)?;
    expect_credits_in_noops(&seen, b)
}

/// The C driver's completion queue for such a depth is more than rxe has.
fn deep_queue(a: &Node<'_>, b: &Node<'_>, depth: u16) -> Result<()> {
    let parameters = format!("peer_credits={depth}");
    let seen = a.guest.record(|| connect(a, b, &parameters))?;
    let granted = seen.iter().find_map(Message::granted_depth);
    ensure!(granted == Some(depth), "b granted a depth of {granted:?}");

    let closes = a.guest.closes()? + b.guest.closes()?;
    for op in [Op::Put, Op::Get] {
        a.exchange(b, &[Transfer::new(op, 8192).repeat(depth.into(), 2)])?;
    }
    ensure!(
        a.guest.closes()? + b.guest.closes()? == closes,
        "a connection was closed"
    );
    Ok(())
}

/// On an idle connection a, with `keepalive=1`, sends NOOPs, and b, with 0, sends nothing.
fn keepalive(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    // The C driver looks at a connection four times in each timeout.
    let timeout = a.guest.seconds(4);
    a.up(&format!("keepalive=1 timeout={timeout}"))?;
    b.up(&format!("keepalive=0 timeout={timeout}"))?;
    a.ping(b)?;
    // Each end of a new iWARP connection sends one NOOP in any case.
    let free = usize::from(a.guest.spec.provider == Provider::Siw);
    let sent_two = || Ok(noops(&a.guest.recorded()?, a).count() >= free + 2);
    let seen = a.guest.record(|| {
        a.without_errors(b, || a.guest.wait_until("it sent two keepalives", sent_two))
    })?;
    ensure!(noops(&seen, b).count() <= free, "b sent a keepalive");
    ensure!(a.connections_to(b)? == 1, "the idle connection closed");
    Ok(())
}
