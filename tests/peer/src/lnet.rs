// SPDX-License-Identifier: GPL-2.0

//! The LNet header inside a message, and what the LNet above the driver makes of it.

use crate::message::{little, Field, Message, ALL_ONES, FROM, TO};
use clap::ValueEnum;
use std::net::Ipv4Addr;

pub const DESTINATION: Field = little(48, 8);
pub const SOURCE: Field = little(56, 8);
pub const DESTINATION_PID: Field = little(64, 4);
pub const SOURCE_PID: Field = little(68, 4);
pub const OPERATION: Field = little(72, 4);
pub const PAYLOAD_LENGTH: Field = little(76, 4);
/// The part that depends on the operation.
pub const WORDS: [Field; 5] = [
    little(80, 8),
    little(88, 8),
    little(96, 8),
    little(104, 8),
    little(112, 8),
];
/// Where in its buffer a GET starts, under Lustre's LNet.
pub const SOURCE_OFFSET: Field = little(108, 4);
/// Both LNets give this back in their answer to a request.
pub const TAG: Field = little(84, 4);

pub const ACK: u64 = 0;
pub const PUT: u64 = 1;
pub const GET: u64 = 2;
pub const REPLY: u64 = 3;

pub const LOOPBACK: u64 = 9 << 48;
const PID: u64 = 12345;

/// The fields of `tests/kmod/minilnet/header.rs`.
pub mod mini {
    use super::{little, Field};

    pub const MAGIC: Field = little(80, 4);
    pub const LEN: Field = little(92, 4);
    pub const SEED: Field = little(96, 8);
    pub const OFFSET: Field = little(104, 4);
    pub const VERDICT: Field = little(111, 1);
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Lnet {
    Mini,
    /// Lustre's. The only buffers that it offers any peer are those for pings and pushes.
    Real,
}

/// The NID of an address on net 0.
pub fn nid(address: Ipv4Addr) -> u64 {
    (5 << 48) | u64::from(address.to_bits())
}

/// The payload that minilnet derives from a seed.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len + 8);
    let mut counter = seed;
    while bytes.len() < len {
        counter = counter.wrapping_add(0x9e37_79b9_7f4a_7c15);
        bytes.extend_from_slice(&(counter ^ (counter >> 29)).to_le_bytes());
    }
    bytes.truncate(len);
    bytes
}

/// Starts the header of a message that has its envelope.
fn header(message: Message, operation: u64, payload: usize) -> Message {
    let (from, to) = (message.get(FROM), message.get(TO));
    message
        .with(DESTINATION, to)
        .with(SOURCE, from)
        .with(DESTINATION_PID, PID)
        .with(SOURCE_PID, PID)
        .with(OPERATION, operation)
        .with(PAYLOAD_LENGTH, payload as u64)
}

/// Gives `message` the header of an ACK or a REPLY to `request`.
pub fn answer(message: Message, request: &Message, operation: u64, payload: usize) -> Message {
    let echo = |message: Message, word| message.with(word, request.get(word));
    WORDS
        .into_iter()
        .fold(header(message, operation, payload), echo)
}

impl Lnet {
    /// Gives `message` the header of a PUT or a GET that matches a buffer. `tag` is its seed too.
    pub fn request(self, message: Message, operation: u64, len: usize, tag: u64) -> Message {
        const PING_MATCH_BITS: u64 = 1 << 63;

        let message = header(message, operation, if operation == PUT { len } else { 0 });
        match self {
            Self::Mini => message
                .with(mini::MAGIC, u32::from_le_bytes(*b"mini").into())
                .with(TAG, tag)
                .with(mini::LEN, len as u64)
                .with(mini::SEED, tag)
                // The buffer's pages then have guard bytes on both sides of it.
                .with(mini::OFFSET, 100),
            // This handle asks for no ACK.
            Self::Real if operation == PUT => message
                .with(WORDS[0], ALL_ONES)
                .with(WORDS[1], ALL_ONES)
                .with(WORDS[2], PING_MATCH_BITS),
            Self::Real => message
                .with(TAG, tag)
                .with(WORDS[2], PING_MATCH_BITS)
                .with(WORDS[4], len as u64),
        }
    }

    /// The bytes that a GET asks for, from the node `nid`.
    pub fn wanted_by(self, get: &Message, nid: u64) -> Vec<u8> {
        const PING_MAGIC: u64 = 0x7069_6e67;
        const WITH_STATUS: u64 = 3;
        const UP: u64 = 0x15aa_c0de;

        match self {
            Self::Mini => pattern(get.get(mini::SEED), get.get(mini::LEN) as usize),
            Self::Real => {
                let heading = [PING_MAGIC | (WITH_STATUS << 32), PID | (2 << 32)];
                let words = heading.into_iter().chain([LOOPBACK, UP, nid, UP]);
                words.flat_map(u64::to_le_bytes).collect()
            }
        }
    }
}
