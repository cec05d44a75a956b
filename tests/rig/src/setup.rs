// SPDX-License-Identifier: GPL-2.0

//! What surrounds a scenario: loading LNet before it, and checking what it leaves.

use crate::bed::Bed;
use crate::guest::{show_blocked_tasks, Guest};
use crate::host::{Host, Lustre, Minilnet};
use crate::node::Node;
use crate::pairing::{Driver, Lnet, Pairing};
use anyhow::Result;

/// What to load on a pair of guests.
#[derive(Clone, Copy)]
pub struct Setup {
    pub pairing: Pairing,
    /// Use the Rust driver's build with test hooks.
    pub hooks: bool,
    /// Guest b runs the scripted peer.
    pub scripted: bool,
    /// The driver of guest c, if there is one.
    pub router: Option<Driver>,
}

impl Setup {
    /// Loads LNet, runs `body`, and checks that everything then comes down cleanly.
    ///
    /// After an error the guests are in no known state.
    pub fn run<T>(
        self,
        bed: &Bed,
        title: &str,
        body: impl FnOnce(&Node<'_>, &Node<'_>) -> Result<T>,
    ) -> Result<T> {
        let result = self.run_without_teardown(bed, title, |a, b| {
            let resources = bed.guests().map(Guest::holdings);
            let resources = resources.collect::<Result<Vec<_>>>()?;
            let value = body(a, b)?;
            a.down_with(b)?;
            a.router.map_or(Ok(()), Node::down)?;
            let nodes = [a, b].into_iter().chain(a.router);
            nodes
                .zip(resources)
                .try_for_each(|(node, resources)| node.finish(&resources))?;
            Ok(value)
        });
        if result.is_err() {
            show_blocked_tasks(bed.guests());
            if self.pairing.lnet == Lnet::Real {
                bed.guests().for_each(Guest::save_lustre_log);
            }
        }
        result
    }

    pub fn run_without_teardown<T>(
        self,
        bed: &Bed,
        title: &str,
        body: impl FnOnce(&Node<'_>, &Node<'_>) -> Result<T>,
    ) -> Result<T> {
        // The router may be the only guest with the Rust driver.
        let with_rust = Pairing {
            drivers: [Driver::Rust; 2],
            ..self.pairing
        };
        let build = with_rust.build(self.hooks).unwrap_or_default();
        let host: Box<dyn Host> = match self.pairing.lnet {
            Lnet::Mini => Box::new(Minilnet::new(&bed.ends, build)),
            Lnet::Real => Box::new(Lustre::new(&bed.ends)),
        };

        let mut nodes = Vec::new();
        let drivers = self.pairing.drivers.into_iter().chain(self.router);
        for (guest, driver) in bed.guests().zip(drivers) {
            let module = match driver {
                Driver::Rust => guest.spec.modules.join(build).join("ko2iblnd.ko"),
                Driver::C => Lustre::c_driver(guest)?,
            };
            guest.begin_log(title)?;
            host.load(guest)?;
            nodes.push(Node::new(guest, &*host, driver, module)?);
        }
        let router = nodes.split_off(2).pop();
        let mut ends = nodes;
        for node in &mut ends {
            node.router = router.as_ref();
        }
        body(&ends[0], &ends[1])
    }
}
