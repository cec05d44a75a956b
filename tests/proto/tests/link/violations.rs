// SPDX-License-Identifier: GPL-2.0

//! A peer that breaks the protocol.

use crate::{
    bench::{Bench, DEPTH, LEN, THEIRS},
    common::*,
};
use proto::{
    failure::{errno, Failure},
    link::Violation,
    plan::Route,
    wire::{Extensions, Malformed},
};

fn noop(credits: u8) -> Vec<u8> {
    patched(message(NOOP, &[]), 7, &[credits])
}

/// The answers that take a cookie, with their names.
fn answers(cookie: [u8; 8]) -> [(&'static str, Vec<u8>); 4] {
    [
        ("PUT_ACK", put_ack(cookie, THEIRS, &[(0, LEN)])),
        ("PUT_NAK", completion(PUT_NAK, cookie, 0)),
        ("PUT_DONE", completion(PUT_DONE, cookie, LEN as i32)),
        ("GET_DONE", completion(GET_DONE, cookie, LEN as i32)),
    ]
}

type Start = fn(&mut Bench) -> [u8; 8];

/// The transfers that wait for the peer, with the answers that suit each.
const WAITING: [(Start, &[&str]); 3] = [
    (|b| b.request(Route::Put, LEN), &["PUT_ACK", "PUT_NAK"]),
    (|b| b.request(Route::Get, LEN), &["GET_DONE"]),
    (Bench::expose, &["PUT_DONE"]),
];

#[test]
fn a_message_that_does_not_parse() {
    assert_eq!(
        Bench::new().receive(message(0xee, &[])).err(),
        Some(Violation::Malformed(Malformed::Kind(0xee)))
    );
}

#[test]
fn a_wrong_nid_or_incarnation_at_either_end() {
    for offset in [16, 24, 32, 40] {
        let stray = patched(noop(0), offset, &[0xfe]);
        let violation = Bench::new().receive(stray).err();
        assert_eq!(violation, Some(Violation::Misaddressed), "at {offset}");
    }
}

#[test]
fn a_handshake_on_an_open_connection() {
    for kind in [CONNREQ, CONNACK] {
        let violation = Bench::new().receive(handshake(kind, 8, 256, 4096)).err();
        assert_eq!(violation, Some(Violation::Handshake));
    }
}

#[test]
fn a_type_or_size_that_was_not_negotiated() {
    for extensions in [Extensions::NONE, REMOTE_INVALIDATION] {
        for (name, bytes) in [
            ("IMMEDIATE", immediate(&[0; 3977])),
            ("IMMEDIATE_FIRST", immediate_first(1, b"x")),
            ("IMMEDIATE_NEXT", immediate_next(FIRST_ROOM, b"x")),
            ("SHORT_GET", short_get(THEIRS, 1)),
            ("GET_DATA", get_data(THEIRS, b"x")),
            ("SINK_REQ", sink_req(THEIRS, THEIRS)),
        ] {
            let violation = Bench::with(extensions).receive(bytes).err();
            assert_eq!(violation, Some(Violation::Extension(name)));
        }
    }
}

#[test]
fn more_credits_than_were_spent() {
    for spent in 0..=DEPTH as u8 {
        for returned in [spent, spent + 1, 255] {
            let mut bench = Bench::new();
            (0..spent).for_each(|_| bench.submit(Route::Immediate, 0));
            let expected = (returned > spent).then_some(Violation::SurplusCredits(returned));
            assert_eq!(bench.receive(noop(returned)).err(), expected);
        }
    }
}

#[test]
fn a_message_without_a_credit() {
    for credited in [
        immediate(b"x"),
        put_req(THEIRS, LEN),
        get_req(THEIRS, &[(0, LEN)]),
    ] {
        let mut bench = Bench::new();
        for _ in 0..DEPTH {
            // A credit that is owed and was not sent is not the peer's yet.
            bench.consume(credited.clone());
        }
        assert_eq!(bench.receive(credited).err(), Some(Violation::Overdraft));
    }
}

#[test]
fn a_cookie_that_was_never_given_out() {
    for cookie in [[0; 8], [0xff; 8], [0, 0, 1, 0, 0, 0, 0, 0]] {
        for (name, answer) in answers(cookie) {
            let violation = Bench::new().receive(answer).err();
            assert_eq!(violation, Some(Violation::UnknownCookie(name)));
        }
    }
}

#[test]
fn an_answer_of_the_wrong_type() {
    for (start, suitable) in WAITING {
        for which in 0..4 {
            let mut bench = Bench::new();
            let (name, answer) = answers(start(&mut bench))[which].clone();
            let expected = (!suitable.contains(&name)).then_some(Violation::UnknownCookie(name));
            assert_eq!(bench.receive(answer).err(), expected);
        }
    }
}

#[test]
fn a_second_answer() {
    for (start, suitable) in WAITING {
        for (first, second) in (0..4).flat_map(|a| (0..4).map(move |b| (a, b))) {
            let mut bench = Bench::new();
            let answers = answers(start(&mut bench));
            if suitable.contains(&answers[first].0) {
                bench.receive(answers[first].1.clone()).unwrap();
                let (name, answer) = answers[second].clone();
                let violation = bench.receive(answer).err();
                assert_eq!(violation, Some(Violation::UnknownCookie(name)));
            }
        }
    }
}

#[test]
fn an_old_cookie_names_no_later_use_of_its_entry() {
    let mut bench = Bench::new();
    let first = bench.request(Route::Put, LEN);
    let mut cookie = first;
    for _ in 0..10 * DEPTH {
        let nak = patched(completion(PUT_NAK, cookie, 0), 7, &[1]);
        bench.receive(nak).unwrap();
        assert_eq!(bench.drain(), [Ok(0)]);
        cookie = bench.request(Route::Put, LEN);
        let violation = bench.receive(completion(PUT_NAK, first, 0)).err();
        assert_eq!(violation, Some(Violation::UnknownCookie("PUT_NAK")));
    }
}

#[test]
fn a_length_that_does_not_suit_the_buffer() {
    let length = |message, stated| {
        Some(Violation::Length {
            message,
            stated,
            buffer: LEN,
        })
    };
    for (fragments, stated) in [
        (vec![(0, LEN + 1)], LEN + 1),
        (vec![(0, LEN), (0, 1)], LEN + 1),
        // The sum would wrap around to a length that fits.
        (vec![(0, u32::MAX), (0, LEN)], u32::MAX),
    ] {
        let mut bench = Bench::new();
        let ack = put_ack(bench.request(Route::Put, LEN), THEIRS, &fragments);
        assert_eq!(bench.receive(ack).err(), length("PUT_ACK", stated));
        bench.post();
        assert_eq!(bench.ops.writes, []);
    }
    for stated in [LEN + 1, i32::MAX as u32] {
        let mut bench = Bench::new();
        let done = completion(GET_DONE, bench.request(Route::Get, LEN), stated as i32);
        assert_eq!(bench.receive(done).err(), length("GET_DONE", stated));
    }
    for stated in [0, LEN - 1, LEN + 1] {
        let mut bench = Bench::new();
        let done = completion(PUT_DONE, bench.expose(), stated as i32);
        assert_eq!(bench.receive(done).err(), length("PUT_DONE", stated));
    }
}

#[test]
fn a_negative_status_fails_only_its_transfer() {
    for ((start, _), kind) in WAITING.into_iter().zip([PUT_NAK, GET_DONE, PUT_DONE]) {
        for (status, errno) in [(-71, -71), (-4096, errno::EIO), (i32::MIN, errno::EIO)] {
            let mut bench = Bench::new();
            let cookie = start(&mut bench);
            bench.receive(completion(kind, cookie, status)).unwrap();
            assert_eq!(bench.drain(), [Err(Failure::remote(errno))]);
        }
    }
}

#[test]
fn each_violation_says_what_the_peer_sent() {
    let length = Violation::Length {
        message: "GET_DONE",
        stated: 9,
        buffer: 8,
    };
    for (violation, words) in [
        (Violation::Malformed(Malformed::Checksum), "checksum"),
        (Violation::Misaddressed, "incarnation"),
        (Violation::Handshake, "handshake"),
        (Violation::SurplusCredits(9), "9 credits"),
        (
            Violation::Extension("GET_DATA"),
            "beyond what was negotiated (GET_DATA)",
        ),
        (Violation::Sequence("NOOP"), "out of sequence (NOOP)"),
        (Violation::Overdraft, "no credit"),
        (Violation::UnknownCookie("PUT_ACK"), "PUT_ACK"),
        (length, "GET_DONE of 9 bytes for a buffer of 8"),
        (Violation::Header(-71), "LNet refused (error -71)"),
    ] {
        assert!(violation.to_string().contains(words), "{violation}");
    }
}
