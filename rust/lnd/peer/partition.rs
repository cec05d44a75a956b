// SPDX-License-Identifier: GPL-2.0

//! The peers of one NI in one CPU partition.

use super::table::{Entry, Peer, Table};
use crate::{
    lnd::{
        config,
        conn::{Conn, Context, Detached, NewConn, Ni, Owner, Prober, Role},
        msg,
        pool::PoolSet,
        sched::Sched,
    },
    lnet::{self, MsgQueue, Outgoing},
    proto::{
        cause::Cause,
        failure::Failure,
        handshake::{Attempt, Request},
        history::ConnEnd,
        mtu::{Duty, Finding},
        nid::Nid,
        peer::{self, ConnState, PeerOps, Settings},
        Millis,
    },
    support::{
        clock, compat::lock_promptly, errno::ENETDOWN, invariant::broken, memory::gfp, prelude::*,
        tree,
    },
};
use kernel::sync::{new_mutex, Arc, Mutex};

/// What an administrator is shown of a peer, apart from its connections.
pub(crate) struct Summary {
    pub(crate) nid: Nid,
    /// How many messages wait for a connection, and since when the first has waited.
    pub(crate) waiting: usize,
    pub(crate) waiting_since: Option<Millis>,
    pub(crate) last_failure: Option<ConnEnd>,
}

struct State {
    table: Table,
    /// Present while the NI has a device, and has not been stopped.
    pools: Option<Arc<PoolSet>>,
}

impl State {
    fn close_if(&mut self, cause: impl Fn(&Entry) -> Option<Cause>) {
        for entry in self
            .table
            .peers
            .values_mut()
            .flat_map(|peer| &mut peer.conns)
        {
            if let Some(cause) = cause(entry) {
                entry.close(cause);
            }
        }
    }
}

/// Makes connections to one peer.
struct Connector<'a> {
    partition: &'a Partition,
    /// `partition` again, as the owner to give to new connections.
    owner: Arc<dyn Owner>,
    pools: Option<&'a Arc<PoolSet>>,
    nid: Nid,
    conns: &'a mut KVec<Entry>,
    waiting: &'a MsgQueue,
}

impl Connector<'_> {
    /// Adds a connection, which its caller must start.
    fn add(&mut self, role: Role, mtu_limit: Option<u32>) -> Result<NewConn> {
        let context = Context {
            ni: &self.partition.ni,
            owner: self.owner.clone(),
            sched: &self.partition.sched,
            pools: self.pools.ok_or(ENETDOWN)?,
        };
        let new = NewConn::new(context, self.nid, role, mtu_limit)?;
        let state = match role {
            Role::Active(_) => ConnState::Connecting,
            Role::Passive(_) => ConnState::Accepting,
        };
        let conn = new.conn().clone();
        self.conns.push(Entry { conn, state }, gfp()?)?;
        Ok(new)
    }
}

impl PeerOps for Connector<'_> {
    type Conn = Arc<Conn>;

    fn conns(&self) -> &[Entry] {
        self.conns
    }

    fn connect(&mut self, attempt: Attempt, mtu_limit: Option<u32>) -> Result<(), i32> {
        let added = self.add(Role::Active(attempt), mtu_limit);
        added.map(NewConn::start).map_err(Error::to_errno)
    }

    fn oldest_waiting(&self) -> Option<Millis> {
        self.waiting.front().map(|first| first.msg().since() / 1000)
    }
}

#[pin_data]
pub(crate) struct Partition {
    #[pin]
    state: Mutex<State>,
    pub(crate) sched: Sched,
    // Dropped last, because that may let the NI's shutdown return.
    ni: Arc<Ni>,
}

impl Partition {
    pub(crate) fn new(ni: &Arc<Ni>, sched: Sched) -> Result<Arc<Self>> {
        let state = State {
            table: Table::new()?,
            pools: None,
        };
        let partition = pin_init!(Self {
            state <- new_mutex!(state),
            sched,
            ni: ni.clone(),
        });
        Arc::pin_init(partition, gfp()?)
    }

    /// Lets connections begin, on the device of `pools`.
    pub(crate) fn attach(&self, pools: Arc<PoolSet>) {
        self.state.lock().pools = Some(pools);
    }

    /// Closes the connections, and lets no new connection begin. With `keep_open`, connections that
    /// are already open stay open.
    pub(crate) fn detach(&self, cause: Cause, keep_open: bool) {
        let mut state = self.state.lock();
        let pools = state.pools.take();
        state.close_if(|entry| (!(keep_open && entry.is_open())).then_some(cause));
        drop(state);
        drop(pools);
    }

    /// Closes each connection for which `cause` returns a cause. Messages that wait for a
    /// connection fail when the last attempt has ended.
    pub(crate) fn close_if(&self, cause: impl Fn(&Entry) -> Option<Cause>) {
        self.state.lock().close_if(cause);
    }

    fn settings(&self) -> Settings {
        Settings {
            depth: self.ni.depth(),
            conns: self.ni.lnet.conns_per_peer(),
            timeout: config::timeout(),
        }
    }

    /// Runs `work` on the peer `nid`. The peer is created if necessary, and is kept afterwards only
    /// if it has a connection or is remembered.
    fn with_connector<T>(
        &self,
        State { table, pools }: &mut State,
        (owner, nid): (Arc<dyn Owner>, Nid),
        work: impl FnOnce(&mut peer::Peer, &mut Connector<'_>, Settings) -> Result<T>,
    ) -> Result<T> {
        let settings = self.settings();
        table.with_peer(
            nid,
            |Peer {
                 rules,
                 conns,
                 waiting,
                 ..
             }| {
                let (partition, pools) = (self, pools.as_ref());
                work(
                    rules,
                    &mut Connector {
                        partition,
                        owner,
                        pools,
                        nid,
                        conns,
                        waiting,
                    },
                    settings,
                )
            },
        )
    }

    /// Returns a connection to `nid` that `msg` should be offered to. If none is open, takes `msg`
    /// and queues it until a connection opens.
    pub(crate) fn route(
        this: &Arc<Self>,
        nid: Nid,
        msg: &mut Option<Outgoing>,
    ) -> Result<Option<Arc<Conn>>, Failure> {
        let mut state = lock_promptly(&this.state);
        match state.table.peers.get_mut(&nid).and_then(Peer::pick) {
            Some(conn) => Ok(Some(conn)),
            None => (Self::wait(this, &mut state, nid, msg).map(|()| None))
                .map_err(|error| Failure::dropped(error.to_errno())),
        }
    }

    #[inline(never)]
    fn wait(this: &Arc<Self>, state: &mut State, nid: Nid, msg: &mut Option<Outgoing>) -> Result {
        this.with_connector(state, (this.clone(), nid), |peer, ops, settings| {
            (peer.connect(ops, settings, clock::now())).map_err(Error::from_errno)
        })?;
        let peer = state.table.peers.get_mut(&nid).ok_or(ENOENT)?;
        msg.take()
            .into_iter()
            .for_each(|msg| peer.waiting.push(msg));
        Ok(())
    }

    /// Connects to a peer after this node has rejected the peer's own request.
    pub(crate) fn connect_back(this: &Arc<Self>, nid: Nid) -> Result {
        this.with_connector(
            &mut this.state.lock(),
            (this.clone(), nid),
            |peer, ops, settings| {
                (peer.connect_back(ops, settings, clock::now())).map_err(Error::from_errno)
            },
        )
    }

    /// The MTU that the path to `nid` can carry, if that is less than usual.
    pub(crate) fn mtu_limit(&self, nid: Nid) -> Option<u32> {
        self.state.lock().table.peers.get(&nid)?.rules.mtu_limit()
    }

    /// Makes the connection for a request.
    pub(crate) fn accept(this: &Arc<Self>, request: Request) -> Result<NewConn> {
        let nid = request.from.nid;
        this.with_connector(
            &mut this.state.lock(),
            (this.clone(), nid),
            |peer, ops, _| {
                let new = ops.add(Role::Passive(request), None)?;
                peer.requested(ops.conns, clock::now());
                Ok(new)
            },
        )
    }

    /// Closes the open connections to one peer or to all peers. Returns whether there were any.
    /// With `forget`, also ends attempts, fails the waiting messages, and forgets what is known of
    /// the path.
    pub(crate) fn disconnect(&self, only: Option<Nid>, forget: bool) -> bool {
        let (mut found, mut unsent) = (false, MsgQueue::default());
        let mut state = self.state.lock();
        for (_, peer) in state
            .table
            .peers
            .iter_mut()
            .filter(|(&nid, _)| only.map_or(true, |only| only == nid))
        {
            for entry in &mut peer.conns {
                if entry.is_open() || (forget && entry.state != ConnState::Closing) {
                    entry.close(Cause::Requested);
                    found = true;
                }
            }
            if forget {
                peer.rules.forget_path();
                unsent.append(&mut peer.waiting);
            }
        }
        drop(state);
        msg::all_unsent(&self.ni, unsent, Cause::Requested.unconnected());
        found
    }

    /// The lowest NID among the partition's peers that is not below `from`.
    pub(crate) fn first_peer(&self, from: Nid) -> Option<Nid> {
        tree::least_from(&mut self.state.lock().table.peers, from)
    }

    pub(crate) fn summary(&self, nid: Nid) -> Option<Summary> {
        let state = self.state.lock();
        let peer = state.table.peers.get(&nid)?;
        Some(Summary {
            nid,
            waiting: peer.waiting.len(),
            waiting_since: peer.waiting.front().map(|first| first.msg().since() / 1000),
            last_failure: peer.history.last(),
        })
    }

    /// Iterates over the partition's peers. No lock is held between items.
    pub(crate) fn peers(&self) -> impl Iterator<Item = Summary> + '_ {
        Nid::ascending(|from| self.first_peer(from)).filter_map(|nid| self.summary(nid))
    }

    /// Iterates over the connections of the peer `nid`. No lock is held between items.
    pub(crate) fn conns_of(&self, nid: Nid) -> impl Iterator<Item = Entry> + '_ {
        let mut last = None;
        core::iter::from_fn(move || {
            let state = self.state.lock();
            let conns = state.table.peers.get(&nid)?.conns.iter();
            let later = conns.filter(|entry| Some(entry.conn.number()) > last);
            let next = later.min_by_key(|entry| entry.conn.number())?;
            last = Some(next.conn.number());
            Some(next.clone())
        })
    }

    /// Calls `visit`, under the partition's lock, for each message that waits for a connection to `nid`.
    pub(crate) fn each_waiting(&self, nid: Nid, visit: impl FnMut(&Outgoing)) {
        if let Some(peer) = self.state.lock().table.peers.get(&nid) {
            peer.waiting.each(visit);
        }
    }

    /// Returns the active peer at position `index` in this partition. If the partition has too few,
    /// subtracts their number from `index`, so that the search can continue in the next partition.
    pub(crate) fn peer_at(&self, index: &mut usize) -> Option<lnet::Entry> {
        let state = self.state.lock();
        let peers = state
            .table
            .peers
            .iter()
            .filter(|(_, peer)| peer.is_active());
        let entries = peers.map(|(nid, peer)| lnet::Entry {
            nid: nid.0,
            value: peer.open().count() as u32,
        });
        seek(entries, index)
    }

    /// Like `peer_at`, but for the open connections.
    pub(crate) fn conn_at(&self, index: &mut usize) -> Option<lnet::Entry> {
        let state = self.state.lock();
        let entries = state
            .table
            .peers
            .values()
            .flat_map(Peer::open)
            .map(|entry| lnet::Entry {
                nid: entry.conn.peer().0,
                value: entry.conn.path_mtu(),
            });
        seek(entries, index)
    }
}

impl Owner for Partition {
    fn opened(&self, conn: &Conn, incarnation: u64) -> Result {
        let table = &mut self.state.lock().table;
        let peer = table.peers.get_mut(&conn.peer()).ok_or_else(|| broken!())?;
        let index = peer.position(conn).ok_or_else(|| broken!())?;
        // Connections that are still closing belong to the failure that was logged last.
        let has_recovered = !peer.is_closing_any();
        if !peer
            .rules
            .opened(&mut peer.conns, index, incarnation, clock::now())
        {
            return Ok(());
        }
        if has_recovered {
            peer.history.recovered();
        }
        let duty = peer.rules.duty(&peer.conns, index);
        if let Some(entry) = duty.and(peer.conns.get(index)) {
            // If the prober cannot start, the path stays suspect and the next connection probes it.
            let _ = Prober::start(&entry.conn, &self.sched.spawner);
        }
        conn.adopt(&mut peer.waiting)
    }

    fn closed(&self, conn: &Conn, attempt: Option<Attempt>, end: ConnEnd) -> Detached {
        let (nid, State { table, pools }) = (conn.peer(), &mut *self.state.lock());
        let Some(peer) = table.peers.get_mut(&nid) else {
            broken!();
            return Detached::default();
        };
        let entry = peer
            .position(conn)
            .and_then(|index| peer.conns.remove(index).ok());
        let attempt = attempt.filter(|_| entry.is_some_and(|it| it.state == ConnState::Connecting));
        let mut connector = Connector {
            partition: self,
            owner: conn.owner.clone(),
            pools: pools.as_ref(),
            nid,
            conns: &mut peer.conns,
            waiting: &peer.waiting,
        };
        let verdict = peer
            .rules
            .closed(&mut connector, attempt, &end, self.settings());
        let unsent = verdict
            .fails_waiting
            .then(|| core::mem::take(&mut peer.waiting));
        let news = verdict.failed && table.record(nid, end);
        table.prune(nid);
        Detached {
            verdict,
            news,
            unsent: unsent.unwrap_or_default(),
        }
    }

    fn is_active(&self, nid: Nid) -> bool {
        let state = self.state.lock();
        state.table.peers.get(&nid).is_some_and(Peer::is_active)
    }

    fn suspect_path(&self, nid: Nid, defer: bool) {
        let table = &mut self.state.lock().table;
        table.remember(nid);
        if let Some(peer) = table.peers.get_mut(&nid) {
            peer.rules.suspect_path(defer, clock::now());
        }
    }

    fn duty(&self, conn: &Conn) -> Option<Duty> {
        let state = self.state.lock();
        let peer = state.table.peers.get(&conn.peer())?;
        peer.rules.duty(&peer.conns, peer.position(conn)?)
    }

    fn probed(&self, conn: &Conn, finding: Finding) -> bool {
        let (nid, state) = (conn.peer(), &mut *self.state.lock());
        let changed = state.table.peers.get_mut(&nid).is_some_and(|peer| {
            (peer.position(conn)).is_some_and(|at| peer.rules.probed(&mut peer.conns, at, finding))
        });
        state.table.remember(nid);
        if finding == Finding::Passed {
            let _ = self.with_connector(state, (conn.owner.clone(), nid), |peer, ops, settings| {
                peer.restore_mtu(ops, settings, clock::now());
                Ok(())
            });
        }
        changed
    }

    fn retire(&self, conn: &Conn) {
        let table = &mut self.state.lock().table;
        let peer = table.peers.get_mut(&conn.peer());
        if let Some(entry) = peer.and_then(|peer| peer.entry(conn)) {
            entry.close(Cause::BlackHole);
        }
    }

    fn pools(&self) -> Option<Arc<PoolSet>> {
        self.state.lock().pools.clone()
    }
}

fn seek(mut entries: impl Iterator<Item = lnet::Entry>, index: &mut usize) -> Option<lnet::Entry> {
    entries.find(|_| index.checked_sub(1).map(|left| *index = left).is_none())
}
