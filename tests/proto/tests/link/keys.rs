// SPDX-License-Identifier: GPL-2.0

//! Which keys are invalidated before their transfers end.

use crate::{
    bench::{Bench, LEN, THEIRS},
    common::*,
};
use proto::plan::Route;

type Steps = fn(&mut Bench);

#[test]
fn a_sink_is_invalidated_under_either_policy_and_a_source_under_one() {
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
        for stale in [false, true] {
            let mut bench = Bench::new();
            (bench.ops.registers, bench.ops.stale_sources) = (true, stale);
            steps(&mut bench);
            bench.post();
            bench.complete();
            bench.post();
            let invalidates = sink || !stale;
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
