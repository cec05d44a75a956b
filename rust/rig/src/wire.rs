// SPDX-License-Identifier: GPL-2.0

//! Finds o2iblnd messages in a pcap file of RoCEv2 traffic.
//!
//! This shares no code with the driver, so that it can judge what the driver sends.

use anyhow::{ensure, Context, Result};
use std::net::Ipv4Addr;

const MAGIC: u32 = 0x0be9_1b91;

const ROCE_PORT: [u8; 2] = 4791u16.to_be_bytes();
const RC_SEND_ONLY: u8 = 0x04;
const UD_SEND_ONLY: u8 = 0x64;
const CM_CLASS: u8 = 0x07;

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
}

/// The payload of a SEND, or the private data of a connection manager message.
#[derive(Debug)]
pub struct Message {
    pub from: Ipv4Addr,
    pub to: Ipv4Addr,
    pub kind: Kind,
    pub bytes: Vec<u8>,
}

impl Message {
    pub fn is_big_endian(&self) -> bool {
        self.bytes.starts_with(&MAGIC.to_be_bytes())
    }

    pub fn has_checksum(&self) -> bool {
        self.kind != Kind::Reject && self.bytes.get(12..16).is_some_and(|sum| sum != [0; 4])
    }

    /// The credits that it hands back.
    pub fn credits(&self) -> u8 {
        self.bytes[7]
    }

    pub fn reject_reason(&self) -> Option<u8> {
        (self.kind == Kind::Reject).then(|| self.bytes[6])
    }
}

/// Extracts the messages from a pcap file that this machine wrote, or is still writing.
pub fn messages(pcap: &[u8]) -> Result<Vec<Message>> {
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
        found.extend(message_in(frame));
        rest = next;
    }
    Ok(found)
}

fn message_in(frame: &[u8]) -> Option<Message> {
    let (ethernet, ip) = frame.split_at_checked(14)?;
    let (ip, udp) = ip.split_at_checked(20)?;
    let (udp, roce) = udp.split_at_checked(8)?;
    if ethernet[12..] != [0x08, 0x00] || ip[0] != 0x45 || ip[9] != 17 || udp[2..4] != ROCE_PORT {
        return None;
    }

    let (transport, payload) = roce.split_at_checked(12)?;
    let padding_and_crc = usize::from(transport[1] >> 4 & 3) + 4;
    let payload = &payload[..payload.len().checked_sub(padding_and_crc)?];
    let (is_reject, bytes) = match transport[0] {
        RC_SEND_ONLY => (false, payload),
        UD_SEND_ONLY => private_data(payload.get(8..)?)?,
        _ => return None,
    };

    let magic = bytes.first_chunk::<8>()?.first_chunk()?;
    if ![MAGIC.to_le_bytes(), MAGIC.to_be_bytes()].contains(magic) {
        return None;
    }
    let kind = match bytes[6] {
        _ if is_reject => Kind::Reject,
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
        _ => return None,
    };
    Some(Message {
        from: Ipv4Addr::new(ip[12], ip[13], ip[14], ip[15]),
        to: Ipv4Addr::new(ip[16], ip[17], ip[18], ip[19]),
        kind,
        bytes: bytes.to_vec(),
    })
}

/// Whether a management datagram is a reject, and the consumer's part of it.
fn private_data(datagram: &[u8]) -> Option<(bool, &[u8])> {
    const RDMA_CM_HEADER: usize = 36;

    let (header, body) = datagram.split_at_checked(24)?;
    match (header[1], u16::from_be_bytes([header[16], header[17]])) {
        (CM_CLASS, 0x10) => Some((false, body.get(140 + RDMA_CM_HEADER..)?)),
        (CM_CLASS, 0x12) => Some((true, body.get(84..)?)),
        (CM_CLASS, 0x13) => Some((false, body.get(36..)?)),
        _ => None,
    }
}
