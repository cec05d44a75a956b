// SPDX-License-Identifier: GPL-2.0

//! An interface whose MTU is lowered under load.

use super::steps::{resume, short_timeout};
use super::{Scenario, Scope};
use crate::host::{Op, Transfer};
use crate::node::Node;
use crate::pairing::Driver;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("mtu-lowered-at-sender", Scope::Rust, |a, b| {
        lowered(a, b, a)
    })
    .closing_under_load()
    .rxe_only(),
    Scenario::new("mtu-lowered-at-target", Scope::Rust, |a, b| {
        lowered(a, b, b)
    })
    .closing_under_load()
    .rxe_only(),
];

/// a makes every connection, and its own interface tells it nothing of b's.
fn lowered(a: &Node<'_>, b: &Node<'_>, node: &Node<'_>) -> Result<()> {
    let set_mtu = |mtu| node.guest.run(&format!("ip link set eth0 mtu {mtu}"));
    a.connect(b, &short_timeout(a))?;
    a.start_load(b)?;
    set_mtu(1500)?;
    if node.driver == Driver::Rust {
        node.wait_for_log("its path MTU is 4096, and the interface now takes 1024")?;
    }

    let bulk = [Op::Put, Op::Get].map(|op| Transfer::new(op, 65536).repeat(4, 2));
    a.guest.wait_until("bulk data flowed again", || {
        a.reconnect(b)?;
        a.host.stop_traffic()?;
        let flows = bulk.each_ref().map(|transfer| a.flow(b, transfer));
        Ok(a.host.transfer(&flows).is_ok())
    })?;
    resume(a, b)?;
    let mtus = b.host.path_mtus(b.guest)?;
    ensure!(
        !mtus.is_empty() && mtus.iter().all(|mtu| mtu == "1024"),
        "the path MTUs are {mtus:?}"
    );
    set_mtu(9000).map(drop)
}
