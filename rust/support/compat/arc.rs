// SPDX-License-Identifier: GPL-2.0

//! `Arc::as_ptr`.

use kernel::sync::Arc;

pub(crate) trait ArcExt<T> {
    fn as_ptr(this: &Self) -> *const T;
}

impl<T> ArcExt<T> for Arc<T> {
    fn as_ptr(this: &Self) -> *const T {
        // SAFETY: The copy is forgotten at once, so the count stays right.
        unsafe { core::ptr::read(this) }.into_raw()
    }
}
