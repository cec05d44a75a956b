// SPDX-License-Identifier: GPL-2.0

//! A growable array.

use super::{allocate, free, AllocError, Allocator, Flags, KVmalloc, Kmalloc};
use core::{
    marker::PhantomData,
    mem,
    ops::{Deref, DerefMut},
    ptr::NonNull,
    slice,
};

/// A [`Vec`] in memory from `kmalloc()`.
pub type KVec<T> = Vec<T, Kmalloc>;
/// A [`Vec`] in memory from `kvmalloc()`.
pub type KVVec<T> = Vec<T, KVmalloc>;

/// The element for which there was no room.
pub struct PushError<T>(pub T);

/// There is no element at that index.
#[derive(Debug)]
pub struct RemoveError;

/// A growable array.
///
/// # Invariants
///
/// `start` is what [`allocate`] gives for `room` elements with `A`, and is owned. The first `len`
/// of them are valid, and `len` is at most [`Vec::capacity`].
pub struct Vec<T, A: Allocator> {
    start: NonNull<T>,
    room: usize,
    len: usize,
    _owns: PhantomData<(T, A)>,
}

// SAFETY: It owns its elements, and any thread may free the memory.
unsafe impl<T: Send, A: Allocator> Send for Vec<T, A> {}
// SAFETY: Sharing it shares only its elements.
unsafe impl<T: Sync, A: Allocator> Sync for Vec<T, A> {}

impl<T, A: Allocator> Vec<T, A> {
    /// Makes an empty one, without allocating.
    pub const fn new() -> Self {
        Self {
            start: NonNull::dangling(),
            room: 0,
            len: 0,
            _owns: PhantomData,
        }
    }

    /// Makes an empty one with room for `capacity` elements.
    pub fn with_capacity(capacity: usize, flags: Flags) -> Result<Self, AllocError> {
        let mut vec = Self::new();
        vec.reserve(capacity, flags)?;
        Ok(vec)
    }

    /// Makes one of `len` clones.
    pub fn from_elem(value: T, len: usize, flags: Flags) -> Result<Self, AllocError>
    where
        T: Clone,
    {
        let mut vec = Self::with_capacity(len, flags)?;
        for _ in 0..len {
            // SAFETY: There is room for `len`.
            unsafe { vec.push_unchecked(value.clone()) };
        }
        Ok(vec)
    }

    /// Gives up the memory, and tells its address, its length and its capacity.
    pub fn into_raw_parts(self) -> (*mut T, usize, usize) {
        let this = core::mem::ManuallyDrop::new(self);
        (this.start.as_ptr(), this.len, this.room)
    }

    /// Takes such memory over.
    ///
    /// # Safety
    ///
    /// `start` and `room` must come from [`Vec::into_raw_parts`] of this type, and be used only once.
    /// The first `len` elements must be valid, and within that capacity.
    pub unsafe fn from_raw_parts(start: *mut T, len: usize, room: usize) -> Self {
        // INVARIANT: The caller guarantees them.
        Self {
            // SAFETY: A vector's address is never null.
            start: unsafe { NonNull::new_unchecked(start) },
            room,
            len,
            _owns: PhantomData,
        }
    }

    /// How many elements fit without allocating.
    pub fn capacity(&self) -> usize {
        match size_of::<T>() {
            0 => usize::MAX,
            _ => self.room,
        }
    }

    /// The first element's address. Unlike a slice's, it borrows none of them.
    pub fn as_ptr(&self) -> *const T {
        self.start.as_ptr()
    }

    /// The same, for writing.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.start.as_ptr()
    }

    /// The elements.
    pub fn as_slice(&self) -> &[T] {
        self
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Makes room for `more` elements. When it has to grow, it at least doubles.
    pub fn reserve(&mut self, more: usize, flags: Flags) -> Result<(), AllocError> {
        let needed = self.len.checked_add(more).ok_or(AllocError)?;
        if needed <= self.capacity() {
            return Ok(());
        }
        let room = needed.max(self.room.saturating_mul(2));
        let start = allocate::<T, A>(room, flags)?;
        // SAFETY: The new memory has room for the elements.
        unsafe { start.copy_from_nonoverlapping(self.start, self.len) };
        // INVARIANT: The elements have moved, so the old memory is freed without them.
        *self = Self {
            start,
            room,
            len: mem::take(&mut self.len),
            _owns: PhantomData,
        };
        Ok(())
    }

    /// # Safety
    ///
    /// There must be room for one more.
    unsafe fn push_unchecked(&mut self, value: T) {
        // SAFETY: The caller guarantees the place, which holds no element.
        unsafe { self.start.add(self.len).write(value) };
        self.len = self.len.wrapping_add(1);
    }

    /// Adds an element at the end.
    pub fn push(&mut self, value: T, flags: Flags) -> Result<(), AllocError> {
        self.reserve(1, flags)?;
        // SAFETY: Room has just been made.
        unsafe { self.push_unchecked(value) };
        Ok(())
    }

    /// The same, without allocating.
    pub fn push_within_capacity(&mut self, value: T) -> Result<(), PushError<T>> {
        if self.len == self.capacity() {
            return Err(PushError(value));
        }
        // SAFETY: There is room.
        unsafe { self.push_unchecked(value) };
        Ok(())
    }

    /// Adds clones of `values` at the end.
    pub fn extend_from_slice(&mut self, values: &[T], flags: Flags) -> Result<(), AllocError>
    where
        T: Clone,
    {
        self.reserve(values.len(), flags)?;
        values
            .iter()
            .try_for_each(|value| self.push(value.clone(), flags))
    }

    /// Takes the last element.
    pub fn pop(&mut self) -> Option<T> {
        self.len = self.len.checked_sub(1)?;
        // SAFETY: The element is valid, and no longer the vector's.
        Some(unsafe { self.start.add(self.len).read() })
    }

    /// Takes an element, and keeps the order of the others.
    pub fn remove(&mut self, index: usize) -> Result<T, RemoveError> {
        let tail = self.get_mut(index..).filter(|tail| !tail.is_empty());
        tail.ok_or(RemoveError)?.rotate_left(1);
        self.pop().ok_or(RemoveError)
    }

    /// Drops all but the first `len` elements, in order.
    pub fn truncate(&mut self, len: usize) {
        let Some(count) = self.len.checked_sub(len) else {
            return;
        };
        self.len = len;
        // SAFETY: Those elements are valid, and no longer the vector's.
        unsafe { NonNull::slice_from_raw_parts(self.start.add(len), count).drop_in_place() };
    }

    /// Drops every element.
    pub fn clear(&mut self) {
        self.truncate(0);
    }

    /// Drops the elements that are not to be kept, and keeps the order of the others.
    pub fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        let mut kept = 0;
        for index in 0..self.len {
            if self.get_mut(index).is_some_and(&mut keep) {
                // SAFETY: `kept` is at most `index`, which is an element's. They may be equal.
                unsafe { self.start.add(kept).swap(self.start.add(index)) };
                kept = kept.wrapping_add(1);
            }
        }
        self.truncate(kept);
    }
}

// Linux 6.12 has this for no other allocator.
impl<T> Default for KVec<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, A: Allocator> Deref for Vec<T, A> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: That many elements are valid.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T, A: Allocator> DerefMut for Vec<T, A> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: That many elements are valid, and ours alone.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T, A: Allocator> Drop for Vec<T, A> {
    fn drop(&mut self) {
        self.clear();
        // SAFETY: The memory is ours, and was allocated with this size, which did not overflow.
        unsafe { free::<A>(self.start.cast(), self.room.wrapping_mul(size_of::<T>())) };
    }
}

impl<'a, T, A: Allocator> IntoIterator for &'a Vec<T, A> {
    type Item = &'a T;
    type IntoIter = slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl<'a, T, A: Allocator> IntoIterator for &'a mut Vec<T, A> {
    type Item = &'a mut T;
    type IntoIter = slice::IterMut<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter_mut()
    }
}

/// Takes the elements of a [`Vec`], from the first on. The vector inside has them in reverse.
pub struct IntoIter<T, A: Allocator>(Vec<T, A>);

impl<T, A: Allocator> Iterator for IntoIter<T, A> {
    type Item = T;

    fn next(&mut self) -> Option<T> {
        self.0.pop()
    }
}

impl<T, A: Allocator> IntoIterator for Vec<T, A> {
    type Item = T;
    type IntoIter = IntoIter<T, A>;

    fn into_iter(mut self) -> Self::IntoIter {
        self.reverse();
        IntoIter(self)
    }
}
