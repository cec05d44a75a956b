// SPDX-License-Identifier: GPL-2.0

//! Chooses scenarios, shares them among pairs of guests, and counts the results.

use crate::bed::{self, Bed};
use crate::filesystem;
use crate::guest::Spec;
use crate::node::Setup;
use crate::pairing::{Lnet, Pairing};
use crate::scenarios::{self, Scenario};
use anyhow::{ensure, Result};
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

/// A scenario in one pairing.
pub struct Case<'a> {
    pub name: String,
    pub setup: Setup<'a>,
    scenario: &'static Scenario,
    /// The lengthy scenarios are wanted.
    long: bool,
}

impl Case<'_> {
    pub fn reason_to_skip(&self) -> Option<&'static str> {
        if self.scenario.lengthy && !self.long {
            return Some("is lengthy, and LONG is not set");
        }
        match self.setup.lustre {
            None => (self.setup.pairing.lnet == Lnet::Real)
                .then_some("needs Lustre's LNet, and LUSTRE is not set"),
            Some(tree) => (self.scenario.file_system && !filesystem::has_server(tree))
                .then_some("needs a file system, and LUSTRE has no server modules"),
        }
    }
}

/// The cases whose names contain any of `only`, or all of them if it is empty.
pub fn select<'a>(
    only: &[String],
    pairings: &[Pairing],
    lustre: Option<&'a Path>,
    long: bool,
) -> Result<Vec<Case<'a>>> {
    let mut cases = Vec::new();
    for &pairing in pairings {
        for scenario in scenarios::of(pairing) {
            cases.push(Case {
                name: format!("{pairing}/{}", scenario.name),
                setup: Setup {
                    pairing,
                    hooks: scenario.hooks,
                    router: scenario.router,
                    lustre,
                },
                scenario,
                long,
            });
        }
    }
    for text in only {
        let matches = cases.iter().any(|case| case.name.contains(text));
        ensure!(
            matches,
            "no scenario's name contains {text:?}: 'make scenarios' lists them"
        );
    }
    cases.retain(|case| only.is_empty() || only.iter().any(|text| case.name.contains(text)));
    Ok(cases)
}

/// Runs the cases on `jobs` pairs of guests, and returns whether none failed.
pub fn run(cases: &[Case<'_>], machines: &[Spec], jobs: usize, logs: &Path) -> bool {
    let mut queue = Vec::new();
    for case in cases {
        match case.reason_to_skip() {
            Some(reason) => println!("skipped  {}: {reason}", case.name),
            None => queue.push(case),
        }
    }

    let (next, passed) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let work = |job| {
        let mut worker = Worker {
            machines,
            logs,
            job,
            guests: None,
        };
        while let Some(case) = queue.get(next.fetch_add(1, Relaxed)) {
            passed.fetch_add(worker.run(case).into(), Relaxed);
        }
    };
    thread::scope(|scope| {
        for job in 0..jobs {
            scope.spawn(move || work(job));
        }
    });

    let passed = passed.into_inner();
    let (failed, skipped) = (queue.len() - passed, cases.len() - queue.len());
    println!("{passed} passed, {failed} failed, {skipped} skipped");
    failed == 0
}

/// Owns a pair of guests, which it keeps until a case fails or needs other guests.
struct Worker<'a> {
    machines: &'a [Spec],
    logs: &'a Path,
    job: usize,
    guests: Option<Bed>,
}

impl Worker<'_> {
    fn run(&mut self, case: &Case<'_>) -> bool {
        let live = self.logs.join(format!("guests{}", self.job));
        let kept = self.logs.join(&case.name);
        // There are logs to remove only if the case failed last time.
        let _ = fs::remove_dir_all(&kept);

        let start = Instant::now();
        let result = self.attempt(case, &live);
        let title = format!("{} ({:.1}s)", case.name, start.elapsed().as_secs_f32());
        let Err(error) = result else {
            println!("ok       {title}");
            return true;
        };

        self.guests = None;
        let mut details = format!("{error:#}").trim_end().to_owned();
        let _ = match fs::create_dir_all(&kept).and_then(|()| fs::rename(&live, &kept)) {
            Ok(()) => write!(details, "\nconsole logs: {}", kept.display()),
            Err(error) => write!(details, "\nthe console logs could not be kept: {error}"),
        };
        println!("FAILED   {title}\n    {}", details.replace('\n', "\n    "));
        false
    }

    fn attempt(&mut self, case: &Case<'_>, logs: &Path) -> Result<()> {
        let specs = case
            .setup
            .pairing
            .specs(self.machines, case.scenario.topology)?;
        // LNet remembers remote peers, and how low a router's pools have been, past a net's deletion.
        self.guests.take_if(|bed| {
            bed.router.is_some() || bed.ends.iter().map(|guest| &guest.spec).ne(&specs)
        });
        let guests = match &mut self.guests {
            Some(guests) => guests,
            none => none.insert(bed::boot(&specs, logs)?),
        };
        case.setup.run(guests, &case.name, case.scenario.body)
    }
}
