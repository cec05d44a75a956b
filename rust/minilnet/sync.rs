// SPDX-License-Identifier: GPL-2.0

//! Synchronisation that the `kernel` crate lacks.

use kernel::{
    bindings,
    prelude::*,
    sync::lock::Backend,
    time::msecs_to_jiffies,
    types::Opaque, //
};

use crate::bindings::{
    minilnet_fatal_signal_pending,
    minilnet_spin_lock_irqsave,
    minilnet_spin_trylock_irqsave,
    minilnet_spin_unlock_irqrestore, //
};

/// A spinlock that masks interrupts, so that it nests inside any other.
pub(crate) struct IrqSpinLockBackend;

// SAFETY: The `spinlock_t` ensures mutual exclusion, and `relock` is the default, which calls
// `lock`.
unsafe impl Backend for IrqSpinLockBackend {
    type State = bindings::spinlock_t;
    type GuardState = c_ulong;

    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: The caller ensures that `ptr` is valid for writes, and that `name` and `key`
        // stay valid.
        unsafe { bindings::__spin_lock_init(ptr, name, key) }
    }

    unsafe fn lock(ptr: *mut Self::State) -> c_ulong {
        // SAFETY: The caller ensures that `ptr` is an initialised lock.
        unsafe { minilnet_spin_lock_irqsave(ptr) }
    }

    unsafe fn try_lock(ptr: *mut Self::State) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: The caller ensures that `ptr` is an initialised lock.
        unsafe { minilnet_spin_trylock_irqsave(ptr, &mut flags) }.then_some(flags)
    }

    unsafe fn unlock(ptr: *mut Self::State, flags: &c_ulong) {
        // SAFETY: The caller holds the lock, and `flags` came from taking it.
        unsafe { minilnet_spin_unlock_irqrestore(ptr, *flags) }
    }

    unsafe fn assert_is_held(ptr: *mut Self::State) {
        // SAFETY: The caller ensures that `ptr` is an initialised lock.
        unsafe { bindings::spin_assert_is_held(ptr) }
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
            inner <- Opaque::ffi_init(|slot| unsafe { bindings::init_completion(slot) }),
        })
    }

    pub(crate) fn signal(&self) {
        // SAFETY: `inner` is an initialised completion.
        unsafe { bindings::complete(self.inner.get()) }
    }

    /// Waits for a signal. Fails with `ETIMEDOUT`, or with `EINTR` if the task was killed.
    pub(crate) fn wait(&self, seconds: u32) -> Result {
        let jiffies = msecs_to_jiffies(seconds.saturating_mul(1000));

        // SAFETY: `inner` is an initialised completion.
        match unsafe { bindings::wait_for_completion_killable_timeout(self.inner.get(), jiffies) } {
            0 => Err(ETIMEDOUT),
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

/// The monotonic clock.
pub(crate) fn uptime() -> kernel::time::Delta {
    // SAFETY: There are no preconditions.
    kernel::time::Delta::from_micros(unsafe { bindings::ktime_get() } / 1000)
}
