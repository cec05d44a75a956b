// SPDX-License-Identifier: GPL-2.0

//! LNet's network identifiers.

use core::fmt;

/// LNet's number for the o2ib network type.
const O2IB: u64 = 5;

/// A network type, a net number and an IPv4 address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Nid(pub(crate) u64);

impl Nid {
    /// Stands for every peer.
    pub(crate) const ANY: Self = Self(u64::MAX);

    pub(crate) fn new(net: u16, address: u32) -> Self {
        Self((O2IB << 48) | (u64::from(net) << 32) | u64::from(address))
    }

    /// Parses `10.0.0.2@o2ib` or `10.0.0.2@o2ib3`.
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let (address, net) = text.split_once('@')?;
        let net = match net.strip_prefix("o2ib")? {
            "" => 0,
            number => number.parse().ok()?,
        };

        let mut parts = address.split('.');
        let mut octets = [0; 4];
        for octet in &mut octets {
            *octet = parts.next()?.parse().ok()?;
        }
        let nid = Self::new(net, u32::from_be_bytes(octets));
        parts.next().is_none().then_some(nid)
    }

    pub(crate) fn net(self) -> u16 {
        (self.0 >> 32) as u16
    }
}

impl fmt::Display for Nid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d] = (self.0 as u32).to_be_bytes();
        write!(f, "{}.{}.{}.{}@o2ib", a, b, c, d)?;
        match self.net() {
            0 => Ok(()),
            net => write!(f, "{}", net),
        }
    }
}
