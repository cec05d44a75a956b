// SPDX-License-Identifier: GPL-2.0

//! Buffers that are vectors of page fragments.

use super::{
    bindings::{self, device},
    errno::EOPNOTSUPP,
    prelude::*,
};
use kernel::{
    bindings::{bio_vec, dma_data_direction, page, scatterlist},
    page::PAGE_SIZE,
};

const PAGE: u32 = PAGE_SIZE as u32;

/// Bytes that start in a page. Only a fragment from [`Vector::each_run`] may extend into the
/// following pages.
#[derive(Clone, Copy)]
pub(crate) struct Fragment {
    pub(crate) page: *mut page,
    pub(crate) offset: u32,
    pub(crate) len: u32,
}

impl Fragment {
    /// The fragment's page and offset, if `len` bytes from there stay within the page.
    fn start_of(self, len: usize) -> Result<(*mut page, usize)> {
        let offset = self.offset as usize;
        let fits = offset.saturating_add(len) <= PAGE_SIZE;
        fits.then_some((self.page, offset)).ok_or(EINVAL)
    }
}

/// A range of bytes in a vector of fragments.
#[derive(Clone, Copy)]
pub(crate) struct Vector<'a> {
    entries: &'a [bio_vec],
    skip: u32,
    len: u32,
}

impl<'a> Vector<'a> {
    /// The `len` bytes that follow the first `skip` of `entries`.
    pub(crate) fn new(entries: &'a [bio_vec], skip: u32, len: u32) -> Self {
        Self { entries, skip, len }
    }

    /// The first `len` bytes at most.
    pub(crate) fn prefix(self, len: u32) -> Self {
        Self {
            len: self.len.min(len),
            ..self
        }
    }

    /// What follows the first `at` bytes.
    fn suffix(self, at: u32) -> Result<Self> {
        Ok(Self {
            skip: self.skip.checked_add(at).ok_or(EFAULT)?,
            len: self.len.checked_sub(at).ok_or(EFAULT)?,
            ..self
        })
    }

    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    /// The number of entries, which is at least the number of fragments in the range.
    pub(crate) fn entries(&self) -> u32 {
        self.entries.len() as u32
    }

    /// Whether the entries hold all of the range.
    pub(crate) fn is_whole(self) -> bool {
        self.each_fragment(|_| Ok(())).is_ok()
    }

    /// Takes the first fragment that is not empty. It fails with `EFAULT` if the entries run out.
    #[inline(always)]
    fn take_fragment(&mut self) -> Result<Option<Fragment>> {
        while self.len > 0 {
            let (entry, rest) = self.entries.split_first().ok_or(EFAULT)?;
            self.entries = rest;
            let Some(held @ 1..) = entry.bv_len.checked_sub(self.skip) else {
                self.skip = self.skip.wrapping_sub(entry.bv_len);
                continue;
            };
            let (page, len) = (entry.bv_page, held.min(self.len));
            let offset = entry
                .bv_offset
                .wrapping_add(core::mem::take(&mut self.skip));
            self.len = self.len.wrapping_sub(len);
            return Ok(Some(Fragment { page, offset, len }));
        }
        Ok(None)
    }

    #[inline(always)]
    fn each_fragment(mut self, mut visit: impl FnMut(Fragment) -> Result) -> Result {
        while let Some(fragment) = self.take_fragment()? {
            visit(fragment)?;
        }
        Ok(())
    }

    /// Calls `visit` for each fragment, but joins whole pages that are physically adjacent, up to `most`
    /// bytes. The structures of such pages are `stride` bytes apart.
    ///
    /// `note` is also told each fragment's offset and length. Consecutive whole pages count as one
    /// fragment.
    #[inline(always)]
    pub(crate) fn each_run(
        mut self,
        (stride, most): (usize, u32),
        mut note: impl FnMut(u32, u32),
        mut visit: impl FnMut(Fragment) -> Result,
    ) -> Result {
        while let Some(mut run) = self.take_fragment()? {
            let (offset, mut len) = (run.offset, run.len);
            if len == PAGE {
                let wanted = self
                    .entries
                    .get(..(self.len / PAGE) as usize)
                    .unwrap_or(self.entries);
                let (mut whole, mut next) = (wanted, run.page.wrapping_byte_add(stride));
                while let Some((entry, rest)) =
                    (whole.split_first()).filter(|it| it.0.bv_len == PAGE)
                {
                    let joins = entry.bv_page == next && run.len <= most.saturating_sub(PAGE);
                    (whole, next) = (rest, entry.bv_page.wrapping_byte_add(stride));
                    if !joins {
                        visit(Fragment { offset: 0, ..run })?;
                        (run.page, run.len) = (entry.bv_page, PAGE);
                        continue;
                    }
                    run.len = run.len.wrapping_add(PAGE);
                    // Where two pages are adjacent, many are as a rule.
                    if run.len == 2 * PAGE {
                        let room = most.wrapping_sub(run.len) / PAGE;
                        let more =
                            adjacent(whole.get(..room as usize).unwrap_or(whole), next, stride);
                        whole = whole.get(more..).unwrap_or_default();
                        next = next.wrapping_byte_add(stride.wrapping_mul(more));
                        run.len = run.len.wrapping_add((more as u32).wrapping_mul(PAGE));
                    }
                }
                let pages = wanted.len().wrapping_sub(whole.len());
                let bytes = (pages as u32).wrapping_mul(PAGE);
                self.entries = self.entries.get(pages..).unwrap_or_default();
                (self.len, len) = (self.len.wrapping_sub(bytes), len.wrapping_add(bytes));
            }
            note(offset, len);
            visit(run)?;
        }
        Ok(())
    }
}

/// How many of the `entries` are the whole pages from `next` on, rounded down to a multiple of 8.
#[inline(never)]
fn adjacent(entries: &[bio_vec], mut next: *mut page, stride: usize) -> usize {
    let mut follows = |entry: &bio_vec| {
        let expected = next;
        next = next.wrapping_byte_add(stride);
        entry.bv_page == expected && entry.bv_len == PAGE
    };
    let groups = entries.chunks_exact(8);
    (groups
        .take_while(|group| group.iter().all(&mut follows))
        .count())
    .wrapping_mul(8)
}

/// Something that a [`Foreign`] buffer can be mapped for.
///
/// # Safety
///
/// The pointer from `dma_device` must be null, or valid for as long as the value.
pub(crate) unsafe trait DmaDevice {
    /// The device that does the DMA, or null for a software device.
    fn dma_device(&self) -> *mut device;
}

type ListCall<T> =
    unsafe extern "C" fn(*mut device, *mut scatterlist, c_int, dma_data_direction) -> T;

/// The functions that map pages which are only placeholders for another device's memory, such as a
/// GPU's.
pub(crate) struct Foreign {
    /// Like `dma_map_sg`, but it takes a null device, and may also fail with a negative errno.
    pub(crate) map: ListCall<c_int>,
    /// Like `dma_unmap_sg`.
    pub(crate) unmap: ListCall<()>,
}

/// The owner of a buffer.
///
/// # Safety
///
/// Every fragment of what [`Pages::vector`] gives must lie in one valid page. Until the value is
/// dropped or borrowed mutably, even if it is moved or forgotten, those pages must stay allocated
/// and no reference to them may exist. With [`Pages::is_writable`], any bytes may be stored in the
/// fragments at any time; without, they may still change, as a peer can aim two messages at one
/// buffer. The functions of [`Pages::foreign`] must be sound for a list of those fragments.
pub(crate) unsafe trait Pages {
    fn vector(&self) -> Vector<'_>;

    fn is_writable(&self) -> bool;

    /// What maps the buffer, if the CPU and the ordinary DMA calls must not touch it.
    fn foreign(&self) -> Option<&'static Foreign>;

    /// The buffer, or `EOPNOTSUPP` if it is foreign.
    fn copyable(&self) -> Result<Vector<'_>> {
        match self.foreign() {
            Some(_) => Err(EOPNOTSUPP.into()),
            None => Ok(self.vector()),
        }
    }

    /// Fills `to` from byte `at` of the buffer on.
    fn read(&self, at: u32, mut to: &mut [u8]) -> Result {
        let range = self.copyable()?.suffix(at)?;
        range
            .prefix(to.len().try_into()?)
            .each_fragment(|fragment| {
                let len = to.len().min(fragment.len as usize);
                let (part, rest) = core::mem::take(&mut to).split_at_mut(len);
                let (page, offset) = fragment.start_of(len)?;
                // SAFETY: By the trait's contract the page is valid, and is shared only as raw memory,
                // as with a device. `part` is valid for its length.
                unsafe { bindings::helper_memcpy_from_page(part.as_mut_ptr(), page, offset, len) };
                to = rest;
                Ok(())
            })?;
        to.is_empty().then_some(()).ok_or(EFAULT)
    }

    /// Copies `from` into the buffer, from byte `at` on.
    fn write(&mut self, at: u32, mut from: &[u8]) -> Result {
        let whole = self.copyable()?;
        if !self.is_writable() && !from.is_empty() {
            return Err(EACCES);
        }
        let range = whole.suffix(at)?;
        range
            .prefix(from.len().try_into()?)
            .each_fragment(|fragment| {
                let (part, rest) = from.split_at(from.len().min(fragment.len as usize));
                let (page, offset) = fragment.start_of(part.len())?;
                // SAFETY: By the trait's contract the page is valid and writable, and is shared only as
                // raw memory. `part` is valid for its length.
                unsafe { bindings::helper_memcpy_to_page(page, offset, part.as_ptr(), part.len()) };
                from = rest;
                Ok(())
            })?;
        from.is_empty().then_some(()).ok_or(EFAULT)
    }
}
