// SPDX-License-Identifier: GPL-2.0

//! Loading a node's first driver, and starting the nets that its files name.

use super::{apply, decide::Node, journal::Journal, plan::Step};
use crate::cli::Exit;
use crate::lnet::{self, Nid};
use crate::module::{Loaded, Module};
use crate::output::Failure;
use crate::progress::Progress;
use crate::system;
use anyhow::{bail, Result};

/// Returns notes. If the program is killed meanwhile, the next switch finishes the start.
pub fn run(steps: &[Step], target: &Module, node: &Node) -> Result<Vec<String>> {
    system::become_unstoppable()?;
    let mut journal = Journal {
        starts: true,
        ..Journal::default()
    };
    // A full /run must not keep a node from getting its nets.
    let _ = journal.begin();
    let notes = start(steps, target, node);
    if Journal::exists() {
        Journal::end()?;
    }
    notes
}

fn start(steps: &[Step], target: &Module, node: &Node) -> Result<Vec<String>> {
    let progress = &Progress::start(None);
    let mut errors = Vec::new();
    for step in steps {
        match apply::apply(step, progress) {
            Err(error) if !matches!(step, Step::Load(..)) => errors.push(format!("{error:#}.")),
            result => result?,
        }
    }
    let kind = Loaded::find().map_or(target.build.kind, |it| it.build.kind);
    let failure = |what: &str, errors: &[String]| {
        Failure(
            Exit::NoNetwork,
            format!("the {kind} {what} {}", errors.join(" ")),
        )
    };
    let nids = lnet::nids();
    let starts_nets = steps.iter().any(|step| matches!(step, Step::StartLnet(_)));
    if starts_nets && !nids.iter().any(Nid::is_o2ib) {
        // The next switch must not take the work for done.
        apply::apply(&Step::Unload, progress)?;
        bail!(failure(
            "loads, but no o2ib net starts: see dmesg.",
            &errors
        ));
    }
    // A driver that was loaded before may have got settings by hand.
    if node.record.is_none() {
        apply::remember(target, &node.snapshot(None).parameters.settings)?;
    }

    // An import complains of whatever LNet has already. Then only a missing net shows a failure.
    let is_fresh = node.lnet.nis.is_empty()
        && !steps.ends_with(&[Step::StartLnet(true), Step::ImportLnetConf]);
    let mut has_failed = is_fresh && !errors.is_empty();
    for net in &node.lnet_conf_nets {
        if steps.contains(&Step::ImportLnetConf) && nids.iter().all(|nid| nid.net() != net) {
            errors.push(format!("The net {net} is missing."));
            has_failed = true;
        }
    }
    if has_failed {
        bail!(failure(
            "is loaded, but LNet has started only in part:",
            &errors
        ));
    }
    Ok(errors)
}
