// SPDX-License-Identifier: GPL-2.0

//! The DMA calls.

use super::Pd;
use crate::rdma::verbs;
use crate::support::{fault::Point, prelude::*};
use kernel::bindings::{dma_data_direction, scatterlist};

/// Which way data moves.
///
/// # Examples
///
/// ```
/// fn direction(pages: &impl Pages) -> Direction {
///     match pages.is_writable() {
///         true => Direction::FromDevice,
///         false => Direction::ToDevice,
///     }
/// }
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Direction {
    ToDevice,
    FromDevice,
}

impl Direction {
    pub(super) fn raw(self) -> dma_data_direction {
        match self {
            Self::ToDevice => kernel::bindings::dma_data_direction_DMA_TO_DEVICE,
            Self::FromDevice => kernel::bindings::dma_data_direction_DMA_FROM_DEVICE,
        }
    }
}

impl Pd {
    /// Whether the two sync calls do anything for a mapping.
    ///
    /// # Safety
    ///
    /// `address` must be that of a mapping from [`Pd::map`].
    pub(super) unsafe fn needs_sync(&self, address: u64) -> bool {
        // SAFETY: The device is valid, and the caller guarantees the mapping.
        unsafe { verbs::ib_dma_need_sync(self.port().device().as_raw(), address) }
    }

    /// # Safety
    ///
    /// The `len` bytes at `cpu` must be in the linear map, and stay allocated until unmapped.
    pub(super) unsafe fn map(&self, cpu: *mut u8, len: usize, direction: Direction) -> Result<u64> {
        Point::Verbs.check()?;
        let device = self.port().device().as_raw();
        // SAFETY: The device is valid, and the caller guarantees the memory.
        unsafe {
            let address = verbs::ib_dma_map_single(device, cpu.cast(), len, direction.raw());
            match verbs::ib_dma_mapping_error(device, address) {
                0 => Ok(address),
                _ => Err(ENOMEM),
            }
        }
    }

    /// # Safety
    ///
    /// The arguments must be those of a mapping from [`Pd::map`] that no request uses.
    pub(super) unsafe fn unmap(&self, address: u64, len: usize, direction: Direction) {
        let device = self.port().device().as_raw();
        // SAFETY: The device is valid, and the caller guarantees the mapping.
        unsafe { verbs::ib_dma_unmap_single(device, address, len, direction.raw()) };
    }

    /// # Safety
    ///
    /// The arguments must name part of a mapping from [`Pd::map`] that no request uses.
    pub(super) unsafe fn sync_for_cpu(&self, address: u64, len: usize, direction: Direction) {
        let device = self.port().device().as_raw();
        // SAFETY: The device is valid, and the caller guarantees the mapping.
        unsafe { verbs::ib_dma_sync_single_for_cpu(device, address, len, direction.raw()) };
    }

    /// # Safety
    ///
    /// As for [`Pd::sync_for_cpu`].
    pub(super) unsafe fn sync_for_device(&self, address: u64, len: usize, direction: Direction) {
        let device = self.port().device().as_raw();
        // SAFETY: The device is valid, and the caller guarantees the mapping.
        unsafe { verbs::ib_dma_sync_single_for_device(device, address, len, direction.raw()) };
    }

    /// Gives the number of DMA segments, which is at least 1.
    ///
    /// # Safety
    ///
    /// `list` must have `entries` filled entries, whose pages stay allocated until unmapped.
    pub(super) unsafe fn map_list(
        &self,
        list: *mut scatterlist,
        entries: c_int,
        direction: Direction,
    ) -> Result<u32> {
        Point::Verbs.check()?;
        let device = self.port().device().as_raw();
        // SAFETY: The device is valid, and the caller guarantees the list.
        match unsafe { verbs::ib_dma_map_sg(device, list, entries, direction.raw()) } {
            segments @ 1.. => Ok(segments.unsigned_abs()),
            _ => Err(ENOMEM),
        }
    }

    /// # Safety
    ///
    /// The arguments must be those given to [`Pd::map_list`], and no request may use the list.
    pub(super) unsafe fn unmap_list(
        &self,
        list: *mut scatterlist,
        entries: c_int,
        direction: Direction,
    ) {
        let device = self.port().device().as_raw();
        // SAFETY: The device is valid, and the caller guarantees the mapping.
        unsafe { verbs::ib_dma_unmap_sg(device, list, entries, direction.raw()) };
    }
}
