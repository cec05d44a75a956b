// SPDX-License-Identifier: GPL-2.0

//! One NI in one CPU partition: finding, making and ending the connections to its peers there.

use super::{
    config,
    conn::{Conn, Role, Unborn},
    finish,
    keeper::KeptPools,
    net::Net,
    peers::{Member, Peer, Standing, Table},
    Crew, Janitor,
};
use crate::{
    lnet::{Entry, Outgoing, SendQueue},
    proto::{
        cause::Cause,
        failure::Failure,
        handshake::{Dial, Request},
        history::{Incident, Stage},
        mtu::LargePayloads,
        nid::Nid,
        tunables::MAX_CONNS_PER_PEER,
        Millis,
    },
    support::{
        atomic::{Atomic, Relaxed},
        clock,
        errno::ENETDOWN,
        invariant::broken,
        memory::gfp,
        prelude::*,
        task::Spawner,
    },
};
use core::fmt;
use kernel::sync::{new_mutex, Arc, Mutex};

/// What became of a message that needs a connection.
pub(super) enum Way {
    /// It should be offered to this one.
    Through(Arc<Conn>, Outgoing),
    /// It waits for one.
    Waiting,
    /// It must fail.
    None(Outgoing, Failure),
}

/// What a connection must do after it has left its peer.
#[derive(Default)]
pub(super) struct Parting {
    /// Its end is a failure.
    pub(super) failed: bool,
    /// That is worth a line in the kernel's log.
    pub(super) news: bool,
    /// The peer has no connection left, nor an attempt at one.
    pub(super) was_last: bool,
    /// Messages that waited for a connection in vain.
    pub(super) stranded: SendQueue,
}

struct State {
    table: Table,
    /// Present while the NI has a device, and has not been stopped.
    pools: Option<Arc<KeptPools>>,
}

/// What new connections are made with.
#[derive(Clone, Copy)]
struct Home<'a> {
    net: &'a Arc<Net>,
    partition: &'a Arc<Partition>,
    pools: Option<&'a Arc<KeptPools>>,
}

impl Home<'_> {
    /// Makes a connection that is a member of `peer`, and that its caller must start.
    fn recruit(self, peer: &mut Peer, nid: Nid, role: Role) -> Result<Unborn> {
        let standing = match role {
            Role::Dial(_) => Standing::Dialing,
            Role::Accept(_) => Standing::Accepting,
        };
        let pools = self.pools.ok_or(ENETDOWN)?;
        let mtu_limit = peer.black_hole.limit(clock::now());
        let unborn = Unborn::new(self.net, self.partition, pools, nid, role, mtu_limit)?;
        let conn = unborn.conn().clone();
        peer.members.push(Member { conn, standing }, gfp()?)?;
        Ok(unborn)
    }

    /// Starts up to `count` attempts, unless one is under way.
    fn dial(self, peer: &mut Peer, nid: Nid, count: u32) -> Result {
        if peer.has(Standing::Dialing) {
            return Ok(());
        }
        let mut dial = Dial::new(
            self.net.depth(),
            clock::now().saturating_add(config::timeout()),
        );
        dial.pause = peer.black_hole.pause(clock::now());
        let mut start = || self.recruit(peer, nid, Role::Dial(dial)).map(Unborn::start);
        start()?;
        // One attempt is enough for a message.
        let _ = (1..i64::from(count).min(MAX_CONNS_PER_PEER)).try_for_each(|_| start());
        Ok(())
    }
}

impl State {
    fn split<'a>(
        &'a mut self,
        partition: &'a Arc<Partition>,
        net: &'a Arc<Net>,
    ) -> (&'a mut Table, Home<'a>) {
        let home = Home {
            net,
            partition,
            pools: self.pools.as_ref(),
        };
        (&mut self.table, home)
    }

    fn dismiss(&mut self, cause: impl Fn(&Member) -> Option<Cause>) {
        let peers = self.table.peers.values_mut();
        for member in peers.flat_map(|peer| &mut peer.members) {
            if let Some(cause) = cause(member) {
                member.dismiss(cause);
            }
        }
    }
}

#[pin_data]
pub(super) struct Partition {
    #[pin]
    state: Mutex<State>,
    pub(super) spawner: Spawner,
    pub(super) janitor: Janitor,
    cpus: KVec<u32>,
    next_cpu: Atomic<usize>,
}

impl Partition {
    pub(super) fn new(crew: &Crew) -> Result<Arc<Self>> {
        let state = State {
            table: Table::new()?,
            pools: None,
        };
        let mut cpus = KVec::new();
        cpus.extend_from_slice(&crew.cpus, gfp()?)?;
        let partition = pin_init!(Self {
            state <- new_mutex!(state),
            spawner: crew.workers.spawner(),
            janitor: crew.janitor.clone(),
            cpus,
            next_cpu: Atomic::new(0),
        });
        Arc::pin_init(partition, gfp()?)
    }

    pub(super) fn pools(&self) -> Option<Arc<KeptPools>> {
        self.state.lock().pools.clone()
    }

    /// Lets connections begin, on the device of `pools`.
    pub(super) fn attach(&self, pools: Arc<KeptPools>) {
        self.state.lock().pools = Some(pools);
    }

    /// Closes the connections, but for the open ones with `keep_open`, and lets no new one begin.
    pub(super) fn detach(&self, cause: Cause, keep_open: bool) {
        let mut state = self.state.lock();
        let pools = state.pools.take();
        state.dismiss(|member| (!(keep_open && member.is_open())).then_some(cause));
        drop(state);
        drop(pools);
    }

    /// Closes the connections for which there is a `cause`. The messages that wait for one fail when
    /// the last attempt has left.
    pub(super) fn dismiss(&self, cause: impl Fn(&Member) -> Option<Cause>) {
        self.state.lock().dismiss(cause);
    }

    /// The CPU whose completion vector a new connection takes, unless the partition has none.
    pub(super) fn next_cpu(&self) -> Option<u32> {
        let turn = self.next_cpu.fetch_add(1, Relaxed);
        self.cpus.get(turn.checked_rem(self.cpus.len())?).copied()
    }

    /// Finds a message a connection to `nid`, and dials if there is none.
    pub(super) fn route(this: &Arc<Self>, net: &Arc<Net>, nid: Nid, msg: Outgoing) -> Way {
        let mut state = this.state.lock();
        let (table, home) = state.split(this, net);
        if let Some(conn) = table.peers.get_mut(&nid).and_then(Peer::pick) {
            return Way::Through(conn, msg);
        }

        let dialing = table.with_peer(nid, |peer| home.dial(peer, nid, net.ni.conns_per_peer()));
        match dialing.and_then(|()| table.peers.get_mut(&nid).ok_or(ENOENT)) {
            Ok(peer) => {
                peer.waiting.push(msg, clock::now());
                Way::Waiting
            }
            Err(error) => Way::None(msg, Failure::dropped(error.to_errno())),
        }
    }

    /// Dials in place of a peer whose request was turned down.
    pub(super) fn call(this: &Arc<Self>, net: &Arc<Net>, nid: Nid) -> Result {
        let mut state = this.state.lock();
        let (table, home) = state.split(this, net);
        table.with_peer(nid, |peer| {
            // The peer may know nothing of those that are open, so there is always one more.
            let open = peer.open().count() as u32;
            if i64::from(open) >= MAX_CONNS_PER_PEER {
                return Err(EBUSY);
            }
            home.dial(peer, nid, net.ni.conns_per_peer().saturating_sub(open))
        })
    }

    /// Makes the connection for a request.
    pub(super) fn admit(this: &Arc<Self>, net: &Arc<Net>, request: Request) -> Result<Unborn> {
        let nid = request.from.nid;
        let mut state = this.state.lock();
        let (table, home) = state.split(this, net);
        table.with_peer(nid, |peer| {
            let unborn = home.recruit(peer, nid, Role::Accept(request))?;
            if peer.black_hole.requested(clock::now()) {
                peer.give_way();
            }
            Ok(unborn)
        })
    }

    /// Lets `conn` carry messages, beginning with those that wait.
    pub(super) fn opened(&self, conn: &Conn, incarnation: u64) -> Result {
        let mut state = self.state.lock();
        let peer = state
            .table
            .peers
            .get_mut(&conn.peer)
            .ok_or_else(|| broken!())?;
        let member = peer
            .position(conn)
            .and_then(|index| peer.members.get_mut(index))
            .ok_or_else(|| broken!())?;
        if member.standing == Standing::Dismissed {
            return Ok(());
        }
        member.standing = Standing::Open(incarnation);
        if peer.black_hole.opened(clock::now()) {
            peer.give_way();
        }
        for member in &mut peer.members {
            if member.is_open() && member.standing != Standing::Open(incarnation) {
                member.dismiss(Cause::Restarted);
            }
        }
        peer.gave_way = false;
        peer.history.recovered();
        conn.adopt(&mut peer.waiting)
    }

    /// Notes the depth that the device could give for `nid`, and says whether that is news.
    pub(super) fn note_lowered_depth(&self, nid: Nid, depth: u16) -> bool {
        let table = &mut self.state.lock().table;
        table.remember(nid);
        let peer = table.peers.get_mut(&nid);
        peer.is_some_and(|peer| peer.lowered_depth.replace(depth) != Some(depth))
    }

    /// Lets `nid` make the next connection, if it is quick about it.
    pub(super) fn defer_to(&self, nid: Nid) {
        let table = &mut self.state.lock().table;
        table.remember(nid);
        if let Some(peer) = table.peers.get_mut(&nid) {
            peer.black_hole.defer(clock::now());
        }
    }

    /// Notes how large payloads fared on `conn`, which had `opened` and has broken. Says whether the
    /// next will have a smaller path MTU, and then closes the others that would lose as much.
    pub(super) fn note_payloads(
        &self,
        conn: &Conn,
        payloads: &LargePayloads,
        opened: Millis,
    ) -> bool {
        let table = &mut self.state.lock().table;
        if payloads.some_failed() {
            table.remember(conn.peer);
        }
        let Some(peer) = table.peers.get_mut(&conn.peer) else {
            return false;
        };
        let lowered = peer.black_hole.record(payloads, opened, clock::now());
        for member in &mut peer.members {
            if lowered && member.is_open() && member.conn.mtu() >= conn.mtu() {
                member.dismiss(Cause::Requested);
            }
        }
        lowered
    }

    /// Takes `conn` away from its peer, and dials again if its end invites that.
    pub(super) fn leave(this: &Arc<Self>, conn: &Conn, role: &Role, end: Incident) -> Parting {
        let mut state = this.state.lock();
        let (table, home) = state.split(this, &conn.net);
        let Some(peer) = table.peers.get_mut(&conn.peer) else {
            broken!();
            return Parting::default();
        };
        let member = peer
            .position(conn)
            .and_then(|index| peer.members.remove(index).ok());
        let was_dialing = member.is_some_and(|member| member.standing == Standing::Dialing);
        let connected = peer.open().next().is_some();

        let mut replaced = false;
        if let (true, Role::Dial(dial)) = (was_dialing, role) {
            let again = match &end.cause {
                Cause::Refused(refusal) => dial.retry(refusal, connected, end.time),
                Cause::PortBusy => dial.repeat(end.time),
                _ => None,
            };
            let next = again.and_then(|dial| home.recruit(peer, conn.peer, Role::Dial(dial)).ok());
            replaced = next.map(Unborn::start).is_some() || (connected && end.cause.is_lost_race());
        }
        let mut parting = Parting::default();
        // The peer's own attempt serves as well, but one after another must not hold them for ever.
        let fresh = |(_, since)| end.time.saturating_sub(since) < config::timeout();
        let awaited = peer.has(Standing::Accepting) && peer.waiting.front().is_some_and(fresh);
        let unanswered = end.stage == Stage::Accepting && !peer.has(Standing::Accepting);
        if unanswered && core::mem::take(&mut peer.gave_way) && peer.waiting.front().is_some() {
            // If this fails, they do.
            let _ = home.dial(peer, conn.peer, conn.net.ni.conns_per_peer());
        }
        if !peer.has(Standing::Dialing) && !awaited {
            parting.stranded = core::mem::take(&mut peer.waiting);
        }
        parting.was_last = !peer.is_active();

        // No end of an attempt of this node's is routine, as messages wait for it.
        let attempt = end.stage == Stage::Dialing;
        let expected = end.cause == Cause::Requested || (end.cause.is_routine() && !attempt);
        parting.failed = !replaced && !expected;
        parting.news = parting.failed && table.record(conn.peer, end);
        table.prune(conn.peer);
        parting
    }

    /// Closes the connections to one peer or to all, and says whether there were any. With
    /// `forget`, attempts count too, and what is known of the peer goes.
    pub(super) fn disconnect(&self, net: &Net, only: Option<Nid>, forget: bool) -> bool {
        let (mut found, mut stranded) = (false, SendQueue::default());
        let mut state = self.state.lock();
        for (_, peer) in state
            .table
            .peers
            .iter_mut()
            .filter(|(&nid, _)| only.map_or(true, |only| only == nid))
        {
            for member in &mut peer.members {
                if member.is_open() || (forget && member.standing != Standing::Dismissed) {
                    member.dismiss(Cause::Requested);
                    found = true;
                }
            }
            if forget {
                peer.lowered_depth = None;
                peer.black_hole = Default::default();
                stranded.append(&mut peer.waiting, 0);
            }
        }
        drop(state);
        finish::all_unsent(net, stranded, Cause::Requested.unconnected());
        found
    }

    /// Calls `visit`, under the partition's lock, for every peer.
    pub(super) fn each_peer(
        &self,
        mut visit: impl FnMut(Nid, &Peer) -> fmt::Result,
    ) -> fmt::Result {
        let state = self.state.lock();
        let mut peers = state.table.peers.iter();
        peers.try_for_each(|(nid, peer)| visit(*nid, peer))
    }

    /// The same for one peer, if it is known.
    pub(super) fn with_peer<T>(&self, nid: Nid, visit: impl FnOnce(&Peer) -> T) -> Option<T> {
        self.state.lock().table.peers.get(&nid).map(visit)
    }

    /// The peer that has `index` before it here, or else takes those here off `index`.
    pub(super) fn peer_at(&self, index: &mut usize) -> Option<Entry> {
        let state = self.state.lock();
        let peers = state
            .table
            .peers
            .iter()
            .filter(|(_, peer)| peer.is_active());
        let entries = peers.map(|(nid, peer)| Entry {
            nid: nid.0,
            value: peer.open().count() as u32,
        });
        seek(entries, index)
    }

    /// The same for open connections.
    pub(super) fn conn_at(&self, index: &mut usize) -> Option<Entry> {
        let state = self.state.lock();
        let entries = state
            .table
            .peers
            .values()
            .flat_map(Peer::open)
            .map(|member| Entry {
                nid: member.conn.peer.0,
                value: member.conn.mtu(),
            });
        seek(entries, index)
    }
}

fn seek(mut entries: impl Iterator<Item = Entry>, index: &mut usize) -> Option<Entry> {
    entries.find(|_| index.checked_sub(1).map(|left| *index = left).is_none())
}
