// SPDX-License-Identifier: GPL-2.0

//! The message and pool items that a transfer holds, and their return when the transfer ends.

use super::identity::Identity;
use crate::{
    lnd::{
        gpu, log, msg,
        ni::Ni,
        pool::{Lease, Pools},
    },
    lnet::Msg,
    proto::{failure::Failure, link::Outcome, totals::Moved},
    rdma::{Direction, RwCtx},
    support::{
        bounce::{Bounce, Staged},
        clock,
        invariant::broken,
        pages::Pages,
        prelude::*,
    },
};

/// The driver's part of an entry in a link's table.
#[derive(Default)]
pub(super) enum Payload {
    #[default]
    None,
    Msg(Msg),
    /// A message whose bytes are copied to or from the connection's buffers, without RDMA.
    Copied(Msg),
    Mapped(Lease),
}

impl Payload {
    /// An upper bound on the number of fragments of a message that has not been mapped yet.
    pub(super) fn fragments(&self) -> u32 {
        match self {
            Self::Msg(msg) => msg.vector().entries(),
            _ => 0,
        }
    }

    /// Marks the message as one whose bytes are copied, and returns it.
    pub(super) fn copied(&mut self) -> Result<&mut Msg> {
        if let Self::Msg(_) = self {
            *self = self.take_msg().map_or(Self::None, Self::Copied);
        }
        match self {
            Self::Copied(msg) => Ok(msg),
            _ => Err(broken!()),
        }
    }

    pub(super) fn mapped(&mut self) -> Result<&mut RwCtx<Staged<Msg>>> {
        match self {
            Self::Mapped(lease) => Ok(&mut lease.ctx),
            _ => Err(broken!()),
        }
    }

    /// Takes a message that is not mapped.
    #[inline(always)]
    pub(super) fn take_msg(&mut self) -> Option<Msg> {
        if matches!(self, Self::Mapped(_)) {
            return None;
        }
        match core::mem::take(self) {
            Self::Msg(msg) | Self::Copied(msg) => Some(msg),
            Self::None | Self::Mapped(_) => None,
        }
    }
}

/// A transfer that has ended, and whose message is still to be finalized.
pub(super) struct Finished {
    outcome: Outcome,
    moved: Moved,
    payload: Payload,
}

impl Finished {
    /// A transfer that has failed before any queue pair used its pages.
    pub(super) fn failed(payload: Payload, failure: Failure) -> Self {
        Self {
            outcome: Err(failure),
            moved: Moved::Failed,
            payload,
        }
    }

    pub(super) fn empty() -> Self {
        Self {
            outcome: Ok(0),
            moved: Moved::Failed,
            payload: Payload::None,
        }
    }

    /// The place for the next transfer's payload. A mapped payload must be retired from its queue
    /// pair after it has been put here.
    pub(super) fn payload(&mut self) -> &mut Payload {
        &mut self.payload
    }

    /// Records the transfer's outcome, and returns how much it moved and in which direction.
    pub(super) fn end(&mut self, outcome: Outcome) -> Moved {
        self.outcome = outcome;
        self.moved = match (outcome, &self.payload) {
            (Err(_), _) => Moved::Failed,
            (Ok(len), Payload::Mapped(lease)) => match lease.ctx.direction() {
                Some(Direction::FromDevice) => Moved::In(len),
                _ => Moved::Out(len),
            },
            (Ok(_), _) => Moved::InMessages,
        };
        self.moved
    }

    /// Finalizes the transfer's message, if it has one. Returns `false` while a peer can still
    /// reach the pages, and the caller must then try again later.
    #[inline(always)]
    pub(super) fn finalize<T>(&mut self, id: &Identity, ni: &Ni<T>, pools: &Pools) -> bool {
        if matches!(self.payload, Payload::Mapped(_)) && self.unmap(id, ni, pools).is_none() {
            return false;
        }
        if let Some(msg) = self.payload.take_msg() {
            let outcome =
                (self.outcome).map_err(|failure| msg::settled(ni, &msg, failure, msg.has_reply()));
            let latency = clock::micros().saturating_sub(msg.since());
            (id.stats.lock().report.totals).record_latency(self.moved, latency);
            msg.finalize(msg::status(outcome));
        }
        true
    }

    /// Unmaps the message and returns its lease and bounce pages to the pools.
    #[inline(never)]
    fn unmap<T>(&mut self, id: &Identity, ni: &Ni<T>, pools: &Pools) -> Option<()> {
        let (msg, bounce) = self.payload.mapped().ok()?.unmap()?.into_parts();
        if let Payload::Mapped(lease) = core::mem::replace(&mut self.payload, Payload::Msg(msg)) {
            pools.put(lease);
        }
        if let Some(mut bounce) = bounce {
            if let Err(error) = self.copy_to_sink(ni, pools, &mut bounce) {
                log::unusable_buffer(id.name, error);
                self.outcome = Err(Failure::local(error.to_errno()));
            }
            pools.put_bounce(bounce);
        }
        Some(())
    }

    /// Copies the received data from the bounce pages to the sink.
    fn copy_to_sink<T>(&mut self, ni: &Ni<T>, pools: &Pools, bounce: &mut Bounce) -> Result {
        let (mut msg, len) = (self.payload.take_msg(), self.outcome.unwrap_or(0));
        let result = match &mut msg {
            Some(sink) if sink.foreign().is_none() => bounce.copy_to(sink, len),
            _ => gpu::write(ni, pools, &mut msg, len, |at, to| bounce.read(at, to)),
        };
        self.payload = msg.map_or(Payload::None, Payload::Msg);
        result
    }
}
