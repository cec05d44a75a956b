// SPDX-License-Identifier: GPL-2.0

//! Regions whose keys are left valid after their loans have ended.

use super::{
    super::{Mapping, Region},
    batch::Request,
    QueuePair,
};
use crate::support::{memory::gfp, prelude::*, ring::Ring};

/// Permission to leave a peer's key valid after the pages behind it have been given back.
#[derive(Clone, Copy)]
pub(crate) struct StaleKeys(());

impl StaleKeys {
    /// # Safety
    ///
    /// No peer may write with a key after it has said that it is done. A software provider, or an
    /// adapter without an IOMMU, would let that write reach pages that have another owner by then.
    pub(crate) unsafe fn permit() -> Self {
        Self(())
    }
}

/// # Invariants
///
/// No request uses a region in `valid`. One in `flushing` is used only by its invalidation, which
/// is the request before the number beside it.
pub(super) struct Dirty {
    /// Oldest first. It never grows.
    valid: KVVec<Region>,
    flushing: Ring<(Region, u64)>,
}

impl Dirty {
    pub(super) fn new(room: usize, slots: usize) -> Result<Self> {
        Ok(Self {
            valid: KVVec::with_capacity(room, gfp()?)?,
            flushing: Ring::new(room.min(slots))?,
        })
    }

    /// Keeps a region that no request uses, or gives it back if there is no room.
    pub(super) fn keep(&mut self, region: Region, _: StaleKeys) -> Result<(), Region> {
        self.valid
            .push_within_capacity(region)
            .map_err(|full| full.0)
    }

    /// Takes a region that is registered for just what `mapping` needs.
    pub(super) fn take_match<P>(&mut self, mapping: &Mapping<P>) -> Option<Region> {
        let index = self
            .valid
            .iter()
            .rposition(|region| region.covers(mapping))?;
        self.valid.remove(index).ok()
    }
}

impl Drop for Dirty {
    fn drop(&mut self) {
        while let Some(unfinished) = self.flushing.pop() {
            core::mem::forget(unfinished);
        }
    }
}

impl<P, T> QueuePair<P, T> {
    /// The dirty regions whose invalidation has not been asked for.
    pub(crate) fn dirty_regions(&self) -> usize {
        self.dirty.valid.len()
    }

    /// Invalidates the oldest dirty region in one slot, and says whether it could.
    pub(crate) fn flush_region(&mut self) -> Result<bool> {
        if self.dirty.flushing.len() == self.dirty.flushing.capacity() {
            return Ok(false);
        }
        self.make_room(1)?;
        let Some(region) = self.dirty.valid.first() else {
            return Ok(false);
        };
        let (_, _, key) = region.address_and_keys();
        let end = self.sends.push(Request::Invalidate { key }, None, false)?;
        // INVARIANT: Its invalidation has just been asked for. There is room, as checked above.
        let moved = self
            .dirty
            .valid
            .remove(0)
            .map(|region| self.dirty.flushing.push((region, end)));
        Ok(moved.is_ok())
    }

    /// Takes a region whose invalidation has succeeded.
    pub(crate) fn take_flushed(&mut self) -> Option<Region> {
        let &(_, end) = self.dirty.flushing.front()?;
        let flushed = self
            .sends
            .has_succeeded(end)
            .then(|| self.dirty.flushing.pop());
        flushed.flatten().map(|(region, _)| region)
    }

    /// Destroys the dirty regions of a queue pair that has stopped, which sleeps. Gives how many
    /// were still valid, and how many are gone in all.
    pub(crate) fn destroy_dirty(&mut self) -> (usize, usize) {
        let (valid, flushing) = (self.dirty.valid.len(), self.dirty.flushing.len());
        self.dirty.valid.clear();
        while self.is_finished() && self.dirty.flushing.pop().is_some() {}
        (valid, valid.saturating_add(flushing))
    }
}
