// SPDX-License-Identifier: GPL-2.0

//! What an administrator can ask of the driver.

mod debugfs;
mod peer;

pub(crate) use debugfs::publish;
pub(crate) use peer::log_peer;
