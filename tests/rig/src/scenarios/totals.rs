// SPDX-License-Identifier: GPL-2.0

//! The totals of NIs and peers, held against what each scenario has caused.

use super::{steps::hold_gets, Scenario, AGAINST_C, BESIDE_C, ONCE};
use crate::fault::Fault;
use crate::host::{Lustre, Minilnet, Nid, Op, Transfer, BY_RDMA};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Context, Result};
use std::time::Instant;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("totals-outlive-connections", ONCE, outlive),
    Scenario::new("totals-by-cause", ONCE, by_cause),
    Scenario::new("totals-waits", ONCE, waits).with_hooks(),
    Scenario::new("totals-lnet-credits", AGAINST_C, lnet_credits),
    Scenario::new("totals-oldest-message", BESIDE_C, oldest),
    Scenario::new("totals-idle-after-noop", AGAINST_C, idle_after_noop),
    Scenario::new("totals-bounded", ONCE, bounded).with_hooks(),
];

fn totals_for(node: &Node<'_>, peer: &Node<'_>) -> Result<Status> {
    Status::peer_totals(node)?.entry_of(peer)
}

/// Waits until the NI and its only peer both have these causes under `key`, and no other.
fn expect_causes(node: &Node<'_>, key: &str, causes: &[(&str, &str)]) -> Result<()> {
    let mut found = Vec::new();
    let settled = node.guest.wait_until(&format!("{key} was {causes:?}"), || {
        found = vec![
            Status::nis(node)?.at(&[key])?,
            Status::peer_totals(node)?.at(&[key])?,
        ];
        Ok(found.iter().all(|counts| counts.pairs() == causes))
    });
    settled.with_context(|| format!("{found:?}"))
}

fn outlive(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("keepalive=0")?;
    b.up("keepalive=0")?;
    let [small, put, get] = [
        (Op::Put, 1000, 7),
        (Op::Put, BY_RDMA, 3),
        (Op::Get, BY_RDMA, 2),
    ]
    .map(|(op, size, count)| Transfer::new(op, size).repeat(1, count));
    let (out, back, rdma) = (
        small.bytes() + put.bytes(),
        get.bytes(),
        put.bytes() + get.bytes(),
    );
    let transfers = [small, put, get];
    let start = Instant::now();
    for _ in 0..2 {
        a.transfer(b, &transfers)?;
        a.disconnect(b)?;
        b.wait_for_connections(a, 0)?;
    }
    let elapsed = start.elapsed().as_micros() as u64;
    expect_causes(a, "closes", &[("requested", "2")])?;
    expect_causes(b, "closes", &[("disconnected", "2")])?;
    Status::peers(a)?.expect("nid", &[])?;

    for (node, peer, sent, received) in [(a, b, out, back), (b, a, back, out)] {
        for totals in [Status::nis(node)?, totals_for(node, peer)?] {
            for (key, value) in [
                ("bytes_sent", 2 * sent),
                ("bytes_received", 2 * received),
                ("rdma_bytes", 2 * rdma),
                ("connects", 2),
                ("open_connections", 0),
                ("failed_transfers", 0),
            ] {
                ensure!(
                    totals.sum(key)? == value,
                    "{key} is not {value}: {totals:?}"
                );
            }
            totals.at(&["outages"])?.expect("count", &["0"])?;
            let latency = totals.at(&["latency", "rdma"])?;
            latency.expect("count", &["10"])?;
            // They came one at a time, and each took two crossings at least.
            ensure!(
                latency.at(&["buckets"])?.sum("")? == 10
                    && (10..elapsed).contains(&latency.sum("total_us")?),
                "{latency:?} in {elapsed} us"
            );
        }
    }
    let immediate = totals_for(a, b)?.at(&["latency", "immediate"])?;
    immediate.expect("count", &["14"])
}

fn by_cause(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let peer_outages = || totals_for(a, b)?.at(&["outages"]);
    a.up("use_privileged_port=0")?;
    ensure!(!a.reaches(b.nid())?, "b answered");
    b.up("require_privileged_port=1")?;
    ensure!(!a.reaches(b.nid())?, "b answered");
    let refused = [("refused_no_listener", "1"), ("refused_invalid", "1")];
    expect_causes(a, "failed_handshakes", &refused)?;
    let rejected = Status::nis(b)?.at(&["failed_handshakes"])?;
    rejected.expect("rejected_unprivileged", &["1"])?;
    Status::peer_totals(b)?.expect("nid", &[])?;
    ensure!(
        peer_outages()?.sum("current_ms")? > 0,
        "b is not out of reach"
    );

    a.set_parameter("use_privileged_port", 1)?;
    a.set_parameter("timeout", a.guest.seconds(2).into())?;
    a.ping(b)?;
    let outages = peer_outages()?;
    outages.expect("count", &["1"])?;
    outages.expect("current_ms", &["0"])?;
    ensure!(outages.sum("total_ms")? > 0, "{outages:?}");

    b.host.hold(b.guest)?;
    let put = Transfer::new(Op::Put, BY_RDMA);
    ensure!(
        a.host.transfer(&[a.flow(b, &put)]).is_err(),
        "a held PUT arrived"
    );
    expect_causes(a, "closes", &[("timeout_answer", "1")])?;
    b.host.release(b.guest)?;
    totals_for(a, b)?.expect("failed_transfers", &["1"])?;
    peer_outages()?.expect("count", &["2"])?;

    Status::nis(a)?.expect("in_service", &["true"])?;
    let start = Instant::now();
    a.guest.set_link(0, false)?;
    a.wait_for_log("out of service")?;
    let ni = Status::nis(a)?;
    ni.expect("in_service", &["false"])?;
    let code = ni.values("outage_code").concat();
    ensure!(["link_down", "port_down"].contains(&&*code), "{ni:?}");
    a.guest.set_link(0, true)?;
    a.wait_for_log("back in service")?;
    let (ni, elapsed) = (Status::nis(a)?, start.elapsed().as_millis() as u64);
    ni.expect("outage_code", &[])?;
    let outages = ni.at(&["outages"])?;
    outages.expect("count", &["1"])?;
    ensure!(
        (1..=elapsed).contains(&outages.sum("max_ms")?)
            && ni.at(&["outage_causes"])?.pairs().len() == 1,
        "{ni:?} after {elapsed} ms"
    );
    Ok(())
}

fn waits(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let waits = |resource| Status::nis(a)?.at(&["waits", resource]);
    a.connect(b, "peer_credits=64")?;
    for resource in ["credit", "region", "slot"] {
        waits(resource)?.expect("count", &["0"])?;
    }

    // More sinks than the pool's reserve, which cannot grow.
    let before = waits("region")?.sum("count")?;
    let regions = Status::pools(a)?.sum("regions")?;
    let shortage = Fault::new(a, "slow_alloc");
    b.host.hold(b.guest)?;
    shortage.arm(u32::MAX, 1, -1)?;
    // This makes the device monitor wait for memory too, which must not hold up the files.
    a.guest
        .run("ip link add idle type dummy; ip link set idle up; ip link del idle")?;
    let gets = format!("get to={} size={BY_RDMA} count=60 concurrency=60", b.nid());
    let gets = a.guest.spawn(&Minilnet::command(&gets))?;
    let waited = a.guest.wait_until("a message waited for a region", || {
        Ok(waits("region")?.sum("count")? > before)
    });
    shortage.disarm()?;
    b.host.release(b.guest)?;
    gets.finish()?;
    waited.with_context(|| format!("with {regions} regions"))?;

    // Five more than there are credits wait for as long as b holds the others.
    a.disconnect(b)?;
    b.wait_for_connections(a, 0)?;
    waits("credit")?.expect("count", &["0"])?;
    b.host.hold(b.guest)?;
    let start = Instant::now();
    let gets = format!("get to={} size={BY_RDMA} count=69 concurrency=69", b.nid());
    let gets = a.guest.spawn(&Minilnet::command(&gets))?;
    b.guest
        .wait_until("it held what it could", || Ok(b.host.held(b.guest)? == 64))?;
    a.guest.wait_until("the rest waited", || {
        Ok(waits("credit")?.sum("max_waiting")? >= 5)
    })?;
    let seen = Instant::now();
    let queued = Status::peers(a)?.sum("queued")?;
    let least = seen.elapsed().as_micros() as u64;
    b.host.release(b.guest)?;
    gets.finish()?;
    let (credit, most) = (waits("credit")?, start.elapsed().as_micros() as u64);
    ensure!(
        credit.sum("count")? == queued
            && (least..most).contains(&credit.sum("max_us")?)
            && (queued * least..queued * most).contains(&credit.sum("total_us")?),
        "{credit:?} for {queued} that waited {least} to {most} us"
    );
    Ok(())
}

/// LNet passes on only `peer_credits` messages at a time, so the driver's own queue stays empty.
fn lnet_credits(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let waits = || totals_for(a, b)?.at(&["waits", "lnet_credit"]);
    waits()?.expect("count", &["0"])?;
    a.transfer(b, &[Transfer::new(Op::Put, 65536).repeat(32, 4)])?;
    let peer = a
        .guest
        .run(&format!("lnetctl peer show -v --nid {}", b.nid()))?;
    let lowest: i64 = Status::parse(&peer)?
        .values("min_tx_credits")
        .concat()
        .parse()?;
    // LNet may print it without its sign.
    let (lowest, waits) = (i64::from(lowest as i32), waits()?);
    let most = waits.sum("max_waiting")? as i64;
    ensure!(
        (1..=-lowest).contains(&most)
            && waits.sum("count")? as i64 >= most
            && waits.sum("total_us")? > 0,
        "{waits:?}, where LNet's credits fell to {lowest}"
    );
    Ok(())
}

fn oldest(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let age = || Status::nis(a)?.sum("oldest_message_ms");
    a.connect(b, "")?;
    a.verify(b)?;
    a.guest
        .wait_until("nothing was under way", || Ok(age()? == 0))?;
    let start = Instant::now();
    hold_gets(a, b)?;
    a.guest
        .wait_until("a message was a second old", || Ok(age()? > 1000))?;
    let peer = Status::peer(a, b)?;
    peer.expect("oldest_message_wait", &["data"])?;
    let most = start.elapsed().as_millis() as u64;
    ensure!(
        (1000..most).contains(&peer.sum("oldest_message_ms")?),
        "{peer:?} after {most} ms"
    );
    b.host.release(b.guest)?;
    a.host.stop_traffic()?;
    a.guest
        .wait_until("nothing was under way", || Ok(age()? == 0))
}

/// Nothing follows the NOOP with which a returns its credits, so nothing collects that send.
fn idle_after_noop(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    Lustre::discard(a.guest, b.nid(), Lustre::REQUEST_PORTAL)?;
    let requests = Transfer::new(Op::Put, 8).repeat(32, 1);
    let goal = Lustre::stat(a.guest, "drop_count")? + requests.count();
    a.host.start_load(&[a.flow(b, &requests)])?;
    a.guest.wait_until("every request arrived", || {
        Ok(Lustre::stat(a.guest, "drop_count")? >= goal)
    })?;
    a.guest.run("sleep 0.6")?;
    let ni = Status::nis(a)?;
    ensure!(ni.sum("oldest_message_ms")? < 500, "{ni:?}");
    Lustre::stop_discarding(a.guest)
}

/// The NI keeps the counts of the peers that it forgets, and forgets none that is connected.
fn bounded(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const KEPT: usize = 1024;
    const STRANGERS: u64 = 1100;

    a.connect(b, "")?;
    // Each attempt fails at once, while b stays connected.
    let unresolved = Fault::new(a, "early_address_error");
    unresolved.arm(0, 1, -1)?;
    let stranger = Nid {
        address: [192, 0, 2, 1].into(),
        net: 0,
    };
    let ping = a
        .ping_command(stranger)
        .replace("192.0.2.1", "198.18.$((i / 200)).$((i % 200 + 1))");
    for first in (0..STRANGERS).step_by(100) {
        let last = first + 99;
        a.guest.run(&format!(
            "for i in $(seq {first} {last}); do ! {ping} 2>/dev/null; done"
        ))?;
    }
    let peers = Status::peer_totals(a)?;
    let nids = peers.values("nid");
    let kept = |nid: &str| nids.contains(&nid);
    ensure!(
        (KEPT - 1..=KEPT).contains(&nids.len()) && kept(&b.nid().to_string()),
        "{} peers are kept",
        nids.len()
    );
    ensure!(
        !kept("198.18.0.1@o2ib") && kept("198.18.5.100@o2ib"),
        "the wrong peers are kept"
    );
    let failed = Status::nis(a)?.at(&["failed_handshakes"])?;
    failed.expect("no_address", &[&STRANGERS.to_string()])?;
    unresolved.disarm()?;
    a.ping(b)
}
