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
    lnet::{Msg, Reply, SendQueue},
    proto::{
        cause::Cause,
        link::{Id, Outcome, Waiting},
    },
    rdma::{Fate, QueuePair},
    support::{bounce::Staged, memory::filled, prelude::*},
};
use kernel::sync::Arc;

/// A request is tagged with its transfer, if it has one.
pub(super) type Qp = QueuePair<Staged<Msg>, Option<Id>>;

/// The messages of one transfer. While its pages are mapped, the queue pair has `msg`.
#[derive(Default)]
pub(super) struct Place {
    pub(super) msg: Option<Msg>,
    pub(super) reply: Option<Reply>,
    /// Its sink is staged in bounce pages.
    pub(super) bounced: bool,
}

/// Room for the messages of a link's transfers.
pub(super) struct Places(KVec<Place>);

impl Places {
    pub(super) fn new(count: u16) -> Result<Self> {
        filled(count.into(), || Ok(Place::default())).map(Self)
    }

    pub(super) fn get(&self, id: Id) -> Option<&Place> {
        self.0.get(usize::from(id.0))
    }

    pub(super) fn msg(&self, id: Id) -> Option<&Msg> {
        self.get(id)?.msg.as_ref()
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
    pub(super) counters: Counters,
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
            counters: Counters::default(),
            pools,
        }
    }

    pub(super) fn place(&mut self, id: Id) -> Result<&mut Place> {
        self.places.0.get_mut(usize::from(id.0)).ok_or(EINVAL)
    }

    /// Keeps the message of a transfer.
    pub(super) fn keep(&mut self, id: Id, msg: Msg) {
        if let Ok(place) = self.place(id) {
            place.msg = Some(msg);
        }
    }

    /// Takes what belongs to a transfer that has ended.
    pub(super) fn remains(&mut self, conn: &Conn, id: Id, outcome: Outcome) -> Remains {
        let Place {
            msg,
            mut reply,
            bounced,
        } = self.place(id).map(core::mem::take).unwrap_or_default();
        self.counters.ended(outcome);
        match outcome {
            Ok(len) => conn.trace.transfer(len as i32, 0),
            Err(failure) => conn.trace.transfer(failure.errno, failure.health as u32),
        }
        let lent = self.qp.is_lent(id.0);
        let loan = self
            .qp
            .reclaim(id.0, conn.net.stale_keys.filter(|_| !bounced));
        if loan
            .as_ref()
            .is_some_and(|loan| matches!(loan.region, Fate::Dirty))
        {
            self.flush.note_dirty(conn, &self.pools);
        }
        if lent && loan.is_none() {
            // The device may still write the sink, so LNet must never hear of it again.
            core::mem::forget(reply.take());
        }
        Remains {
            outcome,
            msg,
            loan,
            reply,
        }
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
