// SPDX-License-Identifier: GPL-2.0

//! The instruments in a guest, which `tests/kmod/yardstick` implements.

use super::Figure;
use crate::guest::Guest;
use crate::host::{counter, parse_counters, Workload};
use crate::node::Node;
use crate::pairing::Pairing;
use anyhow::{Context, Result};
use std::time::Instant;

const DIRECTORY: &str = "/sys/kernel/debug/yardstick";
const VERBS: [&str; 7] = [
    "crossings",
    "requests",
    "registrations",
    "doorbells",
    "completions",
    "interrupts",
    "wakeups",
];

/// The Rust driver on both guests. Its build has the module.
pub fn pairing(has_lustre: bool) -> Pairing {
    if has_lustre {
        Pairing::RUST_RUST
    } else {
        Pairing::MINILNET
    }
}

/// What both guests together have spent.
#[derive(Clone, Copy)]
pub struct Cost {
    pub instructions: f64,
    /// On the host's clock.
    pub seconds: f64,
    verbs: [f64; VERBS.len()],
}

impl Cost {
    /// What each of `operations` took, if that is all that `self` has more than `base`.
    pub fn beyond(self, base: Self, operations: u32) -> Self {
        let each = |more, less| (more - less) / f64::from(operations);
        Self {
            instructions: each(self.instructions, base.instructions),
            seconds: each(self.seconds, base.seconds),
            verbs: std::array::from_fn(|index| each(self.verbs[index], base.verbs[index])),
        }
    }

    /// `target` is for the instructions.
    pub fn figures(self, target: Option<f64>) -> impl Iterator<Item = Figure> {
        let verbs = VERBS.into_iter().zip(self.verbs);
        [
            Figure::new("instructions", self.instructions).aiming_at(target),
            Figure::new("a second", self.seconds.recip()),
        ]
        .into_iter()
        .chain(verbs.map(|(name, count)| Figure::new(name, count)))
    }
}

pub struct Yardstick<'a> {
    guests: [&'a Guest; 2],
    epoch: Instant,
}

impl<'a> Yardstick<'a> {
    /// Has the module loaded in both guests while `body` runs.
    pub fn with<T>(a: &Node<'a>, b: &Node<'a>, body: impl FnOnce(&Self) -> Result<T>) -> Result<T> {
        let build = pairing(!a.has_minilnet())
            .build(false)
            .context("no build")?;
        let (guests, epoch) = ([a.guest, b.guest], Instant::now());
        for guest in guests {
            guest.insmod(&guest.spec.modules.join(build).join("yardstick.ko"), "")?;
        }
        let result = body(&Self { guests, epoch })?;
        for guest in guests {
            guest.run("rmmod yardstick")?;
        }
        Ok(result)
    }

    fn read(&self) -> Result<Cost> {
        let mut cost = Cost {
            instructions: 0.0,
            seconds: self.epoch.elapsed().as_secs_f64(),
            verbs: [0.0; VERBS.len()],
        };
        for guest in self.guests {
            cost.instructions += guest.instructions()? as f64;
            let counts = parse_counters(&guest.run(&format!("cat {DIRECTORY}/counts"))?);
            for (sum, name) in cost.verbs.iter_mut().zip(VERBS) {
                *sum += counter(&counts, name)? as f64;
            }
        }
        Ok(cost)
    }

    pub fn measure(&self, action: impl FnOnce() -> Result<()>) -> Result<Cost> {
        let before = self.read()?;
        action()?;
        Ok(self.read()?.beyond(before, 1))
    }

    /// The cost of one of `operations`. It compares a long run with a short one, so that starting,
    /// stopping and measuring drop out. `action` takes a number of rounds, of `width` operations.
    pub fn each(
        &self,
        rounds: u32,
        width: u32,
        action: impl Fn(u32) -> Result<()>,
    ) -> Result<Cost> {
        const SHORT: u32 = 2;

        action(SHORT)?;
        let short = self.measure(|| action(SHORT))?;
        let long = self.measure(|| action(SHORT + rounds))?;
        Ok(long.beyond(short, rounds * width))
    }

    pub fn connect_floor(&self) -> Result<()> {
        let [a, b] = self.guests;
        b.run(&format!("echo listen {} >{DIRECTORY}/floor", b.address))?;
        a.run(&format!("echo connect {} >{DIRECTORY}/floor", b.address))
            .map(drop)
    }

    /// Does a workload's messages as bare verbs.
    pub fn exercise_floor(&self, workload: &Workload, rounds: u32) -> Result<()> {
        let ((verb, size), streams) = (workload.work.verb_and_size(), workload.concurrency);
        let command = format!("{verb} {size} {streams} {}", streams * rounds);
        self.guests[0]
            .run(&format!("echo {command} >{DIRECTORY}/floor"))
            .map(drop)
    }

    /// The function that was running, in either guest, every `step` instructions of `action`.
    pub fn sample(&self, step: u32, action: impl FnOnce() -> Result<()>) -> Result<String> {
        let set = |step| {
            let command = format!("echo {step} >{DIRECTORY}/step");
            (self.guests.iter()).try_for_each(|guest| guest.run(&command).map(drop))
        };
        set(step)?;
        action()?;
        set(0)?;
        let read = |guest: &&Guest| guest.run(&format!("cat {DIRECTORY}/samples"));
        self.guests.iter().map(read).collect()
    }
}
