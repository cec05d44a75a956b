// SPDX-License-Identifier: GPL-2.0

//! `ko2iblndctl switch` on a client, a server and a router.

use super::{routers, Need, Scenario, AGAINST_C, REAL_LNET};
use crate::filesystem::{FileSystem, MOUNT, SOURCE};
use crate::guest::host_file;
use crate::host::{Op, Transfer, BY_RDMA};
use crate::node::Node;
use crate::pairing::Driver;
use crate::tools::{configuration, ctl, expect_loaded, expect_refusal, with_installed};
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("switch-goes-back", AGAINST_C, goes_back)
        .needing(Need::OneLustre)
        .without_adapters(),
    Scenario::new("switch-mounted", AGAINST_C, mounted)
        .with_file_system()
        .with_two_rails()
        .without_adapters(),
    Scenario::new("switch-router", REAL_LNET, router)
        .with_router(Driver::Rust)
        .without_adapters(),
];

/// Switches to `what`, which is that `driver`, and checks that nothing else has changed.
fn switch(node: &Node<'_>, what: &str, driver: Driver) -> Result<()> {
    let before = configuration(node)?;
    let said = node.guest.run(&ctl(&format!("switch {what}")))?;
    expect_loaded(node, driver)?;
    let after = configuration(node)?;
    ensure!(after == before, "{said}\n{before}\nbecame\n{after}");
    Ok(())
}

fn goes_back(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    with_installed(&[a], || {
        expect_refusal(a, "switch rust", &["no driver is loaded"])?;
        // The C driver cannot start with so small a pool.
        a.up("fmr_pool_size=64 peer_credits=16")?;
        b.up("")?;
        a.set_parameter("keepalive", 77)?;
        a.ping(b)?;
        let before = configuration(a)?;
        expect_refusal(a, "switch /etc/passwd", &["is no ko2iblnd module"])?;
        expect_refusal(a, "switch rusty", &["neither rust, c nor a file"])?;
        a.expect_log("down", 0)?;

        expect_refusal(
            a,
            "switch c",
            &["Going back to the Rust driver", "the switch failed"],
        )?;
        expect_loaded(a, Driver::Rust)?;
        ensure!(configuration(a)? == before, "the configuration has changed");
        a.verify(b)?;
        a.host.stop_traffic()?;

        // A driver that cannot be unloaded gets its nets back. If none can be loaded, the next switch does that.
        for (tool, outcome) in [("rmmod", "the switch failed"), ("insmod", "neither driver")] {
            let failing = format!(
                "env 'BASH_FUNC_{tool}%%=() {{ false; }}' {}",
                ctl("switch rust")
            );
            let said = a.guest.try_run(&failing)?;
            ensure!(
                !said.success && said.text.contains(outcome),
                "{}",
                said.text
            );
        }
        a.guest.run(&ctl("switch rust"))?;
        ensure!(configuration(a)? == before, "the configuration is lost");

        a.guest.run("ip address flush dev eth0")?;
        expect_refusal(a, "switch rust", &["could not be added again"])?;
        a.guest
            .run(&format!("ip address add {}/24 dev eth0", a.guest.address))?;

        // The C driver comes up, but b now refuses new connections from a.
        a.down()?;
        a.up("")?;
        a.reconnect(b)?;
        a.set_parameter("use_privileged_port", 0)?;
        b.set_parameter("require_privileged_port", 1)?;
        expect_refusal(a, "switch c", &["No answer came", "the switch failed"])?;
        expect_loaded(a, Driver::Rust)?;
        b.set_parameter("require_privileged_port", 0)?;
        a.reconnect(b)
    })
}

/// The client mounts through the server's second NID, and the nets are in another order on each.
fn mounted(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const PEER: &str = "--prim_nid 10.0.0.9@o2ib";

    a.up("peer_credits=16 keepalive=77")?;
    a.net_add_on(1, "eth1")?;
    b.load_driver("peer_credits=16")?;
    b.net_add_on(1, "eth1")?;
    b.net_add(0)?;
    b.guest
        .run(&format!("lnetctl peer add {PEER} --nid 10.0.1.9@o2ib1"))?;
    let added = || b.guest.run("lnetctl peer show --nid 10.0.0.9@o2ib");
    let peer = added()?;

    let files = FileSystem::mount(a, b)?;
    with_installed(&[a, b], || {
        let module = host_file(&a.module);
        let steps = [
            (b, "rust", Driver::Rust),
            (a, "c", Driver::C),
            (a, &module, Driver::Rust),
            (b, "C", Driver::C),
        ];
        files.write(&format!("cp {SOURCE} old"))?;
        let writer = a.guest.spawn(&format!(
            ": >/run/writing; while [ -e /run/writing ]; do
                /bin/dd status=none if={SOURCE} of={MOUNT}/new bs=64k count=4 oflag=direct conv=notrunc
                echo >>/run/rounds; sleep 1
            done"
        ))?;
        let rounds = || a.guest.try_run("wc -l </run/rounds").map(|it| it.text);
        for (node, what, driver) in steps {
            switch(node, what, driver)?;
            let before = rounds()?;
            a.guest
                .wait_until("the writer went on", || Ok(rounds()? != before))?;
        }
        a.guest.run("rm /run/writing")?;
        writer.finish()?;
        a.guest.run("rm /run/rounds").map(drop)
    })?;
    files.write(&format!("head -c 262144 {SOURCE} >/run/model/new"))?;
    files.verify("cat old new")?;
    ensure!(added()? == peer, "{peer} became {}", added()?);
    for node in [a, b] {
        let log = node.guest.log()?;
        let eviction = log.iter().find(|line| line.contains("evict"));
        ensure!(eviction.is_none(), "{eviction:?}");
    }
    b.guest.run(&format!("lnetctl peer del {PEER}"))?;
    b.allow_both_drivers();
    files.unmount()
}

/// The router's nets are of two kinds, and its neighbour has a route through it.
fn router(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    routers::with_tcp_beyond_router(a, b, || switch_along_route(a, b))
}

fn switch_along_route(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let router = a.router()?;
    b.load_driver("")?;
    routers::add_routes(a, b, "tcp")?;
    // Its neighbours find a router alive again at their next check.
    for node in [a, b] {
        node.guest
            .run("echo 2 >/sys/module/lnet/parameters/alive_router_check_interval")?;
    }
    let ping = format!("lnetctl ping --timeout 2 {}@tcp", b.guest.address);
    with_installed(&[a, router], || {
        for (node, what, driver) in [
            (router, "c", Driver::C),
            (a, "rust", Driver::Rust),
            (router, "rust", Driver::Rust),
        ] {
            switch(node, what, driver)?;
            a.guest
                .wait_until("b answered", || Ok(a.guest.try_run(&ping)?.success))?;
        }
        Ok(())
    })?;
    routers::forward(
        a,
        b,
        [Op::Put, Op::Get].map(|op| Transfer::new(op, BY_RDMA)),
    )?;
    a.host.stop_traffic()
}
