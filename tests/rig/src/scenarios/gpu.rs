// SPDX-License-Identifier: GPL-2.0

//! Buffers in minilnet's GPU memory, which only the provider's mapping leads to.

use super::steps::IMMEDIATE;
use super::{Scenario, Scope, ONCE};
use crate::host::{Minilnet, Op, Transfer, MIB};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("gpu-transfers", Scope::Minilnet, transfers),
    Scenario::new("gpu-refusals", ONCE, refusals),
    Scenario::new("gpu-disconnect", ONCE, disconnect),
    Scenario::new("gpu-priority", ONCE, priority),
];

pub const SIZES: [u32; 6] = [1, 8, IMMEDIATE, 4096, 65536, MIB];

const BOTH: &str = "gpu=1 remote_gpu=1";

/// The mappings that the node has made, all of which it must have undone.
fn mappings(node: &Node<'_>) -> Result<u64> {
    let stat = |key| Minilnet::stat(node.guest, key);
    node.guest.wait_until("it had every message back", || {
        Ok(stat("messages_outstanding")? == 0)
    })?;
    let (maps, unmaps) = (stat("gpu_maps")?, stat("gpu_unmaps")?);
    ensure!(maps == unmaps, "{maps} mappings made and {unmaps} undone");
    Ok(maps)
}

fn transfers(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let mut all = Vec::new();
    let mut add = |op, size, options: &str| all.push(Transfer::new(op, size).with(options));
    for size in SIZES {
        add(Op::Put, size, "gpu=1 offset=4095");
        add(Op::Get, size, "gpu=1 offset=77");
        add(Op::Get, size, "remote_gpu=1 remote_offset=1");
        add(Op::Put, size, "remote_gpu=1 remote_offset=4093");
    }
    for size in [8, 65536] {
        add(Op::Put, size, &format!("{BOTH} layout=gaps"));
        add(Op::Get, size, &format!("{BOTH} remote_layout=tiny"));
        add(Op::Get, size, &format!("{BOTH} direct=0 skip=3"));
        add(Op::Get, size, "gpu=1 direct=0 offset=4095");
        add(Op::Get, size, "gpu=1 layout=gaps");
        add(Op::Put, size, "remote_gpu=1 remote_layout=tiny");
    }
    for op in [Op::Put, Op::Get] {
        add(op, 65536, &format!("{BOTH} limit=5"));
        add(
            op,
            65536,
            &format!("{BOTH} memory=adjacent remote_memory=runs"),
        );
    }
    a.transfer(b, &all)?;

    for (node, key) in [(a, "gpu=1"), (b, "remote_gpu=1")] {
        let has_key = |transfer: &&Transfer| transfer.options.split(' ').any(|word| word == key);
        let (made, buffers) = (mappings(node)?, all.iter().filter(has_key).count());
        ensure!(made == buffers as u64, "{made} mappings, {buffers} buffers");
    }

    let empty = |op| Transfer::new(op, 0).with(BOTH);
    let many = |op| Transfer::new(op, 100).repeat(16, 1).with(BOTH);
    a.exchange(
        b,
        &[Op::Put, Op::Get].map(|op| [empty(op), many(op)]).concat(),
    )
}

/// Runs a command on `a` that the driver of `refuser` must fail, without harm to the connection.
fn expect_refusal(a: &Node<'_>, b: &Node<'_>, refuser: &Node<'_>, command: &str) -> Result<()> {
    let failures = || Minilnet::stat(refuser.guest, "messages_failed");
    let lines = || {
        let log = refuser.rust_log()?;
        anyhow::Ok(log.iter().filter(|l| l.contains("GPU memory")).count())
    };
    let before = (failures()?, lines()?);

    // No ACK follows a receive that failed, so the command may have to time out.
    let full = format!("{command} to={} timeout={}", b.nid(), a.guest.seconds(1));
    let output = a.guest.try_run(&Minilnet::command(&full))?;
    ensure!(!output.success, "{command} worked");
    refuser
        .guest
        .wait_until("it failed a message and said why", || {
            Ok(failures()? > before.0 && lines()? > before.1)
        })?;
    let health = Minilnet::stat(refuser.guest, "last_health")?;
    ensure!(
        health == Minilnet::LOCAL_ERROR,
        "{command}: health {health}"
    );
    a.ping(b)
}

fn refusals(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let before = Status::peer(a, b)?.sum("number")?;

    for (node, command) in [
        (a, "put size=8 gpu=1"),
        (b, "get size=65536 remote_gpu=1"),
        (b, "put size=8 remote_gpu=1"),
    ] {
        Minilnet::control(node.guest, "gpu_provider present=0")?;
        expect_refusal(a, b, node, command)?;
        Minilnet::control(node.guest, "gpu_provider present=1")?;
    }

    a.transfer(
        b,
        &[Op::Put, Op::Get].map(|op| Transfer::new(op, 8192).with(BOTH)),
    )?;
    ensure!(
        Status::peer(a, b)?.sum("number")? == before,
        "a refusal cost the connection"
    );
    mappings(a).and(mappings(b)).map(drop)
}

/// Transfers that end early undo their mappings too.
fn disconnect(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let load = [Op::Put, Op::Get].map(|op| Transfer::new(op, 65536).repeat(4, 99).with(BOTH));
    a.host
        .start_load(&load.each_ref().map(|transfer| a.flow(b, transfer)))?;
    a.guest.wait_for_traffic()?;
    a.disconnect(b)?;
    a.host.stop_traffic()?;
    ensure!(
        Minilnet::stat(a.guest, "messages_failed")? > 0,
        "the disconnect met no transfer"
    );
    ensure!(mappings(a)? > 0 && mappings(b)? > 0, "nothing was mapped");
    Ok(())
}

fn priority(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let ask = |gpu| {
        Minilnet::control(a.guest, &format!("gpu_priority gpu={gpu}"))?;
        Minilnet::stat(a.guest, "last_gpu_priority")
    };
    a.connect(b, "")?;
    ensure!(
        [ask(0)?, ask(7)?] == [100, 107],
        "not the provider's answer"
    );

    a.guest
        .run(&format!("rdma link del {}", a.guest.device(0)))?;
    ensure!(
        ask(7)? == u64::from(u32::MAX),
        "a removed device has a priority"
    );
    a.guest.add_device(0, "eth0")?;
    a.guest
        .wait_until("the provider was asked again", || Ok(ask(7)? == 107))
}
