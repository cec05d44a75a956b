// SPDX-License-Identifier: GPL-2.0

//! Traffic whose cost is measured.

use crate::guest::Guest;

/// An operation, by the name that `lst` has for it.
#[derive(Clone, Copy, PartialEq)]
pub enum Work {
    Ping,
    Write(u32),
    Read(u32),
}

/// Streams of like operations, of which guest a is the client.
pub struct Workload {
    pub work: Work,
    pub concurrency: u32,
    /// Guest b is the client of as many.
    pub both_ways: bool,
}

impl Work {
    pub fn verb_and_size(self) -> (&'static str, u32) {
        match self {
            Self::Ping => ("ping", 0),
            Self::Write(size) => ("write", size),
            Self::Read(size) => ("read", size),
        }
    }
}

impl Workload {
    /// Each client, with its server.
    pub fn directions<'a>(
        &self,
        [a, b]: &'a [Guest; 2],
    ) -> impl Iterator<Item = (&'a Guest, &'a Guest)> {
        [(a, b)].into_iter().chain(self.both_ways.then_some((b, a)))
    }

    pub fn streams(&self) -> u32 {
        self.concurrency << u32::from(self.both_ways)
    }

    /// Such as `write-4k-x8`.
    pub fn name(&self) -> String {
        let (verb, size) = self.work.verb_and_size();
        let size = match size {
            0 => String::new(),
            1..0x10_0000 => format!("-{}k", size >> 10),
            _ => format!("-{}m", size >> 20),
        };
        let ways = if self.both_ways { "-two-way" } else { "" };
        format!("{verb}{size}{ways}-x{}", self.concurrency)
    }
}
