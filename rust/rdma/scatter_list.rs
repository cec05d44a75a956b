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
use kernel::{
    bindings::{scatterlist, sg_table},
    error::to_result,
    ffi::c_ulong,
    sync::Arc,
};

const CHAIN: c_ulong = bindings::HELPER_SG_CHAIN as c_ulong;
const END: c_ulong = bindings::HELPER_SG_END as c_ulong;

/// The entry that `place` stands for: itself, or the first of the next page of its table.
///
/// # Safety
///
/// `place` must be in a table.
unsafe fn follow(place: *mut scatterlist) -> *mut scatterlist {
    // SAFETY: The caller guarantees that `place` is in a table.
    let link = unsafe { (*place).page_link };
    if link & CHAIN == 0 {
        return place;
    }
    chained(link)
}

#[cold]
fn chained(link: c_ulong) -> *mut scatterlist {
    (link & !(CHAIN | END)) as *mut scatterlist
}

/// A position in a mapped list.
///
/// # Invariants
///
/// `left` mapped segments start at `place`.
#[derive(Clone, Copy)]
struct Walk {
    place: *mut scatterlist,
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
        // SAFETY: By the invariant the segment is in the table, and is mapped.
        unsafe {
            let segment = follow(self.place);
            self.place = segment.add(1);
            Some(((*segment).dma_address, (*segment).dma_length))
        }
    }
}

/// A scatter list that can be filled again and again.
///
/// # Invariants
///
/// `table` is an allocated table that this value owns. Its first `entries` describe `len` bytes.
/// With a `direction`, those entries are mapped for the domain's device in `segments` DMA segments,
/// by `foreign` if that is set, and `next` is a position in those segments.
pub(super) struct ScatterList {
    table: sg_table,
    entries: c_int,
    len: u32,
    writable: bool,
    foreign: Option<&'static Foreign>,
    direction: Option<Direction>,
    segments: u32,
    /// Where [`ScatterList::gather`] continues: the address and length of what is left of the
    /// current segment. The segments from `next` on follow.
    rest: (u64, u32),
    next: Walk,
    /// See [`bindings::helper_page_stride`].
    stride: usize,
    pd: Arc<Pd>,
}

// SAFETY: The table is plain memory, and any thread may unmap it.
unsafe impl Send for ScatterList {}

impl ScatterList {
    pub(super) fn new(pd: &Arc<Pd>, entries: u32) -> Result<Self> {
        let mut table = sg_table::default();
        // SAFETY: `table` is valid for writing. The call cleans up after a failure.
        to_result(unsafe { kernel::bindings::sg_alloc_table(&mut table, entries, raw_gfp()?) })?;
        // INVARIANT: The table is new.
        Ok(Self {
            next: Walk {
                place: table.sgl,
                left: 0,
            },
            table,
            entries: 0,
            len: 0,
            writable: false,
            foreign: None,
            direction: None,
            segments: 0,
            rest: (0, 0),
            // SAFETY: This has no preconditions.
            stride: unsafe { bindings::helper_page_stride() },
            pd: pd.clone(),
        })
    }

    /// Fills the list with the first `len` bytes of `pages` in one walk, and gives the number of entries.
    /// It fails with `EFAULT` if `pages` has fewer bytes, or if `len` is 0.
    ///
    /// `note` is told the offset and the length of each fragment. Consecutive whole pages count as
    /// one fragment.
    #[inline(never)]
    pub(super) fn fill(
        &mut self,
        pages: &impl Pages,
        len: u32,
        note: impl FnMut(u32, u32),
    ) -> Result<u32> {
        self.unmap();
        (self.entries, self.foreign, self.writable) = (0, pages.foreign(), pages.is_writable());
        let (vector, device) = (pages.vector().prefix(len), self.pd.capabilities());
        // Pages are not merged for swiotlb, which has few large slots, nor for a GPU, whose pages
        // are only placeholders for its memory.
        let merges = self.stride > 0 && self.foreign.is_none() && device.keeps_offsets;
        let most = if merges { device.segment_size } else { 0 };
        let (mut place, mut room) = (self.table.sgl, self.table.orig_nents);
        vector.each_run((self.stride, most), note, |run| {
            room = room.checked_sub(1).ok_or(EMSGSIZE)?;
            // SAFETY: The table has room for another entry. This also clears what the last mapping left.
            unsafe {
                let entry = follow(place);
                entry.write(scatterlist {
                    page_link: run.page as c_ulong,
                    offset: run.offset,
                    length: run.len,
                    ..Default::default()
                });
                place = entry.add(1);
            }
            Ok(())
        })?;
        if len == 0 || vector.len() < len {
            return Err(EFAULT);
        }
        // SAFETY: There were bytes, so the entry before `place` is the last that was filled.
        unsafe { (*place.sub(1)).page_link |= END };
        let entries = self.table.orig_nents.wrapping_sub(room);
        (self.entries, self.len) = (entries.try_into()?, len);
        Ok(entries)
    }

    /// Maps a list that has been filled, and gives the number of DMA segments.
    ///
    /// # Safety
    ///
    /// The owner of the pages must not be dropped or borrowed mutably from when the list was filled
    /// until the list is unmapped. The list must not be unmapped while a request uses it.
    pub(super) unsafe fn map(&mut self, direction: Direction) -> Result<u32> {
        if self.entries == 0 || self.direction.is_some() {
            return Err(EINVAL);
        }
        if direction == Direction::FromDevice && !self.writable {
            return Err(EACCES);
        }
        let (list, entries) = (self.table.sgl, self.entries);
        // SAFETY: The entries are filled, the caller guarantees their pages, and `Pages` guarantees a
        // foreign mapper.
        self.segments = unsafe {
            let device = || self.pd.port().device().dma_device();
            match (self.foreign).map(|it| (it.map)(device(), list, entries, direction.raw())) {
                None => self.pd.map_list(list, entries, direction)?,
                Some(0) => return Err(EOPNOTSUPP.into()),
                Some(error @ ..0) => return Err(Error::from_errno(error)),
                Some(segments) => segments.min(entries).unsigned_abs(),
            }
        };
        // INVARIANT: The entries have just been mapped.
        (self.direction, self.rest, self.next) = (Some(direction), (0, 0), self.start());
        Ok(self.segments)
    }

    /// Unmaps the list if it is mapped, and empties it.
    pub(super) fn unmap(&mut self) {
        let (list, entries) = (self.table.sgl, self.entries);
        if let Some(direction) = self.direction {
            // SAFETY: By the invariants the entries are mapped with these arguments. By the
            // contract of `map` no request uses them.
            unsafe {
                match self.foreign {
                    Some(it) => (it.unmap)(
                        self.pd.port().device().dma_device(),
                        list,
                        entries,
                        direction.raw(),
                    ),
                    None => self.pd.unmap_list(list, entries, direction),
                }
            }
        }
        self.leak();
    }

    /// Empties the list, and leaves its mapping to a device that may still use it.
    pub(super) fn leak(&mut self) {
        (self.entries, self.len, self.segments) = (0, 0, 0);
        (self.direction, self.rest.1, self.next.left) = (None, 0, 0);
    }

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    pub(super) fn pd(&self) -> &Arc<Pd> {
        &self.pd
    }

    /// The direction of the mapping, if the list is mapped.
    pub(super) fn direction(&self) -> Option<Direction> {
        self.direction
    }

    /// The first DMA segment, and how many there are.
    pub(super) fn segments(&self) -> (*mut scatterlist, u32) {
        (self.table.sgl, self.segments)
    }

    fn start(&self) -> Walk {
        let (place, left) = self.segments();
        Walk { place, left }
    }

    /// The DMA address and length of every segment.
    pub(super) fn each_segment(&self) -> impl Iterator<Item = (u64, u32)> + '_ {
        let mut walk = self.start();
        // SAFETY: The borrow keeps the list mapped, if it has segments.
        core::iter::from_fn(move || unsafe { walk.step() })
    }

    /// The DMA address and length of the next bytes, at most `most`, that lie in one segment.
    pub(super) fn gather(&mut self, most: u32) -> Option<(u64, u32)> {
        if most == 0 {
            return None;
        }
        if self.rest.1 == 0 {
            // SAFETY: No segment is left unless the list is mapped.
            self.rest = unsafe { self.next.step() }?;
        }
        let (address, len) = self.rest;
        let taken = len.min(most);
        self.rest = (address.wrapping_add(taken.into()), len.wrapping_sub(taken));
        Some((address, taken))
    }
}

impl Drop for ScatterList {
    fn drop(&mut self) {
        self.unmap();
        // SAFETY: The table is ours.
        unsafe { kernel::bindings::sg_free_table(&mut self.table) };
    }
}
