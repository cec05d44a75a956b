// SPDX-License-Identifier: GPL-2.0

//! Building messages.

use super::{
    fields::Writer, kind, Body, Envelope, Header, Order, RemoteBuffer, CONTROL_SIZE,
    HANDSHAKE_SIZE, MAGIC, VERSION,
};

impl<H: Header> Body<RemoteBuffer, H> {
    #[inline(always)]
    fn kind(&self) -> u8 {
        match self {
            Self::ConnReq(_) => kind::CONNREQ,
            Self::ConnAck(_) => kind::CONNACK,
            Self::Noop => kind::NOOP,
            Self::Immediate(_) => kind::IMMEDIATE,
            Self::PutReq(..) => kind::PUT_REQ,
            Self::PutNak(_) => kind::PUT_NAK,
            Self::PutAck { .. } => kind::PUT_ACK,
            Self::PutDone(_) => kind::PUT_DONE,
            Self::GetReq(..) => kind::GET_REQ,
            Self::GetDone(_) => kind::GET_DONE,
            Self::ImmediateFirst(_) => kind::IMMEDIATE_FIRST,
            Self::ImmediateNext { .. } => kind::IMMEDIATE_NEXT,
            Self::ShortGet(..) => kind::SHORT_GET,
            Self::GetData(..) => kind::GET_DATA,
            Self::SinkReq { .. } => kind::SINK_REQ,
        }
    }

    /// The size of the whole message, its payload included.
    #[inline(always)]
    pub fn size(&self) -> usize {
        match self {
            Self::ConnReq(_) | Self::ConnAck(_) => HANDSHAKE_SIZE,
            Self::Noop => 48,
            Self::Immediate(_)
            | Self::ImmediateFirst(_)
            | Self::ImmediateNext { .. }
            | Self::GetData(..) => self.part().map_or(0, |part| part.range().end),
            Self::ShortGet(..) => 132,
            Self::SinkReq { .. } => 64,
            Self::PutReq(..) => 128,
            Self::PutNak(_) | Self::PutDone(_) | Self::GetDone(_) => 60,
            Self::PutAck { .. } => 84,
            Self::GetReq(..) => CONTROL_SIZE,
        }
    }
}

fn descriptor(w: &mut Writer<'_>, remote: &RemoteBuffer) -> Option<()> {
    w.u32(remote.key)?;
    w.u32(1)?;
    w.u32(remote.len)?;
    w.u64(remote.address)
}

/// Writes a message of [`Body::size`] bytes to the start of `buffer`, if it fits.
///
/// Its [part](Body::part) of a payload is left for the caller to fill in.
#[inline(always)]
pub fn encode(
    buffer: &mut [u8],
    order: Order,
    envelope: &Envelope,
    body: &Body<RemoteBuffer, impl Header>,
) -> Option<()> {
    let size = body.size();
    let w = &mut Writer::new(buffer.get_mut(..size)?, order);
    w.u32(MAGIC)?;
    w.u16(VERSION)?;
    w.raw([body.kind(), envelope.credits])?;
    w.u32(size.try_into().ok()?)?;
    w.u32(0)?;
    w.endpoint(envelope.from)?;
    w.endpoint(envelope.to)?;

    match body {
        Body::ConnReq(params) | Body::ConnAck(params) => w.params(*params),
        Body::Noop => Some(()),
        Body::Immediate(header) | Body::ImmediateFirst(header) => w.raw_or_skip(header.bytes()),
        Body::ImmediateNext { at, len } => {
            w.u32(*at)?;
            w.u32(*len)
        }
        Body::ShortGet(header, cookie, len) => {
            w.raw_or_skip(header.bytes())?;
            w.raw(cookie.0)?;
            w.u32(*len)
        }
        Body::GetData(cookie, len) => {
            w.raw(cookie.0)?;
            w.u32(*len)
        }
        Body::SinkReq { sink, source } => {
            w.raw(sink.0)?;
            w.raw(source.0)
        }
        Body::PutReq(header, cookie) => {
            w.raw_or_skip(header.bytes())?;
            w.raw(cookie.0)
        }
        Body::PutNak(completion) | Body::PutDone(completion) | Body::GetDone(completion) => {
            w.completion(*completion)
        }
        Body::PutAck {
            source,
            sink,
            target,
        } => {
            w.raw(source.0)?;
            w.raw(sink.0)?;
            descriptor(w, target)
        }
        Body::GetReq(header, cookie, target) => {
            w.raw_or_skip(header.bytes())?;
            w.raw(cookie.0)?;
            descriptor(w, target)
        }
    }
}
