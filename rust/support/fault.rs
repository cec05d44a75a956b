// SPDX-License-Identifier: GPL-2.0

//! Fault points, where a test can make something go wrong.
//!
//! With this file no fault point strikes, and the points compile to nothing. A build with
//! `TEST_HOOKS=1` uses `tests/kmod/hooks/fault.rs` instead, which describes each point.

use super::prelude::*;

/// A place where a test can make something go wrong.
#[derive(Clone, Copy)]
pub(crate) enum Point {
    Alloc,
    SlowAlloc,
    SlowUpcall,
    Verbs,
    AbortRegistration,
    LateEstablished,
    OtherDevice,
    DeviceChange,
    SlowStartup,
    SlowShutdown,
    SlowRead,
    Invariant,
    Jitter,
    PoolIdle,
}

impl Point {
    /// The point's value, if the point strikes this time.
    pub(crate) fn strikes(self) -> Option<u32> {
        None
    }

    /// Fails if the point strikes.
    pub(crate) fn check(self) -> Result {
        Ok(())
    }

    /// Sleeps if the point strikes.
    pub(crate) fn delay(self) {}

    /// Spins for a random moment if the point strikes. Any context may call this.
    #[inline(always)]
    pub(crate) fn spin(self) {}
}

/// What a test sets the points with.
pub(crate) struct Controls;

impl Controls {
    /// # Safety
    ///
    /// A module may call this once, before it passes any point or calls any verb, and must drop the
    /// result after the last point or verb.
    pub(crate) unsafe fn new() -> Result<Self> {
        Ok(Self)
    }
}
