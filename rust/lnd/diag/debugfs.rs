// SPDX-License-Identifier: GPL-2.0

//! The files in debugfs, which are YAML.

use crate::lnd::{conn::Owner, dev::DevList, peer::Peer};
use crate::support::{
    clock,
    debugfs::{Directory, Show},
    invariant,
    prelude::*,
};
use core::fmt::{self, Formatter};
use kernel::sync::Arc;

pub(crate) fn publish(devs: &Arc<DevList>) -> Result<Directory<DevList>> {
    let files: [(_, Show<DevList>); 4] = [
        (c"devices", devices),
        (c"pools", pools),
        (c"peers", peers),
        (c"driver", driver),
    ];
    Directory::new(c"ko2iblnd", devs, &files)
}

fn driver(_: &DevList, f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "broken_invariants: {}", invariant::count())
}

fn devices(devs: &DevList, f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "devices:")?;
    devs.each_pd(|pd, nets| {
        let device = pd.capabilities();
        writeln!(f, "- device: {}", pd.port())?;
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
        writeln!(f, "  nids:")?;
        nets(&mut |net| writeln!(f, "  - {}", net.nid()))
    })
}

fn pools(devs: &DevList, f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "pools:")?;
    devs.each_net(|net| {
        net.partitions().try_for_each(|(number, partition)| {
            partition.pools().map_or(Ok(()), |pools| {
                write!(f, "- nid: {}\n  cpt: {number}\n{}", net.nid(), **pools)
            })
        })
    })
}

fn peers(devs: &DevList, f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "peers:")?;
    devs.each_net(|net| {
        net.partitions().try_for_each(|(number, partition)| {
            partition.each_peer(|nid, peer| {
                writeln!(f, "- nid: {nid}")?;
                writeln!(f, "  local_nid: {}", net.nid())?;
                writeln!(f, "  cpt: {number}")?;
                describe(peer, f)
            })
        })
    })
}

fn describe(peer: &Peer, f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "  waiting: {}", peer.waiting.len())?;
    if let Some(end) = peer.history.last() {
        let age = clock::now().saturating_sub(end.time) / 1000;
        // A block needs no escapes.
        writeln!(f, "  last_error: >-\n    {}", end.cause)?;
        writeln!(f, "  last_error_age: {age}")?;
    }
    let none = if peer.conns.is_empty() { " []" } else { "" };
    writeln!(f, "  connections:{none}")?;
    peer.conns.iter().try_for_each(|entry| {
        writeln!(f, "  - state: {}", entry.state.name())?;
        (entry.conn).figures(&mut |name, value| writeln!(f, "    {name}: {value}"))
    })
}
