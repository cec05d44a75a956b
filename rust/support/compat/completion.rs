// SPDX-License-Identifier: GPL-2.0

//! The kernel's `Completion`.

use kernel::{bindings, prelude::*, types::Opaque};

extern "C" {
    #[allow(improper_ctypes, reason = "it is C's own structure")]
    fn helper_init_completion(completion: *mut bindings::completion);
}

#[pin_data]
pub(crate) struct Completion {
    #[pin]
    inner: Opaque<bindings::completion>,
}

// SAFETY: A completion is tied to no thread.
unsafe impl Send for Completion {}
// SAFETY: A completion does its own locking.
unsafe impl Sync for Completion {}

impl Completion {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writing and stays where it is.
            inner <- Opaque::ffi_init(|slot| unsafe { helper_init_completion(slot) }),
        })
    }

    pub(crate) fn complete_all(&self) {
        // SAFETY: The completion is initialized.
        unsafe { bindings::complete_all(self.inner.get()) };
    }

    pub(crate) fn wait_for_completion(&self) {
        // SAFETY: The completion is initialized.
        unsafe { bindings::wait_for_completion(self.inner.get()) };
    }
}
