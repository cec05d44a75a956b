// SPDX-License-Identifier: GPL-2.0

//! The task that grows and shrinks a partition's pools, off the data path.

use super::pools::{new_bounce, new_list, FreeList, FreeLists, PoolConfig, Pools};
use crate::{
    lnd::log,
    proto::{nid::Nid, regions::KEEP_TIME, Millis},
    rdma::Pd,
    support::{
        clock,
        fault::Point,
        memory::gfp,
        prelude::*,
        ring::Ring,
        shutdown::ShutdownRef,
        task::{Next, Starter, Task, Work},
    },
};
use kernel::sync::Arc;

/// How often the resizer runs while a pool has more than its reserve.
const LOOK_TIME: Millis = 5000;
/// How often the resizer runs after a failed allocation, and while a connection waits.
const RETRY_TIME: Millis = 100;

/// Pools with a resizer task. Dropping this ends the task, which lets the pools be freed.
pub(crate) struct PoolSet(Arc<Pools>);

impl PoolSet {
    pub(crate) fn new(
        (task, starter): (Task, Starter),
        nid: Nid,
        pd: &Arc<Pd>,
        config: PoolConfig,
        shutdown_ref: ShutdownRef,
    ) -> Result<Self> {
        let pools = Pools::new(pd, config, task, shutdown_ref)?;
        let resizer = Resizer {
            nid,
            pools: pools.clone(),
            next_trim: 0,
        };
        starter.start(KBox::new(resizer, gfp()?)?);
        Ok(Self(pools))
    }
}

impl core::ops::Deref for PoolSet {
    type Target = Pools;

    fn deref(&self) -> &Pools {
        &self.0
    }
}

impl Drop for PoolSet {
    fn drop(&mut self) {
        self.free.lock().retired = true;
        self.resizer.wake();
    }
}

/// Allocates and frees for the pools, without their lock.
struct Resizer {
    nid: Nid,
    pools: Arc<Pools>,
    next_trim: Millis,
}

type Pick<T> = fn(&mut FreeLists) -> &mut FreeList<T>;

impl Resizer {
    /// Adds one item to `list` if the list is short. Returns whether it added one.
    fn grow<T>(&self, list: Pick<T>, what: &str, make: impl Fn() -> Result<T>) -> Result<bool> {
        let room = {
            let mut free = self.pools.free.lock();
            let list = list(&mut free);
            if !list.is_short() {
                return Ok(false);
            }
            list.room_needed()
        };
        let made = room
            .map(Ring::new)
            .transpose()
            .and_then(|ring| Ok((ring, make()?)));
        let (ring, item) = made.inspect_err(|&error| {
            list(&mut self.pools.free.lock()).stop_growing();
            log::pool_cannot_grow(self.nid, what, error);
        })?;

        let mut free = self.pools.free.lock();
        if let Some(ring) = ring {
            list(&mut free).move_to(ring);
        }
        list(&mut free).add(item);
        Ok(true)
    }

    fn trim<T>(&self, list: Pick<T>) {
        let surplus = list(&mut self.pools.free.lock()).surplus();
        for _ in 0..surplus {
            let item = list(&mut self.pools.free.lock()).discard();
            drop(item);
        }
    }
}

impl Work for Resizer {
    fn run(&mut self) -> Next {
        let Pools { pd, config, .. } = &*self.pools;
        if self.pools.free.lock().retired {
            // Destroying the loopback's CM ids waits for their handlers. Do it here, because
            // whoever drops the pools last may hold a lock.
            let loopback = self.pools.loopback.lock().take();
            drop(loopback);
            return Next::Done;
        }

        let grown = [
            self.grow(|free| &mut free.lists, "scatter lists", || new_list(pd)),
            self.grow(
                |free| &mut free.regions,
                "memory regions",
                || config.new_region(pd),
            ),
            self.grow(|free| &mut free.bounces, "bounce pages", new_bounce),
        ];
        let now = clock::now();
        if grown.contains(&Ok(true)) {
            let mut free = self.pools.free.lock();
            free.wake(1);
            free.wake_bouncers(1);
            return Next::Again;
        }
        if now >= self.next_trim || Point::PoolIdle.strikes().is_some() {
            self.next_trim = now.saturating_add(KEEP_TIME);
            self.trim(|free| &mut free.lists);
            self.trim(|free| &mut free.regions);
            self.trim(|free| &mut free.bounces);
        }
        // A connection that was woken may have closed without taking its items, so wake others.
        let mut free = self.pools.free.lock();
        free.wake(usize::MAX);
        free.wake_bouncers(usize::MAX);
        free.wake_sources();
        if grown.iter().any(Result::is_err) || free.has_waiters() {
            Next::Until(now.saturating_add(RETRY_TIME))
        } else if free.lists.has_grown() || free.regions.has_grown() || free.bounces.has_grown() {
            Next::Until(now.saturating_add(LOOK_TIME))
        } else {
            Next::Idle
        }
    }
}
