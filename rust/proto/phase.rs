// SPDX-License-Identifier: GPL-2.0

//! The phases of a connection, and what each event does in each.

use super::{
    cause::Cause,
    failure::errno::ETIMEDOUT,
    handshake::{self, Refusal},
    Millis,
};

/// Where a connection stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// An outgoing attempt waits to start.
    Pausing,
    /// The peer's address is being resolved.
    Addressing,
    /// The route is being resolved.
    Routing,
    /// The CONNREQ is out.
    Connecting,
    /// An incoming request waits for its queue pair.
    Requested,
    /// The CONNACK is out.
    Accepting,
    /// Messages flow.
    Open,
    /// The device is flushing the posted work requests.
    Draining,
    /// Nothing is left.
    Closed,
}

/// What can happen to a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The phase has reached its time limit, after lasting this long.
    Expired(Millis),
    /// The connection manager resolved the address.
    AddressResolved,
    /// The connection manager failed to resolve the address, with this status.
    AddressError(i32),
    /// The connection manager resolved the route.
    RouteResolved,
    /// The connection manager failed to resolve the route, with this status.
    RouteError(i32),
    /// The handshake completed.
    Established,
    /// The other end did not answer, with this status.
    Unreachable(i32),
    /// The handshake failed at this end, with this status.
    ConnectError(i32),
    /// The other end rejected this end's request or answer.
    Rejected(Refusal),
    /// The other end disconnected.
    Disconnected,
    /// The connection manager reported something that needs nothing done.
    Notice,
    /// The connection manager reported an event that no connection should get, with this name.
    Other(&'static str),
    /// A work request completed successfully.
    Traffic,
    /// Something outside the connection manager ends the connection.
    Abort(Cause),
    /// The device has completed or flushed every work request.
    Drained,
}

/// What to do about an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Nothing.
    None,
    /// Log it as out of place, and carry on.
    Note,
    /// Make a CM id, and resolve the peer's address.
    ResolveAddress,
    /// Log the event as out of place, and carry on.
    ResolveRoute,
    /// Make the queue pair and send the CONNREQ.
    Connect,
    /// Make the queue pair and send the CONNACK.
    Accept,
    /// Start carrying messages.
    Open,
    /// Start carrying messages, and tell the connection manager if the handshake's last packet does
    /// not arrive. The [`Event::Established`] that is still to come must not be passed on.
    OpenEarly,
    /// Disconnect and start draining.
    Close(Cause),
    /// End the remaining messages and free everything. A queue pair that has not drained is
    /// destroyed first.
    Release,
}

impl Phase {
    /// How long after its start the phase first needs attention, given the `timeout` parameter.
    pub fn time_limit(self, timeout: Millis) -> Millis {
        match self {
            // Allow twice the connection manager's own time limit, because its error is more exact.
            Self::Addressing | Self::Routing => handshake::RESOLVE_TIME.saturating_mul(2),
            Self::Connecting | Self::Accepting => handshake::answer_time(timeout),
            Self::Pausing | Self::Requested | Self::Open | Self::Draining | Self::Closed => 0,
        }
    }

    /// The next phase, and what must be done on entering it.
    pub fn on(self, event: Event) -> (Self, Action) {
        use Phase::*;

        let close = |cause| (Draining, Action::Close(cause));
        match (self, event) {
            (Draining, Event::Drained | Event::Expired(_)) => (Closed, Action::Release),
            (Draining | Closed, _) | (_, Event::Notice) => (self, Action::None),

            (_, Event::Abort(cause)) => close(cause),

            (Pausing, Event::Expired(_)) => (Addressing, Action::ResolveAddress),
            (Addressing, Event::AddressResolved) => (Routing, Action::ResolveRoute),
            (Addressing, Event::AddressError(status)) => {
                close(Cause::NoAddress(status).or_shortage())
            }
            (Addressing, Event::Expired(_)) => close(Cause::NoAddress(ETIMEDOUT)),
            (Routing, Event::RouteResolved) => (Connecting, Action::Connect),
            (Routing, Event::RouteError(status)) => close(Cause::NoRoute(status).or_shortage()),
            (Routing, Event::Expired(_)) => close(Cause::NoRoute(ETIMEDOUT)),

            (Requested, Event::Expired(_)) => (Accepting, Action::Accept),
            (Accepting, Event::Traffic) => (Open, Action::OpenEarly),

            (Connecting | Accepting, Event::Established) => (Open, Action::Open),
            (Connecting | Accepting, Event::Expired(waited)) => close(Cause::NoAnswer(waited)),
            (Connecting, Event::Rejected(refusal)) => close(Cause::Refused(refusal)),
            (
                Connecting | Requested | Accepting,
                Event::Unreachable(status) | Event::ConnectError(status),
            ) => close(Cause::Unreachable(status).or_shortage()),

            // A requester that gives up sends a reject, which can cross the accept.
            (Requested | Accepting | Open, Event::Rejected(_))
            | (Connecting | Requested | Accepting | Open, Event::Disconnected) => {
                close(Cause::Disconnected)
            }

            (Open, Event::Traffic | Event::Expired(_)) => (self, Action::None),

            (
                _,
                Event::AddressResolved
                | Event::AddressError(_)
                | Event::RouteResolved
                | Event::RouteError(_)
                | Event::Established
                | Event::Unreachable(_)
                | Event::ConnectError(_)
                | Event::Other(_)
                | Event::Rejected(_)
                | Event::Disconnected
                | Event::Traffic
                | Event::Drained,
            ) => (self, Action::Note),
        }
    }
}
