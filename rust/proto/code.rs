// SPDX-License-Identifier: GPL-2.0

//! Names for causes that programs can rely on. A name is never changed or given another meaning.

use super::{
    cause::Cause,
    handshake::{HandshakeError, Refusal},
    link::{Violation, Wait},
    outage::Outage,
    wire::{Malformed, Reason, VERSION},
};
use core::fmt;

macro_rules! codes {
    ($($code:ident = $name:literal,)+) => {
        /// A kind of [`Cause`], without its details.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code {
            $(#[doc = $name] $code,)+
        }

        impl Code {
            /// All codes, indexed by their numbers.
            pub const ALL: &'static [Self] = &[$(Self::$code,)+];

            /// What an administrator sees.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$code => $name,)+
                }
            }
        }
    };
}

codes! {
    Requested = "requested",
    Disconnected = "disconnected",
    Restarted = "restarted",
    NoAddress = "no_address",
    NoRoute = "no_route",
    Unreachable = "unreachable",
    Violation = "violation",
    Checksum = "checksum",
    WorkRequest = "work_request_failed",
    QueueEvent = "queue_event",
    GidRemoved = "gid_removed",
    MtuLowered = "mtu_lowered",
    BlackHole = "black_hole",
    Broken = "broken_invariant",
    NoQueuePair = "no_queue_pair",
    PortBusy = "port_busy",
    LocalFailure = "local_failure",

    AddressGone = "address_gone",
    DeviceRemoved = "device_removed",
    DeviceChanged = "device_changed",
    DeviceFatal = "device_fatal",
    LinkDown = "link_down",
    PortDown = "port_down",
    NoDevice = "no_device",

    TimeoutHandshake = "timeout_handshake",
    TimeoutCredit = "timeout_credit",
    TimeoutResources = "timeout_resources",
    TimeoutCompletion = "timeout_completion",
    TimeoutAnswer = "timeout_answer",
    TimeoutData = "timeout_data",

    RefusedNoListener = "refused_no_listener",
    RefusedNoNi = "refused_no_ni",
    RefusedTransport = "refused_transport",
    RefusedProtocol = "refused_protocol",
    RefusedRace = "refused_race",
    RefusedNoResources = "refused_no_resources",
    RefusedInvalid = "refused_invalid",
    RefusedStale = "refused_stale",
    RefusedDepth = "refused_depth",
    RefusedEarly = "refused_early",

    RejectedProtocol = "rejected_protocol",
    RejectedUnprivileged = "rejected_unprivileged",
    RejectedAddress = "rejected_address",
    RejectedNid = "rejected_nid",
    RejectedStale = "rejected_stale",
    RejectedDepth = "rejected_depth",
    RejectedNoResources = "rejected_no_resources",
    RejectedConnections = "rejected_connections",
    RejectedHandshakes = "rejected_handshakes",
    RejectedMtu = "rejected_mtu",
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl From<Outage> for Code {
    fn from(outage: Outage) -> Self {
        match outage {
            Outage::AddressGone => Self::AddressGone,
            Outage::DeviceRemoved => Self::DeviceRemoved,
            Outage::DeviceChanged => Self::DeviceChanged,
            Outage::DeviceFatal => Self::DeviceFatal,
            Outage::LinkDown => Self::LinkDown,
            Outage::PortDown => Self::PortDown,
            Outage::Unserved => Self::NoDevice,
        }
    }
}

impl From<Refusal> for Code {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::NoListener => Self::RefusedNoListener,
            Refusal::Unclaimed => Self::RefusedNoNi,
            Refusal::Unprivileged => Self::RefusedInvalid,
            Refusal::StaleQueuePair | Refusal::Other(_) => Self::RefusedTransport,
            Refusal::Driver(reject) => match reject.reason {
                _ if reject.version != VERSION => Self::RefusedProtocol,
                Reason::RACE => Self::RefusedRace,
                Reason::NO_RESOURCES => Self::RefusedNoResources,
                Reason::FATAL => Self::RefusedInvalid,
                Reason::STALE => Self::RefusedStale,
                Reason::DEPTH => Self::RefusedDepth,
                Reason::SERVICE => Self::RefusedNoListener,
                Reason::EARLY => Self::RefusedEarly,
                _ => Self::RefusedProtocol,
            },
        }
    }
}

impl From<HandshakeError> for Code {
    fn from(error: HandshakeError) -> Self {
        match error {
            HandshakeError::Malformed(_)
            | HandshakeError::WrongKind
            | HandshakeError::Fragments(_)
            | HandshakeError::MessageSize(_) => Self::RejectedProtocol,
            HandshakeError::Unprivileged(_) => Self::RejectedUnprivileged,
            HandshakeError::WrongAddress(_) => Self::RejectedAddress,
            HandshakeError::WrongReceiver(_) | HandshakeError::WrongSender(_) => Self::RejectedNid,
            HandshakeError::Stale => Self::RejectedStale,
            HandshakeError::Depth { .. } => Self::RejectedDepth,
            HandshakeError::NoResources(_) => Self::RejectedNoResources,
            HandshakeError::Connections(_) => Self::RejectedConnections,
            HandshakeError::Handshakes(_) => Self::RejectedHandshakes,
            HandshakeError::Mtu { .. } => Self::RejectedMtu,
        }
    }
}

impl From<Cause> for Code {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Requested => Self::Requested,
            Cause::Disconnected => Self::Disconnected,
            Cause::Restarted => Self::Restarted,
            Cause::Outage(outage) => outage.into(),
            Cause::LostGid => Self::GidRemoved,
            Cause::NoAddress(_) => Self::NoAddress,
            Cause::NoRoute(_) => Self::NoRoute,
            Cause::Unreachable(_) => Self::Unreachable,
            Cause::NoAnswer(_) => Self::TimeoutHandshake,
            Cause::Refused(refusal) => refusal.into(),
            Cause::Handshake(error) => error.into(),
            Cause::Violation(Violation::Malformed(Malformed::Checksum)) => Self::Checksum,
            Cause::Violation(_) => Self::Violation,
            Cause::Stalled(Wait::Credit, _) => Self::TimeoutCredit,
            Cause::Stalled(Wait::Resources, _) => Self::TimeoutResources,
            Cause::Stalled(Wait::Completion, _) => Self::TimeoutCompletion,
            Cause::Stalled(Wait::Answer, _) => Self::TimeoutAnswer,
            Cause::Stalled(Wait::Data, _) => Self::TimeoutData,
            Cause::Completion { .. } => Self::WorkRequest,
            Cause::Event { .. } => Self::QueueEvent,
            Cause::Mtu { .. } => Self::MtuLowered,
            Cause::BlackHole => Self::BlackHole,
            Cause::Broken => Self::Broken,
            Cause::NoQueuePair(_) => Self::NoQueuePair,
            Cause::PortBusy => Self::PortBusy,
            Cause::Local { .. } => Self::LocalFailure,
        }
    }
}
