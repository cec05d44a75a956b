// SPDX-License-Identifier: GPL-2.0

//! Loading, configuring and unloading.

use super::{connect, Scenario, Scope};
use crate::node::Node;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("module-parameters", Scope::OneNode, module_parameters),
    Scenario::new("net-add-del-repeated", Scope::All, add_del_repeated),
    Scenario::new("rmmod-refused", Scope::OneNode, rmmod_refused),
    Scenario::new("missing-interface", Scope::OneNode, missing_interface),
];

/// The C driver's parameters, with its defaults.
const PARAMETERS: &str = "service=987 cksum=0 timeout=50 nscheds=0 conns_per_peer=1 ntx=512 \
    credits=256 peer_credits=8 peer_credits_hiw=0 peer_buffer_credits=0 peer_timeout=180 \
    ipif_name=ib0 retry_count=5 rnr_retry_count=6 keepalive=100 ib_mtu=0 concurrent_sends=0 \
    use_fastreg_gaps=0 map_on_demand=1 fmr_pool_size=512 fmr_flush_trigger=384 fmr_cache=1 \
    dev_failover=0 require_privileged_port=0 use_privileged_port=1 wrq_sge=2 tos=-1";

fn module_parameters(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.load_driver("")?;
    let shown = a
        .guest
        .run("cd /sys/module/ko2iblnd/parameters; grep . *")?
        .replace(':', "=");
    for parameter in PARAMETERS.split_whitespace() {
        ensure!(
            shown.lines().any(|line| line == parameter),
            "no {parameter} in:\n{shown}"
        );
    }
    ensure!(
        !shown.contains("test_"),
        "a normal build has test hooks:\n{shown}"
    );

    a.net_add(0)?;
    b.up(PARAMETERS)?;
    a.ping(b)
}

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

fn missing_interface(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.load_driver("")?;
    ensure!(
        a.host.net_add(a.guest, 0, "absent0").is_err(),
        "a net started on no interface"
    );
    a.net_add(0)?;
    b.up("")?;
    a.ping(b)
}
