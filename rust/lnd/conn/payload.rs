// SPDX-License-Identifier: GPL-2.0

//! What a transfer holds, and how that is given back when it has ended.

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
    /// Its bytes travel in messages.
    Copied(Msg),
    Mapped(Lease),
}

impl Payload {
    /// No fewer than the fragments of a message that is yet to be mapped.
    pub(super) fn fragments(&self) -> u32 {
        match self {
            Self::Msg(msg) => msg.vector().entries(),
            _ => 0,
        }
    }

    /// The message, whose bytes from now on travel in messages.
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
    pub(super) fn take_msg(&mut self) -> Option<Msg> {
        match core::mem::take(self) {
            Self::Msg(msg) | Self::Copied(msg) => Some(msg),
            other => {
                *self = other;
                None
            }
        }
    }

    /// Its length and whether it is inbound, once the device has it.
    pub(super) fn extent(&self) -> Option<(u32, bool)> {
        match self {
            // The sink of a GET that is an IMMEDIATE is not that transfer's.
            Self::Copied(msg) if msg.has_reply() || !msg.is_writable() => {
                Some((msg.len(), msg.has_reply()))
            }
            Self::Mapped(lease) => lease
                .ctx
                .extent()
                .map(|(len, way)| (len, way == Direction::FromDevice)),
            _ => None,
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
    /// `payload` must have been retired, if it is mapped.
    pub(super) fn new(payload: Payload, outcome: Outcome, moved: Moved) -> Self {
        Self {
            outcome,
            moved,
            payload,
        }
    }

    pub(super) fn failed(payload: Payload, failure: Failure) -> Self {
        Self::new(payload, Err(failure), Moved::Failed)
    }

    pub(super) fn take(&mut self) -> Self {
        Self::new(core::mem::take(&mut self.payload), self.outcome, self.moved)
    }

    /// Finalizes its message, if it has one. This does not work while a peer can still reach the pages,
    /// and must then be tried again.
    pub(super) fn finalize<T>(&mut self, id: &Identity, ni: &Ni<T>, pools: &Pools) -> bool {
        if matches!(self.payload, Payload::Mapped(_)) && self.unmap(id, ni, pools).is_none() {
            return false;
        }
        if let Some(msg) = self.payload.take_msg() {
            let outcome = (self.outcome).map_err(|failure| msg::settled(failure, msg.has_reply()));
            id.stats.completed(self.moved, msg.since());
            msg.finalize(msg::status(outcome));
        }
        true
    }

    /// Leaves the bare message, and gives back what came from the pools.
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

    /// Copies what has arrived from the bounce pages.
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
