// SPDX-License-Identifier: GPL-2.0

//! Why a connection ended, in words and in LNet's terms.

use super::{
    failure::{errno, Blame, Failure, Health},
    handshake::{Objection, Refusal},
    link::{Violation, Wait},
    outage::Outage,
    sizing::MIN_DEPTH,
    wire::{Reason, Reject},
    Millis,
};
use core::fmt;

/// Why a connection, or an attempt at one, ended. The first cause is the one that counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// An administrator closed it, or deleted its net.
    Requested,
    /// The peer closed it.
    Disconnected,
    /// The peer has connected with a new incarnation.
    Restarted,
    /// Its NI is out of service.
    Outage(Outage),
    /// The peer's address did not resolve, with this errno.
    NoAddress(i32),
    /// No route to the peer resolved, with this errno.
    NoRoute(i32),
    /// The connection manager gave up on the handshake, with this status.
    Unreachable(i32),
    /// The other end was silent in the handshake for this long.
    NoAnswer(Millis),
    /// The peer turned the request down.
    Refused(Refusal),
    /// This end turned the peer's request or answer down.
    Objected(Objection),
    /// The peer broke the protocol.
    Violation(Violation),
    /// Something had waited for this long.
    Stalled(Wait, Millis),
    /// A work request failed.
    Completion {
        /// The kind of request.
        request: &'static str,
        /// Its status, in the RDMA core's words.
        status: &'static str,
    },
    /// The device gave no queue pair, however small, and its last answer was this errno.
    NoQueuePair(i32),
    /// TCP still knows a connection from the source port to the peer.
    PortBusy,
    /// A call into the kernel failed.
    Local {
        /// What was being done.
        step: &'static str,
        /// The errno.
        errno: i32,
    },
}

impl Cause {
    /// The true cause, if the NI has an `outage`: that, unless the peer was heard.
    pub fn during(self, outage: Option<Outage>) -> Self {
        match self {
            Self::Requested | Self::Refused(_) | Self::Objected(_) | Self::Violation(_) => self,
            _ => outage.map_or(self, Self::Outage),
        }
    }

    /// Whether this is part of normal operation, and so neither logged nor held against the peer.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::Requested | Self::Disconnected => true,
            Self::Objected(objection) => objection.is_negotiation(),
            _ => false,
        }
    }

    /// Whether LNet should hear that the peer is down, if this was the last way to it.
    pub fn condemns_peer(&self) -> bool {
        let remote = matches!(self.blame(), Blame::Remote | Blame::Timeout);
        remote && *self != Self::Restarted && !self.is_routine()
    }

    /// Whether the peer turned the request down in favour of its own.
    pub fn is_lost_race(&self) -> bool {
        matches!(
            self,
            Self::Refused(Refusal::Driver(Reject {
                reason: Reason::RACE,
                ..
            }))
        )
    }

    /// Whom LNet should blame for the connection's messages.
    pub fn blame(&self) -> Blame {
        match self {
            Self::Requested => Blame::Nobody,
            Self::Stalled(..) => Blame::Timeout,
            Self::Outage(_)
            | Self::NoQueuePair(_)
            | Self::PortBusy
            | Self::Local { .. }
            | Self::Objected(Objection::NoResources(_)) => Blame::Local,
            _ => Blame::Remote,
        }
    }

    /// The end of the messages that waited for a connection which never came.
    pub fn unconnected(&self) -> Failure {
        let (errno, health) = match *self {
            Self::NoAddress(_) | Self::NoRoute(_) | Self::Refused(Refusal::NoListener) => {
                (errno::EHOSTUNREACH, Health::NetworkTimeout)
            }
            Self::Unreachable(_) | Self::NoAnswer(_) | Self::Stalled(..) => {
                (errno::ETIMEDOUT, Health::NetworkTimeout)
            }
            Self::Refused(_) => (errno::ECONNREFUSED, Health::RemoteDropped),
            Self::Disconnected | Self::Restarted | Self::Completion { .. } => {
                (errno::ECONNABORTED, Health::RemoteDropped)
            }
            Self::Objected(Objection::NoResources(errno)) => (errno, Health::LocalDropped),
            Self::Objected(_) | Self::Violation(_) => (errno::ECONNABORTED, Health::RemoteError),
            Self::Requested => (errno::ECONNABORTED, Health::LocalError),
            Self::PortBusy => (errno::EADDRNOTAVAIL, Health::LocalDropped),
            Self::Outage(_) => (errno::ENETDOWN, Health::LocalDropped),
            Self::NoQueuePair(errno) | Self::Local { errno, .. } => (errno, Health::LocalDropped),
        };
        Failure::new(errno, health)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const PATH: &str = "check the peer and the fabric";

        match self {
            Self::Requested => write!(f, "an administrator asked for it"),
            Self::Disconnected => write!(f, "the peer disconnected; check the peer's log"),
            Self::Restarted => write!(f, "the peer has restarted; check the peer's log"),
            Self::Outage(outage) => write!(f, "this NI was out of service: {outage}"),
            Self::NoAddress(errno) => write!(
                f,
                "its address does not resolve (error {errno}); check the NID, the link and ARP"
            ),
            Self::NoRoute(errno) => write!(
                f,
                "no RDMA route leads to it (error {errno}); check the subnet manager"
            ),
            Self::Unreachable(status) => {
                write!(f, "the handshake broke off (status {status}); {PATH}")
            }
            Self::NoAnswer(waited) => {
                write!(
                    f,
                    "the handshake got no answer in {} s; check the peer, the fabric and ARP",
                    waited / 1000
                )
            }
            Self::Refused(refusal) => write!(f, "the peer refused: {refusal}"),
            Self::Objected(objection) => write!(f, "{objection}"),
            Self::Violation(violation) => {
                write!(f, "the peer sent {violation}; check the peer's driver")
            }
            Self::Stalled(wait, waited) => {
                write!(f, "a message waited {} s for {wait}; {PATH}", waited / 1000)
            }
            Self::Completion { request, status } => {
                write!(f, "a {request} failed with \"{status}\"; {PATH}")
            }
            Self::PortBusy => write!(f, "every source port that it tried is still in use; check use_privileged_port"),
            Self::NoQueuePair(errno) => write!(
                f,
                "the device refuses a queue pair even of depth {MIN_DEPTH} (error {errno}); \
                 check its limits and free memory"
            ),
            Self::Local { step, errno } => write!(f, "this node failed to {step} (error {errno}); check free memory and the device's log"),
        }
    }
}
