// SPDX-License-Identifier: GPL-2.0

//! The o2ib protocol as decisions, without I/O.
//!
//! This one source is compiled into the module and, for its tests, on the host. It neither
//! allocates nor knows a kernel type: time, page size and device limits are arguments.

#![forbid(unsafe_code)]
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used
)]
// The host build exports all of this; the module exports nothing.
#![allow(unreachable_pub)]

pub mod cause;
pub mod code;
pub mod conn;
pub mod credits;
pub mod disconnect;
pub mod failure;
pub mod fault;
pub mod free_list;
pub mod handshake;
pub mod history;
pub mod link;
pub mod moderation;
pub mod mtu;
pub mod nid;
pub mod outage;
pub mod peer;
pub mod phase;
pub mod plan;
mod refusals;
pub mod regions;
pub mod report;
pub mod runners;
pub mod sizing;
pub mod start;
pub mod tally;
pub mod totals;
pub mod tunables;
pub mod turns;
pub mod wire;

/// A duration, or a point on a monotonic clock, in milliseconds.
pub type Millis = u64;

/// A duration, or a point on a monotonic clock, in microseconds.
pub type Micros = u64;
