// SPDX-License-Identifier: GPL-2.0

//! Runs one of Lustre's test scripts on guest a, and follows what it prints.

use crate::bed;
use crate::guest::{host_file, run_together, show_blocked_tasks, Guest, Spec};
use crate::host::Lustre;
use crate::pairing::Driver;
use crate::tools::project_file;
use anyhow::{bail, ensure, Context, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

/// How long a test may take, before [`Spec::patience`].
const LIMIT_SECONDS: u32 = 900;
const ENDED: &str = "@@ended";

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Passed,
    Failed(String),
    Skipped(String),
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed => write!(f, "passed"),
            Self::Failed(why) => write!(f, "FAILED ({why})"),
            Self::Skipped(why) => write!(f, "skipped ({why})"),
        }
    }
}

/// What a test runs on. Every further guest makes each step of the framework slower.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cluster {
    guests: u8,
    interfaces: u8,
    /// The other guests load a file system's modules.
    servers: bool,
}

impl Cluster {
    /// Two routers and a peer behind them take so many.
    const MOST_GUESTS: u8 = 4;

    fn first_for(test: &str) -> Self {
        // These would run on one guest too, but send nothing through the driver.
        let servers = ["180", "smoke"].contains(&test);
        Self {
            guests: 1 + u8::from(servers),
            interfaces: 1,
            servers,
        }
    }

    /// A larger one, if the test has skipped itself for want of that.
    fn after(mut self, outcome: &Outcome) -> Option<Self> {
        match outcome {
            Outcome::Skipped(why) if why.contains("remote node") => {
                let wanted = why.split(' ').find_map(|word| word.parse::<u8>().ok());
                self.guests = wanted?.max(self.guests) + 1;
            }
            Outcome::Skipped(why) if why.contains("two LNet interfaces") => self.interfaces += 1,
            _ => return None,
        }
        (self.guests <= Self::MOST_GUESTS && self.interfaces <= 2).then_some(self)
    }
}

/// Its name in `lustre/tests`.
#[derive(Clone, Copy)]
pub struct Script(pub &'static str);

impl Script {
    /// The names of its tests, in their order.
    pub fn tests(self, tree: &Path) -> Result<Vec<String>> {
        let path = tree.join(format!("lustre/tests/{}.sh", self.0));
        let text = fs::read_to_string(&path).with_context(|| format!("read {}", path.display()))?;
        let name = |line: &str| Some(line.strip_prefix("run_test ")?.split(' ').next()?.into());
        Ok(text.lines().filter_map(name).collect())
    }

    /// A failure leaves the guests in no known state, so the next test gets new ones.
    pub fn run(
        self,
        tests: &[String],
        driver: Driver,
        spec: &Spec,
        logs: &Path,
    ) -> Result<Vec<Outcome>> {
        let mut outcomes = vec![None; tests.len()];
        let mut pending = BTreeMap::<_, BTreeSet<_>>::new();
        for (index, test) in tests.iter().enumerate() {
            (pending.entry(Cluster::first_for(test)).or_default()).insert(index);
        }
        while let Some((cluster, mut batch)) = pending.pop_first() {
            let names = Vec::from_iter(batch.iter().map(|&index| tests[index].as_str()));
            let name = format!("{driver:?}-{}-guests-from-{}", cluster.guests, names[0]);
            let logs = logs.join(name.to_lowercase());
            let guests = boot(driver, spec, cluster, &logs)?;
            let mut output = self.start(&names, &guests, &logs)?;
            while let Some(index) = batch.pop_first() {
                let (script, test, start) = (self.0, &tests[index], Instant::now());
                let outcome = output.outcome_of(test).unwrap_or_else(|error| {
                    show_blocked_tasks(&guests);
                    Outcome::Failed(error.root_cause().to_string())
                });
                if let Some(larger) = cluster.after(&outcome) {
                    pending.entry(larger).or_default().insert(index);
                    continue;
                }
                let time = start.elapsed();
                eprintln!("{script} {test} with the {driver:?} driver: {outcome} ({time:.0?})");
                if matches!(outcomes[index].insert(outcome), Outcome::Failed(_)) {
                    break;
                }
            }
            if !batch.is_empty() {
                pending.insert(cluster, batch);
            }
        }
        Ok(outcomes.into_iter().flatten().collect())
    }

    fn start<'a>(self, tests: &[&str], guests: &'a [Guest], logs: &Path) -> Result<Output<'a>> {
        let terminal = guests[0].terminal()?;
        terminal.set_read_timeout(Some(guests[0].limit()))?;
        guests[0].run(&format!(
            "cd /run/lustre/lustre/tests
            (PATH=/usr/sbin:/usr/bin LC_ALL=C NAME=rig SLOW=no HONOR_EXCEPT=y ONLY='{}' /bin/bash {}.sh || :
            echo {ENDED}; sleep 60) >/dev/hvc0 2>&1 &",
            tests.join(" "),
            self.0
        ))?;
        Ok(Output {
            guests,
            terminal: BufReader::new(terminal),
            copy: File::create(logs.join("output.log"))?,
        })
    }
}

fn boot(driver: Driver, spec: &Spec, cluster: Cluster, logs: &Path) -> Result<Vec<Guest>> {
    let guests = bed::boot_switched(spec, cluster.guests, cluster.interfaces, logs)?;
    let interfaces = ["eth0", "eth1"][..cluster.interfaces.into()].join(",");
    let (count, servers) = (cluster.guests, cluster.servers);
    let prepare = |guest| {
        let module = match driver {
            Driver::Rust => spec.modules.join("lustre/ko2iblnd.ko"),
            Driver::C => Lustre::c_driver(guest)?,
        };
        let [sunrpc, overlay, script, tree, module] = [
            spec.kernel.join("net/sunrpc/sunrpc.ko"),
            spec.kernel.join("fs/overlayfs/overlay.ko"),
            project_file("tests/rig/src/lustre_tests/prepare.sh"),
            Lustre::find(guest, &["."])?,
            module,
        ]
        .map(|path| host_file(&path));
        let command = format!(
            "insmod {sunrpc}; grep -q overlay /proc/filesystems || insmod {overlay}
            PATH=/usr/sbin:/usr/bin {script} {tree} {module} {interfaces} {count} {servers}"
        );
        Ok((guest, command))
    };
    run_together(guests.iter().map(prepare).collect::<Result<Vec<_>>>()?)?;
    Ok(guests)
}

struct Output<'a> {
    guests: &'a [Guest],
    terminal: BufReader<UnixStream>,
    copy: File,
}

impl Output<'_> {
    /// Fails if a kernel has printed a report, or the script gets no further.
    fn outcome_of(&mut self, test: &str) -> Result<Outcome> {
        let limit = Duration::from_secs(self.guests[0].seconds(LIMIT_SECONDS).into());
        let deadline = Instant::now() + limit;
        let mut verdict = Verdict::of(test);
        let mut bytes = Vec::new();
        loop {
            ensure!(Instant::now() < deadline, "no result in {limit:?}");
            match self.terminal.read_until(b'\n', &mut bytes) {
                Ok(0) => bail!("the guest stopped"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.check_kernels()?;
                    continue;
                }
                result => result?,
            };
            let line = String::from_utf8_lossy(&bytes).trim_end().to_owned();
            bytes.clear();
            writeln!(self.copy, "{line}")?;
            ensure!(line != ENDED, "the script ended");
            if let Some(outcome) = verdict.read(&line) {
                self.check_kernels()?;
                return Ok(outcome);
            }
        }
    }

    fn check_kernels(&self) -> Result<()> {
        self.guests.iter().try_for_each(|it| it.log().map(drop))
    }
}

/// Finds a test's outcome in the framework's lines. The reason comes before the result.
struct Verdict<'a> {
    test: &'a str,
    reason: String,
}

impl<'a> Verdict<'a> {
    fn of(test: &'a str) -> Self {
        let reason = String::new();
        Self { test, reason }
    }

    fn read(&mut self, line: &str) -> Option<Outcome> {
        let after = |text: &str| Some(line.split_once(text)?.1.trim().to_owned());
        let skip = after(&format!(" test_{} ", self.test)).filter(|_| line.starts_with(" SKIP: "));
        if let Some(reason) = skip.or_else(|| after("@@@@@@ FAIL:")) {
            // The framework prints no result for a test that it excludes.
            if reason.starts_with("skipping ") {
                return Some(Outcome::Skipped(reason));
            }
            if self.reason.is_empty() {
                self.reason = reason;
            }
        }
        match line.split_once(&format!(" {} (", self.test))?.0 {
            "PASS" => Some(Outcome::Passed),
            "FAIL" => Some(Outcome::Failed(self.reason.clone())),
            "SKIP" => Some(Outcome::Skipped(self.reason.clone())),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{Outcome, Verdict};

    fn outcome(lines: &[&str]) -> Option<Outcome> {
        let mut verdict = Verdict::of("20");
        lines.iter().find_map(|line| verdict.read(line))
    }

    #[test]
    fn an_outcome_is_that_of_the_named_test_and_has_its_reason() {
        assert_eq!(outcome(&["PASS 2 (1s)", "PASS 204 (1s)"]), None);
        assert_eq!(outcome(&["PASS 20 (1s)"]), Some(Outcome::Passed));
        assert_eq!(
            outcome(&[" s test_20: @@@@@@ FAIL: no ping ", "FAIL 20 (9s)"]),
            Some(Outcome::Failed("no ping".into()))
        );
        assert_eq!(
            outcome(&[" SKIP: s test_20 tcp only", "SKIP 20 (0s)"]),
            Some(Outcome::Skipped("tcp only".into()))
        );
        assert_eq!(
            outcome(&[" SKIP: s test_20 skipping it"]),
            Some(Outcome::Skipped("skipping it".into()))
        );
    }
}
