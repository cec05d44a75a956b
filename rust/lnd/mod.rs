// SPDX-License-Identifier: GPL-2.0

//! The driver: it carries out what [`proto`](crate::proto) decides, between LNet and the device.
//!
//! Each of these modules uses only those before it: `log`, `config`, `pool`, `stats`, `ni`, `conn`,
//! `peer`, `net`, `dev`, `diag` and `ops`.
//!
//! Locks nest in this order: the device list, a CM id's handler, a listener's nets, a partition's
//! peers or its loopback, a connection's channel, a partition's pools, an NI's service, an event queue
//! or a quota, an NI's totals, a peer's totals. None is held while LNet parses or finalizes.
//!
//! LNet may call the driver again from within those upcalls, on the same 16 KiB stack. Functions
//! with large frames are therefore `#[inline(never)]`, and return before an upcall. `make lint`
//! checks the stack depths.

#![forbid(unsafe_code)]

mod config;
mod conn;
mod dev;
mod diag;
mod encoding;
mod gpu;
mod limits;
mod log;
mod msg;
mod net;
mod ni;
mod ops;
mod pacing;
mod peer;
mod pool;
mod run_queue;
mod sched;
mod stats;
mod waiters;

use crate::{
    lnet::{self, Lnd, Startup},
    proto::{cause::Cause, start::Interface},
    support::{
        debugfs::Directory,
        fault::Point,
        namespace::Namespace,
        netdev::{self, InterfaceName},
        prelude::*,
    },
};
use conn::RxToken;
use dev::{DevList, Monitor, StartError};
use kernel::sync::Arc;
use net::Net;
use sched::Scheds;

/// Logs what this module was built for, and prepares LNet. Fails if another LNet is loaded.
pub(crate) fn open_host() -> Result<lnet::Host> {
    let host = lnet::Host::new(|loaded| {
        log::other_lustre(&lnet::Build::get(), &loaded);
        EINVAL
    })?;
    log::loaded(&lnet::Build::get());
    Ok(host)
}

/// Explains the `error` with which LNet failed to give an NI an address of the interface `name`.
fn unbound(error: Error, namespace: &Namespace, name: InterfaceName) -> StartError {
    let interface = match netdev::by_name(namespace, name) {
        None if name.is_empty() => Interface::Unnamed,
        None => Interface::Missing,
        Some(state) if !state.up => Interface::Down,
        Some(netdev::State { has_address, .. }) => Interface::Up { has_address },
    };
    StartError::of_bind(error.to_errno(), interface)
}

/// The module's state.
pub(crate) struct Driver {
    /// `mr_policy` is `fmr`.
    fmr: bool,
    // Dropped in this order.
    monitor: Monitor,
    scheds: Scheds,
}

impl Driver {
    pub(crate) fn new(host: &lnet::Host) -> Result<Self> {
        let fmr = config::wants_fmr()?;
        config::check_at_load()?;
        let scheds = Scheds::new(host)?;
        // The spawner is a temporary, so that it is gone before a failure drops `scheds` and its
        // workers.
        let monitor = Monitor::new(&scheds.reaper().spawner)?;
        Ok(Self {
            fmr,
            monitor,
            scheds,
        })
    }

    /// Creates the files in debugfs. The result must be dropped before the driver.
    pub(crate) fn publish(&self) -> Result<Status> {
        diag::publish(&self.monitor.devs).map(|_directory| Status { _directory })
    }

    fn open(
        &self,
        ni: lnet::Ni<RxToken>,
        interface: InterfaceName,
        settings: config::Settings,
    ) -> Result<Arc<Net>, StartError> {
        let net = Net::new(
            ni::Ni::new(ni, interface, settings, self.fmr)?,
            &self.scheds,
        )?;
        self.monitor.devs.open(&net)?;
        Ok(net)
    }
}

/// The driver's files in debugfs.
pub(crate) struct Status {
    _directory: Directory<DevList>,
}

impl Lnd for Driver {
    type Interface = Net;

    fn startup(&self, mut ni: Startup<'_, RxToken>) -> Result<Arc<Net>> {
        let settings = config::Settings::resolve(&mut ni)?;
        let (interface, ni) = ni.bind(config::default_interface());
        let net = ni
            .map_err(|(error, ni)| unbound(error, ni.namespace(), interface))
            .and_then(|ni| self.open(ni, interface, settings))
            .map_err(|error| {
                log::not_started(&interface, &error);
                Error::from_errno(error.errno())
            })?;
        net.ni.log_start(&interface);
        // LNet must know of a link that is down before it uses the NI.
        self.monitor.devs.inspect();
        self.monitor.devs.notifier.notify();
        Point::SlowStartup.delay();
        Ok(net)
    }

    fn shutdown(&self, net: &Arc<Net>) {
        Point::SlowShutdown.delay();
        self.monitor.devs.close(net);
        net.detach(Cause::Requested, false);
        log::stopped(net.nid());
    }

    fn timeout() -> u32 {
        config::timeout_seconds()
    }

    fn defaults(tunables: &mut lnet::Tunables) {
        config::fill_defaults(tunables);
    }
}
