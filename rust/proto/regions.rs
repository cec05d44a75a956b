// SPDX-License-Identifier: GPL-2.0

//! Memory regions: which kind suits a device, how many to keep, and when to invalidate their keys.

use super::{plan, Millis};
use core::fmt;

/// Under [`Policy::Fmr`], the longest that a used region stays valid.
pub const DIRTY_TIME: Millis = 1000;

/// How long a pool keeps what a burst has needed, at least.
pub const KEEP_TIME: Millis = 300_000;
/// A pool adds at most so many times its reserve at once.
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
    /// It has fast registration.
    pub fast: bool,
    /// Its keys grant just what was asked, and can be invalidated.
    pub sound_keys: bool,
    /// It has regions that take fragments of any alignment.
    pub gaps: bool,
    /// A DMA mapping keeps each fragment's offset in its page.
    pub keeps_offsets: bool,
    /// A bit for each of its page sizes.
    pub page_sizes: u64,
    /// The entries of one region.
    pub entries: u32,
}

/// Why a device cannot be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unfit {
    /// It has no fast registration.
    NoRegistration,
    /// Its driver cannot take a peer's access away again.
    UnsoundKeys,
    /// All of its page sizes are above the host's.
    NoPageSize,
    /// A region cannot hold the largest payload.
    ShortPageList {
        /// The pages that it holds.
        has: u32,
        /// The pages of that payload.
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

/// The regions of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MrShape {
    /// They take fragments of any alignment, one to an entry.
    pub gaps: bool,
    /// Only whole pages are sure to meet on page boundaries once they are mapped.
    pub whole_pages: bool,
    /// The shift of their page size.
    pub page_shift: u32,
    /// The entries of each.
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

    /// Whether one region can cover a buffer of so many `fragments` and `len` bytes, and nothing else.
    pub fn fits(&self, layout: &plan::Layout, fragments: u32, len: u32) -> bool {
        if self.gaps {
            return fragments <= self.entries;
        }
        (layout.pages(len, self.page_shift)).is_some_and(|pages| pages <= self.entries)
            && (!self.whole_pages || layout.is_aligned(self.page_shift))
    }
}

/// When a source's key is invalidated, which opens nothing to a peer. A sink's always is at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// With its region's next registration.
    FastReg,
    /// In a batch. Until then the region is dirty.
    Fmr {
        /// The dirty regions of a pool that start a flush.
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

    /// Whether the region that makes a pool have `dirty` of them starts a flush.
    ///
    /// Regions that one connection is slow to flush must not make every further one start another.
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

/// What a buffer is mapped for, from the most urgent on. Each leaves some of a pool to those before
/// it, whose progress depends on less.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// It depends on the device alone.
    Source,
    /// The peer has the data ready.
    PutSink,
    /// The peer may take any time to answer.
    GetSink,
}

impl Purpose {
    /// In their order.
    pub const ALL: [Self; 3] = [Self::Source, Self::PutSink, Self::GetSink];

    /// The idle lists and regions that it leaves of a `reserve`.
    pub fn leaves(self, reserve: usize) -> usize {
        (reserve / MIN_RESERVE).saturating_mul(self as usize)
    }
}

/// How many items a pool that has `total` should have after somebody went without.
pub fn grown(total: usize, reserve: usize) -> usize {
    total.saturating_add(total.min(reserve.saturating_mul(BATCH_RESERVES)).max(1))
}
