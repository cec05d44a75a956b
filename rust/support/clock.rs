// SPDX-License-Identifier: GPL-2.0

//! Clocks.

use kernel::bindings;

/// Converts to units of which there are `PER_SECOND` in a second.
fn scale<const PER_SECOND: u64>(time: bindings::timespec64) -> u64 {
    let fraction = (time.tv_nsec as u64).saturating_mul(PER_SECOND) / 1_000_000_000;
    (time.tv_sec as u64)
        .saturating_mul(PER_SECOND)
        .saturating_add(fraction)
}

/// Milliseconds on the monotonic clock, as of the last tick. It costs no hardware access.
#[inline(never)]
pub(crate) fn now() -> u64 {
    let mut time = bindings::timespec64::default();
    // SAFETY: `time` is valid for writing.
    unsafe { bindings::ktime_get_coarse_ts64(&mut time) };
    scale::<1000>(time)
}

/// A cache of `now`, which reads the clock only once in each tick.
#[derive(Default)]
pub(crate) struct Cached {
    tick: kernel::ffi::c_ulong,
    millis: u64,
}

impl Cached {
    #[inline(always)]
    pub(crate) fn now(&mut self) -> u64 {
        extern "C" {
            static mut jiffies: kernel::ffi::c_ulong;
        }

        // SAFETY: `jiffies` is aligned, and C also reads it with a volatile load.
        let tick = unsafe { (&raw const jiffies).read_volatile() };
        if core::mem::replace(&mut self.tick, tick) != tick {
            self.millis = now();
        }
        self.millis
    }
}

/// Microseconds on the monotonic clock, as of this moment and not of the last tick.
pub(crate) fn micros() -> u64 {
    // SAFETY: This has no preconditions.
    (unsafe { bindings::ktime_get() }) as u64 / 1000
}

/// Microseconds on the wall clock.
pub(crate) fn wall_micros() -> u64 {
    let mut time = bindings::timespec64::default();
    // SAFETY: `time` is valid for writing.
    unsafe { bindings::ktime_get_real_ts64(&mut time) };
    scale::<1_000_000>(time)
}

/// Calls `done` until it gives something, or `millis` have passed. It sleeps briefly in between.
pub(crate) fn poll_until<T>(millis: u64, mut done: impl FnMut() -> Option<T>) -> Option<T> {
    let start = now();
    loop {
        let waited = now().saturating_sub(start);
        match done() {
            None if waited < millis => {}
            result => return result,
        }
        let pause = if waited < 10 { 20 } else { 1000 };
        // SAFETY: This has no preconditions.
        unsafe { super::bindings::helper_usleep_range(pause, pause << 1) };
    }
}

pub(crate) fn sleep(millis: u32) {
    // SAFETY: This has no preconditions.
    unsafe { kernel::bindings::msleep(millis) };
}
