// SPDX-License-Identifier: GPL-2.0

//! Access to a scatter list that the driver lends.

use kernel::{bindings::scatterlist, page::PAGE_SIZE};

use crate::{
    bindings::{minilnet_sg_next, minilnet_sg_page, minilnet_sg_set_dma},
    compat::prelude::*,
    page::PageId,
};

/// # Invariants
///
/// `first` starts a list that is this value's alone, and has `entries` entries or ends sooner.
pub(crate) struct ScatterList {
    first: *mut scatterlist,
    entries: usize,
}

impl ScatterList {
    /// # Safety
    ///
    /// The arguments must be fit for `dma_map_sg()` for as long as the result exists.
    pub(crate) unsafe fn new(first: *mut scatterlist, entries: c_int) -> Self {
        // INVARIANT: By the safety requirements.
        Self {
            first,
            entries: entries.try_into().unwrap_or(0),
        }
    }

    /// Differs from that of any other list that exists.
    pub(crate) fn id(&self) -> usize {
        self.first as usize
    }

    pub(crate) fn entries(&mut self) -> impl Iterator<Item = Entry<'_>> {
        let mut next = self.first;
        (0..self.entries).rev().map_while(move |left| {
            let entry = next;
            if left > 0 && !entry.is_null() {
                // SAFETY: By the invariant, `entry` is followed by another or marks the end.
                next = unsafe { minilnet_sg_next(entry) };
            }
            // SAFETY: By the invariant the entry is ours, and each is yielded once for a borrow.
            unsafe { entry.as_mut() }.map(Entry)
        })
    }
}

pub(crate) struct Entry<'a>(&'a mut scatterlist);

impl Entry<'_> {
    pub(crate) fn page(&mut self) -> PageId {
        // SAFETY: The pointer comes from a reference to an entry that is no chain link.
        PageId::from_raw(unsafe { minilnet_sg_page(self.0) })
    }

    /// Maps the entry to the same bytes of the page at `address`, if they lie within a page.
    pub(crate) fn point_into(&mut self, address: u64) -> Option<()> {
        let end = self.0.offset.checked_add(self.0.length)?;
        let address = address + u64::from(self.0.offset);
        // SAFETY: The pointer comes from a reference.
        (end as usize <= PAGE_SIZE).then(|| unsafe { minilnet_sg_set_dma(self.0, address) })
    }
}
