// SPDX-License-Identifier: GPL-2.0

//! A peer that knows every cookie as soon as it is posted, and need not keep the rules.

use super::{
    books::{Asked, Question},
    watched::Watched,
};
use crate::{
    common::{
        completion, get_data, get_req, handshake, immediate, immediate_first, immediate_next,
        message, patched, put_ack, put_req, short_get, sink_req, CHAIN_ROOM, CONNACK, CONNREQ,
        DATA_ROOM, FIRST_ROOM, GET_DONE, NOOP, PUT_DONE, PUT_NAK,
    },
    input::Input,
    layout::{checksum, swapped, Char},
};
use proto::wire::{MAX_FRAGMENTS, MAX_IMMEDIATE};

/// The longest buffer. A link treats all lengths alike, and long ones only slow the fuzzer.
pub const LONGEST: u32 = 16_384;

pub fn length(input: &mut Input<'_>) -> u32 {
    match input.within(0..=3) {
        0 => MAX_IMMEDIATE + 1,
        1 => input.within(1..=8),
        _ => input.within(1..=LONGEST),
    }
}

/// All of `len` as a rule, and otherwise a part or nothing.
pub fn share(len: u32, input: &mut Input<'_>) -> u32 {
    match input.within(0..=7) {
        6 => input.within(0..=len),
        7 => 0,
        _ => len,
    }
}

/// A descriptor of `total` bytes, some of whose fragments may be empty.
fn sink(total: u32, input: &mut Input<'_>) -> Vec<(u64, u32)> {
    let count = input.pick(&[1, 1, 1, 1, 2, 3, 16, MAX_FRAGMENTS.into()]);
    let piece = share(total / count, input);
    let top = u64::MAX - u64::from(total);
    let start = input.pick(&[0x1000, 0, top - (u64::from(count) << 32)]);
    let mut fragments: Vec<_> = (1..count)
        .map(|at| (start + (u64::from(at) << 32), piece))
        .collect();
    fragments.push((input.pick(&[start, top]), total - piece * (count - 1)));
    fragments
}

fn zeros(len: u32) -> Vec<u8> {
    vec![0; len as usize]
}

fn answer(question: Question, input: &mut Input<'_>) -> Vec<u8> {
    let Question { cookie, len, .. } = question;
    let kind = match question.kind {
        Asked::PutReq if input.one_in(4) => PUT_NAK,
        Asked::PutReq => {
            let fragments = sink(share(len, input), input);
            return put_ack(cookie.0, question.tag.to_le_bytes(), &fragments);
        }
        Asked::SinkReq if input.one_in(4) => PUT_NAK,
        Asked::SinkReq => {
            let fragments = sink(len.saturating_add(input.pick(&[0, 1, LONGEST])), input);
            return put_ack(cookie.0, question.tag.to_le_bytes(), &fragments);
        }
        Asked::ShortGet => match input.within(0..=7) {
            6 => return sink_req(cookie.0, question.tag.to_le_bytes()),
            7 => return completion(GET_DONE, cookie.0, input.pick(&[0, -61])),
            _ => return get_data(cookie.0, &zeros(share(len, input).min(DATA_ROOM))),
        },
        Asked::GetReq => GET_DONE,
        Asked::PutAck => PUT_DONE,
    };
    let status = match kind {
        _ if input.one_in(8) => input.pick(&[-5, -1, -4096, i32::MIN]),
        PUT_DONE => len as i32,
        _ => share(len, input) as i32,
    };
    completion(kind, cookie.0, status)
}

fn request(ops: &Watched, input: &mut Input<'_>) -> Vec<u8> {
    let cookie = ops.books.all.len().to_le_bytes();
    let last = if ops.inner.extensions.long_messages {
        5
    } else {
        2
    };
    match input.within(0..=last) {
        3 => immediate(&zeros(length(input).min(FIRST_ROOM))),
        4 => short_get(cookie, length(input).min(DATA_ROOM)),
        5 if ops.inner.audit.taken + 3 <= ops.depth => {
            let total = (FIRST_ROOM + length(input)).min(CHAIN_ROOM);
            immediate_first(total, &zeros(FIRST_ROOM))
        }
        0 => put_req(cookie, length(input)),
        1 => get_req(cookie, &sink(length(input), input)),
        _ => immediate(&zeros(length(input).min(MAX_IMMEDIATE))),
    }
}

fn seal(bytes: Vec<u8>, credits: u16, input: &mut Input<'_>) -> Vec<u8> {
    let mut bytes = patched(bytes, 7, &[credits as u8]);
    if input.one_in(16) {
        let sum = checksum(&bytes, Char::Unsigned);
        bytes = patched(bytes, 12, &sum.to_ne_bytes());
    }
    if input.one_in(4) {
        bytes = swapped(&bytes);
    }
    bytes
}

/// A message within the rules: the next part if one is due, a request if it `asks` and may,
/// or else an answer or a NOOP.
pub fn proper(ops: &Watched, asks: bool, input: &mut Input<'_>) -> Vec<u8> {
    let (audit, questions) = (&ops.inner.audit, &ops.books.questions);
    let bytes = if let Some(partial) = ops.books.partial {
        immediate_next(partial.at, &zeros(partial.next_len()))
    } else if asks && audit.taken < ops.depth {
        request(ops, input)
    } else if let Some(at) = input.index(questions.len()).filter(|_| !asks) {
        answer(questions[at], input)
    } else {
        message(NOOP, &[])
    };
    let credits = input.pick(&[audit.spent, audit.spent.min(1), 0]);
    seal(bytes, credits, input)
}

/// A message that is likely to break a rule, and only just.
pub fn improper(ops: &Watched, input: &mut Input<'_>) -> Vec<u8> {
    let (books, spent) = (&ops.books, ops.inner.audit.spent);
    let known = input.pick(&[&books.questions, &books.questions, &books.answered]);
    let question = input.index(known.len()).map(|at| known[at]);
    let bytes = match (input.within(0..=9), question) {
        (0..=4, Some(mut question)) => {
            match input.within(0..=4) {
                0 => {
                    question.kind = input.pick(&[
                        Asked::PutReq,
                        Asked::GetReq,
                        Asked::PutAck,
                        Asked::ShortGet,
                        Asked::SinkReq,
                    ])
                }
                1 => question.len = input.pick(&[question.len + 1, question.len - 1]),
                2 => question.len = input.any(),
                3 => question.cookie.0[input.within(0..=7)] ^= 1 << input.within(0..=7),
                _ => {}
            }
            answer(question, input)
        }
        (0..=5, _) => request(ops, input),
        (6, _) => match input.within(0..=5) {
            0 => handshake(CONNREQ, ops.depth, 256, 4096),
            1 => handshake(CONNACK, ops.depth, 256, 4096),
            2 => immediate(&zeros(MAX_IMMEDIATE + 1)),
            3 => short_get([0; 8], DATA_ROOM + 1),
            4 => immediate_first(
                input.pick(&[FIRST_ROOM, CHAIN_ROOM, CHAIN_ROOM + 1]),
                &zeros(FIRST_ROOM),
            ),
            _ => {
                let (at, len) = books
                    .partial
                    .map_or((FIRST_ROOM, 1), |p| (p.at, p.next_len()));
                let (at, len) = input.pick(&[(at + 1, len), (at, len - 1)]);
                immediate_next(at, &zeros(len))
            }
        },
        (7, _) => return patched(proper(ops, input.any(), input), 7, &[(spent + 1) as u8]),
        _ => {
            let mut bytes = proper(ops, input.any(), input);
            for _ in 0..input.within(1..=3) {
                let at = input.index(bytes.len().min(160)).unwrap();
                bytes[at] = input.any();
            }
            bytes.truncate(share(bytes.len() as u32, input) as usize);
            return bytes;
        }
    };
    seal(bytes, 0, input)
}
