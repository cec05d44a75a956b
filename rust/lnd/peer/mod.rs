// SPDX-License-Identifier: GPL-2.0

//! Peers: finding, making and ending the connections to each.

mod partition;
mod table;

pub(crate) use partition::{Partition, Summary};
