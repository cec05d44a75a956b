// SPDX-License-Identifier: GPL-2.0

//! The DMA calls, which go to the [`Checker`] under `test_dma`.

use super::{super::Direction, error_pointer, param, real, shadow::Checker, state};
use crate::support::{
    bindings::{self, ib_device, ib_pd},
    prelude::*,
};
use kernel::bindings::{dma_data_direction, scatterlist};

/// What [`ib_dma_map_single`] fails with.
const NO_ADDRESS: u64 = u64::MAX;

pub(super) fn checker() -> Option<&'static Checker> {
    state().checker.as_deref()
}

fn known(raw: dma_data_direction) -> Direction {
    if raw == Direction::ToDevice.raw() {
        Direction::ToDevice
    } else {
        Direction::FromDevice
    }
}

pub(crate) unsafe fn ib_alloc_pd(device: *mut ib_device) -> *mut ib_pd {
    // SAFETY: The device is the caller's.
    unsafe {
        // Only a software provider can follow the checker's addresses.
        if checker().is_some() && !real::ib_dma_device(device).is_null() {
            return error_pointer(EINVAL);
        }
        real::ib_alloc_pd(device)
    }
}

pub(crate) unsafe fn ib_dma_device(device: *mut ib_device) -> *mut bindings::device {
    let stands_in = param!(dma_device) != 0;
    // SAFETY: The device is the caller's.
    unsafe {
        match real::ib_dma_device(device) {
            none if none.is_null() && stands_in => bindings::ko2iblnd_test_class_device(device),
            real => real,
        }
    }
}

/// Defines DMA calls, each with what the checker does in its place.
macro_rules! checked {
    ($($verb:ident($($argument:ident: $type:ty),+) $(-> $result:ty)? = |$checker:pat_param| $instead:expr;)+) => {$(
        pub(crate) unsafe fn $verb(device: *mut ib_device, $($argument: $type),+) $(-> $result)? {
            // SAFETY: The arguments are the caller's, and the checker's contracts are the verbs'.
            unsafe {
                match checker() {
                    Some($checker) => $instead,
                    None => real::$verb(device, $($argument),+),
                }
            }
        }
    )+};
}

checked! {
    ib_dma_map_single(cpu: *mut c_void, len: usize, way: dma_data_direction) -> u64 =
        |checker| checker.map(cpu.cast(), len, known(way)).unwrap_or(NO_ADDRESS);
    ib_dma_mapping_error(address: u64) -> c_int = |_| (address == NO_ADDRESS).into();
    ib_dma_unmap_single(address: u64, len: usize, way: dma_data_direction) =
        |checker| checker.unmap(address, len, known(way));
    ib_dma_sync_single_for_cpu(address: u64, len: usize, way: dma_data_direction) =
        |checker| checker.sync_for_cpu(address, len, known(way));
    ib_dma_sync_single_for_device(address: u64, len: usize, way: dma_data_direction) =
        |checker| checker.sync_for_device(address, len, known(way));
    ib_dma_map_sg(list: *mut scatterlist, entries: c_int, way: dma_data_direction) -> c_int =
        |checker| checker.map_list(list, entries, known(way)).unwrap_or(0) as c_int;
    ib_dma_unmap_sg(list: *mut scatterlist, entries: c_int, way: dma_data_direction) =
        |checker| checker.unmap_list(list, entries, known(way));
}
