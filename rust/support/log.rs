// SPDX-License-Identifier: GPL-2.0

//! Log lines, and a limit on their rate.

use super::{
    atomic::{Atomic, Relaxed},
    clock,
};
use core::fmt;

/// Prints one line with a `pr_*` macro. Unlike those, it takes anything that `core` can display.
macro_rules! log {
    ($print:ident, $($format:tt)+) => {
        kernel::$print!("{}\n", format_args!($($format)+))
    };
}
pub(crate) use log;

/// Lets a burst of lines through in each interval, and counts the rest.
pub(crate) struct RateLimit {
    interval: Atomic<u64>,
    lines: Atomic<u32>,
}

impl RateLimit {
    const INTERVAL_MS: u64 = 5000;
    const BURST: u32 = 10;

    pub(crate) const fn new() -> Self {
        Self {
            interval: Atomic::new(0),
            lines: Atomic::new(0),
        }
    }

    /// Prints a warning, unless there have been too many.
    pub(crate) fn warn(&self, line: fmt::Arguments<'_>) {
        let interval = clock::now() / Self::INTERVAL_MS;
        let mut dropped = 0;
        if self.interval.xchg(interval, Relaxed) != interval {
            dropped = self.lines.xchg(0, Relaxed).saturating_sub(Self::BURST);
        }
        let shown = self.lines.fetch_add(1, Relaxed) < Self::BURST;
        if dropped > 0 {
            log!(pr_warn, "{line} ({dropped} like it were not shown)");
        } else if shown {
            log!(pr_warn, "{line}");
        }
    }
}

/// Prints a warning under a [`RateLimit`] of its own.
macro_rules! warn_limited {
    ($($format:tt)+) => {{
        static LIMIT: $crate::support::log::RateLimit = $crate::support::log::RateLimit::new();
        LIMIT.warn(format_args!($($format)+))
    }};
}
pub(crate) use warn_limited;
