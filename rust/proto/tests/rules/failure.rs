// SPDX-License-Identifier: GPL-2.0

//! The errno and health status that LNet gets, in LNet's own numbers.

use proto::{
    cause::Cause,
    failure::{Blame, Failure, Progress},
    handshake::{Objection, Refusal},
    link::{Violation, Wait},
    outage::Outage,
    wire::{Reason, Reject},
};

const LOCAL_DROPPED: u8 = 2;
const LOCAL_ERROR: u8 = 5;
const LOCAL_TIMEOUT: u8 = 6;
const REMOTE_ERROR: u8 = 7;
const REMOTE_DROPPED: u8 = 8;
const REMOTE_TIMEOUT: u8 = 9;
const NETWORK_TIMEOUT: u8 = 10;

const EIO: i32 = -5;
const ENOMEM: i32 = -12;
const ENETDOWN: i32 = -100;
const ECONNABORTED: i32 = -103;
const ETIMEDOUT: i32 = -110;
const ECONNREFUSED: i32 = -111;
const EHOSTUNREACH: i32 = -113;

fn numbers(failure: Failure) -> (i32, u8) {
    (failure.errno, failure.health as u8)
}

#[test]
fn a_failure_always_has_an_errno() {
    for errno in [-1, ENOMEM, -4095] {
        assert_eq!(numbers(Failure::local(errno)), (errno, LOCAL_ERROR));
        assert_eq!(numbers(Failure::remote(errno)), (errno, REMOTE_ERROR));
    }
    for other in [0, 1, -4096, i32::MIN, i32::MAX] {
        assert_eq!(numbers(Failure::remote(other)), (EIO, REMOTE_ERROR));
    }
}

#[test]
fn a_closed_connection_blames_by_progress() {
    #[rustfmt::skip]
    let table = [
        (Progress::Queued, [LOCAL_ERROR, LOCAL_DROPPED, REMOTE_DROPPED, LOCAL_TIMEOUT]),
        (Progress::Posted, [REMOTE_DROPPED, LOCAL_DROPPED, REMOTE_DROPPED, NETWORK_TIMEOUT]),
        (Progress::Offered, [REMOTE_DROPPED, LOCAL_DROPPED, REMOTE_DROPPED, REMOTE_TIMEOUT]),
        (Progress::Exposed, [REMOTE_ERROR, LOCAL_ERROR, REMOTE_ERROR, REMOTE_TIMEOUT]),
    ];
    let blames = [Blame::Nobody, Blame::Local, Blame::Remote, Blame::Timeout];
    for (progress, healths) in table {
        for (blame, health) in blames.into_iter().zip(healths) {
            let errno = match (progress, blame) {
                (_, Blame::Timeout) => ETIMEDOUT,
                (Progress::Posted, _) => EIO,
                _ => ECONNABORTED,
            };
            assert_eq!(numbers(Failure::aborted(progress, blame)), (errno, health));
        }
    }
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Routine,
    Logged,
    PeerDown,
}

#[test]
fn each_cause_has_its_failure_verdict_and_words() {
    use {Cause::*, Verdict::*};

    let refused = |reason| Refused(Refusal::Driver(Reject::bare(reason)));
    let completion = Completion {
        request: "send",
        status: "retry exceeded",
    };
    let local = Local {
        step: "post",
        errno: ENOMEM,
    };
    let (violation, stalled) = (
        Violation(self::Violation::Overdraft),
        Stalled(Wait::Credit, 50_000),
    );
    #[rustfmt::skip]
    let table = [
        (Requested, ECONNABORTED, LOCAL_ERROR, Routine, "administrator"),
        (Disconnected, ECONNABORTED, REMOTE_DROPPED, Routine, "disconnected"),
        (Restarted, ECONNABORTED, REMOTE_DROPPED, Logged, "restarted"),
        (Outage(self::Outage::DeviceRemoved), ENETDOWN, LOCAL_DROPPED, Logged, "removed"),
        (NoAddress(-19), EHOSTUNREACH, NETWORK_TIMEOUT, PeerDown, "-19"),
        (NoRoute(-22), EHOSTUNREACH, NETWORK_TIMEOUT, PeerDown, "-22"),
        (Unreachable(-110), ETIMEDOUT, NETWORK_TIMEOUT, PeerDown, "-110"),
        (NoAnswer(12_500), ETIMEDOUT, NETWORK_TIMEOUT, PeerDown, "12 s"),
        (Refused(Refusal::NoListener), EHOSTUNREACH, NETWORK_TIMEOUT, PeerDown, "`service`"),
        (refused(Reason::FATAL), ECONNREFUSED, REMOTE_DROPPED, PeerDown, "refused"),
        (refused(Reason::RACE), ECONNREFUSED, REMOTE_DROPPED, PeerDown, "its own attempt"),
        (Objected(Objection::Stale), ECONNABORTED, REMOTE_ERROR, Routine, "earlier start"),
        (Objected(Objection::WrongKind), ECONNABORTED, REMOTE_ERROR, PeerDown, "handshake"),
        (violation, ECONNABORTED, REMOTE_ERROR, PeerDown, "no credit"),
        (stalled, ETIMEDOUT, NETWORK_TIMEOUT, PeerDown, "50 s for a credit"),
        (completion, ECONNABORTED, REMOTE_DROPPED, PeerDown, "send failed with \"retry exceeded\""),
        (PortBusy, -99, LOCAL_DROPPED, Logged, "source port"),
        (local, ENOMEM, LOCAL_DROPPED, Logged, "post (error -12)"),
    ];
    for (cause, errno, health, verdict, words) in table {
        assert_eq!(numbers(cause.unconnected()), (errno, health), "{cause:?}");
        assert_eq!(cause.is_routine(), verdict == Routine, "{cause:?}");
        assert_eq!(cause.condemns_peer(), verdict == PeerDown, "{cause:?}");
        assert_eq!(cause.blame() == Blame::Timeout, cause == stalled);
        assert_eq!(cause.blame() == Blame::Local, health == LOCAL_DROPPED);
        assert_eq!(cause.is_lost_race(), cause == refused(Reason::RACE));
        assert!(cause.to_string().contains(words), "{cause}");
    }
}

#[test]
fn an_outage_explains_all_but_what_the_peer_said() {
    let outage = Some(Outage::LinkDown);
    let refused = Cause::Refused(Refusal::Driver(Reject::bare(Reason::DEPTH)));
    for cause in [refused, Cause::Requested] {
        assert_eq!(cause.during(outage), cause);
    }
    let silence = Cause::NoAnswer(5000);
    assert_eq!(silence.during(outage), Cause::Outage(Outage::LinkDown));
    assert_eq!(silence.during(None), silence);
}

#[test]
fn a_message_that_cannot_be_resent_keeps_its_blame() {
    for (blame, health) in [
        (Blame::Local, LOCAL_ERROR),
        (Blame::Timeout, LOCAL_ERROR),
        (Blame::Remote, REMOTE_ERROR),
    ] {
        let failure = Failure::aborted(Progress::Queued, blame);
        assert_eq!(numbers(failure.without_resend()), (failure.errno, health));
    }
}

#[test]
fn every_reject_reason_says_what_to_check() {
    for reason in 0..=u8::MAX {
        let words = Refusal::Driver(Reject::bare(Reason(reason))).to_string();
        assert!(
            words.contains("; check ") && !words.contains('{'),
            "{words}"
        );
    }
}
