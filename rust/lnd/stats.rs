// SPDX-License-Identifier: GPL-2.0

//! The totals of an NI's peers, which outlive their connections.
//!
//! The data path counts under a lock of its peer's alone. An NI's totals are added up when they are read.

use crate::{
    proto::{
        code::Code,
        nid::Nid,
        report::{PeerTotals, Report},
        totals::Causes,
        Millis,
    },
    support::{clock, memory::gfp, prelude::*, tree},
};
use core::ops::DerefMut;
use kernel::{
    rbtree::RBTree,
    sync::{new_mutex, new_spinlock, Arc, Mutex, SpinLock},
};

/// With so many peers, a new one displaces those that have been unconnected longest.
const KEPT_PEERS: usize = 1024;

struct Entry {
    counters: Arc<SpinLock<PeerTotals>>,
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
            counters: Arc::pin_init(new_spinlock!(PeerTotals::default()), gfp()?)?,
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
    counters: Arc<SpinLock<PeerTotals>>,
    nid: Nid,
    ni: Arc<NiStats>,
}

impl PeerStats {
    /// The caller must not sleep while it has them.
    pub(crate) fn lock(&self) -> impl DerefMut<Target = PeerTotals> + '_ {
        self.counters.lock()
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
