// SPDX-License-Identifier: GPL-2.0

//! Which keys are revoked before their transfers end.

use crate::{
    bench::{Bench, LEN, THEIRS},
    common::*,
};
use proto::plan::Route;

type Steps = fn(&mut Bench);

#[test]
fn a_sink_is_revoked_under_either_policy_and_a_source_under_one() {
    let get_sink: Steps = |bench| {
        let done = ending(GET_DONE, bench.request(Route::Get, LEN), LEN as i32);
        bench.receive(done).unwrap();
    };
    let put_sink: Steps = |bench| {
        let done = ending(PUT_DONE, bench.expose(), LEN as i32);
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
            (bench.port.registers, bench.port.stale_sources) = (true, stale);
            steps(&mut bench);
            bench.pump();
            bench.complete();
            bench.pump();
            let revokes = sink || !stale;
            assert_eq!(bench.port.revoked.len(), usize::from(revokes));
            assert_eq!(bench.link.has_finished(), !revokes);
            assert_eq!(bench.drain(), [Ok(LEN)]);
        }
    }
}
