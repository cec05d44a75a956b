// SPDX-License-Identifier: GPL-2.0

//! A sample for the `rdma` layer, which is built here with nothing else of the driver's but part of
//! `support`. See [`ping`].

#![allow(
    dead_code,
    unused_imports,
    unused_macros,
    reason = "it uses a part of those layers"
)]

#[warn(dead_code, unused_imports)]
mod ping;
#[path = "../../../rust/rdma/mod.rs"]
mod rdma;

#[path = "../../../rust/support"]
mod support {
    pub(crate) mod bindings;
    pub(crate) mod clock;
    pub(crate) mod compat;
    pub(crate) mod errno;
    pub(crate) mod fault;
    pub(crate) mod invariant;
    pub(crate) mod line;
    pub(crate) mod log;
    pub(crate) mod memory;
    pub(crate) mod name;
    pub(crate) mod namespace;
    pub(crate) mod noio;
    pub(crate) mod notifier;
    pub(crate) mod pages;
    pub(crate) mod ring;
    pub(crate) mod shutdown;
    pub(crate) mod task;
    pub(crate) mod thread;
    pub(crate) mod timer;

    pub(crate) use compat::{atomic, prelude};
}

/// The examples in the layer's documentation. They are compiled, and never called.
mod examples {
    use crate::{
        rdma::*,
        support::{
            compat::ARef, namespace::Namespace, notifier::Notifier, pages::Pages, prelude::*,
            task::Task,
        },
    };
    use core::{
        net::{Ipv4Addr, SocketAddrV4},
        num::NonZeroU32,
    };
    use kernel::sync::Arc;

    include!(env!("KO2IBLND_EXAMPLES"));
}

use support::{prelude::*, task::Workers};

module! {
    type: RdmaPing,
    name: "rdma_ping",
    description: "Pings over an RDMA connection",
    license: "GPL",
}

extern "C" {
    static rdma_ping_local: *const c_char;
    static rdma_ping_peer: *const c_char;
}

/// Unloading waits until its connections have ended.
struct RdmaPing {
    // Dropped in this order.
    _listener: rdma::cm::Listener,
    _workers: Workers,
    _kept_pds: rdma::KeptPds,
}

// SAFETY: A shared reference allows nothing.
unsafe impl Sync for RdmaPing {}

impl kernel::Module for RdmaPing {
    fn init(_: &'static ThisModule) -> Result<Self> {
        // SAFETY: The parameters are read-only C strings.
        let [local, peer] =
            unsafe { [rdma_ping_local, rdma_ping_peer].map(|at| CStr::from_ptr(at.cast())) };
        let address = |text: &CStr| text.to_str().ok()?.parse().ok();
        // SAFETY: This is the only call, and its result is dropped last.
        let _kept_pds = unsafe { rdma::KeptPds::new() }?;
        let workers = Workers::plain()?;
        let listener = ping::start(
            workers.spawner(),
            address(local).ok_or(EINVAL)?,
            address(peer),
        )?;
        Ok(Self {
            _listener: listener,
            _workers: workers,
            _kept_pds,
        })
    }
}
