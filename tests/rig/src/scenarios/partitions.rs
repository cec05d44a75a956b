// SPDX-License-Identifier: GPL-2.0

//! Pools, workers and completion vectors on a node with 4 CPUs in 2 partitions.

use super::steps::while_asleep;
use super::{Scenario, EACH_LNET, ONCE};
use crate::host::{Op, Transfer};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Context, Result};
use std::collections::{BTreeMap, BTreeSet};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("partitions", EACH_LNET, partitions).with_partitions(),
    Scenario::new("partitions-nscheds", EACH_LNET, nscheds).with_partitions(),
    Scenario::new("partitions-hotplug", EACH_LNET, hotplug).with_partitions(),
    Scenario::new("partitions-real-time-task", ONCE, real_time_task).with_partitions(),
    Scenario::new("partitions-sleeping-upcall", EACH_LNET, sleeping_upcall)
        .with_hooks()
        .with_partitions(),
];

/// Each partition, with its CPUs.
const BOTH: &[(u64, &[u64])] = &[(0, &[0, 2]), (1, &[1, 3])];

/// Both LNets put a's own NID and b's in different partitions.
fn partitions(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    b.up("")?;
    a.up("conns_per_peer=2")?;
    expect_placement(a, b, BOTH).context("on both partitions")?;

    a.net_del(0)?;
    b.wait_for_connections(a, 0)?;
    a.net_add_in(1)?;
    expect_placement(a, b, &BOTH[1..]).context("on partition 1")
}

/// It limits how much runs at once, and not which completion vectors are used.
fn nscheds(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    b.up("")?;
    a.up("conns_per_peer=2 nscheds=1")?;
    expect_placement(a, b, BOTH)
}

/// A partition's work goes on while all of its CPUs are offline, and then returns to them.
fn hotplug(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    b.up("")?;
    a.up("conns_per_peer=2")?;
    expect_placement(a, b, BOTH)?;
    let set_online = |online: u8| {
        a.guest.run(&format!(
            "for cpu in 1 3; do echo {online} >/sys/devices/system/cpu/cpu$cpu/online; done"
        ))
    };
    set_online(0)?;
    use_both_partitions(a, b).context("without the CPUs of partition 1")?;
    a.host.stop_traffic()?;
    set_online(1)?;
    expect_placement(a, b, BOTH).context("after their return")
}

fn use_both_partitions(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let gets = [Transfer::new(Op::Get, 8192).repeat(2, 4)];
    a.transfer(a, &gets)?;
    a.transfer(b, &gets)
}

/// A task that nothing throttles spins on the CPU of the connection's completion vector.
fn real_time_task(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let cpu = Status::peers(a)?.sum("cpu")?;
    let throttle = |limit: i32, share: u32| {
        let server = format!("/sys/kernel/debug/sched/fair_server/cpu{cpu}/runtime");
        a.guest.run(&format!(
            "[ ! -e {server} ] || echo {share} >{server}
            echo {limit} >/proc/sys/kernel/sched_rt_runtime_us"
        ))
    };
    throttle(-1, 0)?;
    let spinner = a.guest.spawn(&format!(
        "taskset -c {cpu} chrt -f 1 /bin/busybox sh -c ': >/run/spin; while [ -e /run/spin ]; do :; done'"
    ))?;
    a.guest
        .run("until [ -e /run/spin ]; do usleep 50000; done")?;
    let pings = vec![b.ping_command(a.nid()); 8].join("; ");
    b.guest.run(&pings)?;
    a.guest.run("rm /run/spin")?;
    spinner.finish()?;
    throttle(950_000, 50_000_000).map(drop)
}

/// One connection's other messages pass an upcall that does not return.
fn sleeping_upcall(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    a.verify(b)?;
    while_asleep(a, b, || {
        b.transfer(
            a,
            &[Op::Put, Op::Get].map(|op| Transfer::new(op, 65536).repeat(4, 4)),
        )?;
        ensure!(a.connections_to(b)? == 1, "another connection carried them");
        Ok(())
    })
}

/// Has a send to itself and to b, which must use just these partitions and, in each, these vectors.
fn expect_placement(a: &Node<'_>, b: &Node<'_>, expected: &[(u64, &[u64])]) -> Result<()> {
    let pools = Status::pools(a)?.entries("pools");
    let pools = pools.iter().map(|pool| pool.sum("cpt"));
    let pools = pools.collect::<Result<Vec<_>>>()?;
    ensure!(
        pools.iter().eq(expected.iter().map(|(cpt, _)| cpt)),
        "there are pools in partitions {pools:?}"
    );

    a.ping(a)?;
    a.ping(b)?;
    b.wait_for_connections(a, 2)?;
    a.wait_for_connections(a, 4)?;
    let ran = trace_receives(a, || use_both_partitions(a, b))?;

    let mut placed = BTreeMap::new();
    let mut used = BTreeMap::<_, BTreeSet<_>>::new();
    for peer in Status::peers(a)?.entries("peers") {
        for conn in peer.entries("connections") {
            let cpu = conn.sum("cpu")?;
            // rxe has a vector for each CPU.
            ensure!(conn.sum("comp_vector")? == cpu, "{conn:?}");
            used.entry(peer.sum("cpt")?).or_default().insert(cpu);
            placed.insert(conn.sum("number")?, peer.sum("cpt")?);
        }
    }
    let expected = expected
        .iter()
        .map(|&(cpt, cpus)| (cpt, cpus.iter().copied().collect()));
    ensure!(
        used == expected.collect(),
        "the partitions use CPUs {used:?}"
    );
    let is_at_home = |(number, cpt)| {
        let cpus = ran.get(number);
        cpus.is_some_and(|cpus| cpus.iter().all(|cpu| &(cpu % 2) == cpt))
    };
    ensure!(
        placed.iter().all(is_at_home),
        "connections in partitions {placed:?} ran as {ran:?}"
    );
    a.host.stop_traffic()
}

/// The CPUs on which each connection, by its number, handled messages during `action`.
fn trace_receives(
    node: &Node<'_>,
    action: impl FnOnce() -> Result<()>,
) -> Result<BTreeMap<u64, BTreeSet<u64>>> {
    node.guest.start_trace(&["ko2iblnd/ko2iblnd_receive"])?;
    action()?;
    let trace = node.guest.finish_trace()?;

    let mut cpus = BTreeMap::<_, BTreeSet<_>>::new();
    for line in trace.lines() {
        let number = |before, after| line.split_once(before)?.1.split_once(after)?.0.parse().ok();
        let (conn, cpu) = number("conn=", ' ')
            .zip(number(" [", ']'))
            .context(line.to_owned())?;
        cpus.entry(conn).or_default().insert(cpu);
    }
    Ok(cpus)
}
