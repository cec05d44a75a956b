// SPDX-License-Identifier: GPL-2.0

//! Parsing and checking what a peer sent.

use super::{
    checksum, fields::Reader, header, kind, Body, Cookie, Envelope, Header, LnetKind, Message, Nid,
    Order, RemoteBuffer, MAGIC, MAX_FRAGMENTS, MAX_PAYLOAD, VERSION,
};
use core::fmt;

const FRAGMENT_SIZE: usize = 12;
const ENVELOPE_SIZE: usize = 48;

/// Why received bytes are not a valid message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// The bytes end before the message does.
    Truncated,
    /// The magic number is not o2ib's.
    Magic(u32),
    /// The version is not [`VERSION`].
    Version(u16),
    /// The type is unknown.
    Kind(u8),
    /// The checksum does not match.
    Checksum,
    /// The sender's NID is the wildcard.
    Anonymous,
    /// A descriptor has no fragments, or too many.
    FragmentCount(u32),
    /// A fragment runs past the end of the address space.
    FragmentRange,
    /// The LNet header is of a kind that this type cannot carry.
    LnetKind,
    /// The LNet header claims to come from this node's loopback.
    Loopback,
    /// The LNet header announces more than [`MAX_PAYLOAD`].
    PayloadLength(u32),
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => write!(f, "a truncated message"),
            Self::Magic(magic) => write!(f, "a message with the foreign magic {magic:#x}"),
            Self::Version(version) => {
                write!(f, "protocol version {version:#x} instead of {VERSION:#x}")
            }
            Self::Kind(kind) => write!(f, "a message of the unknown type {kind:#x}"),
            Self::Checksum => write!(f, "a message with a wrong checksum"),
            Self::Anonymous => write!(f, "a message without a source NID"),
            Self::FragmentCount(count) => {
                write!(f, "a buffer of {count} fragments, not 1 to {MAX_FRAGMENTS}")
            }
            Self::FragmentRange => write!(f, "a buffer whose address wraps around"),
            Self::LnetKind => write!(f, "an LNet header that does not suit its message"),
            Self::Loopback => write!(f, "an LNet header from the loopback NID"),
            Self::PayloadLength(len) => write!(f, "a payload length of {len}, above 1 MiB"),
        }
    }
}

/// A peer's sink. The fragments stay in the message, where [`Descriptor::fragment`] reads them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Descriptor {
    key: u32,
    total: u32,
    offset: u16,
    count: u16,
    order: Order,
}

impl Descriptor {
    /// Parses a descriptor from `reader`, which ends where a message of `len` bytes does.
    fn parse(reader: &mut Reader<'_>, len: usize) -> Result<Self, Malformed> {
        let key = whole(reader.u32())?;
        let claimed = whole(reader.u32())?;
        let count = u16::try_from(claimed)
            .ok()
            .filter(|count| (1..=MAX_FRAGMENTS).contains(count))
            .ok_or(Malformed::FragmentCount(claimed))?;
        let offset = whole(u16::try_from(len.saturating_sub(reader.rest.len())).ok())?;

        let mut total = 0u32;
        for _ in 0..count {
            let len = whole(reader.u32())?;
            let address = whole(reader.u64())?;
            address
                .checked_add(len.into())
                .ok_or(Malformed::FragmentRange)?;
            total = total.saturating_add(len);
        }
        Ok(Self {
            key,
            total,
            offset,
            count,
            order: reader.order,
        })
    }

    /// The remote key.
    pub fn key(&self) -> u32 {
        self.key
    }

    /// The length of all fragments together, or [`u32::MAX`] if it is more.
    pub fn total(&self) -> u32 {
        self.total
    }

    /// Reads one fragment from the `message` that this descriptor came in.
    pub fn fragment(&self, message: &[u8], index: u16) -> Option<RemoteBuffer> {
        if index >= self.count {
            return None;
        }
        let skip = usize::from(index).checked_mul(FRAGMENT_SIZE)?;
        let bytes = message.get(usize::from(self.offset)..)?.get(skip..)?;
        let mut reader = Reader::new(bytes, self.order);
        Some(RemoteBuffer {
            key: self.key,
            len: reader.u32()?,
            address: reader.u64()?,
        })
    }
}

fn whole<T>(field: Option<T>) -> Result<T, Malformed> {
    field.ok_or(Malformed::Truncated)
}

#[inline(always)]
fn lnet_header<H: Header>(reader: &mut Reader<'_>, kinds: &[LnetKind]) -> Result<H, Malformed> {
    let bytes = whole(reader.borrow())?;
    if !kinds.iter().any(|&kind| Some(kind) == LnetKind::of(bytes)) {
        return Err(Malformed::LnetKind);
    }
    // LNet would answer through its loopback driver, which asserts that the offsets are sound.
    if header::is_from_loopback(bytes) {
        return Err(Malformed::Loopback);
    }
    let header = H::of(bytes);
    match header.payload_len() {
        0..=MAX_PAYLOAD => Ok(header),
        len => Err(Malformed::PayloadLength(len)),
    }
}

#[inline(always)]
fn body<H: Header>(
    kind: u8,
    r: &mut Reader<'_>,
    len: usize,
) -> Result<Body<Descriptor, H>, Malformed> {
    use LnetKind::{Ack, Get, Put, Reply};

    let cookie = |r: &mut Reader<'_>| whole(r.raw()).map(Cookie);
    Ok(match kind {
        kind::CONNREQ => Body::ConnReq(whole(r.params())?),
        kind::CONNACK => Body::ConnAck(whole(r.params())?),
        kind::NOOP => Body::Noop,
        kind::IMMEDIATE => Body::Immediate(lnet_header(r, &[Ack, Put, Get, Reply])?),
        kind::PUT_REQ => Body::PutReq(lnet_header(r, &[Put, Reply])?, cookie(r)?),
        kind::PUT_NAK => Body::PutNak(whole(r.completion())?),
        kind::PUT_ACK => Body::PutAck {
            source: cookie(r)?,
            sink: cookie(r)?,
            target: Descriptor::parse(r, len)?,
        },
        kind::PUT_DONE => Body::PutDone(whole(r.completion())?),
        kind::GET_REQ => Body::GetReq(
            lnet_header(r, &[Get])?,
            cookie(r)?,
            Descriptor::parse(r, len)?,
        ),
        kind::GET_DONE => Body::GetDone(whole(r.completion())?),
        kind::IMMEDIATE_FIRST => Body::ImmediateFirst(lnet_header(r, &[Put, Reply])?),
        kind::IMMEDIATE_NEXT => Body::ImmediateNext {
            at: whole(r.u32())?,
            len: whole(r.u32())?,
        },
        kind::SHORT_GET => Body::ShortGet(lnet_header(r, &[Get])?, cookie(r)?, whole(r.u32())?),
        kind::GET_DATA => Body::GetData(cookie(r)?, whole(r.u32())?),
        kind::SINK_REQ => Body::SinkReq {
            sink: cookie(r)?,
            source: cookie(r)?,
        },
        other => return Err(Malformed::Kind(other)),
    })
}

/// Parses the message at the start of `received`. Bytes after its end are ignored.
pub fn decode(received: &[u8]) -> Result<Message, Malformed> {
    decode_as(received)
}

/// Like `decode`, but keeps only as much of an LNet header as `H` holds.
#[inline(always)]
pub fn decode_as<H: Header>(received: &[u8]) -> Result<Message<H>, Malformed> {
    let magic = whole(Reader::new(received, Order::Native).u32())?;
    match Order::of_magic(magic, MAGIC).ok_or(Malformed::Magic(magic))? {
        Order::Native => decode_in(received, Order::Native),
        Order::Swapped => decode_swapped(received),
    }
}

#[cold]
#[inline(never)]
fn decode_swapped<H: Header>(received: &[u8]) -> Result<Message<H>, Malformed> {
    decode_in(received, Order::Swapped)
}

#[inline(always)]
fn decode_in<H: Header>(received: &[u8], order: Order) -> Result<Message<H>, Malformed> {
    let mut reader = Reader::new(received, order);
    whole(reader.u32())?;
    let version = whole(reader.u16())?;
    if version != VERSION {
        return Err(Malformed::Version(version));
    }

    let [kind, credits] = whole(reader.raw())?;
    let len = whole(reader.u32())? as usize;
    let checksum = whole(reader.u32())?;
    let envelope = Envelope {
        from: whole(reader.endpoint())?,
        to: whole(reader.endpoint())?,
        credits,
    };

    let message = whole(received.get(..len))?;
    reader.rest = whole(message.get(ENVELOPE_SIZE..))?;
    if checksum != 0 && !checksum::verify(message, checksum) {
        return Err(Malformed::Checksum);
    }
    if envelope.from.nid == Nid::ANY {
        return Err(Malformed::Anonymous);
    }

    let body: Body<_, H> = body(kind, &mut reader, len)?;
    if let Some(part) = body.part() {
        whole(received.get(part.range()))?;
    }
    Ok(Message { envelope, body })
}
