// SPDX-License-Identifier: GPL-2.0

//! What an administrator is shown of a connection.

use super::Conn;
use crate::proto::link::Outcome;
use core::fmt;

#[derive(Default)]
pub(super) struct Counters {
    pub(super) sent: u64,
    pub(super) received: u64,
    transfers: u64,
    failures: u64,
    rdma_bytes: u64,
}

impl Counters {
    pub(super) fn ended(&mut self, outcome: Outcome) {
        self.transfers = self.transfers.wrapping_add(1);
        match outcome {
            Ok(len) => self.rdma_bytes = self.rdma_bytes.wrapping_add(len.into()),
            Err(_) => self.failures = self.failures.wrapping_add(1),
        }
    }
}

impl Conn {
    /// Calls `show` with each of the figures that the connection has so far.
    pub(in super::super) fn figures(
        &self,
        show: &mut dyn FnMut(&str, u64) -> fmt::Result,
    ) -> fmt::Result {
        show("number", self.trace.number.into())?;
        if let Some(cpu) = self.cpu {
            show("cpu", cpu.into())?;
        }
        let state = self.state.lock();
        let Some((channel, link)) = state.channel.as_ref().zip(state.link.as_ref()) else {
            return Ok(());
        };
        show("comp_vector", channel.qp.completion_vector().into())?;
        show("mtu", self.mtu().into())?;
        link.gauges()
            .try_for_each(|(name, value)| show(name, value.into()))?;
        let counters = &channel.counters;
        [
            ("queued", channel.backlog.len() as u64),
            ("free_slots", channel.qp.free_slots().into()),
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
