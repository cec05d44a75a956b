// SPDX-License-Identifier: GPL-2.0

//! What a link says it is waiting for, and when it sends a keepalive.

use crate::{
    bench::{Bench, DEPTH, LEN, OFFER, THEIRS},
    common::*,
};
use proto::{link::Wait, plan::Route};

#[test]
fn a_put_waits_from_its_queueing_and_anew_from_its_put_ack() {
    let mut bench = Bench::new();
    (bench.now, bench.ops.free_slots) = (10, 0);
    bench.submit(Route::Put, LEN);
    assert_eq!(bench.longest_wait(), Some((Wait::Resources, 10)));

    (bench.now, bench.ops.free_slots) = (20, 100);
    bench.post();
    assert_eq!(bench.longest_wait(), Some((Wait::Completion, 10)));
    bench.complete();
    assert_eq!(bench.longest_wait(), Some((Wait::Answer, 10)));

    bench.now = 30;
    let ack = put_ack(bench.last_cookie(), THEIRS, &[(0, LEN)]);
    bench.receive(ack).unwrap();
    assert_eq!(bench.longest_wait(), Some((Wait::Resources, 30)));
    bench.post();
    assert_eq!(bench.longest_wait(), Some((Wait::Completion, 30)));
    bench.complete();
    assert_eq!(bench.longest_wait(), None);
}

#[test]
fn the_oldest_wait_is_the_one_reported() {
    let mut bench = Bench::new();
    bench.now = 10;
    let get = bench.request(Route::Get, LEN);
    bench.now = 20;
    bench.request(Route::Put, LEN);
    bench.complete();
    assert_eq!(bench.longest_wait(), Some((Wait::Data, 10)));

    bench.receive(completion(GET_DONE, get, 1)).unwrap();
    assert_eq!(bench.drain(), [Ok(1)]);
    assert_eq!(bench.longest_wait(), Some((Wait::Answer, 20)));
}

#[test]
fn a_message_beyond_the_depth_waits_for_a_credit() {
    let mut bench = Bench::new();
    for now in 0..=DEPTH {
        bench.now = now.into();
        bench.submit(Route::Immediate, 0);
    }
    assert_eq!(bench.drain().len(), DEPTH.into());
    assert_eq!(bench.longest_wait(), Some((Wait::Credit, DEPTH.into())));
}

#[test]
fn the_time_that_lnet_holds_a_request_does_not_count() {
    let mut bench = Bench::new();
    let delivery = bench.receive(put_req(THEIRS, LEN)).unwrap().unwrap();
    assert_eq!(bench.longest_wait(), None);

    bench.now = 500_000;
    bench
        .link
        .accept(&mut bench.ops, delivery, &mut (), OFFER, bench.now);
    assert_eq!(bench.drain(), []);
    assert_eq!(bench.longest_wait(), Some((Wait::Data, 500_000)));
}

#[test]
fn a_keepalive_follows_an_interval_without_sending() {
    let mut bench = Bench::new();
    bench.now = 40;
    bench.submit(Route::Immediate, 0);
    bench.now = 139;
    bench.receive(message(NOOP, &[])).unwrap();
    assert_eq!(bench.link.keep_alive(100, 139), 140);
    assert!(!bench.sends_noop());

    bench.now = 140;
    assert_eq!(bench.link.keep_alive(100, 140), 240);
    assert!(bench.sends_noop());
    assert!(!bench.sends_noop());
    assert_eq!(bench.link.keep_alive(100, 200), 240);
}

#[test]
fn any_message_serves_as_the_keepalive() {
    let mut bench = Bench::new();
    bench.link.keep_alive(100, 100);
    bench.submit(Route::Immediate, 0);
    assert!(!bench.sends_noop());
}

#[test]
fn noops_that_never_complete_stop_at_two_and_time_out() {
    let mut bench = Bench::new();
    for (now, sent) in [(100, true), (200, true), (300, false)] {
        bench.now = now;
        bench.link.keep_alive(100, now);
        assert_eq!(bench.sends_noop(), sent);
        assert_eq!(bench.longest_wait(), Some((Wait::Completion, 100)));
    }
    bench.complete();
    assert_eq!(bench.longest_wait(), None);
    assert!(bench.sends_noop());
}
