// SPDX-License-Identifier: GPL-2.0

//! The alert rules and the dashboard, on what node_exporter serves while a's faults last.
//!
//! Each fault has a timeline of its own, in real seconds, and the rules are the shipped ones.

use super::{steps::wait_for_fatal, Need, Scenario, ONCE};
use crate::host::{Minilnet, Op, Transfer, BY_RDMA};
use crate::node::Node;
use crate::prometheus::{Exporter, Timeline};
use crate::status::Status;
use crate::tools::project_file;
use anyhow::{ensure, Context, Result};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;

pub const SCENARIOS: &[Scenario] = &[Scenario::new("alerts", ONCE, alerts)
    .needing(Need::FastKernel)
    .without_adapters()];

fn alerts(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let exporter = Exporter::start(a.guest)?;
    let text = exporter.scrape()?;
    ensure!(
        text.contains("ko2iblnd_driver_info{driver=\"none\"} 1"),
        "{text}"
    );

    a.up("")?;
    quiet(a, b, &exporter).context("ordinary traffic")?;
    exporter.lint()?;
    for (size, count, age, alert) in [
        (8, 12, Some(10_500), "Ko2iblndCreditStarvation"),
        (BY_RDMA, 2, Some(10_500), "Ko2iblndPeerStuck"),
        (BY_RDMA, 2, None, "Ko2iblndPeerSlow"),
    ] {
        held(a, b, exporter.timeline(), (size, count), age)?
            .expect(Some(alert))
            .context(alert)?;
    }

    let mut timeline = exporter.timeline();
    timeline.scrape()?;
    for _ in 0..3 {
        set_link(a, false)?;
        set_link(a, true)?;
        timeline.scrape()?;
    }
    timeline.expect(Some("Ko2iblndLinkFlapping"))?;

    let mut timeline = exporter.timeline();
    timeline.scrape()?;
    set_link(a, false)?;
    wait_for(a, "current_ms", 10_500)?;
    timeline.scrape()?;
    set_link(a, true)?;
    timeline.expect(Some("Ko2iblndOutOfService"))?;
    lasting(a, b, &exporter)?;
    exporter.stop()
}

/// These alerts wait for minutes, so a real scrape is repeated for that long.
fn lasting(a: &Node<'_>, b: &Node<'_>, exporter: &Exporter<'_>) -> Result<()> {
    const NO_COUNTER: &str = "no such series";
    let start = || {
        let mut timeline = exporter.timeline();
        timeline.scrape()?;
        anyhow::Ok(timeline)
    };

    a.reconnect(b)?;
    let mut timeline = start()?;
    timeline.repeat(20, NO_COUNTER);
    timeline.expect(None).context("an idle node")?;
    let mut timeline = start()?;
    timeline.repeat(25, "ni_failed_handshakes_total");
    timeline.expect(Some("Ko2iblndHandshakesFailing"))?;

    // A healthy node does not show these, so they are written in.
    for (series, alert) in [
        ("broken_invariants_total", "Ko2iblndBrokenInvariant"),
        ("fell_back", "Ko2iblndFellBack"),
        ("switch_unfinished", "Ko2iblndSwitchUnfinished"),
    ] {
        let (mut timeline, mut before) = (start()?, None);
        timeline.edit(|samples| before = samples.insert(format!("ko2iblnd_{series}"), "1".into()));
        ensure!(before.as_deref() == Some("0"), "{series} was {before:?}");
        timeline.expect(Some(alert))?;
    }
    let mut timeline = start()?;
    timeline.edit(BTreeMap::clear);
    timeline.repeat(11, NO_COUNTER);
    timeline.expect(Some("Ko2iblndMetricsMissing"))?;

    let mut timeline = start()?;
    b.down()?;
    a.wait_for_connections(b, 0)?;
    // So does LNet after a failure, and that needs no fabric.
    a.ping(a)?;
    ensure!(a.connections_to(a)? > 0, "it has no connection to itself");
    timeline.scrape()?;
    timeline.repeat(11, NO_COUNTER);
    timeline.expect(Some("Ko2iblndNoConnections"))?;

    a.net_del(0)?;
    a.net_add(0)?;
    let mut timeline = start()?;
    a.net_del(0)?;
    timeline.scrape()?;
    timeline.repeat(11, NO_COUNTER);
    timeline.expect(Some("Ko2iblndNoNet"))
}

fn set_link(node: &Node<'_>, up: bool) -> Result<()> {
    node.guest.set_link(0, up)?;
    wait_for_fatal(node, 0, !up)
}

fn wait_for(node: &Node<'_>, key: &str, least: u64) -> Result<()> {
    node.guest.wait_until(&format!("{key} was {least}"), || {
        node.guest.run("sleep 0.3")?;
        Ok(Status::nis(node)?.sum(key)? >= least)
    })
}

/// A peer that starts late, more messages than credits, a disconnect and one lost link are no alarm.
fn quiet(a: &Node<'_>, b: &Node<'_>, exporter: &Exporter<'_>) -> Result<()> {
    let mut timeline = exporter.timeline();
    ensure!(!a.reaches(b.nid())?, "b answered");
    timeline.scrape()?;
    b.up("")?;
    a.exchange(
        b,
        &[8, BY_RDMA].map(|size| Transfer::new(Op::Put, size).repeat(12, 4)),
    )?;
    timeline.scrape()?;
    a.disconnect(b)?;
    b.wait_for_connections(a, 0)?;
    set_link(a, false)?;
    set_link(a, true)?;
    a.reconnect(b)?;
    a.verify(b)?;

    let samples = timeline.scrape()?;
    let (ni, peer) = (
        format!("nid=\"{}\"", a.nid()),
        format!("peer=\"{}\"", b.nid()),
    );
    let shown = Status::nis(a)?;
    let transfers = shown.at(&["latency", "rdma"])?.sum("count")?;
    for (name, value) in [
        (
            format!("ni_rdma_bytes_total{{{ni}}}"),
            shown.sum("rdma_bytes")?,
        ),
        (
            format!("peer_bytes_total{{direction=\"sent\",{ni},{peer}}}"),
            shown.sum("bytes_sent")?,
        ),
        (
            format!("ni_closes_total{{cause=\"requested\",{ni}}}"),
            shown.at(&["closes"])?.sum("requested")?,
        ),
        (
            format!("ni_latency_seconds_bucket{{kind=\"rdma\",{ni},le=\"33.554432\"}}"),
            transfers,
        ),
    ] {
        let found = samples.get(&format!("ko2iblnd_{name}"));
        let number = found.and_then(|text| text.parse::<f64>().ok());
        ensure!(
            number == Some(value as f64),
            "{name} is not {value} in {samples:#?}"
        );
    }
    timeline.expect(None)?;
    timeline.expect_results(&dashboard_queries()?)
}

/// Has b hold PUTs until they have an `age`. Without one it lets them complete after two seconds.
fn held<'a>(
    a: &Node<'_>,
    b: &Node<'_>,
    mut timeline: Timeline<'a>,
    (size, count): (u32, u32),
    age: Option<u64>,
) -> Result<Timeline<'a>> {
    timeline.scrape()?;
    b.host.hold(b.guest)?;
    let puts = format!(
        "put to={} size={size} count={count} concurrency={count} timeout=50",
        b.nid()
    );
    let puts = a.guest.spawn(&Minilnet::command(&puts))?;
    wait_for(a, "oldest_message_ms", age.unwrap_or(2000))?;
    timeline.scrape()?;
    b.host.release(b.guest)?;
    puts.finish()?;
    if age.is_none() {
        timeline.scrape()?;
    }
    Ok(timeline)
}

/// With the values that Grafana would give its variables.
fn dashboard_queries() -> Result<Vec<String>> {
    let text = fs::read_to_string(project_file("tools/prometheus/dashboard.json"))?;
    let dashboard: Value = serde_json::from_str(&text)?;
    let panels = dashboard["panels"].as_array().context("no panels")?;
    let targets = panels
        .iter()
        .filter_map(|panel| panel["targets"].as_array())
        .flatten();
    let queries = targets.filter_map(|target| target["expr"].as_str());
    let fill = |query: &str| {
        query
            .replace("$instance", ".*")
            .replace("$__rate_interval", "5m")
    };
    let queries: Vec<_> = queries.map(fill).collect();
    ensure!(queries.len() >= panels.len(), "a panel has no query");
    Ok(queries)
}
