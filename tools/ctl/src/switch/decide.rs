// SPDX-License-Identifier: GPL-2.0

//! Whether and how to switch, as a function of the node's state.

use super::journal::Journal;
use super::plan::{self, Step, LNET_CONF};
use crate::cli;
use crate::interface::Address;
use crate::lnet::{self, Configuration, Ni, Release};
use crate::module::options::{Options, Parameters};
use crate::module::{modprobe::Modprobe, Installed, Loaded, Module, Record};
use crate::output::list;
use crate::{state, system};
use anyhow::Result;

/// From this release on, a server tells the MGS of each net that it deletes or adds.
const TELLS_MGS: Release = [2, 16, 58];

/// All that the decision depends on.
#[derive(Clone, Debug, Default)]
pub struct Node {
    pub release: Option<Release>,
    pub loaded: Option<Loaded>,
    pub record: Option<Record>,
    /// The copy of the driver that the last switch has loaded.
    pub copy: Option<Module>,
    pub installed: Installed,
    pub modprobe: Modprobe,
    pub lnet: Configuration,
    /// This includes the rules of `ip2nets`, which may or may not apply to this node.
    pub lnet_conf_has_o2ib: bool,
    /// The nets that an import of that file must start.
    pub lnet_conf_nets: Vec<String>,
    pub addresses: Vec<Address>,
    pub has_targets: bool,
    pub journal: Option<Journal>,
}

impl Node {
    pub fn read() -> Result<Self> {
        let (loaded, copy) = (Loaded::find(), state::path("loaded.ko"));
        let conf = system::read(LNET_CONF).unwrap_or_default();
        Ok(Self {
            release: lnet::release(),
            record: Record::of(loaded.as_ref()),
            loaded,
            copy: copy.exists().then(|| Module::at(copy)).flatten(),
            installed: Installed::find(),
            modprobe: Modprobe::read()?,
            lnet: Configuration::read().or_else(|error| {
                if Journal::exists() {
                    Configuration::only_nis()
                } else {
                    Err(error)
                }
            })?,
            lnet_conf_has_o2ib: conf
                .lines()
                .any(|line| line.split('#').next().is_some_and(|it| it.contains("o2ib"))),
            lnet_conf_nets: lnet::config::named_nets(&conf),
            addresses: Address::all()?,
            has_targets: system::lustre_mounts().iter().any(|mount| mount.is_target),
            journal: Journal::load()?,
        })
    }

    /// The file of the loaded driver, among the installed ones and some `others`.
    pub fn loaded_module<'a>(
        &'a self,
        others: impl IntoIterator<Item = &'a Module>,
    ) -> Option<&'a Module> {
        let own = [&self.copy, &self.installed.rust, &self.installed.c]
            .into_iter()
            .flatten();
        let loaded = self.loaded.as_ref()?;
        own.chain(others).find(|module| loaded.may_be(module))
    }

    /// A switch has loaded the node's first driver, and was killed before it had started the nets.
    pub fn is_half_started(&self) -> bool {
        self.loaded.is_some() && self.journal.as_ref().is_some_and(|it| it.starts)
    }

    /// Whether `target` has to be loaded, although a driver may be.
    pub fn needs_load(&self, target: &Module, request: &cli::Switch) -> bool {
        // Two files that were built from a changed checkout have the same commit.
        let may_differ = request.wanted.contains('/')
            && target
                .build
                .source
                .as_ref()
                .is_some_and(|it| it.ends_with("-dirty") || it == "unknown");
        request.reload
            || may_differ
            || self
                .loaded
                .as_ref()
                .is_none_or(|loaded| loaded.build != target.build)
    }

    /// The journal of the node as it is now.
    pub fn snapshot(&self, fallback: Option<&Module>) -> Journal {
        let parameters = |loaded| {
            Parameters::of(
                loaded,
                self.record.as_ref(),
                &self.modprobe.options,
                self.release,
            )
        };
        Journal {
            lnet: self.lnet.clone(),
            parameters: self.loaded.as_ref().map(parameters).unwrap_or_default(),
            instance: self.loaded.as_ref().map(|it| it.instance),
            fallback: fallback.cloned(),
            ..Journal::default()
        }
    }

    /// A sentence for each of these NIs that could not be added again.
    pub fn lost_addresses(&self, nis: &[Ni]) -> Vec<String> {
        let is_lost = |ni: &&Ni| {
            ni.nid
                .ip()
                .is_some_and(|ip| self.addresses.iter().all(|it| it.ip != ip))
        };
        let say = |ni: &Ni| {
            format!("No interface that is up has the address of {}, so that NI could not be added again: restore or delete it.", ni.nid)
        };
        plan::affected(nis)
            .iter()
            .filter(is_lost)
            .map(say)
            .collect()
    }

    /// The MGS files a server's NIDs under their net's number alone, and hands them out in that order.
    /// A net that is added again displaces any other of its number, and a client may then take the
    /// new first NID for the server's name. Its I/O hangs from then on.
    fn danger_to_clients(&self, nis: &[Ni]) -> Option<String> {
        let mut firsts = Vec::from_iter(nis.iter().map(|ni| &ni.nid));
        firsts.dedup_by_key(|nid| nid.net().to_owned());
        let (name, others) = firsts.split_first()?;
        let is_restarted = |net| plan::nets(plan::affected(nis)).contains(&net);
        let clash = firsts.iter().enumerate().find_map(|(at, nid)| {
            let earlier = firsts[..at]
                .iter()
                .find(|it| it.net_number() == nid.net_number());
            earlier.filter(|_| is_restarted(nid.net())).map(|earlier| {
                format!(
                    "its nets {} and {} have the same number",
                    earlier.net(),
                    nid.net()
                )
            })
        });
        // A client merges one stray NID into the peer that it knows. Two become a peer of their own.
        let strays = nis.iter().filter(|ni| ni.nid.net() != name.net()).count();
        let lower = others.iter().find(|nid| {
            strays > 1 && nid.net_number() < name.net_number() && is_restarted(nid.net())
        });
        let reason = clash.or(lower.map(|nid| {
            format!(
                "its net {} has a lower number than the first net, {}",
                nid.net(),
                name.net()
            )
        }))?;
        (self.has_targets && self.release.is_none_or(|it| it >= TELLS_MGS)).then(|| {
            format!(
                "This server has targets mounted, and {reason}. When such nets are restarted, this Lustre's MGS \
                 gives clients a wrong list of the server's NIDs, and their I/O may hang: unmount the targets or fail them over, and switch then."
            )
        })
    }
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// The wanted driver is loaded.
    Nothing,
    Refuse(Vec<String>),
    /// No driver is loaded, so there is nothing to lose. Or such a start has to be finished.
    Start {
        steps: Vec<Step>,
        notes: Vec<String>,
    },
    Replace(Box<Replacement>),
}

#[derive(Debug, PartialEq)]
pub struct Replacement {
    pub journal: Journal,
    /// The journal is that of an earlier switch, which did not finish.
    pub resumes: bool,
    /// Otherwise the wanted driver is loaded, and only LNet's configuration is incomplete.
    pub loads: bool,
    pub options: Options,
    pub notes: Vec<String>,
}

fn start(node: &Node, target: &Module) -> Decision {
    let (mut steps, mut notes) = (Vec::new(), Vec::new());
    if node.loaded.is_none() {
        let options;
        (options, notes) =
            Parameters::default().carry_to(target, &node.modprobe.options, node.release);
        steps.push(Step::Load(Box::new(target.clone()), options));
    }
    let (by_options, by_file) = (node.modprobe.lnet_has_o2ib, node.lnet_conf_has_o2ib);
    steps.extend((by_options || by_file).then_some(Step::StartLnet(by_options)));
    steps.extend(by_file.then_some(Step::ImportLnetConf));
    if !by_options && !by_file {
        notes.push(format!(
            "Neither {LNET_CONF} nor LNet's options name an o2ib net, so none is started."
        ));
    } else if !node.lnet.nis.is_empty() && plan::affected(&node.lnet.nis).is_empty() {
        let nets = list(plan::nets(&node.lnet.nis));
        notes.push(format!(
            "The o2ib nets come behind {nets}. If one of them should be the first, restart LNet."
        ));
    }
    Decision::Start { steps, notes }
}

/// After an upgrade the loaded driver's own file is gone. The other kind then serves.
fn fallback<'a>(node: &'a Node, target: &'a Module) -> Option<&'a Module> {
    let other = node.installed.get(target.build.kind.other());
    let usable = |module: &&Module| node.installed.obstacles(module).is_empty();
    node.loaded_module([target])
        .filter(usable)
        .or(other.filter(usable))
}

pub fn decide(node: &Node, target: &Module, request: &cli::Switch) -> Decision {
    let loads = node.needs_load(target, request);
    if !loads && node.journal.is_none() {
        return Decision::Nothing;
    }
    let mut obstacles = if loads {
        node.installed.obstacles(target)
    } else {
        Vec::new()
    };
    let journal = match node.journal.as_ref().filter(|it| !it.starts) {
        None if node.is_half_started() && obstacles.is_empty() => return start(node, target),
        Some(old) => Journal {
            lnet: plan::merge(&old.lnet, &node.lnet, old.trial_net.as_deref()),
            ..old.clone()
        },
        None if node.loaded.is_none() && obstacles.is_empty() => return start(node, target),
        None => node.snapshot(fallback(node, target)),
    };
    // A node that an unfinished switch has left without some NIs needs them back in any case.
    if loads && node.loaded.is_some() && node.lnet.nis.len() == journal.lnet.nis.len() {
        obstacles.extend(node.lost_addresses(&node.lnet.nis));
        obstacles.extend(node.danger_to_clients(&node.lnet.nis));
        if journal.fallback.is_none() && !request.force {
            obstacles.push("No driver is installed to go back to if this one fails: install Lustre's own, or add --force.".into());
        }
    }
    if !obstacles.is_empty() {
        return Decision::Refuse(obstacles);
    }
    let (options, notes) =
        journal
            .parameters
            .carry_to(target, &node.modprobe.options, node.release);
    let notes = if loads { notes } else { Vec::new() };
    Decision::Replace(Box::new(Replacement {
        journal,
        resumes: node.journal.is_some(),
        loads,
        options,
        notes,
    }))
}
