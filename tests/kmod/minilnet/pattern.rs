// SPDX-License-Identifier: GPL-2.0

//! Writes and checks the contents of buffers, a word at a time.

use core::ops::Range;

use crate::page::Word;

/// What every byte holds that no transfer should write.
const GUARD: u64 = 0xa5a5_a5a5_a5a5_a5a5;

/// What the decoys of GPU memory hold.
const POISON: u64 = 0xdede_dede_dede_dede;

/// An odd number with well-mixed bits: 2^64 divided by the golden ratio.
const STEP: u64 = 0x9e37_79b9_7f4a_7c15;

/// What a range of bytes holds.
#[derive(Clone, Copy)]
pub(crate) enum Content {
    Guard,
    Poison,
    /// The payload that `seed` stands for, from byte `position` on.
    Payload {
        seed: u64,
        position: usize,
    },
}

/// Yields a payload eight bytes at a time, starting at any byte.
struct Stream {
    counter: u64,
    shift: u32,
}

impl Stream {
    fn new(seed: u64, position: usize) -> Self {
        Self {
            counter: seed.wrapping_add(STEP.wrapping_mul(position as u64 / 8)),
            shift: (position % 8) as u32 * 8,
        }
    }

    #[inline]
    fn word(&self) -> u64 {
        self.counter ^ (self.counter >> 29)
    }

    #[inline]
    fn advance(&mut self) -> u64 {
        let low = self.word().wrapping_shr(self.shift);
        self.counter = self.counter.wrapping_add(STEP);
        // In two steps, because the whole shift may be 64.
        low | (self.word() << 1).wrapping_shl(!self.shift)
    }
}

/// Calls `visit` with each word that `bytes` touches, its value, and a mask of the bytes in range.
#[inline(always)]
fn walk(
    page: &[Word],
    bytes: Range<usize>,
    mut value: impl FnMut() -> u64,
    mut visit: impl FnMut(&Word, u64, u64),
) {
    if bytes.is_empty() {
        return;
    }

    let last = bytes.end - 1;
    let head = u64::MAX << (bytes.start % 8 * 8);
    let tail = u64::MAX >> ((7 - last % 8) * 8);
    match page.get(bytes.start / 8..=last / 8).unwrap_or_default() {
        [] => {}
        [only] => visit(only, value(), head & tail),
        [first, middle @ .., last] => {
            visit(first, value(), head);
            for word in middle {
                visit(word, value(), u64::MAX);
            }
            visit(last, value(), tail);
        }
    }
}

impl Content {
    #[inline(always)]
    fn walk(self, page: &[Word], bytes: Range<usize>, visit: impl FnMut(&Word, u64, u64)) {
        match self {
            Self::Guard => walk(page, bytes, || GUARD, visit),
            Self::Poison => walk(page, bytes, || POISON, visit),
            Self::Payload { seed, position } => {
                // The stream has a spare word in front, as the first word may begin before `bytes`.
                let mut stream = Stream::new(seed, position + 8 - bytes.start % 8);
                walk(page, bytes, || stream.advance(), visit);
            }
        }
    }

    pub(crate) fn write(self, page: &[Word], bytes: Range<usize>) {
        self.walk(page, bytes, |word, value, mask| match mask {
            u64::MAX => word.set(value),
            _ => word.set((word.get() & !mask) | (value & mask)),
        });
    }

    /// Counts the bytes that hold something else.
    pub(crate) fn count_wrong(self, page: &[Word], bytes: Range<usize>) -> usize {
        let mut wrong = 0;
        self.walk(page, bytes, |word, value, mask| {
            let difference = (word.get() ^ value) & mask;
            if difference != 0 {
                wrong += difference.to_le_bytes().iter().filter(|&&b| b != 0).count();
            }
        });
        wrong
    }
}

/// Derives the seed of one transfer from its command's.
pub(crate) fn nth_seed(seed: u64, index: u32) -> u64 {
    let mixed = (seed ^ (u64::from(index) << 32)).wrapping_mul(STEP);
    (mixed ^ (mixed >> 32)).wrapping_mul(STEP)
}
