// SPDX-License-Identifier: GPL-2.0

//! Measures both drivers in turn. See `Documentation/performance.md`.

mod connecting;
mod cost;
mod files;
mod footprint;
mod gpu;
mod profile;
mod router;
mod scale;
mod table;
mod tally;
mod traffic;
mod yardstick;

use crate::bed::{self, Bed};
use crate::filesystem;
use crate::guest::{Spec, Topology};
use crate::memory::Memory;
use crate::node::Node;
use crate::pairing::{Driver, Pairing};
use crate::setup::Setup;
use anyhow::{ensure, Context, Result};
use std::path::Path;
use table::{Figure, Table, Targets};

/// What runs on the two guests.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Contender {
    C,
    Rust,
    /// The Rust driver with `mr_policy=fmr`.
    Fmr,
    /// The Rust driver with a C peer: on a in one run, and on b in another.
    Mixed,
    /// Bare verbs.
    Floor,
}

impl Contender {
    const BOTH: &[Self] = &[Self::C, Self::Rust];
    const WITH_EITHER_PEER: &[Self] = &[Self::C, Self::Rust, Self::Mixed];

    fn name(self) -> &'static str {
        match self {
            Self::C => "c",
            Self::Rust => "rust",
            Self::Fmr => "fmr",
            Self::Mixed => "mixed",
            Self::Floor => "floor",
        }
    }

    /// The driver of the guests that are measured.
    fn driver(self) -> Driver {
        match self {
            Self::C => Driver::C,
            _ => Driver::Rust,
        }
    }

    fn peer(self) -> &'static str {
        match self {
            Self::C | Self::Mixed => "C peer",
            Self::Rust | Self::Fmr => "Rust peer",
            Self::Floor => "no driver",
        }
    }

    /// One for each of its runs.
    fn pairings(self, has_lustre: bool) -> Vec<Pairing> {
        match self {
            Self::C | Self::Mixed if !has_lustre => Vec::new(),
            Self::C => vec![Pairing::BASELINE],
            Self::Mixed => vec![Pairing::RUST_C, Pairing::C_RUST],
            Self::Rust | Self::Fmr | Self::Floor => vec![yardstick::pairing(has_lustre)],
        }
    }
}

/// What a trial needs of its guests. Each change takes new ones.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ground {
    Plain,
    /// No two pages of a buffer are adjacent.
    Scattered,
    /// Guest c routes between the others.
    Routed,
    /// With memory for thousands of the C driver's connections.
    Roomy,
}

impl Ground {
    fn boot(self, machine: &Spec, logs: &Path) -> Result<Bed> {
        /// The server of `lst` takes 65,536 pages when it loads.
        const SCATTERED_PAGES: u32 = 100_000;

        let (topology, guests) = match self {
            Self::Routed => (Topology::Routed, 3),
            _ => (Topology::OneRail, 2),
        };
        let machine = Spec {
            memory: if self == Self::Roomy { 6144 } else { 3072 },
            topology,
            patience: 10,
            ..machine.clone()
        };
        let bed = bed::boot(&vec![machine; guests], logs)?;
        if self == Self::Scattered {
            (bed.guests()).try_for_each(|guest| yardstick::scatter(guest, SCATTERED_PAGES))?;
        }
        Ok(bed)
    }
}

/// One contender's go at a trial.
struct Turn<'a> {
    /// `TRIAL/CONTENDER`.
    name: String,
    contender: Contender,
    /// The directory for profiles, if they are wanted.
    profiles: Option<&'a Path>,
}

/// It starts with LNet loaded and no driver.
type Body = Box<dyn Fn(&Node<'_>, &Node<'_>, &Turn<'_>) -> Result<Vec<Figure>>>;

struct Trial {
    name: String,
    contenders: Vec<Contender>,
    /// It needs the Rust driver's test hooks.
    hooks: bool,
    /// It takes too long to repeat.
    once: bool,
    ground: Ground,
    body: Body,
}

impl Trial {
    fn new(
        name: impl Into<String>,
        contenders: &[Contender],
        body: impl Fn(&Node<'_>, &Node<'_>, &Turn<'_>) -> Result<Vec<Figure>> + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            contenders: contenders.to_vec(),
            hooks: false,
            once: false,
            ground: Ground::Plain,
            body: Box::new(body),
        }
    }
}

pub struct Plan<'a> {
    lustre: Option<&'a Path>,
    trials: Vec<Trial>,
    profile: bool,
}

impl<'a> Plan<'a> {
    /// Chooses each `TRIAL/CONTENDER` that contains any of `only`.
    pub fn new(lustre: Option<&'a Path>, only: &[String], profile: bool) -> Result<Self> {
        let mut trials = traffic::trials();
        trials.extend(connecting::trials());
        trials.extend(footprint::trials());
        if lustre.is_some_and(filesystem::has_server) {
            trials.extend(files::trials());
        }
        if lustre.is_some() {
            trials.extend([gpu::trial(), router::trial()]);
        }
        trials.extend(scale::trials());
        for trial in &mut trials {
            trial.contenders.retain(|contender| {
                let name = format!("{}/{}", trial.name, contender.name());
                let chosen = only.is_empty() || only.iter().any(|text| name.contains(text));
                chosen && !contender.pairings(lustre.is_some()).is_empty()
            });
        }
        trials.retain(|trial| !trial.contenders.is_empty());
        trials.sort_by_key(|trial| trial.ground);
        ensure!(
            !trials.is_empty(),
            "no trial's name contains any of {only:?}"
        );
        Ok(Self {
            lustre,
            trials,
            profile,
        })
    }

    /// What must be built: the yardstick comes with the Rust driver.
    pub fn setups(&self) -> impl Iterator<Item = Setup> + '_ {
        let hooks = self.trials.iter().map(|trial| trial.hooks);
        hooks.chain([false]).map(|hooks| Setup {
            pairing: yardstick::pairing(self.lustre.is_some()),
            hooks,
            scripted: false,
            router: None,
        })
    }

    fn take_turn(&self, bed: &Bed, trial: &Trial, turn: &Turn<'_>) -> Result<Vec<Figure>> {
        let mut figures = Vec::new();
        let is_routed = trial.ground == Ground::Routed;
        let pairings = match turn.contender {
            Contender::Mixed if is_routed => vec![Pairing::BASELINE],
            contender => contender.pairings(self.lustre.is_some()),
        };
        for pairing in pairings {
            let setup = Setup {
                pairing,
                hooks: trial.hooks,
                scripted: false,
                router: is_routed.then_some(turn.contender.driver()),
            };
            let more = setup.run(bed, &turn.name, |a, b| (trial.body)(a, b, turn))?;
            Figure::join(&mut figures, more);
        }
        Ok(figures)
    }

    /// Each contender's turn at each trial, in order, and which time it is of that.
    fn turns(&self, times: u32) -> impl Iterator<Item = (&Trial, Contender, u32)> {
        let groups = self.trials.chunk_by(|x, y| x.ground == y.ground);
        let passes = groups.flat_map(move |group| (1..=times).map(move |time| (group, time)));
        passes.flat_map(move |(group, time)| {
            let due = group.iter().filter(move |it| !it.once || time == times);
            due.flat_map(move |trial| trial.contenders.iter().map(move |&it| (trial, it, time)))
        })
    }

    pub fn run(&self, machine: &Spec, times: u32, logs: &Path) -> Result<()> {
        let (mut table, mut last) = (Table::default(), None);
        let result = self.turns(times).try_for_each(|(trial, contender, time)| {
            // LNet remembers a router's state past a net's deletion.
            let fits = |&(ground, _): &_| ground == trial.ground && ground != Ground::Routed;
            let bed = match last.take().filter(fits) {
                Some((_, bed)) => bed,
                None => trial.ground.boot(machine, logs)?,
            };
            let turn = Turn {
                name: format!("{}/{}", trial.name, contender.name()),
                contender,
                profiles: (self.profile && time == times).then_some(logs),
            };
            let figures = self.take_turn(&bed, trial, &turn);
            let figures = figures.with_context(|| turn.name.clone())?;
            let said = Vec::from_iter(figures.iter().map(Figure::to_string));
            eprintln!("{time}/{times} {}: {}", turn.name, said.join("; "));
            table.add(&trial.name, contender, figures);
            last = Some((trial.ground, bed));
            Ok(())
        });
        print!("{table}");
        result
    }
}

/// Leaves the guests idle, for what they do in the background to end.
fn settle(seconds: u64) {
    std::thread::sleep(std::time::Duration::from_secs(seconds));
}

/// The KiB that a node's kernel holds.
fn used(node: &Node<'_>) -> Result<f64> {
    Ok(Memory::measure(node.guest)?.used as f64)
}
