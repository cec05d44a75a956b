// SPDX-License-Identifier: GPL-2.0

//! The task that follows links, addresses and devices.
//!
//! An event only rings its bell. It then looks at how things are, so events may come in any order.

use super::{config, site::Sites};
use crate::{
    proto::{outage, Millis},
    support::{
        bell::Bell,
        clock,
        memory::gfp,
        netdev,
        task::{Actor, Flow, Spawner},
    },
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc,
    },
};

/// The sites, with a task that tends them until this is dropped.
pub(super) struct Warden {
    _interfaces: netdev::Watch,
    pub(super) sites: Arc<Sites>,
    retired: Arc<Atomic<bool>>,
}

struct Rounds {
    /// When the last event will have had all of its effects.
    settled: Millis,
    sites: Arc<Sites>,
    retired: Arc<Atomic<bool>>,
}

impl Warden {
    /// `spawner` must allow flushing other work, as destroying a CM id does.
    pub(super) fn new(spawner: &Spawner) -> Result<Self> {
        let (task, starter) = spawner.task(None)?;
        let bell = Bell::new(task)?;
        let warden = Self {
            _interfaces: netdev::Watch::new(bell.clone())?,
            sites: Sites::new(bell)?,
            retired: Arc::new(Atomic::new(false), gfp()?)?,
        };
        let rounds = Rounds {
            settled: 0,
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
        }
        if self.retired.load(Relaxed) {
            return Flow::Done;
        }
        let troubled = self.sites.inspect();
        match outage::next_look(now < self.settled || troubled, config::fails_over()) {
            Some(delay) => Flow::Until(clock::now().saturating_add(delay)),
            None => Flow::Idle,
        }
    }
}
