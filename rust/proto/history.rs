// SPDX-License-Identifier: GPL-2.0

//! What went wrong with a peer, and which of it is worth a line in the log.

use super::{cause::Cause, handshake::HandshakeError, Millis};
use core::{
    mem::{discriminant, Discriminant},
    net::Ipv4Addr,
};

/// A peer that keeps failing in one way is mentioned this often.
const REMINDER_TIME: Millis = 60_000;
/// A peer's connections that break within this time have one cause, however it shows.
const SIBLING_TIME: Millis = 5000;

/// How far a connection had come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// This node was asking for it.
    Connecting,
    /// The peer was.
    Accepting,
    /// It carried messages.
    Open,
}

/// The end of a connection, or of an attempt at one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnEnd {
    /// Why it ended.
    pub cause: Cause,
    /// How far it had come.
    pub stage: Stage,
    /// When.
    pub time: Millis,
}

impl ConnEnd {
    fn repeats(&self, earlier: &Self) -> bool {
        let alike = match (self.cause, earlier.cause) {
            (Cause::Stalled(..), Cause::Stalled(..)) | (Cause::NoAnswer(_), Cause::NoAnswer(_)) => {
                true
            }
            (one, other) => one == other,
        };
        let age = self.time.saturating_sub(earlier.time);
        let sibling = self.stage == Stage::Open && age < SIBLING_TIME;
        self.stage == earlier.stage && (sibling || (alike && age < REMINDER_TIME))
    }
}

/// How the connections of one peer have failed.
#[derive(Clone, Copy, Debug, Default)]
pub struct History {
    last: Option<ConnEnd>,
    /// The last that was news, unless a connection has opened since.
    told: Option<ConnEnd>,
}

impl History {
    /// Notes a failure, and says whether it is news.
    pub fn record(&mut self, end: ConnEnd) -> bool {
        self.last = Some(end);
        let news = !self.told.is_some_and(|told| end.repeats(&told));
        if news {
            self.told = Some(end);
        }
        news
    }

    /// Notes that a connection has opened, after which any failure is news.
    pub fn recovered(&mut self) {
        self.told = None;
    }

    /// The last failure.
    pub fn last(&self) -> Option<ConnEnd> {
        self.last
    }
}

/// The last request that a listener refused, and told of.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastRefusal(Option<(Ipv4Addr, Discriminant<HandshakeError>, Millis)>);

impl LastRefusal {
    /// Notes a refusal, and says whether it is news.
    pub fn record(&mut self, from: Ipv4Addr, error: &HandshakeError, now: Millis) -> bool {
        let kind = discriminant(error);
        let repeats = self.0.is_some_and(|(address, other, time)| {
            (address, other) == (from, kind) && now.saturating_sub(time) < REMINDER_TIME
        });
        let news = !repeats && !error.is_negotiation();
        if news {
            self.0 = Some((from, kind, now));
        }
        news
    }
}
