// SPDX-License-Identifier: GPL-2.0

//! How a payload moves: in its message or by RDMA, registered or gathered, and in which pieces.

use super::wire::{Descriptor, RemoteBuffer, MAX_IMMEDIATE, MAX_PAYLOAD};

/// The most fragments that LNet passes for one message, whatever the page size: 256, and one more
/// for an unaligned start.
pub const MAX_VECTOR: u32 = 257;

/// A source is gathered if it takes no more WRITEs than this. Registering a source instead costs
/// three work requests.
const FEW_WRITES: u32 = 4;
/// hfi1 accelerates WRITEs of at least this size, so a source this large is not split into smaller
/// WRITEs.
const LARGE_WRITE: u32 = 256 << 10;

/// The pages that the largest payload fills.
pub fn max_iov(page_shift: u32) -> u32 {
    MAX_PAYLOAD.checked_shr(page_shift).unwrap_or(0).max(1)
}

/// The page shift for regions: the host's if the device has it, else the largest smaller one.
///
/// `supported` has a bit for each of the device's page sizes.
pub fn region_page_shift(host_shift: u32, supported: u64) -> Option<u32> {
    (0..=host_shift.min(63))
        .rev()
        .find(|&shift| supported.wrapping_shr(shift) & 1 == 1)
}

/// The pages that a region should hold: the largest payload at any offset, if the device allows.
pub fn region_pages(page_shift: u32, device_limit: u32) -> u32 {
    max_iov(page_shift).saturating_add(1).min(device_limit)
}

/// How a buffer's fragments lie within their pages, as found by a walk over the fragments.
#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    begun: bool,
    first_offset: u32,
    last_end: u32,
    /// The bitwise OR of every offset at which one fragment ends or the next begins.
    joints: u32,
}

impl Layout {
    /// Notes the next fragment, or several whole pages.
    pub fn add(&mut self, offset: u32, len: u32) {
        match core::mem::replace(&mut self.begun, true) {
            false => self.first_offset = offset,
            true => self.joints |= self.last_end | offset,
        }
        self.last_end = offset.wrapping_add(len);
    }

    /// How many pages an ordinary region needs to cover exactly the fragments, which have `len`
    /// bytes in all. Such a region exists only if all fragments meet on page boundaries.
    pub fn pages(&self, len: u32, page_shift: u32) -> Option<u32> {
        let page_size = 1u32.checked_shl(page_shift)?;
        let end = (self.first_offset.checked_rem(page_size)?).checked_add(len)?;
        let pages = end
            .checked_add(page_size.wrapping_sub(1))?
            .checked_shr(page_shift);
        pages.filter(|_| self.joints.trailing_zeros() >= page_shift)
    }

    /// Whether the buffer begins and ends on page boundaries.
    pub fn is_aligned(&self, page_shift: u32) -> bool {
        (self.first_offset | self.last_end).trailing_zeros() >= page_shift
    }
}

/// Whether a source of `len` bytes in `segments` DMA segments is better registered than gathered.
pub fn worth_registering(len: u32, segments: u32, sges: u32) -> bool {
    let writes = match len / LARGE_WRITE {
        0 => FEW_WRITES,
        large => large.min(FEW_WRITES),
    };
    segments > sges.saturating_mul(writes)
}

/// The exchange that carries an LNet message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// One IMMEDIATE; or an IMMEDIATE_FIRST and what follows it.
    Immediate,
    /// PUT_REQ, PUT_ACK, WRITEs and PUT_DONE.
    Put,
    /// GET_REQ, WRITEs and GET_DONE.
    Get,
    /// SHORT_GET and GET_DATA.
    ShortGet,
}

impl Route {
    /// The type of its first message.
    pub fn name(self) -> &'static str {
        match self {
            Self::Immediate => "IMMEDIATE",
            Self::Put => "PUT_REQ",
            Self::Get => "GET_REQ",
            Self::ShortGet => "SHORT_GET",
        }
    }

    /// Chooses the route for a message whose payload, or whose sink if it is a direct GET, is `len`
    /// bytes. `copyable` says that the CPU may access that buffer. A link with extensions may
    /// choose another route later.
    pub fn choose(direct_get: bool, len: u32, copyable: bool) -> Self {
        let inline = if copyable { MAX_IMMEDIATE } else { 0 };
        match (len <= inline, direct_get) {
            (true, _) => Self::Immediate,
            (false, false) => Self::Put,
            (false, true) => Self::Get,
        }
    }
}

/// Walks a peer's sink while WRITEs fill it.
#[derive(Clone, Copy, Debug)]
pub struct Cursor {
    sink: Descriptor,
    fragment: u16,
    filled: u32,
    left: u32,
}

impl Cursor {
    /// Starts on the first `len` bytes of `sink`.
    pub fn new(sink: Descriptor, len: u32) -> Self {
        Self {
            sink,
            fragment: 0,
            filled: 0,
            left: len,
        }
    }

    /// The range to write next, or [`None`] at the end. `message` is the received message that
    /// holds the descriptor.
    pub fn next(&mut self, message: &[u8]) -> Option<RemoteBuffer> {
        while self.left > 0 {
            let fragment = self.sink.fragment(message, self.fragment)?;
            let len = fragment.len.saturating_sub(self.filled).min(self.left);
            if len > 0 {
                return Some(RemoteBuffer {
                    key: fragment.key,
                    address: fragment.address.checked_add(self.filled.into())?,
                    len,
                });
            }
            self.fragment = self.fragment.checked_add(1)?;
            self.filled = 0;
        }
        None
    }

    /// Notes that the first `len` bytes of the last range were written.
    pub fn advance(&mut self, len: u32) {
        self.filled = self.filled.saturating_add(len);
        self.left = self.left.saturating_sub(len);
    }

    /// Whether every byte has been written.
    pub fn is_done(&self) -> bool {
        self.left == 0
    }
}
