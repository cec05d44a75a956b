// SPDX-License-Identifier: GPL-2.0

//! `ko2iblndctl switch` on a node that has nothing mounted and does not route.

use super::{Need, Scenario, AGAINST_C};
use crate::guest::quote;
use crate::node::Node;
use crate::pairing::Driver;
use crate::ssh::with_ssh;
use crate::tools::{configuration, ctl, expect_exit, expect_loaded, json, with_installed};
use anyhow::{ensure, Result};

pub(super) const fn on_a(name: &'static str, body: super::Body) -> Scenario {
    Scenario::new(name, AGAINST_C, body).without_adapters()
}

pub const SCENARIOS: &[Scenario] = &[
    on_a("switch-goes-back", goes_back).needing(Need::OneLustre),
    on_a("switch-keeps-settings", keeps_settings),
    on_a("switch-beside-tcp", beside_tcp),
    on_a("switch-killed", killed).with_two_rails(),
    on_a("switch-killed-while-starting", killed_while_starting),
    on_a("switch-over-ssh", over_ssh),
    on_a("switch-long-lists", long_lists),
];

const ROLLED_BACK: u8 = 4;
const NO_NETWORK: u8 = 5;

/// Runs a `command` that switches to that `driver`, and checks that nothing else has changed.
pub(super) fn switch_by(
    node: &Node<'_>,
    driver: Driver,
    command: impl FnOnce() -> Result<String>,
) -> Result<()> {
    let before = configuration(node)?;
    let said = command()?;
    expect_loaded(node, driver)?;
    let after = configuration(node)?;
    ensure!(after == before, "{said}\n{before}\nbecame\n{after}");
    Ok(())
}

pub(super) fn switch(node: &Node<'_>, what: &str, driver: Driver) -> Result<()> {
    switch_by(node, driver, || {
        node.guest.run(&ctl(&format!("switch {what}")))
    })
}

/// Puts a shell script in the place of a program during `body`. It finds the program in `$real`.
fn with_script<T>(
    node: &Node<'_>,
    program: &str,
    script: &str,
    body: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let name = program.rsplit('/').next().unwrap_or(program);
    let script = quote(&format!("#!/bin/sh\nreal=/run/real/{name}\n{script}"));
    node.guest.run(&format!(
        "mkdir /run/real; cp -L {program} /run/real; echo {script} >/run/real/script; chmod +x /run/real/script
        for tool in insmod rmmod modprobe modinfo; do cp -L /sbin/$tool /run/real; done
        mount --bind /run/real/script {program}"
    ))?;
    let result = body()?;
    node.guest
        .run(&format!("umount {program}; rm -r /run/real"))?;
    Ok(result)
}

pub(super) fn add_tcp(node: &Node<'_>, net: &str) -> Result<()> {
    node.host.load_tcp_driver(node.guest)?;
    let skip = if node.is_before([2, 15, 0]) {
        ""
    } else {
        "--skip-mr-route-setup"
    };
    node.guest
        .run(&format!("lnetctl net add --net {net} --if eth0 {skip}"))
        .map(drop)
}

pub(super) fn remove_tcp(node: &Node<'_>, net: &str) -> Result<()> {
    node.guest
        .run(&format!("lnetctl net del --net {net}; rmmod ksocklnd"))
        .map(drop)
}

fn goes_back(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    with_installed(&[a], || {
        // The C driver cannot start with so small a pool.
        a.up("fmr_pool_size=64 peer_credits=16")?;
        b.up("")?;
        a.set_parameter("keepalive", 77)?;
        a.ping(b)?;
        let before = configuration(a)?;
        expect_exit(a, "switch /etc/passwd", 1, &["is no ko2iblnd module"])?;
        expect_exit(a, "switch rusty", 2, &["neither rust, c nor a file"])?;
        expect_exit(a, "switch rust", 0, &["already, so nothing was changed"])?;
        expect_exit(
            a,
            "switch --dry-run c",
            0,
            &["delete the net o2ib\n", "keepalive=77", "add the NI"],
        )?;
        let held = format!(
            "/usr/bin/flock /run/ko2iblnd-rust/lock {} || echo $?",
            ctl("switch c")
        );
        ensure!(
            a.guest.run(&held)?.ends_with("\n3\n"),
            "it did not say that it is busy"
        );
        a.expect_log("down", 0)?;

        expect_exit(
            a,
            "switch c",
            ROLLED_BACK,
            &["Going back to the Rust driver", "The switch failed"],
        )?;
        expect_loaded(a, Driver::Rust)?;
        ensure!(configuration(a)? == before, "the configuration has changed");
        a.verify(b)?;
        a.host.stop_traffic()?;

        // A driver that cannot be unloaded gets its nets back. If none can be loaded, the next switch does that.
        for (failing, code) in [
            ("rmmod*", ROLLED_BACK),
            ("insmod*|modprobe*ko2iblnd*", NO_NETWORK),
        ] {
            let script = format!(
                r#"case "${{0##*/}} $*" in {failing}) exit 1; esac; exec /run/real/${{0##*/}} "$@""#
            );
            with_script(a, "/bin/kmod", &script, || {
                expect_exit(a, "switch --reload rust", code, &["could not"])
            })?;
        }
        expect_exit(a, "status", 0, &["state: down", "did not finish"])?;
        a.guest
            .run("rmmod lnet_selftest; lnetctl lnet unconfigure; rmmod lnet")?;
        a.guest.run(&ctl("switch rust"))?;
        ensure!(configuration(a)? == before, "the configuration is lost");

        // A mount starts LNet as lnet_selftest does here, without lnetctl.
        a.guest.run(
            "lnetctl lnet unconfigure; rmmod ko2iblnd lnet
            /sbin/modprobe lnet 'networks=o2ib(eth0)'; /sbin/modprobe lnet_selftest",
        )?;
        a.reconnect(b)?;
        switch(a, "--reload rust", Driver::Rust)?;
        a.guest.run(
            "rmmod lnet_selftest; lnetctl lnet unconfigure; rmmod ko2iblnd lnet libcfs sunrpc",
        )?;
        a.host.load(a.guest)?;
        a.up("")?;

        a.guest.run("ip address flush dev eth0")?;
        expect_exit(a, "switch c", 1, &["could not be added again"])?;
        a.guest
            .run(&format!("ip address add {}/24 dev eth0", a.guest.address))
            .map(drop)
    })
}

fn keeps_settings(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let values = || {
        let read = "cd /sys/module/ko2iblnd/parameters; cat cksum extensions require_privileged_port retry_count keepalive | xargs";
        anyhow::Ok(a.guest.run(read)?.trim().to_owned())
    };
    a.up("cksum=1 keepalive=77")?;
    b.up("")?;
    a.set_parameter("extensions", 0)?;
    a.ping(b)?;
    // Otherwise LNet would raise the health again.
    let drain = format!(
        "lnetctl set health_sensitivity 0; lnetctl net set --nid {} --health 0",
        a.nid()
    );
    let retries = a
        .guest
        .run("cat /sys/module/lnet/parameters/lnet_retry_count")?;
    a.guest.run(&drain)?;
    with_installed(&[a], || {
        a.guest
            .run("echo options ko2iblnd retry-count=3 keepalive=50 >/etc/modprobe.d/new.conf")?;
        let named = [
            "gets cksum=0",
            "extensions=0 is left out",
            "retry_count changes from 5 to 3",
            "keepalive stays 77",
        ];
        expect_exit(a, "switch c", 0, &named)?;
        expect_exit(a, "switch rust", 0, &["cksum changes from 0 to 1"])?;
        ensure!(
            values()? == "1 0 -1 3 77",
            "the parameters are {}",
            values()?
        );
        let health = json(a, "status")?["nis"][0]["health"].as_u64();
        ensure!(
            health == Some(0),
            "the drained NI has the health {health:?}"
        );
        Ok(())
    })?;
    a.guest
        .run(&format!(
            "lnetctl set health_sensitivity 100; lnetctl set retry_count {retries}"
        ))
        .map(drop)
}

/// Pings would be answered over TCP, while b refuses the RDMA connections of one driver or of both.
fn beside_tcp(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    [a, b]
        .into_iter()
        .try_for_each(|node| add_tcp(node, "tcp"))?;
    a.guest.run(&format!("lnetctl discover {}", b.nid()))?;
    b.set_parameter("require_privileged_port", 1)?;
    with_installed(&[a], || {
        a.guest
            .run("echo options ko2iblnd use_privileged_port=0 >/etc/modprobe.d/new.conf")?;
        // Nor may b connect to a.
        a.guest
            .run("echo options ko2iblnd service=988 >>/etc/modprobe.d/new.conf")?;
        switch_by(a, Driver::Rust, || {
            expect_exit(a, "switch c", ROLLED_BACK, &["got no connection"])
        })?;
        ensure!(a.connections_to(b)? > 0, "it has no connection");

        a.guest.run("rm /etc/modprobe.d/new.conf")?;
        let result = json(a, "switch c")?;
        ensure!(
            result["result"] == "switched" && result["unproved"] == serde_json::json!([]),
            "{result}"
        );
        ensure!(
            !a.host.connections(a.guest)?.is_empty(),
            "it has no connection"
        );
        switch(a, "rust", Driver::Rust)
    })?;
    [a, b]
        .into_iter()
        .try_for_each(|node| remove_tcp(node, "tcp"))
}

/// Kills a switch to that driver when it next runs `lnetctl`, once it has begun so many steps.
fn kill_at(node: &Node<'_>, step: usize, driver: &str) -> Result<()> {
    const KILLER: &str = "$real \"$@\"; status=$?
        [ $(cat /run/ko2iblnd-rust/steps 2>/dev/null | wc -l) -lt ${STEP:-99} ] || kill -9 $PPID; exit $status";

    let command = format!(
        "STEP={step} {} || echo killed $?",
        ctl(&format!("switch {driver}"))
    );
    let said = with_script(node, "/run/bin/lnetctl", KILLER, || {
        node.guest.run(&command)
    })?;
    ensure!(said.contains("killed 137"), "step {step}: {said}");
    expect_exit(node, "status", 0, &["did not finish"]).map(drop)
}

/// The node has no driver, and is to get the net and the route of its `lnet.conf`.
fn killed_while_starting(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let route = format!("--net o2ib7 --gateway {}", b.nid());
    a.guest.run(&format!("lnetctl route add {route}"))?;
    let before = configuration(a)?;
    with_installed(&[a], || {
        a.guest.run(&format!(
            "printf 'net:\n  - net type: o2ib\n    local NI(s):\n      - interfaces:\n          0: eth0\nroute:\n  - net: o2ib7\n    gateway: {}\n' >/etc/lnet.conf",
            b.nid()
        ))?;
        for (step, next, driver) in [
            (2, "c", Driver::C),
            (3, "c", Driver::C),
            (3, "rust", Driver::Rust),
            (2, "rust", Driver::Rust),
        ] {
            a.guest.run("lnetctl net del --net o2ib; rmmod ko2iblnd")?;
            kill_at(a, step, "rust")?;
            let said = a.guest.run(&ctl(&format!("switch {next}")))?;
            expect_loaded(a, driver)?;
            let after = configuration(a)?;
            ensure!(
                after == before,
                "step {step}: {said}\n{before}\nbecame\n{after}"
            );
            a.ping(b)?;
        }
        expect_exit(a, "status", 0, &["state: healthy"]).map(drop)
    })?;
    a.guest.run(&format!("lnetctl route del {route}")).map(drop)
}

/// It is killed after each step, and the next switch goes forward or back in turn.
fn killed(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "peer_credits=16")?;
    [a, b]
        .into_iter()
        .try_for_each(|node| node.net_add_on(1, "eth1"))?;
    a.guest.run(&format!(
        "lnetctl route add --net o2ib7 --gateway {} --priority 3; lnetctl peer add --prim_nid 10.0.0.9@o2ib --nid 10.0.1.9@o2ib1",
        b.nid()
    ))?;
    let state =
        || anyhow::Ok(configuration(a)? + &a.guest.run("lnetctl peer show --nid 10.0.0.9@o2ib")?);
    let before = state()?;
    with_installed(&[a], || {
        let steps = json(a, "switch --dry-run c")?["steps"]
            .as_array()
            .map_or(0, Vec::len);
        ensure!(steps == 8, "it would take {steps} steps");
        let mut drivers = [("rust", Driver::Rust), ("c", Driver::C)];
        for step in 1..=steps {
            kill_at(a, step, drivers[1].0)?;
            if step % 2 == 1 {
                drivers.reverse();
            }
            let said = a.guest.run(&ctl(&format!("switch {}", drivers[0].0)))?;
            expect_loaded(a, drivers[0].1)?;
            ensure!(
                state()? == before,
                "step {step}: {said}\n{before}\nbecame\n{}",
                state()?
            );
        }
        Ok(())
    })?;
    a.guest.run(&format!(
        "lnetctl route del --net o2ib7 --gateway {}",
        b.nid()
    ))?;
    a.ping(b)
}

/// From Lustre 2.16, `lnetctl peer show -v 3` crashes a node with so many peers.
/// The TCP net stays up, and with it a part of each peer.
fn long_lists(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    add_tcp(a, "tcp")?;
    // lnetctl would run a script for the TCP net, which the guests lack.
    a.load_driver("")?;
    a.guest
        .run("lnetctl net add --net o2ib --if eth0 || lctl list_nids | grep o2ib")?;
    b.up("")?;
    a.ping(b)?;
    a.guest.run(&format!(
        "for n in $(seq 11 30); do
            lnetctl peer add --prim_nid 10.0.0.$n@o2ib --nid 10.0.0.$n@tcp; lnetctl route add --net o2ib$n --gateway {}
        done",
        b.nid()
    ))?;
    let peers = || {
        a.guest
            .run("lnetctl peer show | grep 'nid: 10.0.0...@' | sort")
    };
    let before = peers()?;
    ensure!(before.lines().count() == 60, "{before}");
    with_installed(&[a], || {
        for (what, driver) in [("c", Driver::C), ("rust", Driver::Rust)] {
            switch(a, what, driver)?;
            ensure!(peers()? == before, "{before}\nbecame\n{}", peers()?);
        }
        Ok(())
    })?;
    a.net_del(0)?;
    remove_tcp(a, "tcp")
}

/// b switches a. The second time, its ssh dies as soon as the first net is down.
fn over_ssh(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    with_ssh(b, a, || {
        let ssh = |words| format!("ssh {} {}", a.guest.address, ctl(words));
        switch_by(a, Driver::C, || b.guest.run(&ssh("switch c")))?;
        switch_by(a, Driver::Rust, || {
            let said = b.guest.run(&format!(
                "{} >/run/said 2>&1 & until grep -q delete /run/said; do usleep 20000; done; kill -9 $!; cat /run/said",
                ssh("switch rust")
            ))?;
            a.guest
                .run("/usr/bin/flock /run/ko2iblnd-rust/lock true")
                .map(|_| said)
        })?;
        expect_exit(a, "status", 0, &["state: healthy"]).map(drop)
    })?;
    a.verify(b)
}
