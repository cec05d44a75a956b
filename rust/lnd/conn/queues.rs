// SPDX-License-Identifier: GPL-2.0

//! A queue pair, and the messages that wait for it.

use super::{
    fmr::Fmr,
    jobs::Jobs,
    payload::{Finished, Payload},
};
use crate::{
    lnd::{
        msg,
        pool::{PoolSet, Waiter},
    },
    lnet::MsgQueue,
    proto::{
        cause::Cause,
        fault::Fault,
        link::{Id, Outcome, Violation, Waiting},
        mtu::LargePayloads,
        plan::Route,
    },
    rdma::{MrCache, QueueError, QueuePair, Retired},
    support::{pages::Pages, prelude::*},
};
use kernel::sync::Arc;

/// A request is tagged with its transfer, if it has one.
pub(super) type Qp = QueuePair<Option<Id>>;

#[derive(Default)]
pub(super) struct Counters {
    pub(super) sent: u64,
    pub(super) received: u64,
    pub(super) transfers: u64,
    pub(super) failures: u64,
    pub(super) rdma_bytes: u64,
}

/// All of a connection that holds the device.
pub(super) struct Queues {
    pub(super) qp: Qp,
    /// Messages that have no transfer yet.
    pub(super) backlog: MsgQueue,
    pub(super) jobs: KBox<Jobs>,
    pub(super) fmr: Fmr,
    pub(super) fault: Fault,
    pub(super) counters: Counters,
    pub(super) payloads: LargePayloads,
    pub(super) pools: Arc<PoolSet>,
}

impl Queues {
    pub(super) fn new(qp: Qp, cache: MrCache, jobs: KBox<Jobs>, pools: Arc<PoolSet>) -> Self {
        Self {
            qp,
            backlog: MsgQueue::default(),
            jobs,
            fmr: Fmr::new(cache),
            fault: Fault::default(),
            counters: Counters::default(),
            payloads: LargePayloads::default(),
            pools,
        }
    }

    /// Counts a transfer that has ended, and takes its pages from the queue pair. They are leaked if
    /// the device never let go of them.
    pub(super) fn finish(
        &mut self,
        holder: &Arc<Waiter>,
        outcome: Outcome,
        payload: Payload,
    ) -> Finished {
        let counters = &mut self.counters;
        counters.transfers = counters.transfers.wrapping_add(1);
        match outcome {
            Ok(_) if matches!(payload, Payload::Copied(_)) => {}
            Ok(len) => counters.rdma_bytes = counters.rdma_bytes.wrapping_add(len.into()),
            Err(_) => counters.failures = counters.failures.wrapping_add(1),
        }
        if let Some((len, inbound)) = payload.extent() {
            self.payloads.ended(len, inbound, outcome.is_ok());
        }
        let (msg, mapped) = match payload {
            Payload::None => (None, None),
            Payload::Msg(msg) | Payload::Copied(msg) => (Some(msg), None),
            Payload::Mapped(ctx) => (None, ctx.retire(&self.qp, &mut self.fmr.cache).ok()),
        };
        if mapped.as_ref().is_some_and(Retired::is_dirty) {
            self.fmr.note_dirty(holder, &self.pools);
        }
        Finished {
            outcome,
            msg,
            mapped,
        }
    }

    /// Takes the reason to end the connection, if there is a new one.
    pub(super) fn take_fault(&mut self) -> Option<Cause> {
        let event = self.qp.error().map(|error| match error {
            QueueError::AccessDenied => Cause::Violation(Violation::StrayWrite),
            QueueError::Remote(name) => Cause::Event { name, local: false },
            // iWARP's providers also take the peer's reset for a failure of their own.
            QueueError::Local(name) => Cause::Event {
                name,
                local: !self.pools.pd.is_iwarp(),
            },
            QueueError::Call(error) => Cause::local("poll a completion queue", error.to_errno()),
        });
        self.fault.take(event)
    }

    pub(super) fn check(&mut self, result: Result) {
        if let Err(error) = result {
            self.fault
                .set(Cause::local("post a work request", error.to_errno()));
        }
    }

    pub(super) fn waiting(&self) -> Option<Waiting> {
        if let Some((waiting, ..)) = self.jobs.next_get {
            return Some(waiting);
        }
        self.backlog.front().map(|(front, since)| Waiting {
            route: msg::route(front),
            copyable: match front.msg() {
                msg if msg.foreign().is_some() => None,
                // Its sink does not travel with it.
                _ if front.is_direct_get() && msg::route(front) == Route::Immediate => Some(0),
                msg => Some(msg.len()),
            },
            since,
        })
    }

    /// The messages that have no transfer yet.
    pub(super) fn unsent(&self) -> usize {
        (self.backlog.len()).saturating_add(self.jobs.next_get.is_some().into())
    }
}
