// SPDX-License-Identifier: GPL-2.0

//! What a new connection costs.

use super::cost::Count;
use super::yardstick::Yardstick;
use super::{settle, Contender, Figure, Trial, Turn};
use crate::node::Node;
use anyhow::{Context, Result};

pub fn trials() -> [Trial; 2] {
    [
        Trial::new("connect-cost", Contender::BOTH, cost),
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
fn cost(a: &Node<'_>, b: &Node<'_>, turn: &Turn<'_>) -> Result<Vec<Figure>> {
    a.connect(b, "conns_per_peer=64")?;
    settle(3);
    part(a, b)?;
    Yardstick::with(&[a, b], turn, |yardstick| {
        let ping = || yardstick.measure(|| a.ping(b).map(|()| settle(3)));
        let (first, second) = (ping()?, ping()?);
        let each = first.beyond(&second, a.connections_to(b)?.try_into()?);
        yardstick.profile("", &each)?;
        Ok(vec![
            Figure::new("host cost", each.sum(Count::Own) + each.sum(Count::Caused)),
            Figure::new("whole guests", each.sum(Count::Instructions)),
        ])
    })
}

/// By a's clock, from the connection manager's first tracepoint until the connection is established.
fn time(a: &Node<'_>, b: &Node<'_>) -> Result<Vec<Figure>> {
    a.connect(b, "")?;
    let mut times = [0.0; 5];
    for time in &mut times {
        part(a, b)?;
        a.guest.start_trace(&["rdma_cma"])?;
        a.ping(b)?;
        let trace = a.guest.finish_trace()?;
        *time = until_established(&trace).with_context(|| format!("no connection in {trace}"))?;
    }
    times.sort_by(f64::total_cmp);
    Ok(vec![Figure::new("microseconds", times[2] * 1e6)])
}

fn until_established(trace: &str) -> Option<f64> {
    let seconds = |line: &str| {
        let (head, _) = line.split_once(": cm_")?;
        head.rsplit(' ').next()?.parse::<f64>().ok()
    };
    let last = trace.lines().find(|line| line.contains("ESTABLISHED"))?;
    Some(seconds(last)? - trace.lines().find_map(seconds)?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_time_ends_when_the_connection_is_established() {
        let trace = "# tracer: nop
            kworker-9 [000] ..... 7.250000: cm_id_attach: cm.id=3
            kworker-9 [000] ..... 7.750000: cm_event_handler: cm.id=3 ESTABLISHED (9/0)
            kworker-9 [000] ..... 8.000000: cm_event_done: cm.id=3 ESTABLISHED";
        assert_eq!(super::until_established(trace), Some(0.5));
        assert_eq!(super::until_established("# tracer: nop"), None);
    }
}
