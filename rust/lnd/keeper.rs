// SPDX-License-Identifier: GPL-2.0

//! The task that grows and shrinks a partition's pools, off the data path.

use super::{
    pools::{new_bounce, new_list, PoolConfig, Pools, Stock},
    report,
    shelf::Shelf,
};
use crate::{
    proto::{nid::Nid, Millis},
    rdma::Domain,
    support::{
        clock,
        memory::gfp,
        prelude::*,
        ring::Ring,
        task::{Actor, Flow, Starter, Task},
        tether::Tether,
    },
};
use kernel::sync::Arc;

/// Items that nobody needed for this long are freed.
const IDLE_TIME: Millis = 5000;
/// The wait after a failed allocation.
const RETRY_TIME: Millis = 100;

/// Pools with a keeper, which ends and frees them when this is dropped.
pub(super) struct KeptPools(Arc<Pools>);

impl KeptPools {
    pub(super) fn new(
        (task, starter): (Task, Starter),
        nid: Nid,
        domain: &Arc<Domain>,
        config: PoolConfig,
        tether: Tether,
    ) -> Result<Self> {
        let pools = Pools::new(domain, config, task, tether)?;
        let keeper = Keeper {
            nid,
            pools: pools.clone(),
            next_trim: 0,
        };
        starter.start(KBox::new(keeper, gfp()?)?);
        Ok(Self(pools))
    }
}

impl core::ops::Deref for KeptPools {
    type Target = Pools;

    fn deref(&self) -> &Pools {
        &self.0
    }
}

impl Drop for KeptPools {
    fn drop(&mut self) {
        self.stock.lock().retired = true;
        self.keeper.wake();
    }
}

/// Allocates and frees for the pools, without their lock.
struct Keeper {
    nid: Nid,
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
        let (ring, item) =
            made.inspect_err(|&error| report::pool_stunted(self.nid, what, error))?;

        let mut stock = self.pools.stock.lock();
        if let Some(ring) = ring {
            shelf(&mut stock).move_to(ring);
        }
        shelf(&mut stock).add(item);
        stock.waiters.wake_all();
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
        let Pools { domain, config, .. } = &*self.pools;
        if self.pools.stock.lock().retired {
            // Destroying its CM ids waits for handlers, so it must not be left to a holder of locks.
            let loopback = self.pools.loopback.lock().take();
            drop(loopback);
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
                || config.new_region(domain),
            ),
            self.grow(|stock| &mut stock.bounces, "bounce pages", new_bounce),
        ];
        let now = clock::now();
        if grown.contains(&Ok(true)) {
            return Flow::Again;
        }
        if now >= self.next_trim {
            self.next_trim = now.saturating_add(IDLE_TIME);
            self.trim(|stock| &mut stock.lists);
            self.trim(|stock| &mut stock.regions);
            self.trim(|stock| &mut stock.bounces);
        }
        if grown.iter().any(Result::is_err) {
            return Flow::Until(now.saturating_add(RETRY_TIME));
        }
        let stock = self.pools.stock.lock();
        if stock.lists.has_grown() || stock.regions.has_grown() || stock.bounces.has_grown() {
            Flow::Until(self.next_trim)
        } else {
            Flow::Idle
        }
    }
}
