// SPDX-License-Identifier: GPL-2.0

//! Showing that each o2ib NI reaches a peer by a connection of its own.

use crate::lnet::{self, Configuration, Ni, Nid};
use crate::output::list;
use crate::system::in_parallel;
use anyhow::{ensure, Result};
use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How many peers are asked beforehand for each NI, and how many of those are kept.
const ASKED: usize = 6;
const KEPT: usize = 3;
const PATIENCE: Duration = Duration::from_secs(20);

/// For each NI, peers on its net that have answered it.
pub type Witnesses = BTreeMap<Nid, Vec<Nid>>;

/// The peers to ask on an NI's net: those that were `named`, and those that are `connected` or else discovered.
pub fn candidates(ni: &Ni, now: &Configuration, named: &[Nid], connected: &[Nid]) -> Vec<Nid> {
    let is_on_net = |nid: &&Nid| nid.net() == ni.nid.net();
    let known = now
        .peers
        .iter()
        .filter(|peer| peer.discovered)
        .flat_map(|peer| peer.nids())
        .filter(|_| !connected.iter().any(|nid| is_on_net(&nid)));
    let mut all = Vec::new();
    for nid in named.iter().chain(connected).chain(known).filter(is_on_net) {
        if all.len() < ASKED && !all.contains(nid) && now.nis.iter().all(|own| own.nid != *nid) {
            all.push(nid.clone());
        }
    }
    all
}

fn o2ib(nis: &[Ni]) -> Vec<&Ni> {
    nis.iter().filter(|ni| ni.nid.is_o2ib()).collect()
}

/// A ping without a source may take another NI, so this one must also have a connection.
fn is_connected(nid: &Nid, nis: &[Ni]) -> bool {
    lnet::connections(nid, nis).map_or_else(lnet::pings_have_source, |all| !all.is_empty())
}

pub fn find_witnesses(now: &Configuration, named: &[Nid]) -> Witnesses {
    let nis = o2ib(&now.nis);
    let open = nis
        .iter()
        .filter_map(|ni| lnet::connections(&ni.nid, &now.nis));
    let open = Vec::from_iter(open.flatten().map(|it| it.peer));
    let found = in_parallel(&nis, |ni| {
        let asked = candidates(ni, now, named, &open);
        let answers = in_parallel(&asked, |peer| {
            lnet::ping(&ni.nid, peer).then(|| peer.clone())
        });
        (
            ni.nid.clone(),
            Vec::from_iter(answers.into_iter().flatten().take(KEPT)),
        )
    });
    found
        .into_iter()
        .filter(|(nid, peers)| !peers.is_empty() && is_connected(nid, &now.nis))
        .collect()
}

/// The o2ib NIs that nothing can prove.
pub fn unproved(witnesses: &Witnesses, nis: &[Ni]) -> Vec<Nid> {
    o2ib(nis)
        .into_iter()
        .map(|ni| ni.nid.clone())
        .filter(|nid| !witnesses.contains_key(nid))
        .collect()
}

pub fn prove(witnesses: &Witnesses, nis: &[Ni]) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    let silent = in_parallel(&Vec::from_iter(witnesses), |&(nid, peers)| {
        while Instant::now() < deadline {
            if peers.iter().any(|peer| lnet::ping(nid, peer)) && is_connected(nid, nis) {
                return None;
            }
            sleep(Duration::from_millis(500));
        }
        Some(format!("{nid} got no connection to {}", list(peers)))
    });
    let silent = Vec::from_iter(silent.into_iter().flatten());
    ensure!(
        silent.is_empty(),
        "in {} seconds, {}",
        PATIENCE.as_secs(),
        silent.join(", and ")
    );
    Ok(())
}
