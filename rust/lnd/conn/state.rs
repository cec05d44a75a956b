// SPDX-License-Identifier: GPL-2.0

//! What a connection's task shares with LNet's threads, and with its peer.

use super::{
    events::{EventQueue, MtuChoice},
    payload::{Finished, Payload},
    queues::Queues,
    quota::Charge,
};
use crate::{
    lnd::{
        log::ConnName,
        ni,
        pool::{PoolSet, Waiter},
        sched::Sched,
        stats::{NiStats, PeerStats},
    },
    lnet::MsgQueue,
    proto::{
        cause::Cause,
        failure::Failure,
        handshake::Attempt,
        history::ConnEnd,
        link::{self, Delivery, Transfer},
        mtu::LargePayloads,
        nid::Nid,
        peer::{Connection, Verdict},
        Millis,
    },
    rdma::{Messages, PortName},
    support::{
        atomic::{Atomic, Relaxed},
        memory::gfp,
        prelude::*,
        task::{Starter, Task},
        trace,
    },
};
use kernel::sync::{new_mutex, Arc, Mutex};

pub(super) type Link = link::Link<KVVec<Transfer<Payload>>>;

/// What LNet holds for a message that it has parsed and not yet answered.
pub(crate) struct Rx {
    pub(super) conn: Arc<Conn>,
    pub(super) delivery: Delivery,
}

/// Room for an [`Rx`], which is allocated ahead.
pub(crate) type RxToken = Option<Rx>;

pub(crate) type Ni = ni::Ni<RxToken>;

/// What a connection must do after it has left its peer.
#[derive(Default)]
pub(crate) struct Detached {
    pub(crate) verdict: Verdict,
    /// Its failure is worth a line in the kernel's log.
    pub(crate) news: bool,
    /// Messages that waited for a connection in vain.
    pub(crate) unsent: MsgQueue,
}

/// What keeps a connection with its peer. Its methods take a lock that nests outside the connection's.
pub(crate) trait Owner: Send + Sync {
    /// Lets `conn` carry messages, beginning with those that wait.
    fn opened(&self, conn: &Conn, incarnation: u64) -> Result;

    /// Takes `conn` away from its peer. `attempt` is what it asked for, if it was the active end.
    fn closed(&self, conn: &Conn, attempt: Option<Attempt>, end: ConnEnd) -> Detached;

    /// Lets `nid` make the next connection, if it is quick about it.
    fn defer_to(&self, nid: Nid);

    /// Notes how large payloads fared on `conn`, which had `opened` and has broken. Says whether the
    /// next will have a smaller path MTU.
    fn note_payloads(&self, conn: &Conn, payloads: &LargePayloads, opened: Millis) -> bool;

    /// The pools on the NI's present device, if it has one.
    fn pools(&self) -> Option<Arc<PoolSet>>;
}

#[derive(Default)]
pub(super) struct State {
    /// From the handshake until the connection is released.
    pub(super) queues: Option<Queues>,
    /// From when it opens until it is released.
    pub(super) link: Option<Link>,
    /// After that, the messages that LNet still holds.
    pub(super) received: Messages,
    /// Transfers that have ended, and whose regions the device would not destroy.
    pub(super) exposed: KVec<Finished>,
    /// An empty token for each credit that the peer has.
    pub(super) tokens: KVec<KBox<RxToken>>,
    /// It has left its peer, and takes no more messages. Those that were not posted end with this.
    pub(super) closing: Option<Failure>,
    /// A task is between two completions, and will post when it is through.
    pub(super) polling: bool,
    /// When a request last succeeded.
    pub(super) last_alive: Millis,
    /// Present if the peer asked for the connection.
    pub(super) charge: Option<Charge>,
}

/// LNet can hold this for any time, so only its queues and its task hold the device.
#[pin_data]
pub(crate) struct Conn {
    #[pin]
    pub(super) state: Mutex<State>,
    pub(crate) name: ConnName,
    /// The CPU whose completion vector it has.
    pub(super) cpu: Option<u32>,
    pub(super) trace: trace::Conn,
    pub(super) stats: PeerStats,
    pub(super) events: Arc<EventQueue>,
    /// What polls its completions: its task, and then its pollers.
    pub(super) tasks: KVec<Task>,
    /// Its places among those who wait for the pools, and those who hold dirty regions.
    pub(super) waiter: Arc<Waiter>,
    pub(super) holder: Arc<Waiter>,
    // Dropped last, because that may let the NI's shutdown return.
    pub(crate) owner: Arc<dyn Owner>,
    pub(super) ni: Arc<Ni>,
}

/// The most tasks that make one connection's upcalls at once.
const MAX_TASKS: usize = 8;

/// The rights to start a new connection's tasks.
pub(super) struct Starters {
    pub(super) task: Starter,
    pub(super) pollers: KVec<Starter>,
    pub(super) teardown: Starter,
}

impl Conn {
    pub(super) fn new(
        ni: &Arc<Ni>,
        owner: Arc<dyn Owner>,
        sched: &Sched,
        (peer, device): (Nid, PortName),
        mtu: MtuChoice,
    ) -> Result<(Arc<Self>, Starters)> {
        static NUMBERS: Atomic<u32> = Atomic::new(1);

        let (local, cpu) = (ni.nid(), sched.next_cpu());
        let (task, starter) = sched.spawner.task()?;
        let (teardown, last_starter) = sched.reaper.spawner.task()?;
        let (mut tasks, mut pollers) = (KVec::new(), KVec::new());
        tasks.push(task.clone(), gfp()?)?;
        while tasks.len() < sched.width().min(MAX_TASKS) {
            let (poller, starter) = sched.spawner.task()?;
            tasks.push(poller, gfp()?)?;
            pollers.push(starter, gfp()?)?;
        }
        let events = EventQueue::new(task, teardown, mtu)?;
        let trace = trace::Conn {
            local: local.0,
            peer: peer.0,
            number: NUMBERS.fetch_add(1, Relaxed),
        };
        let waiter = Waiter::new(events.task.clone())?;
        let holder = Waiter::new(events.task.clone())?;
        let stats = NiStats::of_peer(&ni.stats, peer)?;
        let conn = pin_init!(Self {
            state <- new_mutex!(State::default()),
            name: ConnName { local, peer, device },
            cpu,
            trace,
            stats,
            events,
            tasks,
            waiter,
            holder,
            owner,
            ni: ni.clone(),
        });
        let starters = Starters {
            task: starter,
            pollers,
            teardown: last_starter,
        };
        Ok((Arc::pin_init(conn, gfp()?)?, starters))
    }

    pub(crate) fn peer(&self) -> Nid {
        self.name.peer
    }

    /// The path MTU, or 0 if there is none.
    pub(crate) fn path_mtu(&self) -> u32 {
        self.events.mtu()
    }

    /// Has the connection's task close it.
    pub(super) fn fail(&self, cause: Cause) {
        self.events.abort(cause);
    }

    /// The same, with the error of a broken invariant.
    pub(super) fn fail_broken(&self, _reported: Error) {
        self.fail(Cause::Broken);
    }
}

impl Connection for Arc<Conn> {
    fn mtu(&self) -> u32 {
        self.path_mtu()
    }

    fn abort(&self, cause: Cause) {
        self.fail(cause);
    }
}
