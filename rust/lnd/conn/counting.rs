// SPDX-License-Identifier: GPL-2.0

//! Adding a connection's traffic, and its waits for a credit, a region or a slot, to its peer's totals.

use super::{jobs::Kind, queues::Queues, state::Link};
use crate::{
    lnd::stats::PeerStats,
    lnet::Outgoing,
    proto::totals::{Resource, Traffic},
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
    pub(super) fn count_waits(&mut self, link: &Link, stats: &PeerStats) {
        if self.waits.here || self.unsent() > 0 || !link.queued().is_empty() {
            self.count_blocked(link, stats);
        }
    }

    #[inline(never)]
    fn count_blocked(&mut self, link: &Link, stats: &PeerStats) {
        let blocked = self.blocked(link);
        self.set_lengths(blocked, stats);
    }

    /// Counts what LNet held back when it passed on `msg`.
    pub(super) fn count_held_back(&mut self, msg: &Outgoing, stats: &PeerStats) {
        // A queue of one has no message that could be seen twice.
        let len = msg.held_back();
        if core::mem::replace(&mut self.waits.in_lnet, len > 1) || len > 0 {
            stats.sample_lnet_queue(len, msg.msg().since());
        }
    }

    /// All of the connection's.
    pub(super) fn traffic(&self) -> Traffic {
        let mut traffic = self.counted;
        traffic.merge(&self.uncounted);
        traffic
    }

    /// Adds what a turn at the completions has gathered, which takes the peer's lock only once.
    pub(super) fn count_traffic(&mut self, stats: &PeerStats) {
        if self.uncounted.is_empty() {
            return;
        }
        let new = core::mem::take(&mut self.uncounted);
        self.counted.merge(&new);
        stats.count(|totals| totals.traffic.merge(&new));
    }

    /// Ends the waits of a connection that closes.
    pub(super) fn end_waits(&mut self, stats: &PeerStats) {
        self.set_lengths([0; 3], stats);
    }

    fn set_lengths(&mut self, blocked: [u32; 3], stats: &PeerStats) {
        let any = blocked != [0; 3];
        if !core::mem::replace(&mut self.waits.here, any) && !any {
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
