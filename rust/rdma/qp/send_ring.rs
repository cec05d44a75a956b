// SPDX-License-Identifier: GPL-2.0

//! The memory that sends are made from, which is freed in the order in which it was taken.

use super::super::{buffer::Buffer, Direction, Pd};
use crate::support::prelude::*;
use kernel::sync::Arc;

/// Messages start on a cache line.
const ALIGN: u32 = 64;
const PIECE: u32 = super::PIECE as u32;

/// Rounds up to a multiple of `unit`, a power of two.
fn round_up(position: u32, unit: u32) -> u32 {
    position.wrapping_add(unit.wrapping_sub(1)) & unit.wrapping_neg()
}

/// A ring of send buffers. A message spans no more pieces of the buffer than its size demands, and
/// never wraps around.
///
/// # Invariants
///
/// The buffer's size is a power of two. Positions keep counting beyond that size, and are taken
/// modulo it. No request uses the bytes outside `tail..head`, a range no longer than the buffer.
pub(super) struct SendRing {
    pub(super) buffer: Buffer,
    head: u32,
    tail: u32,
}

impl SendRing {
    /// Makes a ring that always has room for `count` messages of `size`, which is `PIECE` at most.
    pub(super) fn new(pd: &Arc<Pd>, count: usize, size: usize) -> Result<Self> {
        let in_piece = PIECE
            .checked_div(round_up(size.try_into()?, ALIGN))
            .filter(|&it| it > 0);
        let pieces = u32::try_from(count)?.div_ceil(in_piece.ok_or(EINVAL)?);
        let size = pieces
            .checked_next_power_of_two()
            .and_then(|it| it.checked_mul(PIECE));
        Ok(Self {
            buffer: Buffer::new(pd, size.ok_or(EINVAL)? as usize, Direction::ToDevice)?,
            head: 0,
            tail: 0,
        })
    }

    /// The positions that a message of `size` would take if it followed `head`.
    #[inline(always)]
    fn place(&self, head: u32, size: usize) -> Option<(u32, u32)> {
        let total = self.buffer.size() as u32;
        let len = (size <= total as usize).then(|| round_up(size as u32, ALIGN))?;
        let mut start = head;
        if (start % PIECE).wrapping_add(len) > PIECE {
            if (start % PIECE).wrapping_add(len) > round_up(len, PIECE) {
                start = round_up(start, PIECE);
            }
            if (start & total.wrapping_sub(1)).wrapping_add(len) > total {
                start = round_up(start, total);
            }
        }
        let end = start.wrapping_add(len);
        (end.wrapping_sub(self.tail) <= total).then_some((start, end))
    }

    pub(super) fn has_room(&self, count: usize, size: usize) -> bool {
        (0..count)
            .try_fold(self.head, |head, _| Some(self.place(head, size)?.1))
            .is_some()
    }

    /// The offset in the buffer for the next `size` bytes, which no request uses, and the position
    /// at which those bytes end.
    #[inline(always)]
    pub(super) fn next(&self, size: usize) -> Option<(usize, u32)> {
        let (start, end) = self.place(self.head, size)?;
        Some((start as usize & self.buffer.size().wrapping_sub(1), end))
    }

    /// Takes the bytes up to an `end` from [`SendRing::next`].
    pub(super) fn take(&mut self, end: u32) {
        self.head = end;
    }

    /// Frees the bytes up to an `end` that was taken, whose requests must have completed.
    pub(super) fn free(&mut self, end: u32) {
        self.tail = end;
        // An empty ring restarts at offset 0, which has the most room and is the likeliest to be in
        // a CPU cache.
        if self.head == end {
            (self.head, self.tail) = (0, 0);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.head == self.tail
    }
}
