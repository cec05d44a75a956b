// SPDX-License-Identifier: GPL-2.0

//! What a scenario can ask of the LNet that hosts the driver.

mod lst;
mod lustre;
mod minilnet;
mod workload;

pub use lustre::Lustre;
pub use minilnet::Minilnet;
pub use workload::{Work, Workload};

use crate::guest::Guest;
use anyhow::Result;
use std::collections::BTreeMap;
use std::fmt;
use std::net::Ipv4Addr;

/// A payload that travels by RDMA between any two drivers.
pub const BY_RDMA: u32 = 20 << 10;
pub const MIB: u32 = 1 << 20;

/// LNet's health statuses, from number 1.
pub const HEALTH: [&str; 10] = [
    "local_interrupt",
    "local_dropped",
    "local_aborted",
    "local_no_route",
    "local_error",
    "local_timeout",
    "remote_error",
    "remote_dropped",
    "remote_timeout",
    "network_timeout",
];

#[derive(Clone, Copy)]
pub struct Nid {
    pub address: Ipv4Addr,
    pub net: u32,
}

impl Nid {
    /// The guest's NID on net 0.
    pub fn of(guest: &Guest) -> Self {
        Self {
            address: guest.address,
            net: 0,
        }
    }

    pub fn net_name(self) -> String {
        match self.net {
            0 => "o2ib".to_owned(),
            net => format!("o2ib{net}"),
        }
    }
}

impl fmt::Display for Nid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.address, self.net_name())
    }
}

/// The LNet operation that carries the data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    Put,
    Get,
}

/// A run of like PUTs or GETs, with verified contents.
#[derive(Clone, Debug)]
pub struct Transfer {
    pub op: Op,
    pub size: u32,
    pub concurrency: u32,
    /// How many times each of the concurrent streams repeats.
    pub rounds: u32,
    /// Further keys for minilnet's command. `lst` can do only `remote_offset`.
    pub options: String,
}

impl Transfer {
    pub fn new(op: Op, size: u32) -> Self {
        Self {
            op,
            size,
            concurrency: 1,
            rounds: 1,
            options: String::new(),
        }
    }

    pub fn repeat(self, concurrency: u32, rounds: u32) -> Self {
        Self {
            concurrency,
            rounds,
            ..self
        }
    }

    pub fn with(self, options: impl Into<String>) -> Self {
        Self {
            options: options.into(),
            ..self
        }
    }

    pub fn count(&self) -> u64 {
        u64::from(self.concurrency) * u64::from(self.rounds)
    }

    pub fn bytes(&self) -> u64 {
        self.count() * u64::from(self.size)
    }
}

/// A transfer whose PUTs or GETs `from` sends to `to`.
pub struct Flow<'a> {
    pub from: &'a Guest,
    pub to: &'a Guest,
    pub transfer: &'a Transfer,
}

impl Flow<'_> {
    /// Multiplies the time after which a load takes a transfer for lost.
    fn slowness(&self) -> u32 {
        if self.transfer.size < MIB {
            1
        } else {
            4
        }
    }
}

pub type Counters = BTreeMap<String, u64>;

/// An LNet, on both guests. Methods without a net number mean net 0.
pub trait Host {
    fn is_minilnet(&self) -> bool;

    fn load(&self, guest: &Guest) -> Result<()>;
    /// Ends a scenario once the driver is gone, and fails if the host has seen it misbehave.
    fn finish(&self, guest: &Guest) -> Result<()>;

    fn net_add_command(&self, net: u32, interface: &str) -> String;
    fn net_add(&self, guest: &Guest, net: u32, interface: &str) -> Result<()> {
        guest.run(&self.net_add_command(net, interface)).map(drop)
    }
    /// Starts net 0 on `eth0`, in one CPU partition.
    fn net_add_in(&self, guest: &Guest, cpt: u32) -> Result<()>;
    /// Loads the driver for `tcp` nets.
    fn load_tcp_driver(&self, _guest: &Guest) -> Result<()> {
        anyhow::bail!("only Lustre has a driver for TCP")
    }
    /// Loads LNet anew, and has it start the nets of this `networks` option.
    fn restart_with(&self, _guest: &Guest, _networks: &str) -> Result<()> {
        anyhow::bail!("only Lustre has a networks option")
    }
    fn net_del_command(&self, net: u32) -> String;
    /// The value that the driver settled on, by its module parameter's name.
    fn tunable(&self, guest: &Guest, name: &str) -> Result<u64>;

    /// A shell command that succeeds if `to` answers within `seconds`.
    fn ping_command(&self, to: Nid, seconds: u32) -> String;
    /// The NIDs of the driver's peers.
    fn peers(&self, guest: &Guest) -> Result<Vec<String>>;
    /// The peer's NID for each of the driver's connections.
    fn connections(&self, guest: &Guest) -> Result<Vec<String>>;
    /// The path MTU of each of them.
    fn path_mtus(&self, guest: &Guest) -> Result<Vec<String>>;
    fn disconnect(&self, guest: &Guest, peer: Nid) -> Result<()>;
    fn disconnect_all(&self, guest: &Guest) -> Result<()>;
    fn del_peer(&self, guest: &Guest, peer: Nid) -> Result<()>;

    /// Runs the flows at once, and fails unless all of their messages arrived intact.
    fn transfer(&self, flows: &[Flow<'_>]) -> Result<()>;
    /// Has each stream of a workload do so many operations, and spends little else meanwhile.
    fn exercise(&self, workload: &Workload, rounds: u32) -> Result<()>;
    /// Repeats each flow until it fails, or until [`Host::stop_traffic`].
    fn start_load(&self, flows: &[Flow<'_>]) -> Result<()>;
    /// Stops everything that sends, so that a net can go away.
    fn stop_traffic(&self) -> Result<()>;

    /// Notes that the target of the loads has lost its state.
    fn target_crashed(&self) {}

    /// Leaves requests that arrive from now on unanswered: at least every GET.
    fn hold(&self, guest: &Guest) -> Result<()>;
    fn held(&self, guest: &Guest) -> Result<u64>;
    fn release(&self, guest: &Guest) -> Result<()>;

    /// Every counter that only a failure moves.
    fn errors(&self, guest: &Guest) -> Result<Counters>;
    /// The messages that have failed, by the health statuses of [`HEALTH`].
    fn failures(&self, guest: &Guest) -> Result<[u64; HEALTH.len()]>;
    /// Whether the driver has taken an NI out of service.
    fn is_fatal(&self, guest: &Guest, net: u32) -> Result<bool>;
    /// Messages that the driver ended with one of the health statuses for a timeout.
    fn timeouts(&self, guest: &Guest) -> Result<u64> {
        let failures = HEALTH.iter().zip(self.failures(guest)?);
        let timeouts = failures.filter(|(status, _)| status.ends_with("timeout"));
        Ok(timeouts.map(|(_, count)| count).sum())
    }
}

/// Collects the lines of the form `key: number`.
pub fn parse_counters(text: &str) -> Counters {
    text.lines()
        .filter_map(|line| {
            let (key, value) = line.split_once(':')?;
            Some((key.trim().to_owned(), value.trim().parse().ok()?))
        })
        .collect()
}

/// A counter that must exist.
pub fn counter(counters: &Counters, key: &str) -> Result<u64> {
    let missing = || anyhow::anyhow!("no counter {key} in {counters:?}");
    counters.get(key).copied().ok_or_else(missing)
}
