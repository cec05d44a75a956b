// SPDX-License-Identifier: GPL-2.0

//! Keeping and invalidating a connection's dirty regions, under `mr_policy=fmr`.

use crate::{
    lnd::{
        pool::{Count, Lease, Pools},
        waiters::Waiter,
    },
    proto::{regions::DIRTY_TIME, Millis},
    rdma::{MrCache, QueuePair},
    support::{clock, prelude::*, task::Wake},
};
use kernel::sync::Arc;

/// Send slots that a flush leaves for answers and NOOPs.
const SPARE_SLOTS: u32 = 4;

pub(super) struct Fmr {
    cache: MrCache,
    /// The connection's entry in the pool's list of those that hold dirty regions.
    holder: Arc<Waiter>,
    /// The latest time for invalidating the dirty regions, if there are any.
    deadline: Option<Millis>,
    /// The pool's count of triggered flushes at the time when the first region became dirty.
    round: u64,
    /// A flush has begun, and waits for send slots.
    running: bool,
}

impl Fmr {
    /// `waker` is told when a flush is due.
    pub(super) fn new(cache: MrCache, waker: &Arc<dyn Wake>) -> Result<Self> {
        Ok(Self {
            cache,
            holder: Waiter::new(waker)?,
            deadline: None,
            round: 0,
            running: false,
        })
    }

    /// Gives a source a dirty region that already covers its pages. Returns whether there was such
    /// a region.
    pub(super) fn reuse<T>(&mut self, lease: &mut Lease, qp: &QueuePair<T>, pools: &Pools) -> bool {
        let Some(spare) = lease.ctx.reuse_mr(qp, &mut self.cache) else {
            return false;
        };
        pools.count(Count::CacheHits);
        pools.regions_cleaned(1);
        pools.put_region(spare);
        true
    }

    /// Ends the use of a transfer's pages by `qp`. Keeps the transfer's region if it stays dirty.
    pub(super) fn retire<T>(
        &mut self,
        lease: &mut Lease,
        qp: &QueuePair<T>,
        pools: &Pools,
    ) -> Result {
        if !lease.ctx.retire(qp, &mut self.cache)? {
            return Ok(());
        }
        lease.has_region = false;
        if self.deadline.is_none() {
            self.deadline = Some(clock::now().saturating_add(DIRTY_TIME));
            self.round = pools.read(Count::TriggeredFlushes);
        }
        pools.region_dirtied(&self.holder);
        Ok(())
    }

    /// When the connection needs a turn to begin a flush.
    pub(super) fn deadline(&self) -> Option<Millis> {
        self.deadline.filter(|_| !self.running)
    }

    /// Whether [`Fmr::flush`] may have anything to do.
    pub(super) fn has_regions(&self) -> bool {
        self.deadline.is_some() || self.cache.flushing() > 0
    }

    /// Whether a flush is waiting for send slots or send completions.
    pub(super) fn is_flushing(&self) -> bool {
        self.running || self.cache.flushing() > 0
    }

    fn return_clean<T>(&mut self, qp: &QueuePair<T>, pools: &Pools) {
        while let Some(mr) = self.cache.take_clean(qp) {
            pools.put_region(mr);
        }
    }

    /// Returns clean regions to the pool, and invalidates the dirty regions if a flush is due.
    #[inline(never)]
    pub(super) fn flush<T>(&mut self, qp: &mut QueuePair<T>, pools: &Pools, now: Millis) -> Result {
        self.return_clean(qp, pools);
        let Some(deadline) = self.deadline else {
            return Ok(());
        };
        if !self.running && pools.read(Count::TriggeredFlushes) == self.round {
            if now < deadline {
                return Ok(());
            }
            if self.cache.dirty() > 0 {
                pools.count(Count::TimedFlushes);
            }
        }

        let (mut flushed, mut result) = (0usize, Ok(true));
        while qp.sq().free_slots() > SPARE_SLOTS {
            result = self.cache.invalidate_oldest(qp);
            if result != Ok(true) {
                break;
            }
            flushed = flushed.saturating_add(1);
            pools.count(Count::Invalidations);
        }
        pools.regions_cleaned(flushed);
        self.running = self.cache.dirty() > 0;
        self.deadline = self.deadline.filter(|_| self.running);
        result.map(drop)
    }

    /// Tells the pools that the regions of a queue pair that has stopped will not come back.
    pub(super) fn into_cache<T>(mut self, qp: &QueuePair<T>, pools: &Pools) -> MrCache {
        self.return_clean(qp, pools);
        let dirty = self.cache.dirty();
        let lost = dirty.saturating_add(self.cache.flushing());
        if lost > 0 {
            pools.regions_cleaned(dirty);
            pools.regions_lost(lost);
        }
        self.cache.end_invalidations(qp);
        self.cache
    }
}
