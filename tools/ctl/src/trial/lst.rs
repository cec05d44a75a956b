// SPDX-License-Identifier: GPL-2.0

//! A trial's traffic, from lnet_selftest. The first node is its console and its client.

use crate::lnet::Nid;
use crate::system::{command, feed, has_module};
use anyhow::{ensure, Result};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Both sides of each length at which a driver moves data in another way, and a transfer that
/// starts at the end of a page. `lst` takes multiples of 8.
const SIZES: [&str; 14] = [
    "8",
    "1024",
    "3976",
    "3984",
    "4096",
    "8072",
    "8080",
    "16384",
    "17408",
    "17416",
    "65536",
    "262144",
    "1048576",
    "1044488 off=4088",
];
const ROUNDS: u64 = 4;
const CONCURRENCY: u64 = 2;

fn lst(line: &str) -> Result<String> {
    feed(
        command(&["lst"])
            .args(line.split(' '))
            .env("LST_SESSION", std::process::id().to_string()),
        "",
    )
}

pub fn has_session() -> bool {
    has_module("lnet_selftest") && lst("show_session").is_ok()
}

pub fn wait_for(seconds: u64, failure: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !condition() {
        ensure!(
            start.elapsed().as_secs() < seconds,
            "{failure} within {seconds} seconds"
        );
        sleep(Duration::from_millis(200));
    }
    Ok(())
}

fn is_stopped(batch: &str) -> bool {
    lst(&format!("query {batch}")).is_ok_and(|state| state.contains("is stopped"))
}

fn check_errors() -> Result<()> {
    let errors = lst("show_error --session here peer")?;
    ensure!(
        errors.matches("Total 0 error nodes").count() == 2,
        "lst counts errors or wrong data: {}",
        errors.trim()
    );
    Ok(())
}

/// It ends when it is dropped.
pub struct Session {
    batches: u32,
    running: Option<String>,
}

impl Session {
    pub fn start(here: &Nid, peer: &Nid) -> Result<Self> {
        lst("new_session --timeout 300 ko2iblnd-trial")?;
        let session = Self {
            batches: 0,
            running: None,
        };
        lst(&format!("add_group here {here}"))?;
        lst(&format!("add_group peer {peer}"))?;
        Ok(session)
    }

    fn run(&mut self, loops: i64, concurrency: u64, tests: &[String]) -> Result<String> {
        self.batches += 1;
        let batch = format!("batch{}", self.batches);
        lst(&format!("add_batch {batch}"))?;
        for test in tests {
            lst(&format!("add_test --batch {batch} --loop {loops} --concurrency {concurrency} --from here --to peer {test}"))?;
        }
        self.running = Some(batch.clone());
        lst(&format!("run {batch}")).map(|_| batch)
    }

    /// Reads and writes each size, and compares every byte. Returns how many requests that took.
    pub fn verify_sizes(&mut self) -> Result<u64> {
        let tests = ["read", "write"]
            .map(|way| SIZES.map(|size| format!("brw {way} check=full size={size}")))
            .concat();
        let batch = self.run(ROUNDS as i64, CONCURRENCY, &tests)?;
        wait_for(300, "the transfers did not end", || is_stopped(&batch))?;
        self.running = None;
        check_errors().map(|()| tests.len() as u64 * ROUNDS * CONCURRENCY)
    }

    pub fn start_load(&mut self, concurrency: u64, test: String) -> Result<()> {
        self.run(-1, concurrency, &[test]).map(drop)
    }

    fn stop(&mut self, command: &str) -> Result<()> {
        if let Some(batch) = &self.running {
            wait_for(90, "the batch did not stop", || {
                let _ = lst(&format!("{command} {batch}"));
                is_stopped(batch)
            })?;
        }
        self.running = None;
        Ok(())
    }

    pub fn stop_load(&mut self) -> Result<()> {
        self.stop("stop").and_then(|()| check_errors())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // lnet_selftest can deadlock if a session ends while a batch runs.
        let _ = self.stop("stop --force");
        let _ = lst("end_session");
    }
}
