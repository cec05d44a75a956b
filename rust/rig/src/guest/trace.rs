// SPDX-License-Identifier: GPL-2.0

//! A guest's tracepoints.

use super::Guest;
use anyhow::Result;

const TRACING: &str = "/sys/kernel/debug/tracing";

impl Guest {
    /// Empties the trace, and turns on these directories below `events`.
    pub fn start_trace(&self, events: &[&str]) -> Result<()> {
        let switches = events
            .iter()
            .map(|event| format!("; echo 1 >events/{event}/enable"));
        let switches = String::from_iter(switches);
        self.run(&format!("cd {TRACING}; : >trace{switches}"))
            .map(drop)
    }

    /// Turns every event off, and gives a line for each that was recorded.
    pub fn finish_trace(&self) -> Result<String> {
        self.run(&format!("cd {TRACING}; : >set_event; sed /^#/d trace"))
    }
}
