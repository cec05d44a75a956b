// SPDX-License-Identifier: GPL-2.0

//! A queue pair and the LNet messages on it.

use super::{
    super::{
        finish::{self, Remains},
        keeper::KeptPools,
    },
    failed,
    flush::Flush,
    status::Counters,
    Conn,
};
use crate::{
    lnet::{Msg, SendQueue},
    proto::{
        cause::Cause,
        link::{Id, Outcome, Violation, Waiting},
        mtu::LargePayloads,
        wire::MAX_IMMEDIATE,
    },
    rdma::{Direction, QueueError, QueuePair, Returned},
    support::{bounce::Staged, invariant::broken, memory::filled, pages::Pages, prelude::*},
};
use kernel::sync::Arc;

/// A request is tagged with its transfer, if it has one.
pub(super) type Qp = QueuePair<Staged<Msg>, Option<Id>>;

/// The message of each of a link's transfers. While its pages are mapped, the queue pair has it.
pub(super) struct Places(KVec<Option<Msg>>);

impl Places {
    pub(super) fn new(count: u16) -> Result<Self> {
        filled(count.into(), || Ok(None)).map(Self)
    }

    pub(super) fn msg(&self, id: Id) -> Result<&Msg> {
        let msg = self.0.get(usize::from(id.0)).and_then(Option::as_ref);
        msg.ok_or_else(|| broken!())
    }

    pub(super) fn take(&mut self, id: Id) -> Option<Msg> {
        self.0.get_mut(usize::from(id.0))?.take()
    }
}

pub(super) struct Channel {
    pub(super) qp: Qp,
    /// Messages that have no transfer yet.
    pub(super) backlog: SendQueue,
    pub(super) places: Places,
    pub(super) flush: Flush,
    /// Why the connection must end, until that has been passed on.
    pub(super) fault: Option<Cause>,
    /// The fault is a flush, and so gives way to a failure that explains it.
    pub(super) only_flushed: bool,
    /// It accepted on iWARP and has heard nothing yet. A message that follows the CONNACK too
    /// closely breaks the requester's handshake.
    pub(super) muted: bool,
    /// A failure that no completion tells of has been passed on.
    error_told: bool,
    pub(super) counters: Counters,
    payloads: LargePayloads,
    pub(super) pools: Arc<KeptPools>,
}

impl Channel {
    pub(super) fn new(qp: Qp, places: Places, pools: Arc<KeptPools>) -> Self {
        Self {
            qp,
            backlog: SendQueue::default(),
            places,
            flush: Flush::default(),
            fault: None,
            only_flushed: false,
            muted: false,
            error_told: false,
            counters: Counters::default(),
            payloads: LargePayloads::default(),
            pools,
        }
    }

    /// Keeps the message of a transfer.
    pub(super) fn keep(&mut self, id: Id, msg: Msg) {
        match self.places.0.get_mut(usize::from(id.0)) {
            Some(place @ None) => *place = Some(msg),
            _ => self.check(Err(broken!())),
        }
    }

    /// Takes what belongs to a transfer that has ended.
    pub(super) fn remains(&mut self, conn: &Conn, id: Id, outcome: Outcome) -> Remains {
        if let Some((len, inbound)) = self.payload(id) {
            self.payloads.ended(len, inbound, outcome.is_ok());
        }
        let msg = self.places.take(id);
        self.counters.ended(outcome);
        match outcome {
            Ok(len) => conn.trace.transfer(len as i32, 0),
            Err(failure) => conn.trace.transfer(failure.errno, failure.health as u32),
        }
        let loan = self.qp.reclaim(id.0);
        if loan.as_ref().is_some_and(Returned::is_dirty) {
            self.flush.note_dirty(conn, &self.pools);
        }
        Remains { outcome, msg, loan }
    }

    /// The length of a transfer's payload and whether it is inbound, once the device has it.
    fn payload(&self, id: Id) -> Option<(u32, bool)> {
        let msg = self.places.0.get(usize::from(id.0))?.as_ref();
        let copied = msg.filter(|msg| msg.len() <= MAX_IMMEDIATE && !msg.is_writable());
        copied.map(|msg| (msg.len(), false)).or_else(|| {
            let (len, direction) = self.qp.extent(id.0)?;
            Some((len, direction == Direction::FromDevice))
        })
    }

    /// How its large payloads have fared, if those under way fail.
    pub(super) fn payloads_at_close(&self) -> LargePayloads {
        let mut payloads = self.payloads;
        for (len, inbound) in (0..self.places.0.len()).filter_map(|id| self.payload(Id(id as u16)))
        {
            payloads.ended(len, inbound, false);
        }
        payloads
    }

    /// Takes the reason to end the connection, if there is a new one.
    pub(super) fn take_fault(&mut self) -> Option<Cause> {
        let fault = self.fault.take();
        let Some(error) = self.qp.error().filter(|_| !self.error_told) else {
            return fault;
        };
        self.error_told = true;
        // iWARP's providers also take the peer's reset for a failure of their own.
        let own = !self.pools.domain.is_iwarp();
        let cause = match error {
            QueueError::AccessDenied => Cause::Violation(Violation::StrayWrite),
            QueueError::Remote(name) => Cause::Event { name, local: false },
            QueueError::Local(name) => Cause::Event { name, local: own },
            QueueError::Call(error) => failed("poll a completion queue", error),
        };
        fault.filter(|_| !self.only_flushed).or(Some(cause))
    }

    pub(super) fn check(&mut self, result: Result) {
        if let Err(error) = result {
            self.fault
                .get_or_insert(failed("post a work request", error));
        }
    }

    pub(super) fn waiting(&self) -> Option<Waiting> {
        self.backlog.front().map(|(msg, since)| Waiting {
            route: finish::route(msg),
            since,
        })
    }
}
