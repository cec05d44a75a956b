// SPDX-License-Identifier: GPL-2.0

//! The layouts and the checksum, stated a second time so that the codec is not its own judge.

use crate::common::*;

/// The `(offset, size)` of each integer that follows the sender's byte order.
type Fields = Vec<(usize, usize)>;

pub fn word(message: &[u8], offset: usize) -> u32 {
    u32::from_ne_bytes(message[offset..][..4].try_into().unwrap())
}

fn descriptor(message: &[u8], start: usize) -> Fields {
    let mut fields = vec![(start, 4), (start + 4, 4)];
    for index in 0..word(message, start + 4) as usize {
        let fragment = start + 8 + 12 * index;
        fields.extend([(fragment, 4), (fragment + 4, 8)]);
    }
    fields
}

fn reversed(bytes: &[u8], fields: &[(usize, usize)]) -> Vec<u8> {
    let mut bytes = bytes.to_vec();
    for &(offset, size) in fields {
        bytes[offset..][..size].reverse();
    }
    bytes
}

/// A message in this machine's byte order, as a machine of the other would have sent it.
pub fn swapped(message: &[u8]) -> Vec<u8> {
    let mut fields = vec![(0, 4), (4, 2), (8, 4), (16, 8), (24, 8), (32, 8), (40, 8)];
    fields.extend(match message[6] {
        CONNREQ | CONNACK => vec![(48, 2), (50, 2), (52, 4)],
        PUT_NAK | PUT_DONE | GET_DONE | GET_DATA => vec![(56, 4)],
        IMMEDIATE_NEXT => vec![(48, 4), (52, 4)],
        SHORT_GET => vec![(128, 4)],
        PUT_ACK => descriptor(message, 64),
        GET_REQ => descriptor(message, 128),
        _ => vec![],
    });
    let other = reversed(message, &fields);
    if word(message, 12) == 0 {
        return other;
    }
    let sum = checksum(&other[..word(message, 8) as usize], Char::Unsigned);
    patched(other, 12, &sum.swap_bytes().to_ne_bytes())
}

/// The same for a reject.
pub fn swapped_reject(reject: &[u8]) -> Vec<u8> {
    reversed(reject, &[(0, 4), (4, 2), (8, 8), (16, 2), (18, 2), (20, 4)])
}

/// How the sender's compiler reads a byte.
#[derive(Clone, Copy)]
pub enum Char {
    Signed,
    Unsigned,
}

pub fn checksum(message: &[u8], reading: Char) -> u32 {
    let mut sum = 0i64;
    for byte in patched(message.to_vec(), 12, &[0; 4]) {
        let term = match reading {
            Char::Signed if byte >= 0x80 => i64::from(byte) - 0x100,
            _ => i64::from(byte),
        };
        sum = (sum * 2 + (sum >> 31) + term).rem_euclid(1 << 32);
    }
    sum.max(1) as u32
}
