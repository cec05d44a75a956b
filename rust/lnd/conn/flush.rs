// SPDX-License-Identifier: GPL-2.0

//! Invalidating a connection's dirty regions, under `mr_policy=fmr`.

use super::{
    super::pools::{Count, Kit},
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
    pub(super) fn note_dirty(&mut self, conn: &Conn) {
        if self.deadline.is_none() {
            self.deadline = Some(clock::now().saturating_add(DIRTY_TIME));
            self.round = conn.pools().read(Count::TriggeredFlushes);
        }
        conn.pools().region_dirtied(&conn.holder);
    }

    /// When the connection's task must run to begin a flush.
    pub(super) fn deadline(&self) -> Option<Millis> {
        self.deadline.filter(|_| !self.running)
    }
}

impl Channel {
    fn return_flushed(&mut self, conn: &Conn) {
        while let Some(region) = self.qp.take_flushed() {
            conn.pools().put(Kit {
                region: Some(region),
                ..Kit::default()
            });
        }
    }

    /// Returns the regions that are clean again, and invalidates the dirty ones if that is due.
    pub(super) fn tend_regions(&mut self, conn: &Conn, now: Millis) {
        self.return_flushed(conn);
        let (Some(deadline), pools) = (self.flush.deadline, conn.pools()) else {
            return;
        };
        if !self.flush.running && pools.read(Count::TriggeredFlushes) == self.flush.round {
            if now < deadline {
                return;
            }
            if self.qp.dirty_regions() > 0 {
                pools.count(Count::TimedFlushes);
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
            pools.count(Count::Invalidations);
        }
        pools.regions_cleaned(flushed);
        self.flush.running = true;
        if self.qp.dirty_regions() == 0 {
            self.flush = Flush::default();
        }
    }

    /// Destroys the dirty regions of a connection that has stopped.
    pub(super) fn destroy_regions(&mut self, conn: &Conn) {
        self.return_flushed(conn);
        let (dirty, lost) = self.qp.destroy_dirty();
        if lost > 0 {
            conn.pools().regions_cleaned(dirty);
            conn.pools().regions_lost(lost);
        }
    }
}
