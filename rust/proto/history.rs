// SPDX-License-Identifier: GPL-2.0

//! What went wrong with a peer, and which failures should be logged.

use super::{cause::Cause, handshake::HandshakeError, Millis};
use core::{
    mem::{discriminant, Discriminant},
    net::Ipv4Addr,
};

/// A peer that keeps failing in one way is mentioned this often.
const REMINDER_TIME: Millis = 60_000;
/// A peer's connections that fail within this time are assumed to have the same cause, whatever
/// their errors.
const SIBLING_TIME: Millis = 5000;

/// How far a connection had got when it ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// This node was requesting the connection.
    Connecting,
    /// The peer was requesting the connection.
    Accepting,
    /// The connection was carrying messages.
    Open,
}

/// The end of a connection, or of an attempt at one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnEnd {
    /// Why it ended.
    pub cause: Cause,
    /// How far it had come.
    pub stage: Stage,
    /// When it ended.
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
    /// The last failure that was logged, unless a connection has opened since.
    told: Option<ConnEnd>,
}

impl History {
    /// Records a failure. Returns whether it should be logged.
    pub fn record(&mut self, end: ConnEnd) -> bool {
        self.last = Some(end);
        let news = !self.told.is_some_and(|told| end.repeats(&told));
        if news {
            self.told = Some(end);
        }
        news
    }

    /// Notes that a connection has opened, so that the next failure is logged whatever its cause.
    pub fn recovered(&mut self) {
        self.told = None;
    }

    /// The last failure.
    pub fn last(&self) -> Option<ConnEnd> {
        self.last
    }
}

/// The last refusal that a listener logged.
#[derive(Clone, Copy, Debug, Default)]
pub struct LastRefusal(Option<(Ipv4Addr, Discriminant<HandshakeError>, Millis)>);

impl LastRefusal {
    /// Records a refusal. Returns whether it should be logged.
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
