// SPDX-License-Identifier: GPL-2.0

//! What LNet is told of failures: health statuses, dead peers, and the failures that it simulates.

use super::steps::{fails_as, resume, short_timeout};
use super::{Scenario, EACH_LNET, ONCE, REAL_LNET};
use crate::host::{Lustre, Minilnet, Op, Transfer, HEALTH};
use crate::node::Node;
use anyhow::{ensure, Context, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("health-statuses", EACH_LNET, statuses),
    Scenario::new("health-dead-peer", ONCE, |a, b| {
        dead_peer(a, b, || Minilnet::stat(a.guest, "peer_down"))
    }),
    Scenario::new("health-dead-peer", REAL_LNET, dead_peer_in_debug_log),
    Scenario::new("health-in-debug-log", REAL_LNET, cause_in_debug_log),
    Scenario::new("health-drop-rules", REAL_LNET, drop_rules),
    Scenario::new("health-short-map", REAL_LNET, short_map),
];

fn ping_fails_as(a: &Node<'_>, b: &Node<'_>, status: &str) -> Result<()> {
    let ping = || {
        ensure!(!a.reaches(b.nid())?, "b answered");
        Ok(())
    };
    fails_as(a, status, ping).map(drop)
}

fn statuses(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up(&format!("use_privileged_port=0 {}", short_timeout(a)))?;
    ping_fails_as(a, b, "remote_dropped").context("no listener")?;

    b.up("require_privileged_port=1")?;
    ping_fails_as(a, b, "remote_dropped").context("refused")?;
    b.set_parameter("require_privileged_port", 0)?;
    a.reconnect(b)?;

    // b's adapter acknowledges a's GET, and its LNet never answers it.
    let get = [Transfer::new(Op::Get, 65536)];
    a.transfer(b, &get)?;
    b.host.hold(b.guest)?;
    fails_as(a, "remote_timeout", || {
        a.host.start_load(&[a.flow(b, &get[0])])
    })
    .context("a silent peer")?;
    b.host.release(b.guest)?;
    resume(a, b)
}

/// `lctl dk` is what Lustre's support asks for.
fn cause_in_debug_log(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("")?;
    b.load_driver("")?;
    a.guest.run("lctl clear")?;
    ensure!(!a.reaches(b.nid())?, "b answered");
    let line = a.wait_for_log("cannot connect to")?;
    let words = line.split_once("ko2iblnd: ").context("no prefix")?.1;
    let log = a
        .guest
        .run("lctl dk /run/dump 1 >/dev/null; strings /run/dump")?;
    ensure!(log.contains(words), "{words:?} is not in {log}");
    Ok(())
}

/// LNet tells of a notification only in its debug log, unless the node routes.
fn dead_peer_in_debug_log(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let notice = format!("{} notifying {}: down", a.nid(), b.nid());
    a.guest
        .run("lctl set_param debug=+net; lctl clear; : >/run/debug")?;
    dead_peer(a, b, || {
        let count = format!("lctl dk /run/dump 1 >/dev/null; strings /run/dump >>/run/debug; grep -c '{notice}' /run/debug || true");
        Ok(a.guest.run(&count)?.trim().parse()?)
    })?;
    a.guest.run("lctl set_param debug=-net").map(drop)
}

/// A peer that says goodbye is not reported. One that falls silent is.
fn dead_peer(a: &Node<'_>, b: &Node<'_>, notices: impl Fn() -> Result<u64>) -> Result<()> {
    a.connect(b, &short_timeout(a))?;
    b.disconnect(a)?;
    a.wait_for_connections(b, 0)?;
    a.ping(b)?;
    ensure!(notices()? == 0, "an orderly disconnect was reported");

    b.guest.impair("loss 100%")?;
    ensure!(!a.reaches(b.nid())?, "b answered over a dead link");
    a.guest
        .wait_until("LNet heard of it", || Ok(notices()? > 0))?;
    b.guest.repair()?;
    resume(a, b)
}

fn drop_rules(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    for status in HEALTH {
        let (from, to) = (a.nid(), b.nid());
        a.guest.run(&format!(
            "lctl net_drop_add -s {from} -d {to} -m GET -r 1 -e {status}"
        ))?;
        ping_fails_as(a, b, status)?;
        Lustre::stop_discarding(a.guest)?;
        a.ping(b)?;
    }
    a.verify(b)
}

/// `fail_loc` 0xf201, with the flag that makes it strike once.
fn short_map(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    a.host
        .start_load(&[a.flow(b, &Transfer::new(Op::Get, 65536))])?;
    let closes = a.guest.closes()?;
    let failed = fails_as(a, "local_error", || {
        a.guest.run("lctl set_param fail_loc=0x8000f201").map(drop)
    })?;
    ensure!(failed == 1, "{failed} messages failed");
    resume(a, b)?;
    ensure!(a.guest.closes()? == closes, "it cost the connection");
    a.guest.run("lctl set_param fail_loc=0").map(drop)
}
