// SPDX-License-Identifier: GPL-2.0

//! The checkers of the debug kernels. KASAN, KCSAN and lockdep report on the console, but kmemleak
//! must be asked.

use super::Guest;
use anyhow::{ensure, Result};
use std::fs::File;
use std::io::Write;
use std::thread::sleep;
use std::time::Duration;

const KCSAN: &str = "/sys/kernel/debug/kcsan";
const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";
/// kmemleak overlooks objects that are younger than 5 seconds.
const LEAK_AGE: Duration = Duration::from_secs(6);

/// Each has the name of its kernel.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Checkers {
    /// KASAN, lockdep and kmemleak
    Debug,
    /// KCSAN
    Kcsan,
}

impl Checkers {
    /// What an [`audit`] is about.
    pub fn subject(self) -> &'static str {
        match self {
            Self::Debug => "leaks",
            Self::Kcsan => "races",
        }
    }
}

impl Guest {
    pub fn has(&self, checkers: Checkers) -> bool {
        self.spec.checkers == Some(checkers)
    }

    /// Fails if a checker is missing, and keeps kmemleak from scanning in the middle of a scenario.
    pub fn start_checkers(&self) -> Result<()> {
        if self.has(Checkers::Debug) {
            self.run(&format!(
                "dmesg | grep -q 'KernelAddressSanitizer initialized'; echo scan=off >{KMEMLEAK}"
            ))?;
        }
        if self.has(Checkers::Kcsan) {
            self.run(&format!("echo on >{KCSAN}"))?;
        }
        Ok(())
    }

    /// Fails unless KCSAN has been watching, and shows the reports that have been let pass.
    fn audit_races(&self) -> Result<()> {
        self.run(&format!(
            "grep -qx 'enabled: 1' {KCSAN}; grep -q '^setup_watchpoints: [1-9]' {KCSAN}"
        ))?;
        self.log()?;
        let console = self.console.borrow();
        let races = console.foreign_races();
        let list = self.console_path.with_file_name("../foreign-races.log");
        let mut file = File::options().create(true).append(true).open(&list)?;
        races.iter().try_for_each(|race| writeln!(file, "{race}"))?;
        println!(
            "         {}: {} races outside the driver, added to {}",
            self.name,
            races.len(),
            list.canonicalize()?.display()
        );
        Ok(())
    }
}

/// Fails if memory has leaked since the guests booted, or a checker has given up.
pub fn audit<'a>(guests: impl IntoIterator<Item = &'a Guest>) -> Result<()> {
    let mut guests = Vec::from_iter(guests);
    for guest in guests.iter().filter(|guest| guest.has(Checkers::Kcsan)) {
        guest.audit_races()?;
    }
    guests.retain(|guest| guest.has(Checkers::Debug));
    if !guests.is_empty() {
        sleep(LEAK_AGE);
    }
    // An object counts once two scans have found it unchanged.
    let scan = format!("echo scan >{KMEMLEAK}; echo scan >{KMEMLEAK}; cat {KMEMLEAK}");
    let jobs = guests.iter().map(|guest| guest.spawn(&scan));
    for (job, guest) in jobs.collect::<Result<Vec<_>>>()?.into_iter().zip(&guests) {
        let leaks = job.finish()?;
        ensure!(leaks.is_empty(), "{}: kmemleak found\n{leaks}", guest.name);
        guest.run("grep -q 'debug_locks: *1' /proc/lockdep_stats")?;
    }
    Ok(())
}
