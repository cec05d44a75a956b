// SPDX-License-Identifier: GPL-2.0

//! The encoding of messages and rejects.

#[cfg(target_endian = "little")]
mod captures;
#[path = "../common/mod.rs"]
mod common;
mod extensions;
mod layout;
mod malformed;
