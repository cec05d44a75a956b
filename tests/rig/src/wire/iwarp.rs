// SPDX-License-Identifier: GPL-2.0

//! What iWARP's TCP streams carry for their consumers.
//!
//! A recording may begin anywhere in a stream, so frames are found by their headers, not by counting.

use super::{Carrier, Ends};
use std::collections::HashMap;

/// The length of an MPA handshake's header, and also that of a SEND's.
const HEADER: usize = 20;
const SYN: u8 = 0x02;
const MPA_REJECT: u8 = 0x20;
/// The private data starts with four bytes of MPA's own.
const MPA_ENHANCED: u8 = 0x10;

/// One direction of a connection.
#[derive(Default)]
struct Stream {
    /// The sequence number that follows `unread`.
    next: Option<u32>,
    unread: Vec<u8>,
}

/// The streams of a recording, by their addresses and ports.
#[derive(Default)]
pub struct Streams(HashMap<(Ends, [u8; 4]), Stream>);

impl Streams {
    /// Takes a TCP segment, and passes on each SEND or private data that it completes.
    pub fn add(&mut self, ends: Ends, tcp: &[u8], mut found: impl FnMut(Carrier, &[u8])) {
        let Some(&[a, b, c, d, s0, s1, s2, s3, .., words, flags]) = tcp.first_chunk::<14>() else {
            return;
        };
        let stream = self.0.entry((ends, [a, b, c, d])).or_default();
        if flags & SYN != 0 {
            *stream = Stream::default();
        }
        let data = tcp.get(usize::from(words >> 4) * 4..).unwrap_or_default();
        stream.append(u32::from_be_bytes([s0, s1, s2, s3]), data);

        let mut rest = stream.unread.as_slice();
        while let Some((header, body)) = rest.split_first_chunk() {
            let Some((carrier, skip, length)) = frame(header, u16::from_be_bytes([a, b])) else {
                rest = &rest[1..];
                continue;
            };
            let Some((body, next)) = body.split_at_checked(length) else {
                break;
            };
            found(carrier, body.get(skip..).unwrap_or_default());
            rest = next;
        }
        stream.unread = rest.to_vec();
    }
}

impl Stream {
    /// Adds the part of a segment that is new. After a gap, it starts afresh.
    fn append(&mut self, sequence: u32, data: &[u8]) {
        let repeated = self
            .next
            .map_or(0, |next| next.wrapping_sub(sequence) as i32);
        let new = data.get(repeated.max(0) as usize..).unwrap_or_default();
        if new.is_empty() {
            return;
        }
        if repeated < 0 {
            self.unread.clear();
        }
        self.unread.extend(new);
        self.next = Some(sequence.wrapping_add(data.len() as u32));
    }
}

/// What a header starts, the bytes of its body that are not the consumer's, and the body's length.
fn frame(header: &[u8; HEADER], port: u16) -> Option<(Carrier, usize, usize)> {
    let length = |high, low| usize::from(u16::from_be_bytes([high, low]));

    // The first segment of a SEND, solicited or not: on queue 0, at offset 0.
    if let &[high, low, 0x01 | 0x41, opcode @ 0x43..=0x46, _, _, _, _, 0, 0, 0, 0, .., 0, 0, 0, 0] =
        header
    {
        let carrier = match opcode {
            0x44 | 0x46 => Carrier::SendWithInvalidate,
            _ => Carrier::Send,
        };
        return Some((carrier, 0, length(high, low).checked_sub(HEADER - 2)?));
    }
    let [key @ .., flags, _revision, high, low] = header;
    let carrier = match key {
        b"MPA ID Req Frame" => Carrier::Request { port },
        b"MPA ID Rep Frame" if flags & MPA_REJECT != 0 => Carrier::Reject,
        b"MPA ID Rep Frame" => Carrier::Reply,
        _ => return None,
    };
    let skip = if flags & MPA_ENHANCED != 0 { 4 } else { 0 };
    Some((carrier, skip, length(*high, *low)))
}

#[cfg(test)]
mod tests {
    use super::{Carrier, Streams};
    use std::net::Ipv4Addr;

    #[test]
    fn a_send_is_found_once_however_tcp_cuts_and_repeats_it() {
        let mut stream = b"the end of an earlier frame".to_vec();
        stream.extend([
            0, 23, 0x41, 0x43, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0, 0,
        ]);
        stream.extend(b"hello, padding and CRC");

        for cut in 0..stream.len() {
            let (mut streams, mut found) = (Streams::default(), Vec::new());
            for range in [0..cut, cut / 2..stream.len(), 0..stream.len()] {
                let mut tcp = vec![0; 20];
                let sequence = (range.start as u32).wrapping_sub(30);
                tcp[4..8].copy_from_slice(&sequence.to_be_bytes());
                tcp[12] = 5 << 4;
                tcp.extend(&stream[range]);
                streams.add([Ipv4Addr::UNSPECIFIED; 2], &tcp, |carrier, bytes| {
                    found.push((carrier, bytes.to_vec()));
                });
            }
            assert_eq!(found, [(Carrier::Send, b"hello".to_vec())], "cut at {cut}");
        }
    }
}
