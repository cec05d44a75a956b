// SPDX-License-Identifier: GPL-2.0

//! How the peer is told that a connection has closed, and when the CM id may be destroyed.

use super::{cause::Cause, outage::SETTLE_TIME, phase::Phase, Millis};

/// The most DREQs that may be retransmitting at once. While 128 packets of the connection manager
/// await an answer, the kernel holds back all others, and a DREQ to a dead peer waits for over a
/// minute.
pub const MAX_REPEATED: u32 = 64;
/// Longer than the connection manager goes on retransmitting a DREQ.
const REPEAT_TIME: Millis = 180_000;

/// Whether a connection's packets can leave. Only on RoCE does this depend on the interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// Packets can leave.
    Open,
    /// The interface has no link. The peer would not get the packets, and rxe's connection manager
    /// permanently stops receiving if IP refuses one of them.
    NoLink,
    /// The address is gone. Its GID is removed a little later, and nothing is sent after that.
    NoAddress,
}

/// A connection that has closed.
#[derive(Clone, Copy, Debug)]
pub struct Closed {
    /// Why the connection closed.
    pub cause: Cause,
    /// The phase that the connection left.
    pub from: Phase,
    /// The connection runs over TCP.
    pub iwarp: bool,
}

/// What a closed connection's CM id has seen so far.
#[derive(Clone, Copy, Debug)]
pub struct Seen {
    /// The handshake's last packet has arrived.
    pub established: bool,
    /// The peer has disconnected or rejected, or this node's own disconnect has finished.
    pub ended: bool,
    /// The driver has asked for a disconnect.
    pub disconnecting: bool,
    /// The state of the connection's interface.
    pub path: Path,
    /// The time since the connection closed, or since the driver asked for the disconnect.
    pub waited: Millis,
}

/// What to do with the CM id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Send a disconnect, which is repeated until it is answered.
    Disconnect,
    /// Look again later.
    Wait,
    /// Destroy the id. The kernel then sends what is still due, without retransmitting it: a
    /// disconnect, the answer to the peer's disconnect, or a reject.
    Destroy,
}

impl Closed {
    /// Whether to disconnect as the queue pair stops. A C peer that has disconnected cannot free
    /// its end until it gets the answer.
    pub fn disconnects_at_once(&self, path: Path) -> bool {
        self.iwarp || (self.cause == Cause::Disconnected && path == Path::Open)
    }

    /// Whether to send a retransmitted DREQ as the queue pair stops, ahead of the next connection
    /// request. The C driver closes a new connection if the old connection's DREQ arrives during
    /// the handshake.
    pub fn disconnects_early(&self, path: Path, established: bool) -> bool {
        let can_tell = self.cause != Cause::Disconnected && !self.cause.is_silent();
        can_tell && self.from == Phase::Open && established && !self.iwarp && path == Path::Open
    }

    /// What to do once the queue pair is destroyed.
    pub fn next(&self, seen: &Seen) -> Step {
        let soon = seen.waited < SETTLE_TIME;
        let wait_if = |waits| if waits { Step::Wait } else { Step::Destroy };
        // Attempts can be made while there is no link, so their ids must not wait and pile up.
        // Connections cannot open without a link, so theirs may wait.
        if self.iwarp || !matches!(self.from, Phase::Open | Phase::Accepting) {
            return Step::Destroy;
        }
        match seen.path {
            Path::NoLink => wait_if(!seen.disconnecting),
            Path::NoAddress => wait_if(!seen.disconnecting && soon),
            Path::Open if seen.ended => Step::Destroy,
            Path::Open if seen.disconnecting => wait_if(seen.waited < REPEAT_TIME),
            Path::Open if seen.established => Step::Disconnect,
            // Until the handshake's last packet has arrived, destroying the id would send a reject.
            // The C driver never frees an open connection that gets a reject, and then cannot
            // delete its net.
            Path::Open => wait_if(self.cause == Cause::Requested && soon),
        }
    }
}
