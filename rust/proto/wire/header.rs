// SPDX-License-Identifier: GPL-2.0

//! LNet's header, and the little of it that the driver needs.

use core::ops::Range;

/// The place of the header in a message that has one.
pub const HEADER: Range<usize> = 48..super::PAYLOAD_OFFSET;

/// The kinds of LNet message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LnetKind {
    /// Acknowledges a PUT.
    Ack,
    /// Carries data.
    Put,
    /// Asks for data.
    Get,
    /// Carries the data that a GET asked for.
    Reply,
}

/// An LNet header in wire form. It passes through unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LnetHeader(pub [u8; 72]);

/// A header in a message's body.
pub trait Header: Copy {
    /// Takes from a complete header as much as this type keeps.
    fn of(bytes: &[u8; 72]) -> Self;

    /// The complete header, if this type keeps it. Otherwise the encoder leaves the header's place
    /// in the message untouched.
    fn bytes(&self) -> Option<&[u8; 72]>;

    /// The length of the payload that it announces.
    fn payload_len(&self) -> u32;

    /// The portal of a PUT.
    fn portal(&self) -> Option<u32>;
}

fn word(bytes: &[u8; 72], offset: usize) -> u32 {
    let bytes = bytes.get(offset..).and_then(<[u8]>::first_chunk);
    bytes.map_or(0, |bytes| u32::from_le_bytes(*bytes))
}

impl LnetKind {
    /// The kind of a header, if it is a kind that may travel on a connection.
    pub fn of(bytes: &[u8; 72]) -> Option<Self> {
        match word(bytes, 24) {
            0 => Some(Self::Ack),
            1 => Some(Self::Put),
            2 => Some(Self::Get),
            3 => Some(Self::Reply),
            _ => None,
        }
    }
}

/// Whether the header's source is on LNet's loopback network.
pub(super) fn is_from_loopback(bytes: &[u8; 72]) -> bool {
    const LOOPBACK: u32 = 9;
    word(bytes, 12).wrapping_shr(16) == LOOPBACK
}

impl Header for LnetHeader {
    fn of(bytes: &[u8; 72]) -> Self {
        Self(*bytes)
    }

    fn bytes(&self) -> Option<&[u8; 72]> {
        Some(&self.0)
    }

    fn payload_len(&self) -> u32 {
        Announced::of(&self.0).payload_len()
    }

    fn portal(&self) -> Option<u32> {
        Announced::of(&self.0).portal()
    }
}

/// The payload length and portal of a header. The header itself stays in its buffer, so that the
/// data path need not copy it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Announced {
    len: u32,
    portal: Option<u32>,
}

impl Header for Announced {
    fn of(bytes: &[u8; 72]) -> Self {
        Self {
            len: word(bytes, 28),
            portal: (LnetKind::of(bytes) == Some(LnetKind::Put)).then(|| word(bytes, 64)),
        }
    }

    fn bytes(&self) -> Option<&[u8; 72]> {
        None
    }

    fn payload_len(&self) -> u32 {
        self.len
    }

    fn portal(&self) -> Option<u32> {
        self.portal
    }
}
