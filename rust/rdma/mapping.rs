// SPDX-License-Identifier: GPL-2.0

//! Mapping somebody's pages for a device.

use super::{Direction, Pd};
use crate::support::{
    bindings,
    errno::{EMSGSIZE, EOPNOTSUPP},
    memory::raw_gfp,
    pages::{DmaDevice, Foreign, Pages},
    prelude::*,
};
use core::ptr::NonNull;
use kernel::{
    bindings::{scatterlist, sg_table},
    error::to_result,
    sync::Arc,
};

struct Mapped {
    /// The entries that were filled. The DMA layer wants this count back.
    entries: c_int,
    direction: Direction,
    /// What mapped them, unless that was the domain.
    foreign: Option<&'static Foreign>,
}

/// A scatter list that can be filled again and again.
///
/// # Invariants
///
/// `table` is an allocated table that this value owns. With `mapped`, its first entries are mapped
/// for the domain's device as that says.
///
/// # Examples
///
/// ```
/// fn for_a_megabyte(pd: &Arc<Pd>) -> Result<ScatterList> {
///     ScatterList::new(pd, 257)
/// }
/// ```
pub(crate) struct ScatterList {
    table: sg_table,
    mapped: Option<Mapped>,
    pd: Arc<Pd>,
}

// SAFETY: The table is plain memory, and any thread may unmap it.
unsafe impl Send for ScatterList {}

impl ScatterList {
    pub(crate) fn new(pd: &Arc<Pd>, entries: u32) -> Result<Self> {
        let mut table = sg_table::default();
        // SAFETY: `table` is valid for writing. The call cleans up after a failure.
        to_result(unsafe { kernel::bindings::sg_alloc_table(&mut table, entries, raw_gfp()?) })?;
        // INVARIANT: The table is new.
        Ok(Self {
            table,
            mapped: None,
            pd: pd.clone(),
        })
    }

    /// Fills the list from `pages`, and gives the number of entries and the last one.
    fn fill(&mut self, pages: &impl Pages, len: u32) -> Result<(c_int, NonNull<scatterlist>)> {
        let (mut entries, mut last, mut left) = (0u32, None, len);
        for fragment in pages.vector().prefix(len).fragments() {
            if entries == self.table.orig_nents {
                return Err(EMSGSIZE.into());
            }
            let entry = last.map_or(self.table.sgl, |last: NonNull<scatterlist>| {
                // SAFETY: `last` is in the table and is not its final entry. An end mark from an
                // earlier use is removed first.
                unsafe {
                    bindings::helper_sg_unmark_end(last.as_ptr());
                    bindings::helper_sg_next(last.as_ptr())
                }
            });
            // SAFETY: The entry is in the table, and `Pages` guarantees the fragment.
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
        if direction == Direction::FromDevice && !pages.is_writable() {
            return Err(EACCES);
        }
        let (entries, last) = self.fill(pages, len)?;
        let (list, foreign) = (self.table.sgl, pages.foreign());
        let device = self.pd.port().device().dma_device();
        // SAFETY: The first `entries` entries are filled, up to `last`. A `Mapping` keeps their
        // pages until it has unmapped them, and `Pages` guarantees a foreign mapper.
        let segments = unsafe {
            bindings::helper_sg_mark_end(last.as_ptr());
            match foreign.map(|foreign| (foreign.map)(device, list, entries, direction.raw())) {
                None => self.pd.map_list(list, entries, direction)?,
                Some(0) => return Err(EOPNOTSUPP.into()),
                Some(error @ ..0) => return Err(Error::from_errno(error)),
                Some(segments) => segments.min(entries).unsigned_abs(),
            }
        };
        // INVARIANT: They have just been mapped.
        self.mapped = Some(Mapped {
            entries,
            direction,
            foreign,
        });
        Ok(segments)
    }

    fn unmap(&mut self) {
        let Some(mapped) = self.mapped.take() else {
            return;
        };
        let (list, device) = (self.table.sgl, self.pd.port().device().dma_device());
        let (entries, direction) = (mapped.entries, mapped.direction);
        // SAFETY: This is the mapping of the invariants. An `RwCtx` keeps or leaks a `Mapping`
        // for as long as a request may use it.
        unsafe {
            match mapped.foreign {
                Some(foreign) => (foreign.unmap)(device, list, entries, direction.raw()),
                None => self.pd.unmap_list(list, entries, direction),
            }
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
///
/// # Examples
///
/// ```
/// fn map_all<P: Pages>(list: ScatterList, pages: P) -> Result<Mapping<P>> {
///     let len = pages.vector().len();
///     Mapping::map_sg(list, pages, len, Direction::ToDevice).map_err(|(error, ..)| error)
/// }
/// ```
pub(crate) struct Mapping<P> {
    // Dropped in this order.
    list: ScatterList,
    pages: P,
    len: u32,
    segments: u32,
    /// Where [`Mapping::gather`] goes on: in this segment, and then in those that follow it.
    rest: (u64, u32),
    next: Walk,
}

/// A position in a mapped list.
///
/// # Invariants
///
/// `left` mapped segments start at `segment`.
#[derive(Clone, Copy)]
struct Walk {
    segment: *mut scatterlist,
    left: u32,
}

impl Walk {
    /// The DMA address and length of the next segment.
    ///
    /// # Safety
    ///
    /// The list must still be mapped.
    unsafe fn step(&mut self) -> Option<(u64, u32)> {
        self.left = self.left.checked_sub(1)?;
        let segment = self.segment;
        // SAFETY: By the invariant `segment` is mapped, and so is the next one if any are left.
        unsafe {
            if self.left > 0 {
                self.segment = bindings::helper_sg_next(segment);
            }
            Some((
                bindings::helper_sg_dma_address(segment),
                bindings::helper_sg_dma_len(segment),
            ))
        }
    }
}

// SAFETY: `next` points into `list`, which is `Send`.
unsafe impl<P: Send> Send for Mapping<P> {}

impl<P: Pages> Mapping<P> {
    /// Maps the first `len` bytes of `pages`, which must be at least one.
    pub(crate) fn map_sg(
        mut list: ScatterList,
        pages: P,
        len: u32,
        direction: Direction,
    ) -> Result<Self, (Error, P, ScatterList)> {
        match list.map(&pages, len, direction) {
            // INVARIANT: `map` has checked the length.
            Ok(segments) => Ok(Self {
                rest: (0, 0),
                next: Walk {
                    segment: list.table.sgl,
                    left: segments,
                },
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

    /// Leaves the pages and their mapping to a device that may still use them.
    pub(super) fn leak(mut self) {
        self.list.mapped = None;
        core::mem::forget(self.pages);
    }

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    pub(super) fn pd(&self) -> &Arc<Pd> {
        &self.list.pd
    }

    pub(super) fn direction(&self) -> Option<Direction> {
        self.list.mapped.as_ref().map(|mapped| mapped.direction)
    }

    pub(super) fn first_segment(&self) -> *mut scatterlist {
        self.list.table.sgl
    }

    /// The DMA address and length of every segment.
    pub(super) fn each_segment(&self) -> impl Iterator<Item = (u64, u32)> + '_ {
        let mut walk = Walk {
            segment: self.first_segment(),
            left: self.segments,
        };
        // SAFETY: The borrow keeps the list mapped.
        core::iter::from_fn(move || unsafe { walk.step() })
    }

    /// The DMA address and length of the next bytes, at most `most`, that lie in one segment.
    pub(super) fn gather(&mut self, most: u32) -> Option<(u64, u32)> {
        if most == 0 {
            return None;
        }
        if self.rest.1 == 0 {
            // SAFETY: The list is mapped, by the invariant.
            self.rest = unsafe { self.next.step() }?;
        }
        let (address, len) = self.rest;
        let taken = len.min(most);
        self.rest = (address.wrapping_add(taken.into()), len.wrapping_sub(taken));
        Some((address, taken))
    }
}
