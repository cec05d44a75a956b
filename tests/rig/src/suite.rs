// SPDX-License-Identifier: GPL-2.0

//! Chooses scenarios, shares them among pairs of guests, and counts the results.
//!
//! libtest-mimic needs every test before it starts. The audits of guests are tests too, and which
//! of them there are depends on the scenarios that each pair of guests has happened to run.

use crate::bed::{self, Bed};
use crate::filesystem;
use crate::guest::{self, Guest, Spec};
use crate::host::Lustre;
use crate::machines::Machines;
use crate::pairing::{Driver, Lnet, Pairing};
use crate::scenarios::{self, Need, Scenario, Skipped};
use crate::setup::Setup;
use anyhow::{ensure, Context, Result};
use std::fmt::Write;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

/// A scenario in one pairing.
#[derive(Clone)]
pub struct Case {
    pub name: String,
    pub setup: Setup,
    scenario: &'static Scenario,
    pub reason_to_skip: Option<&'static str>,
}

/// What a run has been given.
#[derive(Default)]
pub struct Supplies<'a> {
    pub kernel: Option<&'a Path>,
    pub lustre: Option<&'a Path>,
    /// That of the C driver's guests, if they have another.
    pub c_lustre: Option<&'a Path>,
    /// The lengthy scenarios are wanted.
    pub long: bool,
    /// The strict adapter can be built for the kernel.
    pub strict: bool,
    /// It is to run every scenario, and not just its own.
    pub all_on_adapters: bool,
    /// Every scenario that can is to have the test hooks.
    pub hooks: bool,
    /// The kernel has KASAN or KCSAN.
    pub checkers: bool,
    /// Only the scenarios that ask for several CPUs are wanted.
    pub parallel: bool,
}

impl Supplies<'_> {
    fn reason_to_skip(&self, scenario: &Scenario, pairing: Pairing) -> Option<&'static str> {
        const RXE_NAMESPACES: &str = "drivers/infiniband/sw/rxe/rxe_ns.o";

        if scenario.lengthy && !self.long {
            return Some("is lengthy, and LONG is not set");
        }
        if pairing.lnet == Lnet::Real && self.lustre.is_none() {
            return Some("needs Lustre's LNet, and LUSTRE is not set");
        }
        if pairing.adapter.is_some() && !self.strict {
            return Some("needs the strict adapter, which takes Debian's 6.12 or KERNEL=strict");
        }
        let has_c = pairing.drivers.contains(&Driver::C);
        let differ = self.c_lustre.is_some() && has_c;
        let on_b = self.c_lustre.filter(|_| pairing.drivers[1] == Driver::C);
        match scenario.need? {
            // Against itself it runs, to show that.
            Need::LaterCDriver(reason)
                if has_c
                    && !pairing.is_baseline()
                    && Lustre::release(self.c_lustre.or(self.lustre)?)? < Lustre::V2_16 =>
            {
                Some(reason)
            }
            Need::FastKernel if self.checkers => {
                Some("has thresholds in real seconds, which a kernel with checkers exceeds")
            }
            Need::OneLustre if differ => {
                Some("needs the same Lustre on both nodes, and C_LUSTRE is set")
            }
            Need::FileSystem if !filesystem::has_server(on_b.or(self.lustre)?) => {
                Some("needs a file system, and the Lustre of guest b has no server modules")
            }
            Need::RxeInNamespaces if !self.kernel?.join(RXE_NAMESPACES).exists() => {
                Some("needs an rxe that works in a network namespace, as with LINUX=7.2")
            }
            _ => None,
        }
    }
}

/// The cases whose names contain any of `only`, or all of them if it is empty.
pub fn select(only: &[String], pairings: &[Pairing], supplies: &Supplies<'_>) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for &pairing in pairings {
        for scenario in scenarios::of(pairing, supplies.all_on_adapters) {
            cases.push(Case {
                name: format!("{pairing}/{}", scenario.name),
                setup: Setup {
                    pairing,
                    hooks: scenario.hooks || supplies.hooks && !scenario.production,
                    scripted: scenario.is_scripted(),
                    router: scenario.router,
                },
                scenario,
                reason_to_skip: supplies.reason_to_skip(scenario, pairing),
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
    cases.retain(|case| !supplies.parallel || case.scenario.is_parallel());
    cases.retain(|case| only.is_empty() || only.iter().any(|text| case.name.contains(text)));
    Ok(cases)
}

/// The cases `times` over. Each round has names of its own, under which its failures keep their logs.
pub fn repeat(cases: Vec<Case>, times: u32) -> Vec<Case> {
    let rounds = (2..=times).flat_map(|round| {
        cases.iter().map(move |case| Case {
            name: format!("{}.{round}", case.name),
            ..case.clone()
        })
    });
    cases.iter().cloned().chain(rounds).collect()
}

/// Runs the cases on `jobs` pairs of guests, and returns whether none failed.
///
/// The file `passed` names the cases that need not run again, and gets those that pass now.
pub fn run(
    cases: &[Case],
    machines: &Machines,
    jobs: usize,
    logs: &Path,
    passed: Option<&Path>,
) -> Result<bool> {
    let open = |path| {
        File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(path)
    };
    let record = passed.map(open).transpose()?;
    let earlier = record
        .as_ref()
        .map(io::read_to_string)
        .transpose()?
        .unwrap_or_default();

    let (mut queue, next, tally) = (Vec::new(), AtomicUsize::new(0), Tally::default());
    for case in cases {
        if let Some(reason) = case.reason_to_skip {
            tally.skipped.fetch_add(1, Relaxed);
            println!("skipped  {}: {reason}", case.name);
        } else if earlier.lines().any(|name| name == case.name) {
            tally.passed.fetch_add(1, Relaxed);
            println!("ok       {} (in an earlier attempt)", case.name);
        } else {
            queue.push(case);
        }
    }

    let work = |job| {
        let mut worker = Worker {
            machines,
            logs,
            job,
            guests: None,
            history: Vec::new(),
            record: record.as_ref(),
            tally: &tally,
        };
        while let Some(case) = queue.get(next.fetch_add(1, Relaxed)) {
            worker.run(case);
        }
        worker.dismiss();
    };
    thread::scope(|scope| {
        for job in 0..jobs {
            scope.spawn(move || work(job));
        }
    });

    let (passed, failed) = (tally.passed.into_inner(), tally.failed.into_inner());
    let skipped = tally.skipped.into_inner();
    println!("{passed} passed, {failed} failed, {skipped} skipped");
    Ok(failed == 0)
}

#[derive(Default)]
struct Tally {
    passed: AtomicUsize,
    failed: AtomicUsize,
    skipped: AtomicUsize,
}

/// Owns a pair of guests, which it keeps until a case fails or needs other guests.
struct Worker<'a> {
    machines: &'a Machines,
    logs: &'a Path,
    job: usize,
    guests: Option<Bed>,
    /// The cases that have passed on those guests.
    history: Vec<String>,
    record: Option<&'a File>,
    tally: &'a Tally,
}

impl Worker<'_> {
    fn run(&mut self, case: &Case) {
        let Scenario {
            topology,
            cpus,
            need,
            ..
        } = *case.scenario;
        let specs = self.machines.specs(case.setup, topology, cpus, need);
        // LNet remembers remote peers, and how low a router's pools have been, past a net's deletion.
        let suits = |bed: &Bed, specs: &[Spec]| {
            bed.router.is_none() && bed.ends.iter().map(|guest| &guest.spec).eq(specs)
        };
        if !matches!((&self.guests, &specs), (Some(bed), Ok(specs)) if suits(bed, specs)) {
            self.dismiss();
        }
        self.test(&case.name, |guests, logs| {
            let guests = match guests {
                Some(guests) => guests,
                none => none.insert(bed::boot(&specs?, logs)?),
            };
            case.setup.run(guests, &case.name, case.scenario.body)
        });
        // Only a case that passes leaves its guests.
        if self.guests.is_some() {
            self.history.push(case.name.clone());
        }
    }

    /// Lets the guests go. On a kernel with checkers, what those have to say is a test of its own.
    fn dismiss(&mut self) {
        let history = std::mem::take(&mut self.history);
        let subject = self
            .guests
            .as_ref()
            .and_then(|bed| bed.ends[0].spec.checkers)
            .map(guest::Checkers::subject);
        if let (Some(subject), Some(last)) = (subject, history.last()) {
            self.test(&format!("{last}-{subject}"), |guests, _| {
                guest::audit(guests.iter().flat_map(Bed::guests))
                    .with_context(|| format!("after {}", history.join(", ")))
            });
        }
        // After a failure the guests are gone unaudited, and their cases must run again.
        let is_clean = self.guests.take().is_some() || !self.machines.has_checkers();
        if let Some(mut file) = self.record.filter(|_| is_clean) {
            let lines = String::from_iter(history.into_iter().map(|name| name + "\n"));
            let _ = io::Write::write_all(&mut file, lines.as_bytes());
        }
    }

    /// Runs `body` with the guests and the directory of their logs, and reports the result.
    fn test(&mut self, name: &str, body: impl FnOnce(&mut Option<Bed>, &Path) -> Result<()>) {
        let live = self.logs.join(format!("guests{}", self.job));
        let start = Instant::now();
        let result = body(&mut self.guests, &live);
        let title = format!("{name} ({:.1}s)", start.elapsed().as_secs_f32());
        let Err(error) = result else {
            self.tally.passed.fetch_add(1, Relaxed);
            return println!("ok       {title}");
        };

        let guests = self.guests.take();
        if let Some(reason) = error.downcast_ref::<Skipped>() {
            self.tally.skipped.fetch_add(1, Relaxed);
            return println!("skipped  {name}: {reason}");
        }
        self.tally.failed.fetch_add(1, Relaxed);
        let mut details = format!("{error:#}").trim_end().to_owned();
        details.extend(guests.iter().flat_map(Bed::guests).map(Guest::describe));
        drop(guests);
        let kept = bed::dated(&self.logs.join(name));
        let _ = match fs::create_dir_all(&kept).and_then(|()| fs::rename(&live, &kept)) {
            Ok(()) => write!(details, "\nconsole logs: {}", kept.display()),
            Err(error) => write!(details, "\nthe console logs could not be kept: {error}"),
        };
        println!("FAILED   {title}\n    {}", details.replace('\n', "\n    "));
    }
}
