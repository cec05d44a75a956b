// SPDX-License-Identifier: GPL-2.0

//! The memory that sends are made from, which is freed in the order in which it was taken.

use super::super::{
    buffer::{Buffer, PIECE},
    Direction, Pd,
};
use crate::support::prelude::*;
use core::ops::Range;
use kernel::sync::Arc;

/// Messages start on a cache line.
const ALIGN: usize = 64;

/// Rounds up to a multiple of `unit`, a power of two.
fn round_up(position: usize, unit: usize) -> usize {
    position.wrapping_add(position.wrapping_neg() & unit.wrapping_sub(1))
}

/// A message lies in no more pieces than its size demands, and never wraps around.
///
/// # Invariants
///
/// The buffer's size is a power of two. Positions count on beyond it. No request uses the bytes
/// outside `tail..head`, which is no longer than the buffer.
pub(super) struct SendRing {
    pub(super) buffer: Buffer,
    head: usize,
    tail: usize,
}

impl SendRing {
    /// Makes one that always has room for `count` messages of `size`, which is a piece at most.
    pub(super) fn new(pd: &Arc<Pd>, count: usize, size: usize) -> Result<Self> {
        let in_piece = PIECE
            .checked_div(round_up(size, ALIGN))
            .filter(|&it| it > 0);
        let pieces = count
            .div_ceil(in_piece.ok_or(EINVAL)?)
            .checked_next_power_of_two();
        let size = pieces.and_then(|it| it.checked_mul(PIECE)).ok_or(EINVAL)?;
        Ok(Self {
            buffer: Buffer::new(pd, size, Direction::ToDevice)?,
            head: 0,
            tail: 0,
        })
    }

    /// The position at which a message of `size` would end if it followed `head`.
    fn end(&self, head: usize, size: usize) -> Option<usize> {
        let (len, total) = (round_up(size, ALIGN), self.buffer.size());
        let mut start = head;
        if (start % PIECE).saturating_add(len) > round_up(len, PIECE) {
            start = round_up(start, PIECE);
        }
        if (start & total.wrapping_sub(1)).saturating_add(len) > total {
            start = round_up(start, total);
        }
        let end = start.wrapping_add(len);
        (size <= total && end.wrapping_sub(self.tail) <= total).then_some(end)
    }

    pub(super) fn has_room(&self, count: usize, size: usize) -> bool {
        (0..count)
            .try_fold(self.head, |head, _| self.end(head, size))
            .is_some()
    }

    /// Where in the buffer the next `size` bytes go, which no request uses, and their end.
    pub(super) fn next(&self, size: usize) -> Option<(Range<usize>, usize)> {
        let end = self.end(self.head, size)?;
        let start = end.wrapping_sub(round_up(size, ALIGN)) & self.buffer.size().wrapping_sub(1);
        Some((start..start.wrapping_add(size), end))
    }

    /// Takes the bytes up to an `end` from [`SendRing::next`].
    pub(super) fn take(&mut self, end: usize) {
        self.head = end;
    }

    /// Frees the bytes up to an `end` that was taken, whose requests must have completed.
    pub(super) fn free(&mut self, end: usize) {
        self.tail = end;
        // The start has the most room, and is the likeliest to be in a cache.
        if self.head == end {
            (self.head, self.tail) = (0, 0);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.head == self.tail
    }
}
