// SPDX-License-Identifier: GPL-2.0

//! The scenarios. Each starts with LNet loaded on nodes a and b, and no driver.

mod adapters;
mod alerts;
mod asleep;
mod build;
mod commands;
mod connect;
mod credits;
mod crowds;
mod diagnostics;
mod encoding;
mod extensions;
mod failover;
mod faults;
mod files;
mod floods;
mod fragments;
mod gpu;
pub mod gpu_lnet;
mod health;
mod infiniband;
mod injected;
mod inspect;
mod interfaces;
mod lifecycle;
mod lnetctl;
mod log_peer;
mod mtu;
mod outages;
mod pacing;
mod page_size;
mod parameters;
mod partitions;
mod paused;
mod pools;
mod queues;
mod rails;
mod release;
mod resets;
pub mod routers;
mod sample;
mod scripted;
mod simulated;
mod single_pages;
mod steps;
mod storm;
mod switch;
mod switch_in_service;
mod totals;
mod transfer;
mod trial;

use crate::guest::{Adapter, Dma, Provider, Topology, PARALLEL_CPUS};
use crate::node::Node;
use crate::pairing::{Driver, Lnet, Pairing};
use anyhow::Result;
use std::cmp::Reverse;
use std::fmt;

type Body = fn(&Node<'_>, &Node<'_>) -> Result<()>;

/// The pairings that can express a scenario.
#[derive(Clone, Copy)]
enum Scope {
    All,
    /// Only minilnet can make its traffic.
    Minilnet,
    /// It is written for Lustre's LNet.
    Lustre,
    /// It is about one node, so mixing the drivers would show nothing new.
    OneNode,
    /// It needs the Rust driver on a node.
    Rust,
    /// It needs the Rust driver on both nodes.
    BothRust,
    /// Other pairings would show nothing new.
    Only(&'static [Pairing]),
}

const ONCE: Scope = Scope::Only(&[Pairing::MINILNET]);
const ON_SIW: Scope = Scope::Only(&[Pairing::MINILNET.on(Provider::Siw)]);
/// The Rust driver on a and the C driver on b.
const AGAINST_C: Scope = Scope::Only(&[Pairing::RUST_C]);
/// Both of those.
const BESIDE_C: Scope = Scope::Only(&[Pairing::MINILNET, Pairing::RUST_C]);
/// The Rust driver on both nodes and on rxe: under each LNet, or under one of them.
const EACH_LNET: Scope = Scope::Only(&[Pairing::MINILNET, Pairing::RUST_RUST]);
/// The Rust driver on a and on rxe, with each kind of peer.
const RUST_ON_A: Scope = Scope::Only(&[Pairing::MINILNET, Pairing::RUST_RUST, Pairing::RUST_C]);
const REAL_LNET: Scope = Scope::Only(&[Pairing::RUST_RUST]);

/// The devices that a scenario runs on.
#[derive(Clone, Copy)]
enum Devices {
    /// rxe and siw, and those strict adapters.
    SoftAnd(fn(Adapter) -> bool),
    /// It uses the controls of those strict adapters.
    Strict(fn(Adapter) -> bool),
}

/// What a scenario is skipped without.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// A kernel without KASAN and KCSAN.
    FastKernel,
    /// Lustre's server modules on node b.
    FileSystem,
    /// The same Lustre on both nodes.
    OneLustre,
    /// A later C driver than that of Lustre 2.15, for this reason.
    LaterCDriver(&'static str),
    /// An rxe that carries traffic outside the first network namespace.
    RxeInNamespaces,
}

/// The error of a scenario that finds in the guests that it cannot run, with the reason.
#[derive(Debug)]
pub struct Skipped(&'static str);

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

pub struct Scenario {
    pub name: &'static str,
    pub body: Body,
    /// It needs the Rust driver's test hooks.
    pub hooks: bool,
    /// It is about the build without them.
    pub production: bool,
    pub need: Option<Need>,
    /// It takes too long for every run.
    pub lengthy: bool,
    pub topology: Topology,
    /// The CPUs of each guest with the Rust driver, whatever the run asks for.
    pub cpus: Option<u32>,
    pub router: Option<Driver>,
    scope: Scope,
    rxe_only: bool,
    devices: Devices,
}

impl Scenario {
    const fn new(name: &'static str, scope: Scope, body: Body) -> Self {
        Self {
            name,
            body,
            hooks: false,
            production: false,
            need: None,
            lengthy: false,
            topology: Topology::OneRail,
            cpus: None,
            router: None,
            scope,
            rxe_only: false,
            devices: Devices::SoftAnd(|_| true),
        }
    }

    const fn with_hooks(self) -> Self {
        Self {
            hooks: true,
            ..self
        }
    }

    /// Keeps the test hooks out, also in a run with jitter.
    const fn in_production(self) -> Self {
        Self {
            production: true,
            ..self
        }
    }

    const fn with_cpus(self, count: u32) -> Self {
        Self {
            cpus: Some(count),
            ..self
        }
    }

    /// Has the driver's CPUs race with each other.
    const fn in_parallel(self) -> Self {
        self.with_cpus(PARALLEL_CPUS)
    }

    const fn needing(self, need: Need) -> Self {
        Self {
            need: Some(need),
            ..self
        }
    }

    /// It closes a connection while messages are in flight.
    const fn closing_under_load(self) -> Self {
        self.needing(Need::LaterCDriver(
            "closes under load, which hangs the C driver of Lustre 2.15 on rxe",
        ))
    }

    const fn with_file_system(self) -> Self {
        self.needing(Need::FileSystem)
    }

    /// Has it run only with `LONG=1`.
    const fn lengthy(self) -> Self {
        Self {
            lengthy: true,
            ..self
        }
    }

    /// Gives both guests `eth1` in 10.0.1.0/24, with an RDMA device of its own.
    const fn with_two_rails(self) -> Self {
        Self {
            topology: Topology::TwoRails,
            ..self
        }
    }

    const fn with_switch(self) -> Self {
        Self {
            topology: Topology::Switched,
            ..self
        }
    }

    /// Gives guest a 4 CPUs in 2 partitions.
    const fn with_partitions(self) -> Self {
        Self {
            topology: Topology::Partitions,
            ..self
        }
    }

    /// Puts a third guest with this driver between a and b. See [`Node::router`].
    const fn with_router(self, driver: Driver) -> Self {
        Self {
            topology: Topology::Routed,
            router: Some(driver),
            ..self
        }
    }

    /// Leaves it out of the pairings on siw.
    const fn rxe_only(self) -> Self {
        Self {
            rxe_only: true,
            ..self
        }
    }

    /// Has it run on these strict adapters alone.
    const fn strict(self, which: fn(Adapter) -> bool) -> Self {
        Self {
            devices: Devices::Strict(which),
            ..self
        }
    }

    /// Leaves it out on the other strict adapters.
    const fn only_where(self, which: fn(Adapter) -> bool) -> Self {
        Self {
            devices: Devices::SoftAnd(which),
            ..self
        }
    }

    /// It is about the administrator's tools, to which all devices are alike, and which
    /// install the production build.
    const fn without_adapters(self) -> Self {
        self.only_where(|_| false).in_production()
    }

    /// It is about what RoCE and iWARP need of their interface.
    const fn on_ethernet(self) -> Self {
        self.only_where(|adapter| !adapter.infiniband)
    }

    /// fakegpu, and the hooks that rewrite messages, take DMA addresses for pointers. And only
    /// those are the same each time that a page is mapped.
    const fn with_virtual_dma(self) -> Self {
        self.only_where(|adapter| adapter.dma == Dma::Virtual)
    }

    /// Behind an IOMMU a source of whole pages is one segment, and needs no region.
    const fn registering_sources(self) -> Self {
        self.only_where(|adapter| adapter.dma != Dma::Iommu)
    }

    pub fn is_parallel(&self) -> bool {
        self.cpus > Some(1) || self.topology == Topology::Partitions
    }

    pub fn is_scripted(&self) -> bool {
        self.name.starts_with("scripted-") || self.name.starts_with("crowd-")
    }

    fn suits(&self, pairing: Pairing) -> bool {
        let has_device = match self.devices {
            Devices::SoftAnd(which) => pairing.adapter.is_none_or(which),
            Devices::Strict(which) => pairing.adapter.is_some_and(which),
        };
        if !has_device {
            return false;
        }
        let pairing = pairing.with(None);
        if self.rxe_only && pairing.provider != Provider::Rxe {
            return false;
        }
        if self.hooks && pairing == Pairing::BASELINE {
            return false;
        }
        match self.scope {
            Scope::All => true,
            Scope::Minilnet => pairing.lnet == Lnet::Mini,
            Scope::Lustre => pairing.lnet == Lnet::Real,
            Scope::OneNode => pairing.drivers[0] == pairing.drivers[1],
            Scope::Rust => pairing != Pairing::BASELINE,
            Scope::BothRust => pairing.drivers == [Driver::Rust; 2],
            Scope::Only(pairings) => pairings.contains(&pairing),
        }
    }
}

/// The scenarios that a pairing runs. Those for like guests come together, as others take a boot.
pub fn of(pairing: Pairing, all_on_adapters: bool) -> impl Iterator<Item = &'static Scenario> {
    let mut chosen: Vec<_> = if pairing.mixes_pages() {
        [transfer::SCENARIOS, page_size::SCENARIOS]
            .into_iter()
            .flatten()
            .collect()
    } else {
        all().collect()
    };
    if pairing.adapter.is_some() && !all_on_adapters {
        chosen.retain(|scenario| matches!(scenario.devices, Devices::Strict(_)));
    }
    chosen.sort_by_key(|it| (it.topology, Reverse(it.cpus), it.is_scripted()));
    chosen
        .into_iter()
        .filter(move |scenario| scenario.suits(pairing))
}

fn all() -> impl Iterator<Item = &'static Scenario> {
    [
        connect::SCENARIOS,
        transfer::SCENARIOS,
        page_size::SCENARIOS,
        credits::SCENARIOS,
        encoding::SCENARIOS,
        extensions::SCENARIOS,
        faults::SCENARIOS,
        injected::events::SCENARIOS,
        injected::completions::SCENARIOS,
        injected::devices::SCENARIOS,
        injected::handshakes::SCENARIOS,
        injected::closes::SCENARIOS,
        injected::registration::SCENARIOS,
        injected::pressure::SCENARIOS,
        injected::sweeps::SCENARIOS,
        asleep::SCENARIOS,
        pacing::SCENARIOS,
        single_pages::SCENARIOS,
        paused::SCENARIOS,
        storm::SCENARIOS,
        lifecycle::SCENARIOS,
        parameters::SCENARIOS,
        interfaces::SCENARIOS,
        lnetctl::SCENARIOS,
        diagnostics::SCENARIOS,
        totals::SCENARIOS,
        alerts::SCENARIOS,
        switch::SCENARIOS,
        switch_in_service::SCENARIOS,
        trial::SCENARIOS,
        inspect::SCENARIOS,
        release::SCENARIOS,
        build::SCENARIOS,
        sample::SCENARIOS,
        adapters::SCENARIOS,
        resets::SCENARIOS,
        commands::SCENARIOS,
        infiniband::SCENARIOS,
        pools::SCENARIOS,
        fragments::SCENARIOS,
        gpu::SCENARIOS,
        gpu_lnet::SCENARIOS,
        simulated::SCENARIOS,
        log_peer::SCENARIOS,
        queues::SCENARIOS,
        files::SCENARIOS,
        health::SCENARIOS,
        outages::SCENARIOS,
        mtu::SCENARIOS,
        failover::SCENARIOS,
        rails::SCENARIOS,
        routers::SCENARIOS,
        partitions::SCENARIOS,
        // LNet counts the timeouts of its pings to these peers a minute later, in any next scenario.
        scripted::SCENARIOS,
        floods::SCENARIOS,
        crowds::SCENARIOS,
    ]
    .into_iter()
    .flatten()
}

/// A node with the Rust driver, and the other one.
fn rust_first<'n>(a: &'n Node<'n>, b: &'n Node<'n>) -> (&'n Node<'n>, &'n Node<'n>) {
    if a.driver == Driver::Rust {
        (a, b)
    } else {
        (b, a)
    }
}
