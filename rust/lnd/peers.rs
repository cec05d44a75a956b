// SPDX-License-Identifier: GPL-2.0

//! The peers of one NI in one CPU partition, and which connections each has.

use super::{
    config,
    conn::{Conn, Role, Unborn},
    finish,
    keeper::KeptPools,
    net::Net,
    pools::PoolConfig,
    Crew,
};
use crate::{
    lnet::{Entry, Outgoing, SendQueue},
    proto::{
        cause::Cause,
        failure::Failure,
        handshake::{Dial, Request},
        nid::Nid,
    },
    rdma::Domain,
    support::{
        clock,
        errno::ESHUTDOWN,
        task::{Cpu, Spawner},
        tether::Tether,
    },
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        new_mutex, Arc, Mutex,
    },
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Dialing,
    Accepting,
    /// It carries messages to this incarnation of the peer.
    Open(u64),
    /// It has been told to close.
    Dismissed,
}

struct Member {
    conn: Arc<Conn>,
    standing: Standing,
}

impl Member {
    fn is_open(&self) -> bool {
        matches!(self.standing, Standing::Open(_))
    }

    fn dismiss(&mut self, cause: Cause) {
        self.standing = Standing::Dismissed;
        self.conn.abort(cause);
    }
}

#[derive(Default)]
struct Peer {
    members: KVec<Member>,
    /// Messages wait here only while a member is dialing and none is open.
    waiting: SendQueue,
    /// The member that the next message tries first.
    turn: usize,
    /// The depth that this node's device could give, if that was less than asked for.
    depth: Option<u16>,
}

impl Peer {
    fn open(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.is_open())
    }

    fn has(&self, standing: Standing) -> bool {
        self.members
            .iter()
            .any(|member| member.standing == standing)
    }

    fn is_active(&self) -> bool {
        self.members
            .iter()
            .any(|member| member.standing != Standing::Dismissed)
    }

    /// The open connections take turns.
    fn pick(&mut self) -> Option<Arc<Conn>> {
        let members = self.members.iter().enumerate();
        let (index, member) = Iterator::chain(members.clone().skip(self.turn), members)
            .find(|(_, member)| member.is_open())?;
        self.turn = index.wrapping_add(1);
        Some(member.conn.clone())
    }

    fn position(&self, conn: &Conn) -> Option<usize> {
        self.members
            .iter()
            .position(|member| core::ptr::eq(&*member.conn, conn))
    }

    /// Makes a connection that is a member, and that its caller must start.
    fn recruit(
        &mut self,
        partition: &Arc<Partition>,
        net: &Arc<Net>,
        nid: Nid,
        role: Role,
    ) -> Result<Unborn> {
        let standing = match role {
            Role::Dial(_) => Standing::Dialing,
            Role::Accept(_) => Standing::Accepting,
        };
        let unborn = Unborn::new(net, partition, nid, role, self.depth)?;
        let conn = unborn.conn().clone();
        self.members.push(Member { conn, standing }, GFP_KERNEL)?;
        Ok(unborn)
    }
}

struct Table {
    peers: RBTree<Nid, Peer>,
    stopped: bool,
}

impl Table {
    /// Runs `work` on a peer, which is made if need be and kept only if there is reason to.
    fn with_peer<T>(&mut self, nid: Nid, work: impl FnOnce(&mut Peer) -> Result<T>) -> Result<T> {
        if self.stopped {
            return Err(ESHUTDOWN.into());
        }
        if self.peers.get(&nid).is_none() {
            self.peers
                .try_create_and_insert(nid, Peer::default(), GFP_KERNEL)?;
        }
        let result = work(self.peers.get_mut(&nid).ok_or(ENOENT)?);
        self.prune(nid);
        result
    }

    fn prune(&mut self, nid: Nid) {
        let unused = |peer: &Peer| peer.members.is_empty() && peer.depth.is_none();
        if self.peers.get(&nid).is_some_and(unused) {
            self.peers.remove(&nid);
        }
    }
}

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
    /// Another attempt or connection has taken its place, so its end is no news.
    pub(super) replaced: bool,
    /// The peer has no connection left, nor an attempt at one.
    pub(super) was_last: bool,
    /// Messages that waited for a connection in vain.
    pub(super) stranded: SendQueue,
}

#[pin_data]
pub(super) struct Partition {
    #[pin]
    table: Mutex<Table>,
    pub(super) pools: KeptPools,
    pub(super) spawner: Spawner,
    pub(super) janitor: Spawner,
    cpus: KVec<Cpu>,
    next_cpu: Atomic<usize>,
}

impl Partition {
    pub(super) fn new(
        crew: &Crew,
        domain: &Arc<Domain>,
        regions: PoolConfig,
        tether: Tether,
    ) -> Result<Arc<Self>> {
        let table = Table {
            peers: RBTree::new(),
            stopped: false,
        };
        let mut cpus = KVec::new();
        cpus.extend_from_slice(&crew.cpus, GFP_KERNEL)?;
        let spawner = crew.workers.spawner();
        let pools = KeptPools::new(&spawner, domain, regions, tether)?;
        let partition = pin_init!(Self {
            table <- new_mutex!(table),
            pools,
            spawner,
            janitor: crew.janitor.clone(),
            cpus,
            next_cpu: Atomic::new(0),
        });
        Arc::pin_init(partition, GFP_KERNEL)
    }

    /// The CPU for a new connection, unless the partition has none.
    pub(super) fn next_cpu(&self) -> Option<Cpu> {
        let turn = self.next_cpu.fetch_add(1, Relaxed);
        self.cpus.get(turn.checked_rem(self.cpus.len())?).copied()
    }

    /// Finds a message a connection to `nid`, and dials if there is none.
    pub(super) fn route(this: &Arc<Self>, net: &Arc<Net>, nid: Nid, msg: Outgoing) -> Way {
        let mut table = this.table.lock();
        if let Some(conn) = table.peers.get_mut(&nid).and_then(Peer::pick) {
            return Way::Through(conn, msg);
        }

        let now = clock::now();
        let dialing = table.with_peer(nid, |peer| {
            if peer.has(Standing::Dialing) {
                return Ok(());
            }
            let dial = Dial::new(net.host.depth, now.saturating_add(config::timeout()));
            let mut start = || {
                peer.recruit(this, net, nid, Role::Dial(dial))
                    .map(Unborn::start)
            };
            start()?;
            // One attempt is enough for the message.
            let _ = (1..net.ni.conns_per_peer()).try_for_each(|_| start());
            Ok(())
        });
        match dialing.and_then(|()| table.peers.get_mut(&nid).ok_or(ENOENT)) {
            Ok(peer) => {
                peer.waiting.push(msg, now);
                Way::Waiting
            }
            Err(error) => Way::None(msg, Failure::local(error.to_errno())),
        }
    }

    /// Makes the connection for a request.
    pub(super) fn admit(this: &Arc<Self>, net: &Arc<Net>, request: Request) -> Result<Unborn> {
        let nid = request.from.nid;
        let mut table = this.table.lock();
        table.with_peer(nid, |peer| {
            peer.recruit(this, net, nid, Role::Accept(request))
        })
    }

    /// Lets `conn` carry messages, beginning with those that wait.
    pub(super) fn opened(&self, conn: &Conn, incarnation: u64) {
        let mut table = self.table.lock();
        let Some(peer) = table.peers.get_mut(&conn.peer) else {
            return;
        };
        let member = peer
            .position(conn)
            .and_then(|index| peer.members.get_mut(index));
        match member {
            Some(member) if member.standing != Standing::Dismissed => {
                member.standing = Standing::Open(incarnation);
            }
            _ => return,
        }
        for member in &mut peer.members {
            if member.is_open() && member.standing != Standing::Open(incarnation) {
                member.dismiss(Cause::Restarted);
            }
        }
        conn.adopt(&mut peer.waiting);
    }

    /// Notes the depth that the device could give for `nid`, and says whether that is news.
    pub(super) fn remember_depth(&self, nid: Nid, depth: u16) -> bool {
        let mut table = self.table.lock();
        let peer = table.peers.get_mut(&nid);
        peer.is_some_and(|peer| peer.depth.replace(depth) != Some(depth))
    }

    /// Takes `conn` away from its peer, and dials again if a refusal invites that.
    pub(super) fn leave(this: &Arc<Self>, conn: &Conn, role: &Role, cause: &Cause) -> Parting {
        let mut table = this.table.lock();
        let Some(peer) = table.peers.get_mut(&conn.peer) else {
            return Parting::default();
        };
        let member = peer
            .position(conn)
            .and_then(|index| peer.members.remove(index).ok());
        let was_dialing = member.is_some_and(|member| member.standing == Standing::Dialing);
        let connected = peer.open().next().is_some();

        let mut parting = Parting::default();
        if let (true, Role::Dial(dial), Cause::Refused(refusal)) = (was_dialing, role, cause) {
            let again = dial.retry(refusal, connected, clock::now());
            let next = again.and_then(|dial| {
                peer.recruit(this, &conn.net, conn.peer, Role::Dial(dial))
                    .ok()
            });
            parting.replaced =
                next.map(Unborn::start).is_some() || (connected && cause.is_lost_race());
        }
        if !peer.has(Standing::Dialing) {
            parting.stranded = core::mem::take(&mut peer.waiting);
        }
        parting.was_last = !peer.is_active();
        table.prune(conn.peer);
        parting
    }

    /// Closes the connections to one peer or to all, and says whether there were any. With
    /// `forget`, attempts count too, and what is known of the peer goes.
    pub(super) fn disconnect(&self, net: &Net, only: Option<Nid>, forget: bool) -> bool {
        let (mut found, mut stranded) = (false, SendQueue::default());
        let mut table = self.table.lock();
        for (_, peer) in table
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
                found |= peer.depth.take().is_some();
                stranded.append(&mut peer.waiting, 0);
            }
        }
        drop(table);
        finish::all_unsent(net, stranded, Cause::Requested.unconnected());
        found
    }

    pub(super) fn stop(&self, net: &Net) {
        self.table.lock().stopped = true;
        self.disconnect(net, None, true);
    }

    /// The peer that has `index` before it here, or else takes those here off `index`.
    pub(super) fn peer_at(&self, index: &mut usize) -> Option<Entry> {
        let table = self.table.lock();
        let peers = table.peers.iter().filter(|(_, peer)| peer.is_active());
        let entries = peers.map(|(nid, peer)| Entry {
            nid: nid.0,
            value: peer.open().count() as u32,
        });
        seek(entries, index)
    }

    /// The same for open connections.
    pub(super) fn conn_at(&self, index: &mut usize) -> Option<Entry> {
        let table = self.table.lock();
        let entries = table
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
