// SPDX-License-Identifier: GPL-2.0

//! Counting the messages of a connection that wait for a credit, a region or a slot.

use super::{jobs::Kind, queues::Queues, state::Link};
use crate::{
    lnd::stats::PeerStats,
    proto::totals::{QueueLength, Resource},
    support::clock,
};

const RESOURCES: [Resource; 3] = [Resource::Credit, Resource::Region, Resource::Slot];

impl Queues {
    /// The messages that wait for each of [`RESOURCES`]. A whole queue waits for what its first lacks,
    /// and goes on doing so while that is being mapped.
    fn blocked(&mut self, link: &Link) -> [u32; 3] {
        let queued = link.queued();
        let first_unsent = match self.waiting() {
            Some(first) if !link.has_credit_for(&first) => Some(Resource::Credit),
            _ => self.jobs.obstacle(Kind::Get),
        };
        let mut queues = [
            (first_unsent, self.unsent() as u32),
            (self.jobs.obstacle(Kind::Sink), queued.sinks),
            (self.jobs.obstacle(Kind::Source), queued.sources),
            (Some(Resource::Slot), queued.answers),
        ];
        for ((lack, len), last) in queues.iter_mut().zip(&mut self.waits.lacks) {
            *last = lack.or(*last).filter(|_| *len > 0);
            *lack = *last;
        }
        RESOURCES.map(|resource| {
            let lacking = queues.iter().filter(|(lack, _)| *lack == Some(resource));
            lacking.fold(0, |sum: u32, &(_, len)| sum.saturating_add(len))
        })
    }

    /// Counts what `link` has left behind when it posted.
    #[inline(never)]
    pub(super) fn count_waits(&mut self, link: &Link, stats: &PeerStats) {
        let posted_all = self.unsent() == 0 && link.queued().is_empty();
        if !(posted_all && self.waits.lengths.iter().all(QueueLength::is_empty)) {
            let blocked = self.blocked(link);
            self.set_lengths(blocked, stats);
        }
    }

    /// Ends the waits of a connection that closes.
    pub(super) fn end_waits(&mut self, stats: &PeerStats) {
        self.set_lengths([0; 3], stats);
    }

    fn set_lengths(&mut self, blocked: [u32; 3], stats: &PeerStats) {
        if blocked == [0; 3] && self.waits.lengths.iter().all(QueueLength::is_empty) {
            return;
        }
        let now = clock::micros();
        stats.count(|totals| {
            for ((length, len), resource) in
                self.waits.lengths.iter_mut().zip(blocked).zip(RESOURCES)
            {
                length.set(len, now, totals.waits_for(resource));
            }
        });
    }
}
