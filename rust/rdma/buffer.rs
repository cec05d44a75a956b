// SPDX-License-Identifier: GPL-2.0

//! Message buffers, which stay mapped for as long as they exist.

use super::{Direction, Domain};
use crate::support::bindings;
use kernel::{prelude::*, sync::Arc};

/// A buffer that the CPU and a device take turns with. Its queue knows whose turn it is.
///
/// # Invariants
///
/// All of `bytes` is mapped at `address` for the domain's device, in `direction`.
pub(super) struct Buffer {
    bytes: KVec<u8>,
    address: u64,
    direction: Direction,
    domain: Arc<Domain>,
}

impl Buffer {
    /// Allocates a buffer of zeros, which the device has.
    pub(super) fn new(domain: &Arc<Domain>, size: usize, direction: Direction) -> Result<Self> {
        let mut bytes = KVec::from_elem(0, size, GFP_KERNEL)?;
        let device = domain.device().as_raw();
        // SAFETY: The device is valid, and the memory comes from `kmalloc`.
        let address = unsafe {
            let cpu = bytes.as_mut_ptr().cast();
            let address = bindings::helper_ib_dma_map_single(device, cpu, size, direction.raw());
            (bindings::helper_ib_dma_mapping_error(device, address) == 0).then_some(address)
        };
        // INVARIANT: It has just been mapped.
        Ok(Self {
            address: address.ok_or(ENOMEM)?,
            bytes,
            direction,
            domain: domain.clone(),
        })
    }

    pub(super) fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Makes it the CPU's turn with the first `len` bytes.
    ///
    /// # Safety
    ///
    /// No request that uses the buffer may be outstanding.
    pub(super) unsafe fn take_from_device(&mut self, len: usize) {
        let (device, len) = (self.domain.device().as_raw(), len.min(self.size()));
        // SAFETY: The range is part of the mapping, by the invariants.
        unsafe {
            bindings::helper_ib_dma_sync_single_for_cpu(
                device,
                self.address,
                len,
                self.direction.raw(),
            )
        };
    }

    /// Makes it the device's turn with the first `len` bytes, and describes them for a request.
    pub(super) fn give_to_device(&mut self, len: usize) -> bindings::ib_sge {
        let (device, len) = (self.domain.device().as_raw(), len.min(self.size()));
        // SAFETY: The range is part of the mapping, by the invariants.
        unsafe {
            bindings::helper_ib_dma_sync_single_for_device(
                device,
                self.address,
                len,
                self.direction.raw(),
            )
        };
        bindings::ib_sge {
            addr: self.address,
            length: len as u32,
            lkey: self.domain.dma_key(),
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
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let device = self.domain.device().as_raw();
        // SAFETY: This is the mapping of the invariants. A queue leaks the buffers that are posted.
        unsafe {
            bindings::helper_ib_dma_unmap_single(
                device,
                self.address,
                self.size(),
                self.direction.raw(),
            )
        };
    }
}
