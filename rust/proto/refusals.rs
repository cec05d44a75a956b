// SPDX-License-Identifier: GPL-2.0

//! The log texts for a handshake that either end turned down.

use super::{
    handshake::{HandshakeError, Refusal},
    sizing::MIN_DEPTH,
    wire::{ConnParams, Reason, MESSAGE_SIZE, VERSION},
};
use core::fmt;

const DRIVER: &str = "check the peer's driver";
const PEER_LOG: &str = "check the peer's log";

impl fmt::Display for HandshakeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(what) => write!(f, "it sent {what}; {DRIVER}"),
            Self::WrongKind => write!(
                f,
                "it sent a message that is no part of a handshake; {DRIVER}"
            ),
            Self::Unprivileged(port) => write!(
                f,
                "it came from the unprivileged port {port}; \
                 check use_privileged_port on the peer, or set require_privileged_port=0 here"
            ),
            Self::WrongAddress(nid) => write!(
                f,
                "it claims the NID {nid}, which has another address; \
                 check the peer, or set require_nid_address=0 here if NAT is in use"
            ),
            Self::WrongReceiver(nid) => write!(
                f,
                "it is meant for {nid}, which is not on this interface; \
                 check the net numbers, and ARP and routing if interfaces share a subnet"
            ),
            Self::WrongSender(nid) => write!(
                f,
                "it came from the unexpected NID {nid}; check the net numbers"
            ),
            Self::Stale => write!(f, "it is meant for an earlier start of this NI; try again"),
            Self::Depth { asked, limit } => {
                write!(f, "its queue depth is {asked}, not {MIN_DEPTH} to {limit}; check peer_credits on both nodes")
            }
            Self::Fragments(count) => {
                write!(f, "its fragment limit of {count} is out of range; {DRIVER}")
            }
            Self::MessageSize(size) => {
                write!(
                    f,
                    "its messages take {size} bytes, above {MESSAGE_SIZE}; {DRIVER}"
                )
            }
            Self::Connections(limit) => write!(
                f,
                "that address has {limit} connections already; \
                 check the peer, and max_conns_per_host"
            ),
            Self::Handshakes(limit) => write!(
                f,
                "{limit} handshakes are unfinished; check the fabric, and max_handshakes"
            ),
            Self::Mtu { path, limit } => write!(
                f,
                "its path MTU is {path} and only {limit} fits, so this node connects \
                 instead; check the MTU of both nodes and the switches"
            ),
            Self::NoResources(errno) => {
                write!(
                    f,
                    "this node is out of resources (error {errno}); check free memory"
                )
            }
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reject = match self {
            Self::NoListener => {
                return f.write_str(
                    "nothing listens there; check that its net is up and `service` is the same",
                )
            }
            Self::StaleQueuePair => {
                return f.write_str("it still knows an old connection; try again")
            }
            Self::Unprivileged => {
                return f.write_str(
                    "it may require a privileged port; \
                     check use_privileged_port here, or set require_privileged_port=0 on the peer",
                )
            }
            Self::Unclaimed => {
                return f.write_str(
                    "no NI answers on that address; check that the NID is one of the peer's",
                )
            }
            Self::Other(status) => {
                return write!(f, "its transport gave status {status}; {PEER_LOG}")
            }
            Self::Driver(reject) => reject,
        };
        let ConnParams {
            depth, fragments, ..
        } = reject.params;
        match reject.reason {
            _ if reject.version != VERSION => {
                write!(
                    f,
                    "it speaks only protocol version {:#x}; {DRIVER}",
                    reject.version
                )
            }
            Reason::RACE => write!(
                f,
                "it kept asking for another try, or for its own attempt; {PEER_LOG}"
            ),
            Reason::NO_RESOURCES => write!(f, "it is out of resources; {PEER_LOG}"),
            // A reject includes an incarnation only if the request has reached an NI.
            Reason::FATAL if reject.incarnation == 0 => f.write_str(
                "it found the request invalid; check the NID's net number and the peer's log",
            ),
            Reason::FATAL => f.write_str(
                "it found the request invalid, though it has that net; \
                 check the peer's log, and its require_nid_address if NAT is in use",
            ),
            Reason::INCOMPATIBLE => {
                write!(f, "it found the protocol version incompatible; {DRIVER}")
            }
            Reason::STALE => write!(f, "it remembers an earlier start of this NI; {PEER_LOG}"),
            Reason::FRAGMENTS => write!(f, "it wants a limit of {fragments} fragments; {DRIVER}"),
            Reason::DEPTH => write!(
                f,
                "it wants a queue depth of {depth}; check peer_credits on both nodes"
            ),
            Reason::SERVICE => f.write_str("it does not serve that port; check `service`"),
            Reason::EARLY => write!(f, "its NI is still starting; {PEER_LOG}"),
            Reason(other) => write!(f, "it gave the unknown reason {other}; {DRIVER}"),
        }
    }
}
