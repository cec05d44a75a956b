// SPDX-License-Identifier: GPL-2.0

//! The decisions of `ko2iblndctl`, on what real nodes have printed.
//!
//! `lnetctl/` has the output of each supported release of Lustre for one node. That node has the nets
//! o2ib, o2ib1 and tcp, two routes, two added peers and a drained NI. `debugfs/` has this driver's files.

mod command_line;
mod doctor;
mod lnet;
mod nodes;
mod options;
mod reports;
mod switch;
