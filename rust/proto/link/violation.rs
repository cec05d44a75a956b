// SPDX-License-Identifier: GPL-2.0

//! What a peer must not send.

use super::super::wire::Malformed;
use core::fmt;

/// How a peer broke the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// The message does not parse.
    Malformed(Malformed),
    /// The message's NIDs or incarnations are not the connection's.
    Misaddressed,
    /// The message is a CONNREQ or a CONNACK.
    Handshake,
    /// The message needs an extension that the two ends have not agreed on.
    Extension(&'static str),
    /// The message is not the next part of a multi-part message that is under way, or it is such a
    /// part and none is under way.
    Sequence(&'static str),
    /// The message returns credits that the peer did not have.
    SurplusCredits(u8),
    /// The peer had no credit for the message.
    Overdraft,
    /// The message's cookie names no transfer that waits for such a message.
    UnknownCookie(&'static str),
    /// The length in the message does not suit the transfer's buffer.
    Length {
        /// The type of message.
        message: &'static str,
        /// The length that the message states.
        stated: u32,
        /// The length of the buffer.
        buffer: u32,
    },
    /// The message invalidated a key that was not offered for invalidation. The key may belong to
    /// another connection.
    Invalidation(&'static str),
    /// LNet refused the message's header, with this errno.
    Header(i32),
    /// The device refused one of the peer's WRITEs.
    StrayWrite,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(what) => write!(f, "{what}"),
            Self::Misaddressed => write!(f, "a message of another NID or incarnation"),
            Self::Handshake => write!(f, "a handshake message on an open connection"),
            Self::Extension(message) => {
                write!(f, "a message beyond what was negotiated ({message})")
            }
            Self::Sequence(message) => write!(f, "a message out of sequence ({message})"),
            Self::SurplusCredits(count) => write!(f, "{count} credits, more than it had"),
            Self::Overdraft => write!(f, "a message for which it had no credit"),
            Self::UnknownCookie(message) => write!(f, "a {message} that answers nothing"),
            Self::Length {
                message,
                stated,
                buffer,
            } => write!(f, "a {message} of {stated} bytes for a buffer of {buffer}"),
            Self::Invalidation(message) => {
                write!(
                    f,
                    "a {message} that invalidated a key other than its own sink's"
                )
            }
            Self::Header(errno) => write!(f, "a header that LNet refused (error {errno})"),
            Self::StrayWrite => write!(f, "a WRITE outside the buffers that it was offered"),
        }
    }
}
