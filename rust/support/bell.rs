// SPDX-License-Identifier: GPL-2.0

//! Waking a task so that it can tell the reason from its timer.

use super::{
    atomic::{Acquire, Atomic, Release},
    memory::gfp,
    prelude::*,
    task::Task,
};
use kernel::sync::Arc;

/// It may be rung in any context.
pub(crate) struct Bell {
    task: Task,
    rung: Atomic<bool>,
}

impl Bell {
    pub(crate) fn new(task: Task) -> Result<Arc<Self>> {
        let rung = Atomic::new(false);
        Ok(Arc::new(Self { task, rung }, gfp()?)?)
    }

    pub(crate) fn ring(&self) {
        self.rung.store(true, Release);
        self.task.wake();
    }

    /// Whether it has rung since the last call.
    pub(crate) fn has_rung(&self) -> bool {
        self.rung.xchg(false, Acquire)
    }
}
