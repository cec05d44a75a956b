// SPDX-License-Identifier: GPL-2.0

//! What two of these drivers add to the protocol, and that no other peer sees any of it.

use super::steps::IMMEDIATE;
use super::{rust_first, Scenario, Scope, Skipped, EACH_LNET, ONCE};
use crate::host::{Op, Transfer, MIB};
use crate::node::Node;
use crate::pairing::Driver;
use crate::status::Status;
use crate::wire::{Kind, Message};
use anyhow::{ensure, Context, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("extensions-small-io", Scope::BothRust, small_io),
    Scenario::new("extensions-odd-buffers", Scope::Minilnet, odd_buffers),
    Scenario::new("extensions-invalidation", Scope::BothRust, invalidation),
    Scenario::new("extensions-gpu", ONCE, gpu),
    Scenario::new("extensions-declined", Scope::Rust, declined),
    // Version 0.1.0 can move no bulk data on bnxt_re.
    Scenario::new("extensions-beside-release", EACH_LNET, beside_release)
        .only_where(|adapter| adapter.profile != "bnxt_re"),
];

/// The largest payloads of an IMMEDIATE, of a GET_DATA, and of several messages.
const LONG: u32 = 8072;
const GET_DATA: u32 = 8132;
const CHAINED: u32 = 17408;

const OPS: [Op; 2] = [Op::Put, Op::Get];

fn count(seen: &[Message], kind: Kind) -> usize {
    seen.iter().filter(|message| message.kind == kind).count()
}

fn pooled(nodes: [&Node<'_>; 2], key: &str) -> Result<u64> {
    nodes.iter().map(|node| Status::pools(node)?.sum(key)).sum()
}

/// What crosses the wire for one transfer, other than NOOPs and what the test's LNet says itself.
fn crossings(a: &Node<'_>, b: &Node<'_>, transfer: Transfer) -> Result<Vec<Kind>> {
    let seen = a.guest.record(|| a.transfer(b, &[transfer]))?;
    let is_own =
        |it: &&Message| it.kind != Kind::Noop && (it.kind != Kind::Immediate || it.is_long());
    let mut kinds = Vec::from_iter(seen.iter().filter(is_own).map(|message| message.kind));
    // A packet may be sent again.
    kinds.dedup();
    Ok(kinds)
}

fn small_io(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    use Kind::{GetData, Immediate, ImmediateFirst, ImmediateNext, ShortGet};

    a.connect(b, "")?;
    // `lst` sets up its session with bulk of its own.
    a.transfer(b, &[Transfer::new(Op::Put, 8)])?;
    let before = pooled([a, b], "registrations")?;
    for (op, size, expected) in [
        (Op::Put, 4096, &[Immediate][..]),
        (Op::Put, LONG, &[Immediate]),
        (Op::Put, LONG + 8, &[ImmediateFirst, ImmediateNext]),
        (Op::Put, CHAINED, &[ImmediateFirst, ImmediateNext]),
        (Op::Get, 4096, &[ShortGet, GetData]),
        (Op::Get, GET_DATA - 4, &[ShortGet, GetData]),
    ] {
        let found = crossings(a, b, Transfer::new(op, size))?;
        ensure!(found.ends_with(expected), "{size} bytes took {found:?}");
    }
    let made = pooled([a, b], "registrations")? - before;
    ensure!(made == 0, "{made} registrations");

    for (op, size, first) in [
        (Op::Put, CHAINED + 8, Kind::PutReq),
        (Op::Get, GET_DATA + 4, Kind::GetReq),
    ] {
        let found = crossings(a, b, Transfer::new(op, size))?;
        ensure!(found.contains(&first), "{size} bytes took {found:?}");
    }

    // Credits do not reach for all of these, so some go by RDMA.
    let load = OPS.map(|op| [4096, 16384].map(|size| Transfer::new(op, size).repeat(16, 4)));
    let seen = a.guest.record(|| a.exchange(b, load.as_flattened()))?;
    let ways = [ImmediateFirst, Kind::PutReq].map(|kind| count(&seen, kind));
    ensure!(!ways.contains(&0), "{ways:?} in messages and by RDMA");
    Ok(())
}

fn odd_buffers(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let mut all = Vec::new();
    for size in [IMMEDIATE + 1, LONG + 1, GET_DATA, 16_208, 16_209, CHAINED] {
        for options in [
            "offset=4095 remote_offset=1",
            "layout=gaps remote_layout=tiny",
            "limit=5",
            "limit=8073",
        ] {
            let fits = options != "limit=8073" || size > 8073;
            all.extend(
                OPS.map(|op| Transfer::new(op, size).with(options))
                    .into_iter()
                    .filter(|_| fits),
            );
        }
        all.push(Transfer::new(Op::Get, size).with("direct=0"));
    }
    // With the least depth, the longest message takes every credit.
    a.connect(b, "peer_credits=3 cksum=1")?;
    a.transfer(b, &all)
}

fn invalidation(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const EACH: u32 = 8;

    a.connect(b, "")?;
    let transfers = OPS.map(|op| Transfer::new(op, 20_480).repeat(2, EACH / 2));
    let seen = a.guest.record(|| a.transfer(b, &transfers))?;
    let mut dones = (seen.iter()).filter(|it| matches!(it.kind, Kind::PutDone | Kind::GetDone));
    ensure!(
        dones.clone().count() >= 2 * EACH as usize && dones.all(|done| done.invalidates),
        "a DONE did not invalidate"
    );
    let keys = ["registrations", "invalidations", "remote_invalidations"];
    let counts = keys.map(|key| pooled([a, b], key).ok());
    ensure!(
        counts == [Some(2 * u64::from(EACH)); 3],
        "{keys:?}: {counts:?}"
    );
    Ok(())
}

/// A node learns that a source is a GPU's only from its LNet, after the SHORT_GET has arrived.
fn gpu(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    use Kind::{GetDone, GetReq, ImmediateFirst, ImmediateNext, PutAck, ShortGet, SinkReq};

    a.connect(b, "")?;
    for (op, size, expected) in [
        (Op::Put, CHAINED, &[ImmediateFirst, ImmediateNext][..]),
        (Op::Get, 4096, &[ShortGet, SinkReq, PutAck, GetDone]),
        (Op::Get, 4096, &[GetReq, GetDone]),
    ] {
        let transfer = Transfer::new(op, size).with("remote_gpu=1 remote_offset=77");
        let found = crossings(a, b, transfer)?;
        ensure!(found == expected, "{size} bytes took {found:?}");
    }
    Ok(())
}

/// Connects from `a`, moves data both ways, and fails unless extensions are used just if `expected`.
fn expect_extensions(a: &Node<'_>, b: &Node<'_>, expected: bool) -> Result<()> {
    let sizes =
        OPS.map(|op| [4096, 16384, MIB / 8].map(|size| Transfer::new(op, size).repeat(1, 2)));
    let seen = a.guest.record(|| {
        a.reconnect(b)?;
        a.exchange(b, sizes.as_flattened())
    })?;
    let used = seen.iter().filter(|message| message.is_extension()).count();
    ensure!(
        count(&seen, Kind::ConnAck) > 0 && (used > 0) == expected,
        "{used} of {} messages had extensions",
        seen.len()
    );
    a.host.stop_traffic()
}

/// Each of the two connects to the other in turn.
fn expect_both_ways(a: &Node<'_>, b: &Node<'_>, expected: bool) -> Result<()> {
    for (from, to) in [(a, b), (b, a)] {
        if from.connections_to(to)? > 0 {
            from.disconnect(to)?;
        }
        to.wait_for_connections(from, 0)?;
        expect_extensions(from, to, expected).with_context(|| format!("from {}", from.nid()))?;
    }
    Ok(())
}

/// The peer is the C driver, or has `extensions=0` until that is changed.
fn declined(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let (node, peer) = rust_first(a, b);
    peer.preset("extensions=0");
    node.connect(peer, "")?;
    expect_both_ways(node, peer, false)?;
    if peer.driver == Driver::Rust {
        peer.set_parameter("extensions", 1)?;
        expect_both_ways(node, peer, true)?;
    }
    Ok(())
}

/// b has an earlier release, is upgraded, and goes back, while a stays up.
fn beside_release(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let release = (b.guest.spec.release.as_ref()).context(Skipped("needs RELEASE"))?;
    a.up("")?;
    for module in [release, &b.module, release] {
        b.guest.insmod(module, "")?;
        let expected = b
            .guest
            .try_run("[ -e /sys/module/ko2iblnd/parameters/extensions ]")?
            .success;
        b.net_add(0)?;
        a.reconnect(b)?;
        expect_both_ways(a, b, expected).with_context(|| module.display().to_string())?;
        b.net_del(0)?;
        b.guest.run("rmmod ko2iblnd")?;
        a.wait_for_connections(b, 0)?;
    }
    Ok(())
}
