// SPDX-License-Identifier: GPL-2.0

//! The crate that rustc links beside `core`. It is empty: the kernel exports `memcpy` and its kin,
//! and code that needs floating point or 128-bit division must fail to link.

#![allow(internal_features)]
#![feature(compiler_builtins)]
#![compiler_builtins]
#![no_builtins]
#![no_std]
