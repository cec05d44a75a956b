// SPDX-License-Identifier: GPL-2.0

//! Mapping somebody's pages for a device.

use super::Domain;
use crate::support::{bindings, errno::EMSGSIZE, pages::Pages};
use core::ptr::NonNull;
use kernel::{
    bindings::{dma_data_direction, scatterlist, sg_table},
    error::to_result,
    prelude::*,
    sync::Arc,
};

/// Which way data moves.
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

struct Mapped {
    /// The entries that were filled. The DMA layer wants this count back.
    entries: c_int,
    direction: Direction,
}

/// A scatter list that can be filled again and again.
///
/// # Invariants
///
/// `table` is an allocated table that this value owns. With `mapped`, its first entries are mapped
/// for the domain's device as that says.
pub(crate) struct ScatterList {
    table: sg_table,
    mapped: Option<Mapped>,
    domain: Arc<Domain>,
}

// SAFETY: The table is plain memory, and any thread may unmap it.
unsafe impl Send for ScatterList {}

impl ScatterList {
    pub(crate) fn new(domain: &Arc<Domain>, entries: u32) -> Result<Self> {
        let mut table = sg_table::default();
        // SAFETY: `table` is valid for writing. The call cleans up after a failure.
        to_result(unsafe {
            kernel::bindings::sg_alloc_table(&mut table, entries, kernel::bindings::GFP_KERNEL)
        })?;
        // INVARIANT: The table is new.
        Ok(Self {
            table,
            mapped: None,
            domain: domain.clone(),
        })
    }

    /// Fills the list from `pages`, and gives the number of entries and the last one.
    fn fill(&mut self, pages: &impl Pages, len: u32) -> Result<(c_int, NonNull<scatterlist>)> {
        let (mut entries, mut last, mut left) = (0u32, None, len);
        for fragment in pages.vector()?.prefix(len).fragments() {
            if entries == self.table.orig_nents {
                return Err(EMSGSIZE.into());
            }
            let entry = last.map_or(self.table.sgl, |last: NonNull<scatterlist>| {
                // SAFETY: `last` is in the table and is not its final entry. An end mark from an
                // earlier use is removed first.
                unsafe {
                    bindings::helper_sg_unmark_end(last.as_ptr());
                    kernel::bindings::sg_next(last.as_ptr())
                }
            });
            // SAFETY: The entry is in the table, and `Pages` vouches for the fragment.
            unsafe {
                bindings::helper_sg_set_page(
                    entry,
                    fragment.page.as_ptr(),
                    fragment.len,
                    fragment.offset,
                )
            };
            entries = entries.wrapping_add(1);
            left = left.wrapping_sub(fragment.len);
            last = NonNull::new(entry);
        }
        let last = last.filter(|_| left == 0).ok_or(EFAULT)?;
        Ok((entries.try_into()?, last))
    }

    /// Maps the first `len` bytes of `pages`, and gives the number of DMA segments.
    fn map(&mut self, pages: &impl Pages, len: u32, direction: Direction) -> Result<u32> {
        let (entries, last) = self.fill(pages, len)?;
        let device = self.domain.device().as_raw();
        // SAFETY: The device is valid, and so are the first `entries` entries, up to `last`.
        let segments = unsafe {
            bindings::helper_sg_mark_end(last.as_ptr());
            bindings::helper_ib_dma_map_sg(device, self.table.sgl, entries, direction.raw())
        };
        if segments <= 0 {
            return Err(ENOMEM);
        }
        // INVARIANT: They have just been mapped.
        self.mapped = Some(Mapped { entries, direction });
        Ok(segments.unsigned_abs())
    }

    fn unmap(&mut self) {
        if let Some(Mapped { entries, direction }) = self.mapped.take() {
            let device = self.domain.device().as_raw();
            // SAFETY: This is the mapping of the invariants. A queue pair keeps or leaks a
            // `Mapping` for as long as the device may use it.
            unsafe {
                bindings::helper_ib_dma_unmap_sg(device, self.table.sgl, entries, direction.raw())
            };
        }
    }
}

impl Drop for ScatterList {
    fn drop(&mut self) {
        self.unmap();
        // SAFETY: The table is ours.
        unsafe { kernel::bindings::sg_free_table(&mut self.table) };
    }
}

/// The owner of some pages, together with their mapping.
///
/// # Invariants
///
/// `list` maps the first `len` bytes of `pages` in `segments` DMA segments.
pub(crate) struct Mapping<P> {
    // Dropped in this order.
    list: ScatterList,
    pages: P,
    len: u32,
    segments: u32,
    /// Where [`Mapping::gather`] goes on.
    segment: *mut scatterlist,
    segments_left: u32,
    consumed: u32,
}

// SAFETY: `segment` points into `list`, which is `Send`.
unsafe impl<P: Send> Send for Mapping<P> {}

impl<P: Pages> Mapping<P> {
    /// Maps the first `len` bytes of `pages`, which must be at least one.
    pub(crate) fn new(
        mut list: ScatterList,
        pages: P,
        len: u32,
        direction: Direction,
    ) -> Result<Self, (Error, P, ScatterList)> {
        match list.map(&pages, len, direction) {
            // INVARIANT: `map` has checked the length.
            Ok(segments) => Ok(Self {
                segment: list.table.sgl,
                segments_left: segments,
                consumed: 0,
                list,
                pages,
                len,
                segments,
            }),
            Err(error) => Err((error, pages, list)),
        }
    }
}

impl<P> Mapping<P> {
    /// The number of DMA segments, which may be less than the number of fragments.
    pub(crate) fn segments(&self) -> u32 {
        self.segments
    }

    pub(crate) fn unmap(mut self) -> (P, ScatterList) {
        self.list.unmap();
        (self.pages, self.list)
    }

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    pub(super) fn domain(&self) -> &Arc<Domain> {
        &self.list.domain
    }

    pub(super) fn direction(&self) -> Option<Direction> {
        self.list.mapped.as_ref().map(|mapped| mapped.direction)
    }

    pub(super) fn first_segment(&self) -> *mut scatterlist {
        self.list.table.sgl
    }

    /// The DMA address and length of the next bytes, at most `most`, that lie in one segment.
    pub(super) fn gather(&mut self, most: u32) -> Option<(u64, u32)> {
        if self.segments_left == 0 || most == 0 {
            return None;
        }
        // SAFETY: `segment` is one of the mapped segments, since some are left.
        let (address, len) = unsafe {
            (
                kernel::bindings::sg_dma_address(self.segment),
                kernel::bindings::sg_dma_len(self.segment),
            )
        };
        let start = address.wrapping_add(self.consumed.into());
        let taken = len.saturating_sub(self.consumed).min(most);
        self.consumed = self.consumed.wrapping_add(taken);
        if self.consumed >= len {
            self.consumed = 0;
            self.segments_left = self.segments_left.wrapping_sub(1);
            if self.segments_left > 0 {
                // SAFETY: Another mapped segment follows this one.
                self.segment = unsafe { kernel::bindings::sg_next(self.segment) };
            }
        }
        Some((start, taken))
    }
}
