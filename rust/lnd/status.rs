// SPDX-License-Identifier: GPL-2.0

//! The files in debugfs, which are YAML.

use super::gate::Gates;
use crate::support::debugfs::{Directory, Show};
use core::fmt::{self, Formatter};
use kernel::{c_str, prelude::*, sync::Arc};

pub(super) fn publish(gates: &Arc<Gates>) -> Result<Directory<Gates>> {
    let files: [(_, Show<Gates>); 2] = [(c_str!("devices"), devices), (c_str!("pools"), pools)];
    Directory::new(c_str!("ko2iblnd"), gates, &files)
}

fn devices(gates: &Gates, f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "devices:")?;
    gates.each_domain(|domain, nets| {
        let device = domain.capabilities();
        writeln!(f, "- device: {}", domain.device())?;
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
        #[cfg(test_hooks)]
        domain
            .checker()
            .map_or(Ok(()), |checker| write!(f, "{checker}"))?;
        writeln!(f, "  nids:")?;
        nets(&mut |net| writeln!(f, "  - {}", net.nid()))
    })
}

fn pools(gates: &Gates, f: &mut Formatter<'_>) -> fmt::Result {
    writeln!(f, "pools:")?;
    gates.each_domain(|_, nets| {
        nets(&mut |net| {
            net.pools().try_for_each(|(number, pools)| {
                write!(f, "- nid: {}\n  cpt: {number}\n{pools}", net.nid())
            })
        })
    })
}
