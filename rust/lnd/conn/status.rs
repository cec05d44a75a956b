// SPDX-License-Identifier: GPL-2.0

//! What an administrator is shown of a connection.

use super::state::Conn;
use core::fmt;

impl Conn {
    /// Calls `show` with each of the figures that the connection has so far.
    pub(crate) fn figures(&self, show: &mut dyn FnMut(&str, u64) -> fmt::Result) -> fmt::Result {
        show("number", self.trace.number.into())?;
        if let Some(cpu) = self.cpu {
            show("cpu", cpu.into())?;
        }
        let state = self.state.lock();
        let Some((queues, link)) = state.queues.as_ref().zip(state.link.as_ref()) else {
            return Ok(());
        };
        show("comp_vector", queues.qp.recv_cq().vector().into())?;
        show("mtu", self.path_mtu().into())?;
        link.gauges()
            .try_for_each(|(name, value)| show(name, value.into()))?;
        let counters = &queues.counters;
        [
            ("queued", queues.unsent() as u64),
            ("free_slots", queues.qp.sq().free_slots().into()),
            ("messages_sent", counters.sent),
            ("messages_received", counters.received),
            ("transfers", counters.transfers),
            ("failed_transfers", counters.failures),
            ("rdma_bytes", counters.rdma_bytes),
        ]
        .into_iter()
        .try_for_each(|(name, value)| show(name, value))
    }
}
