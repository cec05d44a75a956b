// SPDX-License-Identifier: GPL-2.0

//! What a new connection costs.

use super::yardstick::Yardstick;
use super::{settle, Contender, Figure, Trial};
use crate::node::Node;
use crate::scenarios::connect;
use anyhow::Result;
use std::time::Instant;

pub fn trials() -> [Trial; 2] {
    [
        Trial::new("connect-cost", Contender::BOTH, |a, b, _| cost(a, b)),
        Trial::new("connect-time", Contender::BOTH, |a, b, _| time(a, b)),
    ]
}

fn part(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.disconnect(b)?;
    b.wait_for_connections(a, 0)?;
    settle(1);
    Ok(())
}

/// One connection costs no more than the command that asks for it varies by, so this opens many.
fn cost(a: &Node<'_>, b: &Node<'_>) -> Result<Vec<Figure>> {
    connect(a, b, "conns_per_peer=16")?;
    settle(2);
    part(a, b)?;
    Yardstick::with(a, b, |yardstick| {
        let ping = || yardstick.measure(|| a.ping(b).map(|()| settle(2)));
        let (first, second) = (ping()?, ping()?);
        let each = first.beyond(second, a.connections_to(b)?.try_into()?);
        Ok(vec![Figure::new("instructions", each.instructions)])
    })
}

/// The fastest ping that needs a connection, less the fastest that has one.
fn time(a: &Node<'_>, b: &Node<'_>) -> Result<Vec<Figure>> {
    const TRIES: u32 = 7;

    connect(a, b, "")?;
    let mut fastest = [f64::INFINITY; 2];
    for _ in 0..TRIES {
        part(a, b)?;
        for least in &mut fastest {
            let start = Instant::now();
            a.ping(b)?;
            *least = least.min(start.elapsed().as_secs_f64() * 1000.0);
        }
    }
    Ok(vec![Figure::new("milliseconds", fastest[0] - fastest[1])])
}
