// SPDX-License-Identifier: GPL-2.0

//! One interface to the `kernel` crates of Linux 6.12 and later, and to `rust/runtime`.
//! minilnet compiles this too.
//!
//! The build sets a `has_*` configuration for each line of `probes` that compiles. Where a line
//! does not compile, a module beside this one supplies the same names and contracts.

#[cfg(not(has_arc_as_ptr))]
mod arc;
#[cfg(not(has_atomic))]
pub(crate) mod atomic;
#[cfg(not(has_completion))]
mod completion;
#[cfg(not(has_vec_pop))]
mod vec;

use core::fmt;

#[cfg(not(has_completion))]
pub(crate) use completion::Completion;
#[cfg(has_aref)]
pub(crate) use kernel::sync::aref::{ARef, AlwaysRefCounted};
#[cfg(has_atomic)]
pub(crate) use kernel::sync::atomic;
#[cfg(has_completion)]
pub(crate) use kernel::sync::Completion;
#[cfg(not(has_aref))]
pub(crate) use kernel::types::{ARef, AlwaysRefCounted};
#[cfg(has_warn_on)]
pub(crate) use kernel::warn_on;

/// Raises a kernel warning. The module must have a `helper_warn_on()`.
#[cfg(not(has_warn_on))]
macro_rules! c_warn_on {
    ($condition:expr) => {{
        extern "C" {
            fn helper_warn_on(condition: bool);
        }
        let condition = $condition;
        // SAFETY: This has no preconditions.
        unsafe { helper_warn_on(condition) }
    }};
}
#[cfg(not(has_warn_on))]
pub(crate) use c_warn_on as warn_on;

/// Lets a type, which must be `ListArcSafe`, join a `List` by one of its fields.
macro_rules! list_item {
    ($type:ident, $links:ident) => {
        #[cfg(has_list_item_field)]
        kernel::list::impl_list_item! {
            impl ListItem<0> for $type { using ListLinks { self.$links }; }
        }
        #[cfg(not(has_list_item_field))]
        kernel::list::impl_has_list_links! {
            impl HasListLinks<0> for $type { self.$links }
        }
        #[cfg(not(has_list_item_field))]
        kernel::list::impl_list_item! {
            impl ListItem<0> for $type { using ListLinks; }
        }
    };
}
pub(crate) use list_item;

/// Takes a mutex of the data path.
///
/// `mutex_lock()` first offers the CPU to the threads that the caller has woken, which then run
/// once for each message and not once for a batch. So this function tries the lock first, except
/// under lockdep, which needs `mutex_lock()` to see the order of locks.
#[inline(always)]
pub(crate) fn lock_promptly<T: Unpin>(
    mutex: &kernel::sync::Mutex<T>,
) -> impl core::ops::DerefMut<Target = T> + '_ {
    #[cfg(all(has_try_lock, not(CONFIG_LOCKDEP)))]
    if let Some(guard) = mutex.try_lock() {
        return guard;
    }
    mutex.lock()
}

/// Adds text to what a file shows.
///
/// # Safety
///
/// `out` must be valid, and the caller's alone.
pub(crate) unsafe fn seq_print(out: *mut kernel::bindings::seq_file, text: fmt::Arguments<'_>) {
    struct File(*mut kernel::bindings::seq_file);

    impl fmt::Write for File {
        fn write_str(&mut self, text: &str) -> fmt::Result {
            // SAFETY: The caller of `seq_print` guarantees the file, and `text` has that length.
            let status =
                unsafe { kernel::bindings::seq_write(self.0, text.as_ptr().cast(), text.len()) };
            (status == 0).then_some(()).ok_or(fmt::Error)
        }
    }

    // After an overflow, the kernel asks again with a larger buffer.
    let _ = fmt::write(&mut File(out), text);
}

/// The kernel's prelude, with C's types, and with `core`'s C strings.
pub(crate) mod prelude {
    #[cfg(not(has_arc_as_ptr))]
    pub(crate) use super::arc::ArcExt as _;
    #[cfg(not(has_vec_pop))]
    pub(crate) use super::vec::VecExt as _;
    pub(crate) use core::ffi::CStr;
    pub(crate) use kernel::{
        ffi::{c_char, c_int, c_void},
        prelude::*,
    };
}
