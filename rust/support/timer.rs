// SPDX-License-Identifier: GPL-2.0

//! Kernel timers, which the `kernel` crate lacks.

use super::{
    atomic::{Atomic, Full},
    bindings, clock,
    memory::gfp,
    prelude::*,
};
use kernel::{bindings::timer_list, container_of, sync::Arc, types::Opaque};

/// What a [`Timer`] calls.
pub(crate) trait Expire: Send + Sync {
    /// Runs in softirq context, and may give the milliseconds until it should run again.
    fn expire(&self) -> Option<u64>;
}

#[pin_data]
struct Inner<T> {
    #[pin]
    timer: Opaque<timer_list>,
    #[pin]
    value: T,
}

// SAFETY: A timer may be used from any thread.
unsafe impl<T: Send> Send for Inner<T> {}
// SAFETY: A timer has a lock of its own.
unsafe impl<T: Sync> Sync for Inner<T> {}

impl<T: Expire> Inner<T> {
    fn start(&self, millis: u64) {
        let millis = u32::try_from(millis).unwrap_or(u32::MAX).max(1);
        // SAFETY: The timer is initialized. The caller borrows the `Timer`, or is the timer's
        // function, so dropping the `Timer` will stop the timer after this call.
        unsafe { bindings::helper_timer_reduce(self.timer.get(), millis) };
    }

    /// # Safety
    ///
    /// Only the timer of an `Inner<T>` may call this.
    unsafe extern "C" fn function(timer: *mut timer_list) {
        // SAFETY: The timer is in an `Inner`, whose `Timer` waits for this call before it is freed.
        let this = unsafe { &*container_of!(timer.cast::<Opaque<timer_list>>(), Self, timer) };
        if let Some(millis) = this.value.expire() {
            this.start(millis);
        }
    }
}

/// A value with a timer. Dropping a `Timer` waits for [`Expire::expire`], and so needs process
/// context.
///
/// # Invariants
///
/// The timer is initialized, and this value holds the only reference to the `Inner`.
pub(crate) struct Timer<T: Expire>(Arc<Inner<T>>);

impl<T: Expire + 'static> Timer<T> {
    pub(crate) fn new(value: impl PinInit<T>) -> Result<Self> {
        let inner = pin_init!(Inner::<T> {
            timer <- Opaque::ffi_init(|timer| {
                // SAFETY: `timer` is valid for writing and stays where it is.
                unsafe { bindings::helper_timer_setup(timer, Some(Inner::<T>::function)) }
            }),
            value <- value,
        });
        Arc::pin_init(inner, gfp()?).map(Self)
    }

    /// Makes the timer expire after about `millis` at the latest. This works in any context.
    pub(crate) fn start(&self, millis: u64) {
        self.0.start(millis);
    }

    /// Keeps the timer from expiring, unless it is expiring already. This works in any context.
    pub(crate) fn stop(&self) {
        // SAFETY: The timer is initialized.
        unsafe { bindings::helper_timer_delete(self.0.timer.get()) };
    }
}

impl<T: Expire> core::ops::Deref for Timer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T: Expire> Drop for Timer<T> {
    fn drop(&mut self) {
        // SAFETY: The timer is initialized, and only its own function could start it again.
        unsafe { bindings::helper_timer_shutdown_sync(self.0.timer.get()) };
    }
}

/// Passes on a timer's expiry only if the alarm's time has come. That makes the alarm cheap to
/// postpone or cancel.
pub(crate) struct Alarm<T>(T, Atomic<u64>);

impl<T: Expire> Expire for Alarm<T> {
    fn expire(&self) -> Option<u64> {
        let time = Some(self.1.fetch_add(0, Full)).filter(|&time| time != u64::MAX)?;
        let left = Some(time.saturating_sub(clock::now())).filter(|&left| left > 0);
        left.or_else(|| self.0.expire())
    }
}

impl<T: Expire + 'static> Timer<Alarm<T>> {
    pub(crate) fn alarm(value: T) -> Result<Self> {
        Self::new(Alarm(value, Atomic::new(u64::MAX)))
    }

    /// Makes the alarm expire at `time` of [`clock::now`], in place of any time that was set
    /// before.
    pub(crate) fn set(&self, time: Option<u64>, now: u64) {
        // Either the expiry sees this time, or `start` sees that the timer is no longer pending.
        self.0.value.1.xchg(time.unwrap_or(u64::MAX), Full);
        time.inspect(|time| self.start(time.saturating_sub(now)));
    }
}
