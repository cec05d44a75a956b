// SPDX-License-Identifier: GPL-2.0

//! `ko2iblndctl switch` on a client and a server that do I/O, and on a router.

use super::switch::{add_tcp, on_a, remove_tcp, switch, switch_by};
use super::{routers, Scenario, REAL_LNET};
use crate::filesystem::{FileSystem, MOUNT, SOURCE};
use crate::guest::host_file;
use crate::host::{Lustre, Op, Transfer, BY_RDMA};
use crate::node::Node;
use crate::pairing::Driver;
use crate::ssh::with_ssh;
use crate::tools::{ctl, expect_exit, with_installed};
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    on_a("switch-mounted", mounted)
        .with_file_system()
        .with_two_rails(),
    on_a("switch-server-with-tcp", server_with_tcp)
        .with_file_system()
        .with_two_rails(),
    Scenario::new("switch-router", REAL_LNET, router)
        .with_router(Driver::Rust)
        .without_adapters(),
];

/// Runs `switches` while the client writes. It is given a function that waits for another write.
fn under_io(
    a: &Node<'_>,
    b: &Node<'_>,
    switches: impl FnOnce(&dyn Fn() -> Result<()>) -> Result<()>,
) -> Result<()> {
    let files = FileSystem::mount(a, b)?;
    files.write(&format!("cp {SOURCE} old"))?;
    let writer = a.guest.spawn(&format!(
        ": >/run/writing; while [ -e /run/writing ]; do
            /bin/dd status=none if={SOURCE} of={MOUNT}/new bs=64k count=4 oflag=direct conv=notrunc
            echo >>/run/rounds; sleep 1
        done"
    ))?;
    let rounds = || a.guest.try_run("wc -l </run/rounds").map(|it| it.text);
    // The state of a peer, without the bits that change while it is discovered.
    let server = || {
        let shown = a.guest.run(&format!(
            "lnetctl peer show -v 3 --nid {} | grep 'primary nid\\|peer state' | xargs",
            b.nid()
        ))?;
        let (name, state) = shown.trim().rsplit_once(' ').unwrap_or_default();
        anyhow::Ok((name.to_owned(), state.parse::<u32>()? & (1 << 20 | 1 << 3)))
    };
    let known = server()?;
    switches(&|| {
        let before = rounds()?;
        a.guest
            .wait_until("the writer went on", || Ok(rounds()? != before))?;
        ensure!(
            server()? == known,
            "the server was {known:?}, and is {:?}",
            server()?
        );
        Ok(())
    })?;
    a.guest.run("rm /run/writing")?;
    writer.finish()?;
    a.guest.run("rm /run/rounds")?;
    files.write(&format!("head -c 262144 {SOURCE} >/run/model/new"))?;
    files.verify("cat old new")?;
    for node in [a, b] {
        let log = node.guest.log()?;
        // The MGS holds no data, and a client only registers with it again.
        let eviction = log
            .iter()
            .find(|line| line.contains("evict") && !line.contains("MGS"));
        ensure!(eviction.is_none(), "{eviction:?}");
    }
    b.allow_both_drivers();
    // The MGS may have sent a callback while a net was down. The unmount would wait three minutes
    // for this eviction, as limits.md describes.
    if !b.is_before(Lustre::V2_17) {
        let uuid = a.guest.run("lctl get_param -n 'mgc.*.uuid'")?;
        b.guest
            .run(&format!("lctl set_param mgs.MGS.evict_client={uuid}"))?;
    }
    files.unmount()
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

    under_io(a, b, |writes| {
        with_installed(&[a, b], || {
            let module = host_file(&a.module);
            let steps = [
                (b, "rust", Driver::Rust),
                (a, "c", Driver::C),
                (a, &module, Driver::Rust),
                (b, "C", Driver::C),
            ];
            // Only the C driver is built for a server with a Lustre of its own.
            let mut steps = steps
                .into_iter()
                .filter(|(node, ..)| node.guest.spec.lustre == a.guest.spec.lustre);
            steps.try_for_each(|(node, what, driver)| {
                switch(node, what, driver).and_then(|()| writes())
            })
        })
    })?;
    ensure!(added()? == peer, "{peer} became {}", added()?);
    b.guest.run(&format!("lnetctl peer del {PEER}")).map(drop)
}

/// The server routes between o2ib, o2ib1 and a TCP net, and is switched over ssh after its client.
fn server_with_tcp(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    if a.guest.spec.lustre != b.guest.spec.lustre {
        anyhow::bail!(super::Skipped(
            "needs the same Lustre on both nodes, and C_LUSTRE is set"
        ));
    }
    // From Lustre 2.17, a server is refused if its TCP net has the number of an o2ib net.
    let tcp = if b.is_before(Lustre::V2_17) {
        "tcp"
    } else {
        "tcp2"
    };
    for node in [a, b] {
        node.up("")?;
        node.net_add_on(1, "eth1")?;
        add_tcp(node, tcp)?;
    }
    routers::start_routing(b)?;
    under_io(a, b, |writes| {
        with_ssh(a, b, || {
            let ssh = |words| {
                a.guest
                    .run(&format!("ssh {} {}", b.guest.address, ctl(words)))
            };
            switch(a, "c", Driver::C)?;
            for (words, driver) in [("switch rust", Driver::Rust), ("switch c", Driver::C)] {
                writes()?;
                switch_by(b, driver, || ssh(words))?;
                // A client reads the MGS's new list of NIDs within 10 seconds.
                a.guest.run("sleep 11")?;
            }
            writes()?;
            switch(a, "rust", Driver::Rust)?;
            writes()?;
            let own = b.guest.run("lnetctl peer show -v 3 | grep -A2 'primary nid: 10.0.[01].2@' | grep -v Multi | xargs")?;
            ensure!(
                own.trim().is_empty() || own.contains(&format!("{} peer state", b.nid())),
                "the server knows itself as {own}"
            );

            if tcp != "tcp" {
                b.guest
                    .run("lnetctl net add --net tcp --if eth1 --skip-mr-route-setup")?;
                expect_exit(
                    b,
                    "switch rust",
                    1,
                    &["o2ib and tcp have the same number", "nothing was changed"],
                )?;
                b.guest.run("lnetctl net del --net tcp")?;
            }
            Ok(())
        })
    })?;
    b.guest.run("lnetctl set routing 0")?;
    [a, b]
        .into_iter()
        .try_for_each(|node| remove_tcp(node, tcp))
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
    let answers = || {
        a.guest
            .wait_until("b answered", || Ok(a.guest.try_run(&ping)?.success))
    };
    with_ssh(a, router, || {
        let ssh = |words| {
            a.guest
                .run(&format!("ssh {} {}", router.guest.address, ctl(words)))
        };
        switch_by(router, Driver::C, || ssh("switch c"))?;
        answers()?;
        switch(a, "--reload rust", Driver::Rust)?;
        answers()?;
        switch_by(router, Driver::Rust, || ssh("switch rust"))?;
        answers()
    })?;
    routers::forward(
        a,
        b,
        [Op::Put, Op::Get].map(|op| Transfer::new(op, BY_RDMA)),
    )?;
    a.host.stop_traffic()
}
