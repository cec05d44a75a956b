// SPDX-License-Identifier: GPL-2.0

//! Agreeing on a connection: what each end asks, grants, rejects and tries again.

use super::{
    nid::Nid,
    sizing::{MAX_DEPTH, MIN_DEPTH},
    wire::{
        self, Body, Envelope, Malformed, Party, Reason, Reject, Terms, Window, MAX_FRAGMENTS,
        MESSAGE_SIZE, VERSION,
    },
    Millis,
};
use core::fmt;

/// The fragment limit to ask for. Every release takes it, where the oldest reject 257.
const FRAGMENTS: u16 = 256;
/// The deepest request that a CONNACK may lower. Beyond it, the C driver frees its receive array
/// with the wrong allocator.
const LOWERABLE_DEPTH: u16 = 72;
/// The first and the longest pause before a retry that brings nothing new.
const FIRST_PAUSE: Millis = 10;
const LONGEST_PAUSE: Millis = 1000;
/// The time for resolving an address, and for a route.
pub const RESOLVE_TIME: Millis = 5000;

/// The time for the other end to answer a request or confirm an accept.
pub fn answer_time(timeout: Millis) -> Millis {
    (timeout / 4).max(5000)
}

fn terms(depth: u16, fragments: u16) -> Terms {
    Terms {
        depth,
        fragments,
        message_size: MESSAGE_SIZE as u32,
    }
}

/// What is wrong with a CONNREQ or a CONNACK.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Objection {
    /// It does not parse.
    Malformed(Malformed),
    /// It is some other message.
    WrongKind,
    /// It comes from a port that anyone may use, and `require_privileged_port` is set.
    Unprivileged(u16),
    /// It is addressed to a NID that is not here.
    WrongReceiver(Nid),
    /// It comes from a NID other than the one called, or from another network.
    WrongSender(Nid),
    /// It is addressed to an earlier incarnation.
    Stale,
    /// The queue depth cannot be had; the most that can is `limit`.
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
}

impl Objection {
    /// Whether the requester will simply ask again, so that nobody needs to be told.
    pub fn is_negotiation(&self) -> bool {
        matches!(
            self.reason(),
            Reason::STALE | Reason::DEPTH | Reason::FRAGMENTS
        )
    }

    fn reason(&self) -> Reason {
        match *self {
            Self::Stale => Reason::STALE,
            Self::Depth { asked, .. } if asked >= MIN_DEPTH => Reason::DEPTH,
            Self::Fragments(1..) => Reason::FRAGMENTS,
            Self::NoResources(_) => Reason::NO_RESOURCES,
            _ => Reason::FATAL,
        }
    }

    /// The reject for a request that reached `host`, or no NI.
    pub fn reject(&self, host: Option<&Host>) -> Reject {
        let mut reject = Reject::bare(self.reason());
        if let Some(host) = host {
            let depth = match *self {
                Self::Depth { limit, .. } => limit,
                _ => host.depth,
            };
            reject.incarnation = host.party.incarnation;
            reject.terms = terms(depth, MAX_FRAGMENTS);
        }
        reject
    }
}

impl fmt::Display for Objection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(what) => write!(f, "it sent {what}"),
            Self::WrongKind => write!(f, "it sent a message that is no part of a handshake"),
            Self::Unprivileged(port) => write!(
                f,
                "it came from port {port} and require_privileged_port is set; \
                 check use_privileged_port on the peer"
            ),
            Self::WrongReceiver(nid) => write!(
                f,
                "it is meant for {nid}, which is not on this interface; \
                 check the net numbers, and ARP and routing if interfaces share a subnet"
            ),
            Self::WrongSender(nid) => write!(f, "it came from the unexpected NID {nid}"),
            Self::Stale => write!(f, "it is meant for an earlier start of this NI"),
            Self::Depth { asked, limit } => {
                write!(f, "its queue depth is {asked}, not {MIN_DEPTH} to {limit}")
            }
            Self::Fragments(count) => write!(f, "its fragment limit of {count} is out of range"),
            Self::MessageSize(size) => {
                write!(f, "its messages take {size} bytes, above {MESSAGE_SIZE}")
            }
            Self::NoResources(errno) => {
                write!(f, "this node is out of resources (error {errno})")
            }
        }
    }
}

fn check(offered: &Terms, depth: u16, fragments: u16) -> Result<(), Objection> {
    if !(MIN_DEPTH..=depth).contains(&offered.depth) {
        Err(Objection::Depth {
            asked: offered.depth,
            limit: depth,
        })
    } else if !(1..=fragments).contains(&offered.fragments) {
        Err(Objection::Fragments(offered.fragments))
    } else if offered.message_size as usize > MESSAGE_SIZE {
        Err(Objection::MessageSize(offered.message_size))
    } else {
        Ok(())
    }
}

/// A local NI, as the handshake sees it.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    /// Its identity.
    pub party: Party,
    /// Its `peer_credits`.
    pub depth: u16,
    /// Whether a C peer reads the data in a reject. On iWARP it does not.
    pub rejects_are_read: bool,
}

/// What both ends have settled on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Agreement {
    /// The other end.
    pub peer: Party,
    /// The queue depth.
    pub depth: u16,
}

/// A CONNREQ that parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// Who asks.
    pub from: Party,
    /// Who is asked.
    pub to: Party,
    /// What is asked for.
    pub terms: Terms,
}

impl Request {
    /// Parses a request that came from `port`.
    pub fn read(data: &[u8], port: u16, privileged_only: bool) -> Result<Self, Objection> {
        if privileged_only && port >= 1024 {
            return Err(Objection::Unprivileged(port));
        }
        let message = wire::decode(data).map_err(Objection::Malformed)?;
        let Body::ConnReq(terms) = message.body else {
            return Err(Objection::WrongKind);
        };
        let Envelope { from, to, .. } = message.envelope;
        Ok(Self { from, to, terms })
    }

    /// Decides whether `host` should create a queue pair for this request.
    ///
    /// A connection attempt of this end's own is no reason to refuse: releases of the C driver
    /// disagree on who wins such a race, and all of them cope with two connections.
    pub fn judge(&self, host: &Host) -> Result<(), Objection> {
        if self.to.nid != host.party.nid {
            return Err(Objection::WrongReceiver(self.to.nid));
        }
        if !self.from.nid.same_net(host.party.nid) {
            return Err(Objection::WrongSender(self.from.nid));
        }
        if ![0, host.party.incarnation].contains(&self.to.incarnation) {
            return Err(Objection::Stale);
        }
        let depth = if host.rejects_are_read {
            host.depth
        } else {
            MAX_DEPTH
        };
        check(&self.terms, depth, MAX_FRAGMENTS)
    }

    /// The CONNACK for a request that passed [`Request::judge`], given a queue pair of `depth`.
    pub fn grant(&self, host: &Host, depth: u16) -> Result<(Envelope, Body<Window>), Objection> {
        let asked = self.terms.depth;
        if depth < asked && (host.rejects_are_read || asked > LOWERABLE_DEPTH) {
            return Err(Objection::Depth {
                asked,
                limit: depth,
            });
        }
        let envelope = Envelope {
            from: host.party,
            to: self.from,
            credits: 0,
        };
        let granted = terms(depth.min(asked), self.terms.fragments);
        Ok((envelope, Body::ConnAck(granted)))
    }
}

/// How a request was turned down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// Nothing listens on that port.
    NoListener,
    /// The peer's connection manager still knew an old connection of that queue pair.
    StaleQueuePair,
    /// The peer's driver rejected it.
    Driver(Reject),
    /// Something else rejected it, with this status of the transport's.
    Other(i32),
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reject = match self {
            Self::NoListener => {
                return f.write_str(
                    "nothing listens there; check that its net is up and `service` is the same",
                )
            }
            Self::StaleQueuePair => return f.write_str("it still knows an old connection"),
            Self::Other(status) => return write!(f, "its transport gave status {status}"),
            Self::Driver(reject) => reject,
        };
        let Terms {
            depth, fragments, ..
        } = reject.terms;
        match reject.reason {
            _ if reject.version != VERSION => {
                write!(f, "it speaks only protocol version {:#x}", reject.version)
            }
            Reason::RACE => f.write_str("it insists on its own attempt, which never arrived"),
            Reason::NO_RESOURCES => f.write_str("it is out of resources; check the peer's log"),
            Reason::FATAL => f.write_str(
                "it found the request invalid; check the NID's net number and the peer's log",
            ),
            Reason::INCOMPATIBLE => f.write_str("it found the protocol version incompatible"),
            Reason::STALE => f.write_str("it remembers an earlier start of this NI"),
            Reason::FRAGMENTS => write!(f, "it wants a limit of {fragments} fragments"),
            Reason::DEPTH => write!(f, "it wants a queue depth of {depth}"),
            Reason::SERVICE => f.write_str("it does not serve that port; check `service`"),
            Reason::EARLY => f.write_str("its NI is still starting"),
            Reason(other) => write!(f, "it gave the unknown reason {other}"),
        }
    }
}

/// One attempt to connect, with what the attempts before it have learnt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dial {
    /// The queue depth to ask for.
    pub depth: u16,
    /// How long to wait before starting.
    pub pause: Millis,
    fragments: u16,
    give_up: Millis,
}

impl Dial {
    /// A first attempt. None follows after `give_up`.
    pub fn new(depth: u16, give_up: Millis) -> Self {
        Self {
            depth,
            pause: 0,
            fragments: FRAGMENTS,
            give_up,
        }
    }

    /// The CONNREQ.
    ///
    /// It never names the peer's incarnation: a remembered one could only earn a reject.
    pub fn request(&self, from: Party, nid: Nid) -> (Envelope, Body<Window>) {
        let to = Party {
            nid,
            incarnation: 0,
        };
        let envelope = Envelope {
            from,
            to,
            credits: 0,
        };
        (envelope, Body::ConnReq(terms(self.depth, self.fragments)))
    }

    /// Checks the CONNACK that `nid` sent to `local`.
    pub fn confirm(&self, data: &[u8], local: Party, nid: Nid) -> Result<Agreement, Objection> {
        let message = wire::decode(data).map_err(Objection::Malformed)?;
        let Body::ConnAck(granted) = message.body else {
            return Err(Objection::WrongKind);
        };
        let Envelope { from, to, .. } = message.envelope;
        if to.nid != local.nid {
            return Err(Objection::WrongReceiver(to.nid));
        }
        if from.nid != nid {
            return Err(Objection::WrongSender(from.nid));
        }
        if to.incarnation != local.incarnation {
            return Err(Objection::Stale);
        }
        check(&granted, self.depth, self.fragments)?;
        Ok(Agreement {
            peer: from,
            depth: granted.depth,
        })
    }

    /// The attempt to make after `refusal`, if any. `connected` says that the peer has meanwhile
    /// got a connection some other way.
    pub fn retry(mut self, refusal: &Refusal, connected: bool, now: Millis) -> Option<Self> {
        let paced = self
            .pause
            .saturating_mul(2)
            .clamp(FIRST_PAUSE, LONGEST_PAUSE);
        match *refusal {
            Refusal::StaleQueuePair => self.pause = paced,
            Refusal::Driver(Reject {
                version: VERSION,
                reason,
                terms,
                ..
            }) => match reason {
                Reason::RACE if connected => return None,
                Reason::RACE | Reason::STALE | Reason::EARLY | Reason::INCOMPATIBLE => {
                    self.pause = paced;
                }
                Reason::DEPTH if (MIN_DEPTH..self.depth).contains(&terms.depth) => {
                    self.depth = terms.depth;
                }
                Reason::FRAGMENTS if (1..self.fragments).contains(&terms.fragments) => {
                    self.fragments = terms.fragments;
                }
                // A peer without a region pool takes nothing below its own limit.
                Reason::FRAGMENTS
                    if (self.fragments, terms.fragments) == (FRAGMENTS, MAX_FRAGMENTS) =>
                {
                    self.fragments = MAX_FRAGMENTS;
                    self.pause = paced;
                }
                _ => return None,
            },
            _ => return None,
        }
        (now.saturating_add(self.pause) < self.give_up).then_some(self)
    }
}
