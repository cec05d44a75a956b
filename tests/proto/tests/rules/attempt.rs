// SPDX-License-Identifier: GPL-2.0

//! The connecting side of the handshake.

use crate::common::*;
use proto::{
    handshake::{answer_time, next_query_time, Agreement, Attempt, HandshakeError, Refusal},
    nid::Nid,
    wire::{Body, ConnParams, Extensions, Malformed, Reason, Reject},
};

const GIVE_UP: u64 = 10_000;

#[test]
fn queries_of_an_address_start_short_and_end_after_five_seconds() {
    let ends = std::iter::successors(Some(0), |&waited| Some(waited + next_query_time(waited)?));
    assert_eq!(
        Vec::from_iter(ends),
        [0, 100, 200, 400, 800, 1600, 3200, 5000]
    );
    assert_eq!(next_query_time(5001), None);
}

fn attempt() -> Attempt {
    Attempt::new(32, GIVE_UP)
}

fn rejected(reason: u8, depth: u16, fragments: u16) -> Refusal {
    Refusal::Driver(Reject {
        version: 0x12,
        reason: Reason(reason),
        incarnation: PEER.incarnation,
        params: ConnParams {
            depth,
            fragments,
            message_size: 4096,
        },
    })
}

/// The depth and fragment limit that an attempt asks for, and its pause.
fn summary(attempt: Attempt) -> (u16, u16, u64) {
    let (envelope, Body::ConnReq(params)) = attempt.request(LOCAL, PEER.nid) else {
        panic!("asked with another message");
    };
    assert_eq!((envelope.from, envelope.credits), (LOCAL, 0));
    assert_eq!((envelope.to.nid, envelope.to.incarnation), (PEER.nid, 0));
    assert_eq!(params.message_size, 4096);
    (params.depth, params.fragments, attempt.pause)
}

#[test]
fn the_first_attempt_asks_at_once_for_256_fragments() {
    assert_eq!(summary(attempt()), (32, 256, 0));
}

#[test]
fn a_connack_may_lower_the_terms() {
    for (depth, fragments) in [(32, 256), (3, 16)] {
        let connack = handshake(CONNACK, depth, fragments, 4096);
        let agreement = attempt().confirm(&connack, LOCAL, PEER.nid);
        let expected = Agreement {
            peer: PEER,
            depth,
            extensions: Extensions::NONE,
        };
        assert_eq!(agreement, Ok(expected));
    }
}

#[test]
fn each_fault_of_a_connack_has_its_error() {
    let connack = |depth, fragments, size| handshake(CONNACK, depth, fragments, size);
    let with = |offset, bytes: &[u8]| patched(connack(8, 256, 4096), offset, bytes);
    let depth = |asked| HandshakeError::Depth { asked, limit: 32 };
    let other = Nid(PEER.nid.0 + 1);
    let other_bytes = other.0.to_ne_bytes();
    for (data, error) in [
        (Vec::new(), HandshakeError::Malformed(Malformed::Truncated)),
        (with(6, &[CONNREQ]), HandshakeError::WrongKind),
        (with(32, &other_bytes), HandshakeError::WrongReceiver(other)),
        (with(16, &other_bytes), HandshakeError::WrongSender(other)),
        (with(40, &[0; 8]), HandshakeError::Stale),
        (connack(33, 256, 4096), depth(33)),
        (connack(2, 256, 4096), depth(2)),
        (connack(8, 257, 4096), HandshakeError::Fragments(257)),
        (connack(8, 0, 4096), HandshakeError::Fragments(0)),
        (connack(8, 256, 4097), HandshakeError::MessageSize(4097)),
    ] {
        assert_eq!(attempt().confirm(&data, LOCAL, PEER.nid), Err(error));
    }
}

#[test]
fn each_refusal_is_retried_or_final() {
    let version_1 = Refusal::Driver(Reject {
        version: 0x11,
        ..Reject::bare(Reason::INCOMPATIBLE)
    });
    let paced = Some((32, 256, 10));
    for (refusal, next, words) in [
        (rejected(1, 8, 257), paced, "its own attempt"),
        (rejected(2, 8, 257), None, "out of resources"),
        (rejected(3, 8, 257), None, "invalid"),
        (rejected(4, 8, 257), paced, "incompatible"),
        (rejected(5, 8, 257), paced, "earlier start"),
        (rejected(6, 8, 16), Some((32, 16, 0)), "16 fragments"),
        (rejected(6, 8, 257), Some((32, 257, 10)), "257 fragments"),
        (rejected(6, 8, 256), None, "256 fragments"),
        (rejected(6, 8, 258), None, "258 fragments"),
        (rejected(6, 8, 0), None, "0 fragments"),
        (rejected(7, 8, 257), Some((8, 256, 0)), "depth of 8"),
        (rejected(7, 3, 257), Some((3, 256, 0)), "depth of 3"),
        (rejected(7, 2, 257), None, "depth of 2"),
        (rejected(7, 32, 257), None, "depth of 32"),
        (rejected(7, 64, 257), None, "depth of 64"),
        (rejected(8, 8, 257), None, "`service`"),
        (rejected(9, 8, 257), paced, "still starting"),
        (rejected(0, 8, 257), None, "unknown reason 0"),
        (rejected(10, 8, 257), None, "unknown reason 10"),
        (version_1, None, "version 0x11"),
        (Refusal::StaleQueuePair, paced, "old connection"),
        (Refusal::NoListener, None, "nothing listens"),
        (Refusal::Unclaimed, None, "that address"),
        (Refusal::Other(-104), None, "-104"),
    ] {
        let retry = attempt().retry(&refusal, false, 0);
        assert_eq!(retry.map(summary), next, "{refusal:?}");
        assert!(refusal.to_string().contains(words), "{refusal}");
    }
}

#[test]
fn a_lost_race_is_over_once_the_winner_has_connected() {
    assert_eq!(attempt().retry(&rejected(1, 8, 257), true, 0), None);
    assert!(attempt().retry(&rejected(7, 8, 257), true, 0).is_some());
}

#[test]
fn a_retry_keeps_what_earlier_ones_learnt() {
    let refusals = [rejected(7, 8, 257), rejected(6, 8, 16), rejected(5, 0, 0)];
    let last = refusals.iter().try_fold(attempt(), |attempt, refusal| {
        attempt.retry(refusal, false, 0)
    });
    assert_eq!(last.map(summary), Some((8, 16, 10)));
}

/// The pauses of all attempts against a peer that goes round `refusals`.
fn pauses(refusals: &[Refusal]) -> Vec<u64> {
    let (mut attempt, mut pauses) = (attempt(), Vec::new());
    for refusal in refusals.iter().cycle().take(100) {
        match attempt.retry(refusal, false, pauses.iter().sum()) {
            Some(next) => attempt = next,
            None => return pauses,
        }
        pauses.push(attempt.pause);
    }
    panic!("never gave up: {pauses:?}");
}

#[test]
fn pauses_double_up_to_a_second_until_the_time_is_up() {
    let pauses = pauses(&[rejected(1, 8, 257)]);
    assert_eq!(pauses[..7], [10, 20, 40, 80, 160, 320, 640]);
    assert_eq!(pauses[7..], [1000; 8]);
    assert_eq!(attempt().retry(&rejected(7, 8, 257), false, GIVE_UP), None);
}

#[test]
fn a_peer_that_keeps_changing_its_mind_is_paced_too() {
    let pauses = pauses(&[rejected(6, 8, 257), rejected(6, 8, 256)]);
    assert!(pauses.len() > 2 && !pauses.contains(&0), "{pauses:?}");
}

#[test]
fn an_answer_may_take_a_quarter_of_the_timeout_and_at_least_five_seconds() {
    let times = [0, 20_000, 50_000].map(answer_time);
    assert_eq!(times, [5000, 5000, 12_500]);
}

#[test]
fn a_repeated_attempt_is_paced_and_ends() {
    let first = attempt().repeat(0).unwrap();
    let second = first.repeat(0).unwrap();
    assert_eq!((first.depth, first.pause, second.pause), (32, 10, 20));
    assert_eq!(attempt().repeat(GIVE_UP - 10), None);
}

#[test]
fn requests_wait_for_a_queue_of_answers_and_not_for_silent_peers() {
    use proto::handshake::{room, PACING_TIME};

    assert_eq!(
        [0, 63, 64, 2000].map(|n| room(n, PACING_TIME - 1)),
        [64, 1, 0, 0]
    );
    assert_eq!(room(2000, PACING_TIME), u32::MAX);
}

#[test]
fn a_search_tries_each_privileged_source_port_once() {
    for (turn, first) in [
        (0, 1023),
        (1, 1022),
        (511, 512),
        (512, 1023),
        (u32::MAX, 512),
    ] {
        let mut ports = Vec::from_iter(proto::handshake::source_ports(turn));
        assert_eq!(ports[0], first);
        ports.sort_unstable();
        assert_eq!(ports, Vec::from_iter(512..1024));
    }
}
