// SPDX-License-Identifier: GPL-2.0

//! The course that is chosen for each message, and the record of how it ended.

use crate::common::{CHAIN_ROOM, DATA_ROOM, FIRST_ROOM, NEXT_ROOM};
use fastrand::Rng;
use proto::{
    failure::{errno, Blame, Failure, Progress},
    link::Outcome,
    plan::Route,
    wire::{LnetHeader, MAX_IMMEDIATE, MAX_PAYLOAD},
};
use std::sync::OnceLock;

pub const ENOMEM: i32 = -12;
/// The end of a message that a closed link never took.
pub const NOT_TAKEN: Outcome = Err(Failure {
    errno: errno::ENETDOWN,
    health: proto::failure::Health::LocalDropped,
});

/// When the receiving LNet answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delay {
    AtOnce,
    Late,
    /// Not until the test says so.
    Parked,
}

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    None,
    /// The receiving LNet has no use for the message.
    Discard,
    /// The sender cannot map its message.
    Admit,
    /// The receiver of a PUT or of a SINK_REQ cannot map its sink.
    Expose,
    /// The writer cannot map its source.
    Prepare,
    /// The receiver of a GET_DATA cannot copy it.
    Fill,
}

#[derive(Clone, Copy, Debug)]
pub struct Script {
    /// The message's place in the ledger, which travels in its LNet header.
    pub tag: usize,
    /// How it travels without extensions.
    pub route: Route,
    /// The length of the payload, or of a GET's sink.
    pub len: u32,
    /// The bytes that the receiving LNet takes, or gives for a GET.
    pub wanted: u32,
    /// Whether the CPU may touch the sender's buffer, and the receiver's.
    pub copyable: bool,
    pub answer_copyable: bool,
    pub delay: Delay,
    pub mishap: Mishap,
}

impl Script {
    pub fn random(rng: &mut Rng, tag: usize, route: Route) -> Self {
        let len = match (route, rng.u32(..200)) {
            (Route::Immediate, 0..20) => 0,
            (Route::Immediate, 20..40) => MAX_IMMEDIATE,
            (Route::Immediate, _) => rng.u32(..MAX_IMMEDIATE),
            (_, 0) => MAX_PAYLOAD,
            (_, 1..20) => {
                let limits = [FIRST_ROOM, DATA_ROOM, FIRST_ROOM + NEXT_ROOM, CHAIN_ROOM];
                limits[rng.usize(..limits.len())] + rng.u32(..2)
            }
            (Route::Get, 20..100) => rng.u32(MAX_IMMEDIATE + 1..DATA_ROOM),
            _ => rng.u32(MAX_IMMEDIATE + 1..20_000),
        };
        let wanted = match rng.u32(..16) {
            0 => 0,
            1..4 => rng.u32(..=len),
            4 if route == Route::Get => len + 1,
            _ => len,
        };
        let mishap = match rng.u32(..24) {
            0 | 1 => Mishap::Discard,
            2 => Mishap::Admit,
            3 => Mishap::Expose,
            4 => Mishap::Prepare,
            5 => Mishap::Fill,
            _ => Mishap::None,
        };
        Self {
            tag,
            route,
            len,
            wanted,
            copyable: route == Route::Immediate || rng.u8(..8) > 0,
            answer_copyable: true,
            delay: [Delay::AtOnce, Delay::AtOnce, Delay::Late][rng.usize(..3)],
            mishap,
        }
    }

    pub fn header(&self) -> LnetHeader {
        let (kind, len) = match self.route {
            Route::Get => (2u32, 0),
            _ => (1, self.len),
        };
        let mut header = [0; 72];
        header[24..28].copy_from_slice(&kind.to_le_bytes());
        header[28..32].copy_from_slice(&len.to_le_bytes());
        header[32..40].copy_from_slice(&(self.tag as u64).to_le_bytes());
        LnetHeader(header)
    }

    pub fn tag_of(header: &LnetHeader) -> usize {
        u64::from_le_bytes(header.0[32..40].try_into().unwrap()) as usize
    }

    /// The source's bytes: noise, from an offset that tells neighbouring messages apart.
    pub fn data(&self) -> &'static [u8] {
        static NOISE: OnceLock<Vec<u8>> = OnceLock::new();
        let noise = NOISE.get_or_init(|| {
            let mut noise = vec![0; 2 * MAX_PAYLOAD as usize];
            Rng::with_seed(1).fill(&mut noise);
            noise
        });
        &noise[self.tag..][..self.len as usize]
    }

    /// The outcomes for the sender and the receiver on a connection that stays open, if it takes `route`.
    fn expected(&self, route: Route) -> (Outcome, Option<Outcome>) {
        let (local, remote) = (|e| Err(Failure::local(e)), |e| Err(Failure::remote(e)));
        let (sent, received) = match (route, self.mishap) {
            (_, Mishap::Admit) => return (local(ENOMEM), None),
            (Route::Immediate, _) | (Route::Put, Mishap::Discard) => (Ok(0), Ok(0)),
            (Route::Get | Route::ShortGet, Mishap::Discard) => {
                (remote(errno::ENODATA), local(errno::ENODATA))
            }
            _ if self.wanted == 0 => (Ok(0), Ok(0)),
            _ if self.wanted > self.len => (remote(errno::EMSGSIZE), remote(errno::EMSGSIZE)),
            (Route::ShortGet, Mishap::Fill) if self.answer_copyable => {
                (local(ENOMEM), Ok(self.wanted))
            }
            (Route::ShortGet, _) if self.answer_copyable => (Ok(self.wanted), Ok(self.wanted)),
            (Route::Put, Mishap::Expose) | (Route::Get | Route::ShortGet, Mishap::Prepare) => {
                (remote(ENOMEM), local(ENOMEM))
            }
            (Route::Put, Mishap::Prepare) | (Route::ShortGet, Mishap::Expose) => {
                (local(ENOMEM), remote(ENOMEM))
            }
            _ => (Ok(self.wanted), Ok(self.wanted)),
        };
        (sent, Some(received))
    }
}

#[derive(Debug)]
pub struct Record {
    pub script: Script,
    /// The route that it took.
    pub route: Route,
    /// The receiving LNet was given it.
    pub delivered: bool,
    pub sent: Option<Outcome>,
    pub received: Option<Outcome>,
}

impl Record {
    pub fn new(script: Script) -> Self {
        Self {
            script,
            route: script.route,
            delivered: false,
            sent: None,
            received: None,
        }
    }

    pub fn end(&mut self, at_sender: bool, outcome: Outcome) {
        let place = if at_sender {
            &mut self.sent
        } else {
            &mut self.received
        };
        assert_eq!(place.replace(outcome), None, "ended twice: {self:?}");
    }

    pub fn assert_as_scripted(&self) {
        let (sent, received) = self.script.expected(self.route);
        assert_eq!(
            (self.sent, self.received),
            (Some(sent), received),
            "{self:?}"
        );
    }

    /// Each end has the scripted outcome, or a failure that is true to what the other end saw.
    pub fn assert_ended_by_close(&self, blame: Blame) {
        use Progress::{Exposed, Offered, Posted, Queued};

        let aborted = |progress| Some(Err(Failure::aborted(progress, blame)));
        let cut_short = |outcome| {
            outcome == Some(NOT_TAKEN)
                || [Queued, Posted, Offered, Exposed]
                    .map(aborted)
                    .contains(&outcome)
        };
        let (sent, received) = self.script.expected(self.route);
        assert!(self.sent == Some(sent) || cut_short(self.sent), "{self:?}");
        if self.delivered {
            assert!(received.is_some(), "{self:?}");
            assert!(
                self.received == received || cut_short(self.received),
                "{self:?}"
            );
        } else {
            assert_eq!(self.received, None, "{self:?}");
        }

        // LNet may send these again, so their payload must not have arrived.
        let resendable = self.sent == Some(NOT_TAKEN)
            || self.sent == aborted(Queued)
            || (self.sent == aborted(Offered) && blame != Blame::Timeout);
        if resendable {
            assert!(!matches!(self.received, Some(Ok(1..))), "{self:?}");
        }
    }
}
