// SPDX-License-Identifier: GPL-2.0

//! The path MTU of RoCE connections. The requester chooses it alone, from its own interface.

use super::Millis;

/// The headers and checksum that the RDMA core allows for in a packet.
const OVERHEAD: u32 = 96;
/// The path MTU that fits an ordinary Ethernet frame.
pub const SAFE: u32 = 1024;
/// How long this node lets a peer connect first, after the peer has disconnected under load.
const DEFER_TIME: Millis = 200;
/// How long this node then waits for the peer's handshake to finish.
const HANDSHAKE_TIME: Millis = 1000;
/// How often to find out whether a path still drops large packets.
pub const RECHECK_TIME: Millis = 10_000;
/// How long a connection must have been unused before it closes in favour of a better one.
pub const IDLE_TIME: Millis = 5000;
/// How many large packets in a row must be lost, each sent just before a small packet that gets
/// through.
const ROUNDS: u8 = 8;
/// How long the reply to a small packet may take.
const REPLY_TIME: Millis = 1000;
/// The most packets that one step of a probe reads, however many the peer sends.
const REPLIES_AT_ONCE: usize = 64;

/// The greatest path MTU on an interface with this MTU.
pub fn of_interface(mtu: u32) -> u32 {
    let fits = |path: &u32| *path <= mtu.saturating_sub(OVERHEAD);
    [4096, 2048, 1024, 512]
        .into_iter()
        .find(fits)
        .unwrap_or(256)
}

/// The path MTU of a connection that this node requests.
#[derive(Clone, Copy, Debug)]
pub struct MtuChoice {
    /// The MTU to use in place of the route's.
    pub imposed: Option<u32>,
    /// The greatest MTU that may be used.
    pub limit: Option<u32>,
}

impl MtuChoice {
    /// The path MTU to use, given the MTU of the `route`.
    pub fn of(self, route: u32) -> u32 {
        (self.imposed.unwrap_or(route)).min(self.limit.unwrap_or(u32::MAX))
    }
}

/// Echo requests to a peer, and their replies. A size is that of the IP packet.
pub trait Echo {
    /// Sends an echo request. Returns `false` if it failed for a reason that says nothing about the
    /// path.
    fn request(&mut self, size: u16) -> bool;
    /// The size of the next packet that has arrived, or 0 if that packet is not an unfragmented
    /// reply.
    fn reply(&mut self) -> Option<u16>;
}

/// What a [`Probe`] has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finding {
    /// A large packet reached the peer and came back.
    Passed,
    /// No large packet came back, while all packets of the [`SAFE`] size did.
    Lost,
    /// A small packet did not come back either, or a packet could not be sent.
    Unknown,
}

/// Finds out whether a path takes the packets of a path MTU.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    large: u16,
    /// The small packets that have come back.
    rounds: u8,
    /// When the outstanding small packet was sent.
    sent: Option<Millis>,
}

fn packet_size(mtu: u32) -> u16 {
    mtu.saturating_add(OVERHEAD).try_into().unwrap_or(u16::MAX)
}

impl Probe {
    /// A probe for a path `mtu` above [`SAFE`].
    pub fn new(mtu: u32) -> Self {
        Self {
            large: packet_size(mtu),
            rounds: 0,
            sent: None,
        }
    }

    /// Takes the replies, and sends the next pair of requests if it is time for that.
    pub fn advance(&mut self, echo: &mut impl Echo, now: Millis) -> Option<Finding> {
        let small = packet_size(SAFE);
        for size in core::iter::from_fn(|| echo.reply()).take(REPLIES_AT_ONCE) {
            if size == self.large {
                return Some(Finding::Passed);
            }
            if size == small && self.sent.take().is_some() {
                self.rounds = self.rounds.saturating_add(1);
            }
        }
        match self.sent {
            Some(sent) => (now.saturating_sub(sent) >= REPLY_TIME).then_some(Finding::Unknown),
            None if self.rounds >= ROUNDS => Some(Finding::Lost),
            None => {
                self.sent = Some(now);
                (!(echo.request(self.large) && echo.request(small))).then_some(Finding::Unknown)
            }
        }
    }
}

/// What is known of the path to a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Path {
    /// There is no sign that the path loses large packets.
    #[default]
    Trusted,
    /// A connection has broken as it would if large packets were lost.
    Suspect,
    /// The path drops large packets.
    Drops,
}

/// What is to be done about an open connection's path MTU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    /// Probe now whether the path carries the connection's MTU.
    Verify,
    /// Probe whether the path carries this greater MTU, every [`RECHECK_TIME`].
    Recheck(u32),
    /// A connection with a greater MTU is open, so close this connection once it has been unused
    /// for [`IDLE_TIME`].
    Retire,
}

/// The wait for a peer that may want to connect with a smaller path MTU.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deferral {
    until: Millis,
}

impl Deferral {
    /// Notes that the peer has closed a connection under load. The C driver does that when its MTU
    /// is lowered, and this node learns the new MTU only from the peer's own request.
    pub fn defer(&mut self, now: Millis) {
        self.until = now.saturating_add(DEFER_TIME);
    }

    /// Notes a request from the peer. Returns whether this node should give up its own attempts in
    /// favour of that request.
    pub fn requested(&mut self, now: Millis) -> bool {
        let awaited = self.pause(now) > 0;
        if awaited {
            self.until = now.saturating_add(HANDSHAKE_TIME);
        }
        awaited
    }

    /// Notes that a connection has opened, which ends the wait. Returns whether this node was still
    /// waiting, and so should give up its own attempts.
    pub fn opened(&mut self, now: Millis) -> bool {
        core::mem::take(&mut self.until) > now
    }

    /// How much longer this node's attempts should wait for the peer's request.
    pub fn pause(&self, now: Millis) -> Millis {
        self.until.saturating_sub(now)
    }
}
