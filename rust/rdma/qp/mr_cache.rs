// SPDX-License-Identifier: GPL-2.0

//! Memory regions that stay registered after their transfers have ended.

use super::{
    super::{scatter_list::ScatterList, Mr},
    batch::Request,
    QueuePair,
};
use crate::support::{invariant::broken, memory::gfp, prelude::*, ring::Ring};

/// The dirty regions of one queue pair: regions that were the source of a transfer and whose keys
/// are still valid. None grants a peer access. Dropping the cache sleeps, and leaks the regions
/// that the device may be invalidating.
///
/// # Invariants
///
/// No request uses a region in `valid` or `spent`. A region in `flushing` is used only by its
/// invalidation. The number stored with the region is one more than that request's number, on the
/// queue pair with `serial`.
///
/// # Examples
///
/// ```
/// fn flush(cache: &mut MrCache, qp: &mut QueuePair<()>) -> Result {
///     while qp.sq().free_slots() > 0 && cache.invalidate_oldest(qp)? {}
///     qp.post()
/// }
/// ```
pub(crate) struct MrCache {
    serial: u64,
    /// The dirty regions, oldest first. The capacity never grows.
    valid: KVVec<KBox<Mr>>,
    flushing: Ring<(KBox<Mr>, u64)>,
    /// Regions that only wait to be destroyed.
    spent: KVec<KBox<Mr>>,
}

impl MrCache {
    /// Makes a cache that keeps up to `room` regions.
    pub(crate) fn new<T>(qp: &QueuePair<T>, room: usize) -> Result<Self> {
        Ok(Self {
            serial: qp.serial,
            valid: KVVec::with_capacity(room, gfp()?)?,
            flushing: Ring::new(room.min(qp.sq.capacity()))?,
            spent: KVec::new(),
        })
    }

    /// Keeps a source's region that no request uses, or gives it back if there is no room.
    pub(super) fn keep(&mut self, mr: KBox<Mr>) -> Option<KBox<Mr>> {
        self.valid.push_within_capacity(mr).err().map(|full| full.0)
    }

    /// Keeps a region that no request uses, to be destroyed with the cache. If there is no memory
    /// for keeping the region, it is destroyed at once.
    pub(super) fn discard(&mut self, mr: KBox<Mr>) {
        let _ = gfp().and_then(|flags| self.spent.push(mr, flags));
    }

    pub(super) fn belongs_to<T>(&self, qp: &QueuePair<T>) -> bool {
        self.serial == qp.serial
    }

    /// Takes a region that is registered for just what `mapping` needs, on the queue pair with `serial`.
    pub(super) fn take_match(&mut self, serial: u64, mapping: &ScatterList) -> Option<KBox<Mr>> {
        if serial != self.serial {
            return None;
        }
        let index = self.valid.iter().rposition(|mr| mr.covers(mapping))?;
        self.valid.remove(index).ok()
    }

    /// The number of regions whose invalidation has not been requested.
    pub(crate) fn dirty(&self) -> usize {
        self.valid.len()
    }

    /// The number of regions whose invalidation has been requested, and that `take_clean` has not
    /// returned yet.
    pub(crate) fn flushing(&self) -> usize {
        self.flushing.len()
    }

    /// Queues the invalidation of the oldest dirty region, which takes one slot of the send queue.
    /// Says whether an invalidation was queued.
    pub(crate) fn invalidate_oldest<T>(&mut self, qp: &mut QueuePair<T>) -> Result<bool> {
        if !self.belongs_to(qp) {
            return Err(broken!());
        }
        if self.flushing.len() == self.flushing.capacity() {
            return Ok(false);
        }
        qp.make_room(1)?;
        let Some(mr) = self.valid.first() else {
            return Ok(false);
        };
        let (_, _, key) = mr.address_and_keys();
        let end = qp.sq.push(Request::Invalidate { key }, None, false)?;
        // INVARIANT: The region's invalidation has just been queued. `flushing` has room, as
        // checked above.
        let mr = self.valid.remove(0).map_err(|_| broken!())?;
        if let Err((mut mr, _)) = self.flushing.push((mr, end)) {
            mr.leak();
            return Err(broken!());
        }
        Ok(true)
    }

    /// Takes a region whose invalidation has succeeded.
    pub(crate) fn take_clean<T>(&mut self, qp: &QueuePair<T>) -> Option<KBox<Mr>> {
        let &(_, end) = self.flushing.front()?;
        let clean = self.belongs_to(qp) && qp.sq.has_succeeded(end);
        clean.then(|| self.flushing.pop())?.map(|(mr, _)| mr)
    }

    /// Marks the regions that are still in `flushing` to be destroyed with the cache, provided that
    /// [`QueuePair::quiesce`] has succeeded.
    pub(crate) fn end_invalidations<T>(&mut self, qp: &QueuePair<T>) {
        if self.belongs_to(qp) && qp.quiet {
            while let Some((mr, _)) = self.flushing.pop() {
                self.discard(mr);
            }
        }
    }
}

impl Drop for MrCache {
    fn drop(&mut self) {
        while let Some((mut unfinished, _)) = self.flushing.pop() {
            unfinished.leak();
        }
    }
}
