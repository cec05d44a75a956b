// SPDX-License-Identifier: GPL-2.0

//! Which keys are invalidated before their transfers end.

use crate::{
    bench::{Bench, LEN, THEIRS},
    common::*,
};
use proto::{link::Violation, plan::Route};

type Steps = fn(&mut Bench);

#[test]
fn a_sink_is_invalidated_by_one_end_and_a_source_never() {
    let get_sink: Steps = |bench| {
        let done = completion(GET_DONE, bench.request(Route::Get, LEN), LEN as i32);
        bench.receive(done).unwrap();
    };
    let put_sink: Steps = |bench| {
        let done = completion(PUT_DONE, bench.expose(), LEN as i32);
        bench.receive(done).unwrap();
    };
    let get_source: Steps = |bench| bench.accept(get_req(THEIRS, &[(0, LEN)]), LEN);
    let put_source: Steps = |bench| {
        let ack = put_ack(bench.request(Route::Put, LEN), THEIRS, &[(0, LEN)]);
        bench.receive(ack).unwrap();
    };
    for (steps, sink) in [
        (get_sink, true),
        (put_sink, true),
        (get_source, false),
        (put_source, false),
    ] {
        for (extensions, peer_invalidates) in
            EXTENSIONS.into_iter().flat_map(|e| [(e, false), (e, true)])
        {
            let mut bench = Bench::with(extensions);
            (bench.ops.peer_invalidates, bench.ops.copyable) = (peer_invalidates, false);
            steps(&mut bench);
            bench.post();
            bench.complete();
            bench.post();
            let remote = extensions.remote_invalidation;
            assert_eq!(
                bench.ops.ended_keys,
                Vec::from_iter((remote && !sink).then_some(KEY))
            );
            let invalidates = sink && !(remote && peer_invalidates);
            assert_eq!(bench.ops.invalidated.len(), usize::from(invalidates));
            assert_eq!(bench.link.has_finished(), !invalidates);
            assert_eq!(bench.drain(), [Ok(LEN)]);
        }
    }
}

#[test]
fn a_sink_has_moved_before_its_key_is_invalidated() {
    let mut bench = Bench::new();
    let cookie = bench.expose();
    let moved = |bench: &Bench| Vec::from_iter(bench.link.buffers().map(|((), moved)| moved));
    assert_eq!(moved(&bench), [false]);
    bench
        .receive(completion(PUT_DONE, cookie, LEN as i32))
        .unwrap();
    assert_eq!(
        (moved(&bench), bench.link.has_finished()),
        (vec![true], false)
    );
}

#[test]
fn a_refusal_ends_no_key() {
    let mut bench = Bench::with(REMOTE_INVALIDATION);
    bench.consume(get_req(THEIRS, &[(0, LEN)]));
    bench.consume(put_req(THEIRS, LEN));
    bench.post();
    assert_eq!(bench.sent(), ["GET_DONE", "PUT_NAK"]);
    assert_eq!(bench.ops.ended_keys, []);
}

#[test]
fn a_sinks_cookie_depends_on_its_address_if_the_peer_may_invalidate() {
    let get: fn(&mut Bench) -> [u8; 8] = |bench| bench.request(Route::Get, LEN);
    for (start, kind, name) in [
        (get, GET_DONE, "GET_DONE"),
        (Bench::expose, PUT_DONE, "PUT_DONE"),
    ] {
        for extensions in EXTENSIONS {
            let guess = start(&mut Bench::with(extensions));
            let mut bench = Bench::with(extensions);
            bench.ops.secret = 0x8765_4321;
            let cookie = start(&mut bench);
            assert_eq!(cookie != guess, extensions.remote_invalidation);
            if cookie != guess {
                let violation = bench.receive(completion(kind, guess, LEN as i32)).err();
                assert_eq!(violation, Some(Violation::UnknownCookie(name)));
            }
            bench.receive(completion(kind, cookie, LEN as i32)).unwrap();
            assert_eq!(bench.drain(), [Ok(LEN)]);
        }
    }
}
