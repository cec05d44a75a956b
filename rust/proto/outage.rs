// SPDX-License-Identifier: GPL-2.0

//! Whether an NI can work, and when to look again.

use super::Millis;
use core::fmt;

/// How long to allow for the RDMA core to learn that an interface has changed, and for a device to
/// learn of its address.
pub const SETTLE_TIME: Millis = 1000;
/// How often `dev_failover` looks for a change that no event announced.
const FAILOVER_TIME: Millis = 10_000;

/// Why an NI is out of service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outage {
    /// No interface has the NI's address.
    AddressGone,
    /// The NI has no RDMA device.
    DeviceRemoved,
    /// The NI's address now belongs to another RDMA device than the one that the NI uses.
    DeviceChanged,
    /// The NI's device has reported a fatal error.
    DeviceFatal,
    /// The NI's interface is down or has no carrier.
    LinkDown,
    /// The NI's RDMA port is not active.
    PortDown,
    /// No RDMA device has the NI's address.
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
    /// The NI's address now belongs to another device.
    pub superseded: bool,
    /// No device has had the NI's address for longer than the RDMA core takes to settle.
    pub unserved: bool,
    /// The device has reported a fatal error, and has not reported an active port since.
    pub fatal: bool,
    /// The device's port is active.
    pub active: bool,
}

impl Outage {
    /// Whether no connection can survive this outage. The transport's retries may carry a
    /// connection through the other outages.
    pub fn ends_connections(self) -> bool {
        matches!(self, Self::DeviceRemoved | Self::DeviceFatal)
    }

    /// The most fundamental reason why an NI cannot work.
    ///
    /// `carrier` is the carrier of the interface that has the NI's address, if there is such an
    /// interface.
    pub fn of(carrier: Option<bool>, device: Option<DeviceState>) -> Option<Self> {
        match (carrier, device) {
            // An IPoIB interface is removed together with its device, so check the device first.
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

/// How soon to inspect an NI again without an event. `unsettled` says that there was an event
/// within [`SETTLE_TIME`], or that an NI is or may soon be out of service.
pub fn next_look(unsettled: bool, failover: bool) -> Option<Millis> {
    if unsettled {
        Some(SETTLE_TIME)
    } else {
        failover.then_some(FAILOVER_TIME)
    }
}
