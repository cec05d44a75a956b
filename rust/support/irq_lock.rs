// SPDX-License-Identifier: GPL-2.0

//! A spinlock that interrupt handlers may take too, which the `kernel` crate lacks.

use super::{bindings, fault::Point, prelude::*};
use core::cell::UnsafeCell;
use kernel::types::Opaque;

/// # Invariants
///
/// `raw` is initialized, and only its holder uses `value`.
#[pin_data]
pub(crate) struct IrqLock<T> {
    #[pin]
    raw: Opaque<bindings::helper_irq_lock>,
    value: UnsafeCell<T>,
}

// SAFETY: A lock that is not held is tied to no thread.
unsafe impl<T: Send> Send for IrqLock<T> {}
// SAFETY: The lock gives the value to one thread at a time.
unsafe impl<T: Send> Sync for IrqLock<T> {}

impl<T> IrqLock<T> {
    pub(crate) fn new(value: T) -> impl PinInit<Self> {
        pin_init!(Self {
            raw <- Opaque::ffi_init(|raw| {
                // SAFETY: `raw` is valid for writing and stays where it is.
                unsafe { bindings::helper_irq_lock_init(raw) }
            }),
            value: UnsafeCell::new(value),
        })
    }

    /// Runs `work`, which must not sleep, under the lock and without interrupts.
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: The lock is initialized.
        let flags = unsafe { bindings::helper_irq_lock(self.raw.get()) };
        // SAFETY: This thread holds the lock.
        let result = work(unsafe { &mut *self.value.get() });
        // SAFETY: This thread still holds the lock, and `flags` are from taking it.
        unsafe { bindings::helper_irq_unlock(self.raw.get(), flags) };
        Point::Jitter.spin();
        result
    }
}
