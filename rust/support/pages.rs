// SPDX-License-Identifier: GPL-2.0

//! Buffers that are vectors of page fragments.

use super::{
    bindings::{self, device},
    errno::EOPNOTSUPP,
    prelude::*,
};
use core::ptr::NonNull;
use kernel::{
    bindings::{bio_vec, dma_data_direction, page, scatterlist},
    page::PAGE_SIZE,
};

/// A run of bytes within one page.
#[derive(Clone, Copy)]
pub(crate) struct Fragment {
    pub(crate) page: NonNull<page>,
    pub(crate) offset: u32,
    pub(crate) len: u32,
}

impl Fragment {
    /// Its page and offset, if `len` bytes from there stay within the page.
    fn start_of(self, len: usize) -> Result<(*mut page, usize)> {
        let offset = self.offset as usize;
        let fits = offset.saturating_add(len) <= PAGE_SIZE;
        fits.then_some((self.page.as_ptr(), offset)).ok_or(EINVAL)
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

    /// Whether the entries hold all of the range.
    pub(crate) fn is_whole(self) -> bool {
        let fragments = self.fragments();
        fragments.fold(self.len, |left, fragment| left.wrapping_sub(fragment.len)) == 0
    }

    /// The fragments, none of them empty. They add up to less than [`Vector::len`] if the entries
    /// run out.
    pub(crate) fn fragments(self) -> impl Iterator<Item = Fragment> + 'a {
        let Self {
            mut skip, mut len, ..
        } = self;
        let mut entries = self.entries.iter();
        core::iter::from_fn(move || loop {
            let entry = entries.next().filter(|_| len > 0)?;
            let skipped = skip.min(entry.bv_len);
            let taken = entry.bv_len.wrapping_sub(skipped).min(len);
            skip = skip.wrapping_sub(skipped);
            len = len.wrapping_sub(taken);
            if taken > 0 {
                return Some(Fragment {
                    page: NonNull::new(entry.bv_page)?,
                    offset: entry.bv_offset.checked_add(skipped)?,
                    len: taken,
                });
            }
        })
    }
}

/// Something that a [`Foreign`] buffer can be mapped for.
///
/// # Safety
///
/// The pointer must be null, or valid for as long as the value.
pub(crate) unsafe trait DmaDevice {
    /// What does its DMA, unless that is software.
    fn dma_device(&self) -> *mut device;
}

type ListCall<T> =
    unsafe extern "C" fn(*mut device, *mut scatterlist, c_int, dma_data_direction) -> T;

/// What maps pages that only stand for another device's memory, such as a GPU's.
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
        for fragment in range.prefix(to.len().try_into()?).fragments() {
            let (part, rest) = to.split_at_mut(to.len().min(fragment.len as usize));
            let (page, offset) = fragment.start_of(part.len())?;
            // SAFETY: By the trait's contract the page is valid, and is shared only as raw memory,
            // as with a device. `part` is valid for its length.
            unsafe {
                bindings::helper_memcpy_from_page(part.as_mut_ptr(), page, offset, part.len())
            };
            to = rest;
        }
        to.is_empty().then_some(()).ok_or(EFAULT)
    }

    /// Copies `from` into the buffer, from byte `at` on.
    fn write(&mut self, at: u32, mut from: &[u8]) -> Result {
        let whole = self.copyable()?;
        if !self.is_writable() && !from.is_empty() {
            return Err(EACCES);
        }
        let range = whole.suffix(at)?;
        for fragment in range.prefix(from.len().try_into()?).fragments() {
            let (part, rest) = from.split_at(from.len().min(fragment.len as usize));
            let (page, offset) = fragment.start_of(part.len())?;
            // SAFETY: By the trait's contract the page is valid and writable, and is shared only as
            // raw memory. `part` is valid for its length.
            unsafe { bindings::helper_memcpy_to_page(page, offset, part.as_ptr(), part.len()) };
            from = rest;
        }
        from.is_empty().then_some(()).ok_or(EFAULT)
    }
}
