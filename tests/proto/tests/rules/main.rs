// SPDX-License-Identifier: GPL-2.0

//! The rules that are functions of their arguments, held to tables.

mod accept;
#[path = "../common/mod.rs"]
mod common;
mod dial;
mod failure;
mod farewell;
mod history;
mod mtu;
mod nid;
mod outage;
mod phase;
mod plan;
mod regions;
mod sizing;
mod tunables;
