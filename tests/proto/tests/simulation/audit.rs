// SPDX-License-Identifier: GPL-2.0

//! The protocol's credit rules, checked from one end's messages alone.

use crate::seen::{Seen, State};
use proto::wire::{Body, CompletionMsg, Cookie};

#[derive(Default)]
pub struct Audit {
    depth: u16,
    mark: u16,
    /// Credits that this end has spent and not got back.
    pub spent: u16,
    /// Credits that the peer has spent and not been given back.
    pub taken: u16,
    /// This end's requests that have no answer.
    unanswered: u16,
    /// The cookies of its SINK_REQs that have no answer. Those use the receives of their SHORT_GETs.
    sink_reqs: Vec<Cookie>,
    /// It has received a SINK_REQ.
    sinks_wanted: bool,
    noops: u8,
    pub keepalive_due: bool,
}

impl Audit {
    pub fn new(depth: u16, mark: u16) -> Self {
        Self {
            depth,
            mark,
            ..Self::default()
        }
    }

    pub fn sent<S>(&mut self, body: &Body<S>, credits: u8, seen: &mut Seen) {
        let credits = u16::from(credits);
        match body {
            Body::Noop => self.noop_sent(credits, seen),
            Body::Immediate(_) | Body::ImmediateFirst(_) | Body::ImmediateNext { .. } => {
                self.spent += 1
            }
            Body::SinkReq { source, .. } => self.sink_reqs.push(*source),
            Body::ShortGet(..) if self.sinks_wanted => panic!("a SHORT_GET after a SINK_REQ"),
            Body::PutReq(..) | Body::GetReq(..) | Body::ShortGet(..) => {
                self.spent += 1;
                self.unanswered += 1;
            }
            _ => {}
        }
        assert!(self.spent <= self.depth, "sent without a credit");
        assert!(self.unanswered <= self.depth, "no receive for the answer");
        assert!(credits <= self.taken, "returned credits that were not owed");
        self.taken -= credits;
        self.keepalive_due = false;
        seen.note_if(self.spent == self.depth, State::OutOfCredits);
        seen.note_if(self.unanswered == self.depth, State::OutOfAnswerReceives);
    }

    /// Each NOOP is paid for by a keepalive or by credits, so they cannot stream.
    fn noop_sent(&mut self, credits: u16, seen: &mut Seen) {
        if self.keepalive_due {
            seen.note(State::Keepalive);
        } else if credits >= self.mark {
            seen.note(State::NoopAtMark);
        } else {
            assert!(credits > 0, "an empty NOOP");
            assert_eq!(self.taken, self.depth, "a NOOP that the peer did not need");
            seen.note(State::NoopBelowMark);
        }
        self.noops += 1;
        assert!(self.noops <= 2, "more than two NOOPs in flight");
        seen.note_if(self.noops == 2, State::TwoNoopsInFlight);
    }

    /// Notes that a SHORT_GET will have no GET_DONE, as this end has no sink for it.
    pub fn sink_refused(&mut self) {
        self.unanswered -= 1;
    }

    pub fn noop_completed(&mut self) {
        self.noops -= 1;
    }

    pub fn received<S>(&mut self, body: &Body<S>, credits: u8) {
        self.spent -= u16::from(credits);
        match body {
            Body::Immediate(_)
            | Body::ImmediateFirst(_)
            | Body::ImmediateNext { .. }
            | Body::PutReq(..)
            | Body::GetReq(..)
            | Body::ShortGet(..) => self.taken += 1,
            Body::PutAck { source: cookie, .. } | Body::PutNak(CompletionMsg { cookie, .. })
                if self.sink_reqs.contains(cookie) =>
            {
                self.sink_reqs.retain(|other| other != cookie)
            }
            Body::PutAck { .. } | Body::PutNak(_) | Body::GetDone(_) | Body::GetData(..) => {
                self.unanswered -= 1
            }
            Body::SinkReq { .. } => self.sinks_wanted = true,
            _ => {}
        }
    }
}
