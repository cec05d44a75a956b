// SPDX-License-Identifier: GPL-2.0

//! Wrappers for C's values, and for cleaning up.

use core::{cell::UnsafeCell, marker::PhantomPinned, mem::MaybeUninit};
use pinned_init::{pin_init_from_closure, PinInit};

/// A value that only C interprets. It may be uninitialized, and may change behind any reference.
#[repr(transparent)]
pub struct Opaque<T> {
    value: UnsafeCell<MaybeUninit<T>>,
    _pinned: PhantomPinned,
}

impl<T> Opaque<T> {
    const fn holding(value: MaybeUninit<T>) -> Self {
        Self {
            value: UnsafeCell::new(value),
            _pinned: PhantomPinned,
        }
    }

    /// Wraps a value, which will not be dropped.
    pub const fn new(value: T) -> Self {
        Self::holding(MaybeUninit::new(value))
    }

    /// Makes room for a value.
    pub const fn uninit() -> Self {
        Self::holding(MaybeUninit::uninit())
    }

    /// Has `init` fill in the value at its final address.
    pub fn ffi_init(init: impl FnOnce(*mut T)) -> impl PinInit<Self> {
        let fill = |slot: *mut Self| {
            init(slot.cast());
            Ok(())
        };
        // SAFETY: Whatever `init` leaves behind is a valid `Opaque`.
        unsafe { pin_init_from_closure(fill) }
    }

    /// The value's address.
    pub const fn get(&self) -> *mut T {
        self.value.get().cast()
    }
}

/// Calls a function when it is dropped, unless it was dismissed.
pub struct ScopeGuard<F: FnOnce()>(Option<F>);

impl<F: FnOnce()> ScopeGuard<F> {
    /// Arms a guard.
    pub fn new(cleanup: F) -> Self {
        Self(Some(cleanup))
    }

    /// Drops the guard without the call.
    pub fn dismiss(mut self) {
        self.0 = None;
    }
}

impl<F: FnOnce()> Drop for ScopeGuard<F> {
    fn drop(&mut self) {
        if let Some(cleanup) = self.0.take() {
            cleanup();
        }
    }
}
