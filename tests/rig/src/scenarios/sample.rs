// SPDX-License-Identifier: GPL-2.0

//! The `rdma` layer on its own, in the module `tests/kmod/rdma_ping`.

use super::{Scenario, Scope};
use crate::node::Node;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] =
    &[Scenario::new("rdma-ping", Scope::Minilnet, ping).with_hooks()];

/// It runs beside the driver, and needs nothing of LNet.
fn ping(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let module = a.module.with_file_name("rdma_ping/rdma_ping.ko");
    let bytes = std::fs::read(&module)?;
    let names = |symbol: &str| {
        bytes
            .windows(symbol.len())
            .any(|text| text == symbol.as_bytes())
    };
    ensure!(
        names("rdma_listen") && !names("lnh_"),
        "it has the wrong imports"
    );
    a.connect(b, "")?;
    let (own, other) = (a.guest.address, b.guest.address);
    b.guest.pin_neighbour(a.guest, true)?;
    a.guest.pin_neighbour(b.guest, true)?;
    b.guest.insmod(&module, &format!("local={other}"))?;
    a.guest
        .insmod(&module, &format!("local={own} peer={other}"))?;
    let line = format!("100 pings were answered over {}", a.guest.device(0));
    a.guest
        .wait_until(&line, || Ok(a.guest.run("dmesg")?.contains(&line)))?;
    for (node, peer) in [(a, b), (b, a)] {
        node.guest.run("/sbin/rmmod rdma_ping")?;
        node.guest.pin_neighbour(peer.guest, false)?;
    }
    a.ping(b)
}
