// SPDX-License-Identifier: GPL-2.0

//! The command `status`: a verdict, and what it rests on.

use crate::debugfs;
use crate::lnet::{self, Nid};
use crate::module::{
    choice::Choice, modprobe::Modprobe, options, Build, Installed, Kind, Loaded, Record,
};
use crate::output::{table, Finding, Outcome};
use crate::state::Lock;
use crate::switch::journal::Journal;
use crate::system;
use anyhow::Result;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Healthy,
    Degraded,
    Down,
    Switching,
    /// The NIs cannot be read.
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Ni {
    pub nid: Nid,
    pub interface: Option<String>,
    /// Why it is out of service.
    pub outage: Option<String>,
    pub health: Option<u32>,
    /// The C driver shows those of a net's first NI only.
    pub connections: Option<u64>,
}

/// The peers whose last error has one code, and the latest of those errors.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LastError {
    pub code: String,
    pub peers: usize,
    pub peer: Nid,
    pub seconds_ago: u64,
    pub cause: String,
    pub cure: Option<String>,
}

/// The drivers of a node.
#[derive(Clone, Debug)]
pub struct Drivers {
    pub loaded: Option<Loaded>,
    pub fell_back: Option<String>,
    pub installed: Installed,
    pub modprobe: Modprobe,
    pub choice: Choice,
    pub is_switching: bool,
    /// The last step of a switch or trial that did not finish.
    pub unfinished: Option<String>,
}

pub fn has_unfinished_switch() -> bool {
    Journal::exists() && !Lock::is_held()
}

impl Drivers {
    pub fn read() -> Result<Self> {
        let loaded = Loaded::find();
        Ok(Self {
            fell_back: Record::of(loaded.as_ref()).and_then(|record| record.fell_back),
            loaded,
            installed: Installed::find(),
            modprobe: Modprobe::read()?,
            choice: Choice::read(),
            is_switching: Lock::is_held(),
            unfinished: has_unfinished_switch()
                .then(|| Journal::last_step().unwrap_or("begin".into())),
        })
    }

    fn refused_options(&self) -> impl Iterator<Item = Finding> + '_ {
        let chosen = self.choice.driver;
        self.modprobe
            .options
            .iter()
            .filter_map(move |(name, value)| {
                self.installed.get(chosen)?.info.parameters.get(name)?;
                let reason = options::refusal(chosen, name, value)?;
                Some(Finding::new(
                    format!("The {chosen} cannot start with the options in modprobe.d: {reason}."),
                    format!(
                        "grep -rn '{}=' /etc/modprobe.d    # shows the line to correct",
                        name.replace('_', "[-_]")
                    ),
                ))
            })
    }

    pub fn findings(&self) -> Vec<Finding> {
        let Self {
            installed, choice, ..
        } = self;
        let (chosen, mut found) = (choice.driver, Vec::new());
        let switch = |kind: Kind| format!("ko2iblndctl switch {}", kind.name());
        if let Some(step) = &self.unfinished {
            let problem =
                format!("A switch or a trial did not finish. Its last step was to {step}. If you have restored LNet by hand, remove {}.", Journal::path().display());
            found.push(Finding::new(
                problem,
                format!("{0}    # or: {1}", switch(chosen), switch(chosen.other())),
            ));
        }

        let obstacles = match installed.get(chosen) {
            Some(module) => installed.obstacles_after_reboot(module),
            None if installed.usual.is_some() && installed.usual_kind() == chosen => {
                Vec::from_iter(
                    installed
                        .usual
                        .iter()
                        .map(|file| format!("{} is damaged: install it again.", file.display())),
                )
            }
            None => Vec::new(),
        };
        let works = if obstacles.is_empty() && installed.get(chosen).is_some() {
            chosen
        } else {
            chosen.other()
        };
        let meanwhile = if self.loaded.is_none() {
            switch(works)
        } else {
            format!("ko2iblndctl choose {}", works.name())
        };
        for obstacle in &obstacles {
            found.push(Finding::new(
                format!("The {chosen} cannot load. {obstacle}"),
                format!("{meanwhile}    # until then"),
            ));
        }
        if let Some(reason) = self.fell_back.as_ref().filter(|_| chosen == Kind::Rust) {
            let cure = if works == chosen {
                switch(chosen)
            } else {
                format!("{}    # once it is installed anew", switch(chosen))
            };
            found.push(Finding::new(
                format!("This node fell back to the C driver, because {reason}. For the details, see dmesg."),
                cure,
            ));
        }
        if self.loaded.is_none() && found.is_empty() && !self.is_switching {
            let problem = "No driver is loaded. If one has failed to load, dmesg says why.";
            found.push(Finding::new(problem, switch(works)));
        }
        found.splice(..0, self.refused_options());
        let cure = format!("ko2iblndctl choose {}", chosen.name());
        found.extend(
            choice
                .mistakes
                .iter()
                .map(|mistake| Finding::new(format!("{mistake}."), &cure)),
        );
        found
    }
}

/// What a node shows of its traffic.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    pub nis: Vec<Ni>,
    pub peers: Vec<debugfs::Peer>,
    pub broken_invariants: u64,
}

impl Traffic {
    fn read(kind: Option<Kind>) -> Result<Self> {
        anyhow::ensure!(
            kind.is_none() || system::is_root(),
            "only root can see them"
        );
        // Under the Rust driver, LNet adds only their health.
        let of_lnet = lnet::nis();
        match kind {
            None => Ok(Self::default()),
            Some(Kind::C) => {
                let all = of_lnet?;
                let ni = |ni: &lnet::Ni| Ni {
                    nid: ni.nid.clone(),
                    interface: ni.interface.clone(),
                    outage: (!ni.up)
                        .then(|| "LNet has it down; check its link, and its health".into()),
                    health: Some(ni.health),
                    connections: lnet::connections(&ni.nid, &all).map(|it| it.len() as u64),
                };
                Ok(Self {
                    nis: all.iter().filter(|ni| ni.nid.is_o2ib()).map(ni).collect(),
                    ..Self::default()
                })
            }
            Some(Kind::Rust) => {
                let all = of_lnet.unwrap_or_default();
                let ni = |own: debugfs::Totals| Ni {
                    health: all.iter().find(|it| it.nid == own.nid).map(|it| it.health),
                    nid: own.nid,
                    interface: own.interface,
                    outage: own.outage,
                    connections: Some(own.open_connections),
                };
                let (nis, peers) = debugfs::nis_and_peers(debugfs::Selection::All)?;
                Ok(Self {
                    nis: nis.into_iter().map(ni).collect(),
                    peers,
                    broken_invariants: debugfs::driver()?.broken_invariants,
                })
            }
        }
    }

    /// The latest come first.
    fn last_errors(&self) -> Vec<LastError> {
        let mut by_code: BTreeMap<&str, (usize, &debugfs::Peer)> = BTreeMap::new();
        for (code, peer) in self
            .peers
            .iter()
            .filter_map(|peer| Some((peer.last_error_code.as_deref()?, peer)))
        {
            let (count, latest) = by_code.entry(code).or_insert((0, peer));
            *count += 1;
            if peer.last_error_age < latest.last_error_age {
                *latest = peer;
            }
        }
        let error = |(code, (peers, latest)): (&str, (usize, &debugfs::Peer))| {
            let (cause, cure) = split_advice(latest.last_error.as_deref().unwrap_or_default());
            LastError {
                code: code.into(),
                peers,
                peer: latest.nid.clone(),
                seconds_ago: latest.last_error_age,
                cause,
                cure,
            }
        };
        let mut errors: Vec<_> = by_code.into_iter().map(error).collect();
        errors.sort_by_key(|error| error.seconds_ago);
        errors
    }

    /// The peer with which an NI failed last, if that NI has no connection.
    fn cut_off_from(&self, ni: &Ni) -> Option<&Nid> {
        let peers = || self.peers.iter().filter(|peer| peer.local_nid == ni.nid);
        let failed = peers().filter(|peer| peer.last_error.is_some());
        let last = failed.min_by_key(|peer| peer.last_error_age)?;
        peers()
            .all(|peer| peer.open().next().is_none())
            .then_some(&last.nid)
    }
}

/// The driver's sentences end with their advice.
fn split_advice(sentence: &str) -> (String, Option<String>) {
    match sentence.split_once("; ") {
        Some((cause, advice)) => (cause.into(), Some(advice.into())),
        None => (sentence.into(), None),
    }
}

#[derive(Debug, Serialize)]
struct File {
    file: PathBuf,
    #[serde(flatten)]
    build: Build,
}

#[derive(Debug, Serialize)]
pub struct Status {
    pub state: State,
    pub problems: Vec<Finding>,
    loaded: Option<Build>,
    installed: BTreeMap<Kind, Option<File>>,
    modprobe_takes: Option<PathBuf>,
    choice: Choice,
    pub nis: Vec<Ni>,
    pub errors: Vec<LastError>,
}

pub fn assess(drivers: Drivers, traffic: Result<Traffic>) -> Status {
    let mut problems = drivers.findings();
    let is_known = traffic.is_ok();
    let traffic = traffic.unwrap_or_else(|error| {
        problems.push(Finding::new(
            format!("The NIs are not shown: {error:#}."),
            "sudo ko2iblndctl status",
        ));
        Traffic::default()
    });

    let mut working = 0;
    for ni in &traffic.nis {
        if let Some(outage) = &ni.outage {
            let (cause, cure) = split_advice(outage);
            problems.push(Finding::new(
                format!("{} is out of service: {cause}.", ni.nid),
                cure.unwrap_or("dmesg".into()),
            ));
        } else if let Some(peer) = traffic.cut_off_from(ni) {
            problems.push(Finding::new(
                format!("{} has had no connection since the errors below.", ni.nid),
                format!("lnetctl ping {peer}    # tries again, once you have cured them"),
            ));
        } else {
            working += 1;
        }
    }
    if traffic.broken_invariants > 0 {
        let problem = format!(
            "The driver has found itself in an impossible state {} times, which is a bug.",
            traffic.broken_invariants
        );
        problems.push(Finding::new(problem, "ko2iblndctl report"));
    }
    if is_known
        && traffic.nis.is_empty()
        && drivers.loaded.is_some()
        && drivers.unfinished.is_none()
        && !drivers.is_switching
    {
        problems.push(Finding::new(
            "LNet has no o2ib net.",
            "lnetctl import /etc/lnet.conf",
        ));
    }

    let state = match () {
        () if drivers.is_switching => State::Switching,
        () if !is_known => State::Unknown,
        () if working == 0 => State::Down,
        () if problems.is_empty() => State::Healthy,
        () => State::Degraded,
    };
    let file = |kind| {
        (drivers.installed.get(kind)).map(|it| File {
            file: it.info.file.clone(),
            build: it.build.clone(),
        })
    };
    Status {
        state,
        problems,
        installed: [Kind::Rust, Kind::C].map(|kind| (kind, file(kind))).into(),
        loaded: drivers.loaded.map(|it| it.build),
        modprobe_takes: drivers.installed.usual,
        choice: drivers.choice,
        errors: traffic.last_errors(),
        nis: traffic.nis,
    }
}

pub fn run() -> Result<Status> {
    let drivers = Drivers::read()?;
    let traffic = Traffic::read(drivers.loaded.as_ref().map(|it| it.build.kind));
    Ok(assess(drivers, traffic))
}

impl Outcome for Status {}

fn or(value: Option<impl Display>, missing: &str) -> String {
    value.map_or(missing.into(), |value| value.to_string())
}

impl Display for Status {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "state: {}", format!("{:?}", self.state).to_lowercase())?;
        self.problems
            .iter()
            .try_for_each(|problem| write!(f, "\n{problem}"))?;

        writeln!(f, "\nloaded: {}", or(self.loaded.as_ref(), "none"))?;
        for (kind, module) in &self.installed {
            let shown = module
                .as_ref()
                .map(|it| format!("{} ({})", it.file.display(), it.build));
            writeln!(f, "installed, {}: {}", kind.name(), or(shown, "none"))?;
        }
        writeln!(
            f,
            "modprobe takes: {}",
            or(self.modprobe_takes.as_ref().map(|it| it.display()), "none")
        )?;
        writeln!(f, "chosen: {}", self.choice)?;

        if !self.nis.is_empty() {
            let row = |ni: &Ni| {
                let state = if ni.outage.is_none() {
                    "in service"
                } else {
                    "out of service"
                };
                let (interface, health) = (or(ni.interface.as_ref(), "-"), or(ni.health, "-"));
                format!(
                    "{}\t{interface}\t{state}\t{health}\t{}",
                    ni.nid,
                    or(ni.connections, "-")
                )
            };
            let head = "NI\tINTERFACE\tSTATE\tHEALTH\tCONNECTIONS".into();
            write!(
                f,
                "\n{}",
                table([head].into_iter().chain(self.nis.iter().map(row)))
            )?;
        }
        match self.loaded.as_ref().map(|it| it.kind) {
            Some(Kind::C) => writeln!(f, "\nerrors: the C driver keeps none; see dmesg")?,
            Some(Kind::Rust) if self.state != State::Unknown => {
                writeln!(
                    f,
                    "\nerrors:{}",
                    if self.errors.is_empty() { " none" } else { "" }
                )?;
            }
            _ => {}
        }
        for error in &self.errors {
            let others = if error.peers > 1 {
                format!(", the latest of {} peers", error.peers)
            } else {
                String::new()
            };
            let age = humantime::format_duration(Duration::from_secs(error.seconds_ago));
            writeln!(
                f,
                "  {} {age} ago{others}: {} [{}]",
                error.peer, error.cause, error.code
            )?;
            error
                .cure
                .iter()
                .try_for_each(|cure| writeln!(f, "    cure: {cure}"))?;
        }
        Ok(())
    }
}
