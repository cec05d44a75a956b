// SPDX-License-Identifier: GPL-2.0

//! Nodes with two interfaces.

use super::{Scenario, Scope};
use crate::host::Nid;
use crate::node::Node;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[Scenario::new("rails-apart", Scope::Minilnet, apart)
    .with_two_rails()
    .rxe_only()];

/// Starts net 0 on `eth0` and net 1 on `eth1`.
fn up_on_both(node: &Node<'_>, parameters: &str) -> Result<()> {
    node.up(parameters)?;
    node.net_add_on(1, "eth1")
}

fn second_nid(node: &Node<'_>) -> Nid {
    Nid {
        address: node.guest.address_of(1),
        net: 1,
    }
}

/// Cutting one rail leaves the NI on the other alone.
fn apart(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    up_on_both(a, "")?;
    up_on_both(b, "")?;
    a.guest.run(&a.ping_command(second_nid(b)))?;
    a.guest.set_link(1, false)?;
    ensure!(!a.reaches(second_nid(b))?, "b answered over a cut rail");
    a.ping(b)?;
    a.guest.set_link(1, true)?;
    a.guest
        .wait_until("the rail worked again", || a.reaches(second_nid(b)))
}
