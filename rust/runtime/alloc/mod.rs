// SPDX-License-Identifier: GPL-2.0

//! Memory allocation that can fail.

mod kbox;
mod kvec;

pub use kbox::KBox;
pub use kvec::{KVVec, KVec, PushError, RemoveError, Vec};

use crate::bindings;
use core::{alloc::Layout, ops::BitOr, ptr::NonNull};

/// There was no memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AllocError;

/// A `gfp_t`.
#[derive(Clone, Copy, PartialEq)]
pub struct Flags(pub(crate) bindings::gfp_t);

impl BitOr for Flags {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// The values of [`Flags`].
pub mod flags {
    use super::{bindings, Flags};

    /// It may sleep and reclaim.
    pub const GFP_KERNEL: Flags = Flags(bindings::GFP_KERNEL);
    /// A failure is not logged.
    pub const __GFP_NOWARN: Flags = Flags(bindings::RUNTIME_GFP_NOWARN as bindings::gfp_t);
    /// The memory is zeroed.
    pub const __GFP_ZERO: Flags = Flags(bindings::RUNTIME_GFP_ZERO as bindings::gfp_t);
}

/// One of the kernel's allocators.
pub trait Allocator {
    /// Whether it may fall back to `vmalloc()`, which cannot be freed in every context, nor be
    /// mapped for DMA in one piece.
    const VIRTUAL: bool;
}

/// `kmalloc()`.
pub struct Kmalloc;

impl Allocator for Kmalloc {
    const VIRTUAL: bool = false;
}

/// `kvmalloc()`.
pub struct KVmalloc;

impl Allocator for KVmalloc {
    const VIRTUAL: bool = true;
}

/// Makes room for `count` values. If they take none, the pointer dangles.
fn allocate<T, A: Allocator>(count: usize, flags: Flags) -> Result<NonNull<T>, AllocError> {
    let mut size = Layout::array::<T>(count).map_err(|_| AllocError)?.size();
    if size == 0 {
        return Ok(NonNull::dangling());
    }
    // Beyond a word, older kernels align only sizes that are powers of two.
    if align_of::<T>() > align_of::<u64>() {
        size = size.checked_next_power_of_two().ok_or(AllocError)?;
    }
    // SAFETY: Any size and flags are allowed.
    let memory = unsafe {
        match A::VIRTUAL {
            true => bindings::runtime_kvmalloc(size, flags.0),
            false => bindings::runtime_kmalloc(size, flags.0),
        }
    };
    let memory = NonNull::new(memory.cast::<T>()).ok_or(AllocError)?;
    // Before Linux 5.4, slab debugging breaks even that.
    if !memory.is_aligned() {
        // SAFETY: It has just been allocated, with a size.
        unsafe { free::<A>(memory.cast(), size) };
        return Err(AllocError);
    }
    Ok(memory)
}

/// # Safety
///
/// `memory` must come from [`allocate`] with `A`, and is given up. `size` must be 0 exactly if its
/// values took no room.
#[inline]
unsafe fn free<A: Allocator>(memory: NonNull<u8>, size: usize) {
    if size == 0 {
        return;
    }
    // SAFETY: The caller guarantees it.
    unsafe {
        match A::VIRTUAL {
            true => bindings::kvfree(memory.as_ptr().cast()),
            false => bindings::kfree(memory.as_ptr().cast()),
        }
    }
}
