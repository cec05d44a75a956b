// SPDX-License-Identifier: GPL-2.0

//! The driver: it carries out what [`proto`](crate::proto) decides, between LNet and the device.
//!
//! Locks nest in this order: the sites, a CM id's handler, a gate's nets, a partition's peers or its
//! loopback, a connection's state, a partition's pools, a net's service, an inbox or the admissions. None is
//! held while LNet parses or finalizes.

#![forbid(unsafe_code)]

mod admission;
mod attachment;
mod config;
mod conn;
mod encoding;
mod finish;
mod gate;
mod gpu;
mod keeper;
mod limits;
mod net;
mod obstacle;
mod partition;
mod peers;
mod pools;
mod report;
mod shelf;
mod site;
mod status;
mod warden;

use crate::{
    lnet::{self, Lnd, Ni, Startup},
    proto::cause::Cause,
    support::{
        atomic::{Atomic, Relaxed},
        debugfs::Directory,
        fault::Point,
        memory::{filled, gfp},
        netdev::InterfaceName,
        prelude::*,
        task::{Spawner, Workers},
    },
};
use kernel::sync::Arc;
use net::Net;
use obstacle::Obstacle;
use site::Sites;
use warden::Warden;

/// Logs what this module was built for, and prepares LNet if it is that one.
pub(crate) fn open_host() -> Result<lnet::Host> {
    let host = lnet::Host::new(|loaded| {
        report::other_lustre(&lnet::Build::get(), &loaded);
        EINVAL
    })?;
    report::loaded(&lnet::Build::get());
    Ok(host)
}

/// What runs the connections of one CPU partition, for all NIs.
struct Crew {
    workers: Workers,
    /// The CPUs whose completion vectors it uses.
    cpus: KVec<u32>,
    janitor: Janitor,
}

/// Runs the tasks that destroy what closed connections leave.
#[derive(Clone)]
struct Janitor {
    spawner: Spawner,
    unloading: Arc<Atomic<bool>>,
}

impl Janitor {
    /// Whether the module waits for those tasks.
    fn is_unloading(&self) -> bool {
        self.unloading.load(Relaxed)
    }
}

/// The module's state.
pub(crate) struct Driver {
    /// `mr_policy` is `fmr`.
    fmr: bool,
    unloading: Arc<Atomic<bool>>,
    // Dropped in this order.
    warden: Warden,
    crews: KVec<Crew>,
    _janitors: Workers,
    _managers: Workers,
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.unloading.store(true, Relaxed);
    }
}

impl Driver {
    pub(crate) fn new(host: &lnet::Host) -> Result<Self> {
        let fmr = config::wants_fmr()?;
        config::check_at_load()?;
        // The threads' managers must not queue behind the end of many connections.
        let managers = Workers::plain()?;
        let janitors = Workers::plain()?;
        let unloading = Arc::new(Atomic::new(false), gfp()?)?;
        let mut numbers = 0..host.partitions();
        let crews = filled(numbers.len(), || {
            let number = numbers.next().ok_or(EINVAL)?;
            let allowed = host.cpus(number)?;
            let mut cpus = allowed.list()?;
            cpus.truncate(config::schedulers(cpus.len()));
            let workers = Workers::on(allowed, cpus.len(), number, &managers.spawner())?;
            Ok(Crew {
                workers,
                cpus,
                janitor: Janitor {
                    spawner: janitors.spawner(),
                    unloading: unloading.clone(),
                },
            })
        })?;
        // The spawner must be gone before a failure drops its workers.
        let warden = Warden::new(&janitors.spawner())?;
        Ok(Self {
            fmr,
            unloading,
            warden,
            crews,
            _janitors: janitors,
            _managers: managers,
        })
    }

    /// Shows the files in debugfs, which must be dropped before the driver.
    pub(crate) fn publish(&self) -> Result<Status> {
        status::publish(&self.warden.sites).map(|_directory| Status { _directory })
    }

    fn open(
        &self,
        ni: Ni<Net>,
        interface: InterfaceName,
        settings: config::Settings,
    ) -> Result<Arc<Net>, Obstacle> {
        let net = Net::new(ni, interface, settings, self.fmr, &self.crews)?;
        self.warden.sites.open(&net)?;
        Ok(net)
    }
}

/// The driver's files in debugfs.
pub(crate) struct Status {
    _directory: Directory<Sites>,
}

impl Lnd for Driver {
    type Interface = Net;

    fn startup(&self, mut ni: Startup<'_, Net>) -> Result<Arc<Net>> {
        let settings = config::Settings::resolve(&mut ni)?;
        let (interface, ni) = ni.bind(config::default_interface());
        let net = ni
            .map_err(|(error, ni)| Obstacle::unbound(error, ni.namespace(), interface))
            .and_then(|ni| self.open(ni, interface, settings))
            .map_err(|obstacle| {
                report::not_started(&interface, &obstacle);
                obstacle.error()
            })?;
        report::started(&net, &interface);
        report::shared_subnet(&net);
        // LNet must know of a link that is down before it uses the NI.
        self.warden.sites.inspect();
        self.warden.sites.warden.ring();
        Point::SlowStartup.delay();
        Ok(net)
    }

    fn shutdown(&self, net: &Arc<Net>) {
        self.warden.sites.close(net);
        net.detach(Cause::Requested, false);
        report::stopped(net);
    }

    fn timeout() -> u32 {
        config::timeout_seconds()
    }

    fn defaults(tunables: &mut lnet::Tunables) {
        config::fill_defaults(tunables);
    }
}
