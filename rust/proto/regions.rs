// SPDX-License-Identifier: GPL-2.0

//! Memory regions: which kind suits a device, how many to keep, and when to invalidate their keys.

use super::{plan, Millis};
use core::fmt;

/// Under [`Policy::Fmr`], the longest that a used region stays valid.
pub const DIRTY_TIME: Millis = 1000;

/// The least time for which a pool keeps the items that a burst has needed.
pub const KEEP_TIME: Millis = 300_000;
/// A pool adds at most this many times its reserve at once.
const BATCH_RESERVES: usize = 8;
/// The reserve is this fraction of a pool's size, within these bounds.
const RESERVE_DIVISOR: usize = 16;
const MIN_RESERVE: usize = 8;
const MAX_RESERVE: usize = 1024;
/// The greatest flush trigger. Each connection has room for that many dirty regions.
const MAX_TRIGGER: usize = 1024;

/// What a device can register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MrLimits {
    /// The device has fast registration.
    pub fast: bool,
    /// The device's keys grant only the access that was asked for, and can be invalidated.
    pub sound_keys: bool,
    /// The device has regions that take fragments of any alignment.
    pub gaps: bool,
    /// A DMA mapping keeps each fragment's offset in its page.
    pub keeps_offsets: bool,
    /// A bit for each of the device's page sizes.
    pub page_sizes: u64,
    /// The most entries in one region.
    pub entries: u32,
}

/// Why a device cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    /// The device has no fast registration.
    NoRegistration,
    /// The device's driver cannot revoke a peer's access.
    UnsoundKeys,
    /// All of the device's page sizes are above the host's.
    NoPageSize,
    /// A region cannot hold the largest payload.
    ShortPageList {
        /// The pages that a region holds.
        has: u32,
        /// The pages that the largest payload needs.
        needs: u32,
    },
}

impl fmt::Display for Unfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRegistration => write!(f, "it cannot register memory"),
            Self::UnsoundKeys => write!(f, "its driver cannot revoke a peer's access to memory"),
            Self::NoPageSize => write!(f, "it cannot register pages as small as this host's"),
            Self::ShortPageList { has, needs } => {
                write!(
                    f,
                    "it registers {has} pages at once, and 1 MiB takes {needs}"
                )
            }
        }
    }
}

/// The kind and size of the regions in a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MrShape {
    /// The regions take fragments of any alignment, one in each entry.
    pub gaps: bool,
    /// Only whole pages are sure to meet on page boundaries once they are mapped.
    pub whole_pages: bool,
    /// The shift of the regions' page size.
    pub page_shift: u32,
    /// The number of entries in each region.
    pub entries: u32,
}

impl MrShape {
    /// The regions for a device on a host with pages of `1 << host_shift` bytes. They take gaps
    /// if `want_gaps` and the device allows.
    pub fn choose(device: &MrLimits, host_shift: u32, want_gaps: bool) -> Result<Self, Unfit> {
        if !device.fast {
            return Err(Unfit::NoRegistration);
        }
        if !device.sound_keys {
            return Err(Unfit::UnsoundKeys);
        }
        let page_shift =
            plan::region_page_shift(host_shift, device.page_sizes).ok_or(Unfit::NoPageSize)?;
        let gaps = want_gaps && device.gaps;
        let (entries, needs) = if gaps {
            (
                plan::MAX_VECTOR.min(device.entries),
                plan::max_iov(host_shift),
            )
        } else {
            (
                plan::region_pages(page_shift, device.entries),
                plan::max_iov(page_shift),
            )
        };
        // Bounce pages are aligned, so any buffer can move if the largest aligned one fits.
        if entries < needs {
            return Err(Unfit::ShortPageList {
                has: entries,
                needs,
            });
        }
        Ok(Self {
            gaps,
            whole_pages: !device.keeps_offsets,
            page_shift,
            entries,
        })
    }

    /// Whether one region can cover exactly a buffer with this number of `fragments` and `len`
    /// bytes.
    pub fn fits(&self, layout: &plan::Layout, fragments: u32, len: u32) -> bool {
        if self.gaps {
            return fragments <= self.entries;
        }
        (layout.pages(len, self.page_shift)).is_some_and(|pages| pages <= self.entries)
            && (!self.whole_pages || layout.is_aligned(self.page_shift))
    }
}

/// When a source's key is invalidated. That key gives a peer no access, so it can stay valid for a
/// while. A sink's key is always invalidated at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// The key is invalidated when its region is next registered.
    FastReg,
    /// Keys are invalidated in batches. Until then a region is dirty.
    Fmr {
        /// The number of dirty regions in a pool that starts a flush.
        trigger: usize,
        /// Whether a transfer of the same pages reuses a dirty region.
        cache: bool,
    },
}

impl Policy {
    /// [`Policy::Fmr`] for one of `partitions`, from an NI's tunables.
    pub fn fmr(fmr_flush_trigger: u32, fmr_cache: u32, partitions: usize) -> Self {
        Self::Fmr {
            trigger: share(fmr_flush_trigger, partitions).clamp(1, MAX_TRIGGER),
            cache: fmr_cache != 0,
        }
    }

    /// The value of `mr_policy` that selects it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::FastReg => "fastreg",
            Self::Fmr { .. } => "fmr",
        }
    }

    /// Whether a flush starts when a pool's number of dirty regions reaches `dirty`.
    ///
    /// Only multiples of the trigger start a flush. Otherwise, while one connection was slow to
    /// flush its regions, every further dirty region would start another flush.
    pub fn starts_flush(&self, dirty: usize) -> bool {
        matches!(*self, Self::Fmr { trigger, .. } if dirty.checked_rem(trigger) == Some(0))
    }
}

fn share(total: u32, partitions: usize) -> usize {
    (total as usize).checked_div(partitions).unwrap_or(0)
}

/// The idle regions, and scatter lists, that one of an NI's `partitions` aims to have.
pub fn reserve(fmr_pool_size: u32, partitions: usize) -> usize {
    (share(fmr_pool_size, partitions) / RESERVE_DIVISOR).clamp(MIN_RESERVE, MAX_RESERVE)
}

/// What a buffer is mapped for, the most urgent first. Each purpose leaves some of a pool's items
/// to the purposes before it, whose progress depends less on the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A source needs only the local device to finish.
    Source,
    /// The sink of a PUT also needs the peer, which has the data ready.
    PutSink,
    /// The sink of a GET needs a peer that may take any time to answer.
    GetSink,
}

impl Purpose {
    /// All purposes, the most urgent first.
    pub const ALL: [Self; 3] = [Self::Source, Self::PutSink, Self::GetSink];

    /// How many idle lists and regions this purpose must leave in a pool with this `reserve`.
    pub fn leaves(self, reserve: usize) -> usize {
        (reserve / MIN_RESERVE).saturating_mul(self as usize)
    }
}

/// How many items a pool that has `total` should grow to, after a transfer has found too few.
pub fn grown(total: usize, reserve: usize) -> usize {
    total.saturating_add(total.min(reserve.saturating_mul(BATCH_RESERVES)).max(1))
}
