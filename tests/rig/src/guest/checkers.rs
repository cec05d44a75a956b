// SPDX-License-Identifier: GPL-2.0

//! The checkers of the debug kernel. KASAN and lockdep report on the console, but kmemleak must be
//! asked.

use super::Guest;
use anyhow::{ensure, Result};
use std::thread::sleep;
use std::time::Duration;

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
        Ok(())
    }
}

/// Fails if memory has leaked since the guests booted, or a checker has given up.
pub fn audit<'a>(guests: impl IntoIterator<Item = &'a Guest>) -> Result<()> {
    let guests: Vec<_> = guests
        .into_iter()
        .filter(|guest| guest.spec.debug)
        .collect();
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
