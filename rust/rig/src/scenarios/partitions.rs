// SPDX-License-Identifier: GPL-2.0

//! Pools, workers and completion vectors on a node with 4 CPUs in 2 partitions.

use super::{Scenario, Scope};
use crate::node::Node;
use crate::pairing::Pairing;
use crate::status::Status;
use anyhow::{ensure, Result};

const EACH_LNET: Scope = Scope::Only(&[Pairing::MINILNET, Pairing::RUST_RUST]);

pub const SCENARIOS: &[Scenario] =
    &[Scenario::new("partitions", EACH_LNET, partitions).with_partitions()];

fn expect_pools(node: &Node<'_>, cpts: &[&str]) -> Result<()> {
    let pools = Status::pools(node)?;
    ensure!(pools.values("cpt") == cpts, "not in {cpts:?}: {pools:?}");
    Ok(())
}

fn partitions(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    b.up("")?;
    a.up("")?;
    expect_pools(a, &["0", "1"])?;
    a.net_del(0)?;
    a.net_add_in(1)?;
    expect_pools(a, &["1"])?;
    a.verify(b)
}
