// SPDX-License-Identifier: GPL-2.0

//! The optional checksum of a message.

use super::{fields::Writer, Order};
use core::ops::Range;

const FIELD: Range<usize> = 12..16;

/// The signedness of the `char`s that the C driver adds up. They are signed in x86 kernels before
/// 6.2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signedness {
    /// A byte is sign-extended.
    Signed,
    /// A byte is zero-extended.
    Unsigned,
}

fn sum(message: &[u8], signedness: Signedness) -> u32 {
    let total = message.iter().enumerate().fold(0u32, |total, (at, &byte)| {
        let term = match signedness {
            _ if FIELD.contains(&at) => 0,
            Signedness::Signed => byte as i8 as u32,
            Signedness::Unsigned => u32::from(byte),
        };
        total.rotate_left(1).wrapping_add(term)
    });
    // Zero means that there is no checksum.
    total.max(1)
}

/// Whether `claimed` is the checksum of `message`, with either signedness.
pub(super) fn verify(message: &[u8], claimed: u32) -> bool {
    claimed == sum(message, Signedness::Unsigned) || claimed == sum(message, Signedness::Signed)
}

/// Adds a checksum to `message`, which is complete and has no bytes beyond its end.
pub fn seal(message: &mut [u8], order: Order, signedness: Signedness) -> Option<()> {
    let total = sum(message, signedness);
    Writer::new(message.get_mut(FIELD)?, order).u32(total)
}
