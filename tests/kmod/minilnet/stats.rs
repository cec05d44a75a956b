// SPDX-License-Identifier: GPL-2.0

//! Counters, and the reporting of a driver's breaches of the interface.

use crate::compat::atomic::{Atomic, Relaxed};
use core::fmt;
use kernel::{error::Error, prelude::pr_err};

/// The last of LNet's health statuses. The first, 0, is OK.
pub(crate) const MAX_HEALTH: u32 = 10;

pub(crate) struct Counter(Atomic<u64>);

impl Counter {
    const fn new() -> Self {
        Self(Atomic::new(0))
    }

    pub(crate) fn add(&self, n: u64) {
        self.0.add(n, Relaxed);
    }

    pub(crate) fn inc(&self) {
        self.add(1);
    }

    pub(crate) fn dec(&self) {
        self.add(1u64.wrapping_neg());
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

/// Defines [`Stats`]. Counters can be reset; gauges follow something that exists.
macro_rules! stats {
    (counters: $($counter:ident),+; gauges: $($gauge:ident),+;) => {
        pub(crate) struct Stats {
            $(pub(crate) $counter: Counter,)+
            $(pub(crate) $gauge: Counter,)+
            by_errno: [Counter; 256],
            by_health: [Counter; MAX_HEALTH as usize + 1],
        }

        pub(crate) static STATS: Stats = Stats {
            $($counter: Counter::new(),)+
            $($gauge: Counter::new(),)+
            by_errno: [const { Counter::new() }; 256],
            by_health: [const { Counter::new() }; MAX_HEALTH as usize + 1],
        };

        impl Stats {
            fn counters(&self) -> impl Iterator<Item = (&'static str, &Counter)> {
                [$((stringify!($counter), &self.$counter)),+].into_iter()
            }

            fn gauges(&self) -> impl Iterator<Item = (&'static str, &Counter)> {
                [$((stringify!($gauge), &self.$gauge)),+].into_iter()
            }
        }
    };
}

stats! {
    counters: messages_sent, messages_received, messages_failed, transfers_done, bytes_verified,
        wrong_bytes, receives_delayed, receives_discarded, headers_refused, rdma_receives,
        rdma_replies, peer_down, gpu_maps, gpu_unmaps, violations, last_errno, last_health,
        last_gpu_priority, adjacent_pages;
    gauges: messages_outstanding, receives_held;
}

impl Stats {
    pub(crate) fn count_failure(&self, error: Error, health: u32) {
        let errno = error.to_errno().unsigned_abs();

        self.messages_failed.inc();
        self.last_errno.set(errno.into());
        self.last_health.set(health.into());
        if let Some(counter) = self.by_errno.get(errno as usize) {
            counter.inc();
        }
        if let Some(counter) = self.by_health.get(health as usize) {
            counter.inc();
        }
    }

    pub(crate) fn reset(&self) {
        self.counters()
            .map(|(_, counter)| counter)
            .chain(&self.by_errno)
            .chain(&self.by_health)
            .for_each(|counter| counter.set(0));
    }

    pub(crate) fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, counter) in self.counters().chain(self.gauges()) {
            writeln!(f, "{name}: {}", counter.get())?;
        }
        for (name, table) in [("errno", &self.by_errno[..]), ("health", &self.by_health)] {
            for (value, count) in table.iter().map(Counter::get).enumerate() {
                if count != 0 {
                    writeln!(f, "{name}_{value}: {count}")?;
                }
            }
        }
        Ok(())
    }
}

/// The body of [`violation!`]. Does not sleep.
#[cold]
#[allow(unsafe_code, reason = "inside `warn_on!`")]
pub(crate) fn report_violation(what: fmt::Arguments<'_>) {
    STATS.violations.inc();
    pr_err!("violation: {}\n", what);
    crate::compat::warn_on!(true);
}

/// Raises a kernel warning that says how the driver broke the rules of `lnet_host.h`.
macro_rules! violation {
    ($($what:tt)+) => {
        $crate::stats::report_violation(format_args!($($what)+))
    };
}
pub(crate) use violation;
