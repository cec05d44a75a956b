// SPDX-License-Identifier: GPL-2.0

//! Mutexes and spinlocks that own what they protect.

use crate::{bindings, ffi::c_char, types::Opaque};
use core::{
    cell::UnsafeCell,
    marker::PhantomData,
    ops::{Deref, DerefMut},
};
use pinned_init::{pin_data, pin_init, PinInit};

/// What lockdep knows the locks by that one place in the source makes.
pub struct Class {
    key: Opaque<bindings::lock_class_key>,
    name: &'static core::ffi::CStr,
}

// SAFETY: Only lockdep touches the key, under a lock of its own.
unsafe impl Sync for Class {}

impl Class {
    /// Makes one with a name that ends in its only NUL.
    #[doc(hidden)]
    pub const fn new(name: &'static str) -> Self {
        Self {
            // SAFETY: A key starts as zeros, like any static of C's.
            key: Opaque::new(unsafe { core::mem::zeroed() }),
            name: match core::ffi::CStr::from_bytes_with_nul(name.as_bytes()) {
                Ok(name) => name,
                Err(_) => c"",
            },
        }
    }
}

/// A kind of lock in C.
///
/// # Safety
///
/// The functions must have the contracts of `mutex_init()`, `mutex_lock()` and `mutex_unlock()`.
pub unsafe trait Backend {
    /// C's type.
    type Raw;
    /// Initializes a lock, and gives it a class.
    const INIT: unsafe extern "C" fn(*mut Self::Raw, *const c_char, *mut bindings::lock_class_key);
    /// Takes it.
    const LOCK: unsafe extern "C" fn(*mut Self::Raw);
    /// Releases it.
    const UNLOCK: unsafe extern "C" fn(*mut Self::Raw);
}

/// Locks that sleep.
pub mod mutex {
    use super::*;

    /// `struct mutex`.
    pub struct MutexBackend;
    /// A value under a mutex.
    pub type Mutex<T> = Lock<T, MutexBackend>;

    // SAFETY: They are those functions.
    unsafe impl Backend for MutexBackend {
        type Raw = bindings::mutex;
        const INIT: unsafe extern "C" fn(*mut Self::Raw, *const u8, *mut bindings::lock_class_key) =
            bindings::runtime_mutex_init;
        const LOCK: unsafe extern "C" fn(*mut Self::Raw) = bindings::runtime_mutex_lock;
        const UNLOCK: unsafe extern "C" fn(*mut Self::Raw) = bindings::runtime_mutex_unlock;
    }
}

/// Locks that spin, and leave interrupts on.
pub mod spinlock {
    use super::*;

    /// `spinlock_t`.
    pub struct SpinLockBackend;
    /// A value under a spinlock.
    pub type SpinLock<T> = Lock<T, SpinLockBackend>;

    // SAFETY: A spinlock's functions have the same contracts.
    unsafe impl Backend for SpinLockBackend {
        type Raw = bindings::spinlock_t;
        const INIT: unsafe extern "C" fn(*mut Self::Raw, *const u8, *mut bindings::lock_class_key) =
            bindings::runtime_spin_lock_init;
        const LOCK: unsafe extern "C" fn(*mut Self::Raw) = bindings::runtime_spin_lock;
        const UNLOCK: unsafe extern "C" fn(*mut Self::Raw) = bindings::runtime_spin_unlock;
    }
}

/// A value that one thread at a time may use.
#[pin_data]
pub struct Lock<T, B: Backend> {
    #[pin]
    raw: Opaque<B::Raw>,
    value: UnsafeCell<T>,
}

// SAFETY: A lock that is not held is tied to no thread.
unsafe impl<T: Send, B: Backend> Send for Lock<T, B> {}
// SAFETY: The lock gives the value to one thread at a time.
unsafe impl<T: Send, B: Backend> Sync for Lock<T, B> {}

impl<T, B: Backend> Lock<T, B> {
    /// Makes one. Use [`new_mutex!`](crate::new_mutex) or [`new_spinlock!`](crate::new_spinlock).
    pub fn new(value: T, class: &'static Class) -> impl PinInit<Self> {
        pin_init!(Self {
            raw <- Opaque::ffi_init(|raw| {
                // SAFETY: `raw` is valid for writing and stays where it is. The class is static.
                unsafe { B::INIT(raw, class.name.as_ptr().cast(), class.key.get()) }
            }),
            value: UnsafeCell::new(value),
        })
    }

    /// Waits for the lock.
    pub fn lock(&self) -> Guard<'_, T, B> {
        // SAFETY: It is initialized.
        unsafe { B::LOCK(self.raw.get()) };
        // INVARIANT: This thread has just taken it.
        Guard {
            lock: self,
            _thread: PhantomData,
        }
    }
}

impl<T> mutex::Mutex<T> {
    /// Takes the lock if it is free.
    pub fn try_lock(&self) -> Option<Guard<'_, T, mutex::MutexBackend>> {
        // SAFETY: It is initialized.
        // INVARIANT: There is a guard only if this thread has just taken it.
        unsafe { bindings::runtime_mutex_trylock(self.raw.get()) }.then(|| Guard {
            lock: self,
            _thread: PhantomData,
        })
    }
}

/// The use of a [`Lock`]'s value.
///
/// # Invariants
///
/// This thread holds the lock.
#[must_use = "dropping it releases the lock"]
pub struct Guard<'a, T, B: Backend> {
    lock: &'a Lock<T, B>,
    _thread: PhantomData<*mut T>,
}

impl<T, B: Backend> Deref for Guard<'_, T, B> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: The lock is held.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T, B: Backend> DerefMut for Guard<'_, T, B> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: The lock is held, through this guard alone.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T, B: Backend> Drop for Guard<'_, T, B> {
    fn drop(&mut self) {
        // SAFETY: This thread holds it.
        unsafe { B::UNLOCK(self.lock.raw.get()) };
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! lock_class {
    () => {{
        static CLASS: $crate::sync::lock::Class =
            $crate::sync::lock::Class::new(concat!(file!(), ":", line!(), "\0"));
        &CLASS
    }};
}

/// Initializes a [`Mutex`](crate::sync::Mutex), in a class for this line.
#[macro_export]
macro_rules! new_mutex {
    ($value:expr $(,)?) => {
        $crate::sync::Mutex::new($value, $crate::lock_class!())
    };
}

/// Initializes a [`SpinLock`](crate::sync::SpinLock), in a class for this line.
#[macro_export]
macro_rules! new_spinlock {
    ($value:expr $(,)?) => {
        $crate::sync::SpinLock::new($value, $crate::lock_class!())
    };
}
