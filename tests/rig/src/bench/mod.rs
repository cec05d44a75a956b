// SPDX-License-Identifier: GPL-2.0

//! Measures both drivers in turn. See `Documentation/performance.md`.

mod connecting;
mod files;
mod footprint;
mod profile;
mod scale;
mod table;
mod traffic;
mod yardstick;

use crate::bed;
use crate::filesystem;
use crate::guest::Spec;
use crate::memory::Memory;
use crate::node::Node;
use crate::pairing::Pairing;
use crate::setup::Setup;
use anyhow::{ensure, Context, Result};
use std::path::Path;
use table::{Figure, Table};

/// What runs on the two guests.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Contender {
    C,
    Rust,
    /// The Rust driver with `mr_policy=fmr`.
    Fmr,
    /// The Rust driver on a, and the C driver on b.
    Mixed,
    /// Bare verbs.
    Floor,
}

impl Contender {
    const BOTH: &[Self] = &[Self::C, Self::Rust];

    fn name(self) -> &'static str {
        match self {
            Self::C => "c",
            Self::Rust => "rust",
            Self::Fmr => "fmr",
            Self::Mixed => "mixed",
            Self::Floor => "floor",
        }
    }

    fn pairing(self, has_lustre: bool) -> Option<Pairing> {
        match self {
            Self::C => has_lustre.then_some(Pairing::BASELINE),
            Self::Mixed => has_lustre.then_some(Pairing::RUST_C),
            Self::Rust | Self::Fmr | Self::Floor => Some(yardstick::pairing(has_lustre)),
        }
    }
}

/// It starts with LNet loaded and no driver.
type Body = Box<dyn Fn(&Node<'_>, &Node<'_>, Contender) -> Result<Vec<Figure>>>;

struct Trial {
    name: String,
    contenders: Vec<Contender>,
    /// It needs the Rust driver's test hooks.
    hooks: bool,
    /// It takes too long to repeat.
    once: bool,
    body: Body,
}

impl Trial {
    fn new(
        name: impl Into<String>,
        contenders: &[Contender],
        body: impl Fn(&Node<'_>, &Node<'_>, Contender) -> Result<Vec<Figure>> + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            contenders: contenders.to_vec(),
            hooks: false,
            once: false,
            body: Box::new(body),
        }
    }
}

pub struct Plan<'a> {
    lustre: Option<&'a Path>,
    trials: Vec<Trial>,
}

impl<'a> Plan<'a> {
    /// Chooses each `TRIAL/CONTENDER` that contains any of `only`.
    pub fn new(lustre: Option<&'a Path>, only: &[String], profile: bool) -> Result<Self> {
        let mut trials = traffic::trials(profile);
        trials.extend(connecting::trials());
        trials.extend(footprint::trials());
        if lustre.is_some_and(filesystem::has_server) {
            trials.extend(files::trials());
        }
        trials.extend(scale::trials());
        for trial in &mut trials {
            trial.contenders.retain(|contender| {
                let name = format!("{}/{}", trial.name, contender.name());
                let chosen = only.is_empty() || only.iter().any(|text| name.contains(text));
                chosen && contender.pairing(lustre.is_some()).is_some()
            });
        }
        trials.retain(|trial| !trial.contenders.is_empty());
        ensure!(
            !trials.is_empty(),
            "no trial's name contains any of {only:?}"
        );
        Ok(Self { lustre, trials })
    }

    /// Every trial with each of its contenders.
    fn turns(&self) -> impl Iterator<Item = (&Trial, Contender, Setup)> {
        self.trials.iter().flat_map(move |trial| {
            trial.contenders.iter().filter_map(move |&contender| {
                let setup = Setup {
                    pairing: contender.pairing(self.lustre.is_some())?,
                    hooks: trial.hooks,
                    scripted: false,
                    router: None,
                };
                Some((trial, contender, setup))
            })
        })
    }

    /// What must be built: the yardstick comes with the Rust driver.
    pub fn setups(&self) -> impl Iterator<Item = Setup> + '_ {
        self.turns().map(|(.., setup)| Setup {
            pairing: yardstick::pairing(self.lustre.is_some()),
            ..setup
        })
    }

    pub fn run(&self, machine: &Spec, times: u32, logs: &Path) -> Result<()> {
        let machine = Spec {
            memory: 3072,
            patience: 10,
            ..machine.clone()
        };
        let bed = bed::boot(&[machine.clone(), machine], logs)?;
        let mut table = Table::default();
        for time in 1..=times {
            let turns = self.turns();
            for (trial, contender, setup) in turns.filter(|(it, ..)| !it.once || time == times) {
                let name = format!("{}/{}", trial.name, contender.name());
                let figures = setup.run(&bed, &name, |a, b| (trial.body)(a, b, contender));
                let figures = figures.with_context(|| name.clone())?;
                let said = Vec::from_iter(figures.iter().map(Figure::to_string));
                eprintln!("{time}/{times} {name}: {}", said.join(", "));
                table.add(&trial.name, contender, figures);
            }
        }
        print!("{table}");
        Ok(())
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
