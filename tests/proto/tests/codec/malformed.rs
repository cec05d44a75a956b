// SPDX-License-Identifier: GPL-2.0

//! Bytes that are no message, and the limits on either side of that.

use crate::{
    common::*,
    layout::{checksum, swapped, word, Char},
};
use fastrand::Rng;
use proto::{
    plan::Cursor,
    wire::{self, decode, Body, Malformed, Order, Reject},
};

const COOKIE: [u8; 8] = [1, 2, 3, 4, 5, 6, 7, 8];

fn one_of_each() -> Vec<Vec<u8>> {
    let fragments = [(0xffff_8880_0000_0008, 4088), (0x2000, 4096), (0, 1)];
    vec![
        handshake(CONNREQ, 8, 256, 4096),
        handshake(CONNACK, 8, 257, 4096),
        message(NOOP, &[]),
        immediate(&[0x7f, 0x80, 0xff, 0]),
        put_req(COOKIE, 8192),
        completion(PUT_NAK, COOKIE, -12),
        put_ack(COOKIE, [9; 8], &fragments),
        completion(PUT_DONE, COOKIE, 8192),
        get_req(COOKIE, &fragments),
        completion(GET_DONE, COOKIE, -61),
        immediate_next(FIRST_ROOM, &[0x80; 3]),
        short_get(COOKIE, 5000),
        get_data(COOKIE, &[0x80; 3]),
        sink_req(COOKIE, [9; 8]),
        immediate_first(4, &[0x80; 4]),
    ]
}

fn with_word(message: Vec<u8>, offset: usize, word: u32) -> Vec<u8> {
    patched(message, offset, &word.to_ne_bytes())
}

#[test]
fn each_fault_has_its_name() {
    use Malformed::*;

    let noop = || message(NOOP, &[]);
    let version = |version: u16| patched(noop(), 4, &version.to_ne_bytes());
    let count = |count| with_word(put_ack(COOKIE, COOKIE, &[(0, 1)]), 68, count);
    #[rustfmt::skip]
    let table = [
        (with_word(noop(), 8, u32::MAX), Truncated, "truncated"),
        (count(2), Truncated, "truncated"),
        (with_word(noop(), 0, 0x4572_6963), Magic(0x4572_6963), "0x45726963"),
        (version(0x11), Version(0x11), "0x11 instead of 0x12"),
        (version(0x13), Version(0x13), "0x13 instead of 0x12"),
        (version(0x1200), Version(0x1200), "0x1200"),
        (message(0xd8, &[]), Kind(0xd8), "0xd8"),
        (with_word(noop(), 12, 1), Checksum, "checksum"),
        (patched(noop(), 16, &[0xff; 8]), Anonymous, "source NID"),
        (count(0), FragmentCount(0), "0 fragments"),
        (count(0x1_0001), FragmentCount(0x1_0001), "65537 fragments"),
        (get_req(COOKIE, &[(0, 1); 258]), FragmentCount(258), "258 fragments"),
        (get_req(COOKIE, &[(0, 1), (u64::MAX - 1, 3)]), FragmentRange, "wraps"),
        (message(IMMEDIATE, &[&lnet_header(4, 0).0]), LnetKind, "LNet header"),
        (patched(immediate(&[]), 56, &(9u64 << 48).to_le_bytes()), Loopback, "loopback"),
        (put_req(COOKIE, (1 << 20) + 1), PayloadLength((1 << 20) + 1), "1048577"),
    ];
    for (bytes, fault, words) in table {
        assert_eq!(decode(&bytes), Err(fault));
        assert!(fault.to_string().contains(words), "{fault}");
    }
}

#[test]
fn the_largest_messages_are_taken() {
    for largest in [
        immediate(&[0xaa; 3976]),
        put_req(COOKIE, 1 << 20),
        put_ack(COOKIE, COOKIE, &[(0, 4096); 257]),
        get_req(COOKIE, &[(0, 4096); 257]),
    ] {
        assert!(largest.len() <= wire::MESSAGE_SIZE);
        assert_eq!(decode(&largest).err(), None);
        assert_eq!(decode(&swapped(&largest)).err(), None);
    }
}

#[test]
fn only_fifteen_types_are_known() {
    for kind in 0..=255 {
        let unknown = decode(&message(kind, &[])) == Err(Malformed::Kind(kind));
        assert_eq!(
            unknown,
            !matches!(kind, 0xc0 | 0xc1 | 0xd0..=0xd7 | 0xe0..=0xe4)
        );
    }
}

#[test]
fn the_lnet_header_must_suit_the_type() {
    for (bytes, suitable) in [
        (immediate(&[]), &[0u32, 1, 2, 3][..]),
        (put_req(COOKIE, 8192), &[1, 3]),
        (get_req(COOKIE, &[(0, 8192)]), &[2]),
        (immediate_first(0, &[]), &[1, 3]),
        (short_get(COOKIE, 5000), &[2]),
    ] {
        for kind in 0..6u32 {
            let fault = decode(&patched(bytes.clone(), 72, &kind.to_le_bytes())).err();
            let expected = (!suitable.contains(&kind)).then_some(Malformed::LnetKind);
            assert_eq!(fault, expected);
        }
    }
}

#[test]
fn a_message_cut_at_any_length_is_truncated() {
    for whole in one_of_each() {
        for len in 0..whole.len() {
            assert_eq!(decode(&whole[..len]), Err(Malformed::Truncated));
            assert_eq!(decode(&swapped(&whole)[..len]), Err(Malformed::Truncated));
            let admitted = with_word(whole.clone(), 8, len as u32);
            assert_eq!(decode(&admitted[..len]), Err(Malformed::Truncated));
        }
    }
}

#[test]
fn no_field_is_read_from_beyond_the_stated_length() {
    for whole in one_of_each() {
        // A payload need only lie within the bytes received.
        let fields = match whole[6] {
            IMMEDIATE | IMMEDIATE_FIRST => 120,
            IMMEDIATE_NEXT => 56,
            GET_DATA => 60,
            _ => whole.len(),
        };
        for len in 0..fields as u32 {
            let understated = with_word(whole.clone(), 8, len);
            assert_eq!(decode(&understated), Err(Malformed::Truncated));
        }
    }
}

#[test]
fn surplus_bytes_are_ignored() {
    for whole in one_of_each() {
        let expected = Ok(decode(&whole).unwrap());
        let padded = [&whole[..], &[0xee; 140]].concat();
        assert_eq!(decode(&padded), expected);
        let len = padded.len() as u32;
        assert_eq!(decode(&with_word(padded, 8, len)), expected);
    }
}

#[test]
fn both_readings_of_the_checksum_pass_and_no_other() {
    for plain in one_of_each() {
        let [signed, unsigned] = [Char::Signed, Char::Unsigned].map(|c| checksum(&plain, c));
        let mut sealed = plain.clone();
        wire::seal(&mut sealed, Order::Native, wire::Signedness::Signed).unwrap();
        assert_eq!(word(&sealed, 12), signed);
        assert_ne!(signed, unsigned);
        for sum in [signed, unsigned] {
            let sealed = with_word(plain.clone(), 12, sum);
            assert_eq!(decode(&[&sealed[..], b"padding"].concat()), decode(&plain));
            for at in 12..sealed.len() {
                let damaged = patched(sealed.clone(), at, &[sealed[at] ^ 0x10]);
                assert_eq!(decode(&damaged), Err(Malformed::Checksum), "at {at}");
            }
        }

        let mut sealed = plain.clone();
        wire::seal(&mut sealed, Order::Native, wire::Signedness::Unsigned).unwrap();
        assert_eq!(sealed, with_word(plain, 12, unsigned));
    }
}

#[test]
fn a_sum_of_zero_is_sent_as_one() {
    let mut zeros = [0; 48];
    wire::seal(&mut zeros, Order::Native, wire::Signedness::Unsigned).unwrap();
    assert_eq!(zeros[12..16], 1u32.to_ne_bytes());
}

/// Whatever parses must be safe to act on. Says whether `bytes` did.
fn is_usable(bytes: &[u8]) -> bool {
    if let Some(reject) = Reject::decode(bytes) {
        assert_eq!(reject.reason.0, bytes[6]);
    }
    match decode(bytes).map(|message| message.body) {
        Err(_) => return false,
        Ok(Body::PutAck { target: sink, .. } | Body::GetReq(_, _, sink)) => {
            let mut cursor = Cursor::new(sink, sink.total());
            while let Some(remote) = cursor.next(bytes) {
                assert!(remote.address.checked_add(remote.len.into()).is_some());
                cursor.advance(remote.len);
            }
            assert!(cursor.is_done());
        }
        Ok(body) => assert!(body
            .part()
            .is_none_or(|part| part.range().end <= bytes.len())),
    }
    true
}

#[test]
fn noise_is_refused_or_usable() {
    let mut rng = Rng::with_seed(1);
    let mut usable = 0;
    for _ in 0..10_000 {
        let mut noise = vec![0; rng.usize(..200)];
        rng.fill(&mut noise);
        assert!(!is_usable(&noise));
        let kind = [rng.u8(0xd0..=0xd7), rng.u8(0xe0..=0xe4)][rng.usize(..2)];
        usable += u32::from(is_usable(&message(kind, &[&noise])));
    }
    assert!((1000..9000).contains(&usable), "{usable}");
}

#[test]
fn a_damaged_message_is_refused_or_usable() {
    let mut rng = Rng::with_seed(2);
    let samples = one_of_each().into_iter().flat_map(|m| [swapped(&m), m]);
    for sample in samples {
        let mut usable = 0;
        for _ in 0..2000 {
            let mut bytes = sample.clone();
            for _ in 0..rng.u8(1..5) {
                let (at, len) = (rng.usize(..bytes.len()), rng.usize(1..9));
                let value = [0, 1, 0xff, rng.u8(..)][rng.usize(..4)];
                bytes[at..].iter_mut().take(len).for_each(|b| *b = value);
            }
            usable += u32::from(is_usable(&bytes));
        }
        assert!((100..1900).contains(&usable), "{usable}");
    }
}
