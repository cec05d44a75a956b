// SPDX-License-Identifier: GPL-2.0

//! DMA through copies.
//!
//! To a software provider a DMA address is a pointer, and a sync or an unmap does nothing. Here each
//! mapping gets a shadow that the provider works on, and data crosses only where the DMA API says
//! that it may. A missing sync or a use after unmapping then shows as wrong data. A call that does
//! not match its mapping, and a write beside one, raise a kernel warning.

use super::{super::Direction, param};
use crate::support::{bindings, log::log, prelude::*};
use kernel::{
    bindings::{scatterlist, sg_pcopy_from_buffer, sg_pcopy_to_buffer},
    page::PAGE_SIZE,
    rbtree::RBTree,
    sync::{new_mutex, Mutex},
};

/// Fills a shadow beside its data, and all of it once it is unmapped.
const POISON: u8 = 0xa5;
/// The `test_dma` that stands for swiotlb.
pub(super) const DISPLACING: i32 = 3;
/// The most that is merged into one segment.
const MAX_SEGMENT: usize = 1 << 16;

/// What a shadow stands for.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// The memory at this address.
    Single(usize),
    /// The bytes from `skip` on of the list at this address, which has `entries`.
    List {
        list: usize,
        entries: c_int,
        skip: usize,
    },
}

struct Shadow {
    /// The data, with the offset in its page that it has in the original, amid poison.
    bytes: KVec<u8>,
    offset: usize,
    len: usize,
    direction: Direction,
    origin: Origin,
    /// It is the device's turn.
    given: bool,
}

impl Shadow {
    fn new(offset: usize, len: usize, direction: Direction, origin: Origin) -> Result<Self> {
        // An allocation whose size is a power of two is aligned to it.
        let size = offset.saturating_add(len).next_power_of_two();
        Ok(Self {
            bytes: KVec::from_elem(POISON, size.max(PAGE_SIZE), GFP_KERNEL)?,
            offset,
            len,
            direction,
            origin,
            given: true,
        })
    }

    fn address(&self) -> u64 {
        self.bytes.as_ptr().wrapping_add(self.offset) as u64
    }

    /// Copies the first `len` bytes to the shadow or from it, as `direction` says.
    ///
    /// # Safety
    ///
    /// The origin must still be mapped, and no request may be using the shadow.
    unsafe fn copy(&mut self, len: usize, direction: Direction) {
        let data = self.bytes.as_mut_ptr().wrapping_add(self.offset);
        let len = len.min(self.len);
        // SAFETY: Both sides have `len` bytes, and the caller guarantees that they may be touched.
        unsafe {
            match (self.origin, direction) {
                (Origin::Single(cpu), Direction::ToDevice) => data.copy_from(cpu as *const u8, len),
                (Origin::Single(cpu), Direction::FromDevice) => data.copy_to(cpu as *mut u8, len),
                (
                    Origin::List {
                        list,
                        entries,
                        skip,
                    },
                    _,
                ) => {
                    let (list, entries) = (list as *mut scatterlist, entries.unsigned_abs());
                    if direction == Direction::ToDevice {
                        sg_pcopy_to_buffer(list, entries, data.cast(), len, skip as isize);
                    } else {
                        sg_pcopy_from_buffer(list, entries, data.cast(), len, skip as isize);
                    }
                }
            }
        }
    }

    /// Ends the mapping.
    ///
    /// # Safety
    ///
    /// As for [`Shadow::copy`].
    unsafe fn finish(mut self, direction: Direction) {
        expect(
            direction == self.direction,
            "an unmap has the wrong direction",
        );
        if self.direction == Direction::FromDevice {
            // SAFETY: The caller guarantees it.
            unsafe { self.copy(self.len, Direction::FromDevice) };
        }
        let data = self.offset..self.offset.saturating_add(self.len);
        let intact =
            |part: Option<&[u8]>| part.is_some_and(|part| part.iter().all(|&byte| byte == POISON));
        let beside = intact(self.bytes.get(..data.start)) && intact(self.bytes.get(data.end..));
        expect(beside, "the device wrote beside a mapping");
        self.bytes.fill(POISON);
        // The compiler would drop a store to memory that is about to be freed.
        core::hint::black_box(&self.bytes);
    }
}

fn expect(holds: bool, breach: &str) {
    if !holds {
        log!(pr_err, "DMA check: {breach}");
        crate::support::compat::warn_on!(true);
    }
}

/// Adds to a parameter that sysfs only reads.
///
/// # Safety
///
/// It must be one of the checker's counts, and the ledger's lock must be held.
unsafe fn count(parameter: *mut u32, more: u32) {
    // SAFETY: It is in a static, and has no other writer.
    unsafe { parameter.write_volatile(parameter.read_volatile().wrapping_add(more)) };
}

#[derive(Default)]
struct Ledger {
    /// By the address of their last byte.
    shadows: RBTree<u64, Shadow>,
}

impl Ledger {
    /// # Safety
    ///
    /// The shadow's origin must be valid until it is removed.
    unsafe fn add(&mut self, mut shadow: Shadow) -> Result<u64> {
        // SAFETY: The caller guarantees the origin, and no request knows the shadow yet.
        unsafe { shadow.copy(shadow.len, Direction::ToDevice) };
        let address = shadow.address();
        let last = address.wrapping_add(shadow.len as u64).wrapping_sub(1);
        self.shadows
            .try_create_and_insert(last, shadow, GFP_KERNEL)?;
        // SAFETY: The ledger's lock is held.
        unsafe { count(&raw mut bindings::ko2iblnd_test_params.checked_mappings, 1) };
        Ok(address)
    }

    /// The shadow that holds all of a range, and its key.
    fn find(&mut self, address: u64, len: usize) -> Option<(u64, &mut Shadow)> {
        let last = *self.shadows.cursor_lower_bound(&address)?.current().0;
        let shadow = self.shadows.get_mut(&last)?;
        let inside = shadow.address() <= address
            && address.saturating_add(len as u64) <= last.saturating_add(1);
        inside.then_some((last, shadow))
    }

    /// Takes the shadow that is exactly this range.
    fn remove(&mut self, address: u64, len: usize) -> Option<Shadow> {
        let exact = self
            .find(address, len)
            .filter(|(_, shadow)| shadow.len == len);
        let last = exact.map(|(last, _)| last)?;
        self.shadows.remove(&last)
    }
}

/// Stands in for the DMA calls. Its `unsafe` methods have the contracts of theirs.
#[pin_data(PinnedDrop)]
pub(super) struct Checker {
    #[pin]
    ledger: Mutex<Ledger>,
    /// Fragments that meet on a page boundary become one segment, as behind an IOMMU.
    merge: bool,
    /// Part of a page gets another offset, as behind swiotlb.
    displace: bool,
}

impl Checker {
    /// Makes one if `test_dma` asks for it.
    pub(super) fn new() -> Result<Option<Pin<KBox<Self>>>> {
        let level = match param!(dma) {
            0 => return Ok(None),
            level => level,
        };
        let checker = pin_init!(Self {
            ledger <- new_mutex!(Ledger::default()),
            merge: level == 2,
            displace: level == DISPLACING,
        });
        KBox::pin_init(checker, GFP_KERNEL).map(Some)
    }

    /// # Safety
    ///
    /// See [`Checker`].
    pub(super) unsafe fn map(&self, cpu: *mut u8, len: usize, direction: Direction) -> Result<u64> {
        let shadow = Shadow::new(0, len, direction, Origin::Single(cpu as usize))?;
        // SAFETY: The caller keeps the memory until it is unmapped.
        unsafe { self.ledger.lock().add(shadow) }
    }

    /// # Safety
    ///
    /// See [`Checker`].
    pub(super) unsafe fn unmap(&self, address: u64, len: usize, direction: Direction) {
        let shadow = self.ledger.lock().remove(address, len);
        expect(shadow.is_some(), "an unmap matches no mapping");
        if let Some(shadow) = shadow {
            // SAFETY: The memory was mapped until now, and no request uses it.
            unsafe { shadow.finish(direction) };
        }
    }

    /// Gives the turn to the side that `towards` leads to.
    ///
    /// # Safety
    ///
    /// No request may be using the mapping.
    unsafe fn sync(&self, address: u64, len: usize, direction: Direction, towards: Direction) {
        let mut ledger = self.ledger.lock();
        let Some((_, shadow)) = ledger.find(address, len) else {
            return expect(false, "a sync matches no mapping");
        };
        expect(
            direction == shadow.direction,
            "a sync has the wrong direction",
        );
        let given = towards == Direction::ToDevice;
        expect(
            given != shadow.given,
            "a sync gives the turn to the side that has it",
        );
        shadow.given = given;
        if direction == towards {
            // SAFETY: It is in the ledger, so it is mapped. The caller guarantees the rest.
            unsafe { shadow.copy(len, towards) };
        }
    }

    /// # Safety
    ///
    /// See [`Checker`].
    pub(super) unsafe fn sync_for_cpu(&self, address: u64, len: usize, direction: Direction) {
        // SAFETY: The caller guarantees that no request uses the mapping.
        unsafe { self.sync(address, len, direction, Direction::FromDevice) };
    }

    /// # Safety
    ///
    /// See [`Checker`].
    pub(super) unsafe fn sync_for_device(&self, address: u64, len: usize, direction: Direction) {
        // SAFETY: The caller guarantees that no request uses the mapping.
        unsafe { self.sync(address, len, direction, Direction::ToDevice) };
    }

    /// The offset in its page and the length of each DMA segment of a list.
    ///
    /// # Safety
    ///
    /// `entry` must start a list of `entries` filled entries.
    unsafe fn segments(
        &self,
        mut entry: *mut scatterlist,
        entries: c_int,
    ) -> Result<KVec<(usize, usize)>> {
        let mut segments: KVec<(usize, usize)> = KVec::new();
        for _ in 0..entries {
            // SAFETY: This is one of the entries.
            let (offset, len) = unsafe {
                let fragment = ((*entry).offset as usize, (*entry).length as usize);
                entry = bindings::helper_sg_next(entry);
                fragment
            };
            match segments.last_mut() {
                Some((start, total))
                    if self.merge
                        && offset == 0
                        && start.saturating_add(*total).checked_rem(PAGE_SIZE) == Some(0)
                        && start.saturating_add(*total)
                            < MAX_SEGMENT.max(PAGE_SIZE.saturating_mul(2)) =>
                {
                    *total = total.saturating_add(len);
                }
                _ if self.displace && len < PAGE_SIZE => segments.push((2048, len), GFP_KERNEL)?,
                _ => segments.push((offset, len), GFP_KERNEL)?,
            }
        }
        Ok(segments)
    }

    /// # Safety
    ///
    /// See [`Checker`].
    pub(super) unsafe fn map_list(
        &self,
        list: *mut scatterlist,
        entries: c_int,
        direction: Direction,
    ) -> Result<u32> {
        // SAFETY: The caller guarantees the list.
        let segments = unsafe { self.segments(list, entries) }?;
        let mut ledger = self.ledger.lock();
        let (mut entry, mut skip) = (list, 0usize);
        for (done, &(offset, len)) in segments.iter().enumerate() {
            let origin = Origin::List {
                list: list as usize,
                entries,
                skip,
            };
            // SAFETY: The caller keeps the list and its pages until they are unmapped.
            let added = Shadow::new(offset, len, direction, origin)
                .and_then(|shadow| unsafe { ledger.add(shadow) });
            // SAFETY: There are no more segments than entries, and `done` have been stored.
            unsafe {
                (*entry).dma_address = added.inspect_err(|_| {
                    Self::take_list(&mut ledger, list, done).for_each(drop);
                })?;
                (*entry).dma_length = len as u32;
                entry = bindings::helper_sg_next(entry);
            }
            skip = skip.saturating_add(len);
        }
        let merged = (entries as usize).saturating_sub(segments.len());
        // SAFETY: The ledger's lock is held.
        unsafe {
            count(
                &raw mut bindings::ko2iblnd_test_params.merged_fragments,
                merged as u32,
            )
        };
        Ok(segments.len().try_into()?)
    }

    /// Takes the shadows of the first `segments` entries of a list out of the ledger.
    ///
    /// # Safety
    ///
    /// The list must have that many entries, and stay valid while the result is used.
    unsafe fn take_list(
        ledger: &mut Ledger,
        mut entry: *mut scatterlist,
        segments: usize,
    ) -> impl Iterator<Item = Option<Shadow>> + '_ {
        (0..segments).map(move |_| {
            // SAFETY: This is one of the entries.
            unsafe {
                let shadow = ledger.remove((*entry).dma_address, (*entry).dma_length as usize);
                entry = bindings::helper_sg_next(entry);
                shadow
            }
        })
    }

    /// # Safety
    ///
    /// See [`Checker`].
    pub(super) unsafe fn unmap_list(
        &self,
        list: *mut scatterlist,
        entries: c_int,
        direction: Direction,
    ) {
        // SAFETY: The caller guarantees the list.
        let Ok(segments) = (unsafe { self.segments(list, entries) }) else {
            return expect(false, "out of memory");
        };
        let mut ledger = self.ledger.lock();
        // SAFETY: There are no more segments than entries.
        for shadow in unsafe { Self::take_list(&mut ledger, list, segments.len()) } {
            let own = |shadow: &Shadow| matches!(shadow.origin, Origin::List { entries: mapped, .. } if mapped == entries);
            match shadow.filter(own) {
                // SAFETY: The list was mapped until now, and no request uses it.
                Some(shadow) => unsafe { shadow.finish(direction) },
                None => expect(false, "an unmap does not have its list's original count"),
            }
        }
    }

    /// Checks that the device may read what a send request names by its DMA address.
    pub(super) fn check_source(&self, sge: &bindings::ib_sge) {
        let mut ledger = self.ledger.lock();
        let shadow = ledger.find(sge.addr, sge.length as usize);
        let readable = shadow
            .is_some_and(|(_, shadow)| shadow.given && shadow.direction == Direction::ToDevice);
        expect(
            readable,
            "a request reads memory that the device has not been given",
        );
    }
}

#[pinned_drop]
impl PinnedDrop for Checker {
    fn drop(self: Pin<&mut Self>) {
        expect(
            self.ledger.lock().shadows.iter().next().is_none(),
            "a mapping was never unmapped",
        );
    }
}
