// SPDX-License-Identifier: GPL-2.0

//! Which completions are worth an event, and which NOOPs wait.

use crate::{
    bench::{Bench, DEPTH, LEN, THEIRS},
    common::*,
};
use proto::{moderation::WINDOW, plan::Route};

/// A link that has had an answer to each of many messages.
fn steady() -> Bench {
    let mut bench = Bench::new();
    for _ in 0..20 {
        bench.submit(Route::Immediate, 0);
        bench.drain();
        bench.consume(patched(immediate(b"pong"), 7, &[1]));
    }
    bench
}

#[test]
fn a_completion_is_awaited_if_it_ends_a_transfer_or_a_message_waits() {
    let mut bench = Bench::new();
    let cookie = bench.request(Route::Put, LEN);
    assert!(!bench.link.awaits_completion(false) && bench.link.awaits_completion(true));
    bench.receive(completion(PUT_NAK, cookie, 0)).unwrap();
    assert!(bench.link.awaits_completion(false));
    bench.drain();
    assert!(!bench.link.awaits_completion(false));
    bench.submit(Route::Immediate, 0);
    assert!(bench.link.awaits_completion(false));
}

#[test]
fn a_keepalives_completion_is_awaited() {
    let mut bench = Bench::new();
    bench.link.keep_alive(0, 0);
    assert!(bench.sends_noop() && bench.link.awaits_completion(false));
    bench.complete();
    assert!(!bench.link.awaits_completion(false));
}

#[test]
fn in_a_ping_pong_a_completion_waits_until_the_deadline() {
    let mut bench = steady();
    bench.submit(Route::Immediate, 0);
    assert_eq!(bench.link.deadline(), Some(WINDOW));
    for (now, awaited) in [(WINDOW - 1, false), (WINDOW, true)] {
        bench.now = now;
        bench.post();
        assert_eq!(bench.link.awaits_completion(false), awaited);
    }
    assert_eq!(bench.link.deadline(), None);
}

#[test]
fn in_a_ping_pong_only_a_servers_end_of_bulk_data_is_awaited() {
    let get_source: fn(&mut Bench) = |bench| bench.accept(get_req(THEIRS, &[(0, LEN)]), LEN);
    let put_sink: fn(&mut Bench) = |bench| {
        let done = completion(PUT_DONE, bench.expose(), LEN as i32);
        bench.receive(done).unwrap();
    };
    let put_source: fn(&mut Bench) = |bench| {
        let ack = put_ack(bench.request(Route::Put, LEN), THEIRS, &[(0, LEN)]);
        bench.receive(ack).unwrap();
    };
    let get_sink: fn(&mut Bench) = |bench| {
        let done = completion(GET_DONE, bench.request(Route::Get, LEN), LEN as i32);
        bench.receive(done).unwrap();
    };
    let table = [
        (get_source, false),
        (put_sink, false),
        (put_source, true),
        (get_sink, true),
    ];
    for (row, (steps, awaited)) in table.into_iter().enumerate() {
        let mut bench = steady();
        steps(&mut bench);
        for _ in 0..2 {
            bench.post();
            if row % 2 == 1 && bench.ops.invalidated.is_empty() {
                bench.complete();
            }
        }
        assert_eq!(bench.link.awaits_completion(false), awaited, "row {row}");
        bench.now = WINDOW;
        bench.post();
        assert!(bench.link.awaits_completion(false), "row {row}");
    }
}

#[test]
fn any_completion_waits_for_an_answer_that_is_due_but_only_until_the_deadline() {
    let mut bench = steady();
    let [first, _] = [(); 2].map(|()| bench.request(Route::Put, LEN));
    bench.receive(put_ack(first, THEIRS, &[(0, LEN)])).unwrap();
    bench.post();
    assert!(!bench.link.awaits_completion(false));
    assert_eq!(bench.link.deadline(), Some(WINDOW));
    bench.now = WINDOW;
    bench.post();
    assert!(bench.link.awaits_completion(false));
}

#[test]
fn in_a_ping_pong_a_noop_waits_until_the_deadline() {
    let mut bench = steady();
    bench.consume(immediate(b"more"));
    assert!(!bench.sends_noop());
    bench.now = WINDOW;
    assert!(bench.sends_noop());
}

#[test]
fn a_noop_does_not_wait_if_the_peer_has_no_credit() {
    let mut bench = steady();
    (1..DEPTH).for_each(|_| bench.consume(immediate(b"more")));
    assert!(bench.sends_noop());
}
