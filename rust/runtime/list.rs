// SPDX-License-Identifier: GPL-2.0

//! A queue of shared values that carry their own links, so that joining never allocates.

use crate::sync::Arc;
use core::{
    cell::Cell,
    mem::ManuallyDrop,
    ops::Deref,
    ptr,
    sync::atomic::{AtomicBool, Ordering},
};
use pinned_init::PinInit;

pub use crate::{impl_list_arc_safe, impl_list_item};

/// Whether a value has a [`ListArc`].
pub struct AtomicTracker(AtomicBool);

impl AtomicTracker {
    /// It starts with none.
    pub fn new() -> impl PinInit<Self> {
        Self(AtomicBool::new(false))
    }
}

/// A value's place in a [`List`]: the address of the next one, or null.
pub struct ListLinks(Cell<*const ()>);

// SAFETY: Only the list that has the value's `ListArc` follows the pointer.
unsafe impl Send for ListLinks {}
// SAFETY: Only that list touches it, and only while it is borrowed mutably.
unsafe impl Sync for ListLinks {}

impl ListLinks {
    /// It starts in no list.
    pub fn new() -> impl PinInit<Self> {
        Self(Cell::new(ptr::null()))
    }
}

/// A type with an [`AtomicTracker`]. [`impl_list_arc_safe!`] implements it.
///
/// # Safety
///
/// The tracker must always be the same field of the value's own.
pub unsafe trait TryNewListArc {
    #[doc(hidden)]
    fn tracker(&self) -> &AtomicTracker;
}

/// A type with [`ListLinks`]. [`impl_list_item!`] implements it.
///
/// # Safety
///
/// The links must always be the same field of the value's own.
pub unsafe trait ListItem: TryNewListArc {
    #[doc(hidden)]
    fn links(&self) -> &ListLinks;
}

/// Names a type's [`AtomicTracker`]. That and [`TryNewListArc`] must be in scope.
#[macro_export]
macro_rules! impl_list_arc_safe {
    (impl ListArcSafe<0> for $type:ty { tracked_by $field:ident: AtomicTracker; }) => {
        // SAFETY: It is a field, and the pointer's type rules out one that only dereferences to it.
        unsafe impl TryNewListArc for $type {
            fn tracker(&self) -> &AtomicTracker {
                let _: *const AtomicTracker = &raw const self.$field;
                let _ = ::core::mem::offset_of!(Self, $field);
                &self.$field
            }
        }
    };
}

/// Names a type's [`ListLinks`].
#[macro_export]
macro_rules! impl_list_item {
    (impl ListItem<0> for $type:ty { using ListLinks { self.$field:ident }; }) => {
        // SAFETY: It is a field, and the pointer's type rules out one that only dereferences to it.
        unsafe impl $crate::list::ListItem for $type {
            fn links(&self) -> &$crate::list::ListLinks {
                let _: *const $crate::list::ListLinks = &raw const self.$field;
                let _ = ::core::mem::offset_of!(Self, $field);
                &self.$field
            }
        }
    };
}

/// The one reference to a value that may be put in a [`List`].
///
/// # Invariants
///
/// It has set the value's tracker.
pub struct ListArc<T: TryNewListArc>(Arc<T>);

impl<T: TryNewListArc> ListArc<T> {
    /// Makes it, unless it exists.
    pub fn try_from_arc(arc: Arc<T>) -> Result<Self, Arc<T>> {
        match arc.tracker().0.swap(true, Ordering::Acquire) {
            true => Err(arc),
            false => Ok(Self(arc)),
        }
    }

    /// Makes it an ordinary reference, so that another can take its place.
    pub fn into_arc(self) -> Arc<T> {
        let this = ManuallyDrop::new(self);
        this.tracker().0.store(false, Ordering::Release);
        // SAFETY: `this` is neither used nor dropped, so its reference moves.
        unsafe { ptr::read(&this.0) }
    }
}

impl<T: TryNewListArc> Deref for ListArc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: TryNewListArc> Drop for ListArc<T> {
    fn drop(&mut self) {
        self.tracker().0.store(false, Ordering::Release);
    }
}

/// A first-in, first-out queue.
///
/// # Invariants
///
/// The links lead from `first` to `last`, and then to null. Each pointer on the way is that of a
/// [`ListArc`] which the list owns. `last` means nothing while `first` is null.
pub struct List<T: ListItem> {
    first: *const T,
    last: *const T,
}

// SAFETY: It owns `Arc`s.
unsafe impl<T: ListItem + Send + Sync> Send for List<T> {}
// SAFETY: A shared reference reads only `first`.
unsafe impl<T: ListItem + Send + Sync> Sync for List<T> {}

impl<T: ListItem> List<T> {
    /// Makes an empty one.
    #[allow(clippy::new_without_default, reason = "nothing needs it")]
    pub const fn new() -> Self {
        Self {
            first: ptr::null(),
            last: ptr::null(),
        }
    }

    /// Whether it has no value.
    pub fn is_empty(&self) -> bool {
        self.first.is_null()
    }

    /// Adds a value at the end.
    pub fn push_back(&mut self, item: ListArc<T>) {
        item.links().0.set(ptr::null());
        let item = Arc::as_ptr(&ManuallyDrop::new(item).0);
        if self.is_empty() {
            self.first = item;
        } else {
            // SAFETY: The list keeps its last value alive.
            unsafe { &*self.last }.links().0.set(item.cast());
        }
        self.last = item;
    }

    /// Takes the first value.
    pub fn pop_front(&mut self) -> Option<ListArc<T>> {
        if self.is_empty() {
            return None;
        }
        // SAFETY: The list owns that reference, and forgets it on the next line.
        let item = ListArc(unsafe { Arc::from_raw(self.first) });
        self.first = item.links().0.get().cast();
        Some(item)
    }
}

impl<T: ListItem> Drop for List<T> {
    fn drop(&mut self) {
        while self.pop_front().is_some() {}
    }
}
