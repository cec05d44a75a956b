// SPDX-License-Identifier: GPL-2.0

//! Which of a peer's failures are logged.

use proto::{
    cause::Cause,
    handshake::{HandshakeError, Refusal},
    history::{
        ConnEnd, History, LastRefusal,
        Stage::{self, Accepting, Connecting, Open},
    },
    link::Wait,
};

const NO_LISTENER: Cause = Cause::Refused(Refusal::NoListener);
const FLUSHED: Cause = Cause::Completion {
    request: "send",
    status: "WR flushed",
    local: false,
};

fn news<const N: usize>(history: &mut History, ends: [(Cause, Stage, u64); N]) -> [bool; N] {
    ends.map(|(cause, stage, time)| {
        let end = ConnEnd { cause, stage, time };
        let news = history.record(end);
        assert_eq!(history.last(), Some(end));
        news
    })
}

#[test]
fn a_lasting_failure_is_told_once_a_minute() {
    let attempts = [0, 1, 59_999, 60_000, 60_001].map(|time| (NO_LISTENER, Connecting, time));
    let told = news(&mut History::default(), attempts);
    assert_eq!(told, [true, false, false, true, false]);
}

#[test]
fn connections_that_break_together_are_told_once() {
    let ends = [
        (Cause::Stalled(Wait::Credit, 50_000), Open, 0),
        (FLUSHED, Open, 10),
        (Cause::Stalled(Wait::Data, 50_100), Open, 20_000),
        (NO_LISTENER, Connecting, 20_001),
    ];
    let told = news(&mut History::default(), ends);
    assert_eq!(told, [true, false, false, true]);
}

#[test]
fn a_failure_after_a_recovery_is_news() {
    let mut history = History::default();
    assert_eq!(news(&mut history, [(FLUSHED, Open, 0)]), [true]);
    history.recovered();
    assert!(history.last().is_some());
    assert_eq!(news(&mut history, [(FLUSHED, Open, 1)]), [true]);
}

#[test]
fn each_direction_is_told() {
    let ends = [Connecting, Accepting].map(|stage| (Cause::NoQueuePair(-12), stage, 0));
    assert_eq!(news(&mut History::default(), ends), [true, true]);
}

#[test]
fn a_listener_tells_of_like_refusals_once_a_minute() {
    let mut last = LastRefusal::default();
    for (host, error, time, news) in [
        (1, HandshakeError::Unprivileged(2000), 0, true),
        (1, HandshakeError::Stale, 1, false),
        (1, HandshakeError::Unprivileged(2001), 59_999, false),
        (1, HandshakeError::Unprivileged(2002), 60_000, true),
        (2, HandshakeError::Unprivileged(2002), 60_001, true),
        (2, HandshakeError::WrongKind, 60_002, true),
    ] {
        let from = [10, 0, 0, host].into();
        assert_eq!(last.record(from, &error, time), news, "at {time}");
    }
}
