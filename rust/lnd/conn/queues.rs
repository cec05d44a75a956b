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
    lnet::{MsgQueue, Outgoing},
    proto::{
        cause::Cause,
        fault::Fault,
        link::{Id, Outcome, Violation, Waiting},
        mtu::LargePayloads,
        plan::Route,
        totals::{Moved, QueueLength, Resource, Traffic},
        Millis,
    },
    rdma::{MrCache, QueueError, QueuePair, Retired},
    support::{pages::Pages, prelude::*},
};
use kernel::sync::Arc;

/// A request is tagged with its transfer, if it has one.
pub(super) type Qp = QueuePair<Option<Id>>;

/// What waited when the link last posted.
#[derive(Default)]
pub(super) struct Waits {
    /// Any message did in the driver, and several in LNet.
    pub(super) here: bool,
    pub(super) in_lnet: bool,
    /// The messages that lack a credit, a region and a slot.
    pub(super) lengths: [QueueLength; 3],
    /// What the unsent messages, the sinks and the sources lack.
    pub(super) lacks: [Option<Resource>; 3],
}

/// All of a connection that holds the device.
pub(super) struct Queues {
    pub(super) qp: Qp,
    /// Messages that have no transfer yet.
    pub(super) backlog: MsgQueue,
    /// No timeout starts before this.
    pub(super) opened: Millis,
    pub(super) jobs: KBox<Jobs>,
    pub(super) fmr: Fmr,
    pub(super) fault: Fault,
    /// What has been added to the peer's totals, and what has yet to be.
    pub(super) counted: Traffic,
    pub(super) uncounted: Traffic,
    pub(super) waits: Waits,
    pub(super) payloads: LargePayloads,
    pub(super) pools: Arc<PoolSet>,
}

impl Queues {
    pub(super) fn new(qp: Qp, cache: MrCache, jobs: KBox<Jobs>, pools: Arc<PoolSet>) -> Self {
        Self {
            qp,
            backlog: MsgQueue::default(),
            opened: 0,
            jobs,
            fmr: Fmr::new(cache),
            fault: Fault::default(),
            counted: Traffic::default(),
            uncounted: Traffic::default(),
            waits: Waits::default(),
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
        let moved = match (outcome, &payload, payload.extent()) {
            (Err(_), ..) => Moved::Failed,
            (Ok(len), Payload::Mapped(_), Some((_, true))) => Moved::In(len),
            (Ok(len), Payload::Mapped(_), _) => Moved::Out(len),
            (Ok(_), ..) => Moved::InMessages,
        };
        self.uncounted.ended(moved);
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
            moved,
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

    fn describe(&self, unsent: &Outgoing) -> Waiting {
        let route = msg::route(unsent);
        Waiting {
            route,
            copyable: match unsent.msg() {
                msg if msg.foreign().is_some() => None,
                // Its sink does not travel with it.
                _ if unsent.is_direct_get() && route == Route::Immediate => Some(0),
                msg => Some(msg.len()),
            },
            since: self.opened.max(unsent.msg().since() / 1000),
        }
    }

    /// The first message that has no transfer yet.
    pub(super) fn waiting(&self) -> Option<Waiting> {
        match self.jobs.next_get {
            Some((waiting, ..)) => Some(waiting),
            None => self.backlog.front().map(|first| self.describe(first)),
        }
    }

    /// Calls `visit` for each of those, with its length.
    pub(super) fn each_unsent(&self, mut visit: impl FnMut(Waiting, u32)) {
        if let Some((waiting, ..)) = self.jobs.next_get {
            visit(waiting, waiting.copyable.unwrap_or(0));
        }
        (self.backlog).each(|unsent| visit(self.describe(unsent), unsent.msg().len()));
    }

    /// The messages that have no transfer yet.
    pub(super) fn unsent(&self) -> usize {
        (self.backlog.len()).saturating_add(self.jobs.next_get.is_some().into())
    }
}
