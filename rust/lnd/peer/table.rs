// SPDX-License-Identifier: GPL-2.0

//! Peers, and which connections each has.

use crate::{
    lnd::conn::Conn,
    lnet::MsgQueue,
    proto::{
        history::{ConnEnd, History},
        nid::Nid,
        peer::{self, ConnState, PeerConn},
    },
    support::{invariant::broken, memory::gfp, prelude::*, ring::Ring},
};
use kernel::{rbtree::RBTree, sync::Arc};

/// How many peers without a connection a table keeps, for their last error and their path MTU.
const REMEMBERED: usize = 256;

pub(crate) type Entry = PeerConn<Arc<Conn>>;

#[derive(Default)]
pub(crate) struct Peer {
    pub(crate) conns: KVec<Entry>,
    /// Messages wait here only while a connection is in its handshake and none is open.
    pub(crate) waiting: MsgQueue,
    pub(super) rules: peer::Peer,
    pub(crate) history: History,
    /// The peer is listed in its table's `remembered`.
    remembered: bool,
}

impl Peer {
    pub(super) fn open(&self) -> impl Iterator<Item = &Entry> {
        self.conns.iter().filter(|entry| entry.is_open())
    }

    pub(super) fn is_active(&self) -> bool {
        self.conns
            .iter()
            .any(|entry| entry.state != ConnState::Closing)
    }

    pub(super) fn is_closing_any(&self) -> bool {
        self.conns
            .iter()
            .any(|entry| entry.state == ConnState::Closing)
    }

    pub(super) fn pick(&mut self) -> Option<Arc<Conn>> {
        self.rules.pick(&self.conns).cloned()
    }

    pub(super) fn entry(&mut self, conn: &Conn) -> Option<&mut Entry> {
        let index = self.position(conn)?;
        self.conns.get_mut(index)
    }

    pub(super) fn position(&self, conn: &Conn) -> Option<usize> {
        self.conns
            .iter()
            .position(|entry| core::ptr::eq(&*entry.conn, conn))
    }
}

pub(super) struct Table {
    pub(super) peers: RBTree<Nid, Peer>,
    /// Peers that have had a failure, in the order of their first failure.
    remembered: Ring<Nid>,
}

impl Table {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            peers: RBTree::new(),
            remembered: Ring::new(REMEMBERED)?,
        })
    }

    /// Creates the peer if it does not exist. The caller must ensure that it is later remembered or
    /// pruned.
    fn insert(&mut self, nid: Nid) -> Result {
        if self.peers.get(&nid).is_none() {
            self.peers
                .try_create_and_insert(nid, Peer::default(), gfp()?)?;
        }
        Ok(())
    }

    /// Runs `work` on a peer. The peer is created if necessary, and is kept afterwards only if it
    /// has a connection or is remembered.
    pub(super) fn with_peer<T>(
        &mut self,
        nid: Nid,
        work: impl FnOnce(&mut Peer) -> Result<T>,
    ) -> Result<T> {
        self.insert(nid)?;
        let result = work(self.peers.get_mut(&nid).ok_or(ENOENT)?);
        self.prune(nid);
        result
    }

    /// Records a failure with a peer. Returns whether the failure should be logged.
    pub(super) fn record(&mut self, nid: Nid, end: ConnEnd) -> bool {
        let Some(peer) = self.peers.get_mut(&nid) else {
            return true;
        };
        let news = peer.history.record(end);
        self.remember(nid);
        news
    }

    /// Keeps a peer for a while after its last connection.
    pub(super) fn remember(&mut self, nid: Nid) {
        let peer = self.peers.get_mut(&nid);
        if peer.is_some_and(|peer| !core::mem::replace(&mut peer.remembered, true)) {
            if self.remembered.len() == REMEMBERED {
                self.forget_oldest();
            }
            // There is room now.
            if self.remembered.push(nid).is_err() {
                broken!();
            }
        }
    }

    fn forget_oldest(&mut self) -> Option<()> {
        let nid = self.remembered.pop()?;
        self.peers.get_mut(&nid)?.remembered = false;
        self.prune(nid);
        Some(())
    }

    pub(super) fn prune(&mut self, nid: Nid) {
        let unused = |peer: &Peer| peer.conns.is_empty() && !peer.remembered;
        if self.peers.get(&nid).is_some_and(unused) {
            self.peers.remove(&nid);
        }
    }
}
