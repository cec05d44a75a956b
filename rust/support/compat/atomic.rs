// SPDX-License-Identifier: GPL-2.0

//! The kernel's `Atomic`, on `core`'s atomics, for kernels that lack it or its `bool`.

#![allow(dead_code, unused_imports, reason = "every type gets every method")]

use core::sync::atomic::{
    AtomicBool, AtomicI32, AtomicI64, AtomicU32, AtomicU64, AtomicUsize, Ordering,
};

pub(crate) use Ordering::{Acquire, Relaxed, Release, SeqCst as Full};

/// A type for which `core` has an atomic one.
///
/// # Safety
///
/// `Cell` must have the size and the valid bit patterns of `Self`.
pub(crate) unsafe trait AtomicType: Copy {
    type Cell;
}

pub(crate) struct Atomic<T: AtomicType>(T::Cell);

/// Changes a value's type in a `const fn`, which can call no method of a trait.
#[repr(C)]
union Conversion<T: AtomicType> {
    value: T,
    cell: core::mem::ManuallyDrop<T::Cell>,
}

impl<T: AtomicType> Atomic<T> {
    pub(crate) const fn new(value: T) -> Self {
        // SAFETY: By the contract of `AtomicType`, the value is a valid cell.
        let cell = unsafe { Conversion { value }.cell };
        Self(core::mem::ManuallyDrop::into_inner(cell))
    }
}

macro_rules! exchangeable {
    ($($type:ty: $cell:ty),+) => {$(
        // SAFETY: `core` promises that each of its atomics has the size and the valid bit patterns
        // of the plain type.
        unsafe impl AtomicType for $type {
            type Cell = $cell;
        }

        impl Atomic<$type> {
            pub(crate) fn load(&self, order: Ordering) -> $type {
                self.0.load(order)
            }

            pub(crate) fn store(&self, value: $type, order: Ordering) {
                self.0.store(value, order);
            }

            pub(crate) fn xchg(&self, value: $type, order: Ordering) -> $type {
                self.0.swap(value, order)
            }

            pub(crate) fn cmpxchg(
                &self,
                old: $type,
                new: $type,
                order: Ordering,
            ) -> Result<$type, $type> {
                self.0.compare_exchange(old, new, order, Relaxed)
            }
        }
    )+};
}

macro_rules! integers {
    ($($type:ty: $cell:ty),+) => {$(
        exchangeable!($type: $cell);

        impl Atomic<$type> {
            pub(crate) fn fetch_add(&self, value: $type, order: Ordering) -> $type {
                self.0.fetch_add(value, order)
            }

            pub(crate) fn add(&self, value: $type, order: Ordering) {
                self.fetch_add(value, order);
            }
        }
    )+};
}

exchangeable!(bool: AtomicBool);
integers!(i32: AtomicI32, i64: AtomicI64, u32: AtomicU32, u64: AtomicU64, usize: AtomicUsize);
