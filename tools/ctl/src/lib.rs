// SPDX-License-Identifier: GPL-2.0

//! The parts of `ko2iblndctl`.
//!
//! Each command first reads the node's state, and then decides by a function of that state alone.
//! The tests give those functions what real nodes have printed.

pub mod cli;
pub mod debugfs;
pub mod doctor;
pub mod interface;
pub mod lnet;
pub mod metrics;
pub mod module;
pub mod output;
pub mod peers;
pub mod progress;
pub mod report;
pub mod state;
pub mod status;
pub mod switch;
pub mod system;
pub mod trial;
