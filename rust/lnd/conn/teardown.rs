// SPDX-License-Identifier: GPL-2.0

//! The task that destroys what a closed connection leaves behind, and ensures that the peer is
//! told.

use super::{channel::Remains, events::EventQueue, shared::Conn};
use crate::{
    lnd::{log, pool::PoolSet, sched::Reaper},
    proto::{
        disconnect::{self, Closed, Path, Seen, Step},
        outage::SETTLE_TIME,
        Millis,
    },
    rdma::cm,
    support::{
        atomic::{Atomic, Relaxed},
        clock,
        memory::gfp,
        namespace::Namespace,
        netdev::{LocalAddress, State},
        prelude::*,
        task::{Next, Starter, Work},
    },
};
use kernel::sync::Arc;

/// How often to check the interface, and whether a failed protection domain still has queue pairs.
const LOOK_TIME: Millis = 250;

/// Whether a RoCE connection can send packets, given the `interface` that has its address.
pub(super) fn path(interface: Option<State>) -> Path {
    match interface.map(|state| state.has_link()) {
        Some(true) => Path::Open,
        Some(false) => Path::NoLink,
        None => Path::NoAddress,
    }
}

/// Counts a disconnect against [`disconnect::MAX_REPEATED`].
struct DreqSlot(());

static DREQS: Atomic<i32> = Atomic::new(0);

impl DreqSlot {
    fn new() -> Option<Self> {
        let (others, this) = (DREQS.fetch_add(1, Relaxed), Self(()));
        (others.unsigned_abs() < disconnect::MAX_REPEATED).then_some(this)
    }
}

impl Drop for DreqSlot {
    fn drop(&mut self) {
        DREQS.add(-1, Relaxed);
    }
}

/// What a closed connection has handed over.
struct Zombie {
    remains: Remains,
    pools: Arc<PoolSet>,
    conn: Arc<Conn>,
}

struct Teardown {
    // Dropped in this order.
    id: Option<cm::Id>,
    dreq: Option<DreqSlot>,
    /// Holds up the NI's shutdown while it is present.
    zombie: Option<Zombie>,
    closed: Option<Closed>,
    /// When the connection closed, or the disconnect was sent.
    since: Millis,
    /// The address of a RoCE connection.
    address: Option<LocalAddress>,
    events: Arc<EventQueue>,
    reaper: Reaper,
}

/// A teardown that is allocated in advance, so that starting it cannot fail.
pub(super) struct PreparedTeardown(Starter, KBox<Teardown>);

impl PreparedTeardown {
    pub(super) fn new(conn: &Conn, reaper: Reaper, starter: Starter) -> Result<Self> {
        let teardown = Teardown {
            id: None,
            dreq: None,
            zombie: None,
            closed: None,
            since: 0,
            address: None,
            events: conn.id.events.clone(),
            reaper,
        };
        Ok(Self(starter, KBox::new(teardown, gfp()?)?))
    }

    /// Reserves a slot for a DREQ that may have to be retransmitted, and returns whether one was
    /// free. With a slot, the teardown waits for the answer to the DREQ.
    pub(super) fn admits_disconnect(&mut self) -> bool {
        self.1.dreq = DreqSlot::new();
        self.1.dreq.is_some()
    }

    /// Takes over what is left of `conn`, with its CM `id` if it had no queue pair.
    #[inline(never)]
    pub(super) fn start(
        self,
        conn: &Arc<Conn>,
        pools: &Arc<PoolSet>,
        id: Option<cm::Id>,
        closed: Closed,
    ) {
        let Self(starter, mut teardown) = self;
        teardown.address = pools.pd.is_roce().then_some(conn.ni.address);
        (teardown.id, teardown.closed, teardown.since) = (id, Some(closed), clock::now());
        conn.id.poller.set_target(None);
        teardown.zombie = Some(Zombie {
            remains: conn.with(|channel| channel.release()),
            pools: pools.clone(),
            conn: conn.clone(),
        });
        starter.start(teardown);
    }
}

impl Zombie {
    /// Finalizes the transfers whose pages no peer can reach any more. Returns whether any
    /// transfers are left to wait for.
    fn finish_exposed(&mut self) -> bool {
        let (exposed, Conn { id, ni, .. }) = (&mut self.remains.exposed, &*self.conn);
        while (exposed.last_mut()).is_some_and(|finished| finished.finalize(id, ni, &self.pools)) {
            exposed.pop();
        }
        if self.pools.pd.has_leaked() && !exposed.is_empty() {
            log::undrained(id.name);
            exposed.clear();
        }
        !exposed.is_empty()
    }
}

impl Teardown {
    #[inline(never)]
    fn destroy_queue_pair(&mut self) {
        // The regions are destroyed after the queue pair.
        if let Some((queue_pair, _regions)) =
            (self.zombie.as_mut()).and_then(|zombie| zombie.remains.queue_pair.take())
        {
            let id = self.id.insert(queue_pair.into_id());
            // An early DREQ was not sent if the device refused to move the queue pair to the error
            // state.
            if self.dreq.is_some() {
                id.disconnect();
            }
        }
    }

    /// Disconnects or destroys the CM id if that is due. Returns the state of the id's path.
    #[inline(never)]
    fn advance_id(&mut self, now: Millis) -> Path {
        let namespace = (self.zombie.as_ref()).map_or(Namespace::initial(), |zombie| {
            zombie.conn.ni.lnet.namespace()
        });
        let path = (self.address).map_or(Path::Open, |own| path(own.interface(namespace)));
        let Some((id, closed)) = self.id.as_mut().zip(self.closed) else {
            return path;
        };
        let stale = path == Path::Open && self.address.is_some() && id.has_lost_gid();
        let history = self.events.history();
        let seen = Seen {
            established: history.established,
            ended: history.ended,
            disconnecting: self.dreq.is_some(),
            path: if stale { Path::NoAddress } else { path },
            waited: now.saturating_sub(self.since),
        };
        let stays = match closed.next(&seen) {
            _ if history.device_removed || self.reaper.is_unloading() => false,
            Step::Destroy => false,
            Step::Wait => true,
            Step::Disconnect => {
                (self.dreq, self.since) = (DreqSlot::new(), now);
                self.dreq.as_ref().map(|_| id.disconnect()).is_some()
            }
        };
        if !stays {
            self.id = None;
        }
        path
    }

    /// Lets the NI shut down. Outside the initial network namespace, a CM id that outlived its NI
    /// would keep the namespace from being deleted. There the teardown holds the NI for as long as
    /// the NI has a device, and then destroys the id first.
    #[inline(never)]
    fn release_ni(&mut self) {
        let Some(ni) = self.zombie.as_ref().map(|zombie| &zombie.conn.ni) else {
            return;
        };
        if ni.lnet.namespace().id() != Namespace::initial().id() {
            if ni.device().is_some() {
                return;
            }
            self.id = None;
        }
        self.zombie = None;
    }
}

impl Work for Teardown {
    fn run(&mut self) -> Next {
        self.destroy_queue_pair();
        let now = clock::now();
        let path = self.advance_id(now);
        let exposed = (self.zombie.as_mut()).is_some_and(Zombie::finish_exposed);
        if !exposed && self.id.is_none() {
            return Next::Done;
        }
        // Deleting a net normally waits for its CM ids to be destroyed, but it must not wait for a
        // link to return or for a dead peer.
        if !exposed && (path == Path::NoLink || now.saturating_sub(self.since) >= SETTLE_TIME) {
            self.release_ni();
        }
        Next::Until(now.saturating_add(LOOK_TIME))
    }
}
