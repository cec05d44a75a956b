// SPDX-License-Identifier: GPL-2.0

//! One kind of pooled item: which are idle, and whether there should be more or fewer.

use super::regions;

/// A first-in, first-out queue of a fixed size.
pub trait Fifo {
    /// The type of the items.
    type Item;

    /// The number of items in the queue, and its capacity.
    fn fill(&self) -> (usize, usize);
    /// Adds an item at the back, or returns it if there is no room.
    fn push(&mut self, item: Self::Item) -> Result<(), Self::Item>;
    /// Takes the oldest item.
    fn pop(&mut self) -> Option<Self::Item>;
}

/// Idle items. They are reused oldest first, so that a region's key recurs as late as possible.
pub struct FreeList<Q> {
    /// Has room for every item that was added, so putting one back cannot fail.
    idle: Q,
    /// The items that exist, idle or not.
    total: usize,
    /// The idle items to aim for.
    reserve: usize,
    /// The total to grow to, after a caller has found too few items. 0 when no such batch is being
    /// added.
    target: usize,
    /// The fewest items that were idle since the last [`FreeList::surplus`].
    fewest: usize,
}

impl<T, Q: Fifo<Item = T>> FreeList<Q> {
    /// Makes a list whose reserve fills the empty queue `idle`.
    pub fn new<E>(idle: Q, mut make: impl FnMut() -> Result<T, E>) -> Result<Self, E> {
        let (_, reserve) = idle.fill();
        let mut list = Self {
            idle,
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

    fn idle(&self) -> usize {
        self.idle.fill().0
    }

    /// The idle items beyond `keep`.
    pub fn spare(&self, keep: usize) -> usize {
        self.idle().saturating_sub(keep)
    }

    /// Whether more than `keep` items are idle. If not, the list starts a batch of growth.
    pub fn offers(&mut self, keep: usize) -> bool {
        let offers = self.spare(keep) > 0;
        if !offers && self.target == 0 {
            self.target = regions::grown(self.total, self.reserve);
        }
        offers
    }

    /// Abandons the rest of a batch of growth.
    pub fn stop_growing(&mut self) {
        self.target = 0;
    }

    /// Takes an idle item.
    pub fn take(&mut self) -> Option<T> {
        let item = self.idle.pop();
        self.fewest = self.fewest.min(self.idle());
        item
    }

    /// Takes back an item that was taken.
    pub fn put(&mut self, item: Option<T>) {
        if item.is_some_and(|item| self.idle.push(item).is_err()) {
            self.forget(1);
        }
    }

    /// Notes that items which were taken will not come back.
    pub fn forget(&mut self, count: usize) {
        self.total = self.total.saturating_sub(count);
    }

    /// The items that exist, and those of them that are idle.
    pub fn counts(&self) -> (usize, usize) {
        (self.total, self.idle())
    }

    /// Whether it is time to start growing.
    pub fn is_low(&self) -> bool {
        self.target > 0 || self.total < self.reserve || self.idle() < self.reserve / 2
    }

    /// Whether a list that is growing should continue to grow.
    pub fn is_short(&self) -> bool {
        self.is_low() || self.idle() < self.reserve.saturating_sub(1)
    }

    /// The capacity that [`FreeList::move_to`] needs before another item can be added.
    pub fn room_needed(&self) -> Option<usize> {
        (self.total >= self.idle.fill().1).then(|| self.total.saturating_mul(2).max(1))
    }

    /// Keeps the idle items in another queue.
    pub fn move_to(&mut self, larger: Q) {
        let mut old = core::mem::replace(&mut self.idle, larger);
        while let Some(item) = old.pop() {
            self.put(Some(item));
        }
    }

    /// Adds a new item.
    pub fn add(&mut self, item: T) {
        self.total = self.total.saturating_add(1);
        if self.total >= self.target {
            self.stop_growing();
        }
        self.put(Some(item));
    }

    /// Whether there are more items than the reserve.
    pub fn has_grown(&self) -> bool {
        self.total > self.reserve
    }

    /// The items beyond the reserve that nobody has needed since the last call.
    pub fn surplus(&mut self) -> usize {
        let surplus = self.fewest.saturating_sub(self.reserve);
        self.fewest = self.idle();
        surplus
    }

    /// Takes an idle item away for good, unless it is part of the reserve.
    pub fn discard(&mut self) -> Option<T> {
        if self.idle() <= self.reserve {
            return None;
        }
        self.forget(1);
        self.take()
    }
}
