// SPDX-License-Identifier: GPL-2.0

//! Why an NI cannot start, or resume.

use super::{failure::errno, regions::Unfit};
use core::fmt;

/// Why an NI cannot start. `D` is the name of a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartError<D> {
    /// No interface has the given name.
    NoInterface,
    /// The NI was given by its NID, and no interface has that address.
    UnknownAddress,
    /// The interface is down.
    InterfaceDown,
    /// The interface has no IPv4 address.
    NoAddress,
    /// LNet has chosen an IPv6 address.
    Ipv6,
    /// LNet does not offer the interface, as with the loopback.
    NotOffered,
    /// No RDMA device serves the interface.
    NoDevice,
    /// Something else listens on this port.
    PortTaken(u16),
    /// Another NI has the same NID.
    Duplicate,
    /// The device cannot be used.
    Unfit(D, Unfit),
    /// A call failed with this errno.
    Other(i32),
}

/// The interface that an NI was given.
#[derive(Clone, Copy, Debug)]
pub enum Interface {
    /// The NI was given a NID instead of an interface.
    Unnamed,
    /// No interface has the given name.
    Missing,
    /// The interface is down.
    Down,
    /// The interface is up.
    Up {
        /// The interface has an IPv4 address.
        has_address: bool,
    },
}

impl<D> StartError<D> {
    /// Explains the `errno` with which LNet failed to give the NI an address of `interface`.
    pub fn of_bind(errno: i32, interface: Interface) -> Self {
        match (errno, interface) {
            (errno::EAFNOSUPPORT, _) => Self::Ipv6,
            (errno::ENODEV, Interface::Unnamed) => Self::UnknownAddress,
            (errno::ENODEV, Interface::Missing) => Self::NoInterface,
            (errno::ENODEV, Interface::Down) => Self::InterfaceDown,
            (errno::ENODEV, Interface::Up { has_address: false }) => Self::NoAddress,
            (errno::ENODEV, Interface::Up { has_address: true }) => Self::NotOffered,
            _ => Self::Other(errno),
        }
    }

    /// Explains the `errno` of listening on `port`.
    pub fn of_listen(errno: i32, port: u16) -> Self {
        match errno {
            errno::ENODEV | errno::EADDRNOTAVAIL => Self::NoDevice,
            errno::EADDRINUSE => Self::PortTaken(port),
            _ => Self::Other(errno),
        }
    }

    /// What LNet is told.
    pub fn errno(&self) -> i32 {
        match *self {
            Self::NoInterface | Self::NotOffered | Self::NoDevice => errno::ENODEV,
            Self::UnknownAddress | Self::NoAddress => errno::EADDRNOTAVAIL,
            Self::InterfaceDown => errno::ENETDOWN,
            Self::Ipv6 => errno::EAFNOSUPPORT,
            // Never return `EEXIST`. LNet uses that errno itself for a duplicate, and frees the NI
            // twice if the driver returns it.
            Self::PortTaken(_) | Self::Duplicate | Self::Other(errno::EEXIST) => errno::EADDRINUSE,
            Self::Unfit(..) => errno::EOPNOTSUPP,
            Self::Other(errno) => errno,
        }
    }
}

impl<D: fmt::Display> fmt::Display for StartError<D> {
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
            Self::Other(errno) => write!(
                f,
                "a call failed (error {errno}); check free memory and the device's log"
            ),
        }
    }
}
