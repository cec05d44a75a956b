// SPDX-License-Identifier: GPL-2.0

//! What differs on InfiniBand, where IPoIB only finds the peers and a subnet administrator the paths.

use super::steps::{resume, staying_connected, wait_for_fatal, without_closes, BACK, OUT};
use super::{Scenario, Scope};
use crate::guest::Adapter;
use crate::node::Node;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("infiniband-port-down", Scope::Minilnet, port_down).strict(is_mlx5),
    Scenario::new("infiniband-ipoib-down", Scope::Minilnet, ipoib_down).strict(is_mlx5),
    Scenario::new("infiniband-new-manager", Scope::All, new_manager).strict(is_mlx5),
    Scenario::new("infiniband-silent-sa", Scope::Minilnet, silent_sa).strict(is_mlx5),
];

fn is_mlx5(adapter: Adapter) -> bool {
    adapter == Adapter::MLX5_IB
}

fn port_down(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    a.start_load(b)?;
    a.guest.set_link(0, false)?;
    wait_for_fatal(a, 0, true)?;
    a.wait_for_log(OUT)?;
    a.guest.set_link(0, true)?;
    a.wait_for_log(BACK)?;
    resume(a, b)
}

/// An open connection carries data without its interface.
fn ipoib_down(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    staying_connected(a, || {
        a.guest.run("ip link set eth0 down")?;
        wait_for_fatal(a, 0, true)?;
        a.verify(b)?;
        a.guest.run("ip link set eth0 up")?;
        wait_for_fatal(a, 0, false)?;
        a.verify(b)
    })
}

/// The events of a subnet manager's restart make IPoIB join its groups again, and cost no message.
fn new_manager(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const LID_CHANGE: u32 = 11;
    const PKEY_CHANGE: u32 = 12;
    const SM_CHANGE: u32 = 13;
    const CLIENT_REREGISTER: u32 = 17;

    a.connect(b, "")?;
    without_closes(a, b, || {
        for event in [SM_CHANGE, CLIENT_REREGISTER, PKEY_CHANGE, LID_CHANGE] {
            a.guest.set_control("port_event", event)?;
            a.verify(b)?;
        }
        Ok(())
    })
}

fn silent_sa(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    a.guest.set_control("sa_silent", 1)?;
    a.verify(b)?;
    a.disconnect(b)?;
    b.wait_for_connections(a, 0)?;
    ensure!(!a.reaches(b.nid())?, "it connected without a path");
    a.wait_for_log("route")?;
    let queries = a.guest.control("path_queries")?;
    a.guest.set_control("sa_silent", 0)?;
    resume(a, b)?;
    ensure!(
        a.guest.control("path_queries")? > queries,
        "it asked for no path"
    );
    Ok(())
}
