// SPDX-License-Identifier: GPL-2.0

//! Checksums and byte order, confirmed on the wire.

use super::{Scenario, Scope};
use crate::host::{Op, Transfer, BY_RDMA};
use crate::node::Node;
use crate::pairing::Driver;
use crate::wire::{Kind, Message};
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("checksums", Scope::Rust, checksums),
    Scenario::new("other-byte-order", Scope::Rust, other_byte_order)
        .with_virtual_dma()
        .with_hooks(),
];

/// Has a connect to b, and both send every message of an ordinary transfer.
fn record_transfers(a: &Node<'_>, b: &Node<'_>) -> Result<Vec<Message>> {
    use Kind::*;

    let mix = [Op::Put, Op::Get]
        .map(|op| [1024, 5000, 12_000, BY_RDMA].map(|n| Transfer::new(op, n).repeat(4, 2)));
    let seen = a.guest.record(|| {
        a.without_errors(b, || a.ping(b))?;
        a.exchange(b, mix.as_flattened())
    })?;
    for node in [a, b] {
        for kind in [Immediate, PutReq, PutAck, PutDone, GetReq, GetDone] {
            let sent = seen
                .iter()
                .any(|m| m.from == node.guest.address && m.kind == kind);
            ensure!(sent, "{} sent no {kind:?}", node.guest.name);
        }
    }
    Ok(seen)
}

/// The C driver only checks: the sums that it sends are wrong for a message with a payload.
fn checksums(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    for node in [a, b] {
        node.up(if node.driver == Driver::Rust {
            "cksum=1"
        } else {
            "cksum=0"
        })?;
    }
    for message in record_transfers(a, b)? {
        let sender = if message.from == a.guest.address {
            a
        } else {
            b
        };
        let expected = sender.driver == Driver::Rust && message.kind != Kind::Reject;
        ensure!(
            message.has_checksum() == expected,
            "wrong checksum field in {message:02x?}"
        );
    }
    Ok(())
}

/// One Rust node acts as a big-endian one. The other asks for more credits than it can get, so
/// that a reject crosses too when it is the one to connect.
fn other_byte_order(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let (swapped, plain) = if b.driver == Driver::Rust {
        (b, a)
    } else {
        (a, b)
    };
    swapped.up("test_swap_bytes=1")?;
    plain.up("peer_credits=16")?;
    let mut seen = record_transfers(a, b)?;

    a.host.stop_traffic()?;
    a.disconnect(b)?;
    b.wait_for_connections(a, 0)?;
    seen.extend(a.guest.record(|| b.ping(a))?);

    for message in seen {
        let expected = message.from == swapped.guest.address;
        ensure!(
            message.is_big_endian() == expected,
            "wrong byte order in {message:02x?}"
        );
    }
    Ok(())
}
