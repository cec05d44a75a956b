// SPDX-License-Identifier: GPL-2.0

//! The size of a connection's queues.

pub use super::tunables::{MAX_DEPTH, MIN_DEPTH};
use super::wire::{Extensions, MAX_PARTS, MESSAGE_SIZE};

/// Send slots that are kept for draining the queue pair.
pub const DRAIN_SLOTS: u32 = 1;

/// Send slots per credit that any work request may use: the preferred number, and the minimum.
const SLOTS_PER_CREDIT: u32 = 3;
const MIN_SLOTS_PER_CREDIT: u32 = 1;

/// What a device allows in one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueLimits {
    /// Work requests in a send or receive queue.
    pub requests: u32,
    /// Scatter/gather entries in a send request.
    pub sges: u32,
    /// Entries in a completion queue.
    pub completions: u32,
}

/// The capacities to ask a device for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueSizes {
    /// The queue depth on the wire.
    pub depth: u16,
    /// Scatter/gather entries in a send request.
    pub sges: u32,
    /// Bytes that a send request may carry itself.
    pub inline: u32,
    slots_per_credit: u32,
}

/// Send slots that only answers, invalidations and NOOPs may use: one for each of the peer's
/// requests, two for NOOPs, and two for a registration with its PUT_ACK.
pub fn reserved_slots(depth: u16) -> u32 {
    u32::from(depth).saturating_add(4)
}

/// The receives that a connection keeps posted.
pub fn receives(depth: u16) -> u16 {
    depth.saturating_mul(2).saturating_add(2)
}

impl QueueSizes {
    /// The largest sizes within `limits`, with at most `depth` and `sges`.
    pub fn fit(depth: u16, sges: u32, limits: &QueueLimits) -> Option<Self> {
        let sges = sges.max(1).min(limits.sges);
        (MIN_DEPTH..=depth.min(MAX_DEPTH))
            .rev()
            .flat_map(|depth| {
                [SLOTS_PER_CREDIT, MIN_SLOTS_PER_CREDIT].map(|slots_per_credit| Self {
                    depth,
                    sges,
                    inline: 0,
                    slots_per_credit,
                })
            })
            .find(|shape| shape.within(limits))
    }

    /// Asks for inline sends too. No device states its limit for them. The limit is low on iWARP,
    /// so there this asks only for room for a NOOP or a DONE, and elsewhere also for a PUT_ACK.
    pub fn with_inline(self, iwarp: bool) -> Self {
        let inline = if iwarp { 64 } else { 96 };
        Self { inline, ..self }
    }

    fn within(&self, limits: &QueueLimits) -> bool {
        self.sges > 0
            && self.send_slots() <= limits.requests
            && u32::from(self.receives()) <= limits.requests
            && self.completions() <= limits.completions
    }

    /// The next shape to try after a device refused this one.
    ///
    /// What the peer cannot see is reduced first. After that, the depth is halved.
    pub fn shrink(self) -> Option<Self> {
        if self.inline > 0 {
            Some(Self { inline: 0, ..self })
        } else if self.slots_per_credit > MIN_SLOTS_PER_CREDIT {
            Some(Self {
                slots_per_credit: MIN_SLOTS_PER_CREDIT,
                ..self
            })
        } else if self.sges > 1 {
            Some(Self { sges: 1, ..self })
        } else {
            (self.depth > MIN_DEPTH).then_some(Self {
                depth: (self.depth / 2).max(MIN_DEPTH),
                ..self
            })
        }
    }

    /// The size of the send queue.
    pub fn send_slots(&self) -> u32 {
        u32::from(self.depth)
            .saturating_mul(self.slots_per_credit)
            .saturating_add(reserved_slots(self.depth))
            .saturating_add(DRAIN_SLOTS)
    }

    /// The size of the buffer that sends with a payload share. It holds an ordinary message for
    /// each credit, and at least all the parts of the longest message.
    pub fn send_bytes(&self, extensions: Extensions) -> usize {
        let chain = extensions.message_size().saturating_mul(MAX_PARTS);
        usize::from(self.depth)
            .saturating_mul(MESSAGE_SIZE)
            .max(chain)
    }

    /// The size of the receive queue.
    pub fn receives(&self) -> u16 {
        receives(self.depth)
    }

    /// The size of the larger completion queue. A flush completes unsignalled requests too.
    pub fn completions(&self) -> u32 {
        self.send_slots().max(self.receives().into())
    }
}
