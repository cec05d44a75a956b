// SPDX-License-Identifier: GPL-2.0

//! The steps that bring a connection up.

use super::{
    super::{config, encoding, limits, report},
    channel::{Channel, Places, Qp},
    failed,
    life::{Life, Role},
    Link,
};
use crate::{
    proto::{
        cause::Cause,
        credits,
        handshake::{self, Agreement, Objection, Refusal},
        link::{self, Transfer},
        regions::Policy,
        sizing::Shape,
        wire::{self, Body, Envelope, Window},
        Millis,
    },
    rdma::{cm, NotMade, QpConfig},
    support::{
        atomic::{Atomic, Relaxed},
        clock,
        errno::{EADDRINUSE, EADDRNOTAVAIL, ECONNREFUSED, EHOSTUNREACH, ETIMEDOUT, EXDEV},
        invariant::broken,
        memory::{filled, gfp},
        prelude::*,
    },
};
use core::{net::SocketAddrV4, num::NonZeroU32, ops::Range};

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

fn impossible(_reported: Error) -> Cause {
    Cause::Broken
}

/// A buffer's size, which is a constant.
const fn size(bytes: usize) -> NonZeroU32 {
    NonZeroU32::MIN.saturating_add((bytes as u32).saturating_sub(1))
}

impl Life {
    fn id(&mut self) -> Result<&mut cm::Id, Cause> {
        self.id.as_mut().ok_or_else(|| impossible(broken!()))
    }

    pub(super) fn resolve_address(&mut self) -> Result<(), Cause> {
        let net = &self.conn.net;
        let id = cm::Id::new(net.ni.namespace(), self.conn.inbox.clone());
        let id = self
            .id
            .insert(id.map_err(|error| failed("create a CM id", error))?);
        if let Some(tos) = net.settings.tunables.tos {
            id.set_type_of_service(tos);
        }

        let local = SocketAddrV4::new(net.nid().address(), 0);
        let again = matches!(self.role, Role::Dial(dial) if dial.pause > 0);
        let bound = match net.interface() {
            None => Err(EADDRNOTAVAIL.into()),
            Some(own) if config::uses_privileged_port() => {
                bind_privileged(id, local, own.index, again)
            }
            Some(own) => id.bind(local, own.index),
        };
        bound.map_err(|error| failed("bind to its own address", error))?;
        self.query_address(handshake::FIRST_QUERY_TIME)
    }

    pub(super) fn query_address(&mut self, time: Millis) -> Result<(), Cause> {
        let peer = SocketAddrV4::new(self.conn.peer.address(), self.conn.net.settings.service);
        (self.id()?.resolve_address(peer, time))
            .map_err(|error| Cause::NoAddress(error.to_errno()).or_shortage())
    }

    pub(super) fn resolve_route(&mut self) -> Result<(), Cause> {
        (self.id()?.resolve_route(handshake::RESOLVE_TIME))
            .map_err(|error| Cause::NoRoute(error.to_errno()).or_shortage())
    }

    fn try_queue_pair(&self, id: cm::Id, shape: &Shape) -> Result<Qp, NotMade> {
        let config = QpConfig {
            send_slots: shape.send_slots(),
            sges: shape.sges,
            inline: shape.inline,
            receives: shape.receives(),
            message_size: size(wire::MESSAGE_SIZE),
            large_buffers: shape.depth,
            small_size: size(wire::CONTROL_SIZE.next_multiple_of(64)),
            loans: link::table_size(shape.depth),
            dirty: match self.pools.config.policy {
                Policy::FastReg => 0,
                // Transfers go on ending while a flush waits for slots.
                Policy::Fmr { trigger, .. } => {
                    trigger.saturating_add(link::table_size(shape.depth).into())
                }
            },
            vector: self.conn.cpu.unwrap_or(0),
            task: &self.conn.inbox.task,
        };
        Qp::new(id, &self.pools.domain, &config)
    }

    /// Makes the deepest queue pair, up to `self.depth`, that the device will give.
    fn create_channel(&mut self) -> Result<Channel, Cause> {
        let short = |error| failed("allocate a connection's buffers", error);
        let refused = |error: Error| Cause::NoQueuePair(error.to_errno());
        let limits = limits::queues(self.pools.domain.capabilities());
        let places = Places::new(link::table_size(self.depth)).map_err(short)?;
        let mut shape = Shape::fit(self.depth, config::sges(), &limits).ok_or(refused(EINVAL))?;
        if self.pools.domain.capabilities().inline_sends {
            shape = shape.with_inline(self.pools.domain.is_iwarp());
        }
        let mut refusal = None;
        let qp = loop {
            let id = self.id.take().ok_or_else(|| impossible(broken!()))?;
            let NotMade {
                error,
                by_device,
                id,
            } = match self.try_queue_pair(id, &shape) {
                Ok(qp) => break qp,
                Err(not_made) => not_made,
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
        if shape.depth < asked && conn.partition.note_lowered_depth(conn.peer, shape.depth) {
            report::depth_lowered(conn, asked, shape.depth, refusal);
        }
        Ok(Channel::new(qp, places, self.pools.clone()))
    }

    /// Sends this end's half of the handshake with `verb`, and then shares the channel.
    ///
    /// The verb takes the lock of the id's handler, which nests outside the connection's.
    fn shake(
        &self,
        mut channel: Channel,
        (envelope, body): (Envelope, Body<Window>),
        verb: impl FnOnce(&mut Qp, &cm::Handshake<'_>) -> Result,
    ) -> Result {
        let mut data = [0; wire::HANDSHAKE_SIZE];
        let sent = encoding::encode(&mut data, &envelope, &body)
            .and_then(|()| verb(&mut channel.qp, &config::handshake(&data)));
        self.conn.state.lock().channel = Some(channel);
        sent
    }

    pub(super) fn connect(&mut self) -> Result<(), Cause> {
        let Role::Dial(mut dial) = self.role else {
            return Err(impossible(broken!()));
        };
        let channel = self.create_channel()?;
        dial.depth = self.depth;
        self.role = Role::Dial(dial);
        let request = dial.request(self.conn.net.party, self.conn.peer);
        // siw connects its socket within the call, so TCP's verdict on the peer is the call's result.
        // It would go on for minutes while its SYNs are lost.
        let (tcp, start) = (self.pools.domain.is_iwarp(), clock::now());
        let (interrupt, time) = (
            &self.conn.inbox.interrupt,
            handshake::answer_time(config::timeout()),
        );
        let connect = |qp: &mut Qp, handshake: &cm::Handshake<'_>| {
            if tcp {
                interrupt.allow(time, || qp.connect(handshake))
            } else {
                qp.connect(handshake)
            }
        };
        self.shake(channel, request, connect).map_err(|error| {
            if tcp && (error == ERESTARTSYS || error == EINTR) {
                let waited = clock::now().saturating_sub(start);
                self.conn
                    .inbox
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

    pub(super) fn accept(&mut self) -> Result<(), Cause> {
        let (Role::Accept(request), host) = (self.role, self.conn.net.host()) else {
            return Err(impossible(broken!()));
        };
        // If a reject fails, destroying the id sends one without data.
        let reject = |objection: Objection| encoding::encode_reject(&objection.reject(Some(&host)));
        let mut channel = self.create_channel().inspect_err(|cause| {
            let data = reject(Objection::NoResources(cause.unconnected().errno));
            let _ = self.id.as_mut().map(|id| id.reject(&data));
        })?;
        channel.muted = self.pools.domain.is_iwarp();
        match request.grant(&host, self.depth) {
            Ok(answer) => self
                .shake(channel, answer, Qp::accept)
                .map_err(|error| failed("accept a connection", error)),
            Err(objection) => {
                let _ = channel.qp.reject(&reject(objection));
                self.conn.state.lock().channel = Some(channel);
                Err(Cause::Objected(objection))
            }
        }
    }

    /// Starts carrying messages.
    pub(super) fn open(&mut self) -> Result<(), Cause> {
        let conn = &self.conn;
        let local = conn.net.party;
        let Agreement { peer, depth } = match self.role {
            Role::Dial(dial) => dial
                .confirm(conn.inbox.answer().bytes(), local, conn.peer)
                .map_err(Cause::Objected)?,
            Role::Accept(request) => Agreement {
                peer: request.from,
                depth: self.depth,
            },
        };

        let no_memory = |error| failed("allocate a connection's tables", error);
        let table = filled(link::table_size(depth).into(), || Ok(Transfer::default()));
        let tokens = filled(depth.into(), || Ok(KBox::new(None, gfp()?)?));
        let tunables = &conn.net.settings.tunables;
        let mark = credits::return_mark(depth, tunables.peer_credits, tunables.peer_credits_hiw);
        let now = clock::now();
        let link = Link::new(local, peer, depth, mark, table.map_err(no_memory)?, now);

        let mut state = conn.state.lock();
        state.tokens = tokens.map_err(no_memory)?;
        state.link = Some(link);
        state.last_alive = now;
        if let Some(seat) = &mut state.seat {
            seat.settle();
        }
        drop(state);
        conn.partition
            .opened(conn, peer.incarnation)
            .map_err(impossible)
    }
}
