// SPDX-License-Identifier: GPL-2.0

//! Access to pages that are lent to the driver.

use core::{ops::Range, slice};

use kernel::{bindings, page::PAGE_SIZE, types::Opaque};

use crate::memory::Page;

/// Eight bytes of a mapped page, read and written as a little-endian number.
///
/// Accesses are volatile, because a faulty driver may let a device write here at any time.
#[repr(transparent)]
pub(crate) struct Word(Opaque<u64>);

impl Word {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        // SAFETY: The pointer comes from a reference, any bits are a `u64`, and `Word` is not
        // `Sync`.
        u64::from_le(unsafe { self.0.get().read_volatile() })
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        // SAFETY: The pointer comes from a reference to an `Opaque`, and `Word` is not `Sync`.
        unsafe { self.0.get().write_volatile(value.to_le()) }
    }
}

/// Runs `f` on the contents of a page.
pub(crate) fn with_words<R>(page: &mut Page, f: impl FnOnce(&[Word]) -> R) -> R {
    let address = page.address() as *const Word;

    // SAFETY: `address` is page-aligned and has `PAGE_SIZE` bytes. `page` is borrowed exclusively,
    // and a `Word` may hold anything.
    f(unsafe { slice::from_raw_parts(address, PAGE_SIZE / size_of::<Word>()) })
}

/// Tells a page from all others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct PageId(usize);

impl PageId {
    pub(crate) fn of(page: &Page) -> Self {
        Self::from_raw(page.as_ptr())
    }

    pub(crate) fn from_raw(page: *mut bindings::page) -> Self {
        Self(page as usize)
    }
}

/// An entry of a page vector.
#[repr(transparent)]
pub(crate) struct BioVec(bindings::bio_vec);

// SAFETY: The page pointer is only ever handed to the driver, never followed.
unsafe impl Send for BioVec {}

// SAFETY: A `BioVec` is immutable.
unsafe impl Sync for BioVec {}

impl BioVec {
    pub(crate) fn new(page: &Page, bytes: Range<usize>) -> Self {
        Self(bindings::bio_vec {
            bv_page: page.as_ptr(),
            bv_len: bytes.len() as u32,
            bv_offset: bytes.start as u32,
        })
    }
}
