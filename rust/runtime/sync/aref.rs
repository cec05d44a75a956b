// SPDX-License-Identifier: GPL-2.0

//! References to objects that count them themselves.

use core::{marker::PhantomData, ops::Deref, ptr::NonNull};

/// An object with a reference count of its own.
///
/// # Safety
///
/// An object must stay valid from an increment until the matching decrement, and every instance
/// must be counted in this way.
pub unsafe trait AlwaysRefCounted {
    /// Takes a reference.
    fn inc_ref(&self);

    /// Gives one up.
    ///
    /// # Safety
    ///
    /// The caller must own a reference, and must not use it again.
    unsafe fn dec_ref(obj: NonNull<Self>);
}

/// Owns one reference.
///
/// # Invariants
///
/// `object` is valid because of that reference.
pub struct ARef<T: AlwaysRefCounted> {
    object: NonNull<T>,
    _owns: PhantomData<T>,
}

// SAFETY: Another thread may share the object, or be the one to free it.
unsafe impl<T: AlwaysRefCounted + Send + Sync> Send for ARef<T> {}
// SAFETY: The same, since it can take a reference of its own.
unsafe impl<T: AlwaysRefCounted + Send + Sync> Sync for ARef<T> {}

impl<T: AlwaysRefCounted> Unpin for ARef<T> {}

impl<T: AlwaysRefCounted> ARef<T> {
    /// Takes over a reference.
    ///
    /// # Safety
    ///
    /// The caller must own one, and gives it up.
    pub unsafe fn from_raw(object: NonNull<T>) -> Self {
        Self {
            object,
            _owns: PhantomData,
        }
    }
}

impl<T: AlwaysRefCounted> From<&T> for ARef<T> {
    fn from(object: &T) -> Self {
        object.inc_ref();
        // SAFETY: That took a reference.
        unsafe { Self::from_raw(NonNull::from(object)) }
    }
}

impl<T: AlwaysRefCounted> Deref for ARef<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: By the invariant it is valid.
        unsafe { self.object.as_ref() }
    }
}

impl<T: AlwaysRefCounted> Drop for ARef<T> {
    fn drop(&mut self) {
        // SAFETY: By the invariant the reference is ours.
        unsafe { T::dec_ref(self.object) };
    }
}
