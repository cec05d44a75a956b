// SPDX-License-Identifier: GPL-2.0

//! Adding a connection's traffic, and its waits for a credit, a region or a slot, to its peer's totals.

use super::{
    report::PeerTotals,
    totals::{QueueLength, Resource, Traffic},
    Micros,
};
use core::ops::DerefMut;

const RESOURCES: [Resource; 3] = [Resource::Credit, Resource::Region, Resource::Slot];

/// For each of a connection's queues, the resource that its first message lacks and the number of
/// its messages. The first message lacks nothing while it is being mapped.
pub type Blocked = [(Option<Resource>, u32); 4];

/// One connection's counters. The methods call `lock` for the peer's totals only if they have
/// something to add.
#[derive(Debug, Default)]
pub struct Tally {
    /// What has been added to the peer's totals, and what has yet to be.
    counted: Traffic,
    uncounted: Traffic,
    /// Whether any message was waiting in the driver when the link last posted, and whether several
    /// were waiting in LNet when it last passed a message on.
    waited: bool,
    waited_in_lnet: bool,
    /// The messages that lack each of [`RESOURCES`].
    lengths: [QueueLength; 3],
    /// What each queue of [`Blocked`] lacked last.
    lacks: [Option<Resource>; 4],
}

impl Tally {
    /// Where new traffic is counted.
    pub fn recent(&mut self) -> &mut Traffic {
        &mut self.uncounted
    }

    /// All of the connection's traffic so far.
    pub fn traffic(&self) -> Traffic {
        let mut traffic = self.counted;
        traffic.merge(&self.uncounted);
        traffic
    }

    /// Adds a whole turn's traffic to the peer's totals, so that the turn takes the peer's lock
    /// only once for it.
    pub fn count_traffic<G: DerefMut<Target = PeerTotals>>(&mut self, lock: impl FnOnce() -> G) {
        if self.uncounted.is_empty() {
            return;
        }
        let new = core::mem::take(&mut self.uncounted);
        self.counted.merge(&new);
        lock().report.totals.traffic.merge(&new);
    }

    /// Counts what LNet held back when it passed on a message.
    pub fn count_held_back<G: DerefMut<Target = PeerTotals>>(
        &mut self,
        len: u32,
        now: Micros,
        lock: impl FnOnce() -> G,
    ) {
        // A queue of one message needs no further sample when it empties, because no message in it
        // can be seen twice.
        if core::mem::replace(&mut self.waited_in_lnet, len > 1) || len > 0 {
            lock().sample_lnet_queue(len, now);
        }
    }

    /// Whether a wait has been counted that has yet to end.
    pub fn has_waits(&self) -> bool {
        self.waited
    }

    /// Counts the messages that wait from now on. A whole queue counts as waiting for the resource
    /// that its first message lacks, and goes on doing so while that message is being mapped.
    pub fn count_waits<G: DerefMut<Target = PeerTotals>>(
        &mut self,
        mut queues: Blocked,
        clock: impl FnOnce() -> Micros,
        lock: impl FnOnce() -> G,
    ) {
        for ((lack, len), last) in queues.iter_mut().zip(&mut self.lacks) {
            *last = lack.or(*last).filter(|_| *len > 0);
            *lack = *last;
        }
        let any = self.lacks.iter().any(Option::is_some);
        if !core::mem::replace(&mut self.waited, any) && !any {
            return;
        }
        let now = clock();
        let totals = &mut lock().report.totals;
        for (length, resource) in self.lengths.iter_mut().zip(RESOURCES) {
            let lacking = queues.iter().filter(|(lack, _)| *lack == Some(resource));
            let len = lacking.fold(0, |sum: u32, &(_, len)| sum.saturating_add(len));
            length.set(len, now, totals.waits_for(resource));
        }
    }
}
