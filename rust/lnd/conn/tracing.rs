// SPDX-License-Identifier: GPL-2.0

//! Describing messages to the tracepoints, away from the data path.

use super::state::{Conn, Link};
use crate::{
    proto::wire::{Body, Cookie, Descriptor, Envelope, Message, RemoteBuffer},
    support::trace::Subject,
};

impl Conn {
    #[cold]
    #[inline(never)]
    pub(super) fn trace_send(
        &self,
        cookie: Cookie,
        envelope: &Envelope,
        body: &Body<RemoteBuffer>,
    ) {
        let subject = Subject::new(cookie.0, body.announced(|sink| sink.len));
        self.trace.send(body.name(), subject, envelope.credits);
    }

    #[cold]
    #[inline(never)]
    pub(super) fn trace_receive(&self, Message { envelope, body }: &Message) {
        let subject = Subject::new(body.cookie().0, body.announced(Descriptor::total));
        self.trace.receive(body.name(), subject, envelope.credits);
    }

    /// Traces the end of the transfer that `link` gives next.
    #[cold]
    #[inline(never)]
    pub(super) fn trace_transfer(&self, link: &Link) {
        let Some((cookie, len, outcome)) = link.first_finished() else {
            return;
        };
        let subject = Subject::new(cookie.0, len);
        match outcome {
            Ok(len) => self.trace.transfer(subject, len as i32, 0),
            Err(failure) => (self.trace).transfer(subject, failure.errno, failure.health as u32),
        }
    }
}
