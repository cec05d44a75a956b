// SPDX-License-Identifier: GPL-2.0

//! The driver: it carries out what [`proto`](crate::proto) decides, between LNet and the device.
//!
//! Locks nest in this order: the listeners, a CM id's handler, a gate's nets, a partition's peers,
//! a connection's state, a partition's pools, an inbox. None is held while LNet parses or
//! finalizes.

#![forbid(unsafe_code)]

mod config;
mod conn;
mod finish;
mod gate;
#[cfg(test_hooks)]
mod hooks;
mod keeper;
mod net;
mod peers;
mod pools;
mod report;
mod shelf;
mod status;

pub(crate) use config::wants_fmr;

use crate::{
    lnet::{self, Lnd, Startup},
    rdma::StaleKeys,
    support::{
        debugfs::Directory,
        ring::filled,
        task::{Cpu, Spawner, Workers},
    },
};
use gate::Gates;
use kernel::{prelude::*, sync::Arc};
use net::Net;

/// What runs the connections of one CPU partition, for all NIs.
struct Crew {
    workers: Workers,
    cpus: KVec<Cpu>,
    /// Destroys what closed connections leave.
    janitor: Spawner,
}

/// The module's state.
pub(crate) struct Driver {
    _status: Directory<Gates>,
    gates: Arc<Gates>,
    /// Present under `mr_policy=fmr`.
    stale_keys: Option<StaleKeys>,
    // Dropped in this order.
    crews: KVec<Crew>,
    _janitors: Workers,
}

impl Driver {
    pub(crate) fn new(host: &lnet::Host, stale_keys: Option<StaleKeys>) -> Result<Self> {
        let janitors = Workers::plain()?;
        let mut numbers = 0..host.partitions();
        let crews = filled(numbers.len(), || {
            let number = numbers.next().ok_or(EINVAL)?;
            let mut cpus = host.cpus(number)?;
            cpus.truncate(config::cpus_per_partition());
            let workers = Workers::new(number)?;
            Ok(Crew {
                workers,
                cpus,
                janitor: janitors.spawner(),
            })
        })?;
        let gates = Arc::pin_init(Gates::new(), GFP_KERNEL)?;
        Ok(Self {
            _status: status::publish(&gates)?,
            gates,
            stale_keys,
            crews,
            _janitors: janitors,
        })
    }
}

impl Lnd for Driver {
    type Interface = Net;

    fn startup(&self, mut ni: Startup<'_, Net>) -> Result<Arc<Net>> {
        let settings = config::Settings::resolve(&mut ni)?;
        let (interface, ni) = ni.bind(config::default_interface());
        let ni = ni.inspect_err(|&error| report::no_interface(&interface, error))?;
        let net = self.gates.open(ni, settings.service, |ni, domain| {
            Net::new(ni, domain, settings, self.stale_keys, &self.crews)
        });
        net.inspect(|net| report::started(net, &interface))
            .inspect_err(|&error| report::not_started(&interface, settings.service, error))
    }

    fn shutdown(&self, net: &Arc<Net>) {
        self.gates.close(net);
        net.stop();
        report::stopped(net);
    }

    fn timeout() -> u32 {
        config::timeout_seconds()
    }

    fn defaults(tunables: &mut lnet::Tunables) {
        config::fill_defaults(tunables);
    }
}
