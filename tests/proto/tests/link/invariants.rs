// SPDX-License-Identifier: GPL-2.0

//! A driver that tells its link what cannot be.

use crate::{
    bench::{Bench, DEPTH, LEN, OFFER, THEIRS},
    common::*,
};
use proto::{
    link::{table_size, Id},
    plan::Route,
};

#[test]
fn a_completion_of_nothing_is_reported_once_and_ends_nothing() {
    // A NOOP, a transfer whose send has completed, a free entry, and one beyond the table.
    for id in [None, Some(Id(0)), Some(Id(1)), Some(Id(table_size(DEPTH)))] {
        let mut bench = Bench::new();
        bench.submit(Route::Put, LEN);
        bench.complete();
        assert_eq!(bench.link.take_broken(), None);

        bench.link.completed(id, 0);
        let (module, _) = bench.link.take_broken().expect("not reported");
        assert!(module.contains("::link"), "{module}");
        assert_eq!(bench.link.take_broken(), None);
        assert_eq!(bench.drain(), []);
    }
}

#[test]
fn an_answer_to_another_links_request_is_reported() {
    let delivery = || Bench::new().receive(put_req(THEIRS, LEN)).unwrap().unwrap();
    let Bench { link, ops, .. } = &mut Bench::new();
    assert_eq!(link.accept(ops, delivery(), &mut (), OFFER, 0), None);
    assert!(link.take_broken().is_some());
    link.consume(ops, delivery(), 0);
    assert!(link.take_broken().is_some());
}

#[test]
#[should_panic(expected = "a broken invariant")]
fn a_report_that_is_not_taken_fails_any_test() {
    Bench::new().link.completed(None, 0);
}
