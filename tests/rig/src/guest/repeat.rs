// SPDX-License-Identifier: GPL-2.0

//! A command that a guest runs over and over, whether or not it succeeds.

use super::{Guest, Job};
use anyhow::Result;

#[must_use]
pub struct Repetition<'a> {
    job: Job<'a>,
    /// It goes on while this file exists.
    flag: String,
}

impl Guest {
    pub fn repeat(&self, command: &str) -> Result<Repetition<'_>> {
        let flag = format!("/run/repeat{}", self.next_serial());
        self.run(&format!(": >{flag}"))?;
        let job = self.spawn(&format!(
            "runs=0
            while [ -e {flag} ]; do {{ {command}; }} >/dev/null 2>&1 || true; runs=$((runs + 1)); done
            echo $runs"
        ))?;
        Ok(Repetition { job, flag })
    }
}

impl Repetition<'_> {
    /// Lets the present run end, and returns how many there were.
    pub fn stop(self) -> Result<u64> {
        self.job.guest.run(&format!("rm {}", self.flag))?;
        Ok(self.job.finish()?.trim().parse()?)
    }
}
