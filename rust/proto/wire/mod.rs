// SPDX-License-Identifier: GPL-2.0

//! The messages of protocol version 2, and their encoding.
//!
//! `Documentation/dev/wire-protocol.md` has the layouts.

mod checksum;
mod decode;
mod encode;
mod extensions;
mod fields;
mod header;
mod reject;

pub use checksum::{seal, Signedness};
pub use decode::{decode, decode_as, Descriptor, Malformed};
pub use encode::encode;
pub use extensions::{Extensions, Part, LONG_MESSAGE_SIZE, MAX_CHAINED, MAX_GET_DATA, MAX_PARTS};
pub use header::{Announced, Header, LnetHeader, LnetKind, HEADER};
pub use reject::{Reason, Reject};

use super::nid::Nid;

/// The only version spoken.
pub const VERSION: u16 = 0x12;
/// The size of a receive buffer, and so the most that a message may take, without extensions.
pub const MESSAGE_SIZE: usize = 4096;
/// The size of a CONNREQ or CONNACK.
pub const HANDSHAKE_SIZE: usize = 56;
/// The largest message that [`encode()`] makes, other than those with a payload.
pub const CONTROL_SIZE: usize = 148;
/// Where an IMMEDIATE's payload starts.
pub const PAYLOAD_OFFSET: usize = 120;
/// The largest payload of an IMMEDIATE, without extensions.
pub const MAX_IMMEDIATE: u32 = (MESSAGE_SIZE - PAYLOAD_OFFSET) as u32;
/// The largest payload of any LNet message.
pub const MAX_PAYLOAD: u32 = 1 << 20;
/// The most fragments in a descriptor. It does not follow the page size.
pub const MAX_FRAGMENTS: u16 = 257;

const MAGIC: u32 = 0x0be9_1b91;

mod kind {
    pub(super) const CONNREQ: u8 = 0xc0;
    pub(super) const CONNACK: u8 = 0xc1;
    pub(super) const NOOP: u8 = 0xd0;
    pub(super) const IMMEDIATE: u8 = 0xd1;
    pub(super) const PUT_REQ: u8 = 0xd2;
    pub(super) const PUT_NAK: u8 = 0xd3;
    pub(super) const PUT_ACK: u8 = 0xd4;
    pub(super) const PUT_DONE: u8 = 0xd5;
    pub(super) const GET_REQ: u8 = 0xd6;
    pub(super) const GET_DONE: u8 = 0xd7;
    pub(super) const IMMEDIATE_FIRST: u8 = 0xe0;
    pub(super) const IMMEDIATE_NEXT: u8 = 0xe1;
    pub(super) const SHORT_GET: u8 = 0xe2;
    pub(super) const GET_DATA: u8 = 0xe3;
    pub(super) const SINK_REQ: u8 = 0xe4;
}

/// The byte order of a message's integers, which its sender chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// This machine's byte order.
    Native,
    /// The opposite byte order.
    Swapped,
}

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Its NID.
    pub nid: Nid,
    /// Tells one start of that NI from the next; 0 in a CONNREQ means unknown.
    pub incarnation: u64,
}

/// What every message carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// The sender of this hop.
    pub from: Endpoint,
    /// The receiver of this hop.
    pub to: Endpoint,
    /// Send credits handed back. In a CONNREQ, the [offer](Extensions::offer) of extensions.
    pub credits: u8,
}

/// What a connection's two ends agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConnParams {
    /// The queue depth.
    pub depth: u16,
    /// The most WRITEs that the C driver will use for one transfer.
    pub fragments: u16,
    /// The largest message.
    pub message_size: u32,
}

/// Names a transfer. Only the end that made it may interpret it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cookie(pub [u8; 8]);

/// A contiguous range of memory that a peer may write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemoteBuffer {
    /// The remote key.
    pub key: u32,
    /// The address under that key.
    pub address: u64,
    /// The length in bytes.
    pub len: u32,
}

/// How a transfer ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CompletionMsg {
    /// The receiver's name for the transfer.
    pub cookie: Cookie,
    /// The bytes written, or a negative Linux errno.
    pub status: i32,
}

/// The part of a message that depends on its type.
///
/// `S` describes a sink: a [`Descriptor`] when received, one [`RemoteBuffer`] when sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<S, H = LnetHeader> {
    /// Asks for a connection.
    ConnReq(ConnParams),
    /// Grants a connection.
    ConnAck(ConnParams),
    /// Carries credits alone.
    Noop,
    /// A whole LNet message. See [`Body::part`].
    Immediate(H),
    /// Offers a payload.
    PutReq(H, Cookie),
    /// Declines an offer.
    PutNak(CompletionMsg),
    /// Accepts an offer.
    PutAck {
        /// The cookie of the PUT_REQ.
        source: Cookie,
        /// The cookie for the PUT_DONE.
        sink: Cookie,
        /// Where the wanted bytes go.
        target: S,
    },
    /// Follows the WRITEs of a PUT.
    PutDone(CompletionMsg),
    /// Asks for a payload to be written to a sink.
    GetReq(H, Cookie, S),
    /// Follows the WRITEs of a GET.
    GetDone(CompletionMsg),
    /// Starts an LNet message that is too long for an IMMEDIATE.
    ImmediateFirst(H),
    /// Continues the LNet message that an IMMEDIATE_FIRST started.
    ImmediateNext {
        /// The offset of this part in the payload.
        at: u32,
        /// The length of this part.
        len: u32,
    },
    /// Asks for up to this many bytes to be sent back.
    ShortGet(H, Cookie, u32),
    /// Answers a SHORT_GET with this many bytes.
    GetData(Cookie, u32),
    /// Answers a SHORT_GET whose source cannot be copied, and asks for a PUT_ACK.
    SinkReq {
        /// The cookie of the SHORT_GET.
        sink: Cookie,
        /// The cookie for the PUT_ACK.
        source: Cookie,
    },
}

impl<S, H: Header> Body<S, H> {
    /// Whether it starts with an LNet header.
    pub fn has_header(&self) -> bool {
        matches!(
            self,
            Self::Immediate(_)
                | Self::ImmediateFirst(_)
                | Self::PutReq(..)
                | Self::GetReq(..)
                | Self::ShortGet(..)
        )
    }

    /// The name of its type.
    pub fn name(&self) -> &'static str {
        match self {
            Self::ConnReq(_) => "CONNREQ",
            Self::ConnAck(_) => "CONNACK",
            Self::Noop => "NOOP",
            Self::Immediate(_) => "IMMEDIATE",
            Self::PutReq(..) => "PUT_REQ",
            Self::PutNak(_) => "PUT_NAK",
            Self::PutAck { .. } => "PUT_ACK",
            Self::PutDone(_) => "PUT_DONE",
            Self::GetReq(..) => "GET_REQ",
            Self::GetDone(_) => "GET_DONE",
            Self::ImmediateFirst(_) => "IMMEDIATE_FIRST",
            Self::ImmediateNext { .. } => "IMMEDIATE_NEXT",
            Self::ShortGet(..) => "SHORT_GET",
            Self::GetData(..) => "GET_DATA",
            Self::SinkReq { .. } => "SINK_REQ",
        }
    }

    /// The receiver's cookie in an answer, the sender's in a request, and otherwise 0.
    pub fn cookie(&self) -> Cookie {
        match *self {
            Self::PutNak(done) | Self::PutDone(done) | Self::GetDone(done) => done.cookie,
            Self::PutReq(_, cookie)
            | Self::GetReq(_, cookie, _)
            | Self::ShortGet(_, cookie, _)
            | Self::GetData(cookie, _)
            | Self::PutAck { source: cookie, .. }
            | Self::SinkReq { sink: cookie, .. } => cookie,
            _ => Cookie::default(),
        }
    }

    /// The bytes of payload that the message carries.
    #[inline(always)]
    pub fn carried(&self) -> u32 {
        self.part().map_or(0, |part| part.len)
    }

    /// The bytes of payload that the message carries, offers, asks for or reports as moved.
    pub fn announced(&self, len_of: impl FnOnce(&S) -> u32) -> u32 {
        match self {
            Self::PutReq(header, _) => header.payload_len(),
            Self::PutAck { target: sink, .. } | Self::GetReq(_, _, sink) => len_of(sink),
            Self::PutDone(done) | Self::GetDone(done) => done.status.try_into().unwrap_or(0),
            Self::ShortGet(_, _, len) => *len,
            _ => self.carried(),
        }
    }
}

/// A received message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message<H = LnetHeader> {
    /// The common part.
    pub envelope: Envelope,
    /// The rest.
    pub body: Body<Descriptor, H>,
}
