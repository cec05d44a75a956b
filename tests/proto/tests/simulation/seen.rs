// SPDX-License-Identifier: GPL-2.0

//! Counts of the states that runs have reached, so that no test passes by missing them.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    /// An end had no more than the two receives for NOOPs left.
    ReceivesNearlyGone,
    SendQueueFull,
    OutOfCredits,
    OutOfAnswerReceives,
    /// An end's own half of the table was full.
    OwnEntriesFull,
    /// The other half was.
    PeerEntriesFull,
    /// The peer's answer was handled before the completion of the send that it answers.
    AnswerOvertookCompletion,
    WaitedForBuffer,
    WaitedForGetRegion,
    WaitedForPutRegion,
    WaitedForScatterList,
    Gathered,
    Registered,
    WaitedForMapping,
    /// An IMMEDIATE was above 4096 bytes.
    LongImmediate,
    TwoParts,
    ThreeParts,
    /// A payload that fits three parts went by RDMA.
    FellBackToPutReq,
    GetDataCopied,
    FillFailed,
    /// A SHORT_GET was answered by a GET_DONE.
    ShortGetRefused,
    /// The sink of a SHORT_GET was registered, or could not be.
    SinkGranted,
    SinkRefused,
    /// A GET that fits a GET_DATA went as a GET_REQ.
    FellBackToGetReq,
    InvalidatedLocally,
    InvalidatedRemotely,
    /// A transfer lacked only its completion, and no event was asked for.
    CompletionHeld,
    FoundWithReceive,
    FoundAtDeadline,
    NoopAtDeadline,
    ReceivedWhileHalted,
    /// A source's WRITEs took more than one `post`.
    Instalments,
    Truncated,
    ShortReply,
    Discarded,
    MapFailed,
    NoopAtMark,
    NoopBelowMark,
    TwoNoopsInFlight,
    Keepalive,
    /// Traffic came to its end while LNet held all but one of the credits.
    AllButOneParked,
    FinishedWhileClosing,
    AbortedQueued,
    AbortedPosted,
    AbortedOffered,
    AbortedExposed,
    /// A transfer's success stood although the connection ended before its last completion.
    SucceededInAbort,
    AnsweredAfterClose,
}

#[derive(Debug, Default)]
pub struct Seen(BTreeMap<State, u32>);

impl Seen {
    pub fn note(&mut self, state: State) {
        *self.0.entry(state).or_default() += 1;
    }

    pub fn note_if(&mut self, reached: bool, state: State) {
        if reached {
            self.note(state);
        }
    }

    pub fn add(&mut self, other: &Self) {
        for (&state, count) in &other.0 {
            *self.0.entry(state).or_default() += count;
        }
    }

    /// All of `states` were reached if they are `possible`, and otherwise none.
    #[track_caller]
    pub fn assert_reached_if(&self, possible: bool, states: &[State]) {
        for state in states {
            assert_eq!(self.0.contains_key(state), possible, "{state:?}: {self:#?}");
        }
    }

    #[track_caller]
    pub fn assert_reached(&self, states: &[State]) {
        for state in states {
            assert!(self.0.contains_key(state), "never {state:?}: {self:#?}");
        }
    }
}
