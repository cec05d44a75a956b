// SPDX-License-Identifier: GPL-2.0

//! The header that all messages have, and their lengths.

use super::steps::{fatal, harmless, KINDS};
use super::{Case, Change, TRUNCATED};
use crate::message::{Kind::*, *};

const MISADDRESSED: &str = "a message of another NID or incarnation";

/// What the decoder refuses in any message, also in a handshake.
#[rustfmt::skip]
pub const MALFORMED: [(&str, Change, &str); 12] = [
    ("with a foreign magic", |m| m.with(MAGIC, 0xdead_beef), "the foreign magic 0xdeadbeef"),
    ("with LNet's magic", |m| m.with(MAGIC, LNET_MAGIC), "the foreign magic 0x45726963"),
    ("with only its magic swapped", |m| m.with(MAGIC, 0x911b_e90b), "version 0x1200 instead"),
    ("of version 1", |m| m.with(VERSION, 0x11), "protocol version 0x11 instead"),
    ("of the last version", |m| m.with(VERSION, ALL_ONES), "protocol version 0xffff instead"),
    ("of type 0", |m| m.with(TYPE, 0), "the unknown type 0x0"),
    ("of the type after the last", |m| m.with(TYPE, 0xd8), "the unknown type 0xd8"),
    ("of length 0", |m| m.with(LENGTH, 0), TRUNCATED),
    ("of a length one short", |m| m.plus(LENGTH, -1), TRUNCATED),
    ("of the greatest length", |m| m.with(LENGTH, ALL_ONES), TRUNCATED),
    ("with a wrong checksum", |m| m.with_checksum().plus(CHECKSUM, 1), "a wrong checksum"),
    ("from any NID", |m| m.with(FROM, ALL_ONES), "a message without a source NID"),
];

/// What is wrong only on an open connection.
#[rustfmt::skip]
const MISPLACED: [(&str, Change, &str); 7] = [
    ("with 255 credits", |m| m.with(CREDITS, 255), "255 credits, more than it had"),
    ("of a length one over", |m| m.plus(LENGTH, 1), TRUNCATED),
    ("from another NID", |m| m.plus(FROM, 1), MISADDRESSED),
    ("from another incarnation", |m| m.plus(FROM_STAMP, 1), MISADDRESSED),
    ("to another NID", |m| m.with(TO, ALL_ONES), MISADDRESSED),
    ("to another incarnation", |m| m.plus(TO_STAMP, -1), MISADDRESSED),
    ("to no incarnation", |m| m.with(TO_STAMP, 0), MISADDRESSED),
];

fn faults(kind: Kind) -> impl Iterator<Item = Case> {
    let faults = MALFORMED.into_iter().chain(MISPLACED);
    faults.map(move |(name, change, words)| fatal(kind, name, change, words))
}

pub fn all(kinds: &[Kind]) -> Vec<Case> {
    kinds.iter().copied().flat_map(faults).collect()
}

pub fn some() -> Vec<Case> {
    let shorten = |message: Message| {
        let size = message.bytes.len() - 1;
        message.cut(size).plus(LENGTH, -1)
    };
    let short = KINDS.map(|kind| fatal(kind, "one byte short", shorten, TRUNCATED));
    let sizes = [
        fatal(Noop, "of no bytes", |m| m.cut(0), TRUNCATED),
        fatal(Noop, "cut inside its magic", |m| m.cut(3), TRUNCATED),
        fatal(
            Immediate,
            "longer than a buffer",
            |m| m.resized(MESSAGE_LIMIT + 1),
            "a receive failed with",
        ),
        harmless(Noop, "as long as a buffer", |m| m.resized(MESSAGE_LIMIT)),
        harmless(Noop, "with bytes after its end", |m| m.cut(100)),
        harmless(Immediate, "with a checksum", Message::with_checksum),
    ];
    faults(Noop).chain(short).chain(sizes).collect()
}
