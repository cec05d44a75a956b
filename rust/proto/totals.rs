// SPDX-License-Identifier: GPL-2.0

//! What is counted of a peer, and of an NI, beyond the life of a connection.

use super::{code::Code, Micros, Millis};

fn add(total: &mut u64, amount: u64) {
    *total = total.wrapping_add(amount);
}

/// Messages and their bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Wire messages of any type that were sent.
    pub messages_sent: u64,
    /// Wire messages of any type that were received.
    pub messages_received: u64,
    /// Bytes of LNet's payload that were sent, in messages and by RDMA.
    pub bytes_sent: u64,
    /// Bytes of LNet's payload that were received, in messages and by RDMA.
    pub bytes_received: u64,
    /// Transfers that have ended.
    pub transfers: u64,
    /// Transfers that ended in a failure.
    pub failed_transfers: u64,
    /// How many of the bytes sent and received moved by RDMA.
    pub rdma_bytes: u64,
}

/// How a transfer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moved {
    /// It failed.
    Failed,
    /// Its payload, if it had one, travelled in messages.
    InMessages,
    /// This node wrote this many bytes by RDMA.
    Out(u32),
    /// The peer wrote this many bytes by RDMA.
    In(u32),
}

impl Traffic {
    /// Whether nothing has been counted.
    pub fn is_empty(&self) -> bool {
        self.messages_sent | self.messages_received | self.transfers == 0
    }

    /// Counts a message to the peer.
    pub fn sent(&mut self, payload: u32) {
        add(&mut self.messages_sent, 1);
        add(&mut self.bytes_sent, payload.into());
    }

    /// Counts a message from the peer.
    pub fn received(&mut self, payload: u32) {
        add(&mut self.messages_received, 1);
        add(&mut self.bytes_received, payload.into());
    }

    /// Counts a transfer.
    pub fn ended(&mut self, moved: Moved) {
        add(&mut self.transfers, 1);
        let (bytes, len) = match moved {
            Moved::Failed => return add(&mut self.failed_transfers, 1),
            Moved::InMessages => return,
            Moved::Out(len) => (&mut self.bytes_sent, len),
            Moved::In(len) => (&mut self.bytes_received, len),
        };
        add(bytes, len.into());
        add(&mut self.rdma_bytes, len.into());
    }

    /// The figures by name.
    pub fn figures(&self) -> [(&'static str, u64); 7] {
        [
            ("messages_sent", self.messages_sent),
            ("messages_received", self.messages_received),
            ("bytes_sent", self.bytes_sent),
            ("bytes_received", self.bytes_received),
            ("transfers", self.transfers),
            ("failed_transfers", self.failed_transfers),
            ("rdma_bytes", self.rdma_bytes),
        ]
    }

    /// Adds the counts of `other`.
    pub fn merge(&mut self, other: &Self) {
        add(&mut self.messages_sent, other.messages_sent);
        add(&mut self.messages_received, other.messages_received);
        add(&mut self.bytes_sent, other.bytes_sent);
        add(&mut self.bytes_received, other.bytes_received);
        add(&mut self.transfers, other.transfers);
        add(&mut self.failed_transfers, other.failed_transfers);
        add(&mut self.rdma_bytes, other.rdma_bytes);
    }
}

/// The count, sum and maximum of some durations, which may be in any one unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Durations {
    /// The number of durations.
    pub count: u64,
    /// Their sum.
    pub total: u64,
    /// The longest.
    pub max: u64,
}

impl Durations {
    fn record(&mut self, time: u64) {
        self.merge(&Self {
            count: 1,
            total: time,
            max: time,
        });
    }

    fn merge(&mut self, other: &Self) {
        add(&mut self.count, other.count);
        add(&mut self.total, other.total);
        self.max = self.max.max(other.max);
    }
}

/// The first bucket ends at 16 microseconds, and the last but one at 33.6 seconds.
const FIRST_BOUND: Micros = 16;
const BUCKETS: usize = 23;

/// Latencies, in buckets that each end at twice the bound of the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// In microseconds.
    pub durations: Durations,
    buckets: [u64; BUCKETS],
}

impl Histogram {
    /// Counts one latency.
    pub fn record(&mut self, latency: Micros) {
        self.durations.record(latency);
        let doublings = (latency.saturating_sub(1) / FIRST_BOUND).checked_ilog2();
        let index = doublings.map_or(0, |log| (log as usize).saturating_add(1));
        if let Some(bucket) = self.buckets.get_mut(index.min(BUCKETS - 1)) {
            add(bucket, 1);
        }
    }

    /// The buckets that are not empty, each with its upper bound and its count. The last bucket has
    /// no bound.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Micros>, u64)> + Clone + '_ {
        let bounds = (0..BUCKETS - 1).map(|shift| FIRST_BOUND.checked_shl(shift as u32));
        (bounds.chain([None]).zip(self.buckets.iter().copied())).filter(|&(_, count)| count > 0)
    }

    fn merge(&mut self, other: &Self) {
        self.durations.merge(&other.durations);
        for (bucket, &count) in self.buckets.iter_mut().zip(&other.buckets) {
            add(bucket, count);
        }
    }
}

/// What a message can lack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    /// One of LNet's `peer_credits`, without which the message does not reach the driver.
    LnetCredit,
    /// A credit of the connection's.
    Credit,
    /// A memory region, a scatter list or bounce pages.
    Region,
    /// A send slot or buffer.
    Slot,
}

/// Statistics of the waits for one [`Resource`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Waits {
    /// How many messages waited, the sum of their waits in microseconds, and the longest time for
    /// which a queue was never empty.
    pub durations: Durations,
    /// The longest that a queue has been.
    pub max_waiting: u32,
}

/// Follows the length of one queue, whose integral over time is the sum of its messages' waits.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueLength {
    len: u32,
    changed: Micros,
    /// When the queue was last empty.
    began: Micros,
}

impl QueueLength {
    /// Notes the queue's length. Call this whenever the length changes.
    pub fn set(&mut self, len: u32, now: Micros, waits: &mut Waits) {
        // Threads may get here in a different order from that in which they read the clock.
        let now = now.max(self.changed);
        if self.len == 0 {
            self.began = now;
        }
        waits.durations.merge(&Durations {
            count: len.saturating_sub(self.len).into(),
            total: (now.saturating_sub(self.changed)).saturating_mul(self.len.into()),
            max: now.saturating_sub(self.began),
        });
        waits.max_waiting = waits.max_waiting.max(len);
        (self.len, self.changed) = (len, now);
    }

    /// Notes the length of a queue that is seen only as a message leaves it. Only messages that
    /// were seen twice count as having waited in between, so the time is a lower bound.
    pub fn sample(&mut self, len: u32, now: Micros, waits: &mut Waits) {
        self.len = self.len.saturating_sub(1).min(len);
        self.set(len, now, waits);
    }
}

/// A count for each [`Code`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Causes([u32; Code::ALL.len()]);

impl Default for Causes {
    fn default() -> Self {
        Self([0; Code::ALL.len()])
    }
}

impl Causes {
    /// Counts one occurrence of `code`.
    pub fn record(&mut self, code: Code) {
        if let Some(count) = self.0.get_mut(code as usize) {
            *count = count.wrapping_add(1);
        }
    }

    /// The codes whose count is not 0, with their counts.
    pub fn counts(&self) -> impl Iterator<Item = (Code, u64)> + Clone + '_ {
        let counts = self.0.iter().map(|&count| u64::from(count));
        (Code::ALL.iter().copied().zip(counts)).filter(|&(_, count)| count > 0)
    }

    fn merge(&mut self, other: &Self) {
        for (count, more) in self.0.iter_mut().zip(&other.0) {
            *count = count.wrapping_add(*more);
        }
    }
}

/// The times for which an NI was out of service, or a peer out of reach.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outages {
    ended: Durations,
    since: Option<Millis>,
}

impl Outages {
    /// Begins an outage, unless one is under way. Returns whether it began one.
    pub fn begin(&mut self, now: Millis) -> bool {
        let new = self.since.is_none();
        self.since.get_or_insert(now);
        new
    }

    /// Ends the present outage, if there is one.
    pub fn end(&mut self, now: Millis) {
        self.ended = self.durations(now);
        self.since = None;
    }

    /// How long the present outage has lasted.
    pub fn current(&self, now: Millis) -> Option<Millis> {
        self.since.map(|since| now.saturating_sub(since))
    }

    /// The durations of all outages in milliseconds, including the present outage so far.
    pub fn durations(&self, now: Millis) -> Durations {
        let mut all = self.ended;
        if let Some(time) = self.current(now) {
            all.record(time);
        }
        all
    }
}

/// The counters of one peer. An NI's totals are the sum of those of its peers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Messages and bytes.
    pub traffic: Traffic,
    /// Connections that opened.
    pub connects: u64,
    /// How many open connections have closed, by cause.
    pub closes: Causes,
    /// How many outgoing attempts and incoming requests ended without opening, by cause.
    pub failed_handshakes: Causes,
    waits: [Waits; 4],
    immediate: Histogram,
    rdma: Histogram,
}

impl Totals {
    /// The connections that are open.
    pub fn connections(&self) -> u32 {
        let closes = self.closes.0.iter();
        closes.fold(self.connects as u32, |open, &count| {
            open.wrapping_sub(count)
        })
    }

    /// The statistics of the waits for `resource`.
    pub fn waits_for(&mut self, resource: Resource) -> &mut Waits {
        let [lnet_credit, credit, region, slot] = &mut self.waits;
        match resource {
            Resource::LnetCredit => lnet_credit,
            Resource::Credit => credit,
            Resource::Region => region,
            Resource::Slot => slot,
        }
    }

    /// The statistics of the waits for each resource, by name.
    pub fn waits(&self) -> impl Iterator<Item = (&'static str, &Waits)> {
        (["lnet_credit", "credit", "region", "slot"].into_iter()).zip(&self.waits)
    }

    /// Counts the time from a message's queueing until its transfer had succeeded.
    pub fn record_latency(&mut self, moved: Moved, latency: Micros) {
        match moved {
            Moved::Failed => {}
            Moved::InMessages => self.immediate.record(latency),
            Moved::Out(_) | Moved::In(_) => self.rdma.record(latency),
        }
    }

    /// The histograms by name.
    pub fn latencies(&self) -> [(&'static str, &Histogram); 2] {
        [("immediate", &self.immediate), ("rdma", &self.rdma)]
    }

    /// Adds the totals of `other`.
    pub fn merge(&mut self, other: &Self) {
        self.traffic.merge(&other.traffic);
        add(&mut self.connects, other.connects);
        self.closes.merge(&other.closes);
        self.failed_handshakes.merge(&other.failed_handshakes);
        for (waits, more) in self.waits.iter_mut().zip(&other.waits) {
            waits.durations.merge(&more.durations);
            waits.max_waiting = waits.max_waiting.max(more.max_waiting);
        }
        self.immediate.merge(&other.immediate);
        self.rdma.merge(&other.rdma);
    }
}
