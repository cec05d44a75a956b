// SPDX-License-Identifier: GPL-2.0

//! Why a connection ended, in words and in LNet's terms.

use super::{
    failure::{errno, Blame, Failure, Health},
    handshake::{HandshakeError, Refusal},
    link::{Violation, Wait},
    outage::Outage,
    sizing::MIN_DEPTH,
    wire::{Reason, Reject, VERSION},
    Millis,
};
use core::fmt;

/// Why a connection, or an attempt at one, ended. The first cause is the one that counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// An administrator closed the connection, or deleted its net.
    Requested,
    /// The peer closed the connection.
    Disconnected,
    /// The peer has connected with a new incarnation.
    Restarted,
    /// The connection's NI is out of service.
    Outage(Outage),
    /// On RoCE, the connection's source GID has been deleted, so it cannot send any packet.
    LostGid,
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
    Handshake(HandshakeError),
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
        /// The failure is local: the peer had no part in it.
        local: bool,
    },
    /// The device reported the failure of a queue.
    Event {
        /// The event, in the RDMA core's words.
        name: &'static str,
        /// The failure is local: the peer had no part in it.
        local: bool,
    },
    /// The interface's MTU has been lowered.
    Mtu {
        /// The connection's path MTU.
        path: u32,
        /// The greatest path MTU that fits now.
        limit: u32,
    },
    /// The path has begun or ceased to drop large packets, so the connection has the wrong path
    /// MTU.
    BlackHole,
    /// The driver has met an impossible state.
    Broken,
    /// The device refused even the smallest queue pair, with this errno.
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
    /// The cause for a kernel call that failed with `errno`. `step` says what the call was for.
    pub fn local(step: &'static str, errno: i32) -> Self {
        match errno {
            errno::ENOTRECOVERABLE => Self::Broken,
            _ => Self::Local { step, errno },
        }
    }

    /// The cause for a failed `rdma_connect`. On iWARP (`tcp`), `errno` may be the result of TCP's
    /// connect.
    pub fn of_connect(errno: i32, tcp: bool) -> Self {
        match errno {
            errno::EADDRNOTAVAIL | errno::EADDRINUSE if tcp => Self::PortBusy,
            errno::ECONNREFUSED if tcp => Self::Refused(Refusal::NoListener),
            errno::ETIMEDOUT | errno::EHOSTUNREACH if tcp => Self::Unreachable(errno),
            _ => Self::local("send a connection request", errno),
        }
    }

    /// Replaces the cause with the NI's `outage`, if it has one. Causes that an outage cannot
    /// explain, such as a message from the peer, are kept.
    pub fn during(self, outage: Option<Outage>) -> Self {
        match self {
            Self::Requested
            | Self::Disconnected
            | Self::Restarted
            | Self::Refused(_)
            | Self::Handshake(_)
            | Self::Violation(_)
            | Self::Broken => self,
            _ => outage.map_or(self, Self::Outage),
        }
    }

    /// Turns the cause into a local one if the connection manager failed because this node ran out
    /// of memory.
    pub fn or_shortage(self) -> Self {
        match self {
            Self::NoAddress(errno) | Self::NoRoute(errno) | Self::Unreachable(errno)
                if [errno::ENOMEM, errno::ENOBUFS].contains(&errno) =>
            {
                let step = "find the way to the peer";
                Self::Local { step, errno }
            }
            _ => self,
        }
    }

    /// Turns a fatal reject that names no NI into its likely cause, if the request came from a port
    /// that is not `privileged`.
    pub fn or_unprivileged(self, privileged: bool) -> Self {
        match self {
            Self::Refused(Refusal::Driver(Reject {
                version: VERSION,
                reason: Reason::FATAL,
                incarnation: 0,
                ..
            })) if !privileged => Self::Refused(Refusal::Unprivileged),
            _ => self,
        }
    }

    /// Whether packets that are too large for the path would end a connection in this way.
    pub fn may_be_black_hole(&self) -> bool {
        matches!(
            self,
            Self::Disconnected | Self::Completion { local: false, .. }
        ) || self.blame() == Blame::Timeout
    }

    /// Whether an open connection that ends with this cause may be unable to tell its peer. The
    /// peer would then go on sending on the connection.
    pub fn is_silent(&self) -> bool {
        matches!(self, Self::Outage(_) | Self::LostGid)
    }

    /// Whether this is part of normal operation, and so neither logged nor held against the peer.
    pub fn is_routine(&self) -> bool {
        match self {
            Self::Requested | Self::Disconnected | Self::BlackHole => true,
            Self::Handshake(error) => error.is_negotiation(),
            _ => false,
        }
    }

    /// Whether LNet should be told that the peer is down, if this was the peer's last connection.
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
            Self::Stalled(wait, _) if *wait != Wait::Resources => Blame::Timeout,
            Self::Stalled(..)
            | Self::Completion { local: true, .. }
            | Self::Event { local: true, .. }
            | Self::Mtu { .. }
            | Self::Broken
            | Self::Outage(_)
            | Self::LostGid
            | Self::NoQueuePair(_)
            | Self::PortBusy
            | Self::Local { .. }
            | Self::Handshake(HandshakeError::NoResources(_)) => Blame::Local,
            _ => Blame::Remote,
        }
    }

    /// The failure of the messages that waited for a connection that never opened.
    ///
    /// None of them has been sent, so LNet may send them another way. Where either end may be at
    /// fault, the health status is the one that the C driver uses, because LNet has no status that
    /// blames both ends and also resends.
    pub fn unconnected(&self) -> Failure {
        let (errno, health) = match *self {
            Self::NoAddress(_) | Self::NoRoute(_) => (errno::EHOSTUNREACH, Health::NetworkTimeout),
            Self::Refused(Refusal::NoListener) => (errno::EHOSTUNREACH, Health::RemoteDropped),
            Self::Unreachable(_) | Self::NoAnswer(_) | Self::Stalled(..) => {
                (errno::ETIMEDOUT, Health::LocalDropped)
            }
            Self::Refused(_) => (errno::ECONNREFUSED, Health::RemoteDropped),
            Self::Completion { local: true, .. }
            | Self::Event { local: true, .. }
            | Self::Mtu { .. }
            | Self::Broken => (errno::ECONNABORTED, Health::LocalDropped),
            Self::Disconnected
            | Self::Restarted
            | Self::BlackHole
            | Self::Completion { .. }
            | Self::Event { .. } => (errno::ECONNABORTED, Health::RemoteDropped),
            Self::Handshake(HandshakeError::NoResources(errno)) => (errno, Health::LocalDropped),
            Self::Handshake(_) | Self::Violation(_) => (errno::ECONNABORTED, Health::RemoteDropped),
            Self::Requested => (errno::ECONNABORTED, Health::LocalError),
            Self::PortBusy => (errno::EADDRNOTAVAIL, Health::LocalDropped),
            Self::Outage(_) | Self::LostGid => (errno::ENETDOWN, Health::LocalDropped),
            Self::NoQueuePair(errno) | Self::Local { errno, .. } => (errno, Health::LocalDropped),
        };
        Failure::new(errno, health)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let advice = |local| {
            if local {
                "check free memory and the device's log"
            } else {
                "check the peer and the fabric"
            }
        };

        match self {
            Self::Requested => write!(f, "an administrator asked for it"),
            Self::Disconnected => write!(f, "the peer disconnected; check the peer's log"),
            Self::Restarted => write!(f, "the peer has restarted; check the peer's log"),
            Self::Outage(outage) => write!(f, "this NI was out of service: {outage}"),
            Self::LostGid => write!(f, "its GID was removed; check for a change of the address, the VLAN or the bond's active leg"),
            Self::NoAddress(errno) => write!(
                f,
                "its address does not resolve (error {errno}); check the NID, the link and ARP"
            ),
            Self::NoRoute(errno) => write!(
                f,
                "no RDMA route leads to it (error {errno}); check the subnet manager"
            ),
            Self::Unreachable(status) => {
                write!(f, "the handshake broke off (status {status}); {}", advice(false))
            }
            Self::NoAnswer(waited) => {
                write!(
                    f,
                    "the handshake got no answer in {} s; check the peer, the fabric and ARP",
                    waited / 1000
                )
            }
            Self::Refused(refusal) => write!(f, "the peer refused: {refusal}"),
            Self::Handshake(error) => write!(f, "{error}"),
            Self::Violation(violation) => {
                write!(f, "the peer sent {violation}; check the peer's driver")
            }
            Self::Stalled(wait, waited) => {
                let advice = advice(*wait == Wait::Resources);
                write!(f, "a message waited {} s for {wait}; {advice}", waited / 1000)
            }
            Self::Completion { request, status, local } => {
                write!(f, "a {request} failed with \"{status}\"; {}", advice(*local))
            }
            Self::Event { name, local } => {
                write!(f, "the device reported \"{name}\"; {}", advice(*local))
            }
            Self::Mtu { path, limit } => write!(
                f,
                "its path MTU is {path}, and the interface now takes {limit}; check the MTU in `ip link`"
            ),
            Self::BlackHole => write!(f, "the path MTU to the peer has changed"),
            Self::Broken => write!(f, "one of the driver's invariants was broken; report this bug"),
            Self::PortBusy => write!(f, "every source port that it tried is still in use; check use_privileged_port"),
            Self::NoQueuePair(errno) => write!(
                f,
                "the device refuses a queue pair even of depth {MIN_DEPTH} (error {errno}); \
                 check its limits and free memory"
            ),
            Self::Local { step, errno } => {
                let advice = match *errno {
                    errno::EXDEV => "check source routing",
                    errno::EADDRINUSE => "check use_privileged_port",
                    errno::EADDRNOTAVAIL | errno::ENODEV => "check `ip address` and `rdma link`",
                    _ => advice(true),
                };
                write!(f, "this node failed to {step} (error {errno}); {advice}")
            }
        }
    }
}
