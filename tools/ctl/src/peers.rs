// SPDX-License-Identifier: GPL-2.0

//! The command `peers`.

use crate::debugfs;
use crate::lnet::{self, Nid};
use crate::module::{Kind, Loaded};
use crate::output::{table, Outcome};
use crate::system;
use anyhow::{ensure, Context, Result};
use serde::Serialize;
use std::collections::BTreeMap;
use std::fmt::{self, Display, Formatter};

/// Only the Rust driver grants extensions, and nothing else on the wire tells the drivers apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Driver {
    Rust,
    /// Or the Rust driver with `extensions=0`.
    C,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Peer {
    pub nid: Nid,
    pub local_nid: Nid,
    pub driver: Driver,
    pub connections: usize,
    pub mtu: Option<u32>,
    pub last_error: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Peers {
    pub peers: Vec<Peer>,
    /// This node offers extensions, so a connected peer shows its driver.
    pub can_tell: bool,
}

impl Peers {
    pub fn of_rust(peers: Vec<debugfs::Peer>, can_tell: bool) -> Self {
        let peer = |peer: debugfs::Peer| Peer {
            driver: match peer
                .open()
                .map(|it| it.long_messages | it.remote_invalidation)
                .max()
            {
                Some(1..) => Driver::Rust,
                Some(0) if can_tell => Driver::C,
                _ => Driver::Unknown,
            },
            connections: peer.open().count(),
            mtu: peer.open().map(|it| it.mtu).min().filter(|&mtu| mtu > 0),
            nid: peer.nid,
            local_nid: peer.local_nid,
            last_error: peer.last_error_code,
        };
        Self {
            peers: peers.into_iter().map(peer).collect(),
            can_tell,
        }
    }

    fn of_c() -> Result<Self> {
        let (nis, mut peers) = (lnet::nis()?, BTreeMap::new());
        for own in nis.iter().filter(|ni| ni.nid.is_o2ib()) {
            for lnet::Connection { peer, mtu } in
                lnet::connections(&own.nid, &nis).unwrap_or_default()
            {
                let new = Peer {
                    nid: peer.clone(),
                    local_nid: own.nid.clone(),
                    driver: Driver::Unknown,
                    connections: 0,
                    mtu,
                    last_error: None,
                };
                peers.entry(peer).or_insert(new).connections += 1;
            }
        }
        Ok(Self {
            peers: peers.into_values().collect(),
            can_tell: false,
        })
    }
}

pub fn run() -> Result<Peers> {
    let loaded = Loaded::find().context("no driver is loaded")?;
    ensure!(system::is_root(), "only root can see the peers: use sudo.");
    match loaded.build.kind {
        Kind::Rust => Ok(Peers::of_rust(
            debugfs::nis_and_peers(debugfs::Selection::All)?.1,
            loaded
                .parameters
                .get("extensions")
                .is_some_and(|it| it != "0"),
        )),
        Kind::C => Peers::of_c(),
    }
}

impl Outcome for Peers {}

impl Display for Peers {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let row = |peer: &Peer| {
            let driver = format!("{:?}", peer.driver).to_lowercase();
            let (mtu, error) = (
                peer.mtu.map_or("-".into(), |mtu| mtu.to_string()),
                peer.last_error.as_deref().unwrap_or("-"),
            );
            format!(
                "{}\t{}\t{driver}\t{}\t{mtu}\t{error}",
                peer.nid, peer.local_nid, peer.connections
            )
        };
        let head = "PEER\tLOCAL NI\tDRIVER\tCONNECTIONS\tMTU\tLAST ERROR".into();
        writeln!(
            f,
            "{}",
            table([head].into_iter().chain(self.peers.iter().map(row)))
        )?;

        let [rust, c, unknown] = [Driver::Rust, Driver::C, Driver::Unknown]
            .map(|it| self.peers.iter().filter(|peer| peer.driver == it).count());
        writeln!(f, "rust: {rust}, c: {c}, unknown: {unknown}")?;
        if !self.can_tell {
            writeln!(f, "Only a node that runs the Rust driver with extensions=1 can tell its peers' drivers.")?;
        } else if c > 0 {
            writeln!(
                f,
                "A peer that runs the Rust driver with extensions=0 is shown as c."
            )?;
        }
        Ok(())
    }
}
