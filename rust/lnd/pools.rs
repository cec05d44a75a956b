// SPDX-License-Identifier: GPL-2.0

//! A partition's scatter lists, memory regions and bounce pages, and the task that sizes them.
//!
//! The data path only takes and returns. A connection that finds too little waits to be woken.

use super::{report, shelf::Shelf};
use crate::{
    proto::{plan, wire::MAX_PAYLOAD, Millis},
    rdma::{Capabilities, Domain, Region, ScatterList},
    support::{
        bounce::Bounce,
        clock,
        pages::Vector,
        ring::Ring,
        task::{Actor, Flow, Spawner, Task},
        tether::Tether,
    },
};
use kernel::{
    list::{
        impl_list_arc_safe, impl_list_item, AtomicTracker, List, ListArc, ListLinks, TryNewListArc,
    },
    page::PAGE_SHIFT,
    prelude::*,
    sync::{new_mutex, Arc, Mutex},
};

/// The reserve is this fraction of `fmr_pool_size`, within these bounds.
const RESERVE_DIVISOR: usize = 16;
const MIN_RESERVE: usize = 8;
const MAX_RESERVE: usize = 1024;
/// Items that nobody needed for this long are freed.
const IDLE_TIME: Millis = 5000;
/// The wait after a failed allocation.
const RETRY_TIME: Millis = 100;

/// The regions that suit a device.
#[derive(Clone, Copy)]
pub(super) struct RegionShape {
    page_shift: u32,
    pages: u32,
}

impl RegionShape {
    /// There are none if it cannot register the largest payload.
    pub(super) fn for_device(device: &Capabilities) -> Option<Self> {
        let page_shift = plan::region_page_shift(PAGE_SHIFT as u32, device.page_sizes)?;
        let pages = plan::region_pages(page_shift, device.region_pages);
        (device.fast_registration && pages >= plan::max_iov(page_shift))
            .then_some(Self { page_shift, pages })
    }

    /// Whether one region can cover `vector` and nothing else.
    pub(super) fn fits(&self, vector: Vector<'_>) -> bool {
        let fragments = vector
            .fragments()
            .map(|fragment| (fragment.offset, fragment.len));
        plan::fits_region(fragments, self.page_shift, self.pages)
    }
}

/// What a transfer takes from the pools.
#[derive(Default)]
pub(super) struct Kit {
    pub(super) list: Option<ScatterList>,
    pub(super) region: Option<Region>,
    pub(super) bounce: Option<Bounce>,
}

/// Who wants a kit. Each leaves some items for those whose progress depends on less.
#[derive(Clone, Copy)]
pub(super) enum Want {
    /// A list. A source depends on the device alone.
    Source,
    /// A list and a region. The peer has the data ready.
    PutSink { bounce: bool },
    /// The same, but the peer may take any time to answer.
    GetSink { bounce: bool },
}

/// A connection's place in the queue for the pools.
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
impl_list_item! {
    impl ListItem<0> for Waiter { using ListLinks { self.links }; }
}

impl Waiter {
    pub(super) fn new(task: Task) -> Result<Arc<Self>> {
        let waiter = pin_init!(Self {
            task,
            links <- ListLinks::new(),
            tracker <- AtomicTracker::new(),
        });
        Arc::pin_init(waiter, GFP_KERNEL)
    }
}

struct Stock {
    lists: Shelf<ScatterList>,
    regions: Shelf<Region>,
    bounces: Shelf<Bounce>,
    waiters: List<Waiter>,
    retired: bool,
}

impl Stock {
    fn is_low(&self) -> bool {
        self.lists.is_low() || self.regions.is_low() || self.bounces.is_low()
    }

    fn wake_waiters(&mut self) {
        while let Some(waiter) = self.waiters.pop_front() {
            waiter.task.wake();
        }
    }
}

#[pin_data]
pub(super) struct Pools {
    #[pin]
    stock: Mutex<Stock>,
    pub(super) shape: RegionShape,
    /// The idle items that one rank of [`Want`] leaves for the next.
    margin: usize,
    keeper: Task,
    domain: Arc<Domain>,
    // Dropped last, so the NI's shutdown waits until all of this is freed.
    _tether: Tether,
}

fn new_list(domain: &Arc<Domain>) -> Result<ScatterList> {
    ScatterList::new(domain, plan::MAX_VECTOR)
}

fn new_region(domain: &Arc<Domain>, shape: RegionShape) -> Result<Region> {
    Region::new(domain, shape.page_shift, shape.pages)
}

fn new_bounce() -> Result<Bounce> {
    Bounce::new(MAX_PAYLOAD)
}

impl Pools {
    /// Makes pools with their reserves, and starts the task that keeps them.
    pub(super) fn start(
        spawner: &Spawner,
        domain: &Arc<Domain>,
        shape: RegionShape,
        size: usize,
        tether: Tether,
    ) -> Result<OwnedPools> {
        let reserve = (size / RESERVE_DIVISOR).clamp(MIN_RESERVE, MAX_RESERVE);
        let stock = Stock {
            lists: Shelf::new(reserve, || new_list(domain))?,
            regions: Shelf::new(reserve, || new_region(domain, shape))?,
            bounces: Shelf::new(1, new_bounce)?,
            waiters: List::new(),
            retired: false,
        };
        let (keeper, starter) = spawner.task(None)?;
        let pools = pin_init!(Self {
            stock <- new_mutex!(stock),
            shape,
            margin: reserve / 8,
            keeper,
            domain: domain.clone(),
            _tether: tether,
        });
        let pools = Arc::pin_init(pools, GFP_KERNEL)?;
        let keeper = Keeper {
            pools: pools.clone(),
            next_trim: 0,
        };
        starter.start(KBox::new(keeper, GFP_KERNEL)?);
        Ok(OwnedPools(pools))
    }

    /// Takes a whole kit, or has `waiter` woken when there may be one.
    pub(super) fn take(&self, want: Want, waiter: &Arc<Waiter>) -> Option<Kit> {
        let (one, two) = (self.margin, self.margin.saturating_mul(2));
        let (keep_lists, keep_regions, bounce) = match want {
            Want::Source => (0, None, false),
            Want::PutSink { bounce } => (one, Some(0), bounce),
            Want::GetSink { bounce } => (two, Some(one), bounce),
        };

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
            // It has no second reference for lists if it is waiting already.
            if let Ok(waiter) = ListArc::try_from_arc(waiter.clone()) {
                stock.waiters.push_back(waiter);
            }
        }
        if stock.is_low() {
            self.keeper.wake();
        }
        kit
    }

    /// Takes a region for a source, which can do without, if no sink will miss it.
    pub(super) fn spare_region(&self) -> Option<Region> {
        let mut stock = self.stock.lock();
        let offered = stock.regions.offers(self.margin.saturating_mul(2));
        let region = offered.then(|| stock.regions.take()).flatten();
        if stock.is_low() {
            self.keeper.wake();
        }
        region
    }

    pub(super) fn put(&self, kit: Kit) {
        let mut stock = self.stock.lock();
        stock.lists.put(kit.list);
        stock.regions.put(kit.region);
        stock.bounces.put(kit.bounce);
        stock.wake_waiters();
    }

    /// Notes that a region had to be destroyed.
    pub(super) fn region_lost(&self) {
        self.stock.lock().regions.forget();
        self.keeper.wake();
    }
}

/// Pools whose task ends, and frees them, when this is dropped.
pub(super) struct OwnedPools(Arc<Pools>);

impl core::ops::Deref for OwnedPools {
    type Target = Pools;

    fn deref(&self) -> &Pools {
        &self.0
    }
}

impl Drop for OwnedPools {
    fn drop(&mut self) {
        self.stock.lock().retired = true;
        self.keeper.wake();
    }
}

/// Allocates and frees for the pools, without their lock.
struct Keeper {
    pools: Arc<Pools>,
    next_trim: Millis,
}

type Pick<T> = fn(&mut Stock) -> &mut Shelf<T>;

impl Keeper {
    /// Adds one item to a shelf that is short, and says whether it did.
    fn grow<T>(&self, shelf: Pick<T>, what: &str, make: impl Fn() -> Result<T>) -> Result<bool> {
        let room = {
            let mut stock = self.pools.stock.lock();
            let shelf = shelf(&mut stock);
            if !shelf.is_short() {
                return Ok(false);
            }
            shelf.room_needed()
        };
        let made = room
            .map(Ring::new)
            .transpose()
            .and_then(|ring| Ok((ring, make()?)));
        let (ring, item) = made.inspect_err(|&error| report::pool_stunted(what, error))?;

        let mut stock = self.pools.stock.lock();
        if let Some(ring) = ring {
            shelf(&mut stock).move_to(ring);
        }
        shelf(&mut stock).add(item);
        stock.wake_waiters();
        Ok(true)
    }

    fn trim<T>(&self, shelf: Pick<T>) {
        let surplus = shelf(&mut self.pools.stock.lock()).surplus();
        for _ in 0..surplus {
            let item = shelf(&mut self.pools.stock.lock()).discard();
            drop(item);
        }
    }
}

impl Actor for Keeper {
    fn run(&mut self) -> Flow {
        let Pools { domain, shape, .. } = &*self.pools;
        if self.pools.stock.lock().retired {
            return Flow::Done;
        }

        let grown = [
            self.grow(
                |stock| &mut stock.lists,
                "scatter lists",
                || new_list(domain),
            ),
            self.grow(
                |stock| &mut stock.regions,
                "memory regions",
                || new_region(domain, *shape),
            ),
            self.grow(|stock| &mut stock.bounces, "bounce pages", new_bounce),
        ];
        let now = clock::now();
        if grown.contains(&Ok(true)) {
            return Flow::Again;
        }
        if grown.iter().any(Result::is_err) {
            return Flow::Until(now.saturating_add(RETRY_TIME));
        }

        if now >= self.next_trim {
            self.next_trim = now.saturating_add(IDLE_TIME);
            self.trim(|stock| &mut stock.lists);
            self.trim(|stock| &mut stock.regions);
            self.trim(|stock| &mut stock.bounces);
        }
        let stock = self.pools.stock.lock();
        if stock.lists.has_grown() || stock.regions.has_grown() || stock.bounces.has_grown() {
            Flow::Until(self.next_trim)
        } else {
            Flow::Idle
        }
    }
}
