// SPDX-License-Identifier: GPL-2.0

//! The instruments: `tests/kmod/yardstick` in a guest, and the tally outside it.

use super::cost::{Cost, Count, Counts, VERBS};
use super::profile::Profile;
use super::tally::Tally;
use super::Turn;
use crate::guest::Guest;
use crate::host::{counter, parse_counters, Workload};
use crate::node::Node;
use crate::pairing::Pairing;
use anyhow::{Context, Result};
use std::time::Instant;

const DIRECTORY: &str = "/sys/kernel/debug/yardstick";

/// The Rust driver on both guests. Its build has the module.
pub fn pairing(has_lustre: bool) -> Pairing {
    if has_lustre {
        Pairing::RUST_RUST
    } else {
        Pairing::MINILNET
    }
}

fn with_module<T>(guests: &[&Guest], body: impl FnOnce() -> Result<T>) -> Result<T> {
    for guest in guests {
        let build = pairing(guest.spec.lustre.is_some()).build(false);
        let build = guest.spec.modules.join(build.context("no build")?);
        guest.insmod(&build.join("yardstick.ko"), "")?;
    }
    let result = body()?;
    for guest in guests {
        guest.run("rmmod yardstick")?;
    }
    Ok(result)
}

/// No two of the next `pages` that the kernel allocates are adjacent. It loses as many for good.
pub fn scatter(guest: &Guest, pages: u32) -> Result<()> {
    let command = format!("echo {pages} >{DIRECTORY}/scatter");
    with_module(&[guest], || guest.run(&command).map(drop))
}

/// A line of the form `function [module]` for each address.
fn names(guest: &Guest, addresses: &[u64]) -> Result<String> {
    let addresses = String::from_iter(addresses.iter().map(|address| format!(" {address:#x}")));
    guest.run(&format!(
        "for address in 0{addresses}; do echo $address; done >{DIRECTORY}/ask
        cat {DIRECTORY}/names"
    ))
}

pub struct Yardstick<'a> {
    guests: Vec<(&'a Guest, Tally)>,
    turn: &'a Turn<'a>,
    epoch: Instant,
}

impl<'a> Yardstick<'a> {
    /// Measures those of `nodes` that run the contender's driver, which must stay loaded.
    pub fn with<T>(
        nodes: &[&Node<'a>],
        turn: &'a Turn<'a>,
        body: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let measured = (nodes.iter()).filter(|node| node.driver == turn.contender.driver());
        let guests = Vec::from_iter(measured.map(|node| node.guest));
        with_module(&guests, || {
            let guests = guests.iter().map(|&guest| Ok((guest, Tally::open(guest)?)));
            body(&Self {
                guests: guests.collect::<Result<_>>()?,
                turn,
                epoch: Instant::now(),
            })
        })
    }

    fn counts(&self, guest: &Guest, tally: &Tally) -> Result<Counts> {
        let totals = tally.totals()?;
        let mut all = vec![
            (Count::Own, totals.own),
            (Count::Caused, totals.caused),
            (Count::Lnet, totals.lnet),
        ];
        if self.turn.profiles.is_some() {
            for block in tally.blocks()? {
                all.push((Count::Charged(block.address), block.charged));
                all.push((Count::CausedBy(block.address), block.caused));
            }
        }
        all.push((Count::Instructions, guest.instructions()?));
        let verbs = parse_counters(&guest.run(&format!("cat {DIRECTORY}/counts"))?);
        for name in VERBS {
            all.push((Count::Verb(name), counter(&verbs, name)?));
        }

        let mut counts = Counts::new();
        for (count, value) in all {
            *counts.entry(count).or_default() += value as f64;
        }
        Ok(counts)
    }

    fn read(&self) -> Result<Cost> {
        let guests = self.guests.iter();
        let guests = guests.map(|(guest, tally)| Ok((guest.name, self.counts(guest, tally)?)));
        Ok(Cost {
            seconds: self.epoch.elapsed().as_secs_f64(),
            guests: guests.collect::<Result<_>>()?,
        })
    }

    pub fn measure(&self, action: impl FnOnce() -> Result<()>) -> Result<Cost> {
        let before = self.read()?;
        action()?;
        Ok(self.read()?.beyond(&before, 1))
    }

    /// The cost of one operation. It compares a long run with a short one, so that starting,
    /// stopping and measuring drop out. `action` takes a number of rounds, of `width` operations.
    /// `operation` tells the profiles of one trial apart.
    pub fn each(
        &self,
        operation: &str,
        rounds: u32,
        width: u32,
        action: impl Fn(u32) -> Result<()>,
    ) -> Result<Cost> {
        const SHORT: u32 = 2;

        action(SHORT)?;
        let short = self.measure(|| action(SHORT))?;
        let long = self.measure(|| action(SHORT + rounds))?;
        let cost = long.beyond(&short, rounds * width);
        self.profile(operation, &cost).map(|()| cost)
    }

    /// Prints and saves the profile of `cost`, if one was asked for.
    pub fn profile(&self, operation: &str, cost: &Cost) -> Result<()> {
        let Some(directory) = self.turn.profiles else {
            return Ok(());
        };
        let mut profile = Profile::default();
        for (guest, _) in &self.guests {
            let sections = guest.run("cd /sys/module/ko2iblnd/sections; grep -H . .*text*")?;
            profile.add(&cost.guests[&guest.name], &sections, |addresses| {
                names(guest, addresses)
            })?;
        }
        let guests = String::from_iter(cost.guests.keys());
        let title = format!("{} {operation} {guests}", self.turn.name);
        let words = title.split(|letter: char| !letter.is_ascii_alphanumeric());
        let name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("-");
        let file = directory.join(name + ".blocks");
        std::fs::write(&file, profile.blocks())?;
        eprint!("Profile in {}\n{}", file.display(), profile.summary());
        Ok(())
    }
}

pub fn connect_floor(a: &Guest, b: &Guest) -> Result<()> {
    b.run(&format!("echo listen {} >{DIRECTORY}/floor", b.address))?;
    a.run(&format!("echo connect {} >{DIRECTORY}/floor", b.address))
        .map(drop)
}

/// Does a workload's messages as bare verbs.
pub fn exercise_floor(a: &Guest, workload: &Workload, rounds: u32) -> Result<()> {
    let ((verb, size), streams) = (workload.work.verb_and_size(), workload.concurrency);
    let command = format!("{verb} {size} {streams} {}", streams * rounds);
    a.run(&format!("echo {command} >{DIRECTORY}/floor"))
        .map(drop)
}
