// SPDX-License-Identifier: GPL-2.0

//! Payloads that travel with their header, in one long message or in several.

use crate::{
    bench::{Bench, DEPTH},
    common::*,
};
use proto::{
    link::{LinkOps, Violation},
    plan::Route,
    sizing::reserved_slots,
};

const THREE_PARTS: [&str; 3] = ["IMMEDIATE_FIRST", "IMMEDIATE_NEXT", "IMMEDIATE_NEXT"];

fn payload(len: u32) -> Vec<u8> {
    (0..len).map(|at| (at % 251) as u8).collect()
}

#[test]
fn the_length_chooses_the_messages() {
    for (len, expected) in [
        (FIRST_ROOM, &["IMMEDIATE"][..]),
        (FIRST_ROOM + 1, &THREE_PARTS[..2]),
        (FIRST_ROOM + NEXT_ROOM, &THREE_PARTS[..2]),
        (FIRST_ROOM + NEXT_ROOM + 1, &THREE_PARTS),
        (CHAIN_ROOM, &THREE_PARTS),
        (CHAIN_ROOM + 1, &["PUT_REQ"]),
    ] {
        let mut bench = Bench::with(LONG_MESSAGES);
        bench.submit(Route::Put, len);
        assert_eq!(bench.sent(), expected);
    }
}

#[test]
fn parts_that_cannot_all_go_at_once_give_way_to_a_put_req() {
    let limits: [fn(&mut Bench, u16); 3] = [
        |bench, left| (left..DEPTH).for_each(|_| bench.submit(Route::Immediate, 0)),
        |bench, left| bench.ops.free_buffers = left.into(),
        |bench, left| bench.ops.free_slots = reserved_slots(DEPTH) + u32::from(left),
    ];
    for limit in limits {
        for (left, expected) in [(3, &THREE_PARTS[..]), (2, &["PUT_REQ"])] {
            let mut bench = Bench::with(LONG_MESSAGES);
            limit(&mut bench, left);
            bench.ops.sent.clear();
            bench.submit(Route::Put, CHAIN_ROOM);
            assert_eq!(bench.sent(), expected);
        }
    }
}

#[test]
fn what_cannot_be_copied_goes_by_rdma() {
    let mut bench = Bench::with(LONG_MESSAGES);
    bench.ops.copyable = false;
    bench.submit(Route::Put, 1);
    bench.submit(Route::Get, 1);
    assert_eq!(bench.sent(), ["PUT_REQ", "GET_REQ"]);
}

#[test]
fn lnet_gets_the_parts_together_and_frees_them_together() {
    let (mut bench, payload) = (Bench::with(LONG_MESSAGES), payload(CHAIN_ROOM));
    let received = chain(&payload)
        .into_iter()
        .map(|part| bench.receive(part).unwrap());
    let Ok([None, None, Some(delivery)]) = <[_; 3]>::try_from(Vec::from_iter(received)) else {
        panic!("not delivered with the last part");
    };
    for len in [0, FIRST_ROOM + 1, CHAIN_ROOM] {
        let parts = delivery
            .parts(len)
            .map(|(rx, part)| &bench.ops.received(rx)[part.range()]);
        assert!(Vec::from_iter(parts).concat() == payload[..len as usize]);
    }
    bench.link.consume(&mut bench.ops, delivery, 0);
    assert_eq!(bench.ops.reposted, [0, 1, 2]);
    assert!(bench
        .link
        .gauges()
        .any(|gauge| gauge == ("owed_credits", 3)));
}

#[test]
fn a_first_part_must_announce_a_length_that_takes_several() {
    for stated in [0, FIRST_ROOM, CHAIN_ROOM + 1] {
        let first = immediate_first(stated, &payload(FIRST_ROOM));
        let expected = Violation::Length {
            message: "IMMEDIATE_FIRST",
            stated,
            buffer: CHAIN_ROOM,
        };
        assert_eq!(
            Bench::with(LONG_MESSAGES).receive(first).err(),
            Some(expected)
        );
    }
}

#[test]
fn only_the_next_part_may_follow() {
    let parts = chain(&payload(FIRST_ROOM + 10));
    for (before, name, bytes) in [
        (0, "IMMEDIATE_NEXT", parts[1].clone()),
        (2, "IMMEDIATE_NEXT", parts[1].clone()),
        (
            1,
            "IMMEDIATE_NEXT",
            immediate_next(FIRST_ROOM + 1, &[0; 10]),
        ),
        (1, "IMMEDIATE_NEXT", immediate_next(FIRST_ROOM, &[0; 9])),
        (1, "IMMEDIATE_NEXT", immediate_next(FIRST_ROOM, &[0; 11])),
        (1, "IMMEDIATE_FIRST", parts[0].clone()),
        (1, "IMMEDIATE", immediate(&[0; 10])),
        (1, "NOOP", message(NOOP, &[])),
    ] {
        let mut bench = Bench::with(LONG_MESSAGES);
        for part in &parts[..before] {
            bench.receive(part.clone()).unwrap();
        }
        assert_eq!(bench.receive(bytes).err(), Some(Violation::Sequence(name)));
    }
}

#[test]
fn each_part_needs_a_credit() {
    for credits in 0..3 {
        let mut bench = Bench::with(LONG_MESSAGES);
        (credits..DEPTH).for_each(|_| bench.consume(immediate(b"x")));
        for (at, part) in (0..=credits).zip(chain(&payload(CHAIN_ROOM))) {
            assert_eq!(
                bench.receive(part).err(),
                (at == credits).then_some(Violation::Overdraft)
            );
        }
    }
}
