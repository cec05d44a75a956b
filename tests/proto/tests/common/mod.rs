// SPDX-License-Identifier: GPL-2.0

//! Messages built field by field, without the encoder.

// Each test program uses a part of this.
#![allow(dead_code)]

#[path = "../../../kmod/hooks/verbs/sink.rs"]
pub mod sink;

use proto::{
    failure::Blame,
    nid::Nid,
    wire::{Body, Descriptor, Endpoint, Extensions, LnetHeader, RemoteBuffer},
};

pub const LOCAL: Endpoint = Endpoint {
    nid: Nid(0x0005_0000_0a00_0001),
    incarnation: 0x1111_2222_3333_4444,
};
pub const PEER: Endpoint = Endpoint {
    nid: Nid(0x0005_0000_0a00_0002),
    incarnation: 0x5555_6666_7777_8888,
};

pub const CONNREQ: u8 = 0xc0;
pub const CONNACK: u8 = 0xc1;
pub const NOOP: u8 = 0xd0;
pub const IMMEDIATE: u8 = 0xd1;
pub const PUT_REQ: u8 = 0xd2;
pub const PUT_NAK: u8 = 0xd3;
pub const PUT_ACK: u8 = 0xd4;
pub const PUT_DONE: u8 = 0xd5;
pub const GET_REQ: u8 = 0xd6;
pub const GET_DONE: u8 = 0xd7;
pub const IMMEDIATE_FIRST: u8 = 0xe0;
pub const IMMEDIATE_NEXT: u8 = 0xe1;
pub const SHORT_GET: u8 = 0xe2;
pub const GET_DATA: u8 = 0xe3;
pub const SINK_REQ: u8 = 0xe4;

/// The most payload in a long IMMEDIATE or an IMMEDIATE_FIRST, in an IMMEDIATE_NEXT and in a GET_DATA.
pub const FIRST_ROOM: u32 = 8072;
pub const NEXT_ROOM: u32 = 8136;
pub const DATA_ROOM: u32 = 8132;
/// The most payload in a message of several parts.
pub const CHAIN_ROOM: u32 = 17_408;

pub const LONG_MESSAGES: Extensions = Extensions {
    long_messages: true,
    remote_invalidation: false,
};
pub const REMOTE_INVALIDATION: Extensions = Extensions {
    long_messages: false,
    remote_invalidation: true,
};
/// Every set of extensions, at the index that is its bits on the wire.
pub const EXTENSIONS: [Extensions; 4] = [
    Extensions::NONE,
    LONG_MESSAGES,
    REMOTE_INVALIDATION,
    Extensions::ALL,
];

pub const LNET_PUT: u32 = 1;
pub const LNET_GET: u32 = 2;

/// The key of every descriptor built here.
pub const KEY: u32 = 0x0102_0304;

/// The bytes of a capture's text.
pub fn from_hex(text: &str) -> Vec<u8> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let bytes = lines.flat_map(str::split_whitespace);
    bytes.map(|b| u8::from_str_radix(b, 16).unwrap()).collect()
}

pub fn lnet_header(kind: u32, payload_len: u32) -> LnetHeader {
    let mut header = [0; 72];
    header[24..28].copy_from_slice(&kind.to_le_bytes());
    header[28..32].copy_from_slice(&payload_len.to_le_bytes());
    LnetHeader(header)
}

/// A message from [`PEER`] to [`LOCAL`], in this machine's byte order.
pub fn message(kind: u8, body: &[&[u8]]) -> Vec<u8> {
    let body = body.concat();
    [
        &0x0be9_1b91u32.to_ne_bytes()[..],
        &0x12u16.to_ne_bytes(),
        &[kind, 0],
        &(48 + body.len() as u32).to_ne_bytes(),
        &[0; 4],
        &PEER.nid.0.to_ne_bytes(),
        &PEER.incarnation.to_ne_bytes(),
        &LOCAL.nid.0.to_ne_bytes(),
        &LOCAL.incarnation.to_ne_bytes(),
        &body,
    ]
    .concat()
}

/// `message` with `bytes` in place of what was at `offset`.
pub fn patched(mut message: Vec<u8>, offset: usize, bytes: &[u8]) -> Vec<u8> {
    message[offset..][..bytes.len()].copy_from_slice(bytes);
    message
}

pub fn handshake(kind: u8, depth: u16, fragments: u16, message_size: u32) -> Vec<u8> {
    let (depth, fragments) = (depth.to_ne_bytes(), fragments.to_ne_bytes());
    message(kind, &[&depth, &fragments, &message_size.to_ne_bytes()])
}

pub fn immediate(payload: &[u8]) -> Vec<u8> {
    let header = lnet_header(LNET_PUT, payload.len() as u32);
    message(IMMEDIATE, &[&header.0, payload])
}

pub fn put_req(cookie: [u8; 8], len: u32) -> Vec<u8> {
    message(PUT_REQ, &[&lnet_header(LNET_PUT, len).0, &cookie])
}

/// A descriptor of `(address, length)` fragments.
fn descriptor(fragments: &[(u64, u32)]) -> Vec<u8> {
    let mut bytes = [KEY, fragments.len() as u32].map(u32::to_ne_bytes).concat();
    for (address, len) in fragments {
        bytes.extend(len.to_ne_bytes());
        bytes.extend(address.to_ne_bytes());
    }
    bytes
}

pub fn put_ack(source: [u8; 8], sink: [u8; 8], fragments: &[(u64, u32)]) -> Vec<u8> {
    message(PUT_ACK, &[&source, &sink, &descriptor(fragments)])
}

pub fn get_req(cookie: [u8; 8], fragments: &[(u64, u32)]) -> Vec<u8> {
    let header = lnet_header(LNET_GET, 0);
    message(GET_REQ, &[&header.0, &cookie, &descriptor(fragments)])
}

/// A PUT_NAK, PUT_DONE or GET_DONE.
pub fn completion(kind: u8, cookie: [u8; 8], status: i32) -> Vec<u8> {
    message(kind, &[&cookie, &status.to_ne_bytes()])
}

/// The start of a payload of `total` bytes.
pub fn immediate_first(total: u32, part: &[u8]) -> Vec<u8> {
    message(IMMEDIATE_FIRST, &[&lnet_header(LNET_PUT, total).0, part])
}

pub fn immediate_next(at: u32, part: &[u8]) -> Vec<u8> {
    let len = part.len() as u32;
    message(
        IMMEDIATE_NEXT,
        &[&at.to_ne_bytes(), &len.to_ne_bytes(), part],
    )
}

/// The messages for a payload of more than [`FIRST_ROOM`] bytes.
pub fn chain(payload: &[u8]) -> Vec<Vec<u8>> {
    let (first, rest) = payload.split_at(FIRST_ROOM as usize);
    let starts = (FIRST_ROOM..).step_by(NEXT_ROOM as usize);
    let mut messages = vec![immediate_first(payload.len() as u32, first)];
    for (at, part) in starts.zip(rest.chunks(NEXT_ROOM as usize)) {
        messages.push(immediate_next(at, part));
    }
    messages
}

pub fn short_get(cookie: [u8; 8], len: u32) -> Vec<u8> {
    let header = lnet_header(LNET_GET, 0);
    message(SHORT_GET, &[&header.0, &cookie, &len.to_ne_bytes()])
}

pub fn get_data(cookie: [u8; 8], data: &[u8]) -> Vec<u8> {
    message(
        GET_DATA,
        &[&cookie, &(data.len() as u32).to_ne_bytes(), data],
    )
}

pub fn sink_req(sink: [u8; 8], source: [u8; 8]) -> Vec<u8> {
    message(SINK_REQ, &[&sink, &source])
}

pub const BLAMES: [Blame; 4] = [Blame::Nobody, Blame::Local, Blame::Remote, Blame::Timeout];
