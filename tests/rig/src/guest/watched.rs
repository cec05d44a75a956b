// SPDX-License-Identifier: GPL-2.0

//! A command in the background, which can be asked whether it has ended.

use super::{Guest, Job};
use anyhow::Result;

pub struct Watched<'a> {
    guest: &'a Guest,
    job: Job<'a>,
}

impl<'a> Watched<'a> {
    /// A guest has one at a time.
    pub fn start(guest: &'a Guest, command: &str) -> Result<Self> {
        guest.run("rm -f /run/watched.end; : >/run/watched")?;
        let job = guest.spawn(&format!(
            "trap 'cat /run/watched; : >/run/watched.end' EXIT; {{ {command}\n}} >>/run/watched"
        ))?;
        Ok(Self { guest, job })
    }

    pub fn has_ended(&self) -> Result<bool> {
        Ok(self.guest.try_run("[ -e /run/watched.end ]")?.success)
    }

    /// Waits for its first line, which is empty if it ends without one.
    pub fn first_line(&self) -> Result<String> {
        self.line(1)
    }

    /// The same for any line.
    pub fn line(&self, number: u32) -> Result<String> {
        let command = format!("usleep 100000; sed -n {number}p /run/watched");
        loop {
            let ended = self.has_ended()?;
            let line = self.guest.run(&command)?;
            if ended || line.ends_with('\n') {
                return Ok(line.trim().to_owned());
            }
        }
    }

    pub fn finish(self) -> Result<String> {
        self.job.finish()
    }
}
