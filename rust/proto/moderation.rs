// SPDX-License-Identifier: GPL-2.0

//! When traffic in the other direction can be expected to do a job, so that it needs no event or
//! message of its own.
//!
//! Only a connection on which requests and answers alternate quickly qualifies. Any other gets its
//! completions and its credits at once.

use super::Millis;

/// How long after the last receive the traffic is taken to go on. It exceeds a tick at 250 Hz.
pub const WINDOW: Millis = 5;
/// How often traffic must have changed direction, at first and at most.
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
    /// The receives since it began that followed a send, and how many it takes.
    turns: u32,
    needed: u32,
    sent_last: bool,
    /// The messages that the peer has not answered, and those that this end has not.
    lead: u16,
    lag: u16,
    /// Where the last messages went, and how many did.
    portal: Option<u32>,
    repeats: u8,
    /// Completions were held until the traffic ended. A send before this time had waited for one.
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

    /// Whether the connection qualifies.
    pub fn is_steady(&self) -> bool {
        self.turns >= self.needed
    }

    /// Notes the time, and whether a completion is being `held`.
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

    /// Notes where a message goes, and says whether its like have been the rule. A server's bulk
    /// data is not, and its reply waits for that to complete.
    pub fn repeats(&mut self, portal: Option<u32>) -> bool {
        let same = core::mem::replace(&mut self.portal, portal) == portal;
        self.repeats = if same { self.repeats } else { 0 }.saturating_add(1);
        self.repeats > REPEATS
    }

    /// Whether a receive is expected for each of so many `sends`, to find its completion.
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
