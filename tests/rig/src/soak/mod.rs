// SPDX-License-Identifier: GPL-2.0

//! Seeded random faults under verified two-way load. See `Documentation/dev/testing.md`.

mod load;
mod schedule;
mod victim;

use crate::host::counter;
use crate::memory::{Memory, SLAB_TOLERANCE, TOLERANCE};
use crate::node::Node;
use anyhow::{ensure, Context, Result};
use load::STREAMS;
use schedule::{Fault, Kind, Schedule, Step};
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::thread::sleep;
use std::time::{Duration, Instant};
use victim::Victim;

/// A slow host runs for longer, until it has had this many.
const FAULTS_IN_30_MINUTES: u64 = 1000;
const BURSTS_PER_CHECKPOINT: u64 = 10;
const CUTS_PER_REVIVAL: u64 = 10;
/// Slows the queries, which take CPU time from the load.
const POLL: Duration = Duration::from_millis(100);

#[derive(Default)]
struct Tally {
    faults: BTreeMap<Kind, u64>,
    /// Faults before which their guest had verified bytes since its last.
    amid_traffic: u64,
    bursts: u64,
    checkpoints: u64,
    slowest_recovery: Duration,
    rxe_revivals: u64,
}

impl Tally {
    fn total(&self) -> u64 {
        self.faults.values().sum()
    }

    /// A packet must be leaving at the very moment of a cut to cost rxe its connection manager,
    /// unless the interface's going down is enough for that.
    fn allowed_revivals(&self, interface_deafens: bool) -> u64 {
        let count = |kind| self.faults.get(&kind).copied().unwrap_or(0);
        let cuts: u64 = Kind::all(false)
            .filter(|kind| kind.cuts_link())
            .map(count)
            .sum();
        let certain = count(Kind::Interface) * u64::from(interface_deafens);
        certain + 2 + (cuts - certain) / CUTS_PER_REVIVAL
    }
}

struct Soak<'a> {
    victims: [Victim<'a>; 2],
    /// The bytes that each had verified at its last fault.
    verified: [u64; 2],
    tally: Tally,
    interface_deafens: bool,
    /// Lists the steps, with the times of guest a's console.
    journal: File,
    booted: Instant,
}

/// The soak goes on until it has had both.
#[derive(Clone, Copy)]
pub struct Length {
    pub minutes: u64,
    pub faults: u64,
}

impl Length {
    pub fn of(minutes: u32, patience: u32) -> Self {
        let minutes = u64::from(minutes);
        let faults = (FAULTS_IN_30_MINUTES * minutes).div_ceil(30 * u64::from(patience));
        Self { minutes, faults }
    }
}

pub fn run(a: &Node<'_>, b: &Node<'_>, seed: u64, length: Length) -> Result<()> {
    let (mut soak, strict) = (Soak::new(a, b)?, a.guest.spec.adapter.is_some());
    soak.start()?;
    for burst in Schedule::warm_up(strict) {
        soak.burst(&burst).context("in the warm-up")?;
    }
    soak.stop()?;
    let before = [Memory::measure(a.guest)?, Memory::measure(b.guest)?];
    println!("Warmed up");

    soak.tally = Tally::default();
    let start = Instant::now();
    let result = soak.endure(Schedule::new(seed, strict), length);
    soak.print_faults(seed, start.elapsed());
    result?;
    soak.print_traffic()?;
    check_memory(a, &before[0])?;
    check_memory(b, &before[1])
}

/// Waits for the node's memory to be back, as RCU, TCP and the workqueues free theirs late.
fn check_memory(node: &Node<'_>, start: &Memory) -> Result<()> {
    let guest = node.guest;
    let deadline = Instant::now() + 2 * guest.limit();
    let mut end = Memory::measure(guest)?;
    while !end.is_back_at(start) && Instant::now() < deadline {
        sleep(Duration::from_secs(2));
        end = Memory::measure(guest)?;
    }
    let (name, growth) = (guest.name, end.growth(start));
    println!("Memory of {name}: {start} at the start, {end} at the end\n  {growth}");
    println!("  {}", end.changes(start));
    ensure!(
        end.is_back_at(start),
        "{name}: memory grew by more than {TOLERANCE} KiB, or slab objects by more than \
         {SLAB_TOLERANCE}"
    );
    Ok(())
}

impl<'a> Soak<'a> {
    fn new(a: &'a Node<'a>, b: &'a Node<'a>) -> Result<Self> {
        let uptime = a.guest.run("cut -d ' ' -f 1 /proc/uptime")?;
        Ok(Self {
            booted: Instant::now() - Duration::from_secs_f64(uptime.trim().parse()?),
            interface_deafens: a.guest.loses_gsi_with_interface()?,
            victims: [Victim::new(a, b)?, Victim::new(b, a)?],
            verified: [0; 2],
            tally: Tally::default(),
            journal: File::create(a.guest.console_path.with_file_name("faults.log"))?,
        })
    }

    fn note(&mut self, text: &str) -> Result<()> {
        let time = self.booted.elapsed().as_secs_f64();
        Ok(writeln!(self.journal, "[{time:9.3}] {text}")?)
    }

    fn start(&mut self) -> Result<()> {
        self.victims.iter_mut().try_for_each(Victim::start)?;
        self.checkpoint()
    }

    fn stop(&mut self) -> Result<()> {
        self.checkpoint()?;
        self.victims.iter_mut().try_for_each(Victim::stop)
    }

    fn endure(&mut self, mut schedule: Schedule, length: Length) -> Result<()> {
        self.start()?;
        let (start, mut minute) = (Instant::now(), 0);
        while minute < length.minutes || self.tally.total() < length.faults {
            self.burst(&schedule.burst())?;
            if self.tally.bursts.is_multiple_of(BURSTS_PER_CHECKPOINT) {
                self.checkpoint()?;
            }
            let now = start.elapsed().as_secs() / 60;
            if now > minute {
                minute = now;
                println!(
                    "{minute:3} min: {} faults, {} transfers and {} MiB verified",
                    self.tally.total(),
                    self.sum("transfers_done")?,
                    self.sum("bytes_verified")? >> 20
                );
            }
        }
        self.stop()
    }

    /// Takes the steps, and waits until both guests verify bytes again.
    fn burst(&mut self, steps: &[Step]) -> Result<()> {
        for &step in steps {
            match step {
                Step::Strike(fault) => self.strike(fault).with_context(|| fault.to_string())?,
                Step::Mend(fault) => {
                    let what = format!("mend {fault}");
                    self.note(&what)?;
                    self.victims[fault.guest].mend(fault.kind).context(what)?;
                }
                Step::Pause(time) => sleep(time),
            }
        }
        self.tally.bursts += 1;
        self.wait_for_growth("both guests verified bytes", |victim| {
            Ok(vec![counter(&victim.counters()?, "bytes_verified")?])
        })
    }

    fn strike(&mut self, fault: Fault) -> Result<()> {
        let verified = counter(&self.victims[fault.guest].counters()?, "bytes_verified")?;
        let flowed = verified > std::mem::replace(&mut self.verified[fault.guest], verified);
        self.note(&fault.to_string())?;
        if self.victims[fault.guest].strike(fault)? {
            *self.tally.faults.entry(fault.kind).or_default() += 1;
            self.tally.amid_traffic += u64::from(flowed);
        }
        Ok(())
    }

    /// Waits until every stream has succeeded in both directions.
    fn checkpoint(&mut self) -> Result<()> {
        let what = format!("each of these succeeded: {STREAMS:?}");
        self.wait_for_growth(&what, Victim::successes)?;
        self.tally.checkpoints += 1;
        self.note("checkpoint")
    }

    /// Waits until each of the `counts` has grown on both guests.
    fn wait_for_growth(
        &mut self,
        what: &str,
        counts: impl Fn(&Victim<'a>) -> Result<Vec<u64>>,
    ) -> Result<()> {
        let read = |[a, b]: &[Victim<'a>; 2]| anyhow::Ok([counts(a)?, counts(b)?].concat());
        let (start, before) = (Instant::now(), read(&self.victims)?);
        let limit = self.victims[0].node.guest.limit();
        for poll in 0.. {
            if poll % 8 == 0 {
                self.revive_rxe()?;
            }
            sleep(POLL);
            let now = read(&self.victims)?;
            if now.iter().zip(&before).all(|(now, before)| now > before) {
                break;
            }
            ensure!(
                start.elapsed() < limit,
                "gave up waiting until {what}: a's and b's counts went from {before:?} to {now:?}"
            );
        }
        self.tally.slowest_recovery = self.tally.slowest_recovery.max(start.elapsed());
        self.note(&format!("flowing after {:.1?}", start.elapsed()))
    }

    fn revive_rxe(&mut self) -> Result<()> {
        for index in 0..self.victims.len() {
            if self.victims[index].revive_rxe()? {
                self.tally.rxe_revivals += 1;
                let name = self.victims[index].node.guest.name;
                self.note(&format!("rxe was deaf on {name}, and has been added again"))?;
                let allowed = self.tally.allowed_revivals(self.interface_deafens);
                ensure!(
                    self.tally.rxe_revivals <= allowed,
                    "rxe went deaf more than {allowed} times"
                );
            }
        }
        Ok(())
    }

    fn sum(&self, key: &str) -> Result<u64> {
        let count = |victim: &Victim<'_>| counter(&victim.counters()?, key);
        self.victims.iter().map(count).sum()
    }

    fn print_faults(&self, seed: u64, time: Duration) {
        let (tally, [a, b]) = (&self.tally, &self.victims);
        println!(
            "\nSeed {seed}: {} faults in {} s, {} of them amid traffic",
            tally.total(),
            time.as_secs(),
            tally.amid_traffic
        );
        for kind in Kind::all(a.node.guest.spec.adapter.is_some()) {
            let count = tally.faults.get(&kind).unwrap_or(&0);
            println!("{count:7} {}", kind.name());
        }
        println!(
            "Recoveries: {} after bursts and {} at checkpoints, the slowest in {:.1?}",
            tally.bursts, tally.checkpoints, tally.slowest_recovery
        );
        println!(
            "Slowest net deletion: {:.1?}; slowest device removal: {:.1?}",
            a.slowest_deletion.max(b.slowest_deletion),
            a.slowest_removal.max(b.slowest_removal)
        );
        println!(
            "rxe devices added again for a deaf connection manager: {} of at most {}",
            tally.rxe_revivals,
            tally.allowed_revivals(self.interface_deafens)
        );
    }

    fn print_traffic(&self) -> Result<()> {
        println!(
            "Messages: {} sent, {} received, {} failed, {} finalized twice or never",
            self.sum("messages_sent")?,
            self.sum("messages_received")?,
            self.sum("messages_failed")?,
            self.sum("violations")?
        );
        println!(
            "Verified: {} transfers and {} bytes; {} wrong bytes",
            self.sum("transfers_done")?,
            self.sum("bytes_verified")?,
            self.sum("wrong_bytes")?
        );
        Ok(())
    }
}
