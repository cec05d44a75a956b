// SPDX-License-Identifier: GPL-2.0

//! The input is what a peer sent, as a message and as a reject.

use crate::{
    common::{
        patched, sink::map_sink, FIRST_ROOM, GET_DATA, GET_REQ, IMMEDIATE, IMMEDIATE_FIRST,
        IMMEDIATE_NEXT, PUT_ACK,
    },
    input::ORDERS,
    layout::{checksum, swapped, swapped_reject, word, Char},
    Reached,
};
use proto::{
    nid::Nid,
    plan::Cursor,
    wire::{
        self, decode, Body, Descriptor, Envelope, Header, Malformed, Order, Reject, RemoteBuffer,
        LONG_MESSAGE_SIZE, MAX_FRAGMENTS, MAX_PAYLOAD, PAYLOAD_OFFSET, VERSION,
    },
};
use std::ops::Range;

const ENVELOPE_SIZE: usize = 48;
const CHECKSUM: usize = 12;

pub fn run(data: &[u8], reached: &mut Reached) {
    let data = &data[..data.len().min(LONG_MESSAGE_SIZE)];
    check_reject(data, reached);
    let verdict = decode(data);
    if let Err(malformed) = verdict {
        assert!(!malformed.to_string().is_empty());
    }
    let Some(frame) = Frame::of(data) else {
        return assert!(verdict.is_err(), "decoded without a whole envelope");
    };
    check_checksums(&frame, reached);

    // A fuzzer cannot guess a checksum, so the rest does without.
    let data = &patched(data.to_vec(), CHECKSUM, &[0; 4]);
    let frame = Frame { data, ..frame };
    check_bounds(&frame, reached);
    if let Ok(meaning) = Meaning::of(data) {
        reached.mark(meaning.body.name());
        assert_ne!(meaning.envelope.from.nid, Nid::ANY);
        assert_eq!(
            meaning.body.part().map(|part| part.range()),
            frame.payload()
        );
        check_encoding(&frame, &meaning);
        match frame.order {
            Order::Native => assert_eq!(Meaning::of(&swapped(data)), Ok(meaning)),
            Order::Swapped => reached.mark("swapped"),
        }
    }
}

/// Bytes that start with an envelope of this version, and are as long as it states.
struct Frame<'a> {
    data: &'a [u8],
    order: Order,
    stated: usize,
}

fn ordered(order: Order, word: u32) -> u32 {
    match order {
        Order::Native => word,
        Order::Swapped => word.swap_bytes(),
    }
}

impl<'a> Frame<'a> {
    fn of(data: &'a [u8]) -> Option<Self> {
        let envelope = data.get(..ENVELOPE_SIZE)?;
        let (order, version) = match word(envelope, 0) {
            0x0be9_1b91 => (Order::Native, VERSION),
            0x911b_e90b => (Order::Swapped, VERSION.swap_bytes()),
            _ => return None,
        };
        let stated = ordered(order, word(envelope, 8)) as usize;
        let whole = (ENVELOPE_SIZE..=data.len()).contains(&stated);
        (whole && envelope[4..6] == version.to_ne_bytes()).then_some(Self {
            data,
            order,
            stated,
        })
    }

    /// Where its fields say that its payload is.
    fn payload(&self) -> Option<Range<usize>> {
        let announced = || u32::from_le(word(self.data, ENVELOPE_SIZE + 28));
        let field = |at| ordered(self.order, word(self.data, at));
        let (start, len) = match (self.data[6], self.stated) {
            (IMMEDIATE, PAYLOAD_OFFSET..) => (PAYLOAD_OFFSET, announced()),
            (IMMEDIATE_FIRST, PAYLOAD_OFFSET..) => (PAYLOAD_OFFSET, announced().min(FIRST_ROOM)),
            (IMMEDIATE_NEXT, 56..) => (56, field(52)),
            (GET_DATA, 60..) => (60, field(56)),
            _ => return None,
        };
        Some(start..start + len as usize)
    }
}

/// A message, with nothing left in it that depends on its encoding.
#[derive(Debug, PartialEq)]
struct Meaning {
    envelope: Envelope,
    /// With the first fragment for a sink.
    body: Body<RemoteBuffer>,
    fragments: Vec<RemoteBuffer>,
    payload: Vec<u8>,
}

impl Meaning {
    fn of(data: &[u8]) -> Result<Self, Malformed> {
        let message = decode(data)?;
        let mut fragments = Vec::new();
        let body = map_sink(message.body, |sink| {
            fragments = checked_fragments(sink, data);
            fragments.first().copied()
        })
        .unwrap();
        let payload = body
            .part()
            .map_or(Vec::new(), |part| data[part.range()].to_vec());
        if let Body::PutReq(header, _) | Body::ImmediateFirst(header) = body {
            assert!(header.payload_len() <= MAX_PAYLOAD);
        }
        Ok(Self {
            envelope: message.envelope,
            body,
            fragments,
            payload,
        })
    }
}

pub(crate) fn fragments(sink: Descriptor, message: &[u8]) -> Vec<RemoteBuffer> {
    (0..).map_while(|at| sink.fragment(message, at)).collect()
}

/// The fragments add up to the total, none wraps around, and a cursor visits just those.
fn checked_fragments(sink: Descriptor, message: &[u8]) -> Vec<RemoteBuffer> {
    let all = fragments(sink, message);
    assert!((1..=MAX_FRAGMENTS.into()).contains(&all.len()));
    let mut cursor = Cursor::new(sink, sink.total());
    let mut left = u32::MAX;
    for fragment in &all {
        assert!(fragment.address.checked_add(fragment.len.into()).is_some());
        let len = fragment.len.min(left);
        if len > 0 {
            assert_eq!(
                cursor.next(message),
                Some(RemoteBuffer { len, ..*fragment })
            );
            cursor.advance(len);
            left -= len;
        }
    }
    assert_eq!(sink.total(), u32::MAX - left);
    assert!(cursor.is_done() && cursor.next(message).is_none());
    all
}

/// A right checksum changes nothing, and a wrong one is refused.
fn check_checksums(frame: &Frame<'_>, reached: &mut Reached) {
    let with = |sum| {
        let field = ordered(frame.order, sum).to_ne_bytes();
        decode(&patched(frame.data.to_vec(), CHECKSUM, &field))
    };
    let message = &frame.data[..frame.stated];
    let right = [Char::Unsigned, Char::Signed].map(|reading| checksum(message, reading));
    let claimed = ordered(frame.order, word(message, CHECKSUM));
    let unchecked = with(0);
    assert_ne!(unchecked, Err(Malformed::Checksum));
    for sum in right {
        assert_eq!(with(sum), unchecked);
    }
    if claimed != 0 && !right.contains(&claimed) {
        assert_eq!(with(claimed), Err(Malformed::Checksum));
        reached.mark("wrong checksum");
    }
}

/// What follows the stated length has no effect, present or not. The exception is a
/// payload, which the C driver also looks for in all the bytes received.
fn check_bounds(frame: &Frame<'_>, reached: &mut Reached) {
    let Frame { data, stated, .. } = *frame;
    let end = frame
        .payload()
        .map_or(stated, |payload| payload.end.clamp(stated, data.len()));
    if end < data.len() {
        let meaning = Meaning::of(data);
        assert_eq!(Meaning::of(&data[..end]), meaning);
        let other: Vec<u8> = data[end..].iter().map(|byte| !byte).collect();
        assert_eq!(Meaning::of(&patched(data.to_vec(), end, &other)), meaning);
        reached.mark("surplus bytes");
    }
}

/// The encoder gives the same meaning in both orders, and in the sender's the same fields.
fn check_encoding(frame: &Frame<'_>, meaning: &Meaning) {
    let count = match frame.data[6] {
        PUT_ACK => Some(68),
        GET_REQ => Some(132),
        _ => None,
    };
    for order in ORDERS {
        let mut again = vec![0; meaning.body.size()];
        wire::encode(&mut again, order, &meaning.envelope, &meaning.body).unwrap();
        if let Some(part) = meaning.body.part() {
            again[part.range()].copy_from_slice(&meaning.payload);
        }
        if order == frame.order {
            // The encoder adds no padding, and describes one fragment.
            let mut sent = patched(frame.data[..again.len()].to_vec(), 8, &again[8..12]);
            if let Some(at) = count {
                let stated = ordered(order, word(&sent, at));
                assert_eq!(meaning.fragments.len(), stated as usize);
                sent = patched(sent, at, &again[at..][..4]);
            }
            assert_eq!(again, sent);
        }
        wire::seal(&mut again, order, wire::Signedness::Unsigned).unwrap();
        let read = Meaning::of(&again).unwrap();
        assert_eq!((read.envelope, read.body), (meaning.envelope, meaning.body));
        assert_eq!(read.payload, meaning.payload);
    }
}

fn check_reject(data: &[u8], reached: &mut Reached) {
    let reject = Reject::decode(data);
    let own = &data[..data.len().min(Reject::SIZE)];
    assert_eq!(Reject::decode(own), reject);
    let Some(reject) = reject else {
        return;
    };
    assert_eq!(reject.reason.0, data[6]);
    if own.len() < Reject::SIZE || reject.version < VERSION {
        let bare = Reject::bare(reject.reason);
        assert_eq!((reject.incarnation, reject.params), (0, bare.params));
        reached.mark("bare reject");
    } else {
        assert_eq!(Reject::decode(&swapped_reject(own)), Some(reject));
        reached.mark("reject");
    }
    for order in ORDERS {
        let mut again = [0; Reject::SIZE];
        reject.encode(&mut again, order).unwrap();
        assert_eq!(Reject::decode(&again), Some(reject));
    }
}
