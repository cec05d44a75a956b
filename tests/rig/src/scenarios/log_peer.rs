// SPDX-License-Identifier: GPL-2.0

//! minilnet's counterpart of `lnetctl debug peer`.

use super::{steps::while_connecting, Scenario, ONCE};
use crate::host::{Minilnet, BY_RDMA};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Context, Result};

pub const SCENARIOS: &[Scenario] = &[Scenario::new("log-peer", ONCE, log_peer)];

fn log_peer(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let ask = |node: &Node<'_>, peer: &Node<'_>| {
        Minilnet::control(node.guest, &format!("log_peer to={}", peer.nid()))
    };
    a.connect(b, "")?;
    ask(a, b)?;
    let summary = format!("{}: peer {}: 1 connections, 0 messages", a.nid(), b.nid());
    a.expect_log(&summary, 1)?;
    a.expect_log("deadline", 0)?;

    b.host.hold(b.guest)?;
    let puts = format!("put to={} size={BY_RDMA} count=11 concurrency=11", b.nid());
    let puts = a.guest.spawn(&Minilnet::command(&puts))?;
    a.guest.wait_until("three were queued", || {
        Ok(Status::peers(a)?.sum("queued")? == 3 && b.host.held(b.guest)? == 8)
    })?;
    ask(a, b)?;
    ask(b, a)?;
    let put = format!("PUT_REQ of {BY_RDMA} bytes waits for");
    a.expect_log(
        &format!("cookie=0x0: {put} a credit from the peer; deadline in"),
        3,
    )?;
    a.expect_log(&put, 11)?;
    b.expect_log("PUT_ACK of 0 bytes is with LNet", 8)?;
    for line in a.rust_log()?.iter().filter(|line| line.contains(&put)) {
        let left: u32 = line.rsplit(' ').nth(1).context("no time")?.parse()?;
        ensure!((1..=50_010).contains(&left), "{line}");
    }
    b.host.release(b.guest)?;
    puts.finish()?;

    while_connecting(a, b, || {
        a.guest
            .wait_until("a message waited for a connection", || {
                Ok(Status::peers(a)?.values("oldest_message_wait") == ["connection"])
            })?;
        ask(a, b)?;
        a.expect_log("bytes waits for a connection; deadline in", 1)
    })
}
