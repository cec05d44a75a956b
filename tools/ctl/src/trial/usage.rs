// SPDX-License-Identifier: GPL-2.0

//! The CPU time and the memory that a node has used.

use crate::system::read;
use anyhow::{Context, Result};

/// For how long its CPUs have been busy, in seconds.
pub fn busy_seconds() -> Result<f64> {
    // user, nice, system, irq and softirq
    const BUSY: [usize; 5] = [1, 2, 3, 6, 7];

    let table = read("/proc/stat").unwrap_or_default();
    let words = Vec::from_iter(table.lines().next().unwrap_or_default().split_whitespace());
    let ticks: Option<f64> = BUSY
        .into_iter()
        .map(|at| words.get(at)?.parse::<f64>().ok())
        .sum();
    Ok(
        ticks.context("/proc/stat cannot be read")?
            / rustix::param::clock_ticks_per_second() as f64,
    )
}

/// In KiB, without caches and the free pages that CPUs keep.
pub fn used_memory() -> i64 {
    let page = rustix::param::page_size() as i64 / 1024;
    let share = |line: &str| {
        let mut words = line.split_whitespace();
        let factor = match words.next()? {
            "MemTotal:" => 1,
            "MemFree:" | "Buffers:" | "Cached:" | "SReclaimable:" => -1,
            "count:" => -page,
            _ => return None,
        };
        Some(factor * words.next()?.parse::<i64>().ok()?)
    };
    let tables = ["/proc/meminfo", "/proc/zoneinfo"].map(|file| read(file).unwrap_or_default());
    tables
        .iter()
        .flat_map(|table| table.lines())
        .filter_map(share)
        .sum()
}
