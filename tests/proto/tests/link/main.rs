// SPDX-License-Identifier: GPL-2.0

//! One link against a scripted peer, which does what a second link never would.

mod aborts;
mod bench;
#[path = "../common/mod.rs"]
mod common;
mod fragments;
mod invariants;
mod keys;
mod long_messages;
mod moderation;
mod short_gets;
mod timers;
mod violations;
