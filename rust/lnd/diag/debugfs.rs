// SPDX-License-Identifier: GPL-2.0

//! The files in debugfs, which are YAML.
//!
//! The files that grow with the number of peers hold a lock only while they copy one entry, so a
//! reader does not hold up traffic.

use crate::{
    lnd::{
        conn::Owner,
        dev::DevList,
        net::Net,
        peer::{Partition, Summary},
    },
    lnet::Build,
    proto::{code::Code, nid::Nid, report::Map, Millis},
    rdma::Pd,
    support::{
        clock,
        debugfs::{self, Directory, Show},
        invariant,
        prelude::*,
    },
};
use core::fmt::{self, Formatter};
use kernel::sync::Arc;

pub(crate) fn publish(devs: &Arc<DevList>) -> Result<Directory<DevList>> {
    let files: [(_, Show<DevList>); 6] = [
        (c"driver", driver),
        (c"devices", devices),
        (c"nis", nis),
        (c"pools", pools),
        (c"peers", peers),
        (c"peer_totals", peer_totals),
    ];
    Directory::new(c"ko2iblnd", devs, &files)
}

/// Writes `key` and a list, in which `entry` writes what follows the dash of each of the `items`.
fn list<T>(
    f: &mut Formatter<'_>,
    (indent, key): (&str, &str),
    items: impl IntoIterator<Item = T>,
    mut entry: impl FnMut(&mut Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    let mut items = items.into_iter().peekable();
    let none = if items.peek().is_none() { " []" } else { "" };
    writeln!(f, "{indent}{key}:{none}")?;
    for item in items {
        debugfs::between_entries();
        write!(f, "{indent}- ")?;
        entry(f, item)?;
    }
    Ok(())
}

fn driver(_: &DevList, f: &mut Formatter<'_>) -> fmt::Result {
    let build = Build::get();
    writeln!(f, "version: \"{}\"", build.version)?;
    writeln!(f, "commit: \"{}\"", build.commit)?;
    writeln!(f, "broken_invariants: {}", invariant::count())
}

fn devices(devs: &DevList, f: &mut Formatter<'_>) -> fmt::Result {
    let pd_of = |net: &Net| net.ni.device().map(|(pd, _)| pd);
    let nets_on = |pd: &Arc<Pd>| {
        let pd = pd.clone();
        (devs.nets()).filter(move |net| pd_of(net).is_some_and(|own| Arc::ptr_eq(&own, &pd)))
    };
    // List each protection domain once, at the first net that uses it.
    let pds = devs.nets().filter_map(|net| {
        pd_of(&net).filter(|pd| nets_on(pd).next().is_some_and(|it| it.nid() == net.nid()))
    });
    list(f, ("", "devices"), pds, |f, pd| {
        let device = pd.capabilities();
        writeln!(f, "device: {}", pd.port())?;
        writeln!(f, "  transport: {}", device.transport)?;
        writeln!(f, "  mad_size: {}", device.mad_size)?;
        writeln!(f, "  numa_node: {}", device.node)?;
        writeln!(f, "  gap_regions: {}", device.gap_registration)?;
        writeln!(f, "  page_sizes: {:#x}", device.page_sizes)?;
        writeln!(f, "  max_region_pages: {}", device.region_pages)?;
        writeln!(f, "  max_wr: {}", device.requests)?;
        writeln!(f, "  max_sge: {}", device.sges)?;
        writeln!(f, "  max_cqe: {}", device.completions)?;
        writeln!(f, "  completion_vectors: {}", device.completion_vectors)?;
        list(f, ("  ", "nids"), nets_on(&pd), |f, net| {
            writeln!(f, "{}", net.nid())
        })
    })
}

/// What the oldest message of a peer waits for, and since when.
fn oldest(partition: &Partition, peer: &Summary) -> Option<(&'static str, Millis)> {
    let conns = partition.conns_of(peer.nid);
    let waits = conns.filter_map(|entry| entry.conn.longest_wait());
    let waits = waits.map(|(wait, since)| (wait.name(), since));
    let unconnected = peer.waiting_since.map(|since| ("connection", since));
    Iterator::chain(waits, unconnected).min_by_key(|&(_, since)| since)
}

fn write_oldest(f: &mut Formatter<'_>, oldest: Option<(&str, Millis)>) -> fmt::Result {
    let age = oldest.map_or(0, |(_, since)| clock::now().saturating_sub(since));
    writeln!(f, "  oldest_message_ms: {age}")?;
    oldest.map_or(Ok(()), |(wait, _)| {
        writeln!(f, "  oldest_message_wait: {wait}")
    })
}

fn nis(devs: &DevList, f: &mut Formatter<'_>) -> fmt::Result {
    list(f, ("", "nis"), devs.nets(), |f, net| {
        writeln!(f, "nid: {}", net.nid())?;
        writeln!(f, "  interface: \"{}\"", net.ni.address.label)?;
        if let Some((pd, _)) = net.ni.device() {
            writeln!(f, "  device: {}", pd.port())?;
        }
        let outage = net.ni.outage();
        writeln!(f, "  in_service: {}", outage.is_none())?;
        if let Some(outage) = outage {
            // A YAML block scalar needs no escaping.
            writeln!(f, "  outage: >-\n    {outage}")?;
            writeln!(f, "  outage_code: {}", Code::from(outage))?;
        }
        let causes = net.ni.stats.outage_causes();
        writeln!(f, "  outage_causes: {}", Map(causes.counts()))?;

        let waits = net.partitions().filter_map(|(_, partition)| {
            let waits = partition.peers().filter_map(|peer| {
                debugfs::between_entries();
                oldest(partition, &peer)
            });
            waits.min_by_key(|&(_, since)| since)
        });
        write_oldest(f, waits.min_by_key(|&(_, since)| since))?;
        net.ni.stats.report().write(f, clock::now())
    })
}

/// Each partition of each NI, with the NI's NID and the partition's number.
fn partitions(devs: &DevList) -> impl Iterator<Item = (Nid, usize, Arc<Partition>)> + '_ {
    devs.nets().flat_map(|net| {
        let mut index = 0..;
        core::iter::from_fn(move || {
            let (number, partition) = net.partitions().nth(index.next()?)?;
            Some((net.nid(), number, partition.clone()))
        })
    })
}

fn pools(devs: &DevList, f: &mut Formatter<'_>) -> fmt::Result {
    let all = partitions(devs).filter_map(|(nid, cpt, own)| Some((nid, cpt, own.pools()?)));
    list(f, ("", "pools"), all, |f, (nid, cpt, pools)| {
        write!(f, "nid: {nid}\n  cpt: {cpt}\n{}", **pools)
    })
}

fn peers(devs: &DevList, f: &mut Formatter<'_>) -> fmt::Result {
    let all = partitions(devs).flat_map(|(local, cpt, partition)| {
        let own = partition.clone();
        Nid::ascending(move |from| own.first_peer(from))
            .filter_map(move |nid| Some((local, cpt, partition.summary(nid)?, partition.clone())))
    });
    list(f, ("", "peers"), all, |f, (local, cpt, peer, partition)| {
        writeln!(f, "nid: {}", peer.nid)?;
        writeln!(f, "  local_nid: {local}")?;
        writeln!(f, "  cpt: {cpt}")?;
        writeln!(f, "  waiting: {}", peer.waiting)?;
        write_oldest(f, oldest(&partition, &peer))?;
        if let Some(end) = peer.last_failure {
            let age = clock::now().saturating_sub(end.time) / 1000;
            writeln!(f, "  last_error: >-\n    {}", end.cause)?;
            writeln!(f, "  last_error_code: {}", Code::from(end.cause))?;
            writeln!(f, "  last_error_age: {age}")?;
        }
        let conns = partition.conns_of(peer.nid);
        list(f, ("  ", "connections"), conns, |f, entry| {
            writeln!(f, "state: {}", entry.state.name())?;
            for (name, value) in entry.conn.figures() {
                writeln!(f, "    {name}: {value}")?;
            }
            Ok(())
        })
    })
}

fn peer_totals(devs: &DevList, f: &mut Formatter<'_>) -> fmt::Result {
    let all = devs.nets().flat_map(|net| {
        let (local, stats, own) = (net.nid(), net.ni.stats.clone(), net.ni.stats.clone());
        Nid::ascending(move |from| own.first_peer(from)).map(move |nid| (local, nid, stats.clone()))
    });
    list(f, ("", "peers"), all, |f, (local, nid, stats)| {
        writeln!(f, "nid: {nid}")?;
        writeln!(f, "  local_nid: {local}")?;
        // A peer that has just been displaced from the statistics has no totals.
        (stats.peer_report(nid)).map_or(Ok(()), |report| report.write(f, clock::now()))
    })
}
