// SPDX-License-Identifier: GPL-2.0

//! Regions whose keys are left valid after their loans have ended. None grants a peer access.

use super::{
    super::{Mapping, Region},
    batch::Request,
    QueuePair,
};
use crate::support::{invariant::broken, memory::gfp, prelude::*, ring::Ring};

/// # Invariants
///
/// No request uses a region in `valid` or `spent`. One in `flushing` is used only by its invalidation, which
/// is the request before the number beside it.
pub(super) struct Dirty {
    /// Oldest first. It never grows.
    valid: KVVec<Region>,
    flushing: Ring<(Region, u64)>,
    /// They only wait to be destroyed.
    spent: KVec<Region>,
}

impl Dirty {
    pub(super) fn new(room: usize, slots: usize) -> Result<Self> {
        Ok(Self {
            valid: KVVec::with_capacity(room, gfp()?)?,
            flushing: Ring::new(room.min(slots))?,
            spent: KVec::new(),
        })
    }

    /// Keeps a region that no request uses, or gives it back if there is no room.
    pub(super) fn keep(&mut self, region: Region) -> Result<(), Region> {
        self.valid
            .push_within_capacity(region)
            .map_err(|full| full.0)
    }

    /// Has a region that no request uses destroyed with this, or without memory at once.
    pub(super) fn discard(&mut self, region: Region) {
        let _ = gfp().and_then(|flags| self.spent.push(region, flags));
    }

    /// Notes that the device uses no request any more.
    pub(super) fn take_back(&mut self) {
        while let Some((region, _)) = self.flushing.pop() {
            self.discard(region);
        }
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
        while let Some((unfinished, _)) = self.flushing.pop() {
            unfinished.leak();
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
        let region = self.dirty.valid.remove(0).map_err(|_| broken!())?;
        if let Err((region, _)) = self.dirty.flushing.push((region, end)) {
            region.leak();
            return Err(broken!());
        }
        Ok(true)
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

    /// The regions whose invalidation has been asked for, and that have not been taken.
    pub(crate) fn flushing_regions(&self) -> usize {
        self.dirty.flushing.len()
    }
}
