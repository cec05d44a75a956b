// SPDX-License-Identifier: GPL-2.0

//! The totals of a peer or an NI, as the keys of an entry in debugfs.

use super::yaml::Map;
use crate::{
    lnd::stats::Report,
    proto::{totals::Durations, Micros},
    support::clock,
};
use core::fmt::{self, Display, Formatter};

/// The upper bound of a bucket.
struct Bound(Option<Micros>);

impl Display for Bound {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(bound) => write!(f, "{bound}"),
            None => f.write_str("inf"),
        }
    }
}

pub(super) fn write(f: &mut Formatter<'_>, Report { totals, outages }: &Report) -> fmt::Result {
    for (name, value) in totals.traffic.figures() {
        writeln!(f, "  {name}: {value}")?;
    }
    writeln!(f, "  connects: {}", totals.connects)?;
    writeln!(f, "  open_connections: {}", totals.connections())?;
    writeln!(f, "  closes: {}", Map(totals.closes.counts()))?;
    let handshakes = Map(totals.failed_handshakes.counts());
    writeln!(f, "  failed_handshakes: {handshakes}")?;

    let now = clock::now();
    let Durations { count, total, max } = outages.durations(now);
    let current = outages.current(now).unwrap_or(0);
    writeln!(
        f,
        "  outages: {{count: {count}, total_ms: {total}, max_ms: {max}, current_ms: {current}}}"
    )?;

    writeln!(f, "  waits:")?;
    for (name, waits) in totals.waits() {
        let (Durations { count, total, max }, most) = (waits.durations, waits.max_waiting);
        writeln!(
            f,
            "    {name}: {{count: {count}, total_us: {total}, max_us: {max}, max_waiting: {most}}}"
        )?;
    }

    writeln!(f, "  latency:")?;
    for (name, histogram) in totals.latencies() {
        let Durations { count, total, max } = histogram.durations;
        let buckets = Map(histogram
            .buckets()
            .map(|(bound, count)| (Bound(bound), count)));
        writeln!(
            f,
            "    {name}: {{count: {count}, total_us: {total}, max_us: {max}, buckets: {buckets}}}"
        )?;
    }
    Ok(())
}
