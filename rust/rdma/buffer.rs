// SPDX-License-Identifier: GPL-2.0

//! Message buffers, which stay mapped for as long as they exist.

use super::{Direction, Pd};
use crate::support::{bindings, memory::gfp, prelude::*};
use core::num::NonZeroU32;
use kernel::sync::Arc;

/// A buffer that the CPU and a device take turns with. Its queue knows whose turn it is.
///
/// # Invariants
///
/// All `size` of `bytes` are mapped at `address` for the domain's device, in `direction`. The size
/// is 0 only once both have been leaked.
pub(super) struct Buffer {
    bytes: KVec<u8>,
    size: u32,
    address: u64,
    direction: Direction,
    pd: Arc<Pd>,
}

impl Buffer {
    /// Allocates a buffer of zeros, with which it is the CPU's turn.
    pub(super) fn new(pd: &Arc<Pd>, size: NonZeroU32, direction: Direction) -> Result<Self> {
        let (short, size) = (size.get(), size.get() as usize);
        let mut bytes = KVec::from_elem(0, size, gfp()?)?;
        // SAFETY: The memory is not empty, so it comes from `kmalloc`. It is unmapped before it is freed.
        let address = unsafe { pd.map(bytes.as_mut_ptr(), size, direction) }?;
        // INVARIANT: It has just been mapped.
        let mut buffer = Self {
            bytes,
            size: short,
            address,
            direction,
            pd: pd.clone(),
        };
        // SAFETY: No request knows the buffer yet.
        unsafe { buffer.take_from_device(size) };
        Ok(buffer)
    }

    pub(super) fn size(&self) -> usize {
        self.size as usize
    }

    /// Makes it the CPU's turn with the first `len` bytes.
    ///
    /// # Safety
    ///
    /// No request that uses the buffer may be outstanding.
    pub(super) unsafe fn take_from_device(&mut self, len: usize) {
        let len = len.min(self.size());
        // A peer can send an empty message, and `DMA_API_DEBUG` warns of an empty range.
        if len > 0 {
            // SAFETY: The range starts the mapping, and the caller guarantees that it is not in use.
            unsafe { self.pd.sync_for_cpu(self.address, len, self.direction) };
        }
    }

    /// Makes it the device's turn with the first `len` bytes, and describes them for a request.
    ///
    /// # Safety
    ///
    /// No request that uses the buffer may be outstanding.
    pub(super) unsafe fn give_to_device(&mut self, len: usize) -> bindings::ib_sge {
        let len = len.min(self.size());
        // SAFETY: The range starts the mapping, and the caller guarantees that it is not in use.
        unsafe { self.pd.sync_for_device(self.address, len, self.direction) };
        bindings::ib_sge {
            addr: self.address,
            length: len as u32,
            lkey: self.pd.dma_key(),
        }
    }

    /// Describes the first `len` bytes for an inline send, which the CPU copies when it is posted.
    pub(super) fn inline(&self, len: usize) -> bindings::ib_sge {
        bindings::ib_sge {
            addr: self.bytes.as_ptr() as u64,
            length: len.min(self.size()) as u32,
            lkey: self.pd.dma_key(),
        }
    }

    /// The contents.
    ///
    /// # Safety
    ///
    /// It must be the CPU's turn.
    pub(super) unsafe fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The contents.
    ///
    /// # Safety
    ///
    /// It must be the CPU's turn.
    pub(super) unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    /// Leaves the memory and its mapping to a device that may still use them.
    pub(super) fn leak(&mut self) {
        core::mem::forget(core::mem::take(&mut self.bytes));
        self.size = 0;
    }

    /// Unmaps the buffer, and gives its contents.
    ///
    /// # Safety
    ///
    /// No request that uses the buffer may be outstanding.
    pub(super) unsafe fn into_bytes(mut self) -> KVec<u8> {
        // The memory stays where it is, and outlives the mapping, which ends with `self`.
        core::mem::take(&mut self.bytes)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.size > 0 {
            // SAFETY: This is the mapping of the invariants. A queue leaks the buffers that the
            // device may have.
            unsafe { self.pd.unmap(self.address, self.size(), self.direction) };
        }
    }
}
