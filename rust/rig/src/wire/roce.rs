// SPDX-License-Identifier: GPL-2.0

//! What a RoCEv2 packet carries for its consumer.

use super::Carrier;

const ROCE_PORT: [u8; 2] = 4791u16.to_be_bytes();
const RC_SEND_ONLY: u8 = 0x04;
const UD_SEND_ONLY: u8 = 0x64;
const CM_CLASS: u8 = 0x07;
const RDMA_CM_HEADER: usize = 36;

/// The payload of the SEND, or the private data, in a UDP datagram.
pub fn payload(udp: &[u8]) -> Option<(Carrier, &[u8])> {
    let (udp, roce) = udp.split_at_checked(8)?;
    if udp[2..4] != ROCE_PORT {
        return None;
    }

    let (transport, payload) = roce.split_at_checked(12)?;
    let padding_and_crc = usize::from(transport[1] >> 4 & 3) + 4;
    let payload = &payload[..payload.len().checked_sub(padding_and_crc)?];
    match transport[0] {
        RC_SEND_ONLY => Some((Carrier::Send, payload)),
        UD_SEND_ONLY => private_data(payload.get(8..)?),
        _ => None,
    }
}

/// The consumer's part of a management datagram.
fn private_data(datagram: &[u8]) -> Option<(Carrier, &[u8])> {
    let (header, body) = datagram.split_at_checked(24)?;
    match (header[1], u16::from_be_bytes([header[16], header[17]])) {
        (CM_CLASS, 0x10) => {
            let (rdma_cm, data) = body.get(140..)?.split_at_checked(RDMA_CM_HEADER)?;
            let port = u16::from_be_bytes([rdma_cm[2], rdma_cm[3]]);
            Some((Carrier::Request { port }, data))
        }
        (CM_CLASS, 0x12) => Some((Carrier::Reject, body.get(84..)?)),
        (CM_CLASS, 0x13) => Some((Carrier::Reply, body.get(36..)?)),
        _ => None,
    }
}
