// SPDX-License-Identifier: GPL-2.0

//! LNet's RDMA network driver.
//!
//! `Documentation/dev/architecture.md` describes the layers.

// A panic would take the node down.
#![deny(
    clippy::arithmetic_side_effects,
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::todo,
    clippy::unimplemented,
    clippy::unreachable,
    clippy::unwrap_used
)]

mod lnd;
mod lnet;
mod proto;
mod rdma;
mod support;

use support::prelude::*;

module! {
    type: Ko2iblnd,
    name: "ko2iblnd",
    description: "LNet RDMA network driver, in Rust",
    license: "GPL",
}

struct Ko2iblnd {
    // Dropped in this order.
    _status: Option<lnd::Status>,
    _registration: lnet::Registration<lnd::Driver>,
    _kept_pds: rdma::KeptPds,
    _faults: support::fault::Controls,
}

impl kernel::Module for Ko2iblnd {
    fn init(module: &'static ThisModule) -> Result<Self> {
        // SAFETY: This is the only call and the first, and its result is dropped last.
        let _faults = unsafe { support::fault::Controls::new() }?;
        // SAFETY: This is the only call, and its result is dropped after the driver.
        let _kept_pds = unsafe { rdma::KeptPds::new() }?;
        let host = lnd::open_host()?;
        let driver = lnd::Driver::new(&host)?;
        // SAFETY: This is the only call, and the module's state is dropped when it is unloaded.
        let _registration = unsafe { lnet::Registration::new(&host, module, driver) }?;
        // The driver works without its files.
        let _status = _registration.driver().publish().ok();
        Ok(Self {
            _status,
            _registration,
            _kept_pds,
            _faults,
        })
    }
}
