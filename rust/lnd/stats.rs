// SPDX-License-Identifier: GPL-2.0

//! The totals of an NI's peers, which outlive their connections.
//!
//! The data path counts under a lock of its peer's alone. An NI's totals are added up when they are read.

use crate::{
    proto::{
        code::Code,
        history::Stage,
        nid::Nid,
        totals::{Causes, Moved, Outages, QueueLength, Resource, Totals},
        Micros, Millis,
    },
    support::{clock, memory::gfp, prelude::*, tree},
};
use kernel::{
    rbtree::RBTree,
    sync::{new_mutex, new_spinlock, Arc, Mutex, SpinLock},
};

/// With so many peers, a new one displaces those that have been unconnected longest.
const KEPT_PEERS: usize = 1024;

/// What is shown of a peer or an NI.
#[derive(Clone, Default)]
pub(crate) struct Report {
    pub(crate) totals: Totals,
    pub(crate) outages: Outages,
}

/// Who has lowered a queue depth.
#[derive(Clone, Copy)]
pub(crate) enum Limiter {
    Device,
    Peer,
}

#[derive(Default)]
struct Counters {
    report: Report,
    lnet_queue: QueueLength,
    /// The depths that have been logged. They limit nothing: a shortage may have passed.
    device_depth: u16,
    peer_depth: u16,
}

struct Entry {
    counters: Arc<SpinLock<Counters>>,
    /// The [`PeerStats`] that there are for it, and when the last one went.
    users: u32,
    left: Millis,
}

#[derive(Default)]
struct State {
    peers: RBTree<Nid, Entry>,
    len: usize,
    /// The peers that have no user.
    unused: usize,
    /// Readers that are adding up the peers, none of which may move to `rest` meanwhile.
    readers: u32,
    /// The NI's outages, and the totals of no peer in the tree.
    rest: Report,
    outage_causes: Causes,
}

impl State {
    fn displace(&mut self) -> Option<()> {
        (self.len >= KEPT_PEERS && self.unused > 0 && self.readers == 0).then_some(())?;
        let unused = self.peers.iter().filter(|(_, entry)| entry.users == 0);
        let (&nid, _) = unused.min_by_key(|(_, entry)| entry.left)?;
        let entry = self.peers.remove(&nid)?;
        (self.rest.totals).merge(&entry.counters.lock().report.totals);
        (self.len, self.unused) = (self.len.saturating_sub(1), self.unused.saturating_sub(1));
        Some(())
    }

    #[inline(never)]
    fn insert(&mut self, nid: Nid) -> Result {
        let entry = Entry {
            counters: Arc::pin_init(new_spinlock!(Counters::default()), gfp()?)?,
            users: 0,
            left: 0,
        };
        // Two, so that a tree which has outgrown its bound comes back to it.
        self.displace().and_then(|()| self.displace());
        self.peers.try_create_and_insert(nid, entry, gfp()?)?;
        (self.len, self.unused) = (self.len.saturating_add(1), self.unused.saturating_add(1));
        Ok(())
    }
}

#[pin_data]
pub(crate) struct NiStats {
    #[pin]
    state: Mutex<State>,
}

impl NiStats {
    #[inline(never)]
    pub(crate) fn new() -> Result<Arc<Self>> {
        let stats = pin_init!(Self {
            state <- new_mutex!(State::default()),
        });
        Arc::pin_init(stats, gfp()?)
    }

    /// Lets a connection count for the peer `nid`.
    pub(crate) fn of_peer(this: &Arc<Self>, nid: Nid) -> Result<PeerStats> {
        let state = &mut *this.state.lock();
        if state.peers.get(&nid).is_none() {
            state.insert(nid)?;
        }
        let entry = state.peers.get_mut(&nid).ok_or(ENOENT)?;
        state.unused = state.unused.saturating_sub((entry.users == 0).into());
        entry.users = entry.users.saturating_add(1);
        Ok(PeerStats {
            counters: entry.counters.clone(),
            nid,
            ni: this.clone(),
        })
    }

    /// Counts a request that got no connection. Anyone can send one, so it makes no new peer.
    pub(crate) fn rejected(&self, from: Option<Nid>, code: Code) {
        let State { peers, rest, .. } = &mut *self.state.lock();
        let count = |report: &mut Report| report.totals.failed_handshakes.record(code);
        match from.and_then(|nid| peers.get(&nid)) {
            Some(entry) => count(&mut entry.counters.lock().report),
            None => count(rest),
        }
    }

    /// Notes why the NI is out of service, or that it is not.
    pub(crate) fn set_outage(&self, cause: Option<Code>) {
        let (state, now) = (&mut *self.state.lock(), clock::now());
        match cause {
            Some(code) if state.rest.outages.begin(now) => state.outage_causes.record(code),
            Some(_) => {}
            None => state.rest.outages.end(now),
        }
    }

    pub(crate) fn outage_causes(&self) -> Causes {
        self.state.lock().outage_causes
    }

    /// The first peer that it has totals for, `from` that NID on.
    pub(crate) fn first_peer(&self, from: Nid) -> Option<Nid> {
        tree::least_from(&mut self.state.lock().peers, from)
    }

    pub(crate) fn peer_report(&self, nid: Nid) -> Option<Report> {
        let state = self.state.lock();
        let entry = state.peers.get(&nid)?;
        let report = entry.counters.lock().report.clone();
        Some(report)
    }

    /// That of the NI, with every peer that it has had.
    pub(crate) fn report(&self) -> Report {
        let mut state = self.state.lock();
        state.readers = state.readers.saturating_add(1);
        let mut report = state.rest.clone();
        drop(state);
        for nid in Nid::ascending(|from| self.first_peer(from)) {
            if let Some(entry) = self.state.lock().peers.get(&nid) {
                report.totals.merge(&entry.counters.lock().report.totals);
            }
        }
        let mut state = self.state.lock();
        state.readers = state.readers.saturating_sub(1);
        report
    }
}

/// A connection's way to its peer's totals, which stay for at least as long.
pub(crate) struct PeerStats {
    counters: Arc<SpinLock<Counters>>,
    nid: Nid,
    ni: Arc<NiStats>,
}

impl PeerStats {
    /// Changes the totals. `count` must not sleep.
    pub(crate) fn count(&self, count: impl FnOnce(&mut Totals)) {
        count(&mut self.counters.lock().report.totals);
    }

    /// Counts the latency of a message that was queued `since`.
    pub(crate) fn completed(&self, moved: Moved, since: Micros) {
        let latency = clock::micros().saturating_sub(since);
        self.count(|totals| totals.record_latency(moved, latency));
    }

    /// Notes how many messages LNet held back when it passed one on.
    #[inline(never)]
    pub(crate) fn sample_lnet_queue(&self, len: u32, now: Micros) {
        let counters = &mut *self.counters.lock();
        let waits = counters.report.totals.waits_for(Resource::LnetCredit);
        counters.lnet_queue.sample(len, now, waits);
    }

    pub(crate) fn opened(&self) {
        let now = clock::now();
        let counters = &mut *self.counters.lock();
        let Report { totals, outages } = &mut counters.report;
        // Without a connection LNet's queue has drained unseen.
        if totals.connections() == 0 {
            counters.lnet_queue = QueueLength::default();
        }
        totals.connects = totals.connects.wrapping_add(1);
        outages.end(now);
    }

    /// Counts the end of a connection or a handshake. One that `failed` may leave the peer out of reach.
    pub(crate) fn ended(&self, stage: Stage, code: Code, failed: bool) {
        let now = clock::now();
        let Report { totals, outages } = &mut self.counters.lock().report;
        match stage {
            Stage::Open => totals.closes.record(code),
            Stage::Connecting | Stage::Accepting => totals.failed_handshakes.record(code),
        }
        if failed && stage != Stage::Accepting && totals.connections() == 0 {
            outages.begin(now);
        }
    }

    /// Notes a depth that is less than was wanted, and says whether that is news.
    pub(crate) fn note_depth(&self, depth: u16, limiter: Limiter) -> bool {
        let counters = &mut *self.counters.lock();
        let known = match limiter {
            Limiter::Device => &mut counters.device_depth,
            Limiter::Peer if counters.device_depth == depth => return false,
            Limiter::Peer => &mut counters.peer_depth,
        };
        core::mem::replace(known, depth) != depth
    }
}

impl Drop for PeerStats {
    fn drop(&mut self) {
        let state = &mut *self.ni.state.lock();
        if let Some(entry) = state.peers.get_mut(&self.nid) {
            (entry.users, entry.left) = (entry.users.saturating_sub(1), clock::now());
            state.unused = state.unused.saturating_add((entry.users == 0).into());
        }
    }
}
