// SPDX-License-Identifier: GPL-2.0

//! The command `switch`, which replaces the loaded driver under a running LNet.

pub mod apply;
pub mod decide;
pub mod journal;
pub mod plan;
pub mod proof;
mod start;

use crate::cli::{self, Exit};
use crate::lnet::{self, Nid};
use crate::module::{choice::Choice, Build, Kind, Loaded, Module};
use crate::output::{list, Failure, Outcome};
use crate::progress::Progress;
use crate::state::Lock;
use crate::system::{self, LogPosition};
use anyhow::{bail, ensure, Context, Result};
use apply::Goal;
use decide::{Decision, Node, Replacement};
use journal::Journal;
use plan::Step;
use serde::Serialize;
use std::fmt::{self, Display, Formatter};
use std::path::Path;
use std::time::Instant;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Verdict {
    #[default]
    Unchanged,
    DryRun,
    Switched,
    RolledBack,
    NoNetwork,
}

#[derive(Default, Serialize)]
pub struct Switched {
    result: Verdict,
    loaded: Option<Build>,
    nids: Vec<Nid>,
    /// The NIs that had no peer to connect to.
    unproved: Vec<Nid>,
    /// Those of a dry run.
    steps: Vec<Step>,
    notes: Vec<String>,
    errors: Vec<String>,
    kernel_log: Vec<String>,
    seconds: u64,
}

impl Outcome for Switched {
    const HAS_EFFECT: bool = true;

    fn exit(&self) -> Exit {
        match self.result {
            Verdict::RolledBack => Exit::RolledBack,
            Verdict::NoNetwork => Exit::NoNetwork,
            _ => Exit::Success,
        }
    }
}

impl Display for Switched {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let loaded = self
            .loaded
            .as_ref()
            .map_or("no driver".into(), |build| format!("the {build}"));
        let nids = if self.nids.is_empty() {
            "none".into()
        } else {
            list(&self.nids)
        };
        self.kernel_log
            .iter()
            .try_for_each(|line| writeln!(f, "{line}"))?;
        self.errors
            .iter()
            .try_for_each(|error| writeln!(f, "error: {error}."))?;
        match self.result {
            Verdict::Unchanged => writeln!(
                f,
                "This node runs {loaded} already, so nothing was changed."
            ),
            Verdict::DryRun => writeln!(f, "Nothing was changed. A switch would take these steps:"),
            Verdict::Switched => writeln!(
                f,
                "Switched to {loaded} in {} s. NIDs: {nids}",
                self.seconds
            ),
            Verdict::RolledBack => writeln!(
                f,
                "The switch failed. This node runs {loaded}, with its nets, peers and routes."
            ),
            Verdict::NoNetwork => writeln!(f, "The switch failed, and a net is missing or reaches no peer. This node runs {loaded}. NIDs: {nids}"),
        }?;
        self.steps
            .iter()
            .try_for_each(|step| writeln!(f, "  {step}"))?;
        for nid in &self.unproved {
            writeln!(f, "note: {nid} is not tested, since no peer answered it before the switch. --peer NID names one.")?;
        }
        self.notes
            .iter()
            .try_for_each(|note| writeln!(f, "note: {note}"))
    }
}

fn find_target(wanted: &str, node: &Node) -> Result<Module> {
    let kernel = &node.installed.kernel;
    match wanted.parse::<Kind>() {
        // A trial or a switch may have loaded it from a file that is not installed.
        Ok(kind) => (node.installed.get(kind))
            .or_else(|| {
                [
                    node.journal.as_ref().and_then(|it| it.fallback.as_ref()),
                    node.loaded_module([]),
                ]
                .into_iter()
                .flatten()
                .find(|it| it.build.kind == kind)
            })
            .cloned()
            .with_context(|| {
                format!("no {kind} is installed for Linux {kernel}: install it, or name its file.")
            }),
        Err(()) => {
            let usage = || {
                Failure(
                    Exit::Usage,
                    format!("{wanted} is neither rust, c nor a file."),
                )
            };
            let file = Path::new(wanted).canonicalize().map_err(|_| usage())?;
            Module::at(&file).with_context(|| format!("{} is no ko2iblnd module.", file.display()))
        }
    }
}

fn replace(
    node: &Node,
    target: &Module,
    plan: Replacement,
    request: &cli::Switch,
    result: &mut Switched,
) -> Result<()> {
    let Replacement {
        mut journal,
        resumes,
        loads,
        options,
        notes,
    } = plan;
    let named = Vec::from_iter(request.peers.iter().map(|nid| Nid::from(nid.trim())));
    if resumes {
        for ni in &journal.lnet.nis {
            for nid in named
                .iter()
                .filter(|nid| nid.is_o2ib() && nid.net() == ni.nid.net())
            {
                journal
                    .witnesses
                    .entry(ni.nid.clone())
                    .or_default()
                    .push(nid.clone());
            }
        }
    } else if !request.force {
        journal.witnesses = proof::find_witnesses(&node.lnet, &named);
        if let Some(nid) = named
            .iter()
            .find(|nid| journal.witnesses.keys().all(|own| own.net() != nid.net()))
        {
            bail!("{nid} does not answer on an o2ib net of this node, so nothing was changed.");
        }
    }
    if request.force {
        journal.witnesses.clear();
    } else {
        result.unproved = proof::unproved(&journal.witnesses, &journal.lnet.nis);
    }
    // A full /run must not keep a node from getting its nets back.
    let target = &match (request.dry_run || !loads, resumes) {
        (true, _) => target.clone(),
        (_, true) => target.keep_copy("new").unwrap_or_else(|_| target.clone()),
        _ => target.keep_copy("new")?,
    };
    let lnet = journal.lnet.clone();
    let goal = Goal {
        lnet: &lnet,
        unload: loads,
        driver: Some((target, options)),
        last_resort: false,
    };
    if request.dry_run {
        (result.result, result.steps, result.notes) = (
            Verdict::DryRun,
            goal.steps(&node.lnet, node.loaded.is_some()),
            notes,
        );
        return Ok(());
    }

    let (progress, position) = (Progress::start(None), LogPosition::now());
    if resumes {
        progress.note("The last switch or trial did not finish, so the configuration from before it is restored.");
    }
    system::become_unstoppable()?;
    journal
        .begin()
        .or_else(|error| if resumes { Ok(()) } else { Err(error) })?;
    let prove = || {
        if !journal.witnesses.is_empty() {
            progress.step("connect each o2ib NI to a peer");
        }
        proof::prove(&journal.witnesses, &lnet.nis)
    };
    let error = match goal
        .reach(&progress)
        .and_then(|changes| prove().map(|()| changes))
    {
        Ok(changes) => {
            (result.result, result.notes) = (Verdict::Switched, [notes, changes].concat());
            // The driver from before the switch keeps its record.
            let is_new = Loaded::find().map(|it| it.instance) != journal.instance;
            let remembered = if is_new {
                apply::remember(target, &journal.parameters.settings)
            } else {
                Ok(())
            };
            result
                .notes
                .extend(remembered.err().map(|error| format!("{error:#}.")));
            return Journal::end();
        }
        Err(error) => error,
    };

    result.errors.push(format!("{error:#}"));
    let mut log = position.lines_since();
    log.retain(|line| line.contains("ko2iblnd") || line.contains("LNet"));
    result.kernel_log = log.split_off(log.len().saturating_sub(10));
    result.unproved.clear();
    if let Some(module) = &journal.fallback {
        progress.note(format!("Going back to the {}", module.build));
    }
    // With --force and no driver to go back to, the node at least gets its nets.
    let back = apply::go_back(&journal, &node.modprobe.options, &progress).and_then(|notes| {
        result.notes = notes;
        // The configuration is whole, whether or not the peers answer.
        Journal::end().and_then(|()| prove())
    });
    result.result = if back.is_ok() {
        Verdict::RolledBack
    } else {
        Verdict::NoNetwork
    };
    result.errors.extend(
        back.err()
            .map(|error| format!("going back failed too: {error:#}")),
    );
    if Journal::exists() {
        result
            .notes
            .push("Correct the cause and switch again, which restores the configuration.".into());
    }
    Ok(())
}

pub fn run(request: &cli::Switch) -> Result<Switched> {
    ensure!(system::is_root(), "only root can switch: use sudo.");
    ensure!(
        ["lnetctl", "lctl"].into_iter().all(system::has_program),
        "lnetctl or lctl is missing: install Lustre's tools."
    );
    let _lock = Lock::take()?;
    switch(request)
}

fn switch(request: &cli::Switch) -> Result<Switched> {
    let node = Node::read().context("nothing was changed, since the node's state is unclear")?;
    let target = match (find_target(&request.wanted, &node), node.loaded.as_ref()) {
        // It is loaded, and no file of it is left that might be newer.
        (Err(_), Some(loaded))
            if request.wanted.parse() == Ok(loaded.build.kind)
                && !request.reload
                && node.journal.is_none() =>
        {
            return Ok(Switched {
                loaded: Some(loaded.build.clone()),
                nids: lnet::nids(),
                ..Switched::default()
            });
        }
        (target, _) => target?,
    };

    let (mut result, began) = (Switched::default(), Instant::now());
    // The start that has to be finished first may be that of another driver.
    let replaces_next = node.is_half_started() && node.needs_load(&target, request);
    match decide::decide(&node, &target, request) {
        Decision::Nothing => {
            let note = "LNet has no o2ib net. 'lnetctl import /etc/lnet.conf' usually starts them.";
            result.notes.extend(
                plan::affected(&node.lnet.nis)
                    .is_empty()
                    .then(|| note.into()),
            );
        }
        Decision::Refuse(obstacles) => bail!("nothing was changed.\n{}", obstacles.join("\n")),
        Decision::Start { steps, mut notes } if request.dry_run => {
            notes.extend(
                replaces_next
                    .then(|| format!("The {} would then replace the loaded one.", target.build)),
            );
            (result.result, result.steps, result.notes) = (Verdict::DryRun, steps, notes)
        }
        Decision::Start { steps, notes } => {
            let more = start::run(&steps, &target, &node)?;
            (result.result, result.notes) = (Verdict::Switched, [notes, more].concat());
            if replaces_next {
                let mut next = switch(request).context(
                    "the unfinished start is now complete, but the driver was not replaced",
                )?;
                next.notes.splice(..0, result.notes);
                return Ok(next);
            }
        }
        Decision::Replace(plan) => replace(&node, &target, *plan, request, &mut result)?,
    }
    (result.loaded, result.nids, result.seconds) = (
        Loaded::find().map(|it| it.build),
        lnet::nids(),
        began.elapsed().as_secs(),
    );

    let next = Choice::read()
        .outcome(&node.installed, &node.modprobe)
        .and_then(|kind| node.installed.get(kind));
    if let Some(next) = next.filter(|it| it.build != target.build && result.exit() == Exit::Success)
    {
        let kind = target.build.kind;
        let cure = (next.build.kind != kind)
            .then(|| format!(" 'ko2iblndctl choose {}' changes that.", kind.name()));
        result.notes.push(format!(
            "After a reboot or lustre_rmmod, LNet loads the {}.{}",
            next.build,
            cure.unwrap_or_default()
        ));
    }
    Ok(result)
}
