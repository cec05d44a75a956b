// SPDX-License-Identifier: GPL-2.0

//! What an operation of `lst` costs.

use super::cost::{Cost, Count};
use super::yardstick::{self, Yardstick};
use super::{Contender, Ground, Targets, Trial, Turn};
use crate::host::{Work, Workload, MIB};
use crate::node::Node;
use anyhow::{ensure, Result};

const C_PEER_TARGET: f64 = 0.85;

/// Work, concurrency, both ways, rounds, and the target with a Rust peer. A trial is about a billion
/// instructions, because the commands that start and end it vary by tens of millions.
type Row = (Work, u32, bool, u32, Option<f64>);

const PLAIN: [Row; 10] = [
    (Work::Ping, 8, false, 1500, Some(0.50)),
    (Work::Ping, 1, false, 6000, Some(0.70)),
    (Work::Write(4096), 8, false, 500, Some(0.50)),
    (Work::Read(4096), 8, false, 500, Some(0.50)),
    (Work::Read(16384), 1, false, 1500, None),
    (Work::Write(65536), 8, false, 80, Some(0.70)),
    (Work::Read(65536), 8, false, 80, Some(0.70)),
    (Work::Write(65536), 4, true, 80, None),
    (Work::Write(MIB), 4, false, 20, Some(0.50)),
    (Work::Read(MIB), 4, false, 20, Some(0.50)),
];

const SCATTERED: [Row; 2] = [
    (Work::Write(MIB), 4, false, 20, Some(0.70)),
    (Work::Read(MIB), 4, false, 20, Some(0.70)),
];

pub fn trials() -> Vec<Trial> {
    let plain = PLAIN.map(|row| trial(row, Ground::Plain));
    let scattered = SCATTERED.map(|row| trial(row, Ground::Scattered));
    plain.into_iter().chain(scattered).collect()
}

fn trial((work, concurrency, both_ways, rounds, target): Row, ground: Ground) -> Trial {
    let workload = Workload {
        work,
        concurrency,
        both_ways,
    };
    let (mut name, mut contenders) = (workload.name(), Contender::WITH_EITHER_PEER.to_vec());
    if ground == Ground::Scattered {
        name = name.replace("-x", "-scattered-x");
    } else {
        contenders.extend((work != Work::Ping).then_some(Contender::Fmr));
        contenders.extend((!both_ways).then_some(Contender::Floor));
    }
    let targets = target.map_or(Targets::LEVEL, |it| Targets::new(it, C_PEER_TARGET));
    let body = move |a: &Node<'_>, b: &Node<'_>, turn: &Turn<'_>| {
        let cost = measure(a, b, turn, &workload, rounds)?;
        if ground == Ground::Scattered {
            expect_scattered(&cost)?;
        }
        Ok(match turn.contender {
            Contender::Floor => cost.figures_of_guests(),
            _ => cost.figures(targets),
        })
    };
    Trial {
        ground,
        ..Trial::new(name, &contenders, body)
    }
}

fn measure(
    a: &Node<'_>,
    b: &Node<'_>,
    turn: &Turn<'_>,
    workload: &Workload,
    rounds: u32,
) -> Result<Cost> {
    let is_floor = turn.contender == Contender::Floor;
    let parameters = match turn.contender {
        Contender::Fmr => "mr_policy=fmr",
        _ => "",
    };
    a.connect(b, parameters)?;
    a.without_errors(b, || {
        Yardstick::with(&[a, b], turn, |yardstick| {
            if is_floor {
                yardstick::connect_floor(a.guest, b.guest)?;
            }
            yardstick.each("", rounds, workload.streams(), |rounds| {
                if is_floor {
                    yardstick::exercise_floor(a.guest, workload, rounds)
                } else {
                    a.host.exercise(workload, rounds)
                }
            })
        })
    })
}

fn expect_scattered(cost: &Cost) -> Result<()> {
    let [pages, extents] = ["pages", "extents"].map(|name| cost.sum(Count::Verb(name)));
    ensure!(
        extents >= 0.99 * pages.floor(),
        "the {pages:.1} pages that were registered lay in only {extents:.1} extents"
    );
    Ok(())
}
