// SPDX-License-Identifier: GPL-2.0

//! Messages as bytes, in which any field can take any value.
//!
//! It follows `Documentation/dev/wire-protocol.md`, and shares no code with the driver's codec.

use crate::verbs::Window;

/// Where a number is, and whether it is in the sender's byte order or always little-endian.
#[derive(Clone, Copy)]
pub struct Field {
    at: usize,
    size: usize,
    ordered: bool,
}

const fn ordered(at: usize, size: usize) -> Field {
    Field {
        at,
        size,
        ordered: true,
    }
}

pub const fn little(at: usize, size: usize) -> Field {
    Field {
        at,
        size,
        ordered: false,
    }
}

pub const O2IB_MAGIC: u64 = 0x0be9_1b91;
pub const LNET_MAGIC: u64 = 0x4572_6963;
pub const ALL_ONES: u64 = u64::MAX;
pub const MESSAGE_LIMIT: usize = 4096;
pub const LONG_MESSAGE_LIMIT: usize = 8192;
pub const MOST_FRAGMENTS: usize = 257;

pub const MAGIC: Field = ordered(0, 4);
pub const VERSION: Field = ordered(4, 2);
pub const TYPE: Field = ordered(6, 1);
pub const CREDITS: Field = ordered(7, 1);
pub const LENGTH: Field = ordered(8, 4);
pub const CHECKSUM: Field = ordered(12, 4);
pub const FROM: Field = ordered(16, 8);
pub const FROM_STAMP: Field = ordered(24, 8);
pub const TO: Field = ordered(32, 8);
pub const TO_STAMP: Field = ordered(40, 8);

pub const DEPTH: Field = ordered(48, 2);
pub const FRAGMENTS: Field = ordered(50, 2);
pub const MESSAGE_SIZE: Field = ordered(52, 4);

/// The cookie that a PUT_ACK, a PUT_NAK or a DONE gives back.
pub const COOKIE: Field = little(48, 8);
pub const STATUS: Field = ordered(56, 4);
/// The cookie that a PUT_ACK wants back.
pub const SINK_COOKIE: Field = little(56, 8);
/// The cookie that a PUT_REQ or a GET_REQ wants back.
pub const REQUEST_COOKIE: Field = little(120, 8);

/// Where in its payload an IMMEDIATE_NEXT goes on, and with how many bytes.
pub const PART_START: Field = ordered(48, 4);
pub const PART_LENGTH: Field = ordered(52, 4);
/// The most that a SHORT_GET wants.
pub const WANTED: Field = ordered(128, 4);

/// What a CONNREQ has for credits to offer both extensions, and what follows a CONNACK to grant them.
pub const OFFER: u64 = 0xa3;
pub const TRAILER: &[u8; 8] = b"o2ibext\x03";

/// A reject has [`MAGIC`], [`VERSION`] and these.
pub mod reject {
    use super::{ordered, Field};

    pub const REASON: Field = ordered(6, 1);
    pub const PADDING: Field = ordered(7, 1);
    pub const STAMP: Field = ordered(8, 8);
    pub const DEPTH: Field = ordered(16, 2);
    pub const FRAGMENTS: Field = ordered(18, 2);
    pub const MESSAGE_SIZE: Field = ordered(20, 4);
}

pub mod reason {
    pub const RACE: u64 = 1;
    pub const NO_RESOURCES: u64 = 2;
    pub const FATAL: u64 = 3;
    pub const INCOMPATIBLE: u64 = 4;
    pub const STALE: u64 = 5;
    pub const FRAGMENTS: u64 = 6;
    pub const DEPTH: u64 = 7;
    pub const SERVICE: u64 = 8;
    pub const EARLY: u64 = 9;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ConnReq = 0xc0,
    ConnAck = 0xc1,
    Noop = 0xd0,
    Immediate = 0xd1,
    PutReq = 0xd2,
    PutNak = 0xd3,
    PutAck = 0xd4,
    PutDone = 0xd5,
    GetReq = 0xd6,
    GetDone = 0xd7,
    ImmediateFirst = 0xe0,
    ImmediateNext = 0xe1,
    ShortGet = 0xe2,
    GetData = 0xe3,
    SinkReq = 0xe4,
}

impl Kind {
    pub fn name(self) -> &'static str {
        self.facts().0
    }

    /// Its size without payload or fragments.
    fn size(self) -> usize {
        self.facts().1
    }

    fn facts(self) -> (&'static str, usize) {
        match self {
            Self::ConnReq => ("CONNREQ", 56),
            Self::ConnAck => ("CONNACK", 56),
            Self::Noop => ("NOOP", 48),
            Self::Immediate => ("IMMEDIATE", 120),
            Self::PutReq => ("PUT_REQ", 128),
            Self::PutNak => ("PUT_NAK", 60),
            Self::PutAck => ("PUT_ACK", 72),
            Self::PutDone => ("PUT_DONE", 60),
            Self::GetReq => ("GET_REQ", 136),
            Self::GetDone => ("GET_DONE", 60),
            Self::ImmediateFirst => ("IMMEDIATE_FIRST", 120),
            Self::ImmediateNext => ("IMMEDIATE_NEXT", 56),
            Self::ShortGet => ("SHORT_GET", 132),
            Self::GetData => ("GET_DATA", 60),
            Self::SinkReq => ("SINK_REQ", 64),
        }
    }

    // The descriptor of a PUT_ACK or a GET_REQ.

    pub fn key(self) -> Field {
        ordered(self.size() - 8, 4)
    }

    pub fn count(self) -> Field {
        ordered(self.size() - 4, 4)
    }

    pub fn fragment_len(self, index: usize) -> Field {
        ordered(self.size() + 12 * index, 4)
    }

    pub fn fragment_address(self, index: usize) -> Field {
        ordered(self.size() + 12 * index + 4, 8)
    }
}

#[derive(Clone, Debug)]
pub struct Message {
    pub bytes: Vec<u8>,
    /// The key that it is to invalidate.
    pub invalidate: Option<u32>,
    big_endian: bool,
}

impl Message {
    fn blank(size: usize, big_endian: bool) -> Self {
        let bytes = vec![0; size];
        Self {
            bytes,
            invalidate: None,
            big_endian,
        }
        .with(MAGIC, O2IB_MAGIC)
        .with(VERSION, 0x12)
    }

    pub fn new(kind: Kind, big_endian: bool) -> Self {
        Self::blank(kind.size(), big_endian)
            .with(TYPE, kind as u64)
            .resized(kind.size())
    }

    pub fn reject(reason: u64, big_endian: bool) -> Self {
        Self::blank(24, big_endian).with(reject::REASON, reason)
    }

    pub fn received(bytes: Vec<u8>) -> Self {
        let big_endian = bytes.starts_with(&(O2IB_MAGIC as u32).to_be_bytes());
        Self {
            bytes,
            invalidate: None,
            big_endian,
        }
    }

    pub fn is(&self, kind: Kind) -> bool {
        self.get(TYPE) == kind as u64
    }

    /// A field that is beyond the end reads as 0.
    pub fn get(&self, field: Field) -> u64 {
        let mut value = [0; 8];
        if let Some(bytes) = self.bytes.get(field.at..field.at + field.size) {
            value[..field.size].copy_from_slice(bytes);
        }
        if field.ordered && self.big_endian {
            value[..field.size].reverse();
        }
        u64::from_le_bytes(value)
    }

    pub fn status(&self) -> i32 {
        self.get(STATUS) as i32
    }

    /// Stores as many of the low bytes of `value` as fit.
    pub fn with(mut self, field: Field, value: u64) -> Self {
        let bytes = &mut self.bytes[field.at..][..field.size];
        bytes.copy_from_slice(&value.to_le_bytes()[..field.size]);
        if field.ordered && self.big_endian {
            bytes.reverse();
        }
        self
    }

    pub fn plus(self, field: Field, change: i64) -> Self {
        let value = self.get(field).wrapping_add_signed(change);
        self.with(field, value)
    }

    /// Changes the number of bytes, and not what the message says of it.
    pub fn cut(mut self, size: usize) -> Self {
        self.bytes.resize(size, 0);
        self
    }

    pub fn resized(self, size: usize) -> Self {
        self.cut(size).with(LENGTH, size as u64)
    }

    pub fn with_payload(mut self, payload: &[u8]) -> Self {
        self.bytes.extend(payload);
        let size = self.bytes.len();
        self.resized(size)
    }

    pub fn with_checksum(self) -> Self {
        let add = |sum: u32, &byte: &u8| sum.rotate_left(1).wrapping_add(byte.into());
        let sum = self.bytes.iter().fold(0, add);
        self.with(CHECKSUM, sum.max(1).into())
    }

    /// Gives a message of `kind` a descriptor, with the key of the last fragment.
    pub fn with_sink(self, kind: Kind, fragments: &[Window]) -> Self {
        let message = self
            .resized(kind.size() + 12 * fragments.len())
            .with(kind.count(), fragments.len() as u64);
        (fragments.iter().enumerate()).fold(message, |message, (index, fragment)| {
            message
                .with(kind.key(), fragment.key.into())
                .with(kind.fragment_len(index), fragment.len as u64)
                .with(kind.fragment_address(index), fragment.address)
        })
    }

    pub fn sink(&self, kind: Kind) -> Vec<Window> {
        let fragment = |index| Window {
            key: self.get(kind.key()) as u32,
            address: self.get(kind.fragment_address(index)),
            len: self.get(kind.fragment_len(index)) as usize,
        };
        (0..self.get(kind.count()) as usize).map(fragment).collect()
    }
}
