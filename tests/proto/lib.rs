// SPDX-License-Identifier: GPL-2.0

//! The host's view of the driver's `proto` module.

#![no_std]
#![warn(missing_docs)]

#[path = "../../rust/proto/mod.rs"]
mod proto;

pub use proto::*;
