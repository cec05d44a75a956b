// SPDX-License-Identifier: GPL-2.0

//! Encoding messages as the module parameters ask.

use crate::{
    proto::wire::{self, Body, Envelope, Extensions, Header, Order, RemoteBuffer, Signedness},
    support::{params, prelude::*},
};

/// Fills `buffer` with a message, whose payload, if it has one, is in place already.
#[inline(always)]
pub(crate) fn encode(
    buffer: &mut [u8],
    envelope: &Envelope,
    body: &Body<RemoteBuffer, impl Header>,
) -> Result {
    let order = Order::Native;
    wire::encode(buffer, order, envelope, body).ok_or(EINVAL)?;
    if params::cksum() != 0 {
        // A C peer accepts only checksums with its own signedness of `char`, and it most likely
        // runs the same kernel as this node.
        let signedness = if params::char_is_signed() {
            Signedness::Signed
        } else {
            Signedness::Unsigned
        };
        wire::seal(buffer, order, signedness).ok_or(EINVAL)?;
    }
    Ok(())
}

/// The most private data in a handshake.
pub(crate) const HANDSHAKE_ROOM: usize = wire::HANDSHAKE_SIZE + Extensions::TRAILER_SIZE;

/// Makes the private data for a CONNREQ, or for a CONNACK that grants `extensions`.
pub(crate) fn encode_handshake<'a>(
    buffer: &'a mut [u8; HANDSHAKE_ROOM],
    envelope: &Envelope,
    body: &Body<RemoteBuffer>,
    extensions: Extensions,
) -> Result<&'a [u8]> {
    encode(buffer.get_mut(..body.size()).ok_or(EINVAL)?, envelope, body)?;
    let (Body::ConnAck(_), Some(trailer)) = (body, extensions.trailer()) else {
        return buffer.get(..body.size()).ok_or(EINVAL);
    };
    *buffer.last_chunk_mut().ok_or(EINVAL)? = trailer;
    Ok(buffer)
}

pub(crate) fn encode_reject(reject: &wire::Reject) -> [u8; wire::Reject::SIZE] {
    let mut data = [0; wire::Reject::SIZE];
    // The buffer's type makes it large enough.
    let _ = reject.encode(&mut data, Order::Native);
    data
}
