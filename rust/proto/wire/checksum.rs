// SPDX-License-Identifier: GPL-2.0

//! The optional checksum of a message.

use super::{fields::Writer, Order};
use core::ops::Range;

const FIELD: Range<usize> = 12..16;

fn sum(message: &[u8], widen: impl Fn(u8) -> u32) -> u32 {
    let total = message.iter().enumerate().fold(0u32, |total, (at, &byte)| {
        let term = if FIELD.contains(&at) { 0 } else { widen(byte) };
        total.rotate_left(1).wrapping_add(term)
    });
    // Zero means that there is no checksum.
    total.max(1)
}

/// Whether `claimed` is the checksum of `message`.
///
/// The C driver adds up `char`s, which x86 kernels before 6.2 sign-extend, so both readings pass.
pub(super) fn verify(message: &[u8], claimed: u32) -> bool {
    claimed == sum(message, u32::from) || claimed == sum(message, |byte| byte as i8 as u32)
}

/// Adds a checksum to `message`, which is complete and has no bytes beyond its end.
pub fn seal(message: &mut [u8], order: Order) -> Option<()> {
    let total = sum(message, u32::from);
    Writer::new(message.get_mut(FIELD)?, order).u32(total)
}
