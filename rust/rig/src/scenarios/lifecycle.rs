// SPDX-License-Identifier: GPL-2.0

//! Loading, configuring and unloading.

use super::{connect, Scenario, Scope};
use crate::node::Node;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("net-add-del-repeated", Scope::All, add_del_repeated),
    Scenario::new("rmmod-refused", Scope::OneNode, rmmod_refused),
];

fn add_del_repeated(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    connect(a, b, "")?;
    for (from, to) in [(a, b), (b, a), (a, b), (b, a)] {
        a.net_del(0)?;
        b.wait_for_connections(a, 0)?;
        a.net_add(0)?;
        from.ping(to)?;
    }
    Ok(())
}

fn rmmod_refused(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    connect(a, b, "")?;
    ensure!(
        !a.guest.try_run("rmmod ko2iblnd")?.success,
        "the driver unloaded with a net up"
    );
    a.without_errors(b, || a.ping(b))
}
