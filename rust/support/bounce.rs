// SPDX-License-Identifier: GPL-2.0

//! Whole pages that stand in for a buffer which a device cannot be given.

use super::{
    bindings,
    memory::{filled, gfp},
    pages::{Foreign, Pages, Vector},
    prelude::*,
};
use kernel::{
    bindings::bio_vec,
    page::{Page, PAGE_SIZE},
};

/// Bounce pages.
///
/// # Invariants
///
/// `entries` describes the whole of each of `pages`, in order.
pub(crate) struct Bounce {
    pages: KVVec<Page>,
    entries: KVVec<bio_vec>,
}

// SAFETY: `entries` only points to `pages`, which are `Send`.
unsafe impl Send for Bounce {}

impl Bounce {
    /// Allocates room for `len` bytes.
    pub(crate) fn new(len: u32) -> Result<KBox<Self>> {
        let count = (len as usize).div_ceil(PAGE_SIZE);
        let pages = filled(count, || Ok(Page::alloc_page(gfp()? | __GFP_ZERO)?))?;
        let mut next = pages.iter();
        let entries = filled(count, || {
            Ok(bio_vec {
                bv_page: next.next().ok_or(EINVAL)?.as_ptr(),
                bv_len: PAGE_SIZE as u32,
                bv_offset: 0,
            })
        })?;
        // INVARIANT: Each entry was made from its page.
        Ok(KBox::new(Self { pages, entries }, gfp()?)?)
    }

    /// Fills `to` from byte `at` on.
    pub(crate) fn read(&self, at: u32, to: &mut [u8]) -> Result {
        View(Vector::new(&self.entries, at, to.len().try_into()?)).read(0, to)
    }

    /// Copies the first `len` bytes to `buffer`.
    pub(crate) fn copy_to(&mut self, buffer: &mut impl Pages, len: u32) -> Result {
        self.each_page(len, |at, page| buffer.write(at, page))
    }

    /// Calls `visit` with the position and the contents of each page of the first `len` bytes.
    fn each_page(&mut self, len: u32, mut visit: impl FnMut(u32, &mut [u8]) -> Result) -> Result {
        let starts = (0..len).step_by(PAGE_SIZE);
        for (page, at) in self.pages.iter().zip(starts) {
            let len = (len.wrapping_sub(at) as usize).min(PAGE_SIZE);
            // SAFETY: The page is ours, and is not in high memory. It has `len` bytes, which were
            // zeroed at allocation. Since `self` is borrowed mutably, no device is using those
            // bytes.
            let bytes = unsafe {
                let address = bindings::helper_page_address(page.as_ptr());
                core::slice::from_raw_parts_mut(address.cast(), len)
            };
            visit(at, bytes)?;
        }
        Ok(())
    }
}

/// Part of a [`Bounce`] that is borrowed.
struct View<'a>(Vector<'a>);

// SAFETY: The pages are whole, and the borrow keeps them allocated and free of references. Nothing
// outside this file can forget a view.
unsafe impl Pages for View<'_> {
    fn vector(&self) -> Vector<'_> {
        self.0
    }

    fn is_writable(&self) -> bool {
        false
    }

    fn foreign(&self) -> Option<&'static Foreign> {
        None
    }
}

/// A buffer as a device sees it: either the buffer's own pages, or bounce pages in their place.
pub(crate) struct Staged<P> {
    buffer: P,
    bounce: Option<(KBox<Bounce>, u32)>,
}

impl<P: Pages> Staged<P> {
    /// Stages `buffer` in `bounce`, if given, which is zeroed so that no earlier use shows through.
    #[inline(always)]
    pub(crate) fn new(buffer: P, bounce: Option<KBox<Bounce>>) -> Self {
        // Bounce pages are used whole, as swiotlb may move part of a page off its boundary.
        let len = (buffer.vector().len() as usize).next_multiple_of(PAGE_SIZE) as u32;
        let bounce = bounce.map(|mut bounce| {
            // Nothing in the closure fails.
            let _ = bounce.each_page(len, |_, page| {
                page.fill(0);
                Ok(())
            });
            (bounce, len)
        });
        Self { buffer, bounce }
    }

    pub(crate) fn into_parts(self) -> (P, Option<KBox<Bounce>>) {
        (self.buffer, self.bounce.map(|(bounce, _)| bounce))
    }
}

// SAFETY: The vector is either `P`'s, or by the invariant of `Bounce` whole pages that this value
// owns and touches only when it is borrowed mutably.
unsafe impl<P: Pages> Pages for Staged<P> {
    fn vector(&self) -> Vector<'_> {
        match &self.bounce {
            Some((bounce, len)) => Vector::new(&bounce.entries, 0, *len),
            None => self.buffer.vector(),
        }
    }

    fn is_writable(&self) -> bool {
        self.buffer.is_writable()
    }

    fn foreign(&self) -> Option<&'static Foreign> {
        self.buffer.foreign().filter(|_| self.bounce.is_none())
    }
}
