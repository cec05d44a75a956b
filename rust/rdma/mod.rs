// SPDX-License-Identifier: GPL-2.0

//! RDMA verbs and the RDMA connection manager, for reliable connections.
//!
//! Memory that a device may touch belongs to a [`QueuePair`] from the moment it is posted until the
//! completion that frees it, so no safe caller can reach it in between.
//!
//! C headers: `include/rdma/ib_verbs.h`, `include/rdma/rdma_cm.h`

mod buffer;
mod capabilities;
pub(crate) mod cm;
mod cq;
mod device;
mod dma;
mod loopback;
mod mapping;
mod qp;
mod region;
#[cfg_attr(test_hooks, path = "../../tests/kmod/hooks/verbs/mod.rs")]
pub(crate) mod verbs;
mod watch;

pub(crate) use capabilities::{Capabilities, Transport};
pub(crate) use cq::QueueError;
pub(crate) use device::{Device, DeviceName, Domain};
pub(crate) use dma::Direction;
pub(crate) use loopback::Loopback;
pub(crate) use mapping::{Mapping, ScatterList};
pub(crate) use qp::{
    Completion, Dismantled, Fate, Messages, NotMade, QpConfig, QueuePair, RemoteRange, Returned,
};
pub(crate) use region::{Region, RegionConfig};
pub(crate) use watch::PortWatch;

use crate::support::prelude::*;

/// Turns one of the RDMA core's names for a code into a string.
///
/// # Safety
///
/// `name` must be a C string that lives as long as the RDMA core.
unsafe fn core_name(name: *const c_char) -> &'static str {
    // SAFETY: The caller vouches for the string, and this module pins the core.
    unsafe { CStr::from_ptr(name.cast()) }
        .to_str()
        .unwrap_or("?")
}
