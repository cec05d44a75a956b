// SPDX-License-Identifier: GPL-2.0

//! The command `trial`, which directs the two nodes and writes the report.

mod check;
pub mod figures;
mod link;
mod lst;
pub mod node;
mod usage;

pub use node::serve;

use crate::cli::{self, Exit};
use crate::lnet::Nid;
use crate::module::Kind;
use crate::output::{list, warn, Failure, Outcome};
use crate::progress::Progress;
use crate::system;
use anyhow::{bail, ensure, Context, Result};
use figures::{Figures, Load, LOADS, MEMORY, PAIRINGS};
use link::Link;
use node::{Readiness, Request, Sample};
use serde::{de::DeserializeOwned, Serialize};
use std::fmt::{self, Display, Formatter, Write};
use std::io::{stdin, IsTerminal};
use std::path::{absolute, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, SystemTime};

/// A peer that crashes must not hold up this node.
const SSH: &str = "ssh -o ConnectTimeout=20 -o ServerAliveInterval=10";
const BUSY: &str = "Another switch or trial is under way.";
/// A measurement is cut into so many parts, which give its spread.
const PARTS: u32 = 4;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    /// That of `--check`.
    #[default]
    Ready,
    Unfinished,
    Passed,
    Failed,
    NotRestored,
}

#[derive(Default, Serialize)]
pub struct Findings {
    result: Verdict,
    /// For each node, the nets that the trial takes down.
    nets: [Vec<String>; 2],
    errors: Vec<String>,
    slower: Vec<String>,
    notes: Vec<String>,
    #[serde(flatten)]
    figures: Figures,
    report: Option<PathBuf>,
}

impl Findings {
    fn warning(&self) -> String {
        match self.nets.each_ref().map(list) {
            [here, peer] if here.is_empty() && peer.is_empty() => {
                "Neither node has a net that the trial takes down.".into()
            }
            nets => {
                let [here, peer] = nets.map(|it| if it.is_empty() { "none".into() } else { it });
                format!("The trial takes these nets down until it ends. Here: {here}. On the peer: {peer}.")
            }
        }
    }
}

impl Outcome for Findings {
    const HAS_EFFECT: bool = true;

    fn exit(&self) -> Exit {
        match self.result {
            Verdict::Ready | Verdict::Passed => Exit::Success,
            Verdict::Unfinished | Verdict::Failed => Exit::Failed,
            Verdict::NotRestored => Exit::NoNetwork,
        }
    }
}

impl Display for Findings {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self.result {
            Verdict::Ready => return writeln!(f, "Nothing stands in the way.\n{}", self.warning()),
            Verdict::Unfinished => "The trial has not finished. If it no longer runs, this node has crashed or the trial was killed.\n",
            Verdict::Passed => "The trial passed: all data arrived whole with each pairing of the drivers.\n",
            Verdict::Failed => "The trial did not pass.\n",
            Verdict::NotRestored => "The trial did not pass, and a node may not be restored: run 'ko2iblndctl status' on both.\n",
        })?;
        self.errors
            .iter()
            .try_for_each(|error| writeln!(f, "  {error}"))?;
        if !self.slower.is_empty() {
            writeln!(
                f,
                "The Rust driver was slower than the C driver, by more than the spread:"
            )?;
            self.slower
                .iter()
                .try_for_each(|line| writeln!(f, "  {line}"))?;
        } else if self.result == Verdict::Passed {
            writeln!(
                f,
                "The Rust driver was nowhere slower than the C driver by more than the spread."
            )?;
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(f, "note: {note}"))?;
        write!(f, "\n{}", self.figures)?;
        self.report
            .iter()
            .try_for_each(|file| writeln!(f, "The report is {}", file.display()))
    }
}

struct Trial {
    /// This node and the peer.
    nodes: [Link; 2],
    seconds: u32,
    findings: Findings,
    /// What the report has behind the findings.
    details: String,
    progress: Progress,
}

impl Trial {
    /// The report is to survive a crash.
    fn save(&self) -> Result<()> {
        let file = self
            .findings
            .report
            .as_ref()
            .context("there is no report")?;
        system::replace_file(
            file,
            format!("{}\n{}", self.findings, self.details).as_bytes(),
        )?;
        Ok(std::fs::File::open(file)?.sync_all()?)
    }

    fn step(&mut self, text: String) {
        let _ = writeln!(self.details, "{text}");
        self.progress.step(text);
        let _ = self.save();
    }

    fn on_both<T: DeserializeOwned>(
        &mut self,
        request: impl Fn(usize) -> Request,
    ) -> Result<[T; 2]> {
        Ok([
            self.nodes[0].call(request(0))?,
            self.nodes[1].call(request(1))?,
        ])
    }

    fn attach(&mut self, title: &str, request: fn() -> Request) {
        for node in &mut self.nodes {
            let text: String = node
                .call(request())
                .unwrap_or_else(|error| format!("{error:#}"));
            let _ = writeln!(self.details, "\n--- {}: {title}\n{text}\n", node.name);
        }
    }

    fn measure(&mut self, pairing: [Kind; 2], load: &Load) -> Result<()> {
        self.nodes[0].call::<()>(Request::StartLoad(load.concurrency, load.test.into()))?;
        let mut samples: Vec<[Sample; 2]> = Vec::new();
        for part in 0..=PARTS {
            // The first second is not counted.
            sleep(if part == 0 {
                Duration::from_secs(1)
            } else {
                Duration::from_secs(self.seconds.into()) / PARTS
            });
            samples.push(self.on_both(|_| Request::Sample)?);
        }
        self.nodes[0].call::<()>(Request::StopLoad)?;
        self.findings
            .figures
            .add_load(load, pairing, &samples)
            .with_context(|| format!("no request of '{}' was sent", load.test))
    }

    fn run_pairing(&mut self, pairing: [Kind; 2]) -> Result<()> {
        let name = figures::name(pairing);
        self.step(format!("{name}: verifying every size"));
        let verified = self
            .on_both(|node| Request::StartDriver(pairing[node]))
            .and_then(|[_, peer]: [Nid; 2]| {
                self.nodes[0].call::<()>(Request::StartSession(peer))?;
                self.nodes[0].call::<()>(Request::VerifySizes)
            });
        if !self.is_interrupted() {
            self.findings
                .figures
                .verified
                .insert(name.clone(), verified.is_ok());
        }
        verified?;
        for load in &LOADS {
            self.step(format!(
                "{name}: measuring {}, {} at a time",
                load.test, load.concurrency
            ));
            self.measure(pairing, load)?;
        }
        // Its buffers are not the driver's.
        self.nodes[0].call::<()>(Request::EndSession)?;
        for (row, kib) in MEMORY
            .into_iter()
            .zip(self.on_both::<f64>(|_| Request::MemoryGrowth)?)
        {
            self.findings
                .figures
                .add(row, pairing, kib / 1024.0, std::iter::empty());
        }
        Ok(())
    }

    fn is_interrupted(&self) -> bool {
        self.nodes[0].interrupted.load(Relaxed)
    }

    fn run_pairings(&mut self) -> Result<()> {
        self.step("preparing both nodes".into());
        self.on_both::<()>(|_| Request::Prepare)?;
        for pairing in PAIRINGS {
            let (name, result) = (figures::name(pairing), self.run_pairing(pairing));
            ensure!(!self.is_interrupted(), "interrupted");
            self.findings
                .errors
                .extend(result.err().map(|error| format!("{name}: {error:#}")));
            self.attach(&format!("state after {name}"), || Request::DriverState);
            self.nodes[0].call::<()>(Request::EndSession)?;
            // One at a time, since the C driver of Lustre 2.15 can panic otherwise.
            self.on_both::<()>(|_| Request::StopDriver)?;
        }
        Ok(())
    }

    fn run(mut self) -> Result<Findings> {
        self.attach("the node", || Request::Describe);
        self.save()
            .context("the trial has changed nothing: name another report with --report")?;
        let interrupted = system::catch_signals()?;
        self.nodes
            .iter_mut()
            .for_each(|node| node.interrupted = interrupted.clone());
        if let Err(error) = self.run_pairings() {
            let error = if self.is_interrupted() {
                "It was interrupted.".into()
            } else {
                format!("{error:#}")
            };
            self.findings.errors.push(error);
        }

        self.nodes
            .iter_mut()
            .for_each(|node| node.interrupted = Default::default());
        self.step("restoring both nodes".into());
        let findings = &mut self.findings;
        findings.result = if findings.errors.is_empty() {
            Verdict::Passed
        } else {
            Verdict::Failed
        };
        for node in &mut self.nodes {
            match node.call::<Vec<String>>(Request::Restore) {
                Ok(notes) => findings
                    .notes
                    .extend(notes.iter().map(|note| format!("{}: {note}", node.name))),
                Err(error) => {
                    findings.errors.push(format!("{error:#}"));
                    findings.result = Verdict::NotRestored;
                }
            }
        }
        findings.slower = findings.figures.slower();
        self.attach("kernel log", || Request::KernelLog);
        if let Err(error) = self.save() {
            self.findings.notes.push(format!("{error:#}."));
        }
        Ok(self.findings)
    }
}

/// Returns the nets that would go down on each node.
fn check_nodes(nodes: &mut [Link; 2], request: &cli::Trial) -> Result<[Vec<String>; 2]> {
    let file = |path: &Option<PathBuf>| path.as_ref().map(absolute).transpose();
    let (mut found, mut obstacles) = (<[Readiness; 2]>::default(), Vec::new());
    for ((node, interface), readiness) in nodes
        .iter_mut()
        .zip([&request.interface, &request.peer_interface])
        .zip(&mut found)
    {
        let settings = check::Settings {
            net: request.net.clone(),
            interface: interface.clone(),
            rust: file(&request.rust)?,
            c: file(&request.c)?,
        };
        *readiness = node.call(Request::Check(settings))?;
        obstacles.extend(
            readiness
                .obstacles
                .iter()
                .map(|obstacle| format!("{}: {obstacle}", node.name)),
        );
    }
    if !obstacles.is_empty() {
        let exit = if obstacles.iter().any(|it| it.ends_with(BUSY)) {
            Exit::Busy
        } else {
            Exit::Failed
        };
        bail!(Failure(
            exit,
            format!(
                "the trial cannot start, and has changed nothing.\n{}",
                obstacles.join("\n")
            )
        ));
    }
    if let Some(address) = found[0].address.filter(|it| found[1].address == Some(*it)) {
        bail!("both ends have the address {address}: name another node.");
    }
    Ok(found.map(|it| it.nets))
}

pub fn run(request: &cli::Trial) -> Result<Findings> {
    let rsh = shlex::split(request.rsh.as_deref().unwrap_or(SSH)).filter(|words| !words.is_empty());
    let rsh = rsh.ok_or(Failure(
        Exit::Usage,
        "--rsh needs a command, with its quotes closed.".into(),
    ))?;
    let peer = Link::to_peer(&rsh, &request.peer)?;
    let mut nodes = [Link::to_here(&peer)?, peer];
    let mut findings = Findings {
        nets: check_nodes(&mut nodes, request)?,
        ..Findings::default()
    };
    if request.check {
        return Ok(findings);
    }

    warn(findings.warning());
    if stdin().is_terminal() && !request.yes && findings.nets.iter().any(|nets| !nets.is_empty()) {
        warn("Go on? [y/N]");
        let answer = stdin().lines().next().transpose()?.unwrap_or_default();
        ensure!(
            answer.trim_start().starts_with(['y', 'Y']),
            "the trial was called off, and has changed nothing."
        );
    }
    let name = format!("ko2iblnd-trial-{}.txt", system::timestamp());
    let report = request.report.as_ref().map_or(name.clone().into(), |it| {
        if it.is_dir() {
            it.join(&name)
        } else {
            it.clone()
        }
    });
    ensure!(
        !report.exists() || report.is_file(),
        "{} is not a regular file: name another report.",
        report.display()
    );
    (findings.result, findings.report) = (Verdict::Unfinished, Some(report));
    let details = format!(
        "ko2iblnd trial, {}\n",
        humantime::format_rfc3339_seconds(SystemTime::now())
    );
    let progress = Progress::start(Some((PAIRINGS.len() * (LOADS.len() + 1) + 2) as u64));
    Trial {
        nodes,
        seconds: request.seconds,
        findings,
        details,
        progress,
    }
    .run()
}
