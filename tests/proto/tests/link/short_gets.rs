// SPDX-License-Identifier: GPL-2.0

//! GETs whose sink is registered only if the source asks for it.

use crate::{
    bench::{Bench, LEN, THEIRS},
    common::*,
};
use proto::{
    failure::{errno, Failure},
    link::Violation,
    plan::Route,
    wire::{Body, Cookie},
};

const SHORT: u32 = 5000;

/// A link that has sent a SHORT_GET, and the cookie of that.
fn getter() -> (Bench, [u8; 8]) {
    let mut bench = Bench::with(LONG_MESSAGES);
    let cookie = bench.request(Route::Get, SHORT);
    (bench, cookie)
}

/// A link that has sent a SINK_REQ, and the cookie of that.
fn source() -> (Bench, [u8; 8]) {
    let mut bench = Bench::with(LONG_MESSAGES);
    bench.ops.copyable = false;
    bench.accept(short_get(THEIRS, SHORT), SHORT);
    let cookie = bench.last_cookie();
    (bench, cookie)
}

fn length(message: &'static str, stated: u32, buffer: u32) -> Option<Violation> {
    Some(Violation::Length {
        message,
        stated,
        buffer,
    })
}

#[test]
fn a_get_is_short_if_its_answer_fits_a_message() {
    let mut bench = Bench::with(LONG_MESSAGES);
    bench.submit(Route::Get, DATA_ROOM);
    bench.submit(Route::Get, DATA_ROOM + 1);
    assert_eq!(bench.sent(), ["SHORT_GET", "GET_REQ"]);

    bench.accept(short_get(THEIRS, DATA_ROOM), DATA_ROOM);
    assert_eq!(
        bench.ops.sent[2..],
        [Body::GetData(Cookie(THEIRS), DATA_ROOM)]
    );
    let violation = bench.receive(short_get(THEIRS, DATA_ROOM + 1)).err();
    assert_eq!(violation, length("SHORT_GET", DATA_ROOM + 1, DATA_ROOM));
}

#[test]
fn get_data_fills_the_sink_without_a_key() {
    let (mut bench, cookie) = getter();
    bench.receive(get_data(cookie, b"data")).unwrap();
    assert_eq!(bench.drain(), [Ok(4)]);
    assert_eq!(bench.ops.filled, b"data");
    assert_eq!(bench.ops.invalidated, []);
}

#[test]
fn a_get_done_may_end_it_without_data() {
    for (status, outcome) in [
        (0, Ok(0)),
        (errno::ENODATA, Err(Failure::remote(errno::ENODATA))),
    ] {
        let (mut bench, cookie) = getter();
        bench.receive(completion(GET_DONE, cookie, status)).unwrap();
        assert_eq!(bench.drain(), [outcome]);
    }
}

#[test]
fn after_a_sink_req_the_link_registers_its_sinks() {
    let (mut bench, cookie) = getter();
    bench.receive(sink_req(cookie, THEIRS)).unwrap();
    bench.post();
    bench
        .receive(completion(GET_DONE, bench.last_cookie(), 100))
        .unwrap();
    assert_eq!(
        (bench.drain(), bench.ops.invalidated.len()),
        (vec![Ok(100)], 1)
    );
    bench.submit(Route::Get, SHORT);
    assert_eq!(bench.sent(), ["SHORT_GET", "PUT_ACK", "GET_REQ"]);
}

#[test]
fn a_source_writes_no_more_than_it_has() {
    let (mut bench, cookie) = source();
    bench.receive(put_ack(cookie, THEIRS, &[(0, LEN)])).unwrap();
    assert_eq!(bench.drain(), [Ok(SHORT)]);
    assert_eq!(bench.sent(), ["SINK_REQ", "GET_DONE"]);
}

#[test]
fn a_length_that_does_not_suit_the_buffer() {
    let (mut bench, cookie) = getter();
    let violation = bench
        .receive(get_data(cookie, &[0; SHORT as usize + 1]))
        .err();
    assert_eq!(violation, length("GET_DATA", SHORT + 1, SHORT));
    assert_eq!(bench.ops.filled, []);

    let (mut bench, cookie) = getter();
    let violation = bench.receive(completion(GET_DONE, cookie, 1)).err();
    assert_eq!(violation, length("GET_DONE", 1, 0));

    let (mut bench, cookie) = source();
    let violation = bench
        .receive(put_ack(cookie, THEIRS, &[(0, SHORT - 1)]))
        .err();
    assert_eq!(violation, length("PUT_ACK", SHORT - 1, SHORT));
}

#[test]
fn an_answer_of_the_wrong_type_or_a_second_one() {
    type Start = fn() -> (Bench, [u8; 8]);
    let registered: Start = || {
        let mut bench = Bench::with(LONG_MESSAGES);
        let cookie = bench.request(Route::Get, LEN);
        (bench, cookie)
    };
    let answers = |cookie| {
        [
            ("GET_DATA", get_data(cookie, b"x")),
            ("SINK_REQ", sink_req(cookie, THEIRS)),
            ("GET_DONE", completion(GET_DONE, cookie, 0)),
            ("PUT_ACK", put_ack(cookie, THEIRS, &[(0, SHORT)])),
            ("PUT_NAK", completion(PUT_NAK, cookie, -12)),
            ("PUT_DONE", completion(PUT_DONE, cookie, 0)),
        ]
    };
    for (start, suitable) in [(getter as Start, 0..3), (source, 3..5), (registered, 2..3)] {
        for which in 0..6 {
            let (mut bench, cookie) = start();
            let mut refused = vec![answers(cookie)[which].clone()];
            if suitable.contains(&which) {
                bench.receive(refused.remove(0).1).unwrap();
                refused.extend(answers(cookie));
            }
            for (name, answer) in refused {
                assert_eq!(
                    bench.receive(answer).err(),
                    Some(Violation::UnknownCookie(name))
                );
            }
        }
    }
}
