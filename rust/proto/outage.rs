// SPDX-License-Identifier: GPL-2.0

//! Whether an NI can work, and when to look again.

use super::Millis;
use core::fmt;

/// The RDMA core learns of an interface's change, and a device of its address, a little later.
pub const SETTLE_TIME: Millis = 1000;
/// How often `dev_failover` looks for a change that no event announced.
const FAILOVER_TIME: Millis = 10_000;

/// Why an NI is out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// No interface has its address.
    AddressGone,
    /// It has no RDMA device.
    DeviceRemoved,
    /// Its address leads to another RDMA device than the one that it uses.
    DeviceChanged,
    /// Its device has reported a fatal error.
    DeviceFatal,
    /// Its interface is down or has no carrier.
    LinkDown,
    /// Its device's port is not active.
    PortDown,
    /// Its address leads to no RDMA device.
    Unserved,
}

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AddressGone => "no interface has its address; check `ip address`",
            Self::DeviceRemoved => "its RDMA device was removed; check `rdma link`",
            Self::DeviceChanged => "its address is on another RDMA device; check `dev_failover`",
            Self::DeviceFatal => "its RDMA device had a fatal error; check that driver's log",
            Self::LinkDown => "its interface has no link; check `ip link` and the cable",
            Self::PortDown => "its RDMA port is not active; check its link and the subnet manager",
            Self::Unserved => "no RDMA device has its address; check `rdma link`",
        })
    }
}

/// What is seen of the RDMA device that an NI uses.
#[derive(Clone, Copy, Debug)]
pub struct DeviceState {
    /// The NI's address leads to another.
    pub superseded: bool,
    /// It has led to none for longer than the core takes to settle.
    pub unserved: bool,
    /// It has reported a fatal error, and no active port since.
    pub fatal: bool,
    /// Its port is active.
    pub active: bool,
}

impl Outage {
    /// Whether no connection can outlast it. Through the others the transport's retries may carry one.
    pub fn ends_connections(self) -> bool {
        matches!(self, Self::DeviceRemoved | Self::DeviceFatal)
    }

    /// The deepest reason why an NI cannot work.
    ///
    /// `carrier` is that of the interface with its address, if there is one.
    pub fn of(carrier: Option<bool>, device: Option<DeviceState>) -> Option<Self> {
        match (carrier, device) {
            // IPoIB's interface goes with its device.
            (_, None) => Some(Self::DeviceRemoved),
            (None, _) => Some(Self::AddressGone),
            (_, Some(device)) if device.superseded => Some(Self::DeviceChanged),
            (_, Some(device)) if device.fatal => Some(Self::DeviceFatal),
            (Some(false), _) => Some(Self::LinkDown),
            (_, Some(device)) if !device.active => Some(Self::PortDown),
            (_, Some(device)) => device.unserved.then_some(Self::Unserved),
        }
    }
}

/// How soon to look again without an event. `unsettled` says that there was one within
/// [`SETTLE_TIME`], or that an NI is or may soon be out of service.
pub fn next_look(unsettled: bool, failover: bool) -> Option<Millis> {
    if unsettled {
        Some(SETTLE_TIME)
    } else {
        failover.then_some(FAILOVER_TIME)
    }
}
