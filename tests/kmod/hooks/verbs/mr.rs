// SPDX-License-Identifier: GPL-2.0

//! Memory regions that run out, map too little or are not destroyed.

use super::{error_pointer, param, real};
use crate::support::{
    atomic::{Atomic, Relaxed},
    bindings::{ib_mr, ib_mr_type, ib_pd},
    fault::Point,
    prelude::*,
};
use kernel::{bindings::scatterlist, error::from_err_ptr};

static COUNT: Atomic<i32> = Atomic::new(0);

pub(crate) unsafe fn ib_alloc_mr(pd: *mut ib_pd, kind: ib_mr_type, entries: u32) -> *mut ib_mr {
    let mr = if (1..=COUNT.fetch_add(1, Relaxed)).contains(&param!(region_limit)) {
        error_pointer(ENOMEM)
    } else {
        // SAFETY: The arguments are the caller's.
        unsafe { real::ib_alloc_mr(pd, kind, entries) }
    };
    if from_err_ptr(mr).is_err() {
        COUNT.add(-1, Relaxed);
    }
    mr
}

pub(crate) unsafe fn ib_dereg_mr(mr: *mut ib_mr) -> c_int {
    COUNT.add(-1, Relaxed);
    // SAFETY: The region is the caller's.
    let status = unsafe { real::ib_dereg_mr(mr) };
    Point::Deregister
        .strikes()
        .map_or(status, |_| EIO.to_errno())
}

pub(crate) unsafe fn ib_map_mr_sg(
    mr: *mut ib_mr,
    list: *mut scatterlist,
    segments: c_int,
    offset: *mut u32,
    page_size: u32,
) -> c_int {
    match segments.wrapping_sub(Point::ShortMap.strikes().is_some().into()) {
        0 => 0,
        // SAFETY: The arguments are the caller's, with no more segments.
        segments => unsafe { real::ib_map_mr_sg(mr, list, segments, offset, page_size) },
    }
}
