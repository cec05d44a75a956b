// SPDX-License-Identifier: GPL-2.0

//! The codec against what the C driver sent. Each file in `captures` says how it came about.
//!
//! What follows from that is stated here. What the C driver chose, such as an incarnation or a
//! cookie, is read at its offset from the capture that introduces it, and expected in the others.

use crate::{
    common::{from_hex, patched, sink::map_sink},
    layout::{checksum, swapped, swapped_reject, word, Char},
};
use proto::{
    handshake::{Agreement, Attempt, Host, Request},
    nid::Nid,
    wire::{
        self, decode, Body, CompletionMsg, ConnParams, Cookie, Endpoint, Envelope, Extensions,
        Header, LnetHeader, LnetKind, Malformed, Order, Reason, Reject, RemoteBuffer,
    },
};
use std::fs;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/captures");

fn capture(name: &str) -> Vec<u8> {
    from_hex(&fs::read_to_string(format!("{DIRECTORY}/{name}.hex")).expect(name))
}

fn long(name: &str, offset: usize) -> u64 {
    u64::from_le_bytes(capture(name)[offset..][..8].try_into().unwrap())
}

/// The incarnations of 10.0.0.1 and 10.0.0.2 on the connection that carried the transfers.
fn transfers() -> [u64; 2] {
    [long("connreq", 24), long("connack", 24)]
}

/// The same where the two had different `peer_credits`.
fn mismatch() -> [u64; 2] {
    [long("connreq-depth-32", 24), long("reject-queue-depth", 8)]
}

fn endpoint(run: [u64; 2], host: usize) -> Endpoint {
    Endpoint {
        nid: Nid(0x0005_0000_0a00_0000 + host as u64),
        incarnation: run[host - 1],
    }
}

fn params(depth: u16, fragments: u16) -> ConnParams {
    ConnParams {
        depth,
        fragments,
        message_size: 4096,
    }
}

fn cookie(name: &str, offset: usize) -> Cookie {
    Cookie(long(name, offset).to_le_bytes())
}

fn completion(name: &str, offset: usize, status: i32) -> CompletionMsg {
    CompletionMsg {
        cookie: cookie(name, offset),
        status,
    }
}

/// The LNet header of a capture, which must be of this kind and payload length.
fn header(name: &str, kind: LnetKind, len: u32) -> LnetHeader {
    let header = LnetHeader(capture(name)[48..120].try_into().unwrap());
    assert_eq!(
        (LnetKind::of(&header.0), header.payload_len()),
        (Some(kind), len)
    );
    header
}

fn sink(name: &str, offset: usize) -> RemoteBuffer {
    RemoteBuffer {
        key: word(&capture(name), offset),
        address: long(name, offset + 12),
        len: 65_536,
    }
}

/// Each captured message, with what it says.
fn messages() -> Vec<(&'static str, Envelope, Body<RemoteBuffer>)> {
    use LnetKind::{Get, Put};

    let put_ack = Body::PutAck {
        source: cookie("put-req", 120),
        sink: cookie("put-ack", 56),
        target: sink("put-ack", 64),
    };
    let get_sink = sink("get-req", 128);
    let get_req = Body::GetReq(header("get-req", Get, 0), cookie("get-req", 120), get_sink);
    let put_req = Body::PutReq(header("put-req", Put, 65_536), cookie("put-req", 120));
    let ping = Body::Immediate(header("immediate", Get, 0));
    let small_put = Body::Immediate(header("immediate-payload", Put, 1000));

    let summed_ping = Body::Immediate(header("immediate-cksum", Get, 0));
    let summed = [long("connreq-cksum", 24), long("immediate-cksum", 40)];
    let drops = [long("put-nak", 40), long("put-nak", 24)];

    // The name, the incarnations, the sending host and the body.
    #[rustfmt::skip]
    let table = [
        ("connreq", [transfers()[0], 0], 1, Body::ConnReq(params(8, 257))),
        ("connreq-depth-32", [mismatch()[0], 0], 1, Body::ConnReq(params(32, 257))),
        ("connreq-cksum", [summed[0], 0], 1, Body::ConnReq(params(8, 257))),
        ("connack", transfers(), 2, Body::ConnAck(params(8, 257))),
        ("noop", mismatch(), 1, Body::Noop),
        ("immediate", transfers(), 1, ping),
        ("immediate-payload", transfers(), 1, small_put),
        ("immediate-cksum", summed, 1, summed_ping),
        ("put-req", transfers(), 1, put_req),
        ("put-ack", transfers(), 2, put_ack),
        ("put-done", transfers(), 1, Body::PutDone(completion("put-ack", 56, 65_536))),
        ("put-nak", drops, 2, Body::PutNak(completion("put-nak", 48, 0))),
        ("get-req", transfers(), 1, get_req),
        ("get-done", transfers(), 2, Body::GetDone(completion("get-req", 120, 65_536))),
        ("get-done-no-match", drops, 2, Body::GetDone(completion("get-done-no-match", 48, -61))),
    ];
    let rows = table.map(|(name, run, host, body)| {
        let credits = capture(name)[7];
        let (from, to) = (endpoint(run, host), endpoint(run, 3 - host));
        (name, Envelope { from, to, credits }, body)
    });
    rows.into()
}

fn rejects() -> [(&'static str, Reject); 4] {
    let table = [
        ("reject-fatal", Reason::FATAL, params(0, 0)),
        ("reject-queue-depth", Reason::DEPTH, params(8, 257)),
        ("reject-race", Reason::RACE, params(8, 257)),
        ("reject-stale", Reason::STALE, params(8, 257)),
    ];
    table.map(|(name, reason, params)| {
        let reject = Reject {
            version: 0x12,
            reason,
            incarnation: long(name, 8),
            params,
        };
        (name, reject)
    })
}

/// Decodes a message whose sink, if it has one, is a single fragment.
fn read(bytes: &[u8]) -> (Envelope, Body<RemoteBuffer>) {
    let message = decode(bytes).unwrap();
    let remote = |sink: wire::Descriptor| {
        let remote = sink.fragment(bytes, 0).unwrap();
        assert_eq!((sink.total(), sink.fragment(bytes, 1)), (remote.len, None));
        Some(remote)
    };
    (message.envelope, map_sink(message.body, remote).unwrap())
}

/// A captured message without the transport's padding.
fn unpadded(name: &str) -> Vec<u8> {
    let mut bytes = capture(name);
    bytes.truncate(word(&bytes, 8) as usize);
    bytes
}

#[test]
fn every_capture_has_its_facts() {
    let files = fs::read_dir(DIRECTORY).unwrap();
    let files = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    let mut captured: Vec<_> = files.filter(|file| file.ends_with(".hex")).collect();
    let names = messages().into_iter().map(|(name, ..)| name);
    let names = names.chain(rejects().map(|(name, _)| name));
    let mut known: Vec<_> = names.map(|name| format!("{name}.hex")).collect();
    captured.sort();
    known.sort();
    assert_eq!(captured, known);
}

#[test]
fn messages_decode_in_either_byte_order() {
    for (name, envelope, body) in messages() {
        let bytes = capture(name);
        assert_eq!(read(&bytes), (envelope, body), "{name}");
        assert_eq!(read(&swapped(&bytes)), (envelope, body), "{name}");
    }
}

#[test]
fn messages_encode_byte_for_byte_in_either_byte_order() {
    for (name, envelope, body) in messages() {
        let native = unpadded(name);
        for (order, expected) in [(Order::Swapped, swapped(&native)), (Order::Native, native)] {
            let mut bytes = vec![0xee; body.size()];
            wire::encode(&mut bytes, order, &envelope, &body).unwrap();
            if let Some(part) = body.part() {
                bytes[part.range()].copy_from_slice(&expected[part.range()]);
            }
            if word(&expected, 12) != 0 {
                wire::seal(&mut bytes, order, wire::Signedness::Unsigned).unwrap();
            }
            assert_eq!(bytes, expected, "{name}, {order:?}");
            assert_eq!(wire::encode(&mut bytes[1..], order, &envelope, &body), None);
        }
    }
}

#[test]
fn the_c_drivers_checksums_verify() {
    for name in ["connreq-cksum", "immediate-cksum"] {
        let bytes = capture(name);
        assert_eq!(word(&bytes, 12), checksum(&bytes, Char::Unsigned));
        for at in 12..bytes.len() {
            let damaged = patched(bytes.clone(), at, &[bytes[at] ^ 1]);
            assert_eq!(decode(&damaged), Err(Malformed::Checksum), "{name} at {at}");
        }
    }
}

#[test]
fn the_payload_is_the_pattern_of_lst() {
    let bytes = capture("immediate-payload");
    let pattern = 0xeeb0_eeb1_eeb2_eeb3u64.to_le_bytes().repeat(125);
    let part = decode(&bytes).unwrap().body.part().unwrap();
    assert_eq!(bytes[part.range()], pattern);
    assert_eq!(part.range().end, bytes.len());
}

#[test]
fn a_capture_cut_at_any_length_is_truncated() {
    for (name, ..) in messages() {
        let bytes = unpadded(name);
        for len in 0..bytes.len() {
            assert_eq!(decode(&bytes[..len]), Err(Malformed::Truncated), "{name}");
        }
    }
}

#[test]
fn rejects_decode_and_encode_in_either_byte_order() {
    for (name, reject) in rejects() {
        let native = capture(name);
        let other = swapped_reject(&native);
        for (order, expected) in [(Order::Native, native), (Order::Swapped, other)] {
            assert_eq!(Reject::decode(&expected), Some(reject), "{name}");
            let mut bytes = [0xee; Reject::SIZE];
            reject.encode(&mut bytes, order).unwrap();
            assert_eq!(bytes, expected[..24], "{name}, {order:?}");
        }
    }
}

#[test]
fn a_short_or_old_reject_gives_only_its_reason() {
    let mut bytes = capture("reject-queue-depth");
    let bare = Reject::bare(Reason::DEPTH);
    for len in 0..Reject::SIZE {
        assert_eq!(Reject::decode(&bytes[..len]), (len > 6).then_some(bare));
    }

    bytes[..6].copy_from_slice(&[0x63, 0x69, 0x72, 0x45, 0x11, 0]);
    let version = 0x11;
    assert_eq!(Reject::decode(&bytes), Some(Reject { version, ..bare }));
    bytes[0] = 0;
    assert_eq!(Reject::decode(&bytes), None);
}

#[test]
fn the_handshake_answers_as_the_c_driver_did() {
    let host = |run| Host {
        endpoint: endpoint(run, 2),
        depth: 8,
        rejects_are_read: true,
    };
    let request = |name| Request::read(&capture(name), 1023, true).unwrap();

    assert_eq!(request("connreq").validate(&host(transfers())), Ok(()));
    let connack = request("connreq").grant(&host(transfers()), 8);
    assert_eq!(connack, Ok(read(&capture("connack"))));

    let error = request("connreq-depth-32").validate(&host(mismatch()));
    let reject = error.unwrap_err().reject(Some(&host(mismatch())));
    assert_eq!(Some(reject), Reject::decode(&capture("reject-queue-depth")));
}

#[test]
fn the_c_drivers_connack_is_confirmed() {
    // It echoes the fragment limit, which is 256 in this driver's request.
    let connack = patched(capture("connack"), 50, &256u16.to_le_bytes());
    let (local, peer) = (endpoint(transfers(), 1), endpoint(transfers(), 2));
    let mut attempt = Attempt::new(8, 0);
    attempt.extensions = Extensions::ALL;
    let agreement = attempt.confirm(&connack, local, peer.nid);
    let (depth, extensions) = (8, Extensions::NONE);
    assert_eq!(
        agreement,
        Ok(Agreement {
            peer,
            depth,
            extensions
        })
    );
}
