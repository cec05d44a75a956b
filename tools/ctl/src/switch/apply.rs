// SPDX-License-Identifier: GPL-2.0

//! Carrying out the steps of a plan.

use super::journal::Journal;
use super::plan::{self, Step, LNET_CONF};
use crate::interface::Address;
use crate::lnet::{self, Configuration, Ni, Peer, Route};
use crate::module::options::{self, Options};
use crate::module::{Kind, Loaded, Module, Record};
use crate::output::list;
use crate::progress::Progress;
use crate::system::{command, feed, has_module, run};
use anyhow::{bail, ensure, Context, Result};
use std::collections::HashSet;
use std::fmt::Write;
use std::thread::sleep;
use std::time::Duration;

fn delete_net(net: &str) -> Result<()> {
    let is_c = Loaded::find().is_some_and(|it| it.build.kind == Kind::C);
    // The C driver of older releases can panic if it is still closing a connection.
    if is_c && net.starts_with("o2ib") && lnet::release().is_some_and(|it| it < [2, 16, 0]) {
        let _ = run(&["lctl", "--net", net, "del_peer"]);
        sleep(Duration::from_secs(1));
    }
    run(&["lnetctl", "net", "del", "--net", net]).map(drop)
}

/// `lnetctl peer add` would also mark them as configured, and discovery would then ignore their changes.
fn lock_peers(peers: &[Peer]) -> Result<()> {
    /// Lustre 2.15 asserts that a UUID has fewer than 32.
    const MOST_NIDS: usize = 16;
    const UUID: &str = "ko2iblndctl";

    // A kill may have left it behind. lctl stops at the first command that fails.
    let _ = run(&["lctl", "del_uuid", UUID]);
    let mut script = String::new();
    for peer in peers {
        for nid in peer.nids().take(MOST_NIDS) {
            writeln!(script, "add_uuid {UUID} {nid}")?;
        }
        writeln!(script, "del_uuid {UUID}")?;
    }
    // That fails if Lustre has been unloaded since it locked them.
    feed(&mut command(&["lctl"]), &script)
        .map(drop)
        .or_else(|_| add_peers(peers))
}

fn add_peers(peers: &[Peer]) -> Result<()> {
    for peer in peers {
        let mut words = vec!["lnetctl", "peer", "add", "--prim_nid", &peer.primary];
        words.extend((!peer.multi_rail).then_some("--non_mr"));
        words.extend(peer.locked.then_some("--lock_prim"));
        // When a net goes, LNet may keep a peer under one of its other NIDs.
        for nid in &peer.others {
            let _ = run(&["lnetctl", "peer", "del", "--prim_nid", nid]);
        }
        // Each fails if LNet has kept that part. The next plan shows what is still missing.
        let _ = run(&words);
        for nid in &peer.others {
            let _ = run(&[&words[..], &["--nid", nid]].concat());
        }
    }
    Ok(())
}

/// One at a time, since some releases give all NIs of an import the tunables of the first.
fn add_ni(ni: &Ni) -> Result<()> {
    // LNet gives an interface's name the first of its addresses.
    let first = Address::all()?
        .into_iter()
        .find(|it| Some(&it.label) == ni.interface.as_ref());
    let by_nid = ni
        .nid
        .ip()
        .zip(first)
        .is_some_and(|(own, first)| own != first.ip);
    let import = |words: &[&str]| {
        let imported = feed(&mut command(words), &ni.to_import(by_nid));
        if !lnet::nids().contains(&ni.nid) {
            imported?;
            bail!("LNet does not have it after 'lnetctl import'");
        }
        Ok(())
    };
    // Through netlink, most of the driver's tunables are not passed on. Without it, IPv6 is not.
    let with_tunables = !by_nid && lnet::imports_by_ioctl();
    if with_tunables && import(&["lnetctl", "import", "--old-api"]).is_ok() {
        return Ok(());
    }
    import(&["lnetctl", "import"])
}

fn add_route(route: &Route) -> Result<()> {
    let numbers = [
        (
            "--hop",
            Some(route.hop).filter(|hop| (1..256).contains(hop)),
        ),
        ("--priority", Some(route.priority.into())),
        (
            "--health_sensitivity",
            route
                .health_sensitivity
                .filter(|&it| it > 1)
                .map(Into::into),
        ),
    ];
    let mut add = command(&[
        "lnetctl",
        "route",
        "add",
        "--net",
        &route.net,
        "--gateway",
        &route.gateway,
    ]);
    for (option, number) in numbers {
        add.args(
            number
                .iter()
                .flat_map(|number| [option.into(), number.to_string()]),
        );
    }
    feed(&mut add, "").map(drop)
}

pub fn apply(step: &Step, progress: &Progress) -> Result<()> {
    Journal::note_step(step);
    progress.step(step);
    let lnetctl = |words: &[&str]| run(&[&["lnetctl"], words].concat()).map(drop);
    let done = match step {
        Step::DeleteNet(net) => delete_net(net),
        Step::Unload => {
            Loaded::find().map_or(Ok(()), |loaded| run(&["rmmod", &loaded.name]).map(drop))
        }
        Step::Load(module, given) => module.insert(&options::spell(given)),
        Step::SetDiscovery(on) => lnetctl(&["set", "discovery", if *on { "1" } else { "0" }]),
        Step::LockPeers(peers) => lock_peers(peers),
        Step::AddPeers(peers) => add_peers(peers),
        Step::AddNi(ni) => add_ni(ni),
        Step::SetHealth(nid, health) => {
            lnetctl(&["net", "set", "--nid", nid, "--health", &health.to_string()])
        }
        Step::AddRoute(route) => add_route(route),
        Step::StartLnet(false) => lnetctl(&["lnet", "configure"]),
        Step::StartLnet(true) => lnetctl(&["lnet", "configure", "--all"]),
        Step::ImportLnetConf => lnetctl(&["import", LNET_CONF]),
    };
    done.with_context(|| format!("could not {step}"))
}

/// What a node is to have.
pub struct Goal<'a> {
    pub lnet: &'a Configuration,
    /// The loaded driver is to go.
    pub unload: bool,
    /// The driver to load if there is none then.
    pub driver: Option<(&'a Module, Options)>,
    /// Nothing is left to go back to, so a step that fails does not stop the others.
    pub last_resort: bool,
}

impl Goal<'_> {
    /// The steps that [`Goal::reach`] is expected to take.
    pub fn steps(&self, now: &Configuration, loaded: bool) -> Vec<Step> {
        let mut steps = self.first_steps(&now.nis, loaded);
        steps.extend(plan::bring_up(
            self.lnet,
            &plan::remainder(&self.lnet.nis, now, self.unload && loaded),
        ));
        steps
    }

    fn first_steps(&self, now: &[Ni], loaded: bool) -> Vec<Step> {
        let mut steps = plan::take_down(&self.lnet.nis, now, self.unload && loaded);
        let driver = self.driver.iter().filter(|_| self.unload || !loaded);
        steps.extend(
            driver.map(|(module, given)| Step::Load(Box::new((*module).clone()), given.clone())),
        );
        steps
    }

    /// Gives the node all of it, or fails with the reason. Returns sentences on what is different nonetheless.
    pub fn reach(&self, progress: &Progress) -> Result<Vec<String>> {
        let attempt = |step: &Step| match apply(step, progress) {
            // The next plan shows whether such a failure matters.
            Err(error) if self.last_resort || matches!(step, Step::AddRoute(_)) => {
                progress.note(format!("warning: {error:#}"));
                Ok(())
            }
            result => result,
        };
        // If only a mount has started LNet, lnetctl can neither delete nor add a net before this.
        // After a kill, LNet may also have been stopped.
        if !has_module("lnet") {
            run(&["modprobe", "lnet"])?;
        }
        run(&["lnetctl", "lnet", "configure"])?;
        // The answer is kept, so that finding it does not lengthen the outage.
        lnet::imports_by_ioctl();
        let lasting: HashSet<_> = plan::lasting_peers(self.lnet)
            .map(|peer| &peer.primary)
            .collect();
        let read = || match Configuration::read_with(|nid| lasting.contains(nid)) {
            Err(_) if self.last_resort => Configuration::only_nis(),
            result => result,
        };
        self.first_steps(&lnet::nis()?, Loaded::find().is_some())
            .iter()
            .try_for_each(attempt)?;

        // With discovery off, LNet takes a peer only once its net is up. That needs a second round.
        let mut now = read()?;
        for round in 0..2 {
            let mut steps = plan::bring_up(self.lnet, &now);
            // LNet raises the health of an NI that works.
            steps.retain(|step| round == 0 || !matches!(step, Step::SetHealth(..)));
            if !steps.is_empty() {
                steps.iter().try_for_each(attempt)?;
                now = read()?;
            }
        }

        let mut notes = plan::changed_tunables(&self.lnet.nis, &now.nis);
        notes.extend(plan::newly_configured(self.lnet, &now));
        let mut missing = Vec::new();
        for step in plan::bring_up(self.lnet, &now) {
            match step {
                Step::SetHealth(..) => {}
                // Lustre locks them only while it is set to, and discovery may have merged two.
                Step::LockPeers(_) => notes.push(format!("LNet declined to {step}.")),
                _ => missing.push(step),
            }
        }
        ensure!(missing.is_empty(), "could not {}", list(missing));
        let nids = |nis: &[Ni]| list(nis.iter().map(|ni| &ni.nid));
        let (wanted, found) = (nids(&self.lnet.nis), nids(&now.nis));
        ensure!(
            found == wanted,
            "the NIDs are {found}, and should be {wanted}"
        );
        Ok(notes)
    }
}

/// Keeps what the next switch must know of the driver that has just been loaded.
pub fn remember(module: &Module, settings: &Options) -> Result<()> {
    let loaded = Loaded::find().context("no driver is loaded")?;
    let module = Some(module).filter(|it| loaded.may_be(it));
    Record::new(&loaded, module, settings.clone(), None).store()?;
    module.map_or(Ok(()), |it| it.keep_copy("loaded").map(drop))
}

/// Brings back the node that the journal describes, as far as that can be done.
pub fn go_back(
    journal: &Journal,
    configured: &Options,
    progress: &Progress,
) -> Result<Vec<String>> {
    // A driver that has nothing to take its place stays, unless the node had none.
    let unload = Loaded::find().map(|it| it.instance) != journal.instance
        && (journal.fallback.is_some() || journal.instance.is_none());
    let options = |module| {
        (
            module,
            journal
                .parameters
                .restore_to(module, configured, lnet::release()),
        )
    };
    let goal = Goal {
        lnet: &journal.lnet,
        unload,
        driver: journal.fallback.as_ref().map(options),
        last_resort: true,
    };
    let mut notes = goal.reach(progress)?;
    if let Some(module) = journal.fallback.as_ref().filter(|_| unload) {
        notes.extend(
            remember(module, &journal.parameters.settings)
                .err()
                .map(|error| format!("{error:#}.")),
        );
    }
    Ok(notes)
}
