// SPDX-License-Identifier: GPL-2.0

//! The driver's fault points, which `rust/support/fault.rs` lists.

use crate::guest::Guest;
use crate::node::Node;
use anyhow::Result;

pub const FAULTS: &str = "/sys/kernel/debug/ko2iblnd-faults";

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
        self.guest
            .run(&format!(
                "cd {FAULTS}/{}; echo 0 >probability; echo 0 >hits; echo {value} >value; \
                 echo {interval} >interval; echo {times} >times; echo 100 >probability",
                self.name
            ))
            .map(drop)
    }

    pub fn disarm(&self) -> Result<()> {
        let command = format!("echo 0 >{FAULTS}/{}/probability", self.name);
        self.guest.run(&command).map(drop)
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
