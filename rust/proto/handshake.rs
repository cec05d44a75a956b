// SPDX-License-Identifier: GPL-2.0

//! Agreeing on a connection: what each end asks, grants, rejects and tries again.

use super::{
    nid::Nid,
    sizing::{MAX_DEPTH, MIN_DEPTH},
    wire::{
        self, Body, ConnParams, Endpoint, Envelope, Extensions, Malformed, Reason, Reject,
        RemoteBuffer, MAX_FRAGMENTS, MESSAGE_SIZE, VERSION,
    },
    Millis,
};
use core::{net::Ipv4Addr, ops::Range};

/// The fragment limit to ask for. Every release accepts 256, but the oldest releases reject 257.
const FRAGMENTS: u16 = 256;
/// The greatest requested depth that a CONNACK may lower. If a greater depth is lowered, the C
/// driver frees its receive array with the wrong allocator.
const LOWERABLE_DEPTH: u16 = 72;
/// The first and the longest pause before a retry that asks for no less than before.
const FIRST_PAUSE: Millis = 10;
const LONGEST_PAUSE: Millis = 1000;
/// The time for resolving an address, and for a route.
pub const RESOLVE_TIME: Millis = 5000;

/// The time for the first query of an address.
pub const FIRST_QUERY_TIME: Millis = 100;

/// The time to allow for another query of an address, or `None` if no time is left after `waited`.
///
/// The RDMA core sends the ARP request before it listens for the reply. A reply that arrives in
/// between is noticed only when the query times out, so the first queries are short.
pub fn next_query_time(waited: Millis) -> Option<Millis> {
    let left = RESOLVE_TIME.checked_sub(waited).filter(|&left| left > 0)?;
    Some(waited.max(FIRST_QUERY_TIME).min(left))
}

/// The time for the other end to answer a request or confirm an accept.
pub fn answer_time(timeout: Millis) -> Millis {
    (timeout / 4).max(5000)
}

/// If no answer has arrived for this long, connection requests are no longer postponed.
pub const PACING_TIME: Millis = 500;

/// How many more connection requests this node may send, given how many are `unanswered`.
///
/// The RDMA core handles answers one at a time, and each needs two firmware commands. Answers that
/// are queued for too long fail. Requests to silent peers add nothing to that queue, so requests
/// are held back only while answers are arriving.
pub fn room(unanswered: u32, since_answer: Millis) -> u32 {
    match since_answer {
        time if time < PACING_TIME => 64u32.saturating_sub(unanswered),
        _ => u32::MAX,
    }
}

/// The privileged ports to connect from. Lower ports belong to well-known services.
const SOURCE_PORTS: Range<u16> = 512..1024;

/// Yields each of `SOURCE_PORTS` once, counting downwards from a port that `turn` selects.
pub fn source_ports(turn: u32) -> impl Iterator<Item = u16> {
    let start = (turn as usize).checked_rem(SOURCE_PORTS.len()).unwrap_or(0);
    SOURCE_PORTS
        .rev()
        .cycle()
        .skip(start)
        .take(SOURCE_PORTS.len())
}

/// Whether requests must come from a privileged port. If `require_privileged_port` is negative,
/// they must if this node connects from a privileged port itself.
pub fn requires_privileged_port(require: i32, uses_one: bool) -> bool {
    require > 0 || (require < 0 && uses_one)
}

fn params(depth: u16, fragments: u16) -> ConnParams {
    ConnParams {
        depth,
        fragments,
        message_size: MESSAGE_SIZE as u32,
    }
}

/// What is wrong with a CONNREQ or a CONNACK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandshakeError {
    /// The message does not parse.
    Malformed(Malformed),
    /// The message is of another type.
    WrongKind,
    /// The request comes from this unprivileged port, and a privileged port is required.
    Unprivileged(u16),
    /// The request claims this NID, but comes from another address than the NID's.
    WrongAddress(Nid),
    /// The message is addressed to a NID that is not here.
    WrongReceiver(Nid),
    /// The message comes from a NID other than the one that was called, or from another network.
    WrongSender(Nid),
    /// The message is addressed to an earlier incarnation.
    Stale,
    /// The queue depth is out of range. The greatest possible depth is `limit`.
    Depth {
        /// The depth in the message.
        asked: u16,
        /// The most that this end can give.
        limit: u16,
    },
    /// The fragment limit is out of range.
    Fragments(u16),
    /// Messages could exceed a receive buffer.
    MessageSize(u32),
    /// This end could not set up a connection, with this errno.
    NoResources(i32),
    /// The requester's address has this many connections, and may have no more.
    Connections(u32),
    /// This many handshakes are under way, which is the limit.
    Handshakes(u32),
    /// The request's path MTU is more than this end's interface or the path can carry, so this end
    /// connects to the requester instead.
    Mtu {
        /// The path MTU of the request.
        path: u32,
        /// The greatest path MTU that fits.
        limit: u32,
    },
}

impl HandshakeError {
    /// Whether the requester will simply ask again, so that the error need not be reported.
    pub fn is_negotiation(&self) -> bool {
        matches!(
            self.reason(),
            Reason::STALE | Reason::DEPTH | Reason::FRAGMENTS
        )
    }

    /// Whether the request has claimed a NID that is not its sender's.
    pub fn is_impostor(&self) -> bool {
        matches!(self, Self::WrongAddress(_))
    }

    /// Whether the request was refused because of a limit on connections, whatever its content.
    pub fn is_crowding(&self) -> bool {
        matches!(self, Self::Connections(_) | Self::Handshakes(_))
    }

    fn reason(&self) -> Reason {
        match *self {
            Self::Stale => Reason::STALE,
            Self::Depth { asked, .. } if asked >= MIN_DEPTH => Reason::DEPTH,
            Self::Fragments(1..) => Reason::FRAGMENTS,
            Self::NoResources(_) | Self::Connections(_) => Reason::NO_RESOURCES,
            // After this reason, every driver keeps retrying, with pauses, until it has a
            // connection.
            Self::Handshakes(_) | Self::Mtu { .. } => Reason::RACE,
            _ => Reason::FATAL,
        }
    }

    /// The reject to send. `host` is the NI that the request reached, if it reached one.
    pub fn reject(&self, host: Option<&Host>) -> Reject {
        let mut reject = Reject::bare(self.reason());
        if let Some(host) = host {
            let depth = match *self {
                Self::Depth { limit, .. } => limit,
                _ => host.depth,
            };
            reject.incarnation = host.endpoint.incarnation;
            reject.params = params(depth, MAX_FRAGMENTS);
        }
        reject
    }
}

fn check(offered: &ConnParams, depth: u16, fragments: u16) -> Result<(), HandshakeError> {
    if !(MIN_DEPTH..=depth).contains(&offered.depth) {
        Err(HandshakeError::Depth {
            asked: offered.depth,
            limit: depth,
        })
    } else if !(1..=fragments).contains(&offered.fragments) {
        Err(HandshakeError::Fragments(offered.fragments))
    } else if offered.message_size as usize > MESSAGE_SIZE {
        Err(HandshakeError::MessageSize(offered.message_size))
    } else {
        Ok(())
    }
}

/// Limits on the connections that requests may make one listener allocate. 0 means no limit.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Connections from one address, in any phase.
    pub per_host: u32,
    /// Connections from all addresses that have never been open.
    pub handshakes: u32,
}

impl Limits {
    /// Decides on one more request, from an address that has `held` connections.
    pub fn check(&self, held: u32, handshakes: u32) -> Result<(), HandshakeError> {
        if (1..=held).contains(&self.per_host) {
            Err(HandshakeError::Connections(self.per_host))
        } else if (1..=handshakes).contains(&self.handshakes) {
            Err(HandshakeError::Handshakes(self.handshakes))
        } else {
            Ok(())
        }
    }
}

/// A local NI, as the handshake sees it.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// The NI's NID and incarnation.
    pub endpoint: Endpoint,
    /// The NI's `peer_credits`.
    pub depth: u16,
    /// Whether a C peer reads the data in a reject. On iWARP it does not.
    pub rejects_are_read: bool,
}

/// What both ends have settled on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreement {
    /// The other end.
    pub peer: Endpoint,
    /// The queue depth.
    pub depth: u16,
    /// The extensions.
    pub extensions: Extensions,
}

/// A CONNREQ that parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// Who asks.
    pub from: Endpoint,
    /// Who is asked.
    pub to: Endpoint,
    /// What is asked for.
    pub params: ConnParams,
    /// The extensions that the requester offers.
    pub extensions: Extensions,
}

impl Request {
    /// Parses a request that came from `port`.
    pub fn read(data: &[u8], port: u16, privileged_only: bool) -> Result<Self, HandshakeError> {
        if privileged_only && port >= 1024 {
            return Err(HandshakeError::Unprivileged(port));
        }
        let message = wire::decode(data).map_err(HandshakeError::Malformed)?;
        let Body::ConnReq(params) = message.body else {
            return Err(HandshakeError::WrongKind);
        };
        let Envelope { from, to, credits } = message.envelope;
        Ok(Self {
            from,
            to,
            params,
            extensions: Extensions::from_offer(credits),
        })
    }

    /// Refuses a request whose source `address` is not the address in its NID.
    ///
    /// Lustre grants rights by NID, and a new incarnation closes that NID's other connections.
    pub fn check_source(&self, address: Ipv4Addr) -> Result<(), HandshakeError> {
        match self.from.nid {
            nid if nid.address() == address => Ok(()),
            nid => Err(HandshakeError::WrongAddress(nid)),
        }
    }

    /// Decides whether `host` should create a queue pair for this request.
    ///
    /// This end does not refuse a request because it is itself connecting to the requester.
    /// Releases of the C driver disagree on who wins such a race, and all of them cope with two
    /// connections.
    pub fn validate(&self, host: &Host) -> Result<(), HandshakeError> {
        if self.to.nid != host.endpoint.nid {
            return Err(HandshakeError::WrongReceiver(self.to.nid));
        }
        if !self.from.nid.same_net(host.endpoint.nid) {
            return Err(HandshakeError::WrongSender(self.from.nid));
        }
        if ![0, host.endpoint.incarnation].contains(&self.to.incarnation) {
            return Err(HandshakeError::Stale);
        }
        let depth = if host.rejects_are_read {
            host.depth
        } else {
            MAX_DEPTH
        };
        check(&self.params, depth, MAX_FRAGMENTS)
    }

    /// The CONNACK for a request that passed [`Request::validate`], given a queue pair of `depth`.
    pub fn grant(
        &self,
        host: &Host,
        depth: u16,
    ) -> Result<(Envelope, Body<RemoteBuffer>), HandshakeError> {
        let asked = self.params.depth;
        if depth < asked && (host.rejects_are_read || asked > LOWERABLE_DEPTH) {
            return Err(HandshakeError::Depth {
                asked,
                limit: depth,
            });
        }
        let envelope = Envelope {
            from: host.endpoint,
            to: self.from,
            credits: 0,
        };
        let granted = params(depth.min(asked), self.params.fragments);
        Ok((envelope, Body::ConnAck(granted)))
    }
}

/// The most private data that InfiniBand allows in an answer.
const ANSWER_SIZE: usize = 196;

/// The private data of the peer's answer.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    bytes: [u8; ANSWER_SIZE],
    len: usize,
}

impl Answer {
    /// Keeps as much of `data` as any transport carries.
    pub fn new(data: &[u8]) -> Self {
        let mut bytes = [0; ANSWER_SIZE];
        (bytes.iter_mut().zip(data)).for_each(|(to, from)| *to = *from);
        Self {
            bytes,
            len: data.len().min(ANSWER_SIZE),
        }
    }

    /// What was kept.
    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }
}

/// How a request was turned down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Nothing listens on that port.
    NoListener,
    /// The peer's connection manager still knew an old connection of that queue pair.
    StaleQueuePair,
    /// The peer's driver rejected the request.
    Driver(Reject),
    /// The peer's driver rejected a request from an unprivileged port, before it looked for the NI.
    Unprivileged,
    /// The port is in use, but no driver answered: as a rule, the listener has another address.
    Unclaimed,
    /// Something else rejected the request, with this transport status.
    Other(i32),
}

/// One attempt to connect, with what the attempts before it have learnt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    /// The queue depth to ask for.
    pub depth: u16,
    /// How long to wait before starting.
    pub pause: Millis,
    /// The extensions to offer.
    pub extensions: Extensions,
    fragments: u16,
    give_up: Millis,
}

impl Attempt {
    /// A first attempt. No retry starts after the time `give_up`.
    pub fn new(depth: u16, give_up: Millis) -> Self {
        Self {
            depth,
            pause: 0,
            extensions: Extensions::NONE,
            fragments: FRAGMENTS,
            give_up,
        }
    }

    /// The CONNREQ.
    ///
    /// The request never names the peer's incarnation, because a remembered incarnation could only
    /// cause a reject.
    pub fn request(&self, from: Endpoint, nid: Nid) -> (Envelope, Body<RemoteBuffer>) {
        let to = Endpoint {
            nid,
            incarnation: 0,
        };
        let envelope = Envelope {
            from,
            to,
            credits: self.extensions.offer(),
        };
        (envelope, Body::ConnReq(params(self.depth, self.fragments)))
    }

    /// Checks the CONNACK that `nid` sent to `local`.
    pub fn confirm(
        &self,
        data: &[u8],
        local: Endpoint,
        nid: Nid,
    ) -> Result<Agreement, HandshakeError> {
        let message = wire::decode(data).map_err(HandshakeError::Malformed)?;
        let Body::ConnAck(granted) = message.body else {
            return Err(HandshakeError::WrongKind);
        };
        let Envelope { from, to, .. } = message.envelope;
        if to.nid != local.nid {
            return Err(HandshakeError::WrongReceiver(to.nid));
        }
        if from.nid != nid {
            return Err(HandshakeError::WrongSender(from.nid));
        }
        if to.incarnation != local.incarnation {
            return Err(HandshakeError::Stale);
        }
        check(&granted, self.depth, self.fragments)?;
        Ok(Agreement {
            peer: from,
            depth: granted.depth,
            extensions: self.extensions.common(Extensions::from_answer(data)),
        })
    }

    fn longer_pause(&self) -> Millis {
        self.pause
            .saturating_mul(2)
            .clamp(FIRST_PAUSE, LONGEST_PAUSE)
    }

    fn in_time(self, now: Millis) -> Option<Self> {
        (now.saturating_add(self.pause) < self.give_up).then_some(self)
    }

    /// The same attempt once more, after a pause, unless it is too late for that.
    pub fn repeat(mut self, now: Millis) -> Option<Self> {
        self.pause = self.longer_pause();
        self.in_time(now)
    }

    /// The attempt to make after `refusal`, if any. `connected` says that the peer has meanwhile
    /// got a connection some other way.
    pub fn retry(mut self, refusal: &Refusal, connected: bool, now: Millis) -> Option<Self> {
        let paced = self.longer_pause();
        match *refusal {
            Refusal::StaleQueuePair => self.pause = paced,
            Refusal::Driver(Reject {
                version: VERSION,
                reason,
                params,
                ..
            }) => match reason {
                Reason::RACE if connected => return None,
                Reason::RACE | Reason::STALE | Reason::EARLY | Reason::INCOMPATIBLE => {
                    self.pause = paced;
                }
                Reason::DEPTH if (MIN_DEPTH..self.depth).contains(&params.depth) => {
                    self.depth = params.depth;
                }
                Reason::FRAGMENTS if (1..self.fragments).contains(&params.fragments) => {
                    self.fragments = params.fragments;
                }
                // A peer without a region pool rejects any fragment limit below its own.
                Reason::FRAGMENTS
                    if (self.fragments, params.fragments) == (FRAGMENTS, MAX_FRAGMENTS) =>
                {
                    self.fragments = MAX_FRAGMENTS;
                    self.pause = paced;
                }
                _ => return None,
            },
            _ => return None,
        }
        self.in_time(now)
    }
}
