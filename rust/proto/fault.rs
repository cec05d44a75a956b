// SPDX-License-Identifier: GPL-2.0

//! Which of a queue pair's failures is the cause of its connection's end.

use super::cause::Cause;

/// A work request that has failed.
#[derive(Clone, Copy, Debug)]
pub struct FailedRequest {
    /// The request is a receive.
    pub receive: bool,
    /// The request failed only because the queue pair had already failed.
    pub flushed: bool,
    /// The failure is local: the peer had no part in it.
    pub local: bool,
    /// Its status, in the RDMA core's words.
    pub status: &'static str,
}

/// Holds the reason to end a connection until it has been passed on.
#[derive(Debug, Default)]
pub struct Fault {
    cause: Option<Cause>,
    /// The cause is a flush, so a later failure that explains the flush replaces it.
    only_flushed: bool,
    /// An asynchronous event of the device has already been passed on.
    event_told: bool,
}

impl Fault {
    /// Notes a reason, unless there already is one.
    pub fn set(&mut self, cause: Cause) {
        self.cause.get_or_insert(cause);
    }

    /// Notes a failed work request.
    pub fn request_failed(&mut self, failed: FailedRequest, iwarp: bool) {
        match failed.flushed {
            // A flush says only that something else went wrong.
            true if self.cause.is_some() => return,
            // On iWARP a flush is the first sign of a disconnect.
            true if iwarp => return self.set(Cause::Disconnected),
            false if self.only_flushed => self.cause = None,
            _ => {}
        }
        self.only_flushed = failed.flushed;
        self.set(Cause::Completion {
            request: if failed.receive { "receive" } else { "send" },
            status: failed.status,
            // siw reports a local error for a send on a socket that has been closed.
            local: failed.local && !iwarp,
        });
    }

    /// Whether [`Fault::take`] has a reason even without an event.
    pub fn is_pending(&self) -> bool {
        self.cause.is_some()
    }

    /// Takes the reason, if there is a new one. `event` is a failure that the device has reported
    /// outside of completions. The caller may pass the same event repeatedly.
    pub fn take(&mut self, event: Option<Cause>) -> Option<Cause> {
        let cause = self.cause.take();
        if event.is_none() || core::mem::replace(&mut self.event_told, true) {
            return cause;
        }
        cause.filter(|_| !self.only_flushed).or(event)
    }
}
