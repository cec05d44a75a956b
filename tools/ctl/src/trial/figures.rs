// SPDX-License-Identifier: GPL-2.0

//! What a trial has measured: the table, and where the Rust driver was slower.

use super::node::Sample;
use crate::module::Kind::{self, Rust, C};
use crate::output::table;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

/// The driver here, and the peer's. Two C drivers come first, to show a fault of the fabric.
pub const PAIRINGS: [[Kind; 2]; 4] = [[C, C], [Rust, C], [C, Rust], [Rust, Rust]];

pub fn name([here, peer]: [Kind; 2]) -> String {
    format!("{}/{}", here.name(), peer.name())
}

/// A test of `lst`, and the rows that it gives.
pub struct Load {
    pub concurrency: u64,
    pub test: &'static str,
    rate: &'static str,
    cpu: Option<&'static str>,
}

const ROUND_TRIP: &str = "Ping round trip, us";
pub const MEMORY: [&str; 2] = ["Memory here, MiB", "Memory on the peer, MiB"];

#[rustfmt::skip]
pub const LOADS: [Load; 5] = [
    Load { concurrency: 1, test: "ping", rate: ROUND_TRIP, cpu: None },
    Load { concurrency: 8, test: "ping", rate: "Pings a second", cpu: Some("CPU of both for a ping, us") },
    Load { concurrency: 8, test: "brw write size=4k", rate: "Writes of 4 KiB a second", cpu: Some("CPU of both for a write of 4 KiB, us") },
    Load { concurrency: 4, test: "brw write size=1M", rate: "Writes of 1 MiB, MiB/s", cpu: Some("CPU of both for a write of 1 MiB, us") },
    Load { concurrency: 4, test: "brw read size=1M", rate: "Reads of 1 MiB, MiB/s", cpu: Some("CPU of both for a read of 1 MiB, us") },
];

/// A value over a whole measurement, and the least and the most of its parts.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Figure {
    pub value: f64,
    pub least: f64,
    pub most: f64,
    /// To the same figure between two C drivers.
    pub ratio: Option<f64>,
}

/// The figures by their row and their pairing.
#[derive(Debug, Default, Serialize)]
pub struct Figures {
    /// Whether every size arrived whole.
    pub verified: BTreeMap<String, bool>,
    figures: BTreeMap<&'static str, BTreeMap<String, Figure>>,
}

/// The requests in a second between two samples of both nodes, and the CPU time of each in µs.
fn between(first: &[Sample; 2], last: &[Sample; 2]) -> Option<(f64, f64)> {
    let seconds = |node: usize| last[node].seconds - first[node].seconds;
    let busy = |node: usize| (last[node].busy_seconds - first[node].busy_seconds) / seconds(node);
    let rate = last[0].requests.saturating_sub(first[0].requests) as f64 / seconds(0);
    (rate > 0.0).then(|| (rate, 1e6 * (busy(0) + busy(1)) / rate))
}

impl Figures {
    fn get(&self, row: &str, pairing: [Kind; 2]) -> Option<&Figure> {
        self.figures.get(row)?.get(&name(pairing))
    }

    pub fn add(
        &mut self,
        row: &'static str,
        pairing: [Kind; 2],
        value: f64,
        parts: impl Iterator<Item = f64>,
    ) {
        let (least, most) = parts.fold((value, value), |(least, most), part| {
            (least.min(part), most.max(part))
        });
        let ratio = self
            .get(row, [C, C])
            .filter(|base| base.value > 0.0 && value >= 0.0)
            .map(|base| value / base.value);
        self.figures.entry(row).or_default().insert(
            name(pairing),
            Figure {
                value,
                least,
                most,
                ratio,
            },
        );
    }

    /// Adds nothing if no request was sent.
    pub fn add_load(
        &mut self,
        load: &Load,
        pairing: [Kind; 2],
        samples: &[[Sample; 2]],
    ) -> Option<()> {
        let (rate, cpu) = between(samples.first()?, samples.last()?)?;
        let parts = || {
            samples
                .windows(2)
                .filter_map(|pair| between(&pair[0], &pair[1]))
        };
        let shown = |rate: f64| {
            if load.rate == ROUND_TRIP {
                1e6 / rate
            } else {
                rate
            }
        };
        self.add(
            load.rate,
            pairing,
            shown(rate),
            parts().map(|(rate, _)| shown(rate)),
        );
        if let Some(row) = load.cpu {
            self.add(row, pairing, cpu, parts().map(|(_, cpu)| cpu));
        }
        Some(())
    }

    /// Each timed row, and whether more is better in it.
    fn timed_rows() -> impl Iterator<Item = (&'static str, bool)> {
        let rates = LOADS
            .iter()
            .map(|load| (load.rate, load.rate != ROUND_TRIP));
        rates.chain(LOADS.iter().filter_map(|load| Some((load.cpu?, false))))
    }

    /// The figures of the Rust driver whose best part was worse than the C driver's worst.
    pub fn slower(&self) -> Vec<String> {
        let mut found = Vec::new();
        for (row, more_is_better) in Self::timed_rows() {
            for pairing in PAIRINGS {
                let is_worse = |(own, base): &(&Figure, &Figure)| {
                    if more_is_better {
                        own.most < base.least
                    } else {
                        own.least > base.most
                    }
                };
                let worse = self
                    .get(row, pairing)
                    .zip(self.get(row, [C, C]))
                    .filter(is_worse);
                found.extend(worse.map(|(own, base)| {
                    format!(
                        "{row}: {:.1} with {}, and {:.1} with c/c",
                        own.value,
                        name(pairing),
                        base.value
                    )
                }));
            }
        }
        found
    }
}

impl Display for Figure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{:.1}", self.value)?;
        if self.most > self.least {
            write!(f, " +-{:.0}%", 50.0 * (self.most - self.least) / self.value)?;
        }
        self.ratio
            .map_or(Ok(()), |ratio| write!(f, " ({ratio:.2})"))
    }
}

impl Display for Figures {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let line = |title: &str, cell: &dyn Fn([Kind; 2]) -> Option<String>| {
            format!(
                "{title}\t{}",
                PAIRINGS
                    .map(|pairing| cell(pairing).unwrap_or("-".into()))
                    .join("\t")
            )
        };
        let mut lines = vec![
            line("Driver here/on the peer", &|pairing| Some(name(pairing))),
            line("Data of every size", &|pairing| {
                Some(
                    if *self.verified.get(&name(pairing))? {
                        "ok"
                    } else {
                        "FAILED"
                    }
                    .into(),
                )
            }),
        ];
        for row in Self::timed_rows().map(|(row, _)| row).chain(MEMORY) {
            lines.push(line(row, &|pairing| {
                self.get(row, pairing).map(Figure::to_string)
            }));
        }
        writeln!(f, "{}", table(lines))?;
        writeln!(
            f,
            "The percentage is the spread within a measurement. The ratio to c/c is in brackets."
        )
    }
}
