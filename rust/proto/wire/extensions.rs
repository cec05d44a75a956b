// SPDX-License-Identifier: GPL-2.0

//! What two of these drivers add to the protocol, and how they agree on it.

use super::{Body, Header, HANDSHAKE_SIZE, MESSAGE_SIZE, PAYLOAD_OFFSET};
use core::ops::Range;

/// The size of a receive buffer with [`Extensions::long_messages`].
pub const LONG_MESSAGE_SIZE: usize = 8192;
/// The largest payload of an IMMEDIATE_FIRST and its IMMEDIATE_NEXTs together. It fits Lustre's
/// short I/O of 16 KiB with its RPC.
pub const MAX_CHAINED: u32 = 17 << 10;
/// The most messages that such a payload takes. Every queue depth is at least this great.
pub const MAX_PARTS: usize = 3;
/// The largest payload of a GET_DATA.
pub const MAX_GET_DATA: u32 = (LONG_MESSAGE_SIZE - DATA_OFFSET) as u32;

/// Where the payload of an IMMEDIATE_NEXT starts, and that of a GET_DATA.
const NEXT_OFFSET: usize = 56;
const DATA_OFFSET: usize = 60;

/// The upper four bits of an offer. If Lustre later uses that byte, its value will not be mistaken
/// for an offer.
const SIGNATURE: u8 = 0xa0;
const LONG_MESSAGES: u8 = 1;
const REMOTE_INVALIDATION: u8 = 2;
const TRAILER_MAGIC: [u8; 7] = *b"o2ibext";

/// A set of extensions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extensions {
    /// Messages of [`LONG_MESSAGE_SIZE`], and the types that move small payloads in them.
    pub long_messages: bool,
    /// A DONE invalidates the key of the sink that it follows.
    pub remote_invalidation: bool,
}

impl Extensions {
    /// No extensions, as with the C driver.
    pub const NONE: Self = Self::from_bits(0);
    /// All extensions.
    pub const ALL: Self = Self::from_bits(u8::MAX);
    /// The size of the trailer that follows a CONNACK that grants any extension.
    pub const TRAILER_SIZE: usize = 8;

    const fn from_bits(bits: u8) -> Self {
        Self {
            long_messages: bits & LONG_MESSAGES != 0,
            remote_invalidation: bits & REMOTE_INVALIDATION != 0,
        }
    }

    fn bits(self) -> u8 {
        let bit = |on, bit| if on { bit } else { 0 };
        bit(self.long_messages, LONG_MESSAGES) | bit(self.remote_invalidation, REMOTE_INVALIDATION)
    }

    /// The extensions that are in both sets.
    pub fn common(self, other: Self) -> Self {
        Self::from_bits(self.bits() & other.bits())
    }

    /// The size of a receive buffer.
    pub fn message_size(self) -> usize {
        if self.long_messages {
            LONG_MESSAGE_SIZE
        } else {
            MESSAGE_SIZE
        }
    }

    /// The byte that offers these extensions. A CONNREQ carries it in the credits field, which
    /// other drivers ignore there.
    pub fn offer(self) -> u8 {
        match self.bits() {
            0 => 0,
            bits => SIGNATURE | bits,
        }
    }

    /// Reads an [offer](Self::offer).
    pub fn from_offer(offer: u8) -> Self {
        Self::from_bits(if offer & 0xf0 == SIGNATURE { offer } else { 0 })
    }

    /// The trailer that follows a CONNACK that grants these extensions.
    pub fn trailer(self) -> Option<[u8; Self::TRAILER_SIZE]> {
        let [a, b, c, d, e, f, g] = TRAILER_MAGIC;
        (self != Self::NONE).then(|| [a, b, c, d, e, f, g, self.bits()])
    }

    /// Reads the [trailer](Self::trailer) of a CONNACK.
    pub fn from_answer(data: &[u8]) -> Self {
        let bits = (data.get(HANDSHAKE_SIZE..))
            .and_then(|trailer| trailer.strip_prefix(&TRAILER_MAGIC)?.first());
        Self::from_bits(bits.copied().unwrap_or(0))
    }
}

/// The bytes of a payload that one message carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    /// The offset of the bytes in the payload.
    pub at: u32,
    /// The number of bytes.
    pub len: u32,
    /// The offset of the bytes in the message.
    offset: usize,
}

impl Part {
    /// The part that starts `at` this byte of a payload of `total` bytes that travels with its header.
    fn of(total: u32, at: u32) -> Self {
        let offset = if at == 0 { PAYLOAD_OFFSET } else { NEXT_OFFSET };
        let room = LONG_MESSAGE_SIZE.saturating_sub(offset) as u32;
        let len = total.saturating_sub(at).min(room);
        Self { at, len, offset }
    }

    /// All parts of a payload of `total` bytes that travels with its header. An empty payload has
    /// one empty part.
    pub fn all(total: u32) -> impl Iterator<Item = Self> {
        core::iter::successors(Some(Self::of(total, 0)), move |part| {
            let at = part.at.saturating_add(part.len);
            (at < total).then(|| Self::of(total, at))
        })
    }

    /// The range of the part's bytes in its message.
    pub fn range(&self) -> Range<usize> {
        self.offset..self.offset.saturating_add(self.len as usize)
    }
}

impl<S, H: Header> Body<S, H> {
    /// The part of a payload that the message carries, if its type carries one.
    #[inline(always)]
    pub fn part(&self) -> Option<Part> {
        let (at, len, offset) = match *self {
            Self::Immediate(header) => (0, header.payload_len(), PAYLOAD_OFFSET),
            Self::ImmediateFirst(header) => return Some(Part::of(header.payload_len(), 0)),
            Self::ImmediateNext { at, len } => (at, len, NEXT_OFFSET),
            Self::GetData(_, len) => (0, len, DATA_OFFSET),
            _ => return None,
        };
        Some(Part { at, len, offset })
    }

    /// Whether its type needs [`Extensions::long_messages`].
    pub fn is_extension(&self) -> bool {
        matches!(
            self,
            Self::ImmediateFirst(_)
                | Self::ImmediateNext { .. }
                | Self::ShortGet(..)
                | Self::GetData(..)
                | Self::SinkReq { .. }
        )
    }
}
