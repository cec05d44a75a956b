// SPDX-License-Identifier: GPL-2.0

//! Taking from the pools, and giving back.
//!
//! The data path only takes items and returns them. A connection that finds too few waits to be
//! woken.

use crate::{
    lnd::waiters::{Waiter, Waiters},
    lnet::Msg,
    proto::{
        free_list::{self, Fifo},
        plan,
        regions::{MrShape, Policy, Purpose},
        wire::MAX_PAYLOAD,
    },
    rdma::{Loopback, Mr, MrConfig, Pd, RwCtx},
    support::{
        atomic::{Atomic, Relaxed},
        bounce::{Bounce, Staged},
        compat::lock_promptly,
        memory::gfp,
        prelude::*,
        ring::Ring,
        shutdown::ShutdownRef,
        task::Task,
    },
};
use core::fmt;
use kernel::sync::{new_mutex, Arc, Mutex};

/// The configuration of the pools in each of an NI's partitions.
#[derive(Clone, Copy)]
pub(crate) struct PoolConfig {
    pub(crate) shape: MrShape,
    pub(crate) policy: Policy,
    pub(crate) reserve: usize,
}

impl PoolConfig {
    pub(super) fn new_region(&self, pd: &Arc<Pd>) -> Result<KBox<Mr>> {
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

pub(super) fn new_list(pd: &Arc<Pd>) -> Result<RwCtx<Staged<Msg>>> {
    RwCtx::new(pd, plan::MAX_VECTOR)
}

pub(super) fn new_bounce() -> Result<KBox<Bounce>> {
    Bounce::new(MAX_PAYLOAD)
}

/// A scatter list that a transfer has taken, perhaps with a region.
pub(crate) struct Lease {
    pub(crate) ctx: RwCtx<Staged<Msg>>,
    /// The pools expect to get a region back with the list.
    pub(crate) has_region: bool,
}

pub(super) type FreeList<T> = free_list::FreeList<Ring<T>>;

impl<T> Fifo for Ring<T> {
    type Item = T;

    fn fill(&self) -> (usize, usize) {
        (self.len(), self.capacity())
    }

    fn push(&mut self, item: T) -> Result<(), T> {
        Ring::push(self, item)
    }

    fn pop(&mut self) -> Option<T> {
        Ring::pop(self)
    }
}

pub(super) struct FreeLists {
    pub(super) lists: FreeList<RwCtx<Staged<Msg>>>,
    pub(super) regions: FreeList<KBox<Mr>>,
    pub(super) bounces: FreeList<KBox<Bounce>>,
    /// The connections that wait for a list or a region, for each [`Purpose`], and the connections
    /// that wait for bounce pages.
    waiters: [Waiters; 3],
    bouncers: Waiters,
    /// The number of dirty regions, and the connections that hold them.
    dirty: usize,
    holders: Waiters,
    reserve: usize,
    pub(super) retired: bool,
}

impl FreeLists {
    /// Wakes up to `most` connections for which there are enough lists and regions, the most urgent
    /// first.
    pub(super) fn wake(&mut self, mut most: usize) {
        for (waiters, purpose) in self.waiters.iter_mut().zip(Purpose::ALL) {
            if waiters.is_empty() {
                continue;
            }
            let keep = purpose.leaves(self.reserve);
            let spare = self
                .lists
                .spare(keep)
                .min(self.regions.spare(keep))
                .min(most);
            most = most.saturating_sub((0..spare).take_while(|_| waiters.wake_one()).count());
        }
    }

    /// Wakes up to `most` connections for which there are bounce pages.
    pub(super) fn wake_bouncers(&mut self, most: usize) {
        (0..self.bounces.spare(0).min(most)).all(|_| self.bouncers.wake_one());
    }

    /// Wakes as many sources as there are idle lists, because some sources need no region.
    pub(super) fn wake_sources(&mut self) {
        let [sources, ..] = &mut self.waiters;
        (0..self.lists.spare(0)).all(|_| sources.wake_one());
    }

    pub(super) fn has_waiters(&self) -> bool {
        !(self.waiters.iter().all(Waiters::is_empty) && self.bouncers.is_empty())
    }
}

/// What is counted for debugfs.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    Registrations,
    Invalidations,
    /// The invalidations that a peer's message has made. They also count as `Invalidations`.
    RemoteInvalidations,
    CacheHits,
    /// How often the flush trigger was reached. Connections start a flush when this count changes.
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
    /// The loopback connection, which is created when GPU memory first needs it.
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
            lists: FreeList::new(Ring::new(config.reserve)?, || new_list(pd))?,
            regions: FreeList::new(Ring::new(config.reserve)?, || config.new_region(pd))?,
            bounces: FreeList::new(Ring::new(1)?, new_bounce)?,
            waiters: Default::default(),
            bouncers: Waiters::default(),
            dirty: 0,
            holders: Waiters::default(),
            reserve: config.reserve,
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

    /// Takes a scatter list, and also a region if `has_region`. If too few are idle, returns `None`
    /// and has `waiter` woken when it should try again.
    pub(crate) fn take(
        &self,
        purpose: Purpose,
        has_region: bool,
        waiter: &Arc<Waiter>,
    ) -> Option<Lease> {
        let (free, keep) = (
            &mut *lock_promptly(&self.free),
            purpose.leaves(self.config.reserve),
        );
        let available = free.lists.offers(keep) & (!has_region || free.regions.offers(keep));
        let lease = available
            .then(|| free.lists.take())
            .flatten()
            .map(|mut ctx| {
                ctx.swap_mr(has_region.then(|| free.regions.take()).flatten());
                Lease { ctx, has_region }
            });
        if lease.is_none() && free.waiters.get_mut(purpose as usize)?.join(waiter) {
            self.count(Count::Waits);
        }
        if free.lists.is_low() || free.regions.is_low() {
            self.resizer.wake();
        }
        lease
    }

    /// Takes bounce pages. If none are idle, returns `None` and has `waiter` woken when it should
    /// try again.
    pub(crate) fn take_bounce(&self, waiter: &Arc<Waiter>) -> Option<KBox<Bounce>> {
        let free = &mut *self.free.lock();
        if !free.bounces.offers(0) {
            if free.bouncers.join(waiter) {
                self.count(Count::Waits);
            }
            self.resizer.wake();
        }
        free.bounces.take()
    }

    /// Takes back a list that has been unmapped.
    pub(crate) fn put(
        &self,
        Lease {
            mut ctx,
            has_region,
        }: Lease,
    ) {
        let mr = ctx.swap_mr(None);
        if has_region && mr.is_none() {
            self.regions_lost(1);
        }
        let mut free = lock_promptly(&self.free);
        free.lists.put(Some(ctx));
        free.regions.put(mr);
        free.wake(1);
    }

    pub(crate) fn put_region(&self, mr: KBox<Mr>) {
        let mut free = self.free.lock();
        free.regions.put(Some(mr));
        free.wake(1);
    }

    pub(crate) fn put_bounce(&self, bounce: KBox<Bounce>) {
        let mut free = self.free.lock();
        free.bounces.put(Some(bounce));
        free.wake_bouncers(1);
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
            free.holders = Waiters::default();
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
