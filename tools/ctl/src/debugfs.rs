// SPDX-License-Identifier: GPL-2.0

//! The Rust driver's files in debugfs.

use crate::lnet::Nid;
use crate::system::in_parallel;
use anyhow::{Context, Result};
use serde::{de::DeserializeOwned, Deserialize, Serialize};
use std::collections::BTreeMap;
use std::{fs, thread};

pub const DIRECTORY: &str = "/sys/kernel/debug/ko2iblnd";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Driver {
    pub commit: String,
    pub broken_invariants: u64,
}

/// An entry of `nis` or `peer_totals`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    pub nid: Nid,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub local_nid: Option<Nid>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_service: Option<bool>,
    #[serde(skip_serializing)]
    pub interface: Option<String>,
    #[serde(skip_serializing)]
    pub outage: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_message_ms: Option<u64>,
    pub messages_sent: u64,
    pub messages_received: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    pub rdma_bytes: u64,
    pub transfers: u64,
    pub failed_transfers: u64,
    pub connects: u64,
    pub open_connections: u64,
    pub closes: BTreeMap<String, u64>,
    pub failed_handshakes: BTreeMap<String, u64>,
    pub outages: Outages,
    pub waits: BTreeMap<String, Waits>,
    pub latency: BTreeMap<String, Latency>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outages {
    pub count: u64,
    pub total_ms: u64,
    pub current_ms: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waits {
    pub count: u64,
    pub total_us: u64,
    pub max_waiting: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Latency {
    pub count: u64,
    pub total_us: u64,
    /// By the upper bound in µs, or `inf`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub buckets: BTreeMap<String, u64>,
}

/// An entry of `peers`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Peer {
    pub nid: Nid,
    pub local_nid: Nid,
    pub oldest_message_ms: u64,
    pub oldest_message_wait: Option<String>,
    #[serde(skip_serializing)]
    pub last_error: Option<String>,
    #[serde(skip_serializing)]
    pub last_error_code: Option<String>,
    #[serde(skip_serializing)]
    pub last_error_age: u64,
    #[serde(skip_serializing)]
    pub connections: Vec<Connection>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Connection {
    pub state: String,
    pub mtu: u32,
    pub long_messages: u8,
    pub remote_invalidation: u8,
}

impl Peer {
    pub fn open(&self) -> impl Iterator<Item = &Connection> {
        self.connections.iter().filter(|it| it.state == "open")
    }
}

fn read(name: &str) -> Result<String> {
    let file = format!("{DIRECTORY}/{name}");
    fs::read_to_string(&file).with_context(|| {
        format!(
            "{file} cannot be read: it takes root, a mounted debugfs, and version 0.2.0 or later"
        )
    })
}

/// Reads a file that is one list. A long one is cut between its entries, and the CPUs share the pieces.
pub fn parse_list<T: DeserializeOwned + Send>(text: &str) -> Result<Vec<T>> {
    // The parser holds all events of a document, so small pieces are faster on one CPU too.
    const PIECE: usize = 32 << 10;
    const MOST_THREADS: usize = 4;

    let (mut rest, mut pieces) = (
        text.split_once('\n').map_or("", |(_, entries)| entries),
        Vec::new(),
    );
    while !rest.is_empty() {
        let cut = rest.get(PIECE..).and_then(|tail| tail.find("\n- "));
        let (piece, tail) = rest.split_at(cut.map_or(rest.len(), |at| PIECE + at + 1));
        pieces.push(piece);
        rest = tail;
    }
    let threads = thread::available_parallelism()
        .map_or(1, usize::from)
        .min(MOST_THREADS);
    let parse = |share: &[&str]| -> Result<Vec<Vec<T>>, _> {
        share
            .iter()
            .map(|piece| yaml_serde::from_str(piece))
            .collect()
    };
    let shares = Vec::from_iter(pieces.chunks(pieces.len().div_ceil(threads).max(1)));
    let parsed: Result<Vec<_>, _> = in_parallel(&shares, |share| parse(share))
        .into_iter()
        .collect();
    Ok(parsed
        .context("a file in debugfs is not as this program knows it")?
        .into_iter()
        .flatten()
        .flatten()
        .collect())
}

/// Reads `peers`. Most of that file is figures of connections that no command shows.
pub fn parse_peers(text: &str) -> Result<Vec<Peer>> {
    const KEPT: [&str; 3] = ["mtu:", "long_messages:", "remote_invalidation:"];

    let is_figure = |line: &str| {
        let word = line
            .strip_prefix("    ")
            .and_then(|rest| rest.split(' ').next());
        word.is_some_and(|word| word.ends_with(':') && !KEPT.contains(&word))
    };
    parse_list(&String::from_iter(
        text.split_inclusive('\n').filter(|line| !is_figure(line)),
    ))
}

pub fn driver() -> Result<Driver> {
    Ok(yaml_serde::from_str(&read("driver")?)?)
}

fn nis() -> Result<Vec<Totals>> {
    parse_list(&read("nis")?)
}

/// Reads `peer_totals` without the buckets, which are a third of it and which no command shows.
pub fn parse_peer_totals(text: &str) -> Result<Vec<Totals>> {
    let mut pieces = text.split(", buckets: {");
    let first = pieces.next();
    let others = pieces.map(|piece| piece.split_once('}').map_or("", |(_, rest)| rest));
    let mut all: Vec<Totals> = parse_list(&String::from_iter(first.into_iter().chain(others)))?;
    // One that has just been displaced has no totals.
    all.retain(|peer| !peer.latency.is_empty());
    Ok(all)
}

pub fn peer_totals() -> Result<Vec<Totals>> {
    parse_peer_totals(&read("peer_totals")?)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Selection {
    All,
    /// The peers that have a message under way.
    Waiting,
}

/// The NIs, and the other nodes that they talk to.
///
/// After a failure, LNet pings its own NIs. Those connections work even if the fabric does not, so
/// they are neither in the NIs' counts nor among the peers.
pub fn nis_and_peers(which: Selection) -> Result<(Vec<Totals>, Vec<Peer>)> {
    let (mut nis, mut text) = (nis()?, read("peers")?);
    let own = Vec::from_iter(nis.iter().map(|ni| ni.nid.clone()));
    if which == Selection::Waiting {
        let starts = Vec::from_iter(own.iter().map(|nid| format!("nid: {nid}\n")));
        let wanted = text.split("\n- ").skip(1).filter(|entry| {
            entry.contains("oldest_message_wait:") || starts.iter().any(|it| entry.starts_with(it))
        });
        text = wanted.fold("peers:".to_owned(), |list, entry| list + "\n- " + entry);
    }
    let (own, others): (Vec<_>, _) =
        (parse_peers(&text)?.into_iter()).partition(|peer| own.contains(&peer.nid));
    for peer in own {
        if let Some(ni) = nis.iter_mut().find(|ni| ni.nid == peer.local_nid) {
            ni.open_connections = ni
                .open_connections
                .saturating_sub(peer.open().count() as u64);
        }
    }
    Ok((nis, others))
}
