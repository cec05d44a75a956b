// SPDX-License-Identifier: GPL-2.0

//! The instructions that a counted guest has executed.

use super::{Guest, Spec};
use anyhow::{ensure, Context, Result};
use std::path::{Path, PathBuf};

fn tally_file(console: &Path) -> PathBuf {
    console.with_extension("tally")
}

/// QEMU's option for `bench/tally.c`, which `scripts/test/rig.sh` builds.
pub(super) fn plugin(spec: &Spec, console: &Path) -> String {
    let [plugin, file] = [spec.modules.join("tally.so"), tally_file(console)]
        .map(|path| path.to_string_lossy().replace(',', ",,"));
    format!("file={plugin},out={file}")
}

impl Guest {
    /// Where the plugin keeps its counts.
    pub fn tally_file(&self) -> PathBuf {
        tally_file(&self.console_path)
    }

    /// Its clock less its idle time, both in nanoseconds.
    pub fn instructions(&self) -> Result<u64> {
        ensure!(
            self.spec.counted && self.spec.cpus == 1,
            "only one emulated CPU can be counted"
        );
        busy_time(&self.run("grep -E '^now at|idle_sleeptime' /proc/timer_list")?)
    }
}

fn busy_time(text: &str) -> Result<u64> {
    let mut figures = text
        .split_whitespace()
        .filter_map(|word| word.parse::<u64>().ok());
    let times = figures.next().zip(figures.next());
    times
        .and_then(|(now, idle)| now.checked_sub(idle))
        .with_context(|| format!("no times in {text:?}"))
}

#[cfg(test)]
mod tests {
    use super::busy_time;

    #[test]
    fn idle_time_does_not_count() {
        let text = "now at 9000 nsecs\n  .idle_sleeptime : 2500 nsecs\n";
        assert_eq!(busy_time(text).unwrap(), 6500);
        assert!(busy_time("now at 9000 nsecs\n").is_err());
    }
}
