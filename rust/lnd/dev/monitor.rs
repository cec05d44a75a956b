// SPDX-License-Identifier: GPL-2.0

//! The task that follows links, addresses and devices.
//!
//! An event only wakes the task. The task then inspects the current state, so events may come in
//! any order.

use super::list::DevList;
use crate::{
    lnd::config,
    proto::{outage, Millis},
    support::{
        atomic::Relaxed,
        clock,
        memory::gfp,
        netdev,
        notifier::Notifier,
        prelude::*,
        task::{Next, Spawner, Work},
    },
};
use kernel::sync::Arc;

/// How often to check for NIs that are being deleted, and for protection domains that have failed.
const TICK: Millis = 1000;

/// The device list, with a task that keeps it up to date until this is dropped.
pub(crate) struct Monitor {
    _interfaces: netdev::Watch,
    pub(crate) devs: Arc<DevList>,
}

struct MonitorWork {
    /// When the last event will have had all of its effects.
    settled: Millis,
    /// When to inspect the list next, if an inspection is needed.
    due: Option<Millis>,
    devs: Arc<DevList>,
}

impl Monitor {
    /// `spawner` must allow flushing other work, as destroying a CM id does.
    pub(crate) fn new(spawner: &Spawner) -> Result<Self> {
        let (task, starter) = spawner.task()?;
        let notifier = Notifier::new(task)?;
        let monitor = Self {
            _interfaces: netdev::Watch::new(notifier.clone())?,
            devs: DevList::new(notifier)?,
        };
        let work = MonitorWork {
            settled: 0,
            due: Some(0),
            devs: monitor.devs.clone(),
        };
        starter.start(KBox::new(work, gfp()?)?);
        Ok(monitor)
    }
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.devs.retired.store(true, Relaxed);
        self.devs.notifier.notify();
    }
}

impl Work for MonitorWork {
    fn run(&mut self) -> Next {
        let now = clock::now();
        if self.devs.notifier.take_pending() {
            self.settled = now.saturating_add(outage::SETTLE_TIME);
            self.due = Some(now);
        }
        if self.devs.retired.load(Relaxed) {
            return Next::Done;
        }
        self.devs.close_for_deletions(now);
        if self.due.is_some_and(|due| now >= due) || self.devs.has_failed_pd() {
            let troubled = self.devs.inspect();
            let delay = outage::next_look(now < self.settled || troubled, config::fails_over());
            self.due = delay.map(|delay| clock::now().saturating_add(delay));
        }
        let tick = clock::now().saturating_add(TICK);
        Next::Until(self.due.map_or(tick, |due| due.min(tick)))
    }
}
