// SPDX-License-Identifier: GPL-2.0

//! Shared ownership, on the kernel's `refcount_t`, which saturates instead of wrapping.

use crate::{
    alloc::{AllocError, Flags, KBox},
    bindings,
    error::{Error, Result},
    types::Opaque,
};
use core::{
    marker::{PhantomData, Unsize},
    mem::{offset_of, ManuallyDrop},
    ops::{CoerceUnsized, Deref},
    ptr::NonNull,
    sync::atomic::{
        fence, AtomicI32,
        Ordering::{Acquire, Relaxed, Release},
    },
};
use pinned_init::PinInit;

/// Whether a count has neither run out nor overflowed, and can take one more.
fn is_ordinary(count: i32) -> bool {
    count.wrapping_add(1) > 1
}

struct Shared<T: ?Sized> {
    count: Opaque<bindings::refcount_t>,
    value: T,
}

/// A counted reference to a pinned value.
///
/// # Invariants
///
/// The pointer is that of a [`KBox`], and this owns one of its `count`.
#[repr(transparent)]
pub struct Arc<T: ?Sized>(NonNull<Shared<T>>, PhantomData<Shared<T>>);

// SAFETY: Several threads share the value, and any of them may drop it.
unsafe impl<T: Send + Sync + ?Sized> Send for Arc<T> {}
// SAFETY: A shared reference can be cloned, which is as good as sending.
unsafe impl<T: Send + Sync + ?Sized> Sync for Arc<T> {}

impl<T: ?Sized> Unpin for Arc<T> {}

impl<T: ?Sized + Unsize<U>, U: ?Sized> CoerceUnsized<Arc<U>> for Arc<T> {}

impl<T> Arc<T> {
    /// # Safety
    ///
    /// `shared` must come from [`KBox::into_raw`] and have a valid `value`. It is given up.
    unsafe fn first(shared: *mut Shared<T>) -> Self {
        // SAFETY: The caller guarantees the memory, and the count is valid uninitialized.
        // INVARIANT: The count is 1.
        unsafe {
            bindings::runtime_refcount_init((*shared).count.get());
            Self(NonNull::new_unchecked(shared), PhantomData)
        }
    }

    /// Moves a value to the heap.
    pub fn new(value: T, flags: Flags) -> Result<Self, AllocError> {
        let count = Opaque::uninit();
        let shared = KBox::new(Shared { count, value }, flags)?;
        // SAFETY: That is a box with a value.
        Ok(unsafe { Self::first(KBox::into_raw(shared)) })
    }

    /// Makes a value in its place on the heap.
    pub fn pin_init<E>(init: impl PinInit<T, E>, flags: Flags) -> Result<Self>
    where
        Error: From<E>,
    {
        let mut room = KBox::<Shared<T>>::new_uninit(flags)?;
        // SAFETY: The room is valid for writing. After a failure it is only freed, and otherwise
        // it holds a value, which an `Arc` never moves.
        unsafe {
            init.__pinned_init(&raw mut (*room.as_mut_ptr()).value)?;
            Ok(Self::first(KBox::into_raw(room).cast()))
        }
    }

    /// Gives up the `Arc`, but keeps its count.
    pub fn into_raw(self) -> *const T {
        Self::as_ptr(&ManuallyDrop::new(self))
    }

    /// Undoes [`Self::into_raw`].
    ///
    /// # Safety
    ///
    /// `value` must come from there, and its count is given up.
    pub unsafe fn from_raw(value: *const T) -> Self {
        // SAFETY: The value is in a `Shared`.
        let shared = unsafe {
            NonNull::new_unchecked(value.byte_sub(offset_of!(Shared<T>, value)).cast_mut())
        };
        // INVARIANT: The caller hands over a count.
        Self(shared.cast(), PhantomData)
    }

    /// Whether both have the same value, not merely equal ones.
    pub fn ptr_eq(this: &Self, other: &Self) -> bool {
        this.0 == other.0
    }

    /// Borrows it, in a form that is one pointer.
    pub fn as_arc_borrow(&self) -> ArcBorrow<'_, T> {
        // INVARIANT: `self` keeps its count while it is borrowed.
        ArcBorrow(self.0, PhantomData)
    }
}

impl<T: ?Sized> Arc<T> {
    /// The value's address.
    pub fn as_ptr(this: &Self) -> *const T {
        // SAFETY: The allocation is live.
        unsafe { &raw const (*this.0.as_ptr()).value }
    }

    /// # Safety
    ///
    /// This must have given up its count, which was `old`, and must not be used again.
    #[cold]
    #[inline(never)]
    unsafe fn drop_last(&mut self, old: i32) {
        fence(Acquire);
        // SAFETY: The last count frees the box, after every other thread's use. A saturated one never
        // gets there, so its box is alive.
        unsafe {
            match old {
                1 => drop(KBox::from_raw(self.0.as_ptr())),
                _ => bindings::runtime_refcount_saturate(self.count()),
            }
        }
    }

    fn count(&self) -> *mut bindings::refcount_t {
        // SAFETY: The allocation is live. No reference to it is made, as another thread may free
        // it as soon as the count has been given up.
        unsafe { &raw mut (*self.0.as_ptr()).count }.cast()
    }
}

impl<T: ?Sized> Deref for Arc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: Our count keeps the value, which is only ever shared.
        unsafe { &*Self::as_ptr(self) }
    }
}

impl<T: ?Sized> Clone for Arc<T> {
    fn clone(&self) -> Self {
        // SAFETY: Ours keeps the count above zero, and so the allocation alive.
        unsafe {
            if !is_ordinary(AtomicI32::from_ptr(self.count().cast()).fetch_add(1, Relaxed)) {
                bindings::runtime_refcount_saturate(self.count());
            }
        }
        // INVARIANT: The clone has the new count.
        Self(self.0, PhantomData)
    }
}

impl<T: ?Sized> Drop for Arc<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: The count is ours, so the allocation is alive.
        let old = unsafe { AtomicI32::from_ptr(self.count().cast()) }.fetch_sub(1, Release);
        if old <= 1 {
            // SAFETY: That is what the count was.
            unsafe { self.drop_last(old) };
        }
    }
}

/// An [`Arc`] that somebody else holds.
///
/// # Invariants
///
/// The value has a count for all of `'a`, which is not this one's.
#[repr(transparent)]
pub struct ArcBorrow<'a, T>(NonNull<Shared<T>>, PhantomData<&'a T>);

impl<T> Clone for ArcBorrow<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for ArcBorrow<'_, T> {}

impl<T> ArcBorrow<'_, T> {
    /// Borrows by the value's address.
    ///
    /// # Safety
    ///
    /// `value` must be that of an [`Arc`], and keep a count for as long as the result is used.
    pub unsafe fn from_raw(value: *const T) -> Self {
        // SAFETY: It is an `Arc`'s, whose count is never given up here.
        let arc = ManuallyDrop::new(unsafe { Arc::from_raw(value) });
        Self(arc.0, PhantomData)
    }
}

impl<T> Deref for ArcBorrow<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: Somebody keeps the value, which is only ever shared.
        unsafe { &(*self.0.as_ptr()).value }
    }
}

impl<T> From<ArcBorrow<'_, T>> for Arc<T> {
    fn from(borrow: ArcBorrow<'_, T>) -> Self {
        Arc::clone(&ManuallyDrop::new(Self(borrow.0, PhantomData)))
    }
}
