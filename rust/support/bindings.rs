// SPDX-License-Identifier: GPL-2.0

//! The bindings that the build generates from `include/bindings.h`.

#![allow(unknown_lints, reason = "an older rustc lacks one of those below")]
#![allow(
    clippy::all,
    clippy::arithmetic_side_effects,
    clippy::cast_lossless,
    clippy::indexing_slicing,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unnecessary_transmutes,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

use kernel::{
    bindings::{
        bio_vec, completion, cpumask, dentry, dma_data_direction, net, page, scatterlist, seq_file,
        timer_list, work_struct, workqueue_struct,
    },
    ffi,
};

type __kernel_size_t = usize;
type __kernel_ssize_t = isize;

include!(env!("KO2IBLND_BINDINGS"));
