// SPDX-License-Identifier: GPL-2.0

//! Message headers and their wire form.

use crate::{
    bindings::LNH_HEADER_SIZE,
    layout::{by_code, Layout, Shape, MAX_PAYLOAD, MAX_SKIP},
    memory::Memory,
    nid::Nid,
};

/// A header in its wire form.
pub(crate) type RawHeader = [u8; LNH_HEADER_SIZE as usize];

/// The process id that Lustre uses.
const PID: u32 = 12345;

const MAGIC: u32 = u32::from_le_bytes(*b"mini");

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Ack = 0,
    Put = 1,
    Get = 2,
    Reply = 3,
}

/// What became of a request at its target.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Received = 0,
    WrongBytes = 1,
    Discarded = 2,
    NoMemory = 3,
}

/// The part of a header that is LNet's, and that the driver may read.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub(crate) to: Nid,
    pub(crate) from: Nid,
    pub(crate) kind: Kind,
    pub(crate) payload: u32,
}

/// The part of a header that is minilnet's.
#[derive(Clone, Copy)]
pub(crate) struct Body {
    pub(crate) command: u32,
    pub(crate) index: u32,
    /// The size of the target's buffer, or in an ACK the bytes received.
    pub(crate) len: u32,
    pub(crate) seed: u64,
    /// The layout of the target's buffer.
    pub(crate) layout: Layout,
    pub(crate) unmatched: bool,
    pub(crate) verdict: Verdict,
}

#[derive(Clone, Copy)]
pub(crate) struct Header {
    pub(crate) envelope: Envelope,
    pub(crate) body: Body,
}

fn field<const N: usize>(raw: &RawHeader, offset: usize) -> Option<[u8; N]> {
    raw.get(offset..)?.first_chunk().copied()
}

impl Envelope {
    /// Returns `None` for a type or payload length that LNet would refuse.
    pub(crate) fn decode(raw: &RawHeader) -> Option<Self> {
        let (kind, max_payload) = match u32::from_le_bytes(field(raw, 24)?) {
            0 => (Kind::Ack, 0),
            1 => (Kind::Put, MAX_PAYLOAD),
            2 => (Kind::Get, 0),
            3 => (Kind::Reply, MAX_PAYLOAD),
            _ => return None,
        };
        let envelope = Self {
            to: Nid(u64::from_le_bytes(field(raw, 0)?)),
            from: Nid(u64::from_le_bytes(field(raw, 8)?)),
            kind,
            payload: u32::from_le_bytes(field(raw, 28)?),
        };
        (envelope.payload <= max_payload).then_some(envelope)
    }
}

impl Body {
    /// Returns `None` for a header that no minilnet wrote.
    pub(crate) fn decode(raw: &RawHeader) -> Option<Self> {
        let [shape, skip, unmatched, verdict, gpu, memory] = field(raw, 60)?;
        let body = Self {
            command: u32::from_le_bytes(field(raw, 36)?),
            index: u32::from_le_bytes(field(raw, 40)?),
            len: u32::from_le_bytes(field(raw, 44)?),
            seed: u64::from_le_bytes(field(raw, 48)?),
            layout: Layout {
                shape: by_code(&Shape::ALL, shape)?,
                offset: u32::from_le_bytes(field(raw, 56)?),
                skip,
                gpu: gpu != 0,
                memory: by_code(&Memory::ALL, memory)?,
            },
            unmatched: unmatched != 0,
            verdict: match verdict {
                0 => Verdict::Received,
                1 => Verdict::WrongBytes,
                2 => Verdict::Discarded,
                3 => Verdict::NoMemory,
                _ => return None,
            },
        };
        let magic = u32::from_le_bytes(field(raw, 32)?);
        (magic == MAGIC && body.len <= MAX_PAYLOAD && skip <= MAX_SKIP).then_some(body)
    }
}

impl Header {
    pub(crate) fn encode(&self) -> RawHeader {
        let Self { envelope, body } = self;
        let fields: [&[u8]; 13] = [
            &envelope.to.0.to_le_bytes(),
            &envelope.from.0.to_le_bytes(),
            &PID.to_le_bytes(),
            &PID.to_le_bytes(),
            &(envelope.kind as u32).to_le_bytes(),
            &envelope.payload.to_le_bytes(),
            &MAGIC.to_le_bytes(),
            &body.command.to_le_bytes(),
            &body.index.to_le_bytes(),
            &body.len.to_le_bytes(),
            &body.seed.to_le_bytes(),
            &body.layout.offset.to_le_bytes(),
            &[
                body.layout.shape as u8,
                body.layout.skip,
                body.unmatched.into(),
                body.verdict as u8,
                body.layout.gpu.into(),
                body.layout.memory as u8,
            ],
        ];

        let mut raw = [0; size_of::<RawHeader>()];
        for (to, from) in raw.iter_mut().zip(fields.into_iter().flatten()) {
            *to = *from;
        }
        raw
    }

    fn answer(mut self, kind: Kind, payload: u32) -> Self {
        self.envelope = Envelope {
            to: self.envelope.from,
            from: self.envelope.to,
            kind,
            payload,
        };
        self
    }

    /// The ACK of this request, after `received` bytes of it were stored.
    pub(crate) fn ack(mut self, verdict: Verdict, received: u32) -> Self {
        self.body.verdict = verdict;
        self.body.len = received;
        self.answer(Kind::Ack, 0)
    }

    /// The REPLY to this GET.
    pub(crate) fn reply(self) -> Self {
        self.answer(Kind::Reply, self.body.len)
    }
}
