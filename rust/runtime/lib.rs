// SPDX-License-Identifier: GPL-2.0

//! The part of the `kernel` crate's interface that this project uses, for kernels without Rust.
//!
//! It is compiled under the name `kernel` and linked into each module, together with `core`. Every
//! item has the name and the contract of the real one, so that code which builds with both means
//! the same with both. `include/runtime.h` is all that it needs of C.

#![feature(coerce_unsized, unsize)]
#![deny(clippy::arithmetic_side_effects, clippy::indexing_slicing)]

pub mod alloc;
pub mod bindings;
pub mod error;
pub mod list;
pub mod module;
pub mod page;
pub mod print;
pub mod rbtree;
pub mod sync;
pub mod types;

pub use module::{Module, ThisModule};

/// C's types, as the kernel is compiled.
#[allow(non_camel_case_types)]
pub mod ffi {
    pub use core::ffi::{
        c_int, c_longlong, c_schar, c_short, c_uchar, c_uint, c_ulonglong, c_ushort, c_void,
    };

    /// `char`.
    pub type c_char = u8;
    /// `long`.
    pub type c_long = isize;
    /// `unsigned long`.
    pub type c_ulong = usize;
}

/// What most files need.
pub mod prelude {
    pub use crate::{
        alloc::{flags::*, KBox, KVVec, KVec},
        error::{code::*, Error, Result},
        module, pr_err, pr_info, pr_warn, ThisModule,
    };
    pub use core::pin::Pin;
    pub use pinned_init::{pin_data, pin_init, pinned_drop, PinInit};
}

/// Turns a pointer to `$field` into one to the `$container` around it.
///
/// It must be used in an `unsafe` block, with a pointer that is to such a field.
#[macro_export]
macro_rules! container_of {
    ($pointer:expr, $container:ty, $field:ident) => {{
        let field = $pointer;
        let container = field
            .byte_sub(::core::mem::offset_of!($container, $field))
            .cast::<$container>();
        // The elements of an array have one type.
        let _ = [field, (&raw const (*container).$field).cast_mut()];
        container
    }};
}
