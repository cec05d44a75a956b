// SPDX-License-Identifier: GPL-2.0

//! Synchronisation that the `kernel` crate lacks.

use core::{
    cell::UnsafeCell,
    marker::PhantomData,
    ops::{Deref, DerefMut},
    time::Duration,
};
use kernel::{bindings, sync::lock, types::Opaque};

use crate::{
    bindings::{
        helper_init_completion, minilnet_fatal_signal_pending, minilnet_might_sleep,
        minilnet_msecs_to_jiffies, minilnet_pid, minilnet_spin_lock_init,
        minilnet_spin_lock_irqsave, minilnet_spin_unlock_irqrestore,
    },
    compat::{
        atomic::{Acquire, Atomic, Release},
        prelude::*,
    },
    failure::ETIMEDOUT,
};

pub(crate) type MutexGuard<'a, T> = lock::Guard<'a, T, lock::mutex::MutexBackend>;

/// A static that is initialised in place at module load, and never dropped.
///
/// # Invariants
///
/// Once `ready` is set, `value` is initialised and only ever shared.
pub(crate) struct Global<T> {
    value: Opaque<T>,
    ready: Atomic<bool>,
}

// SAFETY: One thread makes the value, and all of them share it.
unsafe impl<T: Send + Sync> Sync for Global<T> {}

impl<T> Global<T> {
    pub(crate) const fn new() -> Self {
        Self {
            value: Opaque::uninit(),
            ready: Atomic::new(false),
        }
    }

    /// # Safety
    ///
    /// This must be called only once.
    pub(crate) unsafe fn init(&'static self, init: impl PinInit<T>) {
        // SAFETY: Nothing else touches the value before `ready` is set, and a static never moves.
        let result = unsafe { init.__pinned_init(self.value.get()) };
        self.ready.store(result.is_ok(), Release);
    }
}

impl<T> Deref for Global<T> {
    type Target = T;

    fn deref(&self) -> &T {
        assert!(self.ready.load(Acquire));
        // SAFETY: By the invariant.
        unsafe { &*self.value.get() }
    }
}

/// A spinlock that masks interrupts, so that it nests inside any other.
#[pin_data]
pub(crate) struct IrqSpinLock<T> {
    #[pin]
    raw: Opaque<bindings::spinlock_t>,
    data: UnsafeCell<T>,
}

// SAFETY: A `spinlock_t` that is not held is tied to no thread.
unsafe impl<T: Send> Send for IrqSpinLock<T> {}

// SAFETY: The lock gives the data to one thread at a time.
unsafe impl<T: Send> Sync for IrqSpinLock<T> {}

impl<T> IrqSpinLock<T> {
    pub(crate) fn new(data: T) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes.
            raw <- Opaque::ffi_init(|slot| unsafe { minilnet_spin_lock_init(slot) }),
            data: UnsafeCell::new(data),
        })
    }

    pub(crate) fn lock(&self) -> IrqGuard<'_, T> {
        // SAFETY: `raw` is an initialised lock.
        let flags = unsafe { minilnet_spin_lock_irqsave(self.raw.get()) };
        // INVARIANT: This thread has just taken the lock.
        IrqGuard {
            lock: self,
            flags,
            _thread: PhantomData,
        }
    }
}

/// # Invariants
///
/// This thread holds the lock, and `flags` came from taking it.
pub(crate) struct IrqGuard<'a, T> {
    lock: &'a IrqSpinLock<T>,
    flags: usize,
    _thread: PhantomData<*mut T>,
}

impl<T> Deref for IrqGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: The lock is held.
        unsafe { &*self.lock.data.get() }
    }
}

impl<T> DerefMut for IrqGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: The lock is held, through this guard alone.
        unsafe { &mut *self.lock.data.get() }
    }
}

impl<T> Drop for IrqGuard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { minilnet_spin_unlock_irqrestore(self.lock.raw.get(), self.flags) }
    }
}

/// Wakes one waiter, who then checks what has changed. A signal is never lost.
///
/// Unlike a `CondVar` wait, only a fatal signal ends this one. A shell restarts a write that its
/// `SIGCHLD` interrupted, which would run the command twice.
#[pin_data]
pub(crate) struct Event {
    #[pin]
    inner: Opaque<bindings::completion>,
}

// SAFETY: A `completion` is tied to no thread.
unsafe impl Send for Event {}

// SAFETY: A `completion` does its own locking.
unsafe impl Sync for Event {}

impl Event {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes.
            inner <- Opaque::ffi_init(|slot| unsafe { helper_init_completion(slot) }),
        })
    }

    pub(crate) fn signal(&self) {
        // SAFETY: `inner` is an initialised completion.
        unsafe { bindings::complete(self.inner.get()) }
    }

    /// Waits for a signal. Fails with `ETIMEDOUT`, or with `EINTR` if the task was killed.
    pub(crate) fn wait(&self, seconds: u32) -> Result {
        // SAFETY: There are no preconditions.
        let jiffies = unsafe { minilnet_msecs_to_jiffies(seconds.saturating_mul(1000)) };

        // SAFETY: `inner` is an initialised completion.
        match unsafe { bindings::wait_for_completion_killable_timeout(self.inner.get(), jiffies) } {
            0 => Err(ETIMEDOUT.into()),
            1.. => Ok(()),
            _ => Err(EINTR),
        }
    }
}

/// Whether the current task has been killed.
pub(crate) fn killed() -> bool {
    // SAFETY: There are no preconditions.
    unsafe { minilnet_fatal_signal_pending() }
}

/// The current task's number.
pub(crate) fn thread() -> bindings::pid_t {
    // SAFETY: There are no preconditions.
    unsafe { minilnet_pid() }
}

/// The monotonic clock.
pub(crate) fn uptime() -> Duration {
    // SAFETY: There are no preconditions.
    Duration::from_nanos(unsafe { bindings::ktime_get() }.unsigned_abs())
}

pub(crate) fn sleep(millis: u32) {
    // SAFETY: There are no preconditions.
    unsafe { bindings::msleep(millis) }
}

/// Has a debug kernel complain if the caller may not sleep.
pub(crate) fn might_sleep() {
    // SAFETY: There are no preconditions.
    unsafe { minilnet_might_sleep() }
}
