// SPDX-License-Identifier: GPL-2.0

//! Message buffers, which stay mapped for as long as they exist.

use super::{Direction, Pd};
use crate::support::{
    bindings::{self, ib_sge},
    memory::{gfp, zeroed},
    prelude::*,
};
use core::ops::Range;
use kernel::sync::Arc;

/// A buffer is mapped in pieces of the smallest page size, so the buffer needs no adjacent pages.
pub(super) const PIECE: usize = 4096;

/// A buffer that the CPU and a device own in turn. The queue that holds the buffer tracks the
/// owner.
///
/// # Invariants
///
/// `addresses` has the mappings of the first pieces of `bytes`, for the domain's device and in
/// `direction`. Once `new` has returned, every piece is mapped.
pub(super) struct Buffer {
    bytes: KVVec<u8>,
    addresses: KVec<u64>,
    direction: Direction,
    needs_sync: bool,
    lkey: u32,
    pd: Arc<Pd>,
}

impl Buffer {
    /// Allocates whole pieces of zeros, with room for `size` bytes.
    pub(super) fn new(pd: &Arc<Pd>, size: usize, direction: Direction) -> Result<Self> {
        let pieces = size.div_ceil(PIECE);
        let mut buffer = Self {
            bytes: zeroed(pieces.checked_mul(PIECE).ok_or(EINVAL)?)?,
            addresses: KVec::with_capacity(pieces, gfp()?)?,
            direction,
            needs_sync: false,
            lkey: pd.dma_key(),
            pd: pd.clone(),
        };
        for piece in buffer.bytes.chunks_exact_mut(PIECE) {
            // SAFETY: The memory comes from `kvmalloc`. Either all of it is in the linear map, or it
            // starts a page, and no piece crosses a page's end. It is unmapped before it is freed.
            let address = unsafe {
                let linear = bindings::helper_linear_address(piece.as_mut_ptr().cast());
                pd.map(linear.cast(), PIECE, direction)
            }?;
            // SAFETY: `address` has just come from `Pd::map`.
            buffer.needs_sync |= unsafe { pd.needs_sync(address) };
            // INVARIANT: The piece has just been mapped, and `addresses` has room for every piece.
            let _ = buffer.addresses.push_within_capacity(address);
        }
        Ok(buffer)
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Calls `visit` with a request's entry for the part of `range` in each piece.
    #[inline(always)]
    pub(super) fn each_sge(&self, range: Range<usize>, mut visit: impl FnMut(ib_sge)) {
        let (mut at, lkey) = (range.start, self.lkey);
        while let Some(address) = self.addresses.get(at / PIECE).filter(|_| at < range.end) {
            let len = range
                .end
                .wrapping_sub(at)
                .min(PIECE.wrapping_sub(at % PIECE));
            visit(ib_sge {
                addr: address.wrapping_add((at % PIECE) as u64),
                length: len as u32,
                lkey,
            });
            at = at.wrapping_add(len);
        }
    }

    /// Hands a `range` that the device has written to the CPU or, with `for_device`, hands a range
    /// that the CPU has used to the device.
    ///
    /// # Safety
    ///
    /// No request that uses the range may be outstanding.
    #[inline(always)]
    pub(super) unsafe fn sync(&mut self, range: Range<usize>, for_device: bool) {
        if self.needs_sync {
            // SAFETY: The caller guarantees that no outstanding request uses the range.
            unsafe { self.sync_pieces(range, for_device) };
        }
    }

    /// # Safety
    ///
    /// As for [`Buffer::sync`].
    #[inline(never)]
    unsafe fn sync_pieces(&self, range: Range<usize>, for_device: bool) {
        let sync = if for_device {
            Pd::sync_for_device
        } else {
            Pd::sync_for_cpu
        };
        self.each_sge(range, |sge| {
            // SAFETY: The entry lies in one mapping, and the caller guarantees that it is not in use.
            unsafe { sync(&self.pd, sge.addr, sge.length as usize, self.direction) }
        });
    }

    /// The first `len` bytes.
    ///
    /// # Safety
    ///
    /// The CPU must own all of the buffer.
    pub(super) unsafe fn get(&self, len: usize) -> Option<&[u8]> {
        self.bytes.get(..len)
    }

    /// Part of a buffer that the device only reads.
    ///
    /// # Safety
    ///
    /// No request that uses the range may be outstanding.
    pub(super) unsafe fn get_mut(&mut self, range: Range<usize>) -> Option<&mut [u8]> {
        let len = range
            .end
            .checked_sub(range.start)
            .filter(|_| range.end <= self.size())?;
        // SAFETY: The range is within the vector, and the caller guarantees that it is not in use.
        Some(unsafe {
            core::slice::from_raw_parts_mut(self.bytes.as_mut_ptr().add(range.start), len)
        })
    }

    /// Leaves the memory and its mapping to a device that may still use them.
    pub(super) fn leak(&mut self) {
        core::mem::forget(core::mem::replace(&mut self.bytes, KVVec::new()));
        self.addresses.clear();
    }

    /// Unmaps the buffer, and gives its contents.
    ///
    /// # Safety
    ///
    /// No request that uses the buffer may be outstanding.
    pub(super) unsafe fn take_bytes(&mut self) -> KVVec<u8> {
        while let Some(address) = self.addresses.pop() {
            // SAFETY: By the invariants `address` is a piece's mapping for this device and
            // direction. The caller guarantees that no request uses the buffer.
            unsafe { self.pd.unmap(address, PIECE, self.direction) };
        }
        core::mem::replace(&mut self.bytes, KVVec::new())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: A queue leaks the buffers that the device may still use, so no request uses these
        // bytes.
        unsafe { self.take_bytes() };
    }
}
