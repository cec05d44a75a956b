// SPDX-License-Identifier: GPL-2.0

//! What never changes about a connection: its names, and how to reach its tasks.

use super::events::EventQueue;
use crate::{
    lnd::{log::ConnName, run_queue::Poller, stats::PeerStats},
    proto::{
        cause::Cause,
        link::Outcome,
        wire::{self, Announced, Body, Cookie, Descriptor, Message, RemoteBuffer},
    },
    support::{
        prelude::*,
        trace::{self, Subject},
    },
};
use kernel::sync::Arc;

pub(super) struct Identity {
    pub(super) name: ConnName,
    /// The CPU whose completion vector the connection uses.
    pub(super) cpu: Option<u32>,
    pub(super) trace: trace::Conn,
    pub(super) stats: PeerStats,
    pub(super) events: Arc<EventQueue>,
    pub(super) poller: Arc<Poller>,
}

impl Identity {
    /// Asks the connection's task to close the connection.
    pub(super) fn fail(&self, cause: Cause) {
        self.events.abort(cause);
    }

    /// Asks the connection's task to close the connection because an invariant is broken.
    pub(super) fn fail_broken(&self, _reported: Error) {
        self.fail(Cause::Broken);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn trace_send(
        &self,
        cookie: Cookie,
        credits: u8,
        body: Body<RemoteBuffer, Announced>,
    ) {
        let subject = Subject::new(cookie.0, body.announced(|sink| sink.len));
        self.trace.send(body.name(), subject, credits);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn trace_receive(&self, message: &[u8]) {
        let Ok(Message { envelope, body }) = wire::decode(message) else {
            return;
        };
        let subject = Subject::new(body.cookie().0, body.announced(Descriptor::total));
        self.trace.receive(body.name(), subject, envelope.credits);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn trace_transfer(&self, (cookie, len, outcome): (Cookie, u32, Outcome)) {
        let subject = Subject::new(cookie.0, len);
        match outcome {
            Ok(len) => self.trace.transfer(subject, len as i32, 0),
            Err(failure) => (self.trace).transfer(subject, failure.errno, failure.health as u32),
        }
    }
}
