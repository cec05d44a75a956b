// SPDX-License-Identifier: GPL-2.0

//! The steps that bring a connection up.

use super::{
    jobs::Jobs,
    pacing::Unanswered,
    poller,
    queues::{Qp, Queues},
    state::{Conn, Link},
    teardown::PreparedTeardown,
};
use crate::{
    lnd::{config, encoding, limits, log, pool::PoolSet, stats::Limiter},
    proto::{
        cause::Cause,
        credits,
        handshake::{self, Agreement, Attempt, HandshakeError, Refusal, Request},
        link::{self, Transfer},
        regions::Policy,
        sizing::QueueSizes,
        wire::{self, Body, Envelope, Extensions, RemoteBuffer},
        Millis,
    },
    rdma::{cm, CreateError, MrCache, QpConfig},
    support::{
        atomic::{Atomic, Relaxed},
        clock,
        errno::{EADDRINUSE, EADDRNOTAVAIL, ECONNREFUSED, EHOSTUNREACH, ETIMEDOUT, EXDEV},
        invariant::broken,
        memory::{filled, gfp},
        prelude::*,
        task::Starter,
    },
};
use core::{net::SocketAddrV4, num::NonZeroU32, ops::Range};
use kernel::sync::Arc;

/// The privileged ports to connect from. Those below are well known.
const PORTS: Range<u32> = 512..1024;

/// Binds to a free privileged port.
///
/// Each search starts at the next port, because on iWARP two connections to one peer cannot share
/// one. An attempt that is made `again` starts anywhere, as a port in use has neighbours in use.
fn bind_privileged(
    id: &mut cm::Id,
    mut address: SocketAddrV4,
    interface: c_int,
    again: bool,
) -> Result {
    static TURN: Atomic<u32> = Atomic::new(0);

    id.share_port()?;
    let leap = if again {
        clock::wall_micros() as u32
    } else {
        0
    };
    let start = TURN
        .fetch_add(1, Relaxed)
        .wrapping_add(leap)
        .checked_rem(PORTS.len() as u32);
    for port in PORTS
        .rev()
        .cycle()
        .skip(start.unwrap_or(0) as usize)
        .take(PORTS.len())
    {
        address.set_port(port as u16);
        match id.bind(address, interface) {
            Err(error) if error == EADDRINUSE || error == EADDRNOTAVAIL => {}
            bound => return bound,
        }
    }
    Err(EADDRINUSE.into())
}

fn failed(step: &'static str, error: Error) -> Cause {
    Cause::local(step, error.to_errno())
}

fn impossible(_reported: Error) -> Cause {
    Cause::Broken
}

fn new_table<B: Default>(depth: u16) -> Result<KVVec<Transfer<B>>> {
    let mut table = KVVec::with_capacity(link::table_size(depth).into(), gfp()?)?;
    for _ in 0..link::table_size(depth) {
        table
            .push_within_capacity(Transfer::default())
            .map_err(|_| ENOSPC)?;
    }
    Ok(table)
}

/// A buffer's size, which is never 0.
const fn size(bytes: usize) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add((bytes as u32).saturating_sub(1))
}

/// Which end of the handshake a connection is.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    Active(Attempt),
    Passive(Request),
}

impl Role {
    /// The extensions that it offers, or grants.
    fn extensions(&self) -> Extensions {
        match self {
            Self::Active(attempt) => attempt.extensions,
            Self::Passive(request) => request.extensions,
        }
    }
}

/// What only a connection's task touches.
pub(super) struct Control {
    pub(super) role: Role,
    /// The CM id, until the queue pair takes it.
    pub(super) id: Option<cm::Id>,
    pub(super) pools: Arc<PoolSet>,
    /// The greatest depth that is worth trying, and later the one that the queue pair has.
    pub(super) depth: u16,
    /// Present while it is connecting.
    pub(super) unanswered: Option<Unanswered>,
    /// They start when it opens.
    pub(super) pollers: KVec<Starter>,
    pub(super) teardown: Option<PreparedTeardown>,
    // Dropped last, because that may let the NI's shutdown return.
    pub(super) conn: Arc<Conn>,
}

impl Control {
    fn id(&mut self) -> Result<&mut cm::Id, Cause> {
        self.id.as_mut().ok_or_else(|| impossible(broken!()))
    }

    #[inline(never)]
    pub(super) fn bind_id(&mut self) -> Result<(), Cause> {
        let ni = &self.conn.ni;
        let id = cm::Id::new(ni.lnet.namespace(), self.conn.events.clone());
        let id = self
            .id
            .insert(id.map_err(|error| failed("create a CM id", error))?);
        if let Some(tos) = ni.settings.tunables.tos {
            id.set_type_of_service(tos);
        }

        let local = SocketAddrV4::new(ni.nid().address(), 0);
        let again = matches!(self.role, Role::Active(attempt) if attempt.pause > 0);
        let bound = match ni.interface() {
            None => Err(EADDRNOTAVAIL.into()),
            Some(own) if config::uses_privileged_port() => {
                bind_privileged(id, local, own.index, again)
            }
            Some(own) => id.bind(local, own.index),
        };
        bound.map_err(|error| failed("bind to its own address", error))
    }

    pub(super) fn query_address(&mut self, time: Millis) -> Result<(), Cause> {
        let peer = SocketAddrV4::new(self.conn.peer().address(), self.conn.ni.settings.service);
        (self.id()?.resolve_address(peer, time))
            .map_err(|error| Cause::NoAddress(error.to_errno()).or_shortage())
    }

    pub(super) fn query_route(&mut self) -> Result<(), Cause> {
        (self.id()?.resolve_route(handshake::RESOLVE_TIME))
            .map_err(|error| Cause::NoRoute(error.to_errno()).or_shortage())
    }

    #[inline(never)]
    fn try_queue_pair(&self, id: cm::Id, shape: &QueueSizes) -> Result<Qp, CreateError> {
        let config = QpConfig {
            send_slots: shape.send_slots(),
            sges: shape.sges,
            inline: shape.inline,
            receives: shape.receives(),
            message_size: size(self.role.extensions().message_size()),
            large_buffers: shape.depth,
            small_size: size(wire::CONTROL_SIZE.next_multiple_of(64)),
            vector: self.conn.cpu.unwrap_or(0),
            tasks: &self.conn.tasks,
        };
        Qp::new(id, &self.pools.pd, &config)
    }

    /// Makes the deepest queue pair, up to `self.depth`, that the device will give.
    fn create_queues(&mut self) -> Result<Queues, Cause> {
        let short = |error| failed("allocate a connection's buffers", error);
        let refused = |error: Error| Cause::NoQueuePair(error.to_errno());
        let limits = limits::queues(self.pools.pd.capabilities());
        let mut shape =
            QueueSizes::fit(self.depth, config::sges(), &limits).ok_or(refused(EINVAL))?;
        if self.pools.pd.capabilities().provider.sends_inline() {
            shape = shape.with_inline(self.pools.pd.is_iwarp());
        }
        let mut refusal = None;
        let qp = loop {
            let id = self.id.take().ok_or_else(|| impossible(broken!()))?;
            let CreateError {
                error,
                by_device,
                id,
            } = match self.try_queue_pair(id, &shape) {
                Ok(qp) => break qp,
                Err(failure) => failure,
            };
            self.id = Some(id);
            shape = match by_device {
                false => Err(short(error)),
                true if error == EXDEV => {
                    Err(failed("route to the peer through its own device", error))
                }
                true if error == ENOMEM || error == EINVAL => shape.shrink().ok_or(refused(error)),
                true => Err(failed("create a queue pair", error)),
            }?;
            refusal = Some(error);
        };

        let (conn, asked) = (&self.conn, core::mem::replace(&mut self.depth, shape.depth));
        if shape.depth < asked && conn.stats.note_depth(shape.depth, Limiter::Device) {
            log::depth_lowered(conn.name, asked, shape.depth, refusal);
        }
        let room = match self.pools.config.policy {
            Policy::FastReg => 0,
            // Transfers go on ending while a flush waits for slots.
            Policy::Fmr { trigger, .. } => {
                trigger.saturating_add(link::table_size(shape.depth).into())
            }
        };
        match MrCache::new(&qp, room).and_then(|cache| Ok((cache, Jobs::new()?))) {
            Ok((cache, jobs)) => Ok(Queues::new(qp, cache, jobs, self.pools.clone())),
            Err(error) => {
                self.id = Some(qp.dismantle().1.into_id());
                Err(short(error))
            }
        }
    }

    /// Sends this end's half of the handshake with `verb`, and then shares the queues.
    ///
    /// The verb takes the lock of the id's handler, which nests outside the connection's.
    fn send_half(
        &self,
        mut queues: Queues,
        (envelope, body): (Envelope, Body<RemoteBuffer>),
        verb: impl FnOnce(&mut Qp, &cm::Handshake<'_>) -> Result,
    ) -> Result {
        let mut buffer = [0; encoding::HANDSHAKE_ROOM];
        let sent =
            encoding::encode_handshake(&mut buffer, &envelope, &body, self.role.extensions())
                .and_then(|data| verb(&mut queues.qp, &config::handshake(data)));
        self.conn.state.lock().queues = Some(queues);
        sent
    }

    #[inline(never)]
    pub(super) fn send_request(&mut self) -> Result<(), Cause> {
        let Role::Active(mut attempt) = self.role else {
            return Err(impossible(broken!()));
        };
        attempt.extensions = config::extensions(self.pools.pd.capabilities().provider);
        self.role = Role::Active(attempt);
        let queues = self.create_queues()?;
        attempt.depth = self.depth;
        self.role = Role::Active(attempt);
        let request = attempt.request(self.conn.ni.endpoint, self.conn.peer());
        // siw connects its socket within the call, so TCP's verdict on the peer is the call's result.
        // It would go on for minutes while its SYNs are lost.
        let (tcp, start) = (self.pools.pd.is_iwarp(), clock::now());
        let (interrupt, time) = (
            &self.conn.events.interrupt,
            handshake::answer_time(config::timeout()),
        );
        let connect = |qp: &mut Qp, handshake: &cm::Handshake<'_>| {
            if tcp {
                interrupt.allow(time, || qp.connect(handshake))
            } else {
                qp.connect(handshake)
            }
        };
        self.send_half(queues, request, connect).map_err(|error| {
            if tcp && (error == ERESTARTSYS || error == EINTR) {
                let waited = clock::now().saturating_sub(start);
                self.conn
                    .events
                    .take_cause()
                    .unwrap_or(Cause::NoAnswer(waited))
            } else if tcp && (error == EADDRNOTAVAIL || error == EADDRINUSE) {
                Cause::PortBusy
            } else if tcp && error == ECONNREFUSED {
                Cause::Refused(Refusal::NoListener)
            } else if tcp && (error == ETIMEDOUT || error == EHOSTUNREACH) {
                Cause::Unreachable(error.to_errno())
            } else {
                failed("send a connection request", error)
            }
        })
    }

    #[inline(never)]
    pub(super) fn send_answer(&mut self) -> Result<(), Cause> {
        let (Role::Passive(mut request), host) = (self.role, self.conn.ni.host()) else {
            return Err(impossible(broken!()));
        };
        let own = config::extensions(self.pools.pd.capabilities().provider);
        request.extensions = request.extensions.common(own);
        self.role = Role::Passive(request);
        // If a reject fails, destroying the id sends one without data.
        let reject = |error: HandshakeError| encoding::encode_reject(&error.reject(Some(&host)));
        let mut queues = self.create_queues().inspect_err(|cause| {
            let data = reject(HandshakeError::NoResources(cause.unconnected().errno));
            let _ = self.id.as_mut().map(|id| id.reject(&data));
        })?;
        match request.grant(&host, self.depth) {
            Ok(answer) => self
                .send_half(queues, answer, Qp::accept)
                .map_err(|error| failed("accept a connection", error)),
            Err(error) => {
                let _ = queues.qp.reject(&reject(error));
                self.conn.state.lock().queues = Some(queues);
                Err(Cause::Handshake(error))
            }
        }
    }

    /// Starts carrying messages.
    #[inline(never)]
    pub(super) fn open_link(&mut self, muted: bool) -> Result<(), Cause> {
        let conn = &self.conn;
        let local = conn.ni.endpoint;
        let agreement = match self.role {
            Role::Active(attempt) => attempt
                .confirm(conn.events.answer().bytes(), local, conn.peer())
                .map_err(Cause::Handshake)?,
            Role::Passive(request) => Agreement {
                peer: request.from,
                depth: self.depth,
                extensions: request.extensions,
            },
        };
        let Agreement { peer, depth, .. } = agreement;

        let no_memory = |error| failed("allocate a connection's tables", error);
        let table = new_table(depth);
        let tokens = filled(depth.into(), || Ok(KBox::new(None, gfp()?)?));
        let tunables = &conn.ni.settings.tunables;
        let mark = credits::return_mark(depth, tunables.peer_credits, tunables.peer_credits_hiw);
        let now = clock::now();
        let mut link = Link::new(local, agreement, mark, table.map_err(no_memory)?, now);
        if muted {
            link.mute();
        }

        let mut state = conn.state.lock();
        state.tokens = tokens.map_err(no_memory)?;
        state.link = Some(link);
        state.last_alive = now;
        if let Some(charge) = &mut state.charge {
            charge.establish();
        }
        drop(state);
        conn.owner
            .opened(conn, peer.incarnation)
            .map_err(impossible)?;
        conn.stats.opened();
        if depth < conn.ni.depth() && conn.stats.note_depth(depth, Limiter::Peer) {
            log::depth_lowered_by_peer(conn.name, conn.ni.depth(), depth);
        }
        poller::start(core::mem::take(&mut self.pollers), conn, &self.pools);
        Ok(())
    }
}
