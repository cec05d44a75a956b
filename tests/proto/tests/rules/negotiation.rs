// SPDX-License-Identifier: GPL-2.0

//! How two ends agree on extensions.

use crate::common::*;
use proto::{
    handshake::{Attempt, Request},
    wire::Extensions,
};

fn offering(extensions: Extensions) -> Attempt {
    let mut attempt = Attempt::new(8, 1000);
    attempt.extensions = extensions;
    attempt
}

/// What an end that `offered` makes of a CONNACK with this `trailer`.
fn agreed(offered: Extensions, trailer: &[u8]) -> Extensions {
    let answer = [&handshake(CONNACK, 8, 256, 4096), trailer].concat();
    offering(offered)
        .confirm(&answer, LOCAL, PEER.nid)
        .unwrap()
        .extensions
}

fn trailer(bits: u8) -> Vec<u8> {
    [&b"o2ibext"[..], &[bits]].concat()
}

#[test]
fn an_offer_is_signed_unless_it_is_empty_and_a_retry_repeats_it() {
    for (extensions, offer) in EXTENSIONS.into_iter().zip([0, 0xa1, 0xa2, 0xa3]) {
        let first = offering(extensions);
        for attempt in [first, first.repeat(0).unwrap()] {
            assert_eq!(attempt.request(LOCAL, PEER.nid).0.credits, offer);
        }
    }
}

#[test]
fn only_the_known_bits_of_a_signed_offer_count() {
    for offer in 0..=255 {
        let request = patched(handshake(CONNREQ, 8, 256, 4096), 7, &[offer]);
        let bits = if offer >> 4 == 0xa { offer & 3 } else { 0 };
        let read = Request::read(&request, 1023, true).unwrap();
        assert_eq!(read.extensions, EXTENSIONS[usize::from(bits)], "{offer:#x}");
    }
}

#[test]
fn a_trailer_is_sent_only_to_grant_something() {
    for (bits, extensions) in (0..).zip(EXTENSIONS) {
        assert_eq!(
            extensions.trailer().map(Vec::from),
            (bits > 0).then(|| trailer(bits))
        );
    }
}

#[test]
fn a_trailer_grants_nothing_unknown_or_unoffered() {
    for (offer, offered) in (0..).zip(EXTENSIONS) {
        for bits in 0..=255 {
            let expected = EXTENSIONS[usize::from(offer & bits)];
            assert_eq!(agreed(offered, &trailer(bits)), expected);
            // InfiniBand pads private data.
            assert_eq!(
                agreed(offered, &[trailer(bits), vec![0; 132]].concat()),
                expected
            );
        }
    }
}

#[test]
fn a_missing_or_garbled_trailer_grants_nothing() {
    let mut trailers = vec![
        vec![0; 140],
        vec![0xff; 140],
        [vec![0], trailer(3)].concat(),
    ];
    trailers.extend((0..8).map(|len| trailer(3)[..len].to_vec()));
    trailers.extend((0..7).map(|at| patched(trailer(3), at, b"?")));
    for trailer in trailers {
        assert_eq!(
            agreed(Extensions::ALL, &trailer),
            Extensions::NONE,
            "{trailer:?}"
        );
    }
}

#[test]
fn only_long_messages_enlarge_the_receives() {
    assert_eq!(
        EXTENSIONS.map(Extensions::message_size),
        [4096, 8192, 4096, 8192]
    );
}
