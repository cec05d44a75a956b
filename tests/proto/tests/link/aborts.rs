// SPDX-License-Identifier: GPL-2.0

//! What LNet is told of a transfer at each point where its connection can end.

use crate::common::BLAMES;
use crate::{
    bench::{Bench, LEN, OFFER, THEIRS},
    common::*,
};
use proto::{
    failure::{Blame, Failure, Progress},
    link::Outcome,
    plan::Route,
};

/// Ends the connection after `steps`, with each blame.
#[track_caller]
fn assert_abort(steps: impl Fn(&mut Bench), expected: impl Fn(Blame) -> Outcome) {
    for blame in BLAMES {
        let mut bench = Bench::new();
        steps(&mut bench);
        bench.link.abort(blame);
        assert_eq!(bench.finished(), [expected(blame)]);
        bench.link.abort(blame);
        assert_eq!(bench.finished(), []);
    }
}

fn aborted(progress: Progress) -> impl Fn(Blame) -> Outcome {
    move |blame| Err(Failure::aborted(progress, blame))
}

#[test]
fn a_send_that_did_not_complete_was_posted() {
    for (route, len) in [(Route::Immediate, 0), (Route::Put, LEN), (Route::Get, LEN)] {
        assert_abort(|b| b.submit(route, len), aborted(Progress::Posted));
    }
    assert_abort(
        |b| b.accept(get_req(THEIRS, &[(0, LEN)]), LEN),
        aborted(Progress::Posted),
    );
}

#[test]
fn a_request_without_an_answer_was_offered_or_exposed() {
    for (route, progress) in [
        (Route::Put, Progress::Offered),
        (Route::Get, Progress::Exposed),
    ] {
        let steps = |bench: &mut Bench| {
            bench.submit(route, LEN);
            bench.complete();
        };
        assert_abort(steps, aborted(progress));
    }
}

#[test]
fn an_answer_that_found_no_slot_was_queued() {
    for request in [put_req(THEIRS, LEN), get_req(THEIRS, &[(0, LEN)])] {
        let steps = |bench: &mut Bench| {
            bench.ops.free_slots = 0;
            bench.accept(request.clone(), LEN);
        };
        assert_abort(steps, aborted(Progress::Queued));
    }
}

#[test]
fn a_completion_after_the_close_still_counts() {
    let steps = |bench: &mut Bench| {
        bench.submit(Route::Immediate, 0);
        bench.link.close();
        bench.complete();
    };
    assert_abort(steps, |_| Ok(0));
}

#[test]
fn a_done_stands_although_this_ends_send_was_flushed() {
    let get = |bench: &mut Bench| {
        let done = completion(GET_DONE, bench.request(Route::Get, LEN), 100);
        bench.receive(done).unwrap();
    };
    assert_abort(get, |_| Ok(100));

    let put = |bench: &mut Bench| {
        let done = completion(PUT_DONE, bench.expose(), LEN as i32);
        bench.receive(done).unwrap();
    };
    assert_abort(put, |_| Ok(LEN));
}

/// The peer's LNet has seen the message, so a failure that invites a resend would show it twice.
#[test]
fn a_put_nak_stands_although_the_put_req_was_flushed() {
    for (status, outcome) in [(-12, Err(Failure::remote(-12))), (0, Ok(0))] {
        let steps = |bench: &mut Bench| {
            let nak = completion(PUT_NAK, bench.request(Route::Put, LEN), status);
            bench.receive(nak).unwrap();
        };
        assert_abort(steps, |_| outcome);
    }
}

#[test]
fn a_closed_link_leaves_held_requests_to_lnet() {
    let mut bench = Bench::new();
    let [accepted, declined] = [(); 2].map(|()| bench.receive(put_req(THEIRS, LEN)).unwrap());
    bench.link.abort(Blame::Nobody);

    let Bench { link, ops, .. } = &mut bench;
    assert_eq!(link.accept(ops, accepted.unwrap(), &mut (), OFFER, 0), None);
    link.consume(ops, declined.unwrap(), 0);
    assert!(bench.receive(immediate(b"late")).unwrap().is_none());
    assert_eq!(bench.drain(), []);
    assert_eq!(bench.ops.sent, []);
    assert_eq!(bench.ops.reposted, []);
}

#[test]
fn sinks_end_after_what_lnet_can_send_another_way() {
    let mut bench = Bench::new();
    bench.submit(Route::Get, LEN);
    bench.expose();
    bench.submit(Route::Put, LEN);
    bench.complete();
    bench.link.abort(Blame::Remote);
    let order = [Progress::Offered, Progress::Exposed, Progress::Exposed];
    assert_eq!(
        bench.finished(),
        order.map(|progress| aborted(progress)(Blame::Remote))
    );
}

#[test]
fn a_halted_link_receives_and_posts_nothing() {
    let mut bench = Bench::new();
    let cookie = bench.request(Route::Get, LEN);
    bench.link.halt();
    bench.link.keep_alive(0, 0);
    bench.submit(Route::Immediate, 0);
    bench.consume(put_req(THEIRS, LEN));
    bench.receive(completion(GET_DONE, cookie, 100)).unwrap();
    assert!(!bench.sends_noop());
    assert_eq!((bench.drain(), bench.sent()), (vec![], vec!["GET_REQ"]));
    assert_eq!(bench.ops.invalidated, []);
    bench.link.abort(Blame::Nobody);
    assert!(bench.finished().contains(&Ok(100)));
}
