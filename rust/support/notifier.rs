// SPDX-License-Identifier: GPL-2.0

//! Waking a task so that the task can tell a notification from the expiry of its timer.

use super::{
    atomic::{Acquire, Atomic, Release},
    memory::gfp,
    prelude::*,
    task::Task,
};
use kernel::sync::Arc;

/// Wakes a task and records that it was notified. A notifier may be used in any context.
pub(crate) struct Notifier {
    task: Task,
    pending: Atomic<bool>,
}

impl Notifier {
    pub(crate) fn new(task: Task) -> Result<Arc<Self>> {
        let pending = Atomic::new(false);
        Ok(Arc::new(Self { task, pending }, gfp()?)?)
    }

    pub(crate) fn notify(&self) {
        self.pending.store(true, Release);
        self.task.wake();
    }

    /// Whether there was a notification since the last call.
    pub(crate) fn take_pending(&self) -> bool {
        self.pending.xchg(false, Acquire)
    }
}
