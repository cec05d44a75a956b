// SPDX-License-Identifier: GPL-2.0

//! The totals of an NI's peers, which outlive their connections.
//!
//! The data path counts under a lock that belongs to one peer. An NI's totals are added up when
//! they are read.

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

/// Once there are this many peers, a new peer displaces those that have had no connection for
/// longest.
const KEPT_PEERS: usize = 1024;

struct Entry {
    counters: Arc<SpinLock<PeerTotals>>,
    /// How many [`PeerStats`] refer to the entry, and when one was last dropped.
    users: u32,
    left: Millis,
}

#[derive(Default)]
struct State {
    peers: RBTree<Nid, Entry>,
    len: usize,
    /// How many peers have no user.
    unused: usize,
    /// How many readers are adding up the peers. No peer may be merged into `rest` meanwhile.
    readers: u32,
    /// The NI's outages, and the totals that belong to no peer in the tree.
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
        // Displace up to two peers, so that a tree that has outgrown `KEPT_PEERS` shrinks again.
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

    /// Gives a connection access to the totals of the peer `nid`.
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

    /// Counts a rejected request. Anyone can send a request, so this creates no entry for a new
    /// peer.
    pub(crate) fn rejected(&self, from: Option<Nid>, code: Code) {
        let State { peers, rest, .. } = &mut *self.state.lock();
        let count = |report: &mut Report| report.totals.failed_handshakes.record(code);
        match from.and_then(|nid| peers.get(&nid)) {
            Some(entry) => count(&mut entry.counters.lock().report),
            None => count(rest),
        }
    }

    /// Records why the NI is out of service, or with `None` that it is in service.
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

    /// The lowest NID that has totals and is not below `from`.
    pub(crate) fn first_peer(&self, from: Nid) -> Option<Nid> {
        tree::least_from(&mut self.state.lock().peers, from)
    }

    pub(crate) fn peer_report(&self, nid: Nid) -> Option<Report> {
        let state = self.state.lock();
        let entry = state.peers.get(&nid)?;
        let report = entry.counters.lock().report.clone();
        Some(report)
    }

    /// The NI's report, which includes every peer that the NI has ever had.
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

/// A connection's handle on its peer's totals. The totals are kept for as long as a handle exists.
pub(crate) struct PeerStats {
    counters: Arc<SpinLock<PeerTotals>>,
    nid: Nid,
    ni: Arc<NiStats>,
}

impl PeerStats {
    /// Locks the totals. This is a spinlock, so the caller must not sleep while it holds the guard.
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
