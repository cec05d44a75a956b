// SPDX-License-Identifier: GPL-2.0

//! The rules that are functions of their arguments, held to tables.

mod accept;
mod attempt;
#[path = "../common/mod.rs"]
mod common;
mod disconnect;
mod failure;
mod fault;
mod free_list;
mod history;
mod moderation;
mod mtu;
mod negotiation;
mod nid;
mod outage;
mod peer;
mod phase;
mod plan;
mod regions;
mod report;
mod runners;
mod sizing;
mod start;
mod totals;
mod tunables;
