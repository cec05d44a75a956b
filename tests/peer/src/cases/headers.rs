// SPDX-License-Identifier: GPL-2.0

//! The LNet header in an IMMEDIATE, a PUT_REQ and a GET_REQ.

use super::steps::{at, fatal, harmless};
use super::{closes, survives, Case, Change, Outcome, TRUNCATED};
use crate::lnet::*;
use crate::message::{Kind::*, Message, ALL_ONES};

const UNSUITED: &str = "an LNet header that does not suit its message";
const REFUSED: &str = "a header that LNet refused (error -71)";

/// No LNet finds a buffer for this.
pub fn unmatched(message: Message) -> Message {
    (WORDS.into_iter()).fold(message, |message, word| message.with(word, ALL_ONES))
}

#[rustfmt::skip]
const ANYWHERE: [(&str, Change, &str); 5] = [
    ("from the loopback NID", |m| m.with(SOURCE, LOOPBACK), "from the loopback NID"),
    ("for another node", |m| m.plus(DESTINATION, 8), REFUSED),
    ("of operation 4", |m| m.with(OPERATION, 4), UNSUITED),
    ("of over 1 MiB", |m| m.with(PAYLOAD_LENGTH, (1 << 20) + 1), "a payload length of 1048577"),
    ("of the longest payload", |m| m.with(PAYLOAD_LENGTH, ALL_ONES), "length of 4294967295"),
];

/// Lustre's LNet takes these for routed messages, and drops them. minilnet has no routes.
#[rustfmt::skip]
const ROUTED: [(&str, Change); 3] = [
    ("for another net", |m| m.plus(DESTINATION, 7 << 32)),
    ("for any NID", |m| m.with(DESTINATION, ALL_ONES)),
    ("from any NID", |m| m.with(SOURCE, ALL_ONES)),
];

fn with_bytes(message: Message, operation: u64, stated: u64) -> Message {
    let message = message.with(OPERATION, operation);
    message.with(PAYLOAD_LENGTH, stated).with_payload(&[0; 8])
}

pub fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for kind in [Immediate, PutReq, GetReq] {
        cases.extend(ANYWHERE.map(|(name, change, words)| fatal(kind, name, change, words)));
        cases.push(harmless(kind, "with full pids and fields", |m| {
            unmatched(m.with(DESTINATION_PID, ALL_ONES).with(SOURCE_PID, ALL_ONES))
        }));
    }
    cases.extend([Immediate, GetReq].map(|kind| {
        at(kind, "of a GET beyond its buffer", |session, step| {
            session.speak(step.message.with(SOURCE_OFFSET, 0x7fff_0000))?;
            session.ping()?;
            Ok(match session.lnet {
                Lnet::Mini => Outcome::Unremarkable,
                Lnet::Real => Outcome::Warned("an offset beyond the buffer".to_owned()),
            })
        })
    }));
    cases.extend(ROUTED.map(|(name, change)| {
        at(PutReq, name, move |session, step| {
            session.send(&change(unmatched(step.message)))?;
            match session.lnet {
                Lnet::Mini => closes(session, REFUSED),
                Lnet::Real => session.expect(PutNak).and_then(|_| survives(session)),
            }
        })
    }));
    #[rustfmt::skip]
    cases.extend([
        fatal(Immediate, "of a GET with a payload", |m| with_bytes(m, GET, 8), REFUSED),
        fatal(Immediate, "of an ACK with a payload", |m| with_bytes(m, ACK, 8), REFUSED),
        fatal(Immediate, "of a PUT beyond its bytes", |m| with_bytes(m, PUT, 9), TRUNCATED),
        fatal(Immediate, "of a PUT beyond a buffer", |m| with_bytes(m, PUT, 1 << 20), TRUNCATED),
        harmless(Immediate, "of an ACK to nothing", |m| m.with(OPERATION, ACK)),
        harmless(Immediate, "of a REPLY to nothing", |m| with_bytes(m, REPLY, 8)),
        fatal(PutReq, "of an ACK", |m| m.with(OPERATION, ACK), UNSUITED),
        fatal(PutReq, "of a GET", |m| m.with(OPERATION, GET), UNSUITED),
        harmless(PutReq, "of a REPLY to nothing", |m| m.with(OPERATION, REPLY)),
        harmless(PutReq, "of no payload", |m| m.with(PAYLOAD_LENGTH, 0)),
        fatal(GetReq, "of a PUT", |m| m.with(OPERATION, PUT), UNSUITED),
        fatal(GetReq, "with a payload", |m| m.with(PAYLOAD_LENGTH, 1), REFUSED),
        fatal(GetReq, "for another net", |m| m.plus(DESTINATION, 7 << 32), REFUSED),
    ]);
    cases
}
