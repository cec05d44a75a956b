// SPDX-License-Identifier: GPL-2.0

//! Which of a queue pair's failures is the cause of its connection's end.

use super::cause::Cause;

/// A work request that has failed.
#[derive(Clone, Copy, Debug)]
pub struct FailedRequest {
    /// It is no send.
    pub receive: bool,
    /// It failed only because the queue pair already had.
    pub flushed: bool,
    /// The peer had no part in it.
    pub local: bool,
    /// Its status, in the RDMA core's words.
    pub status: &'static str,
}

/// The reason to end a connection, until that has been passed on.
#[derive(Debug, Default)]
pub struct Fault {
    cause: Option<Cause>,
    /// The cause is a flush, and so gives way to a failure that explains it.
    only_flushed: bool,
    /// A failure that no completion tells of has been passed on.
    event_told: bool,
}

impl Fault {
    /// Notes a reason, unless there is one.
    pub fn set(&mut self, cause: Cause) {
        self.cause.get_or_insert(cause);
    }

    /// Notes a failed work request.
    pub fn request_failed(&mut self, failed: FailedRequest, iwarp: bool) {
        match failed.flushed {
            // A flush says only that something else went wrong.
            true if self.cause.is_some() => return,
            // On iWARP it is how a disconnect first shows.
            true if iwarp => return self.set(Cause::Disconnected),
            false if self.only_flushed => self.cause = None,
            _ => {}
        }
        self.only_flushed = failed.flushed;
        self.set(Cause::Completion {
            request: if failed.receive { "receive" } else { "send" },
            status: failed.status,
            // siw says that of a send which meets a closed socket.
            local: failed.local && !iwarp,
        });
    }

    /// Whether [`Fault::take`] has a reason even without an event.
    pub fn is_pending(&self) -> bool {
        self.cause.is_some()
    }

    /// Takes the reason, if there is a new one. `event` is what the device has reported apart from
    /// completions, and may be given again and again.
    pub fn take(&mut self, event: Option<Cause>) -> Option<Cause> {
        let cause = self.cause.take();
        if event.is_none() || core::mem::replace(&mut self.event_told, true) {
            return cause;
        }
        cause.filter(|_| !self.only_flushed).or(event)
    }
}
