// SPDX-License-Identifier: GPL-2.0

//! The connection requests that this node has under way. All NIs share the connection manager's queue.

use crate::{
    proto::{handshake, Millis},
    support::{
        atomic::{Atomic, Relaxed},
        clock,
    },
};

static UNANSWERED: Atomic<i32> = Atomic::new(0);
static LAST_ANSWER: Atomic<u64> = Atomic::new(0);

/// Counts one request.
pub(super) struct Unanswered(());

impl Unanswered {
    pub(super) fn new() -> Self {
        UNANSWERED.add(1, Relaxed);
        Self(())
    }

    pub(super) fn answered(self) {
        LAST_ANSWER.store(clock::now(), Relaxed);
    }
}

impl Drop for Unanswered {
    fn drop(&mut self) {
        UNANSWERED.add(-1, Relaxed);
    }
}

/// Whether another should wait.
pub(super) fn must_wait(now: Millis) -> bool {
    let since_answer = now.saturating_sub(LAST_ANSWER.load(Relaxed));
    handshake::must_wait(UNANSWERED.load(Relaxed).unsigned_abs(), since_answer)
}
