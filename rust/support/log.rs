// SPDX-License-Identifier: GPL-2.0

//! Log lines, and a limit on their rate.

use super::{
    atomic::{Atomic, Relaxed},
    clock,
    line::Line,
};
use core::fmt;

/// Takes a line, and whether it tells of a failure. It must not sleep.
pub(crate) type Recorder = fn(bool, &[u8]);

/// 0, or the address of a [`Recorder`].
static RECORDER: Atomic<usize> = Atomic::new(0);

/// From now on, every line goes to `recorder` too.
pub(crate) fn set_recorder(recorder: Recorder) {
    RECORDER.store(recorder as usize, Relaxed);
}

/// Gives a line to the recorder alone.
#[inline(never)]
pub(crate) fn record(failure: bool, line: fmt::Arguments<'_>) {
    // SAFETY: The value is 0, which is `None`, or was made from a function of that type.
    let recorder =
        unsafe { core::mem::transmute::<usize, Option<Recorder>>(RECORDER.load(Relaxed)) };
    if let Some(recorder) = recorder {
        Line::<512>::with(line, |bytes| recorder(failure, bytes));
    }
}

/// Prints one line with a `pr_*` macro, and records it. It takes anything that `core` can display.
macro_rules! log {
    (pr_info, $($format:tt)+) => {
        $crate::support::log::log!(@pr_info, false, $($format)+)
    };
    ($print:ident, $($format:tt)+) => {
        $crate::support::log::log!(@$print, true, $($format)+)
    };
    (@$print:ident, $failure:literal, $($format:tt)+) => {
        match format_args!($($format)+) {
            line => {
                kernel::$print!("{}\n", line);
                $crate::support::log::record($failure, line)
            }
        }
    };
}
pub(crate) use log;

/// Lets a burst of lines through in each interval, and counts the rest.
///
/// While a flood goes on, the intervals grow and have one line each.
pub(crate) struct RateLimit {
    /// When the last line came. `start` is when the interval began, and `length` is how long it
    /// lasts.
    last: Atomic<u64>,
    start: Atomic<u64>,
    length: Atomic<u64>,
    lines: Atomic<u32>,
}

impl RateLimit {
    const SHORTEST_MS: u64 = 5000;
    const LONGEST_MS: u64 = 600_000;
    /// A pause that ends a flood.
    const QUIET_MS: u64 = 15_000;

    pub(crate) const fn new() -> Self {
        Self {
            last: Atomic::new(0),
            start: Atomic::new(0),
            length: Atomic::new(0),
            lines: Atomic::new(0),
        }
    }

    /// Prints a warning, unless there have been too many. The warning is recorded in any case.
    pub(crate) fn warn(&self, line: fmt::Arguments<'_>) {
        let burst = |length| if length > Self::SHORTEST_MS { 1 } else { 5 };
        let (now, start) = (clock::now(), self.start.load(Relaxed));
        let quiet = now.saturating_sub(self.last.xchg(now, Relaxed)) >= Self::QUIET_MS;
        let (mut length, mut dropped) = (self.length.load(Relaxed), 0);
        if (quiet || now.saturating_sub(start) >= length) && self.start.xchg(now, Relaxed) == start
        {
            dropped = self.lines.xchg(0, Relaxed).saturating_sub(burst(length));
            length = match dropped > 0 && !quiet {
                true => length.saturating_mul(4).min(Self::LONGEST_MS),
                false => Self::SHORTEST_MS,
            };
            self.length.store(length, Relaxed);
        }
        let shown = self.lines.fetch_add(1, Relaxed) < burst(length);
        if dropped > 0 {
            log!(pr_warn, "{line} ({dropped} like it were not shown)");
        } else if shown {
            log!(pr_warn, "{line}");
        } else {
            record(true, line);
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
