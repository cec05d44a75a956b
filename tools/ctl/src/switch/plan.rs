// SPDX-License-Identifier: GPL-2.0

//! The steps from the configuration that LNet has to the one that it should have.
//!
//! They follow from those two alone. So whatever a kill has left, planning again finishes the work.

use crate::lnet::{config::FULL_HEALTH, Configuration, Ni, Nid, Peer, Route};
use crate::module::{options, options::Options, Module};
use crate::output::list;
use serde::{Serialize, Serializer};
use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display, Formatter};

pub const LNET_CONF: &str = "/etc/lnet.conf";

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    DeleteNet(String),
    Unload,
    Load(Box<Module>, Options),
    SetDiscovery(bool),
    /// Adds peers as Lustre does at a mount: locked to their primary NID, and open to discovery.
    LockPeers(Vec<Peer>),
    AddPeers(Vec<Peer>),
    AddNi(Ni),
    SetHealth(Nid, u32),
    AddRoute(Route),
    /// Starts LNet, and with `true` the nets that its module parameters name.
    StartLnet(bool),
    ImportLnetConf,
}

fn name_peers(all: &[Peer]) -> String {
    match all.len() {
        0..=3 => list(all.iter().map(|peer| &peer.primary)),
        count => format!("{count} peers"),
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::DeleteNet(net) => write!(f, "delete the net {net}"),
            Self::Unload => write!(f, "unload the driver"),
            Self::Load(module, given) if given.is_empty() => write!(f, "load the {}", module.build),
            Self::Load(module, given) => write!(
                f,
                "load the {} with {}",
                module.build,
                options::spell(given)
            ),
            Self::SetDiscovery(on) => {
                write!(f, "switch discovery {}", if *on { "on" } else { "off" })
            }
            Self::LockPeers(all) => write!(f, "restore the primary NID of {}", name_peers(all)),
            Self::AddPeers(all) => write!(f, "add again {}", name_peers(all)),
            Self::AddNi(ni) => write!(f, "add the NI {}", ni.nid),
            Self::SetHealth(nid, health) => write!(f, "set the health of {nid} to {health}"),
            Self::AddRoute(route) => write!(
                f,
                "add the route to {} through {}",
                route.net, route.gateway
            ),
            Self::StartLnet(_) => write!(f, "start LNet"),
            Self::ImportLnetConf => write!(f, "import {LNET_CONF}"),
        }
    }
}

impl Serialize for Step {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The NIs that go down with the driver.
///
/// LNet adds a net at the end, and a node's first NID is its name. So the nets behind the first
/// o2ib net must go and return with it.
pub fn affected(nis: &[Ni]) -> &[Ni] {
    &nis[nis
        .iter()
        .position(|ni| ni.nid.is_o2ib())
        .unwrap_or(nis.len())..]
}

/// The nets of these NIs, in order.
pub fn nets(nis: &[Ni]) -> Vec<&str> {
    let mut nets: Vec<_> = nis.iter().map(|ni| ni.nid.net()).collect();
    nets.dedup();
    nets
}

/// The NIs that must go before those of the `goal` can be added in their order.
fn in_the_way<'a>(goal: &[Ni], now: &'a [Ni], unload: bool) -> &'a [Ni] {
    let stays = |(have, want): &(&Ni, &Ni)| have.nid == want.nid && !(unload && have.nid.is_o2ib());
    let Some(first) = now.get(now.iter().zip(goal).take_while(stays).count()) else {
        return &[];
    };
    &now[now
        .iter()
        .position(|ni| ni.nid.net() == first.nid.net())
        .unwrap_or(0)..]
}

/// The last net goes first. Each list of NIDs that peers hear of then begins with the node's name.
pub fn take_down(goal: &[Ni], now: &[Ni], unload: bool) -> Vec<Step> {
    let nets = nets(in_the_way(goal, now, unload)).into_iter().rev();
    nets.map(|net| Step::DeleteNet(net.into()))
        .chain(unload.then_some(Step::Unload))
        .collect()
}

/// What LNet can be relied on to have left after [`take_down`].
pub fn remainder(goal: &[Ni], now: &Configuration, unload: bool) -> Configuration {
    let gone = nets(in_the_way(goal, &now.nis, unload));
    let stays = |nid: &Nid| !gone.contains(&nid.net());
    let mut left = now.clone();
    left.nis.retain(|ni| stays(&ni.nid));
    left.peers.retain(|peer| peer.nids().all(stays));
    left.routes.retain(|route| stays(&route.gateway));
    left
}

/// LNet names a gateway by its primary NID once it has discovered that.
fn has_route(now: &Configuration, route: &Route, goal: &Configuration) -> bool {
    let is_same_node = |other: &Nid| {
        let has_both = |peer: &Peer| {
            [other, &route.gateway]
                .iter()
                .all(|nid| peer.nids().any(|it| it == *nid))
        };
        *other == route.gateway || now.peers.iter().chain(&goal.peers).any(has_both)
    };
    now.routes
        .iter()
        .any(|it| it.net == route.net && is_same_node(&it.gateway))
}

/// The peers that discovery would not bring back as they were.
pub fn lasting_peers(lnet: &Configuration) -> impl Iterator<Item = &Peer> {
    lnet.peers
        .iter()
        .filter(|peer| peer.configured || peer.locked)
}

/// The lasting peers that LNet lacks: those that were added, and those that are only locked.
fn missing_peers(goal: &Configuration, now: &Configuration) -> (Vec<Peer>, Vec<Peer>) {
    let known: HashMap<_, _> = now.peers.iter().map(|peer| (&peer.primary, peer)).collect();
    let is_back = |peer: &Peer| match known.get(&peer.primary) {
        Some(own) if peer.configured => {
            own.configured && peer.others.iter().all(|nid| own.others.contains(nid))
        }
        Some(own) => own.locked || own.configured,
        None => false,
    };
    lasting_peers(goal)
        .filter(|peer| !is_back(peer))
        .cloned()
        .partition(|peer| peer.configured)
}

/// Peers come first, or the first message would have them discovered under any name.
pub fn bring_up(goal: &Configuration, now: &Configuration) -> Vec<Step> {
    let (added, locked) = missing_peers(goal, now);
    let mut steps = Vec::new();
    steps.extend((goal.discovery != now.discovery).then_some(Step::SetDiscovery(goal.discovery)));
    steps.extend((!added.is_empty()).then_some(Step::AddPeers(added)));
    steps.extend((!locked.is_empty()).then_some(Step::LockPeers(locked)));
    for ni in &goal.nis {
        let present = now.nis.iter().find(|it| it.nid == ni.nid);
        steps.extend(present.is_none().then(|| Step::AddNi(ni.clone())));
        if ni.health < FULL_HEALTH && present.is_none_or(|it| it.health == FULL_HEALTH) {
            steps.push(Step::SetHealth(ni.nid.clone(), ni.health));
        }
    }
    steps.extend(
        (goal
            .routes
            .iter()
            .filter(|route| !has_route(now, route, goal))
            .cloned())
        .map(Step::AddRoute),
    );
    steps
}

/// Adds to a `saved` configuration what has been added to LNet since, except for a trial's net.
pub fn merge(saved: &Configuration, now: &Configuration, trial_net: Option<&str>) -> Configuration {
    let mut all = saved.clone();
    for ni in now.nis.iter().filter(|ni| Some(ni.nid.net()) != trial_net) {
        if all.nis.iter().all(|it| it.nid != ni.nid) {
            let behind = all.nis.iter().rposition(|it| it.nid.net() == ni.nid.net());
            all.nis
                .insert(behind.map_or(all.nis.len(), |at| at + 1), ni.clone());
        }
    }
    all.routes.extend(
        now.routes
            .iter()
            .filter(|route| !has_route(saved, route, now))
            .cloned(),
    );
    let known: HashSet<_> = saved.peers.iter().flat_map(Peer::nids).collect();
    let is_new = |peer: &&Peer| {
        peer.nids()
            .all(|nid| !known.contains(nid) && Some(nid.net()) != trial_net)
    };
    all.peers.extend(now.peers.iter().filter(is_new).cloned());
    all
}

/// A sentence on the peers that were only locked, and have had to be added as configured ones.
pub fn newly_configured(goal: &Configuration, now: &Configuration) -> Option<String> {
    let locked = goal.peers.iter().filter(|it| it.locked && !it.configured);
    let locked: HashSet<_> = locked.map(|peer| &peer.primary).collect();
    let is_changed = |peer: &&Peer| peer.configured && locked.contains(&peer.primary);
    let changed = Vec::from_iter(now.peers.iter().filter(is_changed).cloned());
    (!changed.is_empty()).then(|| {
        format!(
            "To keep the primary NID of {}, the switch used 'lnetctl peer add'. Discovery ignores the changes of such a peer until 'lnetctl peer del' removes it.",
            name_peers(&changed)
        )
    })
}

/// A sentence for each tunable that has not returned as it was. A driver may round in its own way.
pub fn changed_tunables(goal: &[Ni], now: &[Ni]) -> Vec<String> {
    let pairs = goal
        .iter()
        .filter_map(|old| Some((old, now.iter().find(|it| it.nid == old.nid)?)));
    let mut notes = Vec::new();
    for (old, new) in pairs {
        for (name, was) in &old.tunables {
            let is = new.tunables.get(name).filter(|is| *is != was);
            notes.extend(is.map(|is| format!("{name} of {} was {was}, and is now {is}.", old.nid)));
        }
        if let Some((was, is)) = old
            .cpts
            .as_ref()
            .zip(new.cpts.as_ref())
            .filter(|(was, is)| was != is)
        {
            notes.push(format!(
                "The partitions of {} were {was}, and are now {is}.",
                old.nid
            ));
        }
    }
    notes
}
