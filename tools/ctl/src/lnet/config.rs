// SPDX-License-Identifier: GPL-2.0

//! LNet's configuration, and how `lnetctl` spells it.

use super::Nid;
use anyhow::{Context, Result};
use serde::{de::DeserializeOwned, Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt::Write;

pub const FULL_HEALTH: u32 = 1000;
/// The tunables of a net. All others belong to its driver.
pub const NET_TUNABLES: [&str; 4] = [
    "peer_timeout",
    "peer_credits",
    "peer_buffer_credits",
    "credits",
];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Configuration {
    /// In LNet's order, without the loopback NI. The first one's NID is the node's name.
    pub nis: Vec<Ni>,
    pub routes: Vec<Route>,
    pub peers: Vec<Peer>,
    pub discovery: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ni {
    pub nid: Nid,
    pub interface: Option<String>,
    pub up: bool,
    pub health: u32,
    pub cpts: Option<String>,
    pub tunables: BTreeMap<String, Value>,
    /// The PUTs that it has sent.
    #[serde(skip)]
    pub puts: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub net: String,
    pub gateway: Nid,
    pub hop: i64,
    pub priority: u32,
    pub health_sensitivity: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub primary: Nid,
    /// Its other NIDs.
    pub others: Vec<Nid>,
    pub multi_rail: bool,
    /// It has answered LNet's discovery.
    pub discovered: bool,
    /// An administrator has added it, and discovery leaves it alone.
    pub configured: bool,
    /// Lustre knows it by its primary NID, which must therefore stay.
    pub locked: bool,
}

impl Peer {
    pub fn nids(&self) -> impl Iterator<Item = &Nid> {
        [&self.primary].into_iter().chain(&self.others)
    }
}

/// The list under the one key of a document. `lnetctl` prints nothing for an empty list, and repeats
/// the key for each netlink message of a long one.
fn entries<T: DeserializeOwned>(yaml: &str, key: &str) -> Result<Vec<T>> {
    let lines = yaml
        .split_inclusive('\n')
        .filter(|line| line.trim_end().strip_suffix(':') != Some(key));
    let list: Option<Vec<T>> = yaml_serde::from_str(&String::from_iter(lines))
        .with_context(|| format!("the output of 'lnetctl {key} show' cannot be read"))?;
    Ok(list.unwrap_or_default())
}

/// Reads `lnetctl net show -v 3`.
pub fn parse_nis(yaml: &str) -> Result<Vec<Ni>> {
    type Map = Option<BTreeMap<String, Value>>;
    #[derive(Deserialize)]
    struct Net {
        #[serde(rename = "local NI(s)", default)]
        nis: Vec<Shown>,
    }
    #[derive(Deserialize)]
    struct Shown {
        nid: Nid,
        status: String,
        interfaces: Option<BTreeMap<String, String>>,
        sent_stats: Map,
        #[serde(rename = "health stats")]
        health: Map,
        // Lustre 2.14 shows the driver's here too.
        tunables: Map,
        #[serde(rename = "lnd tunables")]
        lnd_tunables: Map,
        #[serde(rename = "CPT")]
        cpts: Option<String>,
    }

    let number = |map: &Map, key| map.as_ref()?.get(key)?.as_u64();
    // Lustre 2.17.0 cannot import its own "True".
    let numeric = |(name, value): (String, Value)| {
        (
            name,
            value.as_bool().map_or(value, |set| u8::from(set).into()),
        )
    };
    let shown = entries::<Net>(yaml, "net")?
        .into_iter()
        .flat_map(|net| net.nis);
    let nis = shown.filter(|ni| ni.nid.net() != "lo").map(|ni| Ni {
        up: ni.status == "up",
        health: number(&ni.health, "health value").map_or(FULL_HEALTH, |value| value as u32),
        puts: number(&ni.sent_stats, "put").unwrap_or(0),
        nid: ni.nid,
        interface: ni.interfaces.and_then(|all| all.into_values().next()),
        cpts: ni.cpts,
        // The timeout is a module parameter or LNet's own, and only shown here.
        tunables: ([ni.tunables, ni.lnd_tunables]
            .into_iter()
            .flatten()
            .flatten())
        .filter(|(name, _)| name != "timeout")
        .map(numeric)
        .collect(),
    });
    Ok(nis.collect())
}

/// Reads `lnetctl route show -v`.
pub fn parse_routes(yaml: &str) -> Result<Vec<Route>> {
    entries(yaml, "route")
}

/// Reads `lnetctl peer show -v 3`.
pub fn parse_peers(yaml: &str) -> Result<Vec<Peer>> {
    const MULTI_RAIL: u32 = 1 << 0;
    const CONFIGURED: u32 = 1 << 3;
    const DISCOVERED: u32 = 1 << 4;
    const LOCK_PRIMARY: u32 = 1 << 20;
    #[derive(Deserialize)]
    struct Shown {
        #[serde(rename = "primary nid")]
        primary: Nid,
        #[serde(rename = "peer state")]
        state: u32,
        #[serde(rename = "peer ni", default)]
        nis: Vec<PeerNi>,
    }
    #[derive(Deserialize)]
    struct PeerNi {
        nid: Nid,
    }

    let peers = entries::<Shown>(yaml, "peer")?
        .into_iter()
        .map(|peer| Peer {
            others: peer
                .nis
                .into_iter()
                .map(|ni| ni.nid)
                .filter(|nid| *nid != peer.primary)
                .collect(),
            primary: peer.primary,
            multi_rail: peer.state & MULTI_RAIL != 0,
            discovered: peer.state & DISCOVERED != 0,
            configured: peer.state & CONFIGURED != 0,
            locked: peer.state & LOCK_PRIMARY != 0,
        });
    Ok(peers.filter(|peer| peer.primary.net() != "lo").collect())
}

/// Reads `lnetctl global show`.
pub fn parse_discovery(yaml: &str) -> Result<bool> {
    let document: Value = yaml_serde::from_str(yaml)?;
    let discovery = document["global"]["discovery"].as_u64();
    Ok(discovery.context("'lnetctl global show' does not show discovery")? != 0)
}

impl Ni {
    /// The input with which `lnetctl import` adds it, by its interface or else `by_nid`.
    ///
    /// Before Lustre 2.16, that takes only lists which are indented, and YAML libraries write others.
    pub fn to_import(&self, by_nid: bool) -> String {
        let mut yaml = format!(
            "net:\n    - net type: {}\n      local NI(s):\n",
            self.nid.net()
        );
        let _ = match &self.interface {
            Some(name) if !by_nid => {
                writeln!(yaml, "        - interfaces:\n              0: {name}")
            }
            _ => writeln!(yaml, "        - nid: {}", self.nid),
        };
        for (section, of_net) in [("tunables", true), ("lnd tunables", false)] {
            let own = self
                .tunables
                .iter()
                .filter(|(name, _)| NET_TUNABLES.contains(&name.as_str()) == of_net);
            let lines = String::from_iter(
                own.map(|(name, value)| format!("              {name}: {value}\n")),
            );
            if !lines.is_empty() {
                let _ = write!(yaml, "          {section}:\n{lines}");
            }
        }
        yaml.extend(
            self.cpts
                .iter()
                .map(|cpts| format!("          CPT: \"{cpts}\"\n")),
        );
        yaml
    }
}

/// The nets that a file such as `lnet.conf` names, as LNet spells them, without the loopback net.
pub fn named_nets(text: &str) -> Vec<String> {
    let net = |line: &str| {
        let (_, name) = line.split('#').next()?.split_once("net type:")?;
        match super::nid::split_net(name.trim().trim_matches(['"', '\''])) {
            ("" | "lo", _) => None,
            (kind, 0) => Some(kind.into()),
            (kind, number) => Some(format!("{kind}{number}")),
        }
    };
    text.lines().filter_map(net).collect()
}
