// SPDX-License-Identifier: GPL-2.0

//! The extensions: sound exchanges, and each way to break them.

use super::steps::{Step, GET_CUE, SIZE};
use super::transfers::answers_nothing;
use super::{closes, survives, Case, Change, Outcome, PING, TRUNCATED};
use crate::lnet::{mini, pattern, ACK, GET, OPERATION, PAYLOAD_LENGTH, PUT, TAG};
use crate::message::{Kind::*, *};
use crate::session::Session;
use crate::traffic::deliver;
use anyhow::{ensure, Result};
use std::collections::{HashMap, HashSet};

const UNAGREED: &str = "beyond what was negotiated";
const MISPLACED: &str = "out of sequence";
/// The longest payload that travels with its header, and how it is cut.
const CHAINED: usize = 17408;
const CUTS: [usize; 4] = [0, 8072, 16208, CHAINED];

fn extended(name: &str, script: impl Fn(&mut Session) -> Result<Outcome> + Sync + 'static) -> Case {
    let case = Case::new(name, move |stage| {
        stage.extended = true;
        script(&mut stage.open()?)
    });
    case.minilnet_only()
}

/// The three messages of a PUT.
fn chain(session: &mut Session) -> [Message; 3] {
    let first = session.request(ImmediateFirst, PUT, CHAINED);
    let data = pattern(first.get(TAG), CHAINED);
    [0, 1, 2].map(|index| {
        let part = &data[CUTS[index]..CUTS[index + 1]];
        let start = match index {
            0 => first.clone(),
            _ => (session.message(ImmediateNext))
                .with(PART_START, CUTS[index] as u64)
                .with(PART_LENGTH, part.len() as u64),
        };
        start.with_payload(part)
    })
}

fn short_get(session: &mut Session) -> Message {
    session
        .request(ShortGet, GET, SIZE)
        .with(WANTED, SIZE as u64)
}

/// Waits for the driver's SHORT_GET, and gives its cookie and the bytes that it wants.
fn asked(session: &mut Session) -> Result<(u64, Vec<u8>)> {
    let get = session.expect(ShortGet)?;
    ensure!(get.get(WANTED) == SIZE as u64, "it asked with {get:x?}");
    Ok((
        get.get(REQUEST_COOKIE),
        session.lnet.wanted_by(&get, session.nid),
    ))
}

fn data(session: &mut Session) -> Result<Message> {
    let (cookie, data) = asked(session)?;
    let message = session.message(GetData).with(COOKIE, cookie);
    Ok(message.with(STATUS, SIZE as u64).with_payload(&data))
}

fn sound() -> [Case; 5] {
    let put = extended("a PUT in three parts", |session| {
        chain(session)
            .into_iter()
            .try_for_each(|part| session.speak(part))?;
        let ack = session.find(|it| it.is(Immediate) && it.get(OPERATION) == ACK)?;
        let receipt = [mini::VERDICT, mini::LEN].map(|field| ack.get(field));
        ensure!(receipt == [0, CHAINED as u64], "its ACK says {receipt:?}");
        survives(session)
    });
    let reply = extended("a REPLY in three parts", |session| {
        let get = session.request(Immediate, GET, CHAINED);
        let expected = pattern(get.get(TAG), CHAINED);
        session.speak(get)?;
        let mut found = session.expect(ImmediateFirst)?.bytes.split_off(120);
        for start in &CUTS[1..3] {
            let next = session.next()?;
            ensure!(
                next.is(ImmediateNext) && next.get(PART_START) == *start as u64,
                "no next part"
            );
            found.extend(&next.bytes[56..]);
        }
        ensure!(found == expected, "it has wrong bytes");
        survives(session)
    });
    let get = extended("SHORT_GET", |session| {
        let get = short_get(session);
        let tag = get.get(TAG);
        session.speak(get)?;
        let answer = session.expect(GetData)?;
        ensure!(
            (answer.get(COOKIE), answer.status()) == (tag, SIZE as i32)
                && answer.bytes[60..] == pattern(tag, SIZE),
            "its GET_DATA is wrong"
        );
        survives(session)
    });
    let answered = extended("GET_DATA", |session| {
        let message = data(session)?;
        session.speak(message)?;
        survives(session)
    });
    let written = extended("SINK_REQ", |session| {
        let (cookie, data) = asked(session)?;
        session.speak(
            session
                .message(SinkReq)
                .with(COOKIE, cookie)
                .with(SINK_COOKIE, ALL_ONES),
        )?;
        let ack = session.expect(PutAck)?;
        ensure!(ack.get(COOKIE) == ALL_ONES, "it answered with {ack:x?}");
        let len = deliver(session, &ack, PutAck, &data)?;
        let done = session.message(GetDone).with(COOKIE, ack.get(SINK_COOKIE));
        session.speak(done.with(STATUS, len))?;
        survives(session)
    });
    [
        put,
        reply,
        get,
        answered.cued(GET_CUE, true),
        written.cued(GET_CUE, true),
    ]
}

/// The part with this index is changed, and those before it are sound.
#[rustfmt::skip]
const BROKEN_CHAINS: [(&str, usize, Change, &str); 7] = [
    ("IMMEDIATE_FIRST one byte short", 0, |m| m.resized(LONG_MESSAGE_LIMIT - 1), TRUNCATED),
    ("IMMEDIATE_FIRST of a byte too many", 0, |m| m.plus(PAYLOAD_LENGTH, 1), "of 17409 bytes"),
    ("IMMEDIATE_FIRST that is the last", 0, |m| m.with(PAYLOAD_LENGTH, 8072), "of 8072 bytes"),
    ("IMMEDIATE_NEXT that overlaps", 1, |m| m.plus(PART_START, -1), MISPLACED),
    ("IMMEDIATE_NEXT that ends early", 2, |m| m.plus(PART_LENGTH, -1), MISPLACED),
    ("IMMEDIATE_NEXT of the greatest length", 2, |m| m.with(PART_LENGTH, ALL_ONES), TRUNCATED),
    ("NOOP between two parts", 1, |m| m.with(TYPE, Noop as u64), MISPLACED),
];

#[rustfmt::skip]
const BROKEN_DATA: [(&str, Change, &str); 5] = [
    ("GET_DATA of a byte more", |m| m.plus(STATUS, 1).with_payload(&[0]), "of 5001 bytes for a"),
    ("GET_DATA one byte short", |m| m.resized(59 + SIZE), TRUNCATED),
    ("GET_DATA of a later use", |m| m.plus(COOKIE, 1 << 16), "a GET_DATA that answers nothing"),
    ("SINK_REQ of no cookie", |m| m.with(TYPE, SinkReq as u64).with(COOKIE, ALL_ONES), "answers nothing"),
    ("GET_DONE of bytes without a sink", |m| m.with(TYPE, GetDone as u64), "for a buffer of 0"),
];

fn broken() -> Vec<Case> {
    let chains = BROKEN_CHAINS.map(|(name, index, change, words)| {
        extended(name, move |session| {
            let parts = chain(session);
            parts[..index]
                .iter()
                .try_for_each(|part| session.send(part))?;
            session.send(&change(parts[index].clone()))?;
            closes(session, words)
        })
    });
    let answers = BROKEN_DATA.map(|(name, change, words)| {
        let case = extended(name, move |session| {
            let message = data(session)?;
            session.send(&change(message))?;
            closes(session, words)
        });
        case.cued(GET_CUE, false)
    });
    let others = [
        extended("IMMEDIATE_NEXT alone", |session| {
            let [_, next, _] = chain(session);
            session.send(&next)?;
            closes(session, MISPLACED)
        }),
        extended("SHORT_GET for too much", |session| {
            let get = short_get(session);
            session.send(&get.with(WANTED, 8133))?;
            closes(session, "a SHORT_GET of 8133 bytes")
        }),
        extended("IMMEDIATE_NEXT without a credit", |session| {
            for _ in 1..session.depth {
                let put = session.request(PutReq, PUT, SIZE);
                session.send(&put)?;
            }
            chain(session)[..2]
                .iter()
                .try_for_each(|part| session.send(part))?;
            closes(session, "a message for which it had no credit")
        }),
        extended("GET_DATA twice", |session| {
            let message = data(session)?;
            session.send(&message)?;
            session.send(&message)?;
            closes(session, &answers_nothing(GetData))
        })
        .cued(GET_CUE, true),
    ];
    chains.into_iter().chain(answers).chain(others).collect()
}

/// With or without the peer's help, a sink's key is dead by the time that the driver has answered twice.
fn dead_keys() -> [Case; 2] {
    [
        ("WRITE after a DONE that invalidates", true),
        ("WRITE after a DONE that invalidates nothing", false),
    ]
    .map(|(name, invalidates)| {
        extended(name, move |session| {
            let mut step = Step::reach(session, PutDone)?;
            let sink = step.sink()?;
            step.message.invalidate = invalidates.then_some(sink.key);
            session.send(&step.message)?;
            session.ping()?;
            session.ping()?;
            (session.endpoint).write(&vec![0x5a; sink.len], sink.key, sink.address)?;
            closes(session, "a receive failed|a WRITE outside the buffers")
        })
    })
}

/// The key is one of a second connection's, which the sender could only have guessed.
fn foreign_keys() -> [Case; 2] {
    [PutDone, Noop].map(|kind| {
        let name = format!("{} that invalidates another connection's key", kind.name());
        let case = Case::new(name, move |stage| {
            stage.extended = true;
            let mut victim = stage.connect()?;
            let key = Step::reach(&mut victim, PutDone)?.sink()?.key;
            // minilnet holds one more PUT of the NID's until that one ends.
            let held = victim.request(PutReq, PUT, SIZE);
            victim.speak(held)?;
            victim.ping()?;
            let mut session = stage.connect()?;
            let mut message = Step::reach(&mut session, kind)?.message;
            message.invalidate = Some(key);
            session.send(&message)?;
            closes(&mut session, "that invalidated a key other than")
        });
        case.minilnet_only()
    })
}

/// A key's upper bytes name its region, and its low byte changes with each registration.
fn next_keys() -> Case {
    extended("sinks whose keys follow no rule", |session| {
        let (mut last, mut steps) = (HashMap::new(), HashSet::new());
        for _ in 0..64 {
            let step = Step::reach(session, PutDone)?;
            let key = step.sink()?.key;
            steps.extend((last.insert(key >> 8, key)).map(|last| key.wrapping_sub(last) as u8));
            session.speak(step.message)?;
            session.find(|it| it.is(Immediate) && it.get(OPERATION) == ACK)?;
        }
        ensure!(
            steps.len() > 4 && !steps.contains(&0),
            "the steps are {steps:?}"
        );
        survives(session)
    })
}

fn unagreed() -> Vec<Case> {
    let types = [ImmediateNext, GetData, SinkReq].map(|kind| {
        Case::new(format!("{} without an offer", kind.name()), move |stage| {
            let mut session = stage.connect()?;
            session.send(&session.message(kind))?;
            closes(&mut session, UNAGREED)
        })
    });
    let others = [
        Case::new("SHORT_GET after an offer of another signature", |stage| {
            let request = stage.request().with(CREDITS, 0x03);
            let mut session = stage.connect_with(&request, Some(crate::stage::RECEIVES))?;
            let get = short_get(&mut session);
            session.send(&get)?;
            closes(&mut session, UNAGREED)
        }),
        // The driver has made its long buffers before it knew the answer.
        Case::new("long NOOP without a grant", |stage| {
            let mut session = stage.accept()?;
            session.send(&session.message(Noop).resized(MESSAGE_LIMIT + 1))?;
            closes(&mut session, UNAGREED)
        })
        .cued(PING, false),
    ];
    types.into_iter().chain(others).collect()
}

pub fn cases() -> Vec<Case> {
    (sound()
        .into_iter()
        .chain(broken())
        .chain(dead_keys())
        .chain(foreign_keys())
        .chain([next_keys()])
        .chain(unagreed()))
    .collect()
}
