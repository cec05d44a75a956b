// SPDX-License-Identifier: GPL-2.0

//! Queues of connections that wait to be woken. Joining one never allocates.

use crate::support::{compat::list_item, memory::gfp, prelude::*, task::Wake};
use kernel::{
    list::{impl_list_arc_safe, AtomicTracker, List, ListArc, ListLinks, TryNewListArc},
    sync::Arc,
};

/// A connection's entry for such a queue. It can be in one queue at a time.
#[pin_data]
pub(crate) struct Waiter {
    waker: Arc<dyn Wake>,
    #[pin]
    links: ListLinks,
    #[pin]
    tracker: AtomicTracker,
}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Waiter { tracked_by tracker: AtomicTracker; }
}
list_item!(Waiter, links);

impl Waiter {
    pub(crate) fn new(waker: &Arc<dyn Wake>) -> Result<Arc<Self>> {
        let waiter = pin_init!(Self {
            waker: waker.clone(),
            links <- ListLinks::new(),
            tracker <- AtomicTracker::new(),
        });
        Arc::pin_init(waiter, gfp()?)
    }
}

pub(crate) struct Waiters(List<Waiter>);

impl Default for Waiters {
    fn default() -> Self {
        Self(List::new())
    }
}

impl Waiters {
    /// Adds `waiter` to the queue. Returns `false` if it was already in a queue.
    pub(crate) fn join(&mut self, waiter: &Arc<Waiter>) -> bool {
        let waiter = ListArc::try_from_arc(waiter.clone());
        waiter.map(|waiter| self.0.push_back(waiter)).is_ok()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Wakes the first waiter. Returns whether there was a waiter.
    pub(crate) fn wake_one(&mut self) -> bool {
        // Give up the `ListArc` first, so that the waiter can join again as soon as it runs.
        let first = self.0.pop_front().map(ListArc::into_arc);
        first.map(|waiter| waiter.waker.wake()).is_some()
    }

    pub(crate) fn wake_all(&mut self) {
        while self.wake_one() {}
    }
}
