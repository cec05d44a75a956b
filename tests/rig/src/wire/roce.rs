// SPDX-License-Identifier: GPL-2.0

//! What a RoCEv2 packet carries for its consumer.

use super::{packets, Carrier, UDP};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

const ROCE_PORT: [u8; 2] = 4791u16.to_be_bytes();
const RC_SEND_FIRST: u8 = 0x00;
const RC_SEND_ONLY: u8 = 0x04;
const RC_SEND_ONLY_WITH_INVALIDATE: u8 = 0x17;
const RC_WRITE_FIRST: u8 = 0x06;
const RC_WRITE_MIDDLE: u8 = 0x07;
const RC_WRITE_ONLY: u8 = 0x0a;
const UD_SEND_ONLY: u8 = 0x64;
const CM_CLASS: u8 = 0x07;
const CM_REQUEST: u16 = 0x10;
const RDMA_CM_HEADER: usize = 36;

/// The settings that the connections in a recording were seen to have.
#[derive(Debug, Default)]
pub struct Transport {
    /// The types of service in their packets' IP headers.
    pub tos: BTreeSet<u8>,
    /// The payload sizes of packets in the middle of a WRITE, which are full.
    pub mtus: BTreeSet<usize>,
    /// The lengths of each sender's whole WRITEs.
    pub writes: BTreeMap<Ipv4Addr, BTreeSet<u32>>,
    /// The ports that requests were sent to.
    pub services: BTreeSet<u16>,
    /// The retry and RNR retry counts in requests.
    pub retries: BTreeSet<(u8, u8)>,
}

impl Transport {
    pub fn of(pcap: &[u8]) -> Result<Self> {
        let mut seen = Self::default();
        for packet in packets(pcap)?.iter().filter(|p| p.protocol == UDP) {
            match split(packet.payload) {
                Some((UD_SEND_ONLY, payload)) => {
                    if let Some((CM_REQUEST, body)) = cm_message(payload) {
                        let port = u16::from_be_bytes([body[14], body[15]]);
                        seen.services.insert(port);
                        seen.retries.insert((body[47] & 7, body[50] & 7));
                    }
                }
                Some((opcode, payload)) => {
                    seen.tos.insert(packet.tos);
                    seen.mtus
                        .extend((opcode == RC_WRITE_MIDDLE).then_some(payload.len()));
                    if matches!(opcode, RC_WRITE_FIRST | RC_WRITE_ONLY) {
                        // It follows the address and the key.
                        let length = payload.get(12..).and_then(<[u8]>::first_chunk);
                        let lengths = seen.writes.entry(packet.ends[0]).or_default();
                        lengths.extend(length.copied().map(u32::from_be_bytes));
                    }
                }
                None => {}
            }
        }
        Ok(seen)
    }
}

/// The opcode in a UDP datagram, and what follows its base transport header.
fn split(udp: &[u8]) -> Option<(u8, &[u8])> {
    let (udp, roce) = udp.split_at_checked(8)?;
    if udp[2..4] != ROCE_PORT {
        return None;
    }

    let (transport, payload) = roce.split_at_checked(12)?;
    let padding_and_crc = usize::from(transport[1] >> 4 & 3) + 4;
    let payload = &payload[..payload.len().checked_sub(padding_and_crc)?];
    Some((transport[0], payload))
}

/// The payload of the SEND, or the private data, in a UDP datagram.
pub fn payload(udp: &[u8]) -> Option<(Carrier, &[u8])> {
    match split(udp)? {
        (RC_SEND_FIRST | RC_SEND_ONLY, payload) => Some((Carrier::Send, payload)),
        (RC_SEND_ONLY_WITH_INVALIDATE, payload) => {
            Some((Carrier::SendWithInvalidate, payload.get(4..)?))
        }
        (UD_SEND_ONLY, payload) => private_data(payload),
        _ => None,
    }
}

/// The attribute and body of the connection manager's message in an unreliable SEND.
fn cm_message(payload: &[u8]) -> Option<(u16, &[u8])> {
    let (header, body) = payload.get(8..)?.split_at_checked(24)?;
    (header[1] == CM_CLASS).then(|| (u16::from_be_bytes([header[16], header[17]]), body))
}

/// The consumer's part of a management datagram.
fn private_data(payload: &[u8]) -> Option<(Carrier, &[u8])> {
    match cm_message(payload)? {
        (CM_REQUEST, body) => {
            let (rdma_cm, data) = body.get(140..)?.split_at_checked(RDMA_CM_HEADER)?;
            let port = u16::from_be_bytes([rdma_cm[2], rdma_cm[3]]);
            Some((Carrier::Request { port }, data))
        }
        (0x12, body) => Some((Carrier::Reject, body.get(84..)?)),
        (0x13, body) => Some((Carrier::Reply, body.get(36..)?)),
        _ => None,
    }
}
