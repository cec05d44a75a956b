// SPDX-License-Identifier: GPL-2.0

//! A partition's pools of scatter lists, memory regions and bounce pages.

mod pools;
mod resizer;

pub(crate) use pools::{Count, Lease, PoolConfig, Pools};
pub(crate) use resizer::PoolSet;
