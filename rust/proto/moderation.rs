// SPDX-License-Identifier: GPL-2.0

//! Predicts traffic in the other direction. A send completion that can be polled with the next
//! receive needs no event, and credits that the next send can carry need no NOOP.
//!
//! This applies only to a connection on which requests and answers alternate quickly. Any other
//! connection handles its completions and returns its credits at once.

use super::Millis;

/// How long after the last receive the traffic is assumed to continue. This exceeds a timer tick at
/// 250 Hz.
pub const WINDOW: Millis = 5;
/// The lowest and highest threshold for how often traffic must have changed direction. A connection
/// starts with the lowest.
const MIN_TURNS: u32 = 16;
const MAX_TURNS: u32 = 1 << 16;
/// How many messages in a row must have gone to one portal.
const REPEATS: u8 = 8;

/// What one connection's recent traffic was like.
#[derive(Clone, Copy, Debug)]
pub struct Moderation {
    depth: u16,
    /// When the traffic counts as ended.
    until: Millis,
    /// How many receives have followed a send since the traffic began, and how many are needed for
    /// the connection to count as steady.
    turns: u32,
    needed: u32,
    sent_last: bool,
    /// How many messages the peer has not answered, and how many this end has not answered.
    lead: u16,
    lag: u16,
    /// The portal of the latest message, and how many messages in a row went to it.
    portal: Option<u32>,
    repeats: u8,
    /// Set when the traffic ended while a completion was held. A send before this time has probably
    /// waited for that completion.
    suspect_until: Millis,
}

impl Moderation {
    /// For a connection of `depth`.
    pub fn new(depth: u16) -> Self {
        Self {
            depth,
            until: 0,
            turns: 0,
            needed: MIN_TURNS,
            sent_last: false,
            lead: 0,
            lag: 0,
            portal: None,
            repeats: 0,
            suspect_until: 0,
        }
    }

    fn one_more(&self, count: u16) -> u16 {
        count.saturating_add(1).min(self.depth.saturating_mul(4))
    }

    /// Whether requests and answers have alternated for long enough to predict more.
    pub fn is_steady(&self) -> bool {
        self.turns >= self.needed
    }

    /// Starts afresh if the traffic has ended by `now`. `held` says that a completion is being
    /// held.
    pub fn expire(&mut self, now: Millis, held: bool) {
        if now < self.until {
            return;
        }
        *self = Self {
            needed: match self.turns {
                MAX_TURNS.. => (self.needed / 2).max(MIN_TURNS),
                _ => self.needed,
            },
            suspect_until: match held && self.is_steady() {
                true => now.saturating_add(WINDOW),
                false => self.suspect_until,
            },
            ..Self::new(self.depth)
        };
    }

    /// Notes a message of the peer's that neither asks nor answers, but shows that the traffic goes on.
    pub fn continued(&mut self, now: Millis) {
        self.expire(now, false);
        (self.until, self.suspect_until) = (now.saturating_add(WINDOW), 0);
    }

    /// Notes a request or an answer of the peer's.
    pub fn received(&mut self, now: Millis) {
        self.continued(now);
        let turned = core::mem::take(&mut self.sent_last);
        self.turns = self.turns.saturating_add(turned.into());
        (self.lead, self.lag) = (self.lead.saturating_sub(1), self.one_more(self.lag));
    }

    /// Notes a request or an answer to the peer.
    pub fn sent(&mut self, now: Millis) {
        if now < core::mem::take(&mut self.suspect_until) {
            self.needed = self.needed.saturating_mul(16).min(MAX_TURNS);
        }
        self.sent_last = true;
        (self.lead, self.lag) = (self.one_more(self.lead), self.lag.saturating_sub(1));
    }

    /// Notes the portal of a message. Returns whether the recent messages all went to that portal.
    /// That is not so for a server's bulk data, whose completion the server's reply waits for.
    pub fn repeats(&mut self, portal: Option<u32>) -> bool {
        let same = core::mem::replace(&mut self.portal, portal) == portal;
        self.repeats = if same { self.repeats } else { 0 }.saturating_add(1);
        self.repeats > REPEATS
    }

    /// Whether a receive is expected for each of this number of `sends`, so that their completions
    /// can be polled then.
    pub fn expects_receives(&self, sends: u16) -> bool {
        self.is_steady() && (sends..=self.depth).contains(&self.lead)
    }

    /// Whether a send is expected that can carry credits.
    pub fn expects_send(&self) -> bool {
        self.is_steady() && (1..=self.depth).contains(&self.lag)
    }

    /// When [`Moderation::expire`] must be called, if anything may be waiting for traffic.
    pub fn deadline(&self) -> Option<Millis> {
        self.is_steady().then_some(self.until)
    }
}
