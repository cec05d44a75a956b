// SPDX-License-Identifier: GPL-2.0

//! Messages built field by field, without the encoder.

// Each test program uses a part of this.
#![allow(dead_code)]

use proto::{
    failure::Blame,
    nid::Nid,
    wire::{Body, Descriptor, Endpoint, LnetHeader, RemoteBuffer},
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

pub const BLAMES: [Blame; 4] = [Blame::Nobody, Blame::Local, Blame::Remote, Blame::Timeout];

/// A decoded body, with what `remote` makes of its sink.
pub fn map_sink(
    body: Body<Descriptor>,
    remote: impl FnOnce(Descriptor) -> RemoteBuffer,
) -> Body<RemoteBuffer> {
    match body {
        Body::ConnReq(params) => Body::ConnReq(params),
        Body::ConnAck(params) => Body::ConnAck(params),
        Body::Noop => Body::Noop,
        Body::Immediate(header) => Body::Immediate(header),
        Body::PutReq(header, cookie) => Body::PutReq(header, cookie),
        Body::PutNak(completion) => Body::PutNak(completion),
        Body::PutAck {
            source,
            sink,
            target,
        } => Body::PutAck {
            source,
            sink,
            target: remote(target),
        },
        Body::PutDone(completion) => Body::PutDone(completion),
        Body::GetReq(header, cookie, sink) => Body::GetReq(header, cookie, remote(sink)),
        Body::GetDone(completion) => Body::GetDone(completion),
    }
}
