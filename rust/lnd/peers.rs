// SPDX-License-Identifier: GPL-2.0

//! Peers, and which connections each has.

use super::conn::Conn;
use crate::{
    lnet::SendQueue,
    proto::{
        cause::Cause,
        history::{History, Incident},
        mtu::BlackHole,
        nid::Nid,
    },
    support::{invariant::broken, memory::gfp, prelude::*, ring::Ring},
};
use kernel::{rbtree::RBTree, sync::Arc};

/// The peers in a table that stay, for their last error, when they have no connection.
const REMEMBERED: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Dialing,
    Accepting,
    /// It carries messages to this incarnation of the peer.
    Open(u64),
    /// It has been told to close.
    Dismissed,
}

impl Standing {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Dialing => "connecting",
            Self::Accepting => "accepting",
            Self::Open(_) => "open",
            Self::Dismissed => "closing",
        }
    }
}

pub(super) struct Member {
    pub(super) conn: Arc<Conn>,
    pub(super) standing: Standing,
}

impl Member {
    pub(super) fn is_open(&self) -> bool {
        matches!(self.standing, Standing::Open(_))
    }

    pub(super) fn dismiss(&mut self, cause: Cause) {
        self.standing = Standing::Dismissed;
        self.conn.abort(cause);
    }
}

#[derive(Default)]
pub(super) struct Peer {
    pub(super) members: KVec<Member>,
    /// Messages wait here only while a member is in its handshake and none is open.
    pub(super) waiting: SendQueue,
    /// The member that the next message tries first.
    turn: usize,
    /// The depth that this node's device last gave, if that was less than asked for. It only keeps
    /// the log short: the shortage may have passed.
    pub(super) lowered_depth: Option<u16>,
    pub(super) black_hole: BlackHole,
    /// The waiting messages depend on the peer's request, in place of an attempt of this node's.
    pub(super) gave_way: bool,
    pub(super) history: History,
    /// It is in its table's `remembered`.
    remembered: bool,
}

impl Peer {
    pub(super) fn open(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_open())
    }

    pub(super) fn has(&self, standing: Standing) -> bool {
        self.members
            .iter()
            .any(|member| member.standing == standing)
    }

    pub(super) fn is_active(&self) -> bool {
        self.members
            .iter()
            .any(|member| member.standing != Standing::Dismissed)
    }

    /// Ends this node's own attempts that have no route yet. The peer may already use any other.
    pub(super) fn give_way(&mut self) {
        self.gave_way = true;
        let attempts = (self.members.iter_mut())
            .filter(|member| member.standing == Standing::Dialing && member.conn.mtu() == 0);
        attempts.for_each(|member| member.dismiss(Cause::Requested));
    }

    /// The open connections take turns.
    pub(super) fn pick(&mut self) -> Option<Arc<Conn>> {
        let members = self.members.iter().enumerate();
        let (index, member) = Iterator::chain(members.clone().skip(self.turn), members)
            .find(|(_, member)| member.is_open())?;
        self.turn = index.wrapping_add(1);
        Some(member.conn.clone())
    }

    pub(super) fn position(&self, conn: &Conn) -> Option<usize> {
        self.members
            .iter()
            .position(|member| core::ptr::eq(&*member.conn, conn))
    }
}

pub(super) struct Table {
    pub(super) peers: RBTree<Nid, Peer>,
    /// Peers that have had an incident, in the order of their first.
    remembered: Ring<Nid>,
}

impl Table {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            peers: RBTree::new(),
            remembered: Ring::new(REMEMBERED)?,
        })
    }

    /// Makes a peer if need be. Its caller must see that it is remembered or pruned.
    fn insert(&mut self, nid: Nid) -> Result {
        if self.peers.get(&nid).is_none() {
            self.peers
                .try_create_and_insert(nid, Peer::default(), gfp()?)?;
        }
        Ok(())
    }

    /// Runs `work` on a peer, which is made if need be and kept only if there is reason to.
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

    /// Notes an incident with a peer, and says whether it is news.
    pub(super) fn record(&mut self, nid: Nid, incident: Incident) -> bool {
        let Some(peer) = self.peers.get_mut(&nid) else {
            return true;
        };
        let news = peer.history.record(incident);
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
        let unused = |peer: &Peer| peer.members.is_empty() && !peer.remembered;
        if self.peers.get(&nid).is_some_and(unused) {
            self.peers.remove(&nid);
        }
    }
}
