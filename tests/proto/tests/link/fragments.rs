// SPDX-License-Identifier: GPL-2.0

//! Sinks of many fragments, as peers with FMR or a global region describe them.

use crate::{
    bench::{Bench, DEPTH, LEN, THEIRS},
    common::*,
};
use fastrand::Rng;
use proto::{
    failure::{errno, Failure},
    plan::Route,
    sizing::reserved_slots,
    wire::{Body, CompletionMsg, Cookie},
};

type Ranges = Vec<(u64, u32)>;

fn done(status: i32) -> CompletionMsg {
    CompletionMsg {
        cookie: Cookie(THEIRS),
        status,
    }
}

/// The first `len` bytes of `ranges`, without empty ranges and with neighbours joined.
fn prefix(ranges: &[(u64, u32)], mut len: u32) -> Ranges {
    let mut joined = Ranges::new();
    for &(address, size) in ranges {
        let size = size.min(len);
        len -= size;
        match joined.last_mut() {
            _ if size == 0 => {}
            Some((start, last)) if *start + u64::from(*last) == address => *last += size,
            _ => joined.push((address, size)),
        }
    }
    joined
}

fn assert_filled(bench: &mut Bench, sink: &[(u64, u32)], len: u32) {
    assert_eq!(bench.drain(), [Ok(len)]);
    let writes = &bench.ops.writes;
    assert!(writes.iter().all(|write| write.key == KEY && write.len > 0));
    let written: Ranges = writes.iter().map(|w| (w.address, w.len)).collect();
    assert_eq!(prefix(&written, u32::MAX), prefix(sink, len));
    assert_eq!(bench.ops.reposted, [0]);
}

fn sinks() -> Vec<Ranges> {
    let mut unaligned: Ranges = (0..257).map(|page| (page * 8192, 4096)).collect();
    (unaligned[0], unaligned[256].1) = ((8, 4088), 8);
    let mut sinks = vec![
        vec![(0, 1 << 20)],
        (0..256).map(|page| (page * 4096, 4096)).collect(),
        unaligned,
        (0..257).map(|at| (at * 2, 1)).collect(),
        vec![(0, 0), (0, 0), (64, 5000), (9000, 0), (0, 64), (1, 0)],
        vec![(u64::MAX - 5000, 5000)],
    ];
    let mut rng = Rng::with_seed(257);
    for _ in 0..50 {
        let count = rng.usize(1..=257);
        let fragment = |_| (rng.u64(..1 << 40), rng.u32(..4000) * rng.u32(..2));
        sinks.push((0..count).map(fragment).collect());
    }
    sinks
}

fn total(sink: &[(u64, u32)]) -> u32 {
    sink.iter().map(|&(_, len)| len).sum()
}

#[test]
fn a_put_fills_every_fragment_in_order() {
    for sink in sinks() {
        for write_limit in [u32::MAX, 1500] {
            let (mut bench, len) = (Bench::new(), total(&sink));
            bench.ops.write_limit = write_limit;
            let cookie = bench.request(Route::Put, 1 << 20);
            bench.receive(put_ack(cookie, THEIRS, &sink)).unwrap();
            assert_filled(&mut bench, &sink, len);
            assert_eq!(bench.ops.sent[1..], [Body::PutDone(done(len as i32))]);
        }
    }
}

#[test]
fn a_reply_may_end_anywhere_in_its_sink() {
    for sink in sinks() {
        let whole = total(&sink);
        for len in [0, whole.min(1), whole / 3, whole.saturating_sub(1), whole] {
            let mut bench = Bench::new();
            bench.accept(get_req(THEIRS, &sink), len);
            assert_filled(&mut bench, &sink, len);
            assert_eq!(bench.ops.sent, [Body::GetDone(done(len as i32))]);
        }
    }
}

#[test]
fn a_put_ack_for_no_bytes_gets_its_put_done() {
    let mut bench = Bench::new();
    let cookie = bench.request(Route::Put, LEN);
    bench.receive(put_ack(cookie, THEIRS, &[(0, 0)])).unwrap();
    assert_filled(&mut bench, &[], 0);
    assert_eq!(bench.ops.sent[1..], [Body::PutDone(done(0))]);
}

#[test]
fn a_reply_longer_than_its_sink_writes_nothing() {
    let mut bench = Bench::new();
    bench.accept(get_req(THEIRS, &[(0, 4096), (8192, 4096)]), 8193);
    assert_eq!(bench.drain(), [Err(Failure::remote(errno::EMSGSIZE))]);
    assert_eq!(bench.ops.writes, []);
    assert_eq!(bench.ops.sent, [Body::GetDone(done(errno::EMSGSIZE))]);
}

#[test]
fn a_source_that_runs_dry_fails_its_transfer() {
    let mut bench = Bench::new();
    bench.ops.write_limit = 0;
    bench.accept(get_req(THEIRS, &[(0, LEN)]), LEN);
    assert_eq!(bench.drain(), [Err(Failure::local(errno::EIO))]);
    assert_eq!(bench.ops.sent, [Body::GetDone(done(errno::EIO))]);
}

#[test]
fn answers_pass_writes_that_wait_for_slots() {
    let mut bench = Bench::new();
    bench.ops.free_slots = reserved_slots(DEPTH);
    bench.accept(get_req(THEIRS, &[(0, LEN)]), LEN);
    bench.consume(put_req(THEIRS, LEN));
    bench.expose();
    assert!(matches!(
        bench.ops.sent[..],
        [Body::PutNak(_), Body::PutAck { .. }]
    ));
    assert_eq!(bench.ops.writes, []);

    bench.ops.free_slots += 1;
    bench.post();
    assert_eq!(bench.ops.sent[2..], [Body::GetDone(done(LEN as i32))]);
}
