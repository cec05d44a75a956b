// SPDX-License-Identifier: GPL-2.0

//! Asking LNet, through `lnetctl` and `lctl`.

pub mod config;
mod nid;

pub use config::{Configuration, Ni, Peer, Route};
pub use nid::Nid;

use crate::system::{has_module, in_parallel, read, run, transcript};
use anyhow::{bail, Context, Result};
use std::collections::HashSet;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::Duration;

const DEBUGFS: &str = "/sys/kernel/debug/lnet";

/// A release of Lustre, such as `[2, 15, 8]`.
pub type Release = [u32; 3];

/// Finds it in text such as `lctl 2.17.57_62_gc881f8e`.
pub fn parse_release(text: &str) -> Option<Release> {
    let version = text.split_whitespace().last()?;
    let mut numbers = version
        .split(|it: char| !it.is_ascii_digit())
        .map(|it| it.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
}

/// That of Lustre's tools.
pub fn release() -> Option<Release> {
    static RELEASE: LazyLock<Option<Release>> =
        LazyLock::new(|| parse_release(&run(&["lctl", "--version"]).ok()?));
    *RELEASE
}

/// Whether a command of `lnetctl` has an option. Some ignore one that they lack, and do nothing.
pub fn has_option(command: &[&str], option: &str) -> bool {
    transcript(&[&["lnetctl"], command, &["--help"]].concat()).contains(option)
}

/// What `lnetctl net show` prints, unless LNet has not been started.
fn show_nets() -> Result<Option<String>> {
    if !has_module("lnet") {
        return Ok(None);
    }
    match run(&["lnetctl", "net", "show", "-v", "3"]) {
        Ok(shown) => Ok(Some(shown).filter(|it| it.contains("net type"))),
        // It also fails while LNet is stopped, and then there are no NIDs.
        Err(error) if !nids().is_empty() => Err(error),
        Err(_) => Ok(None),
    }
}

pub fn is_started() -> Result<bool> {
    Ok(show_nets()?.is_some())
}

pub fn nis() -> Result<Vec<Ni>> {
    config::parse_nis(&show_nets()?.unwrap_or_default())
}

pub fn nids() -> Vec<Nid> {
    let listed = run(&["lctl", "list_nids"]).unwrap_or_default();
    listed.lines().map(Nid::from).collect()
}

/// `lnetctl` may fail on an empty list, and on one that changes meanwhile. debugfs tells those apart.
fn whole_list<T>(words: &[&str], file: &str, parse: fn(&str) -> Result<Vec<T>>) -> Result<Vec<T>> {
    let mut tries = 5;
    loop {
        let list = run(words).and_then(|shown| parse(&shown));
        if list.as_ref().is_ok_and(|list| !list.is_empty()) {
            return list;
        }
        let table = read(format!("{DEBUGFS}/{file}")).unwrap_or_default();
        if !table
            .lines()
            .any(|line| line.contains('@') && !line.starts_with("0@lo"))
        {
            // Without debugfs, what cannot be read must not pass for nothing.
            return list.or_else(|error| {
                if table.is_empty() && error.is::<yaml_serde::Error>() {
                    Err(error)
                } else {
                    Ok(Vec::new())
                }
            });
        }
        tries -= 1;
        if tries == 0 {
            list?;
            bail!(
                "'{}' shows nothing, although LNet has {file}",
                words.join(" ")
            );
        }
        sleep(Duration::from_millis(500));
    }
}

/// The NIDs of the peers that LNet knows. A read fails if the table changes meanwhile.
fn peer_nids() -> Result<Vec<Nid>> {
    let file = format!("{DEBUGFS}/peers");
    let table = (0..20)
        .find_map(|_| read(&file))
        .with_context(|| format!("{file} cannot be read: mount debugfs"))?;
    let nids = table
        .lines()
        .filter_map(|line| line.split(' ').next())
        .map(Nid::from);
    Ok(nids
        .filter(|nid| !["", "lo"].contains(&nid.net()))
        .collect())
}

/// The peer that has this NID, unless it has just gone.
fn peer_with(nid: &Nid) -> Result<Vec<Peer>> {
    let shown = run(&["lnetctl", "peer", "show", "-v", "3", "--nid", nid]);
    match shown.and_then(|text| config::parse_peers(&text)) {
        Ok(peer) if !peer.is_empty() => Ok(peer),
        _ if !peer_nids()?.contains(nid) => Ok(Vec::new()),
        result => result.and_then(|_| bail!("'lnetctl peer show' does not show {nid}")),
    }
}

/// At least the peers that have a `wanted` NID.
///
/// From Lustre 2.16, the kernel writes the list of all peers into one netlink buffer without looking
/// at its size. A few dozen peers crash the node.
fn peers(wanted: impl Fn(&Nid) -> bool) -> Result<Vec<Peer>> {
    const AT_ONCE: usize = 8;

    if release().is_some_and(|it| it < [2, 15, 50]) {
        return whole_list(
            &["lnetctl", "peer", "show", "-v", "3"],
            "peers",
            config::parse_peers,
        );
    }
    let (mut all, mut seen) = (Vec::new(), HashSet::new());
    for nids in peer_nids()?.chunks(AT_ONCE) {
        let unknown = Vec::from_iter(
            nids.iter()
                .filter(|nid| wanted(nid) && !seen.contains(*nid)),
        );
        for peer in in_parallel(&unknown, |nid| peer_with(nid))
            .into_iter()
            .collect::<Result<Vec<_>>>()?
            .concat()
        {
            if !seen.contains(&peer.primary) {
                seen.extend(peer.nids().cloned());
                all.push(peer);
            }
        }
    }
    Ok(all)
}

impl Configuration {
    pub fn read() -> Result<Self> {
        Self::read_with(|_| true)
    }

    /// It may lack the peers that have no `wanted` NID.
    pub fn read_with(wanted: impl Fn(&Nid) -> bool) -> Result<Self> {
        let Some(nets) = show_nets()? else {
            return Ok(Self::default());
        };
        let routes = whole_list(
            &["lnetctl", "route", "show", "-v"],
            "routes",
            config::parse_routes,
        )?;
        Ok(Self {
            nis: config::parse_nis(&nets)?,
            peers: peers(|nid| wanted(nid) || routes.iter().any(|route| route.gateway == *nid))?,
            routes,
            discovery: config::parse_discovery(&run(&["lnetctl", "global", "show"])?)?,
        })
    }

    /// For a node that needs its nets back, even if its routes and peers cannot be listed.
    pub fn only_nis() -> Result<Self> {
        Ok(Self {
            nis: nis()?,
            discovery: true,
            ..Self::default()
        })
    }
}

pub fn is_router() -> bool {
    read(format!("{DEBUGFS}/routes")).is_some_and(|table| table.starts_with("Routing enabled"))
}

/// How many o2ib NIDs LNet knows.
pub fn count_peer_nis() -> usize {
    peer_nids().map_or(0, |all| all.iter().filter(|nid| nid.is_o2ib()).count())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Connection {
    pub peer: Nid,
    pub mtu: Option<u32>,
}

/// Reads `lctl conn_list`.
pub fn parse_connections(text: &str) -> Vec<Connection> {
    let connection = |line: &str| {
        let mut words = line.split_whitespace();
        let peer = words.next().filter(|word| word.contains('@'))?.into();
        Some(Connection {
            peer,
            mtu: words.nth(1).and_then(|mtu| mtu.parse().ok()),
        })
    };
    text.lines().filter_map(connection).collect()
}

/// The open connections from one of the node's `own` NIs to other nodes.
///
/// `lctl` lists only those of a net's first NI, so they are unknown for any other.
pub fn connections(nid: &Nid, own: &[Ni]) -> Option<Vec<Connection>> {
    let net = nid.net();
    own.iter()
        .find(|ni| ni.nid.net() == net)
        .filter(|first| first.nid == *nid)?;
    let mut all = parse_connections(&run(&["lctl", "--net", net, "conn_list"]).unwrap_or_default());
    all.retain(|connection| own.iter().all(|ni| ni.nid != connection.peer));
    Some(all)
}

/// Whether `lnetctl import` can be kept from using netlink.
pub fn imports_by_ioctl() -> bool {
    static HAS: LazyLock<bool> = LazyLock::new(|| has_option(&["import"], "--old-api"));
    *HAS
}

/// Lustre 2.14 cannot choose the NI from which a ping is sent.
pub fn pings_have_source() -> bool {
    static HAS: LazyLock<bool> = LazyLock::new(|| has_option(&["ping"], "--source"));
    *HAS
}

/// Whether `peer` answers a ping from the NI `source`.
pub fn ping(source: &Nid, peer: &Nid) -> bool {
    let source: &[&str] = if pings_have_source() {
        &["--source", source]
    } else {
        &[]
    };
    let words = [&["lnetctl", "ping"], source, &["--timeout", "3", peer]].concat();
    run(&words).is_ok_and(|answer| answer.contains("primary nid"))
}
