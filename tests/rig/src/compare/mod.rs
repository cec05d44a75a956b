// SPDX-License-Identifier: GPL-2.0

//! The same faults with each driver, side by side. See `Documentation/performance.md`.

mod faults;
mod load;
mod ping;
mod steps;
mod table;
mod trial;

use crate::bed::{self, Bed};
use crate::guest::{show_blocked_tasks, Spec};
use crate::machines::Machines;
use crate::pairing::{Driver, Pairing};
use crate::setup::Setup;
use anyhow::{ensure, Error, Result};
use faults::{Fault, Kind, FAULTS};
pub use ping::Pings;
use std::path::Path;
use std::time::Instant;
use table::{Outcome, Row, Verdict};

/// The Rust driver on a, then the C driver.
pub const SETUPS: [Setup; 2] = [setup(Pairing::RUST_C), setup(Pairing::BASELINE)];

/// A fault that looks worse gets so many times the runs, and all of them count. With either driver,
/// some figures depend on what is under way at the moment of the fault.
const DOUBT_FACTOR: u32 = 5;

const fn setup(pairing: Pairing) -> Setup {
    Setup {
        pairing,
        hooks: false,
        scripted: false,
        router: None,
    }
}

/// The faults whose names contain any of `only`.
pub fn select(only: &[String]) -> Result<Vec<&'static Fault>> {
    for text in only {
        let names: Vec<_> = FAULTS.iter().map(|fault| fault.name).collect();
        ensure!(
            names.iter().any(|name| name.contains(text)),
            "no fault's name contains {text:?}; there are {}",
            names.join(", ")
        );
    }
    let wanted = |fault: &&Fault| only.is_empty() || only.iter().any(|it| fault.name.contains(it));
    Ok(FAULTS.iter().filter(wanted).collect())
}

/// Prints the table, and fails if the Rust driver is worse in any row.
pub fn run(faults: &[&'static Fault], machines: &Machines, times: u32, logs: &Path) -> Result<()> {
    let mut guests = Guests {
        machines,
        logs,
        boots: 0,
        spare: None,
    };
    let mut rows = Vec::new();
    for &fault in faults {
        let mut row = Row {
            fault,
            runs: Default::default(),
        };
        for round in 0..times * DOUBT_FACTOR {
            if round == times && !row.is_in_doubt() {
                break;
            }
            for (runs, setup) in row.runs.iter_mut().zip(SETUPS) {
                runs.0.push(guests.run(fault, setup)?);
            }
        }
        rows.push(row);
    }

    table::print(&rows);
    let is_worse = |row: &&Row| matches!(row.verdict(), Verdict::Worse(_));
    let worse: Vec<_> = (rows.iter().filter(is_worse).map(|row| row.fault.name)).collect();
    ensure!(
        worse.is_empty(),
        "the Rust driver is worse in {}",
        worse.join(", ")
    );
    Ok(())
}

/// One pair at a time, which serves for as long as it is sound.
struct Guests<'a> {
    machines: &'a Machines,
    logs: &'a Path,
    boots: u32,
    spare: Option<(Vec<Spec>, Bed)>,
}

impl Guests<'_> {
    /// Fails only if the guests do not boot.
    fn run(&mut self, fault: &Fault, mut setup: Setup) -> Result<Outcome> {
        let driver = setup.pairing.drivers[0];
        setup.router = fault.router.map(|_| driver);
        let start = Instant::now();
        let mut specs = self.machines.specs(setup, fault.topology(), None, None)?;
        if matches!(fault.kind, Kind::Spinner(_)) {
            specs[0].cpus = 2;
        }
        let bed = match self.spare.take().filter(|(old, _)| *old == specs) {
            Some((_, bed)) => bed,
            None => {
                self.boots += 1;
                bed::boot(&specs, &self.logs.join(self.boots.to_string()))?
            }
        };

        let title = format!("{} with the {driver:?} driver", fault.name);
        let mut figures = None;
        let reusable = setup.run_without_teardown(&bed, &title, |a, b| {
            let resumed = figures.insert(trial::run(fault, a, b)?).seconds.is_finite();
            Ok(resumed && trial::clean_up(fault, a, b)?)
        });
        let failure = reusable.as_ref().err().map(|error| blame(error, &bed));
        let outcome = match (figures, failure) {
            // Only the Rust driver answers for what follows the measurement.
            (_, Some(broke @ Outcome::Broke(_))) if driver == Driver::Rust => broke,
            (Some(figures), _) => Outcome::Measured(figures),
            (None, failure) => failure.expect("a run without figures has failed"),
        };
        eprintln!(
            "{title}: {outcome} (guests {}, {:.0?})",
            self.boots,
            start.elapsed()
        );
        if matches!(reusable, Ok(true)) {
            self.spare = Some((specs, bed));
        }
        Ok(outcome)
    }
}

/// Decides whose failure it is. A guest's errors begin with its name.
fn blame(error: &Error, bed: &Bed) -> Outcome {
    let [a, b] = &bed.ends;
    let cause = |error: &Error| {
        let cause = error.root_cause().to_string();
        cause.lines().next().unwrap_or_default().to_owned()
    };
    let of_b = match error.to_string().starts_with("b: ") {
        true => Some(cause(error)),
        false => b.log().err().as_ref().map(cause),
    };
    let outcome = match of_b {
        Some(why) if why.contains("is corrupted") => Outcome::Broke(why),
        Some(why) => match a.log() {
            Ok(_) => Outcome::PeerBroke(why),
            Err(error) => Outcome::Broke(cause(&error)),
        },
        None => Outcome::Broke(cause(error)),
    };
    show_blocked_tasks(bed.guests());
    outcome
}
