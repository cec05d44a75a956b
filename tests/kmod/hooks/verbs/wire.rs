// SPDX-License-Identifier: GPL-2.0

//! Rewrites the driver's messages as other peers send them. Checksums are dropped.
//!
//! `test_swap_bytes` gives the other byte order. `test_fmr_fragments` describes a sink from the start
//! of its first page on and in several fragments, as under the FMR verbs.

#[path = "sink.rs"]
mod sink;

use super::param;
use crate::{
    proto::wire::{
        self, Body, Descriptor, Order, Reject, RemoteBuffer, LONG_MESSAGE_SIZE, MAX_FRAGMENTS,
    },
    support::prelude::*,
};
use kernel::page::PAGE_SIZE;

/// More than any test has messages under way.
const BUFFERS: usize = 512;
const FRAGMENT_SIZE: usize = 12;

pub(super) fn is_on() -> bool {
    param!(swap_bytes) != 0 || param!(fmr_fragments) != 0
}

/// The address that a peer is given for a sink.
pub(super) fn sink_address(address: u64) -> u64 {
    match param!(fmr_fragments) {
        0 => address,
        _ => address & (PAGE_SIZE as u64).wrapping_sub(1),
    }
}

/// Buffers for rewritten messages, which are used in turn. The last is for joining a message's parts.
pub(super) struct Buffers {
    all: KVec<KVec<u8>>,
    turn: usize,
}

impl Buffers {
    pub(super) fn new() -> Result<Self> {
        let mut all = KVec::new();
        for _ in (0..BUFFERS).filter(|_| is_on()) {
            all.push(
                KVec::from_elem(0, LONG_MESSAGE_SIZE, GFP_KERNEL)?,
                GFP_KERNEL,
            )?;
        }
        Ok(Self { all, turn: 0 })
    }

    /// Takes the parts of a message.
    pub(super) fn rewritten<'a>(&mut self, parts: impl Iterator<Item = &'a [u8]>) -> Option<&[u8]> {
        let (whole, buffers) = self.all.split_last_mut()?;
        let copied = parts
            .flatten()
            .zip(whole.iter_mut())
            .map(|(from, to)| *to = *from);
        let size = copied.count();
        self.turn = self.turn.wrapping_add(1) % (BUFFERS - 1);
        let buffer = buffers.get_mut(self.turn)?;
        let len = rewrite(whole.get(..size)?, buffer)?;
        buffer.get(..len)
    }
}

/// Writes what the peer is to get for a message or a reject, and gives its length.
pub(super) fn rewrite(message: &[u8], out: &mut [u8]) -> Option<usize> {
    let order = match param!(swap_bytes) {
        0 => is_on().then_some(Order::Native)?,
        _ => Order::Swapped,
    };
    if message.len() == Reject::SIZE {
        Reject::decode(message)?.encode(out.first_chunk_mut()?, order)?;
        return Some(Reject::SIZE);
    }

    let decoded = wire::decode(message).ok()?;
    let remote = |sink: Descriptor| {
        let whole = sink.fragment(message, 0)?;
        let address = sink_address(whole.address);
        Some(RemoteBuffer { address, ..whole })
    };
    let body = sink::map_sink(decoded.body, remote)?;
    // It keeps its payload, and a CONNACK its trailer.
    out.get_mut(..message.len())?
        .iter_mut()
        .zip(message)
        .for_each(|(to, from)| *to = *from);
    wire::encode(out, order, &decoded.envelope, &body)?;
    match body {
        Body::PutAck { target: sink, .. } | Body::GetReq(_, _, sink) if order == Order::Native => {
            split(out, message.len(), sink)
        }
        _ => Some(message.len()),
    }
}

/// Spreads the one fragment that ends a message of `len` over several, and gives the new length.
fn split(out: &mut [u8], len: usize, sink: RemoteBuffer) -> Option<usize> {
    let fragments = param!(fmr_fragments)
        .min(MAX_FRAGMENTS.into())
        .min(sink.len);
    let mut put = |at: usize, bytes: &[u8]| {
        out.get_mut(at..at.checked_add(bytes.len())?)
            .map(|field| field.copy_from_slice(bytes))
    };
    let mut at = len.checked_sub(FRAGMENT_SIZE)?;
    put(at.checked_sub(4)?, &fragments.to_ne_bytes())?;
    let (mut address, mut left) = (sink.address, sink.len);
    for remaining in (1..=fragments).rev() {
        let len = left.div_ceil(remaining);
        put(at, &len.to_ne_bytes())?;
        put(at.checked_add(4)?, &address.to_ne_bytes())?;
        (address, left) = (address.wrapping_add(len.into()), left.wrapping_sub(len));
        at = at.checked_add(FRAGMENT_SIZE)?;
    }
    put(8, &u32::try_from(at).ok()?.to_ne_bytes())?;
    Some(at)
}
