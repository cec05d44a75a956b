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

impl Guest {
    /// Fails if a checker is missing, and keeps kmemleak from scanning in the middle of a scenario.
    pub fn start_checkers(&self) -> Result<()> {
        if self.spec.debug {
            self.run(&format!(
                "dmesg | grep -q 'KernelAddressSanitizer initialized'; echo scan=off >{KMEMLEAK}"
            ))?;
        }
        if self.spec.kcsan {
            self.run(&format!("echo on >{KCSAN}"))?;
        }
        Ok(())
    }

    /// What an [`audit`] of it is about, if anything.
    pub fn audit_subject(&self) -> Option<&'static str> {
        (self.spec.debug.then_some("leaks")).or(self.spec.kcsan.then_some("races"))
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
    for guest in guests.iter().filter(|guest| guest.spec.kcsan) {
        guest.audit_races()?;
    }
    guests.retain(|guest| guest.spec.debug);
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
