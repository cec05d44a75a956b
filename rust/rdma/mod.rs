// SPDX-License-Identifier: GPL-2.0

//! RDMA verbs and the RDMA connection manager, for reliable connections.
//!
//! Memory that a device may touch belongs to a [`QueuePair`] or an [`RwCtx`] from the moment it is posted until the
//! completion that frees it, so no safe caller can reach it in between.
//!
//! `tests/kmod/rdma_ping` is a complete user of this layer, and compiles the examples.
//!
//! C headers: `include/rdma/ib_verbs.h`, `include/rdma/rdma_cm.h`

mod buffer;
mod capabilities;
pub(crate) mod cm;
mod cq;
mod device;
mod dma;
mod event;
mod loopback;
mod mr;
mod pd;
mod provider;
mod qp;
mod scatter_list;
#[cfg_attr(test_hooks, path = "../../tests/kmod/hooks/verbs/mod.rs")]
pub(crate) mod verbs;

pub(crate) use capabilities::{Capabilities, Transport};
pub(crate) use cq::{CompletionQueue, QueueError};
pub(crate) use device::{Device, Port, PortName};
pub(crate) use dma::Direction;
pub(crate) use event::EventHandler;
pub(crate) use loopback::Loopback;
pub(crate) use mr::{Mr, MrConfig};
pub(crate) use pd::{KeptPds, Pd};
pub(crate) use provider::Provider;
#[allow(unused_imports, reason = "a user need not name the two queues")]
pub(crate) use qp::{
    Completion, CreateError, DrainedQp, Messages, MrCache, QpConfig, QueuePair, RecvQueue,
    RemoteRange, RwCtx, SendFlags, SendQueue,
};

use crate::support::prelude::*;

/// Turns one of the RDMA core's names for a code into a string.
///
/// # Safety
///
/// `name` must be a C string that lives as long as the RDMA core.
unsafe fn core_name(name: *const c_char) -> &'static str {
    // SAFETY: The caller guarantees the string, and this module pins the core.
    unsafe { CStr::from_ptr(name.cast()) }
        .to_str()
        .unwrap_or("?")
}
