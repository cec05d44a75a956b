// SPDX-License-Identifier: GPL-2.0

//! Finds o2iblnd messages in a pcap file of RoCEv2 or iWARP traffic.
//!
//! This shares no code with the driver, so that it can judge what the driver sends.

mod iwarp;
mod roce;

pub use roce::Transport;

use anyhow::{ensure, Context, Result};
use std::net::Ipv4Addr;

const MAGIC: u32 = 0x0be9_1b91;

const TCP: u8 = 6;
const UDP: u8 = 17;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ConnReq,
    ConnAck,
    Reject,
    Noop,
    Immediate,
    PutReq,
    PutNak,
    PutAck,
    PutDone,
    GetReq,
    GetDone,
    ImmediateFirst,
    ImmediateNext,
    ShortGet,
    GetData,
    SinkReq,
}

/// The first packet of a SEND, or the private data of a connection manager message.
#[derive(Debug)]
pub struct Message {
    pub from: Ipv4Addr,
    pub to: Ipv4Addr,
    pub kind: Kind,
    pub bytes: Vec<u8>,
    /// The port that a connection request came from.
    pub source_port: Option<u16>,
    /// It invalidates a key of the receiver's.
    pub invalidates: bool,
}

impl Message {
    pub fn is_big_endian(&self) -> bool {
        self.bytes.starts_with(&MAGIC.to_be_bytes())
    }

    pub fn has_checksum(&self) -> bool {
        self.kind != Kind::Reject && self.bytes.get(12..16).is_some_and(|sum| sum != [0; 4])
    }

    /// Whether it says that it is longer than the C driver's receive buffers.
    pub fn is_long(&self) -> bool {
        let length = self.bytes.get(8..).and_then(<[u8]>::first_chunk);
        self.kind != Kind::Reject && length.is_some_and(|&length| u32::from_le_bytes(length) > 4096)
    }

    /// Whether a little-endian message has or grants anything that the C driver does not know.
    pub fn is_extension(&self) -> bool {
        let trailer = self
            .bytes
            .get(56..)
            .is_some_and(|rest| rest.starts_with(b"o2ibext"));
        match self.kind {
            Kind::Reject => false,
            Kind::ConnAck => trailer,
            _ => self.bytes[6] >= 0xe0 || self.invalidates || self.is_long(),
        }
    }

    /// The credits that it hands back.
    pub fn credits(&self) -> u8 {
        self.bytes[7]
    }

    /// The queue depth that a little-endian CONNACK grants.
    pub fn granted_depth(&self) -> Option<u16> {
        let depth = self.bytes.get(48..)?.first_chunk()?;
        (self.kind == Kind::ConnAck).then(|| u16::from_le_bytes(*depth))
    }

    /// The number of fragments and the first address of a little-endian PUT_ACK or GET_REQ.
    pub fn sink(&self) -> Option<(u32, u64)> {
        let descriptor = self.bytes.get(match self.kind {
            Kind::PutAck => 64..,
            Kind::GetReq => 128..,
            _ => return None,
        })?;
        let count = descriptor.get(4..)?.first_chunk()?;
        let address = descriptor.get(12..)?.first_chunk()?;
        Some((u32::from_le_bytes(*count), u64::from_le_bytes(*address)))
    }

    pub fn reject_reason(&self) -> Option<u8> {
        (self.kind == Kind::Reject).then(|| self.bytes[6])
    }
}

/// How a transport carried some bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Carrier {
    Send,
    SendWithInvalidate,
    Request { port: u16 },
    Reply,
    Reject,
}

/// The sender and the receiver of a packet.
type Ends = [Ipv4Addr; 2];

/// An IPv4 packet.
struct Packet<'a> {
    ends: Ends,
    protocol: u8,
    tos: u8,
    payload: &'a [u8],
}

/// The packets in a pcap file that this machine wrote, or is still writing.
fn packets(pcap: &[u8]) -> Result<Vec<Packet<'_>>> {
    ensure!(
        pcap.starts_with(&0xa1b2_c3d4u32.to_ne_bytes()),
        "not a pcap file"
    );
    let mut rest = pcap.get(24..).context("short pcap header")?;
    let mut found = Vec::new();
    while let Some((header, body)) = rest.split_first_chunk::<16>() {
        let length = u32::from_ne_bytes(header[8..12].try_into()?) as usize;
        let Some((frame, next)) = body.split_at_checked(length) else {
            break;
        };
        rest = next;
        found.extend(ip_packet(frame));
    }
    Ok(found)
}

/// Extracts the messages from such a file.
pub fn messages(pcap: &[u8]) -> Result<Vec<Message>> {
    let mut streams = iwarp::Streams::default();
    let mut found = Vec::new();
    for packet in packets(pcap)? {
        let mut keep = |carrier, bytes: &[u8]| found.extend(message(packet.ends, carrier, bytes));
        match packet.protocol {
            TCP => streams.add(packet.ends, packet.payload, keep),
            UDP => {
                if let Some((carrier, bytes)) = roce::payload(packet.payload) {
                    keep(carrier, bytes);
                }
            }
            _ => {}
        }
    }
    Ok(found)
}

fn ip_packet(frame: &[u8]) -> Option<Packet<'_>> {
    let (ethernet, ip) = frame.split_at_checked(14)?;
    let header = ip.first_chunk::<20>()?;
    if ethernet[12..] != [0x08, 0x00] || header[0] != 0x45 {
        return None;
    }
    let length = usize::from(u16::from_be_bytes([header[2], header[3]]));
    Some(Packet {
        // The wire of an InfiniBand port has another prefix than its guest.
        ends: [14, 18].map(|at| Ipv4Addr::new(10, 0, ip[at], ip[at + 1])),
        protocol: header[9],
        tos: header[1],
        payload: ip.get(20..length)?,
    })
}

fn message([from, to]: Ends, carrier: Carrier, bytes: &[u8]) -> Option<Message> {
    let magic = bytes.first_chunk::<8>()?.first_chunk()?;
    if ![MAGIC.to_le_bytes(), MAGIC.to_be_bytes()].contains(magic) {
        return None;
    }
    let kind = match bytes[6] {
        _ if carrier == Carrier::Reject => Kind::Reject,
        0xc0 => Kind::ConnReq,
        0xc1 => Kind::ConnAck,
        0xd0 => Kind::Noop,
        0xd1 => Kind::Immediate,
        0xd2 => Kind::PutReq,
        0xd3 => Kind::PutNak,
        0xd4 => Kind::PutAck,
        0xd5 => Kind::PutDone,
        0xd6 => Kind::GetReq,
        0xd7 => Kind::GetDone,
        0xe0 => Kind::ImmediateFirst,
        0xe1 => Kind::ImmediateNext,
        0xe2 => Kind::ShortGet,
        0xe3 => Kind::GetData,
        0xe4 => Kind::SinkReq,
        _ => return None,
    };
    Some(Message {
        from,
        to,
        kind,
        bytes: bytes.to_vec(),
        invalidates: carrier == Carrier::SendWithInvalidate,
        source_port: match carrier {
            Carrier::Request { port } => Some(port),
            _ => None,
        },
    })
}
