// SPDX-License-Identifier: GPL-2.0

//! What an operation costs.

use super::yardstick::Yardstick;
use super::{profile, Contender, Figure, Trial};
use crate::host::{Work, Workload, MIB};
use crate::node::Node;
use anyhow::Result;

/// A prime, so that the samples keep step with nothing.
const SAMPLE_STEP: u32 = 49_999;

/// Work, concurrency, both ways, rounds, and the target. A trial is about a billion instructions,
/// because the commands that start and end it vary by tens of millions.
const CASES: [(Work, u32, bool, u32, Option<f64>); 10] = [
    (Work::Ping, 8, false, 1500, Some(0.65)),
    (Work::Ping, 1, false, 6000, Some(0.90)),
    (Work::Write(4096), 8, false, 500, Some(0.75)),
    (Work::Read(4096), 8, false, 500, Some(0.65)),
    (Work::Read(16384), 1, false, 1500, None),
    (Work::Write(65536), 8, false, 80, None),
    (Work::Read(65536), 8, false, 80, None),
    (Work::Write(65536), 4, true, 80, None),
    (Work::Write(MIB), 4, false, 20, Some(1.00)),
    (Work::Read(MIB), 4, false, 20, Some(1.00)),
];

pub fn trials(profile: bool) -> Vec<Trial> {
    let trial = |(work, concurrency, both_ways, rounds, target)| {
        let workload = Workload {
            work,
            concurrency,
            both_ways,
        };
        let contenders = [
            Some(Contender::C),
            Some(Contender::Rust),
            (work != Work::Ping).then_some(Contender::Fmr),
            Some(Contender::Mixed),
            (!both_ways).then_some(Contender::Floor),
        ];
        let contenders = Vec::from_iter(contenders.into_iter().flatten());
        let case = Case {
            workload,
            rounds,
            target,
            profile,
        };
        Trial::new(case.workload.name(), &contenders, move |a, b, contender| {
            case.run(a, b, contender)
        })
    };
    Vec::from(CASES.map(trial))
}

struct Case {
    workload: Workload,
    rounds: u32,
    target: Option<f64>,
    profile: bool,
}

impl Case {
    fn run(&self, a: &Node<'_>, b: &Node<'_>, contender: Contender) -> Result<Vec<Figure>> {
        let parameters = if contender == Contender::Fmr {
            "mr_policy=fmr"
        } else {
            ""
        };
        a.connect(b, parameters)?;
        a.without_errors(b, || {
            Yardstick::with(a, b, |yardstick| {
                if contender != Contender::Floor {
                    return self
                        .measure(yardstick, |rounds| a.host.exercise(&self.workload, rounds));
                }
                yardstick.connect_floor()?;
                self.measure(yardstick, |rounds| {
                    yardstick.exercise_floor(&self.workload, rounds)
                })
            })
        })
    }

    fn measure(
        &self,
        yardstick: &Yardstick<'_>,
        exercise: impl Fn(u32) -> Result<()>,
    ) -> Result<Vec<Figure>> {
        let cost = yardstick.each(self.rounds, self.workload.streams(), &exercise)?;
        if self.profile {
            let samples = yardstick.sample(SAMPLE_STEP, || exercise(2 * self.rounds))?;
            eprint!("{}", profile::summary(&samples));
        }
        Ok(cost.figures(self.target).collect())
    }
}
