// SPDX-License-Identifier: GPL-2.0

//! What is ready does not wait for an upcall that sleeps on the same connection.
//!
//! The upcall wakes only after the awaited thing has happened, so no time is measured.

use super::steps::{hold_gets, recover, short_timeout, starve, while_asleep};
use super::{Body, Scenario, Scope};
use crate::host::Minilnet;
use crate::node::Node;
use anyhow::{ensure, Context, Result};

pub const SCENARIOS: &[Scenario] = &[
    scenario("asleep-lazy-portal", lazy_portal).in_parallel(),
    scenario("asleep-lazy-portal-1-cpu", lazy_portal).with_cpus(1),
    scenario("asleep-pool-wake-up", pool_wake_up).in_parallel(),
    scenario("asleep-pool-wake-up-1-cpu", pool_wake_up).with_cpus(1),
    scenario("asleep-timeout", timeout).in_parallel(),
    scenario("asleep-timeout-1-cpu", timeout).with_cpus(1),
    scenario("asleep-disconnect", disconnect).in_parallel(),
    scenario("asleep-disconnect-1-cpu", disconnect).with_cpus(1),
];

const fn scenario(name: &'static str, body: Body) -> Scenario {
    Scenario::new(name, Scope::Minilnet, body)
        .with_hooks()
        .rxe_only()
}

/// A PUT waits for its buffer, which a third thread attaches. Nothing else arrives to wake the driver.
fn lazy_portal(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    a.host.hold(a.guest)?;
    let put = b.guest.spawn(&Minilnet::command(&format!(
        "put to={} size=65536 timeout={}",
        a.nid(),
        b.guest.seconds(20)
    )))?;
    a.guest
        .wait_until("it held the PUT", || Ok(a.host.held(a.guest)? == 1))?;
    while_asleep(a, b, || {
        a.host.release(a.guest)?;
        put.finish().context("the PUT waited for the upcall")?;
        let verified = Minilnet::stat(a.guest, "bytes_verified")?;
        ensure!(verified >= 65536, "{verified} bytes arrived");
        Ok(())
    })
}

/// GETs wait for regions, which the pool may make only once the upcall sleeps.
fn pool_wake_up(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let gets = starve(a, b)?;
    while_asleep(a, b, || {
        let held = || b.host.held(b.guest);
        ensure!(held()? < gets, "no GET was left waiting");
        a.set_parameter("test_region_limit", 1000)?;
        b.guest
            .wait_until("every GET had a sink", || Ok(held()? == gets))
    })?;
    b.host.release(b.guest)?;
    a.host.stop_traffic()?;
    a.verify(b)
}

fn timeout(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up(&short_timeout(a))?;
    b.up("")?;
    a.ping(b)?;
    while_asleep(a, b, || {
        hold_gets(a, b)?;
        a.guest
            .wait_until("a GET timed out", || Ok(a.host.timeouts(a.guest)? > 0))
    })?;
    b.host.release(b.guest)?;
    recover(a, b)
}

/// Only the connection manager tells a that its GETs will have no answer.
fn disconnect(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, &format!("timeout={}", a.guest.seconds(600)))?;
    hold_gets(a, b)?;
    while_asleep(a, b, || {
        b.disconnect(a)?;
        a.wait_for_connections(b, 0)?;
        Minilnet::wait_until_all_finalized(a.guest)
    })?;
    b.host.release(b.guest)?;
    recover(a, b)
}
