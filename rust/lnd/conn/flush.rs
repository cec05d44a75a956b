// SPDX-License-Identifier: GPL-2.0

//! Invalidating a connection's dirty regions, under `mr_policy=fmr`.

use super::{
    super::pools::{Count, Kit, Pools},
    channel::Channel,
    Conn,
};
use crate::{
    proto::{regions::DIRTY_TIME, Millis},
    support::clock,
};

/// Send slots that a flush leaves for answers and NOOPs.
const SPARE_SLOTS: u32 = 4;

#[derive(Default)]
pub(super) struct Flush {
    /// When the dirty regions must go at the latest, if there are any.
    deadline: Option<Millis>,
    /// The pool's count of triggered flushes when the first of them became dirty.
    round: u64,
    /// A flush has begun, and waits for send slots.
    running: bool,
}

impl Flush {
    pub(super) fn note_dirty(&mut self, conn: &Conn, pools: &Pools) {
        if self.deadline.is_none() {
            self.deadline = Some(clock::now().saturating_add(DIRTY_TIME));
            self.round = pools.read(Count::TriggeredFlushes);
        }
        pools.region_dirtied(&conn.holder);
    }

    /// When the connection's task must run to begin a flush.
    pub(super) fn deadline(&self) -> Option<Millis> {
        self.deadline.filter(|_| !self.running)
    }
}

impl Channel {
    fn return_flushed(&mut self) {
        while let Some(region) = self.qp.take_flushed() {
            self.pools.put(Kit {
                region: Some(region),
                ..Kit::default()
            });
        }
    }

    /// Returns the regions that are clean again, and invalidates the dirty ones if that is due.
    pub(super) fn tend_regions(&mut self, now: Millis) {
        self.return_flushed();
        let Some(deadline) = self.flush.deadline else {
            return;
        };
        if !self.flush.running && self.pools.read(Count::TriggeredFlushes) == self.flush.round {
            if now < deadline {
                return;
            }
            if self.qp.dirty_regions() > 0 {
                self.pools.count(Count::TimedFlushes);
            }
        }

        let mut flushed = 0usize;
        while self.qp.free_slots() > SPARE_SLOTS {
            match self.qp.flush_region() {
                Ok(true) => flushed = flushed.saturating_add(1),
                result => {
                    self.check(result.map(drop));
                    break;
                }
            }
            self.pools.count(Count::Invalidations);
        }
        self.pools.regions_cleaned(flushed);
        self.flush.running = true;
        if self.qp.dirty_regions() == 0 {
            self.flush = Flush::default();
        }
    }

    /// Writes off the dirty regions of a connection that has stopped. They go with its queue pair.
    pub(super) fn write_off_regions(&mut self) {
        self.return_flushed();
        let dirty = self.qp.dirty_regions();
        let lost = dirty.saturating_add(self.qp.flushing_regions());
        if lost > 0 {
            self.pools.regions_cleaned(dirty);
            self.pools.regions_lost(lost);
        }
    }
}
