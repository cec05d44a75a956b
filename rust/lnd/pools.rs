// SPDX-License-Identifier: GPL-2.0

//! A partition's scatter lists, memory regions and bounce pages.
//!
//! The data path only takes and returns. A connection that finds too little waits to be woken.

use super::shelf::Shelf;
use crate::{
    proto::{
        plan,
        regions::{self, Policy, RegionShape, Want},
        wire::MAX_PAYLOAD,
    },
    rdma::{Domain, Loopback, Region, RegionConfig, ScatterList},
    support::{
        atomic::{Atomic, Relaxed},
        bounce::Bounce,
        compat::list_item,
        memory::gfp,
        pages::Vector,
        prelude::*,
        task::Task,
        tether::Tether,
    },
};
use core::fmt;
use kernel::{
    list::{impl_list_arc_safe, AtomicTracker, List, ListArc, ListLinks, TryNewListArc},
    sync::{new_mutex, Arc, Mutex},
};

/// What the pools of an NI's partitions are like.
#[derive(Clone, Copy)]
pub(super) struct PoolConfig {
    pub(super) shape: RegionShape,
    pub(super) policy: Policy,
    pub(super) reserve: usize,
}

impl PoolConfig {
    /// Whether one region can cover `vector` and nothing else.
    pub(super) fn fits(&self, vector: Vector<'_>) -> bool {
        self.shape.fits(
            vector
                .fragments()
                .map(|fragment| (fragment.offset, fragment.len)),
        )
    }

    pub(super) fn new_region(&self, domain: &Arc<Domain>) -> Result<Region> {
        let config = RegionConfig {
            gaps: self.shape.gaps,
            page_shift: self.shape.page_shift,
            entries: self.shape.entries,
            memory: match self.policy {
                Policy::Fmr { cache: true, .. } => self.shape.entries as usize,
                _ => 0,
            },
        };
        Region::new(domain, &config)
    }
}

pub(super) fn new_list(domain: &Arc<Domain>) -> Result<ScatterList> {
    ScatterList::new(domain, plan::MAX_VECTOR)
}

pub(super) fn new_bounce() -> Result<Bounce> {
    Bounce::new(MAX_PAYLOAD)
}

/// What a transfer takes from the pools.
#[derive(Default)]
pub(super) struct Kit {
    pub(super) list: Option<ScatterList>,
    pub(super) region: Option<Region>,
    pub(super) bounce: Option<Bounce>,
}

/// A connection's place in a [`Waiters`].
#[pin_data]
pub(super) struct Waiter {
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
    pub(super) fn new(task: Task) -> Result<Arc<Self>> {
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

pub(super) struct Stock {
    pub(super) lists: Shelf<ScatterList>,
    pub(super) regions: Shelf<Region>,
    pub(super) bounces: Shelf<Bounce>,
    /// The connections that found too little.
    pub(super) waiters: Waiters,
    /// The regions that connections keep valid, and those connections.
    dirty: usize,
    holders: Waiters,
    pub(super) retired: bool,
}

impl Stock {
    fn is_low(&self) -> bool {
        self.lists.is_low() || self.regions.is_low() || self.bounces.is_low()
    }
}

/// What is counted for debugfs.
#[derive(Clone, Copy)]
pub(super) enum Count {
    Registrations,
    Invalidations,
    CacheHits,
    /// Times that the flush trigger was reached. Connections watch this one.
    TriggeredFlushes,
    TimedFlushes,
    GatheredSources,
    BouncedSinks,
    Waits,
}

const COUNT_NAMES: [&str; 8] = [
    "registrations",
    "invalidations",
    "cache_hits",
    "triggered_flushes",
    "timed_flushes",
    "gathered_sources",
    "bounced_sinks",
    "waits",
];

#[pin_data]
pub(super) struct Pools {
    #[pin]
    pub(super) stock: Mutex<Stock>,
    /// Made when GPU memory first needs it.
    #[pin]
    pub(super) loopback: Mutex<Option<Loopback>>,
    pub(super) config: PoolConfig,
    counts: [Atomic<u64>; COUNT_NAMES.len()],
    pub(super) keeper: Task,
    pub(super) domain: Arc<Domain>,
    // Dropped last, so the NI's shutdown waits until all of this is freed.
    _tether: Tether,
}

impl Pools {
    /// Makes pools with their reserves. `keeper` is woken when they should grow.
    pub(super) fn new(
        domain: &Arc<Domain>,
        config: PoolConfig,
        keeper: Task,
        tether: Tether,
    ) -> Result<Arc<Self>> {
        let stock = Stock {
            lists: Shelf::new(config.reserve, || new_list(domain))?,
            regions: Shelf::new(config.reserve, || config.new_region(domain))?,
            bounces: Shelf::new(1, new_bounce)?,
            waiters: Waiters(List::new()),
            dirty: 0,
            holders: Waiters(List::new()),
            retired: false,
        };
        let pools = pin_init!(Self {
            stock <- new_mutex!(stock),
            loopback <- new_mutex!(None),
            config,
            counts: COUNT_NAMES.map(|_| Atomic::new(0)),
            keeper,
            domain: domain.clone(),
            _tether: tether,
        });
        Arc::pin_init(pools, gfp()?)
    }

    pub(super) fn count(&self, count: Count) {
        if let Some(count) = self.counts.get(count as usize) {
            count.add(1, Relaxed);
        }
    }

    pub(super) fn read(&self, count: Count) -> u64 {
        self.counts
            .get(count as usize)
            .map_or(0, |count| count.load(Relaxed))
    }

    /// Takes a whole kit, or has `waiter` woken when there may be one.
    pub(super) fn take(&self, want: Want, waiter: &Arc<Waiter>) -> Option<Kit> {
        let (keep_lists, keep_regions) = want.leaves(self.config.reserve);
        let bounce = want.bounces();

        let mut stock = self.stock.lock();
        let available = stock.lists.offers(keep_lists)
            & keep_regions.map_or(true, |keep| stock.regions.offers(keep))
            & (!bounce || stock.bounces.offers(0));
        let kit = available.then(|| Kit {
            list: stock.lists.take(),
            region: keep_regions.and_then(|_| stock.regions.take()),
            bounce: bounce.then(|| stock.bounces.take()).flatten(),
        });
        if !available {
            stock.waiters.join(waiter);
            self.count(Count::Waits);
        }
        if stock.is_low() {
            self.keeper.wake();
        }
        kit
    }

    /// Takes a region for a source, which can do without, if no sink will miss it.
    pub(super) fn spare_region(&self) -> Option<Region> {
        let mut stock = self.stock.lock();
        let offered = stock
            .regions
            .offers(regions::left_by_sources(self.config.reserve));
        let region = offered.then(|| stock.regions.take()).flatten();
        if stock.is_low() {
            self.keeper.wake();
        }
        region
    }

    /// Takes bounce pages for a sink that turns out to need them, and can no longer wait.
    pub(super) fn urgent_bounce(&self) -> Result<Bounce> {
        let idle = {
            let bounces = &mut self.stock.lock().bounces;
            bounces.offers(0).then(|| bounces.take()).flatten()
        };
        self.keeper.wake();
        idle.map_or_else(
            || new_bounce().inspect(|_| self.stock.lock().bounces.count_taken()),
            Ok,
        )
    }

    pub(super) fn put(&self, kit: Kit) {
        let mut stock = self.stock.lock();
        stock.lists.put(kit.list);
        stock.regions.put(kit.region);
        stock.bounces.put(kit.bounce);
        stock.waiters.wake_all();
    }

    /// Notes that regions were destroyed.
    pub(super) fn regions_lost(&self, count: usize) {
        self.stock.lock().regions.forget(count);
        self.keeper.wake();
    }

    /// Notes that `holder` keeps one more dirty region. At the trigger, all holders are woken.
    pub(super) fn region_dirtied(&self, holder: &Arc<Waiter>) {
        let mut stock = self.stock.lock();
        stock.dirty = stock.dirty.saturating_add(1);
        stock.holders.join(holder);
        if self.config.policy.starts_flush(stock.dirty) {
            self.count(Count::TriggeredFlushes);
            stock.holders.wake_all();
        }
    }

    /// Notes that dirty regions were reused, invalidated or destroyed.
    pub(super) fn regions_cleaned(&self, count: usize) {
        let mut stock = self.stock.lock();
        stock.dirty = stock.dirty.saturating_sub(count);
        // Closed connections must not pile up on the list.
        if stock.dirty == 0 {
            stock.holders.0 = List::new();
        }
    }
}

impl fmt::Display for Pools {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  policy: {}", self.config.policy.name())?;
        writeln!(f, "  page_shift: {}", self.config.shape.page_shift)?;
        writeln!(f, "  reserve: {}", self.config.reserve)?;
        let stock = self.stock.lock();
        for (name, (total, idle)) in [
            ("regions", stock.regions.census()),
            ("lists", stock.lists.census()),
            ("bounces", stock.bounces.census()),
        ] {
            writeln!(f, "  {name}: {total}\n  idle_{name}: {idle}")?;
        }
        writeln!(f, "  dirty_regions: {}", stock.dirty)?;
        let mut counts = COUNT_NAMES.iter().zip(&self.counts);
        counts.try_for_each(|(name, count)| writeln!(f, "  {name}: {}", count.load(Relaxed)))
    }
}
