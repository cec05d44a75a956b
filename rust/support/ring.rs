// SPDX-License-Identifier: GPL-2.0

//! A queue of a fixed size, which never allocates after it is made.

use super::{memory::filled, prelude::*};

/// A first-in, first-out queue.
pub(crate) struct Ring<T> {
    places: KVVec<Option<T>>,
    first: usize,
    len: usize,
}

impl<T> Ring<T> {
    #[track_caller]
    pub(crate) fn new(capacity: usize) -> Result<Self> {
        Ok(Self {
            places: filled(capacity, || Ok(None))?,
            first: 0,
            len: 0,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn capacity(&self) -> usize {
        self.places.len()
    }

    /// The index in `places` of the element that has `position` others before it.
    fn index(&self, position: usize) -> usize {
        let index = self.first.wrapping_add(position);
        index.checked_sub(self.capacity()).unwrap_or(index)
    }

    /// Adds an element at the back, or returns it if the ring is full.
    pub(crate) fn push(&mut self, element: T) -> Result<(), T> {
        let index = self.index(self.len);
        match self.places.get_mut(index) {
            Some(place @ None) => *place = Some(element),
            _ => return Err(element),
        }
        self.len = self.len.wrapping_add(1);
        Ok(())
    }

    pub(crate) fn front(&self) -> Option<&T> {
        self.places.get(self.first)?.as_ref()
    }

    pub(crate) fn pop(&mut self) -> Option<T> {
        let element = self.places.get_mut(self.first)?.take()?;
        self.first = self.index(1);
        self.len = self.len.wrapping_sub(1);
        Some(element)
    }
}
