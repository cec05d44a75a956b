// SPDX-License-Identifier: GPL-2.0

//! What an administrator is shown of a peer's or an NI's totals, and the events that change them.

use super::{
    code::Code,
    history::Stage,
    totals::{Durations, Outages, QueueLength, Resource, Totals},
    Micros, Millis,
};
use core::fmt::{self, Display, Formatter};

/// A YAML map on one line.
pub struct Map<I>(pub I);

impl<K: Display, V: Display, I: IntoIterator<Item = (K, V)> + Clone> Display for Map<I> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("{")?;
        for (index, (key, value)) in self.0.clone().into_iter().enumerate() {
            let comma = if index == 0 { "" } else { ", " };
            write!(f, "{comma}{key}: {value}")?;
        }
        f.write_str("}")
    }
}

/// A connection's figures on one line.
pub struct Figures<I>(pub I);

impl<I: Iterator<Item = (&'static str, u64)> + Clone> Display for Figures<I> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for (name, value) in self.0.clone() {
            write!(f, " {name}={value}")?;
        }
        Ok(())
    }
}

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

/// What is shown of a peer or an NI.
#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The totals, which for an NI are the sum over its peers.
    pub totals: Totals,
    /// The outages of this peer or NI itself.
    pub outages: Outages,
}

impl Report {
    /// Writes the report as the keys of an entry in a YAML list.
    pub fn write(&self, f: &mut Formatter<'_>, now: Millis) -> fmt::Result {
        let Self { totals, outages } = self;
        for (name, value) in totals.traffic.figures() {
            writeln!(f, "  {name}: {value}")?;
        }
        writeln!(f, "  connects: {}", totals.connects)?;
        writeln!(f, "  open_connections: {}", totals.connections())?;
        writeln!(f, "  closes: {}", Map(totals.closes.counts()))?;
        let handshakes = Map(totals.failed_handshakes.counts());
        writeln!(f, "  failed_handshakes: {handshakes}")?;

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
}

/// Who has lowered a queue depth.
#[derive(Clone, Copy, Debug)]
pub enum Limiter {
    /// This node's device.
    Device,
    /// The peer.
    Peer,
}

/// What is kept of a peer beyond its connections.
#[derive(Debug, Default)]
pub struct PeerTotals {
    /// The part that is shown.
    pub report: Report,
    lnet_queue: QueueLength,
    /// The lowered depths that were last logged. They do not limit new connections, because a
    /// shortage may have passed.
    device_depth: u16,
    peer_depth: u16,
}

impl PeerTotals {
    /// Notes how many messages LNet was holding back when it passed a message to the driver.
    #[inline(never)]
    pub fn sample_lnet_queue(&mut self, len: u32, now: Micros) {
        let waits = self.report.totals.waits_for(Resource::LnetCredit);
        self.lnet_queue.sample(len, now, waits);
    }

    /// Counts a connection, which ends an outage.
    pub fn opened(&mut self, now: Millis) {
        let Report { totals, outages } = &mut self.report;
        // While there was no connection, LNet's queue drained without being sampled.
        if totals.connections() == 0 {
            self.lnet_queue = QueueLength::default();
        }
        totals.connects = totals.connects.wrapping_add(1);
        outages.end(now);
    }

    /// Counts the end of a connection or a handshake. If it `failed` and no connection is left, an
    /// outage of the peer may begin.
    pub fn ended(&mut self, stage: Stage, code: Code, failed: bool, now: Millis) {
        let Report { totals, outages } = &mut self.report;
        match stage {
            Stage::Open => totals.closes.record(code),
            Stage::Connecting | Stage::Accepting => totals.failed_handshakes.record(code),
        }
        if failed && stage != Stage::Accepting && totals.connections() == 0 {
            outages.begin(now);
        }
    }

    /// Notes a depth that is less than was wanted. Returns whether it should be logged.
    pub fn note_depth(&mut self, depth: u16, limiter: Limiter) -> bool {
        let known = match limiter {
            Limiter::Device => &mut self.device_depth,
            Limiter::Peer if self.device_depth == depth => return false,
            Limiter::Peer => &mut self.peer_depth,
        };
        core::mem::replace(known, depth) != depth
    }
}
