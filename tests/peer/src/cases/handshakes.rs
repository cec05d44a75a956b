// SPDX-License-Identifier: GPL-2.0

//! CONNREQs and CONNACKs.

use super::envelopes::MALFORMED;
use super::{closes, survives, Case, Change, Outcome, PING, TRUNCATED};
use crate::message::{reason::FATAL, *};
use crate::stage::{QUEUE_DEPTH, RECEIVES};
use anyhow::ensure;

const OTHER_NET: i64 = 7 << 32;

/// What neither half of a handshake may have.
#[rustfmt::skip]
const UNACCEPTABLE: [(&str, Change, &str); 8] = [
    ("of type NOOP", |m| m.with(TYPE, Kind::Noop as u64), "no part of a handshake"),
    ("from another net", |m| m.plus(FROM, OTHER_NET), "it came from the unexpected NID"),
    ("to another net", |m| m.plus(TO, OTHER_NET), "it is meant for"),
    ("to any NID", |m| m.with(TO, ALL_ONES), "it is meant for 255.255.255.255@"),
    ("of depth 0", |m| m.with(DEPTH, 0), "its queue depth is 0"),
    ("of depth 2", |m| m.with(DEPTH, 2), "its queue depth is 2"),
    ("of no fragments", |m| m.with(FRAGMENTS, 0), "its fragment limit of 0"),
    ("of long messages", |m| m.plus(MESSAGE_SIZE, 1), "its messages take 4097 bytes"),
];

#[rustfmt::skip]
const ACCEPTABLE: [(&str, Change); 4] = [
    ("with credits", |m| m.with(CREDITS, 255)),
    ("with a checksum", Message::with_checksum),
    ("from the last incarnation", |m| m.with(FROM_STAMP, ALL_ONES)),
    ("of the least terms", |m| m.with(DEPTH, 3).with(FRAGMENTS, 1).with(MESSAGE_SIZE, 0)),
];

fn faults(iwarp: bool) -> impl Iterator<Item = (&'static str, Change, &'static str)> {
    // RoCE pads private data with zeros.
    let words = if iwarp { TRUNCATED } else { "magic 0x0" };
    let empty: (_, Change, _) = ("of no bytes", |m| m.cut(0), words);
    MALFORMED.into_iter().chain(UNACCEPTABLE).chain([empty])
}

/// The driver must reject such a request for `reason`, and say `words` if there are any.
fn rejected(name: &str, change: Change, reason: u64, words: Option<&'static str>) -> Case {
    Case::new(format!("CONNREQ {name}"), move |stage| {
        let refusal = stage.provoke(&change(stage.request()))?;
        let given = [MAGIC, reject::REASON].map(|field| refusal.get(field));
        ensure!(given == [O2IB_MAGIC, reason], "the reject has {given:x?}");
        let Some(words) = words else {
            // The reject must tell enough for the next request to succeed.
            let request = (stage.request())
                .with(TO_STAMP, refusal.get(reject::STAMP))
                .with(FRAGMENTS, refusal.get(reject::FRAGMENTS))
                .with(DEPTH, refusal.get(reject::DEPTH));
            return survives(&mut stage.connect_with(&request, Some(RECEIVES))?);
        };
        Ok(Outcome::Refused(words.to_owned()))
    })
}

pub fn requests(iwarp: bool) -> Vec<Case> {
    let granted = |(name, change): (&str, Change)| {
        Case::new(format!("CONNREQ {name}"), move |stage| {
            survives(&mut stage.connect_with(&change(stage.request()), Some(RECEIVES))?)
        })
    };
    #[rustfmt::skip]
    let negotiable: [(_, Change, _); 4] = [
        ("to another incarnation", |m| m.with(TO_STAMP, 1), reason::STALE),
        ("of depth 256", |m| m.with(DEPTH, 256), reason::DEPTH),
        ("of the greatest depth", |m| m.with(DEPTH, ALL_ONES), reason::DEPTH),
        ("of 258 fragments", |m| m.plus(FRAGMENTS, 1), reason::FRAGMENTS),
    ];
    let swapped = Case::new("CONNREQ in the other byte order", |stage| {
        stage.big_endian = true;
        survives(&mut stage.connect()?)
    });
    // The node at the driver's next address is moving data meanwhile, and must lose none.
    let impostor: (_, Change, _) = (
        "with another node's NID",
        |m| m.clone().with(FROM, m.get(TO) + 1),
        "which has another address",
    );
    (faults(iwarp).chain([impostor]))
        .map(|(name, change, words)| rejected(name, change, FATAL, Some(words)))
        .chain(negotiable.map(|(name, change, reason)| rejected(name, change, reason, None)))
        .chain(ACCEPTABLE.map(granted))
        .chain([swapped])
        .collect()
}

pub fn answers(iwarp: bool) -> Vec<Case> {
    #[rustfmt::skip]
    let excessive: [(_, Change, _); 5] = [
        ("of type CONNREQ", |m| m.plus(TYPE, -1), "no part of a handshake"),
        ("from another NID", |m| m.plus(FROM, 1 << 16), "it came from the unexpected NID"),
        ("to no incarnation", |m| m.with(TO_STAMP, 0), "an earlier start of this NI"),
        ("deeper than asked", |m| m.with(DEPTH, QUEUE_DEPTH as u64 + 1), "its queue depth is 9"),
        ("of more fragments than asked", |m| m.plus(FRAGMENTS, 1), "its fragment limit of 257"),
    ];
    let refused = |(name, change, words): (&str, Change, &'static str)| {
        Case::new(format!("CONNACK {name}"), move |stage| {
            closes(&mut stage.admit(stage.incoming()?, change)?, words)
        })
        .cued(PING, false)
    };
    let taken = |(name, change): (&str, Change), big_endian| {
        Case::new(format!("CONNACK {name}"), move |stage| {
            stage.big_endian = big_endian;
            let mut session = stage.admit(stage.incoming()?, change)?;
            session.answer_ping()?;
            survives(&mut session)
        })
        .cued(PING, true)
    };
    (faults(iwarp).chain(excessive).map(refused))
        .chain(ACCEPTABLE.map(|case| taken(case, false)))
        .chain([
            taken(("of the most bytes", |m| m.resized(196)), false),
            taken(("in the other byte order", |m| m), true),
        ])
        .collect()
}
