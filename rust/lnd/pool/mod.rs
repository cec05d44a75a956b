// SPDX-License-Identifier: GPL-2.0

//! A partition's pools of scatter lists, memory regions and bounce pages.

mod free_list;
mod pools;
mod resizer;

pub(crate) use pools::{new_list, Count, PoolConfig, Pools, Resources, Waiter};
pub(crate) use resizer::PoolSet;
