// SPDX-License-Identifier: GPL-2.0

//! What an administrator is shown of a connection. It is copied, so that no lock is held while it is printed.

use super::state::{Conn, State};
use crate::proto::{
    link::{Pending, Wait},
    Millis,
};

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
    pub(crate) fn longest_wait(&self) -> Option<(Wait, Millis)> {
        let state = self.state.lock();
        (state.link.as_ref()?).longest_wait(state.queues.as_ref()?.waiting())
    }

    /// Calls `visit`, under the connection's lock, for each transfer and then for each unsent message.
    pub(crate) fn each_pending(&self, mut visit: impl FnMut(Pending)) {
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
