// SPDX-License-Identifier: GPL-2.0

//! The bodies of the fuzz targets. Each `run` takes any bytes, and panics if `proto` breaks a rule.
//!
//! `make fuzz` drives them with libFuzzer. `cargo test` gives them seeded inputs, and those in
//! `inputs/TARGET`, which have the format of a capture. To keep an input that failed, put the output
//! of `od -An -v -tx1 FILE` there, under a comment that says what it showed.

#![forbid(unsafe_code)]

pub mod connection;
pub mod decoder;
pub mod handshake;
mod input;
#[cfg(test)]
mod tests;

// What proto's own tests build messages and simulate a queue pair with. They use more of it.
#[path = "../proto/tests/simulation/audit.rs"]
mod audit;
#[path = "../proto/tests/common/mod.rs"]
mod common;
#[path = "../proto/tests/codec/layout.rs"]
mod layout;
#[path = "../proto/tests/simulation/mapper.rs"]
mod mapper;
#[path = "../proto/tests/simulation/ops.rs"]
mod ops;
#[path = "../proto/tests/simulation/queue_pair.rs"]
mod queue_pair;
#[allow(dead_code)]
#[path = "../proto/tests/simulation/script.rs"]
mod script;
#[allow(dead_code)]
#[path = "../proto/tests/simulation/seen.rs"]
mod seen;

/// What runs have reached, so that no test passes by missing it.
#[derive(Default)]
pub struct Reached {
    marks: Vec<&'static str>,
    states: seen::Seen,
}

impl Reached {
    fn mark(&mut self, name: &'static str) {
        self.marks.push(name);
    }
}
