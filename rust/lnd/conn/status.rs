// SPDX-License-Identifier: GPL-2.0

//! What an administrator is shown of a connection. It is copied, so that no lock is held while it is printed.

use super::state::{Conn, State};
use crate::{
    proto::{
        link::{Pending, Wait},
        Millis,
    },
    support::{clock, task::Task},
};

/// A send of this age may have completed without an event.
const UNCOLLECTED_TIME: Millis = 100;
/// How long a reader waits for a task to collect it.
const COLLECT_TIME: Millis = 20;

impl State {
    fn longest_wait(&self) -> Option<(Wait, Millis)> {
        (self.link.as_ref()?).longest_wait(self.queues.as_ref()?.waiting())
    }
}

impl Conn {
    pub(crate) fn number(&self) -> u32 {
        self.trace.number
    }

    /// The figures that the connection has so far.
    pub(crate) fn figures(&self) -> impl Iterator<Item = (&'static str, u64)> + Clone {
        let state = self.state.lock();
        let open = (state.queues.as_ref().zip(state.link.as_ref())).map(|(queues, link)| {
            let path = [
                ("comp_vector", queues.qp.recv_cq().vector().into()),
                ("mtu", self.path_mtu().into()),
            ];
            let gauges = link.gauges().map(|(name, value)| (name, value.into()));
            let room = [
                ("queued", queues.unsent() as u64),
                ("free_slots", queues.qp.sq().free_slots().into()),
            ];
            (path.into_iter().chain(gauges).chain(room)).chain(queues.traffic().figures())
        });
        let cpu = self.cpu.map(|cpu| ("cpu", cpu.into()));
        ([("number", self.number().into())].into_iter().chain(cpu))
            .chain(open.into_iter().flatten())
    }

    /// What has waited longest, and since when.
    ///
    /// A send that nobody waits for raises no event, and must not look stuck for that.
    pub(crate) fn longest_wait(&self) -> Option<(Wait, Millis)> {
        let mut state = self.state.lock();
        let longest = state.longest_wait();
        let doubtful = longest.is_some_and(|(wait, since)| {
            wait == Wait::Completion && clock::now().saturating_sub(since) >= UNCOLLECTED_TIME
        });
        if !(doubtful && (state.queues.as_mut()).is_some_and(|queues| queues.qp.poll())) {
            return longest;
        }
        drop(state);
        Task::wake_one(&self.tasks);
        let changed = || Some(self.state.lock().longest_wait()).filter(|now| *now != longest);
        clock::poll_until(COLLECT_TIME, changed).unwrap_or(longest)
    }

    /// Calls `visit`, under the connection's lock, for each transfer and then for each unsent message.
    pub(crate) fn each_pending(&self, mut visit: impl FnMut(Pending)) {
        // This has completed sends collected.
        self.longest_wait();
        if let State {
            queues: Some(queues),
            link: Some(link),
            ..
        } = &*self.state.lock()
        {
            link.pending().for_each(&mut visit);
            queues.each_unsent(|waiting, len| visit(link.unsent(&waiting, len)));
        }
    }
}
