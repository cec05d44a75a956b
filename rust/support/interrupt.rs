// SPDX-License-Identifier: GPL-2.0

//! Ending a kernel thread's interruptible sleep with a signal.

use super::{bindings, prelude::*};
use kernel::types::Opaque;

/// # Invariants
///
/// `raw` is initialized. It knows a thread, and its timer runs, only during [`Interrupt::allow`].
#[pin_data]
pub(crate) struct Interrupt {
    #[pin]
    raw: Opaque<bindings::helper_interrupt>,
}

// SAFETY: It is tied to a thread only while that thread borrows it.
unsafe impl Send for Interrupt {}
// SAFETY: It has a lock of its own.
unsafe impl Sync for Interrupt {}

impl Interrupt {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            raw <- Opaque::ffi_init(|raw| {
                // SAFETY: `raw` is valid for writing and stays where it is.
                unsafe { bindings::helper_interrupt_init(raw) }
            }),
        })
    }

    /// Runs `work`, whose interruptible sleeps end after `millis`, or a second after a
    /// [`Self::raise`]. Only the first call is sure to be interrupted.
    pub(crate) fn allow<T>(&self, millis: u64, work: impl FnOnce() -> T) -> T {
        // SAFETY: It is initialized, and the end follows on this thread.
        unsafe {
            bindings::helper_interrupt_begin(self.raw.get(), millis.try_into().unwrap_or(u32::MAX))
        };
        let result = work();
        // SAFETY: This thread has begun.
        unsafe { bindings::helper_interrupt_end(self.raw.get()) };
        result
    }

    /// Interrupts the work that is under way, or is to come. It does not sleep.
    pub(crate) fn raise(&self) {
        // SAFETY: It is initialized.
        unsafe { bindings::helper_interrupt_raise(self.raw.get()) };
    }
}
