// SPDX-License-Identifier: GPL-2.0

//! The one source of allocation flags, so that a test can fail every allocation.

use super::{fault::Point, prelude::*};
use kernel::alloc::{AllocError, Flags};

/// The flags for one allocation, which may sleep. Only a fault point makes this fail.
#[track_caller]
pub(crate) fn gfp() -> Result<Flags, AllocError> {
    Point::SlowAlloc.delay();
    Point::Alloc
        .strikes()
        .map_or(Ok(GFP_KERNEL), |_| Err(AllocError))
}

/// Like `gfp`, but gives the flags in the form that a C function takes.
#[track_caller]
pub(crate) fn raw_gfp() -> Result<kernel::bindings::gfp_t, AllocError> {
    gfp().map(|_| kernel::bindings::GFP_KERNEL)
}

/// Makes a vector of `len` elements. One that exceeds a page needs no adjacent pages.
#[track_caller]
pub(crate) fn filled<T>(len: usize, mut make: impl FnMut() -> Result<T>) -> Result<KVVec<T>> {
    let mut vec = KVVec::with_capacity(len, gfp()?)?;
    for _ in 0..len {
        vec.push_within_capacity(make()?).map_err(|_| ENOSPC)?;
    }
    Ok(vec)
}

/// Makes a vector of `len` zeros. A kernel with `init_on_alloc` then clears it only once.
#[track_caller]
pub(crate) fn zeroed(len: usize) -> Result<KVVec<u8>> {
    let (start, _, room) = KVVec::with_capacity(len, gfp()? | __GFP_ZERO)?.into_raw_parts();
    // SAFETY: The parts are a vector's, with room for `len` bytes that the allocator has initialized.
    Ok(unsafe { KVVec::from_raw_parts(start, len, room) })
}
