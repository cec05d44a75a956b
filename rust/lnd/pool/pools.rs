// SPDX-License-Identifier: GPL-2.0

//! Taking from the pools, and giving back.
//!
//! The data path only takes and returns. A connection that finds too little waits to be woken.

use super::free_list::FreeList;
use crate::{
    proto::{
        plan,
        regions::{self, MrShape, Policy, Want},
        wire::MAX_PAYLOAD,
    },
    rdma::{Loopback, Mr, MrConfig, Pd, ScatterList},
    support::{
        atomic::{Atomic, Relaxed},
        bounce::Bounce,
        compat::list_item,
        memory::gfp,
        pages::Vector,
        prelude::*,
        shutdown::ShutdownRef,
        task::Task,
    },
};
use core::fmt;
use kernel::{
    list::{impl_list_arc_safe, AtomicTracker, List, ListArc, ListLinks, TryNewListArc},
    sync::{new_mutex, Arc, Mutex},
};

/// What the pools of an NI's partitions are like.
#[derive(Clone, Copy)]
pub(crate) struct PoolConfig {
    pub(crate) shape: MrShape,
    pub(crate) policy: Policy,
    pub(crate) reserve: usize,
}

impl PoolConfig {
    /// Whether one region can cover `vector` and nothing else.
    pub(crate) fn fits(&self, vector: Vector<'_>) -> bool {
        self.shape.fits(
            vector
                .fragments()
                .map(|fragment| (fragment.offset, fragment.len)),
        )
    }

    pub(super) fn new_region(&self, pd: &Arc<Pd>) -> Result<Mr> {
        let config = MrConfig {
            gaps: self.shape.gaps,
            page_shift: self.shape.page_shift,
            entries: self.shape.entries,
            memory: match self.policy {
                Policy::Fmr { cache: true, .. } => self.shape.entries as usize,
                _ => 0,
            },
        };
        Mr::new(pd, &config)
    }
}

pub(crate) fn new_list(pd: &Arc<Pd>) -> Result<ScatterList> {
    ScatterList::new(pd, plan::MAX_VECTOR)
}

pub(super) fn new_bounce() -> Result<Bounce> {
    Bounce::new(MAX_PAYLOAD)
}

/// What a transfer takes from the pools.
#[derive(Default)]
pub(crate) struct Resources {
    pub(crate) list: Option<ScatterList>,
    pub(crate) mr: Option<Mr>,
    pub(crate) bounce: Option<Bounce>,
}

/// A connection's place in a [`Waiters`].
#[pin_data]
pub(crate) struct Waiter {
    task: Task,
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
    pub(crate) fn new(task: Task) -> Result<Arc<Self>> {
        let waiter = pin_init!(Self {
            task,
            links <- ListLinks::new(),
            tracker <- AtomicTracker::new(),
        });
        Arc::pin_init(waiter, gfp()?)
    }
}

/// Connections to wake. Joining never allocates.
pub(super) struct Waiters(List<Waiter>);

impl Waiters {
    fn join(&mut self, waiter: &Arc<Waiter>) {
        // It has no second reference for lists if it has joined already.
        if let Ok(waiter) = ListArc::try_from_arc(waiter.clone()) {
            self.0.push_back(waiter);
        }
    }

    pub(super) fn wake_all(&mut self) {
        while let Some(waiter) = self.0.pop_front() {
            waiter.task.wake();
        }
    }
}

pub(super) struct FreeLists {
    pub(super) lists: FreeList<ScatterList>,
    pub(super) regions: FreeList<Mr>,
    pub(super) bounces: FreeList<Bounce>,
    /// The connections that found too little.
    pub(super) waiters: Waiters,
    /// The regions that connections keep valid, and those connections.
    dirty: usize,
    holders: Waiters,
    pub(super) retired: bool,
}

impl FreeLists {
    fn is_low(&self) -> bool {
        self.lists.is_low() || self.regions.is_low() || self.bounces.is_low()
    }
}

/// What is counted for debugfs.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    Registrations,
    Invalidations,
    /// Those of them that a peer's message has made.
    RemoteInvalidations,
    CacheHits,
    /// Times that the flush trigger was reached. Connections watch this one.
    TriggeredFlushes,
    TimedFlushes,
    GatheredSources,
    BouncedSinks,
    Waits,
}

const COUNT_NAMES: [&str; 9] = [
    "registrations",
    "invalidations",
    "remote_invalidations",
    "cache_hits",
    "triggered_flushes",
    "timed_flushes",
    "gathered_sources",
    "bounced_sinks",
    "waits",
];

#[pin_data]
pub(crate) struct Pools {
    #[pin]
    pub(super) free: Mutex<FreeLists>,
    /// Made when GPU memory first needs it.
    #[pin]
    pub(crate) loopback: Mutex<Option<Loopback>>,
    pub(crate) config: PoolConfig,
    counts: [Atomic<u64>; COUNT_NAMES.len()],
    pub(super) resizer: Task,
    pub(crate) pd: Arc<Pd>,
    // Dropped last, so the NI's shutdown waits until all of this is freed.
    _shutdown_ref: ShutdownRef,
}

impl Pools {
    /// Makes pools with their reserves. `resizer` is woken when they should grow.
    pub(super) fn new(
        pd: &Arc<Pd>,
        config: PoolConfig,
        resizer: Task,
        shutdown_ref: ShutdownRef,
    ) -> Result<Arc<Self>> {
        let free = FreeLists {
            lists: FreeList::new(config.reserve, || new_list(pd))?,
            regions: FreeList::new(config.reserve, || config.new_region(pd))?,
            bounces: FreeList::new(1, new_bounce)?,
            waiters: Waiters(List::new()),
            dirty: 0,
            holders: Waiters(List::new()),
            retired: false,
        };
        let pools = pin_init!(Self {
            free <- new_mutex!(free),
            loopback <- new_mutex!(None),
            config,
            counts: COUNT_NAMES.map(|_| Atomic::new(0)),
            resizer,
            pd: pd.clone(),
            _shutdown_ref: shutdown_ref,
        });
        Arc::pin_init(pools, gfp()?)
    }

    pub(crate) fn count(&self, count: Count) {
        if let Some(count) = self.counts.get(count as usize) {
            count.add(1, Relaxed);
        }
    }

    pub(crate) fn read(&self, count: Count) -> u64 {
        self.counts
            .get(count as usize)
            .map_or(0, |count| count.load(Relaxed))
    }

    /// Takes all that a transfer wants, or has `waiter` woken when that may be there.
    pub(crate) fn take(&self, want: Want, waiter: &Arc<Waiter>) -> Option<Resources> {
        let (keep_lists, keep_regions) = want.leaves(self.config.reserve);
        let bounce = want.bounces();

        let mut free = self.free.lock();
        let available = free.lists.offers(keep_lists)
            & keep_regions.map_or(true, |keep| free.regions.offers(keep))
            & (!bounce || free.bounces.offers(0));
        let resources = available.then(|| Resources {
            list: free.lists.take(),
            mr: keep_regions.and_then(|_| free.regions.take()),
            bounce: bounce.then(|| free.bounces.take()).flatten(),
        });
        if !available {
            free.waiters.join(waiter);
            self.count(Count::Waits);
        }
        if free.is_low() {
            self.resizer.wake();
        }
        resources
    }

    /// Takes a region for a source, which can do without, if no sink will miss it.
    pub(crate) fn spare_region(&self) -> Option<Mr> {
        let mut free = self.free.lock();
        let offered = free
            .regions
            .offers(regions::left_by_sources(self.config.reserve));
        let mr = offered.then(|| free.regions.take()).flatten();
        if free.is_low() {
            self.resizer.wake();
        }
        mr
    }

    /// Takes bounce pages for a sink that turns out to need them, and can no longer wait.
    pub(crate) fn urgent_bounce(&self) -> Result<Bounce> {
        let idle = {
            let bounces = &mut self.free.lock().bounces;
            bounces.offers(0).then(|| bounces.take()).flatten()
        };
        self.resizer.wake();
        idle.map_or_else(
            || new_bounce().inspect(|_| self.free.lock().bounces.count_taken()),
            Ok,
        )
    }

    pub(crate) fn put(&self, resources: Resources) {
        let mut free = self.free.lock();
        free.lists.put(resources.list);
        free.regions.put(resources.mr);
        free.bounces.put(resources.bounce);
        free.waiters.wake_all();
    }

    /// The same, for what may be nothing.
    pub(crate) fn put_any(&self, spare: Resources) {
        if spare.list.is_some() || spare.mr.is_some() || spare.bounce.is_some() {
            self.put(spare);
        }
    }

    /// Notes that regions were destroyed.
    pub(crate) fn regions_lost(&self, count: usize) {
        self.free.lock().regions.forget(count);
        self.resizer.wake();
    }

    /// Notes that `holder` keeps one more dirty region. At the trigger, all holders are woken.
    pub(crate) fn region_dirtied(&self, holder: &Arc<Waiter>) {
        let mut free = self.free.lock();
        free.dirty = free.dirty.saturating_add(1);
        free.holders.join(holder);
        if self.config.policy.starts_flush(free.dirty) {
            self.count(Count::TriggeredFlushes);
            free.holders.wake_all();
        }
    }

    /// Notes that dirty regions were reused, invalidated or destroyed.
    pub(crate) fn regions_cleaned(&self, count: usize) {
        let mut free = self.free.lock();
        free.dirty = free.dirty.saturating_sub(count);
        // Closed connections must not pile up on the list.
        if free.dirty == 0 {
            free.holders.0 = List::new();
        }
    }
}

impl fmt::Display for Pools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  policy: {}", self.config.policy.name())?;
        writeln!(f, "  page_shift: {}", self.config.shape.page_shift)?;
        writeln!(f, "  reserve: {}", self.config.reserve)?;
        let free = self.free.lock();
        for (name, (total, idle)) in [
            ("regions", free.regions.counts()),
            ("lists", free.lists.counts()),
            ("bounces", free.bounces.counts()),
        ] {
            writeln!(f, "  {name}: {total}\n  idle_{name}: {idle}")?;
        }
        writeln!(f, "  dirty_regions: {}", free.dirty)?;
        let mut counts = COUNT_NAMES.iter().zip(&self.counts);
        counts.try_for_each(|(name, count)| writeln!(f, "  {name}: {}", count.load(Relaxed)))
    }
}
