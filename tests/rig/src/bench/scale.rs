// SPDX-License-Identifier: GPL-2.0

//! Many connections to guest a, which is the only one that is measured.

use super::yardstick::Yardstick;
use super::{settle, used, Contender, Figure, Ground, Targets, Trial, Turn};
use crate::crowd::Crowd;
use crate::node::Node;
use crate::tools::ctl;
use anyhow::Result;
use std::time::Instant;

/// At least two for each connection.
const PINGS: u32 = 4000;
const BUSY: u32 = 2000;
/// A connection looks at its clocks every quarter of the default `timeout`.
const IDLE_SECONDS: u64 = 25;

pub fn trials() -> impl Iterator<Item = Trial> {
    let crowds = [20, 200, 2000].map(|size| Trial {
        once: true,
        ..Trial::new(
            format!("crowd-{size}"),
            &[Contender::Rust],
            move |a, b, _| crowd(a, b, size),
        )
    });
    let stall = Trial {
        hooks: true,
        ..Trial::new("stall", &[Contender::Rust], |a, b, _| stall(a, b))
    };
    let busy = Trial {
        once: true,
        ground: Ground::Roomy,
        ..Trial::new(format!("busy-{BUSY}"), Contender::BOTH, busy)
    };
    [stall, busy].into_iter().chain(crowds)
}

/// Each connection has a ping out at the same time.
fn busy(a: &Node<'_>, b: &Node<'_>, turn: &Turn<'_>) -> Result<Vec<Figure>> {
    const OPERATION: &str = "a ping of the scripted peer";

    a.up("")?;
    b.up("")?;
    let cost = Crowd::with(a, b, BUSY, |crowd| {
        Yardstick::with(&[a], turn, |yardstick| {
            yardstick.each("", 6, BUSY, |rounds| crowd.ping_together(rounds))
        })
    })?;
    Ok(cost.figures_for(OPERATION, Targets::LEVEL))
}

/// The instructions of a, and the host's seconds.
fn spent(a: &Node<'_>, action: impl FnOnce() -> Result<()>) -> Result<(f64, f64)> {
    let first = a.guest.instructions()?;
    let (before, start) = (a.guest.instructions()?, Instant::now());
    action()?;
    let seconds = start.elapsed().as_secs_f64();
    let measuring = before - first;
    Ok((
        (a.guest.instructions()? - before) as f64 - measuring as f64,
        seconds,
    ))
}

fn crowd(a: &Node<'_>, b: &Node<'_>, size: u32) -> Result<Vec<Figure>> {
    a.up("")?;
    b.up("")?;
    settle(2);
    let before = used(a)?;
    Crowd::with(a, b, size, |crowd| {
        let memory = (used(a)? - before) / f64::from(size);
        crowd.ping(size)?;
        let (pings, _) = spent(a, || crowd.ping(PINGS))?;
        let (idling, seconds) = spent(a, || {
            settle(IDLE_SECONDS);
            Ok(())
        })?;
        let command = |words| {
            let run = || a.guest.run(&ctl(&format!("{words} >/dev/null"))).map(drop);
            // The first run reads the program over 9p.
            run()?;
            anyhow::Ok(spent(a, run)?.0 / 1e6)
        };
        let [status, peers, metrics] = ["status", "peers", "metrics"].map(command);
        let (_, returning) = spent(a, || crowd.drop_and_return().map(drop))?;
        Ok(vec![
            Figure::new("instructions a ping", pings / f64::from(PINGS)),
            Figure::new("KiB a connection", memory),
            Figure::new("idle instructions a second", idling / seconds),
            Figure::new("seconds to return", returning),
            Figure::new("million instructions for status", status?),
            Figure::new("million instructions for peers", peers?),
            Figure::new("million instructions for metrics", metrics?),
        ])
    })
}

fn stall(a: &Node<'_>, b: &Node<'_>) -> Result<Vec<Figure>> {
    const COUNT: u32 = 1000;

    a.up("")?;
    b.up("")?;
    Crowd::with(a, b, 20, |crowd| {
        let rate = || anyhow::Ok(f64::from(COUNT) / spent(a, || crowd.ping(COUNT))?.1);
        crowd.ping(20)?;
        Ok(vec![
            Figure::new("pings a second", rate()?),
            Figure::new("with one peer stalled", crowd.with_one_stalled(rate)?),
        ])
    })
}
