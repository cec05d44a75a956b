// SPDX-License-Identifier: GPL-2.0

//! One kind of pooled item: which are idle, and whether there should be more or fewer.

use crate::{
    proto::regions,
    support::{prelude::*, ring::Ring},
};

/// Idle items, which are reused oldest first so that a region's key comes round as late as possible.
pub(super) struct FreeList<T> {
    /// Has room for every item that was added, so putting one back cannot fail.
    idle: Ring<T>,
    /// The items that exist, idle or not.
    total: usize,
    /// The idle items to aim for.
    reserve: usize,
    /// The total at the end of the batch that it is adding, because somebody went without.
    target: usize,
    /// The fewest that were idle since the last [`FreeList::surplus`].
    fewest: usize,
}

impl<T> FreeList<T> {
    /// Makes a list with its reserve.
    pub(super) fn new(reserve: usize, mut make: impl FnMut() -> Result<T>) -> Result<Self> {
        let mut list = Self {
            idle: Ring::new(reserve)?,
            total: 0,
            reserve,
            target: 0,
            fewest: reserve,
        };
        for _ in 0..reserve {
            list.add(make()?);
        }
        Ok(list)
    }

    /// The idle items beyond `keep`.
    pub(super) fn spare(&self, keep: usize) -> usize {
        self.idle.len().saturating_sub(keep)
    }

    /// Whether there are any. If not, the list wants to grow.
    pub(super) fn offers(&mut self, keep: usize) -> bool {
        let offers = self.spare(keep) > 0;
        if !offers && self.target == 0 {
            self.target = regions::grown(self.total, self.reserve);
        }
        offers
    }

    /// Gives up the rest of a batch.
    pub(super) fn stop_growing(&mut self) {
        self.target = 0;
    }

    pub(super) fn take(&mut self) -> Option<T> {
        let item = self.idle.pop();
        self.fewest = self.fewest.min(self.idle.len());
        item
    }

    pub(super) fn put(&mut self, item: Option<T>) {
        if item.is_some_and(|item| self.idle.push(item).is_err()) {
            self.forget(1);
        }
    }

    /// Notes that items which were taken will not come back.
    pub(super) fn forget(&mut self, count: usize) {
        self.total = self.total.saturating_sub(count);
    }

    /// The items that exist, and those of them that are idle.
    pub(super) fn counts(&self) -> (usize, usize) {
        (self.total, self.idle.len())
    }

    /// Whether it is time to start growing.
    pub(super) fn is_low(&self) -> bool {
        self.target > 0 || self.total < self.reserve || self.idle.len() < self.reserve / 2
    }

    /// Whether it is too soon to stop growing.
    pub(super) fn is_short(&self) -> bool {
        self.is_low() || self.idle.len() < self.reserve.saturating_sub(1)
    }

    /// The capacity that [`FreeList::move_to`] needs before another item can be added.
    pub(super) fn room_needed(&self) -> Option<usize> {
        (self.total >= self.idle.capacity()).then(|| self.total.saturating_mul(2).max(1))
    }

    pub(super) fn move_to(&mut self, larger: Ring<T>) {
        let mut old = core::mem::replace(&mut self.idle, larger);
        while let Some(item) = old.pop() {
            self.put(Some(item));
        }
    }

    pub(super) fn add(&mut self, item: T) {
        self.total = self.total.saturating_add(1);
        if self.total >= self.target {
            self.stop_growing();
        }
        self.put(Some(item));
    }

    /// Whether there are more items than the reserve.
    pub(super) fn has_grown(&self) -> bool {
        self.total > self.reserve
    }

    /// The items beyond the reserve that nobody has needed since the last call.
    pub(super) fn surplus(&mut self) -> usize {
        let fewest = core::mem::replace(&mut self.fewest, self.idle.len());
        fewest.saturating_sub(self.reserve)
    }

    /// Takes an idle item away for good, unless it is part of the reserve.
    pub(super) fn discard(&mut self) -> Option<T> {
        if self.idle.len() <= self.reserve {
            return None;
        }
        self.forget(1);
        self.take()
    }
}
