// SPDX-License-Identifier: GPL-2.0

//! minilnet's counterpart of `lnetctl debug peer`.

use super::{Scenario, ONCE};
use crate::host::Minilnet;
use crate::node::Node;
use anyhow::Result;

pub const SCENARIOS: &[Scenario] = &[Scenario::new("log-peer", ONCE, log_peer)];

fn log_peer(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    Minilnet::control(a.guest, &format!("log_peer to={}", b.nid()))?;
    let summary = format!("{}: peer {}: 1 connections, 0 messages", a.nid(), b.nid());
    a.expect_log(&summary, 1)
}
