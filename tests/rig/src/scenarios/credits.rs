// SPDX-License-Identifier: GPL-2.0

//! Credits: the most that a peer can have, and NOOPs as their carriers and as keepalives.

use super::steps::without_closes;
use super::{Body, Scenario, Scope, AGAINST_C, ONCE};
use crate::guest::Provider;
use crate::host::{Lustre, Minilnet, Op, Transfer};
use crate::node::Node;
use crate::status::Status;
use crate::wire::{Kind, Message};
use anyhow::{ensure, Context, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("one-way-traffic", Scope::Minilnet, burst_of_acks),
    Scenario::new("one-way-traffic", Scope::Lustre, unanswered_requests),
    Scenario::new("credits-mismatch", ONCE, |a, b| {
        mismatch(a, b, mark_and_depth)
    }),
    Scenario::new("credits-mismatch", AGAINST_C, |a, b| {
        mismatch(a, b, returns_at_mark)
    }),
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
/// A `peer_credits_hiw` of 16 in 32, scaled to that depth.
const MARK: u8 = 4;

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

/// Has b hold as many of `count` PUTs as it can be sent, and then answer them all at once. Returns
/// what crossed from then until the end of `afterwards`.
fn held_puts(
    a: &Node<'_>,
    b: &Node<'_>,
    count: u64,
    afterwards: impl FnOnce() -> Result<()>,
) -> Result<Vec<Message>> {
    b.host.hold(b.guest)?;
    let puts = Minilnet::burst(Op::Put, b.nid(), 8, count);
    let puts = a.guest.spawn(&puts)?;
    let sent = count.min(CREDITS);
    b.guest
        .wait_until(&format!("it held {sent} PUTs, and a the rest"), || {
            let queued = Status::peers(a)?.sum("queued").ok();
            Ok(b.host.held(b.guest)? == sent && queued == Some(count - sent))
        })?;
    a.guest.record(|| {
        b.host.release(b.guest)?;
        puts.finish()?;
        afterwards()
    })
}

/// b spends every credit on ACKs when a has nothing left to send, and then needs another.
fn burst_of_acks(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    for node in [a, b] {
        node.up(&format!("keepalive=0 peer_credits={CREDITS}"))?;
    }
    expect_credits_in_noops(&held_puts(a, b, CREDITS, || b.ping(a))?, a)
}

/// a sends four times as many requests as it has credits, and b's LNet answers none.
fn send_unanswered(a: &Node<'_>, b: &Node<'_>) -> Result<Vec<Message>> {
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
    Ok(seen)
}

fn unanswered_requests(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, &format!("keepalive=0 peer_credits={CREDITS}"))?;
    expect_credits_in_noops(&send_unanswered(a, b)?, b)
}

/// a is tuned for four times b's default depth. Each connects in turn, before `traffic` runs.
fn mismatch(a: &Node<'_>, b: &Node<'_>, traffic: Body) -> Result<()> {
    a.up("keepalive=0 peer_credits=32 peer_credits_hiw=16")?;
    b.up("keepalive=0")?;
    for (from, to) in [(a, b), (b, a)] {
        let seen = a.guest.record(|| from.ping(to))?;
        let grant = seen
            .iter()
            .find_map(|m| Some((m.from, m.granted_depth()?.into())));
        ensure!(
            grant == Some((to.guest.address, CREDITS)),
            "the grant was {grant:?}"
        );
        traffic(a, b).with_context(|| format!("when {} connected", from.guest.name))?;
        a.host.stop_traffic()?;
        a.disconnect(b)?;
        a.wait_for_connections(b, 0)?;
        b.wait_for_connections(a, 0)?;
    }
    Ok(())
}

/// a keeps one credit fewer than its scaled mark, and returns that many. Neither node overdraws.
fn mark_and_depth(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.without_errors(b, || {
        for (acks, owed, returned) in [(MARK - 1, MARK - 1, &[][..]), (MARK, 0, &[MARK])] {
            let seen = held_puts(a, b, acks.into(), || {
                a.guest.wait_until(&format!("it owed {owed} credits"), || {
                    let sent = noops(&a.guest.recorded()?, a).count();
                    Ok(Status::peers(a)?.sum("owed_credits")? == u64::from(owed)
                        && sent >= returned.len())
                })
            })?;
            let credits: Vec<_> = noops(&seen, a).map(Message::credits).collect();
            ensure!(
                credits == returned,
                "after {acks} ACKs, a's NOOPs had {credits:?}"
            );
        }
        for (from, to) in [(a, b), (b, a)] {
            Status::peers(from)?.expect("depth", &[&CREDITS.to_string()])?;
            held_puts(from, to, 4 * CREDITS, || Ok(()))?;
        }
        Ok(())
    })
}

/// Requests flow one way and then the other, which only NOOPs can keep up.
fn returns_at_mark(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let seen = send_unanswered(b, a)?;
    let credits: Vec<_> = noops(&seen, a).map(Message::credits).collect();
    ensure!(
        credits.iter().min().is_some_and(|&least| least >= MARK),
        "a's NOOPs had {credits:?}"
    );
    a.host.stop_traffic()?;
    expect_credits_in_noops(&send_unanswered(a, b)?, b)
}

/// The C driver's completion queue for such a depth is more than rxe has.
fn deep_queue(a: &Node<'_>, b: &Node<'_>, depth: u16) -> Result<()> {
    let parameters = format!("peer_credits={depth}");
    let seen = a.guest.record(|| a.connect(b, &parameters))?;
    let granted = seen.iter().find_map(Message::granted_depth);
    ensure!(granted == Some(depth), "b granted a depth of {granted:?}");

    for node in [a, b] {
        Status::peers(node)?.expect("depth", &[&depth.to_string()])?;
        node.expect_log("lowered", 0)?;
    }

    without_closes(a, b, || {
        for op in [Op::Put, Op::Get] {
            a.exchange(b, &[Transfer::new(op, 8192).repeat(depth.into(), 2)])?;
        }
        Ok(())
    })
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
