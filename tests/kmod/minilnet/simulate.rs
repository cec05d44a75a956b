// SPDX-License-Identifier: GPL-2.0

//! The failures that an administrator asks the driver to simulate. Each happens once.

use crate::compat::atomic::{Atomic, Relaxed};

/// Holds what the next one to ask is told, or 0.
pub(crate) struct Trap(Atomic<u32>);

/// The health status for a send.
pub(crate) static SEND: Trap = Trap(Atomic::new(0));

/// 1 if a registration is to come up short.
pub(crate) static SHORT_MAP: Trap = Trap(Atomic::new(0));

impl Trap {
    pub(crate) fn arm(&self, value: u32) {
        self.0.store(value, Relaxed);
    }

    pub(crate) fn spring(&self) -> u32 {
        self.0.xchg(0, Relaxed)
    }
}
