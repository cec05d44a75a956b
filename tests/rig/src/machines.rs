// SPDX-License-Identifier: GPL-2.0

//! The kernels and Lustre trees that guests can be made of.

use crate::filesystem::SERVER_MIB;
use crate::guest::{Adapter, Arch, Spec, Topology};
use crate::pairing::Driver;
use crate::scenarios::Need;
use crate::setup::Setup;
use anyhow::{Context, Result};

pub struct Machines {
    /// One for each architecture that has a kernel.
    pub usual: Vec<Spec>,
    /// For the guests that run the C driver, if those differ.
    pub for_c: Option<Spec>,
}

impl Machines {
    pub fn has_checkers(&self) -> bool {
        self.usual.iter().any(|spec| spec.checkers.is_some())
    }

    /// Guests a and b, and c if there is a router. Those with the Rust driver get any `cpus`.
    pub fn specs(
        &self,
        setup: Setup,
        topology: Topology,
        cpus: Option<u32>,
        need: Option<Need>,
    ) -> Result<Vec<Spec>> {
        let pairing = setup.pairing;
        let router = setup.router.map(|driver| (driver, Arch::X86_64));
        let guests = pairing
            .drivers
            .into_iter()
            .zip(pairing.arches)
            .chain(router);
        let spec = |(driver, arch)| {
            let special = self.for_c.as_ref().filter(|_| driver == Driver::C);
            let machine = special.or(self.usual.iter().find(|machine| machine.arch == arch));
            let machine = machine.with_context(|| format!("no kernel was given for {pairing}"))?;
            Ok(Spec {
                provider: pairing.provider,
                adapter: pairing.adapter,
                topology,
                cpus: cpus
                    .filter(|_| driver == Driver::Rust)
                    .unwrap_or(machine.cpus),
                ..machine.clone()
            })
        };
        let mut specs = guests.map(spec).collect::<Result<Vec<_>>>()?;
        if setup.scripted {
            specs[1].adapter = pairing.adapter.map(Adapter::for_programs);
        }
        if topology == Topology::Partitions {
            specs[0].cpus = 4;
            specs[1].topology = Topology::OneRail;
        }
        if need == Some(Need::FileSystem) {
            specs[1].memory += SERVER_MIB;
        }
        Ok(specs)
    }
}
