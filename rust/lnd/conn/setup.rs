// SPDX-License-Identifier: GPL-2.0

//! The steps that bring a connection up.

use super::{
    queues::{Link, Qp, Queues},
    shared::Conn,
};
use crate::{
    lnd::{config, encoding, limits, log, pool::PoolSet},
    proto::{
        cause::Cause,
        credits,
        handshake::{self, Agreement, Attempt, HandshakeError, Request},
        link::{self, Transfer},
        regions::Policy,
        report::Limiter,
        sizing::QueueSizes,
        wire::{self, Body, Envelope, Extensions, RemoteBuffer},
        Millis,
    },
    rdma::{cm, CreateError, QpConfig},
    support::{
        atomic::{Atomic, Relaxed},
        clock,
        errno::{EADDRINUSE, EADDRNOTAVAIL, EXDEV},
        invariant::broken,
        memory::{filled, gfp},
        prelude::*,
        task::Wake,
    },
};
use core::{net::SocketAddrV4, num::NonZeroU32};
use kernel::sync::Arc;

/// Binds to a free privileged port.
///
/// Each search starts one port further on, because on iWARP two connections to one peer cannot
/// share a port. A repeated attempt (`again`) starts at an arbitrary port, because the ports next
/// to a busy one are likely to be busy too.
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
    for port in handshake::source_ports(TURN.fetch_add(1, Relaxed).wrapping_add(leap)) {
        address.set_port(port);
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
    /// The extensions that this end offers or grants.
    fn extensions(&self) -> Extensions {
        match self {
            Self::Active(attempt) => attempt.extensions,
            Self::Passive(request) => request.extensions,
        }
    }
}

/// One end of a handshake.
pub(super) struct Setup {
    role: Role,
    /// The CM id, until the queue pair takes it.
    id: Option<cm::Id>,
    /// The greatest queue depth to try. Once the queue pair exists, this is its actual depth.
    depth: u16,
    pools: Arc<PoolSet>,
    // Dropped last, because that may let the NI's shutdown return.
    conn: Arc<Conn>,
}

impl Setup {
    pub(super) fn new(conn: Arc<Conn>, pools: Arc<PoolSet>, role: Role) -> Self {
        let depth = match role {
            Role::Active(attempt) => attempt.depth,
            Role::Passive(request) => request.params.depth,
        };
        Self {
            role,
            id: None,
            depth,
            pools,
            conn,
        }
    }

    pub(super) fn conn(&self) -> &Arc<Conn> {
        &self.conn
    }

    pub(super) fn pools(&self) -> &Arc<PoolSet> {
        &self.pools
    }

    /// The attempt that this end is making, if it is the active end.
    pub(super) fn attempt(&self) -> Option<Attempt> {
        match self.role {
            Role::Active(attempt) => Some(attempt),
            Role::Passive(_) => None,
        }
    }

    /// Where the CM id is kept while no queue pair owns it.
    pub(super) fn id_place(&mut self) -> &mut Option<cm::Id> {
        &mut self.id
    }

    fn id(&mut self) -> Result<&mut cm::Id, Cause> {
        self.id.as_mut().ok_or_else(|| impossible(broken!()))
    }

    #[inline(never)]
    pub(super) fn bind_id(&mut self) -> Result<(), Cause> {
        let ni = &self.conn.ni;
        let id = cm::Id::new(ni.lnet.namespace(), self.conn.id.events.clone());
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
    fn try_queue_pair(
        &self,
        id: cm::Id,
        shape: &QueueSizes,
        waker: &Arc<dyn Wake>,
    ) -> Result<Qp, CreateError> {
        let extensions = self.role.extensions();
        let config = QpConfig {
            send_slots: shape.send_slots(),
            sges: shape.sges,
            inline: shape.inline,
            receives: shape.receives(),
            message_size: size(extensions.message_size()),
            send_bytes: shape.send_bytes(extensions),
            small_size: size(wire::CONTROL_SIZE.next_multiple_of(64)),
            vector: self.conn.id.cpu.unwrap_or(0),
            waker,
        };
        Qp::new(id, &self.pools.pd, &config)
    }

    /// Makes the deepest queue pair, up to `self.depth`, that the device will give.
    fn create_queues(&mut self) -> Result<KBox<Queues>, Cause> {
        let short = |error| failed("allocate a connection's buffers", error);
        let refused = |error: Error| Cause::NoQueuePair(error.to_errno());
        let limits = limits::queues(self.pools.pd.capabilities());
        let mut shape =
            QueueSizes::fit(self.depth, config::sges(), &limits).ok_or(refused(EINVAL))?;
        if self.pools.pd.capabilities().inline {
            shape = shape.with_inline(self.pools.pd.is_iwarp());
        }
        let waker = || -> Result<Arc<dyn Wake>> {
            Conn::start_polling(&self.conn, &self.pools)?;
            Ok(Arc::new(self.conn.id.poller.clone(), gfp()?)?)
        };
        let (waker, mut refusal) = (waker().map_err(short)?, None);
        let qp = loop {
            let id = self.id.take().ok_or_else(|| impossible(broken!()))?;
            let CreateError {
                error,
                by_device,
                id,
            } = match self.try_queue_pair(id, &shape, &waker) {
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
        if shape.depth < asked
            && conn
                .id
                .stats
                .lock()
                .note_depth(shape.depth, Limiter::Device)
        {
            log::depth_lowered(conn.id.name, asked, shape.depth, refusal);
        }
        let room = match self.pools.config.policy {
            Policy::FastReg => 0,
            // Allow room beyond the trigger, because more transfers end while a flush waits for
            // slots.
            Policy::Fmr { trigger, .. } => {
                trigger.saturating_add(link::table_size(shape.depth).into())
            }
        };
        let (mut qp, own) = (Some(qp), (&conn.id, conn.ni.lnet.replier()));
        Queues::new(&mut qp, own, &waker, (&self.pools, room)).map_err(|error| {
            self.id = qp.map(|qp| qp.dismantle().1.into_id());
            short(error)
        })
    }

    /// Sends this end's half of the handshake with `verb`, and then moves the queues under the
    /// connection's lock.
    ///
    /// That order is needed because the verb takes the CM id's handler lock, which nests outside
    /// the connection's lock.
    fn send_half(
        &self,
        mut queues: KBox<Queues>,
        (envelope, body): (Envelope, Body<RemoteBuffer>),
        verb: impl FnOnce(&mut Qp, &cm::Handshake<'_>) -> Result,
    ) -> Result {
        let mut buffer = [0; encoding::HANDSHAKE_ROOM];
        let sent =
            encoding::encode_handshake(&mut buffer, &envelope, &body, self.role.extensions())
                .and_then(|data| verb(queues.qp(), &config::handshake(data)));
        self.conn.with(|channel| channel.set_queues(queues));
        sent
    }

    #[inline(never)]
    pub(super) fn send_request(&mut self) -> Result<(), Cause> {
        let Role::Active(mut attempt) = self.role else {
            return Err(impossible(broken!()));
        };
        attempt.extensions = config::extensions(self.pools.pd.capabilities());
        self.role = Role::Active(attempt);
        let queues = self.create_queues()?;
        attempt.depth = self.depth;
        self.role = Role::Active(attempt);
        let request = attempt.request(self.conn.local, self.conn.peer());
        // siw connects its socket within the call, so the call returns TCP's result. If the SYNs
        // are lost, the call would block for minutes unless it is interrupted.
        let (tcp, start) = (self.pools.pd.is_iwarp(), clock::now());
        let (interrupt, time) = (
            self.conn.id.events.interrupt(),
            handshake::answer_time(config::timeout()),
        );
        let connect = |qp: &mut Qp, handshake: &cm::Handshake<'_>| {
            if tcp {
                interrupt.allow(time, || qp.connect(handshake))?
            } else {
                qp.connect(handshake)
            }
        };
        self.send_half(queues, request, connect).map_err(|error| {
            if tcp && (error == ERESTARTSYS || error == EINTR) {
                let waited = clock::now().saturating_sub(start);
                self.conn
                    .id
                    .events
                    .take_cause()
                    .unwrap_or(Cause::NoAnswer(waited))
            } else {
                Cause::of_connect(error.to_errno(), tcp)
            }
        })
    }

    #[inline(never)]
    pub(super) fn send_answer(&mut self) -> Result<(), Cause> {
        let (Role::Passive(mut request), mut host) = (self.role, self.conn.ni.host()) else {
            return Err(impossible(broken!()));
        };
        host.endpoint = self.conn.local;
        let own = config::extensions(self.pools.pd.capabilities());
        request.extensions = request.extensions.common(own);
        self.role = Role::Passive(request);
        // If sending a reject fails, destroying the CM id sends a reject without private data.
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
                let _ = queues.qp().reject(&reject(error));
                self.conn.with(|channel| channel.set_queues(queues));
                Err(Cause::Handshake(error))
            }
        }
    }

    /// Starts carrying messages.
    #[inline(never)]
    pub(super) fn open_link(&mut self, muted: bool) -> Result<(), Cause> {
        let conn = &self.conn;
        let local = conn.local;
        let agreement = match self.role {
            Role::Active(attempt) => attempt
                .confirm(conn.id.events.answer().bytes(), local, conn.peer())
                .map_err(Cause::Handshake)?,
            Role::Passive(request) => Agreement {
                peer: request.from,
                depth: self.depth,
                extensions: request.extensions,
            },
        };
        let Agreement { peer, depth, .. } = agreement;

        let no_memory = |error| failed("allocate a connection's tables", error);
        let table = filled(link::table_size(depth).into(), || Ok(Transfer::default()));
        let published = (conn.ni.lnet.published()).ok_or_else(|| impossible(broken!()))?;
        let tokens = filled(depth.into(), || published.token(None));
        let tunables = &conn.ni.settings.tunables;
        let mark = credits::return_mark(depth, tunables.peer_credits, tunables.peer_credits_hiw);
        let now = clock::now();
        let mut link = Link::new(local, agreement, mark, table.map_err(no_memory)?, now);
        if muted {
            link.mute();
        }

        let tokens = tokens.map_err(no_memory)?;
        conn.with(|channel| channel.open(link, tokens));
        conn.owner
            .opened(conn, peer.incarnation)
            .map_err(impossible)?;
        conn.id.stats.lock().opened(now);
        if depth < conn.ni.depth() && conn.id.stats.lock().note_depth(depth, Limiter::Peer) {
            log::depth_lowered_by_peer(conn.id.name, conn.ni.depth(), depth);
        }
        conn.with(|channel| channel.start_serving(&conn.id));
        Ok(())
    }
}
