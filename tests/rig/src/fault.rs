// SPDX-License-Identifier: GPL-2.0

//! The driver's fault points, which `tests/kmod/hooks/fault.rs` lists.

use crate::guest::Guest;
use crate::node::Node;
use anyhow::{Context, Result};
use std::fs;

pub const FAULTS: &str = "/sys/kernel/debug/ko2iblnd-faults";

/// Whether a loaded driver has their directory, and whether its module names their call.
pub fn traces(node: &Node<'_>) -> Result<[bool; 2]> {
    const SYMBOL: &[u8] = b"ko2iblnd_fault_strikes";

    let directory = node.guest.try_run(&format!("[ -e {FAULTS} ]"))?.success;
    let module = fs::read(&node.module)?;
    let symbol = module.windows(SYMBOL.len()).any(|text| text == SYMBOL);
    Ok([directory, symbol])
}

/// One fault point of a loaded driver with test hooks.
pub struct Fault<'a> {
    guest: &'a Guest,
    name: &'a str,
}

impl<'a> Fault<'a> {
    pub fn new(node: &Node<'a>, name: &'a str) -> Self {
        Self {
            guest: node.guest,
            name,
        }
    }

    /// Clears its count, and has it strike with `value` at every `interval`th chance: so many
    /// `times`, or with -1 until it is disarmed.
    pub fn arm(&self, value: u32, interval: u32, times: i32) -> Result<()> {
        self.start(value, interval, times, 0)
    }

    /// Clears its count, and has it strike once, at its `turn`th chance from now.
    pub fn arm_at(&self, turn: u32) -> Result<()> {
        self.start(0, 1, 1, turn.saturating_sub(1))
    }

    fn start(&self, value: u32, interval: u32, times: i32, skip: u32) -> Result<()> {
        let times = u32::try_from(times).unwrap_or(u32::MAX);
        self.run(&format!(
            "echo 0 >armed; echo 0 >hits; echo {value} >value; echo {interval} >interval; \
             echo {times} >times; echo {skip} >skip; echo 1 >armed"
        ))
        .map(drop)
    }

    fn run(&self, command: &str) -> Result<String> {
        self.guest
            .run(&format!("cd {FAULTS}/{}; {command}", self.name))
    }

    /// Also ends a delay that it is causing.
    pub fn disarm(&self) -> Result<()> {
        self.run("echo 0 >armed; echo 0 >value").map(drop)
    }

    /// Disarms it, and gives the file and line where it last struck since it was armed.
    pub fn finish(&self) -> Result<Option<String>> {
        let text = self.run("echo 0 >armed; cat hits site")?;
        let (hits, site) = text.split_once('\n').context("no count")?;
        Ok((hits != "0").then(|| site.trim().to_owned()))
    }

    /// How often it has struck since it was armed.
    pub fn hits(&self) -> Result<u64> {
        self.guest
            .read_number(&format!("{FAULTS}/{}/hits", self.name))
    }

    pub fn wait_for_hits(&self, count: u64) -> Result<()> {
        let what = format!("{} had struck {count} times", self.name);
        self.guest.wait_until(&what, || Ok(self.hits()? >= count))
    }
}
