// SPDX-License-Identifier: GPL-2.0

//! LNet network identifiers.

use core::{fmt, net::Ipv4Addr};

/// A 64-bit NID: driver type, net number and IPv4 address, from the top bit down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Nid(pub u64);

impl Nid {
    /// The wildcard.
    pub const ANY: Self = Self(u64::MAX);

    const O2IB: u16 = 5;

    /// Walks a set of NIDs that may change meanwhile. `least` must return the lowest member that is
    /// not below its argument.
    pub fn ascending(mut least: impl FnMut(Self) -> Option<Self>) -> impl Iterator<Item = Self> {
        let mut from = Some(0);
        core::iter::from_fn(move || {
            let nid = least(Self(from.take()?))?;
            from = nid.0.checked_add(1);
            Some(nid)
        })
    }

    /// The IPv4 address.
    pub fn address(self) -> Ipv4Addr {
        Ipv4Addr::from(self.0 as u32)
    }

    /// Whether both NIDs are on one LNet network.
    pub fn same_net(self, other: Self) -> bool {
        self.0 >> 32 == other.0 >> 32
    }
}

impl fmt::Display for Nid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match ((self.0 >> 48) as u16, (self.0 >> 32) as u16) {
            (Self::O2IB, 0) => write!(f, "{}@o2ib", self.address()),
            (Self::O2IB, net) => write!(f, "{}@o2ib{net}", self.address()),
            (kind, net) => write!(f, "{}@<{kind}:{net}>", self.address()),
        }
    }
}
