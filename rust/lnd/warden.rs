// SPDX-License-Identifier: GPL-2.0

//! The task that follows links, addresses and devices.
//!
//! An event only rings its bell. It then looks at how things are, so events may come in any order.

use super::{config, site::Sites};
use crate::{
    proto::{outage, Millis},
    support::{
        atomic::{Atomic, Relaxed},
        bell::Bell,
        clock,
        memory::gfp,
        netdev,
        prelude::*,
        task::{Actor, Flow, Spawner},
    },
};
use kernel::sync::Arc;

/// How often to look for NIs that are being deleted, and for domains that have failed.
const TICK: Millis = 1000;

/// The sites, with a task that tends them until this is dropped.
pub(super) struct Warden {
    _interfaces: netdev::Watch,
    pub(super) sites: Arc<Sites>,
    retired: Arc<Atomic<bool>>,
}

struct Rounds {
    /// When the last event will have had all of its effects.
    settled: Millis,
    /// When to inspect the sites, if they need it.
    due: Option<Millis>,
    sites: Arc<Sites>,
    retired: Arc<Atomic<bool>>,
}

impl Warden {
    /// `spawner` must allow flushing other work, as destroying a CM id does.
    pub(super) fn new(spawner: &Spawner) -> Result<Self> {
        let (task, starter) = spawner.task()?;
        let bell = Bell::new(task)?;
        let warden = Self {
            _interfaces: netdev::Watch::new(bell.clone())?,
            sites: Sites::new(bell)?,
            retired: Arc::new(Atomic::new(false), gfp()?)?,
        };
        let rounds = Rounds {
            settled: 0,
            due: Some(0),
            sites: warden.sites.clone(),
            retired: warden.retired.clone(),
        };
        starter.start(KBox::new(rounds, gfp()?)?);
        Ok(warden)
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        self.retired.store(true, Relaxed);
        self.sites.warden.ring();
    }
}

impl Actor for Rounds {
    fn run(&mut self) -> Flow {
        let now = clock::now();
        if self.sites.warden.has_rung() {
            self.settled = now.saturating_add(outage::SETTLE_TIME);
            self.due = Some(now);
        }
        if self.retired.load(Relaxed) {
            return Flow::Done;
        }
        self.sites.hasten_deletions(now);
        if self.due.is_some_and(|due| now >= due) || self.sites.has_failed_domain() {
            let troubled = self.sites.inspect();
            let delay = outage::next_look(now < self.settled || troubled, config::fails_over());
            self.due = delay.map(|delay| clock::now().saturating_add(delay));
        }
        let tick = clock::now().saturating_add(TICK);
        Flow::Until(self.due.map_or(tick, |due| due.min(tick)))
    }
}
