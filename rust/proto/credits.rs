// SPDX-License-Identifier: GPL-2.0

//! Flow control on one connection.
//!
//! With a queue depth of Q, each end posts 2Q + 2 receives: Q for the messages on which the peer
//! spends send credits, Q for the answers to its own requests, and two for NOOPs.

/// The credits of both ends of a connection, as this end sees them.
#[derive(Clone, Copy, Debug)]
pub struct Credits {
    depth: u16,
    /// When this many credits are owed, a NOOP is sent just to return them.
    mark: u16,
    /// How many credited messages this end may send.
    send: u16,
    /// Receives that are free to take the answer to a new request.
    reserved: u16,
    /// Credits that the peer has, or that are in messages on their way to or from it.
    granted: u16,
    /// Credits whose receives are posted again, but which the peer has not been given.
    owed: u16,
}

impl Credits {
    /// The credits of a new connection. `mark` comes from [`return_mark`].
    pub fn new(depth: u16, mark: u16) -> Self {
        Self {
            depth,
            mark,
            send: depth,
            reserved: depth,
            granted: depth,
            owed: 0,
        }
    }

    /// The figures by name, for an administrator.
    pub fn gauges(&self) -> [(&'static str, u16); 5] {
        [
            ("depth", self.depth),
            ("send_credits", self.send),
            ("reserved_credits", self.reserved),
            ("peer_credits", self.granted),
            ("owed_credits", self.owed),
        ]
    }

    /// Whether a credited message may go out; a `request` also needs room for its answer.
    pub fn can_send(&self, request: bool) -> bool {
        self.send > 0 && (self.reserved > 0 || !request)
    }

    /// Whether there are credits for this number of `messages` that need no answer.
    pub fn can_send_all(&self, messages: usize) -> bool {
        usize::from(self.send) >= messages
    }

    /// Whether a request of this end's has yet to be answered.
    pub fn awaits_answer(&self) -> bool {
        self.reserved < self.depth
    }

    /// Whether the peer can send no credited message.
    pub fn is_peer_blocked(&self) -> bool {
        self.granted == 0
    }

    /// Spends the credits for one message, after [`Credits::can_send`] has allowed it.
    pub fn spend(&mut self, request: bool) {
        self.send = self.send.saturating_sub(1);
        self.reserved = self.reserved.saturating_sub(request.into());
    }

    /// Takes back credits that the peer returned, or returns [`None`] if the peer did not have that
    /// many.
    pub fn refund(&mut self, credits: u8) -> Option<()> {
        let send = self.send.checked_add(credits.into())?;
        (send <= self.depth).then(|| self.send = send)
    }

    /// Notes that the receive of an answer is posted again.
    pub fn answer_consumed(&mut self) {
        self.reserved = self.reserved.saturating_add(1);
    }

    /// Notes a credited message from the peer, or returns [`None`] if the peer had no credit.
    pub fn charge(&mut self) -> Option<()> {
        self.granted = self.granted.checked_sub(1)?;
        Some(())
    }

    /// Notes that the receive of a credited message is posted again, so its credit is owed to the
    /// peer.
    pub fn owe(&mut self) {
        self.owed = self.owed.saturating_add(1);
    }

    fn returnable(&self, room: u16) -> u16 {
        self.owed.min(room.saturating_sub(self.granted))
    }

    /// The credits for an outgoing message to carry.
    ///
    /// `room` is how many more of the peer's requests this end can take. The peer never has more
    /// credits than that.
    pub fn grant(&mut self, room: u16) -> u8 {
        let credits = u8::try_from(self.returnable(room)).unwrap_or(u8::MAX);
        self.owed = self.owed.saturating_sub(credits.into());
        self.granted = self.granted.saturating_add(credits.into());
        credits
    }

    /// Whether credits should go back in a NOOP if nothing else carries them.
    ///
    /// A NOOP is wanted once `mark` credits can be returned. A single credit is enough if the peer
    /// has none, and LNet holds so many messages (`held`) that the mark cannot be reached.
    pub fn wants_noop(&self, room: u16, held: u16) -> bool {
        let starved = self.granted == 0 && self.depth.saturating_sub(held) < self.mark;
        self.returnable(room) >= if starved { 1 } else { self.mark }
    }
}

/// Scales an NI's `peer_credits_hiw` to a connection of `depth`.
///
/// The result is at least half the depth. At most two NOOPs with credits can therefore wait at the
/// peer, which has two receives for NOOPs.
pub fn return_mark(depth: u16, peer_credits: u16, hiw: u16) -> u16 {
    let scaled = u32::from(depth)
        .saturating_mul(hiw.into())
        .checked_div(peer_credits.into())
        .and_then(|scaled| u16::try_from(scaled).ok());
    scaled
        .unwrap_or(depth)
        .min(depth.saturating_sub(1))
        .max(depth.div_ceil(2))
}
