// SPDX-License-Identifier: GPL-2.0

//! What a router spends on an operation of `lst` between two other guests.

use super::yardstick::Yardstick;
use super::{Contender, Figure, Ground, Targets, Trial, Turn};
use crate::host::{Work, Workload, MIB};
use crate::node::Node;
use crate::scenarios::routers;
use anyhow::Result;

/// Work, concurrency and rounds.
const CASES: [(Work, u32, u32); 4] = [
    (Work::Ping, 8, 300),
    (Work::Write(4096), 8, 100),
    (Work::Write(MIB), 4, 8),
    (Work::Read(MIB), 4, 8),
];

pub fn trial() -> Trial {
    Trial {
        once: true,
        ground: Ground::Routed,
        ..Trial::new("router", Contender::WITH_EITHER_PEER, run)
    }
}

fn run(a: &Node<'_>, b: &Node<'_>, turn: &Turn<'_>) -> Result<Vec<Figure>> {
    let router = a.router()?;
    routers::join_by_o2ib(a, b)?;
    // The scenarios' router starts with too few.
    (router.guest).run("for size in tiny small large; do lnetctl set ${size}_buffers 256; done")?;
    let mut figures = Vec::new();
    Yardstick::with(&[router], turn, |yardstick| {
        for (work, concurrency, rounds) in CASES {
            let workload = Workload {
                work,
                concurrency,
                both_ways: false,
            };
            let name = workload.name();
            let exercise = |rounds| a.host.exercise(&workload, rounds);
            let cost = yardstick.each(&name, rounds, concurrency, exercise)?;
            figures.extend(cost.figures_for(&name, Targets::LEVEL));
        }
        Ok(())
    })?;
    Ok(figures)
}
