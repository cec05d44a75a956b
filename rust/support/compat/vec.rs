// SPDX-License-Identifier: GPL-2.0

//! The methods that take elements out of a `Vec`, or fill it without allocating.

use kernel::alloc::{Allocator, Vec};

/// The element for which there was no room.
pub(crate) struct Full<T>(pub(crate) T);

pub(crate) trait VecExt<T> {
    fn pop(&mut self) -> Option<T>;
    fn push_within_capacity(&mut self, value: T) -> Result<(), Full<T>>;
    fn remove(&mut self, index: usize) -> Result<T, ()>;
    fn truncate(&mut self, len: usize);
    fn clear(&mut self);
    fn retain(&mut self, keep: impl FnMut(&mut T) -> bool);
}

impl<T, A: Allocator> VecExt<T> for Vec<T, A> {
    fn pop(&mut self) -> Option<T> {
        let last = self.len().checked_sub(1)?;
        // SAFETY: The element is initialized, and no longer the vector's when it is read.
        unsafe {
            self.set_len(last);
            Some(self.as_ptr().add(last).read())
        }
    }

    fn push_within_capacity(&mut self, value: T) -> Result<(), Full<T>> {
        let Some(slot) = self.spare_capacity_mut().first_mut() else {
            return Err(Full(value));
        };
        slot.write(value);
        // SAFETY: The element after the last is within the capacity, and has been initialized.
        unsafe { self.set_len(self.len().wrapping_add(1)) };
        Ok(())
    }

    fn remove(&mut self, index: usize) -> Result<T, ()> {
        let tail = self.get_mut(index..).filter(|tail| !tail.is_empty());
        tail.ok_or(())?.rotate_left(1);
        self.pop().ok_or(())
    }

    fn truncate(&mut self, len: usize) {
        while self.len() > len {
            self.pop();
        }
    }

    fn clear(&mut self) {
        self.truncate(0);
    }

    fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        let mut kept = 0;
        for index in 0..self.len() {
            let Some([first, between @ ..]) = self.get_mut(kept..=index) else {
                break;
            };
            let stays = match between.last_mut() {
                Some(candidate) => keep(candidate).then(|| core::mem::swap(first, candidate)),
                None => keep(first).then_some(()),
            };
            kept = kept.wrapping_add(stays.is_some().into());
        }
        self.truncate(kept);
    }
}
