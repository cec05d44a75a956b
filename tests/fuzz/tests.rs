// SPDX-License-Identifier: GPL-2.0

//! Each target on the inputs that are kept, and on seeded ones.

use crate::{common::from_hex, connection, decoder, handshake, seen::State::*, Reached};
use fastrand::Rng;
use std::{fs, panic, path::Path};

/// The files in a directory of this crate's, in the order of their names.
fn inputs(directory: &str) -> Vec<Vec<u8>> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(directory));
    let mut paths: Vec<_> = entries.unwrap().map(|e| e.unwrap().path()).collect();
    paths.sort();
    let read = |path| from_hex(&fs::read_to_string(path).unwrap());
    paths.iter().map(read).collect()
}

/// Captures and the inputs kept for `target`, with a few bytes changed, cut to `keep` bytes, and
/// followed by up to `noise` more.
fn mutants(target: &str, count: usize, keep: usize, noise: usize) -> impl Iterator<Item = Vec<u8>> {
    let (mut captures, mut rng) = (inputs("../proto/tests/captures"), Rng::with_seed(1));
    captures.extend(inputs(&format!("inputs/{target}")));
    (0..count).map(move |_| {
        let mut data = rng.choice(&captures).unwrap().clone();
        for _ in 0..rng.usize(..3) {
            let at = rng.usize(..data.len().min(150));
            data[at] = rng.u8(..) >> rng.u8(..8);
        }
        data.truncate(keep);
        data.extend((0..rng.usize(..=noise)).map(|_| rng.u8(..)));
        data
    })
}

fn check(
    target: &str,
    run: fn(&[u8], &mut Reached),
    seeded: impl Iterator<Item = Vec<u8>>,
    marks: &[&str],
) -> Reached {
    let mut reached = Reached::default();
    let kept = inputs(&format!("inputs/{target}"));
    for data in kept.into_iter().chain(seeded) {
        let result = panic::catch_unwind(panic::AssertUnwindSafe(|| run(&data, &mut reached)));
        assert!(result.is_ok(), "the {target} failed on {data:02x?}");
    }
    for mark in marks {
        assert!(reached.marks.contains(mark), "never {mark}");
    }
    reached
}

#[test]
fn the_decoder_keeps_its_rules() {
    let marks = [
        "CONNREQ",
        "CONNACK",
        "NOOP",
        "IMMEDIATE",
        "PUT_REQ",
        "PUT_NAK",
        "PUT_ACK",
        "PUT_DONE",
        "GET_REQ",
        "GET_DONE",
        "IMMEDIATE_FIRST",
        "IMMEDIATE_NEXT",
        "SHORT_GET",
        "GET_DATA",
        "SINK_REQ",
        "swapped",
        "wrong checksum",
        "surplus bytes",
        "reject",
        "bare reject",
    ];
    check(
        "decoder",
        decoder::run,
        mutants("decoder", 3000, 4096, 8),
        &marks,
    );
}

#[test]
fn the_handshake_keeps_its_rules() {
    let marks = [
        "granted",
        "lowered",
        "rejected",
        "confirmed",
        "offered extensions",
        "confirmed extensions",
        "crowded",
        "met",
        "met after one reject",
        "met after two rejects",
        "asked for less",
        "paused",
        "turned down",
        "out of time",
    ];
    check(
        "handshake",
        handshake::run,
        mutants("handshake", 10_000, 64, 90),
        &marks,
    );
}

#[test]
fn a_connection_keeps_its_rules() {
    let marks = [
        "opened early",
        "failed step",
        "malformed",
        "misaddressed",
        "late handshake",
        "surplus credits",
        "overdraft",
        "unknown cookie",
        "PUT_ACK",
        "PUT_DONE",
        "GET_DONE",
        "IMMEDIATE_FIRST",
        "SHORT_GET",
        "GET_DATA",
        "not negotiated",
        "out of sequence",
        "stalled",
        "settled",
        "answered after the release",
    ];
    let seeded = mutants("connection", 2000, 0, 2000);
    let reached = check("connection", connection::run, seeded, &marks);
    reached.states.assert_reached(&[
        SendQueueFull,
        OutOfCredits,
        OutOfAnswerReceives,
        OwnEntriesFull,
        PeerEntriesFull,
        WaitedForBuffer,
        WaitedForGetRegion,
        WaitedForPutRegion,
        WaitedForScatterList,
        Gathered,
        Registered,
        WaitedForMapping,
        LongImmediate,
        TwoParts,
        ThreeParts,
        FellBackToPutReq,
        GetDataCopied,
        ShortGetRefused,
        SinkGranted,
        SinkRefused,
        FellBackToGetReq,
        InvalidatedLocally,
        InvalidatedRemotely,
        Instalments,
        MapFailed,
        NoopAtMark,
        NoopBelowMark,
        TwoNoopsInFlight,
        Keepalive,
    ]);
}

#[test]
fn the_kept_connection_still_fills_the_table() {
    let reached = check("connection", connection::run, std::iter::empty(), &[]);
    reached.states.assert_reached(&[PeerEntriesFull]);
}
