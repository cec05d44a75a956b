// SPDX-License-Identifier: GPL-2.0

//! Whole pages.

use crate::{
    alloc::{AllocError, Flags},
    bindings,
};
use core::ptr::NonNull;

/// The base-2 logarithm of [`PAGE_SIZE`].
pub const PAGE_SHIFT: usize = bindings::RUNTIME_PAGE_SHIFT as usize;
/// The bytes in a page.
pub const PAGE_SIZE: usize = 1 << PAGE_SHIFT;

/// A page.
///
/// # Invariants
///
/// It owns the page that it points to.
pub struct Page(NonNull<bindings::page>);

// SAFETY: Any thread may free a page.
unsafe impl Send for Page {}
// SAFETY: A shared reference gives only the address.
unsafe impl Sync for Page {}

impl Page {
    /// Allocates one.
    pub fn alloc_page(flags: Flags) -> Result<Self, AllocError> {
        // SAFETY: Any flags are allowed.
        let page = unsafe { bindings::runtime_alloc_page(flags.0) };
        // INVARIANT: The page is new.
        NonNull::new(page).map(Self).ok_or(AllocError)
    }

    /// Its `struct page`.
    #[inline]
    pub fn as_ptr(&self) -> *mut bindings::page {
        self.0.as_ptr()
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: The page is ours.
        unsafe { bindings::runtime_free_page(self.as_ptr()) };
    }
}
