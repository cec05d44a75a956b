// SPDX-License-Identifier: GPL-2.0

//! Generated bindings to `lnet_host.h` and to the C helpers.

#![allow(
    clippy::all,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    unreachable_pub
)]

use kernel::{bindings::*, ffi};

include!(concat!(env!("MINILNET_OBJ"), "/bindings_generated.rs"));

impl Copy for lnh_tunables {}

impl Clone for lnh_tunables {
    fn clone(&self) -> Self {
        *self
    }
}
