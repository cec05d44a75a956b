// SPDX-License-Identifier: GPL-2.0

//! The task that destroys what a closed connection leaves, and sees to it that the peer is told.

use super::{
    super::{finish::Remains, keeper::KeptPools, Janitor},
    inbox::Inbox,
    Conn,
};
use crate::{
    proto::{
        farewell::{self, Closed, Path, Seen, Step},
        outage::SETTLE_TIME,
        Millis,
    },
    rdma::{cm, Dismantled},
    support::{
        atomic::{Atomic, Relaxed},
        clock,
        memory::gfp,
        namespace::Namespace,
        netdev::{LocalAddress, State},
        prelude::*,
        task::{Actor, Flow, Starter},
    },
};
use kernel::sync::Arc;

/// How often to look at the interface, and at the other queue pairs of a domain that has failed.
const LOOK_TIME: Millis = 250;

/// What `interface`, which has a RoCE connection's address, means for its packets.
pub(super) fn path(interface: Option<State>) -> Path {
    match interface.map(|state| state.has_link()) {
        Some(true) => Path::Open,
        Some(false) => Path::NoLink,
        None => Path::NoAddress,
    }
}

/// Counts a disconnect against [`farewell::MAX_REPEATED`].
struct Repetition(());

static REPETITIONS: Atomic<i32> = Atomic::new(0);

impl Repetition {
    fn new() -> Option<Self> {
        let (others, this) = (REPETITIONS.fetch_add(1, Relaxed), Self(()));
        (others.unsigned_abs() < farewell::MAX_REPEATED).then_some(this)
    }
}

impl Drop for Repetition {
    fn drop(&mut self) {
        REPETITIONS.add(-1, Relaxed);
    }
}

/// What a connection hands over.
pub(super) struct Leftovers {
    pub(super) closed: Closed,
    pub(super) queue_pair: Option<Dismantled>,
    /// The CM id, if it had no queue pair.
    pub(super) id: Option<cm::Id>,
    /// Transfers whose keys the device would not revoke.
    pub(super) unrevoked: KVec<Remains>,
    pub(super) pools: Arc<KeptPools>,
    pub(super) conn: Arc<Conn>,
}

struct Teardown {
    // Dropped in this order.
    id: Option<cm::Id>,
    repetition: Option<Repetition>,
    /// It holds up the NI's shutdown.
    leftovers: Option<Leftovers>,
    closed: Option<Closed>,
    /// When the connection closed, or the disconnect was sent.
    since: Millis,
    /// The address of a RoCE connection.
    address: Option<LocalAddress>,
    inbox: Arc<Inbox>,
    janitor: Janitor,
}

/// A teardown that is allocated ahead, so that starting it cannot fail.
pub(super) struct Prepared(Starter, KBox<Teardown>);

impl Prepared {
    pub(super) fn new(conn: &Conn, starter: Starter) -> Result<Self> {
        let teardown = Teardown {
            id: None,
            repetition: None,
            leftovers: None,
            closed: None,
            since: 0,
            address: None,
            inbox: conn.inbox.clone(),
            janitor: conn.partition.janitor.clone(),
        };
        Ok(Self(starter, KBox::new(teardown, gfp()?)?))
    }

    pub(super) fn start(self, mut leftovers: Leftovers) {
        let Self(starter, mut teardown) = self;
        let net = &leftovers.conn.net;
        teardown.address = leftovers.pools.domain.is_roce().then_some(net.address);
        teardown.id = leftovers.id.take();
        teardown.closed = Some(leftovers.closed);
        teardown.since = clock::now();
        teardown.leftovers = Some(leftovers);
        starter.start(teardown);
    }
}

impl Leftovers {
    /// Finalizes what no peer can reach any more, and says whether anything is left to wait for.
    fn finish_unrevoked(&mut self) -> bool {
        while let Some(remains) = self.unrevoked.pop() {
            if let Some(remains) = remains.finish(&self.conn, &self.pools) {
                // It came from there, so there is room.
                let _ = self.unrevoked.push_within_capacity(remains);
                break;
            }
        }
        if self.pools.domain.has_leaked() && !self.unrevoked.is_empty() {
            super::report::undrained(&self.conn);
            self.unrevoked.clear();
        }
        !self.unrevoked.is_empty()
    }
}

impl Teardown {
    /// Disconnects or destroys the id if it is time for that, and gives the path that it has.
    fn tend_id(&mut self, now: Millis) -> Path {
        let namespace = (self.leftovers.as_ref())
            .map_or(Namespace::initial(), |left| left.conn.net.ni.namespace());
        let path = (self.address).map_or(Path::Open, |own| path(own.interface(namespace)));
        let Some((id, closed)) = self.id.as_mut().zip(self.closed) else {
            return path;
        };
        let stale = path == Path::Open && self.address.is_some() && id.has_lost_gid();
        let history = self.inbox.history();
        let seen = Seen {
            established: history.established,
            ended: history.ended,
            disconnecting: self.repetition.is_some(),
            path: if stale { Path::NoAddress } else { path },
            waited: now.saturating_sub(self.since),
        };
        let stays = match closed.next(&seen) {
            _ if history.device_removed || self.janitor.is_unloading() => false,
            Step::Destroy => false,
            Step::Wait => true,
            Step::Disconnect => {
                (self.repetition, self.since) = (Repetition::new(), now);
                self.repetition.as_ref().map(|_| id.disconnect()).is_some()
            }
        };
        if !stays {
            self.id = None;
        }
        path
    }

    /// Lets the NI shut down. An id that outlasted it in another namespace than the first would keep
    /// that from being deleted, so there it stays only while the NI has its device.
    fn leave_net(&mut self) {
        let Some(net) = self.leftovers.as_ref().map(|left| &left.conn.net) else {
            return;
        };
        if net.ni.namespace().id() != Namespace::initial().id() {
            if net.device().is_some() {
                return;
            }
            self.id = None;
        }
        self.leftovers = None;
    }
}

impl Actor for Teardown {
    fn run(&mut self) -> Flow {
        if let Some(queue_pair) = (self.leftovers.as_mut()).and_then(|left| left.queue_pair.take())
        {
            self.id = Some(queue_pair.into_id());
        }
        let now = clock::now();
        let path = self.tend_id(now);
        let unrevoked = (self.leftovers.as_mut()).is_some_and(Leftovers::finish_unrevoked);
        if !unrevoked && self.id.is_none() {
            return Flow::Done;
        }
        // As a rule a deleted net leaves nothing behind, but it waits for no link or dead peer.
        if !unrevoked && (path == Path::NoLink || now.saturating_sub(self.since) >= SETTLE_TIME) {
            self.leave_net();
        }
        Flow::Until(now.saturating_add(LOOK_TIME))
    }
}
