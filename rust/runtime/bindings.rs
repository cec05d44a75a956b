// SPDX-License-Identifier: GPL-2.0

//! The bindings that the build generates from `include/runtime.h`.

#![allow(unknown_lints, reason = "an older rustc lacks one of those below")]
#![allow(
    clippy::all,
    clippy::arithmetic_side_effects,
    clippy::indexing_slicing,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unnecessary_transmutes,
    unsafe_op_in_unsafe_fn
)]

use crate::ffi;

include!(env!("RUNTIME_BINDINGS"));

pub const GFP_KERNEL: gfp_t = RUNTIME_GFP_KERNEL as gfp_t;
