// SPDX-License-Identifier: GPL-2.0

//! Why an NI cannot start, or resume.

use crate::{
    proto::regions::Unfit,
    rdma::PortName,
    support::{
        errno::{EADDRINUSE, EADDRNOTAVAIL, EAFNOSUPPORT, ENETDOWN, EOPNOTSUPP},
        namespace::Namespace,
        netdev::{self, InterfaceName},
        prelude::*,
    },
};
use core::fmt;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StartError {
    NoInterface,
    /// The NI was given by its NID.
    UnknownAddress,
    InterfaceDown,
    NoAddress,
    Ipv6,
    /// LNet does not offer the interface, as with the loopback.
    NotOffered,
    NoDevice,
    PortTaken(u16),
    /// Another NI has its NID.
    Duplicate,
    Unfit(PortName, Unfit),
    Other(Error),
}

impl StartError {
    /// Explains the `error` with which LNet did not give the NI an address of `interface`.
    pub(crate) fn of_bind(error: Error, namespace: &Namespace, interface: InterfaceName) -> Self {
        match netdev::by_name(namespace, interface) {
            _ if error == EAFNOSUPPORT => Self::Ipv6,
            _ if error != ENODEV => Self::Other(error),
            None if interface.is_empty() => Self::UnknownAddress,
            None => Self::NoInterface,
            Some(state) if !state.up => Self::InterfaceDown,
            Some(state) if !state.has_address => Self::NoAddress,
            Some(_) => Self::NotOffered,
        }
    }

    /// Explains the `error` of listening on `port`.
    pub(crate) fn of_listen(error: Error, port: u16) -> Self {
        if error == ENODEV || error == EADDRNOTAVAIL {
            Self::NoDevice
        } else if error == EADDRINUSE {
            Self::PortTaken(port)
        } else {
            Self::Other(error)
        }
    }

    pub(crate) fn errno(self) -> Error {
        match self {
            Self::NoInterface | Self::NotOffered | Self::NoDevice => ENODEV,
            Self::UnknownAddress | Self::NoAddress => EADDRNOTAVAIL.into(),
            Self::InterfaceDown => ENETDOWN.into(),
            Self::Ipv6 => EAFNOSUPPORT.into(),
            // LNet frees an NI twice after `EEXIST`, which it would itself give for a duplicate.
            Self::PortTaken(_) | Self::Duplicate => EADDRINUSE.into(),
            Self::Other(error) if error == EEXIST => EADDRINUSE.into(),
            Self::Unfit(..) => EOPNOTSUPP.into(),
            Self::Other(error) => error,
        }
    }
}

impl From<Error> for StartError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoInterface => write!(f, "there is no such interface; check `ip link`"),
            Self::UnknownAddress => write!(
                f,
                "no interface that is up has the NID's address; check `ip address`"
            ),
            Self::InterfaceDown => write!(f, "it is down; check `ip link`"),
            Self::NoAddress => write!(f, "it has no IPv4 address; check `ip address`"),
            Self::Ipv6 => write!(
                f,
                "its address is IPv6, and o2ib NIDs are IPv4; check `ip address`"
            ),
            Self::NotOffered => write!(
                f,
                "LNet offers no address under that name; check the labels in `ip address`"
            ),
            Self::NoDevice => write!(f, "it has no RDMA device; check `rdma link`"),
            Self::PortTaken(port) => write!(f, "port {port} is taken; check `service`"),
            Self::Duplicate => write!(f, "its NID is up already; check `lnetctl net show`"),
            Self::Unfit(device, unfit) => {
                write!(f, "cannot use {device}: {unfit}; check the adapter")
            }
            Self::Other(error) => write!(
                f,
                "a call failed (error {}); check free memory and the device's log",
                error.to_errno()
            ),
        }
    }
}
