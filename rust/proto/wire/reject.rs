// SPDX-License-Identifier: GPL-2.0

//! The private data of a rejected connection request.

use super::{
    fields::{Reader, Writer},
    ConnParams, Order, MAGIC, VERSION,
};

/// The magic that all of LNet's drivers know. It may stand in for o2ib's in a reject.
const LNET_MAGIC: u32 = 0x4572_6963;

/// Why a request was rejected. A peer may send any value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reason(pub u8);

impl Reason {
    /// The rejecter is connecting to the requester, and prefers that connection.
    pub const RACE: Self = Self(1);
    /// The rejecter could not allocate a connection.
    pub const NO_RESOURCES: Self = Self(2);
    /// Anything that has no reason of its own.
    pub const FATAL: Self = Self(3);
    /// The rejecter wants the version that the reject states.
    pub const INCOMPATIBLE: Self = Self(4);
    /// One end remembered an earlier incarnation of the other.
    pub const STALE: Self = Self(5);
    /// The rejecter wants the fragment limit that the reject states.
    pub const FRAGMENTS: Self = Self(6);
    /// The rejecter wants the queue depth that the reject states.
    pub const DEPTH: Self = Self(7);
    /// The rejecter does not serve that port.
    pub const SERVICE: Self = Self(8);
    /// The rejecter's NI is still starting.
    pub const EARLY: Self = Self(9);
}

/// A reject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reject {
    /// The rejecter's protocol version.
    pub version: u16,
    /// The reason.
    pub reason: Reason,
    /// The rejecter's incarnation, or 0 if the request reached no NI.
    pub incarnation: u64,
    /// The rejecter's limits, or zeros if the request reached no NI.
    pub params: ConnParams,
}

impl Reject {
    /// The encoded size.
    pub const SIZE: usize = 24;

    /// A reject that tells nothing of any NI.
    pub fn bare(reason: Reason) -> Self {
        Self {
            version: VERSION,
            reason,
            incarnation: 0,
            params: ConnParams {
                depth: 0,
                fragments: 0,
                message_size: 0,
            },
        }
    }

    /// Parses a reject, if that is what `data` starts with.
    pub fn decode(data: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(data, Order::Native);
        let magic = reader.u32()?;
        reader.order = Order::of_magic(magic, MAGIC).or(Order::of_magic(magic, LNET_MAGIC))?;
        let version = reader.u16()?;
        let [reason] = reader.raw()?;
        let mut reject = Self {
            version,
            ..Self::bare(Reason(reason))
        };

        // A reject of version 1 ends here, and whatever follows is the transport's padding.
        if version >= VERSION {
            if let (Some([_]), Some(incarnation), Some(params)) =
                (reader.raw(), reader.u64(), reader.params())
            {
                reject.incarnation = incarnation;
                reject.params = params;
            }
        }
        Some(reject)
    }

    /// Writes the reject to `buffer`.
    pub fn encode(&self, buffer: &mut [u8; Self::SIZE], order: Order) -> Option<()> {
        let mut writer = Writer::new(buffer, order);
        writer.u32(MAGIC)?;
        writer.u16(self.version)?;
        writer.raw([self.reason.0, 0])?;
        writer.u64(self.incarnation)?;
        writer.params(self.params)
    }
}
