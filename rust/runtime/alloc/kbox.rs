// SPDX-License-Identifier: GPL-2.0

//! A value in memory from `kmalloc()`.

use super::{allocate, free, AllocError, Flags, Kmalloc};
use crate::error::{Error, Result};
use core::{
    marker::PhantomData,
    mem::{ManuallyDrop, MaybeUninit},
    ops::{Deref, DerefMut},
    pin::Pin,
    ptr::NonNull,
};
use pinned_init::PinInit;

/// An owned value on the heap.
///
/// # Invariants
///
/// It owns a valid value, in memory from [`allocate`] with [`Kmalloc`].
#[repr(transparent)]
pub struct KBox<T: ?Sized>(NonNull<T>, PhantomData<T>);

// SAFETY: It owns its value, and any thread may free the memory.
unsafe impl<T: Send + ?Sized> Send for KBox<T> {}
// SAFETY: Sharing it shares only its value.
unsafe impl<T: Sync + ?Sized> Sync for KBox<T> {}

impl<T: ?Sized> Unpin for KBox<T> {}

impl<T> KBox<T> {
    /// Moves a value to the heap.
    pub fn new(value: T, flags: Flags) -> Result<Self, AllocError> {
        Ok(Self::new_uninit(flags)?.write(value))
    }

    /// Makes room for a value.
    pub fn new_uninit(flags: Flags) -> Result<KBox<MaybeUninit<T>>, AllocError> {
        // INVARIANT: Any bytes are a `MaybeUninit`.
        allocate::<_, Kmalloc>(1, flags).map(|memory| KBox(memory, PhantomData))
    }

    /// Moves the value out again.
    pub fn into_inner(this: Self) -> T {
        // SAFETY: The two types have one layout. The value is valid, and the room does not drop it.
        unsafe { KBox::from_raw(Self::into_raw(this).cast::<MaybeUninit<T>>()).assume_init_read() }
    }

    /// Moves a value to the heap for good.
    pub fn pin(value: T, flags: Flags) -> Result<Pin<Self>, AllocError> {
        Self::new(value, flags).map(Pin::from)
    }

    /// Makes a value in its place on the heap.
    pub fn pin_init<E>(init: impl PinInit<T, E>, flags: Flags) -> Result<Pin<Self>>
    where
        Error: From<E>,
    {
        let mut room = Self::new_uninit(flags)?;
        // SAFETY: The room is valid for writing. After a failure it is only freed, and otherwise
        // it holds a value, which is pinned at once.
        unsafe {
            init.__pinned_init(room.as_mut_ptr())?;
            Ok(room.assume_init().into())
        }
    }
}

impl<T> KBox<MaybeUninit<T>> {
    /// Fills the room.
    pub fn write(mut self, value: T) -> KBox<T> {
        (*self).write(value);
        // SAFETY: It has just been filled.
        unsafe { self.assume_init() }
    }

    /// Takes the room as filled.
    ///
    /// # Safety
    ///
    /// It must hold a valid `T`.
    pub unsafe fn assume_init(self) -> KBox<T> {
        // SAFETY: The two types have one layout, and the caller guarantees the value.
        unsafe { KBox::from_raw(Self::into_raw(self).cast()) }
    }
}

impl<T: ?Sized> KBox<T> {
    /// Gives up the box, but keeps its value.
    pub fn into_raw(this: Self) -> *mut T {
        ManuallyDrop::new(this).0.as_ptr()
    }

    /// Undoes [`Self::into_raw`].
    ///
    /// # Safety
    ///
    /// `raw` must come from there, possibly unsized since, and is given up.
    pub unsafe fn from_raw(raw: *mut T) -> Self {
        // SAFETY: A box's pointer is not null.
        // INVARIANT: The caller guarantees it.
        Self(unsafe { NonNull::new_unchecked(raw) }, PhantomData)
    }

    /// Keeps the value for ever.
    pub fn leak<'a>(this: Self) -> &'a mut T {
        // SAFETY: The value is valid, and has no other owner.
        unsafe { &mut *Self::into_raw(this) }
    }
}

impl<T: ?Sized> From<KBox<T>> for Pin<KBox<T>> {
    fn from(boxed: KBox<T>) -> Self {
        // SAFETY: The value stays where it is until the box drops it.
        unsafe { Pin::new_unchecked(boxed) }
    }
}

impl<T: ?Sized> Deref for KBox<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: The value is valid.
        unsafe { self.0.as_ref() }
    }
}

impl<T: ?Sized> DerefMut for KBox<T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: The value is valid, and ours alone.
        unsafe { self.0.as_mut() }
    }
}

impl<T: ?Sized> Drop for KBox<T> {
    fn drop(&mut self) {
        let size = size_of_val::<T>(self);
        // SAFETY: The value and its memory are ours, and are not used again.
        unsafe {
            self.0.drop_in_place();
            free::<Kmalloc>(self.0.cast(), size);
        }
    }
}
