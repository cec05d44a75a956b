// SPDX-License-Identifier: GPL-2.0

//! The addresses that NIs have, and the RDMA device behind each. An address can lose its device and
//! get another.

mod hca;
mod list;
mod listener;
mod monitor;

pub(crate) use hca::StartError;
pub(crate) use list::DevList;
pub(crate) use monitor::Monitor;
