// SPDX-License-Identifier: GPL-2.0

//! How the peer is told that a connection has closed.

use super::{cause::Cause, phase::Phase};

/// When the disconnect is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Farewell {
    /// As the queue pair stops. An answer to the peer's disconnect is never held back, and the C
    /// driver cannot free its end without it.
    AtOnce,
    /// When the CM id is destroyed. The kernel holds back a disconnect while 128 of its packets
    /// await an answer, and forgets it with its id, but never one that destroying sends.
    ByDestroying,
    /// The same, after a wait: for the handshake's last packet, or on RoCE for the link or address.
    /// Without those the peer would not get it, and rxe's connection manager goes deaf for good if
    /// IP refuses one of its packets.
    Held,
}

/// A connection at the moment that it closes.
#[derive(Clone, Copy, Debug)]
pub struct Closing {
    /// Why it closes.
    pub cause: Cause,
    /// The phase that it leaves.
    pub from: Phase,
    /// It opened before the handshake's last packet, which is still to come.
    pub early: bool,
    /// It runs over TCP.
    pub iwarp: bool,
    /// It runs over RoCE, and its interface has lost its link or address.
    pub cut_off: bool,
}

impl Closing {
    /// How its peer is told.
    pub fn farewell(&self) -> Farewell {
        // Until the handshake's last packet is in, the kernel would send a reject. The C driver
        // never frees an open connection that gets one, and then cannot delete its net.
        let unconfirmed = self.from == Phase::Accepting || self.early;
        let answers = self.cause == Cause::Disconnected && !self.cut_off;
        if self.iwarp || answers {
            Farewell::AtOnce
        } else if self.cut_off || (self.cause == Cause::Requested && unconfirmed) {
            Farewell::Held
        } else {
            Farewell::ByDestroying
        }
    }
}
