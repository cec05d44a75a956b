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

    /// The functions on the stack at each of these events during `action`, innermost first.
    pub fn stacks_at(
        &self,
        event: &str,
        action: impl FnOnce() -> Result<()>,
    ) -> Result<Vec<Vec<String>>> {
        let trigger = format!("{TRACING}/events/{event}/trigger");
        self.start_trace(&[])?;
        self.run(&format!("echo stacktrace >>{trigger}"))?;
        action()?;
        self.run(&format!("echo '!stacktrace' >>{trigger}"))?;
        let frames = |stack: &str| {
            let names = stack.lines().filter_map(|line| line.strip_prefix(" => "));
            names
                .map(|name| format!("{:#}", rustc_demangle::demangle(name)))
                .collect()
        };
        Ok(self
            .finish_trace()?
            .split("<stack trace>")
            .skip(1)
            .map(frames)
            .collect())
    }

    /// Turns every event off, and gives a line for each that was recorded.
    pub fn finish_trace(&self) -> Result<String> {
        self.run(&format!("cd {TRACING}; : >set_event; sed /^#/d trace"))
    }
}
