// SPDX-License-Identifier: GPL-2.0

//! Every pair of phase and event.

use proto::{
    cause::Cause,
    handshake::Refusal,
    phase::{
        Action, Event,
        Phase::{self, *},
    },
};

const EXPIRED: Event = Event::Expired(5000);
const REJECTED: Event = Event::Rejected(Refusal::NoListener);
const UNREACHABLE: Event = Event::Unreachable(-3);
const CONNECT_ERROR: Event = Event::ConnectError(-4);
const ABORT: Event = Event::Abort(Cause::Requested);

const EVENTS: [Event; 15] = [
    CONNECT_ERROR,
    Event::Other("connect response"),
    EXPIRED,
    Event::AddressResolved,
    Event::AddressError(-1),
    Event::RouteResolved,
    Event::RouteError(-2),
    Event::Established,
    UNREACHABLE,
    REJECTED,
    Event::Disconnected,
    Event::Notice,
    Event::Traffic,
    ABORT,
    Event::Drained,
];

type Row = (Event, (Phase, Action));

fn close(cause: Cause) -> (Phase, Action) {
    (Draining, Action::Close(cause))
}

/// Holds every event to its row. One without a row leaves the phase alone and gives `otherwise`.
#[track_caller]
fn assert_phase(phase: Phase, rows: &[Row], otherwise: Action) {
    for event in EVENTS {
        let row = rows.iter().find(|&&(listed, _)| listed == event);
        let expected = row.map_or((phase, otherwise), |&(_, outcome)| outcome);
        assert_eq!(phase.on(event), expected, "{phase:?} on {event:?}");
    }
}

/// The same for a phase before the close, where an event that is out of place is noted.
#[track_caller]
fn assert_live_phase(phase: Phase, rows: &[Row]) {
    let shared = [
        (ABORT, close(Cause::Requested)),
        (Event::Notice, (phase, Action::None)),
    ];
    assert_phase(phase, &[rows, &shared].concat(), Action::Note);
}

#[test]
fn connecting_side() {
    assert_live_phase(Pausing, &[(EXPIRED, (Addressing, Action::ResolveAddress))]);
    assert_live_phase(
        Addressing,
        &[
            (Event::AddressResolved, (Routing, Action::ResolveRoute)),
            (Event::AddressError(-1), close(Cause::NoAddress(-1))),
            (EXPIRED, close(Cause::NoAddress(-110))),
        ],
    );
    assert_live_phase(
        Routing,
        &[
            (Event::RouteResolved, (Connecting, Action::Connect)),
            (Event::RouteError(-2), close(Cause::NoRoute(-2))),
            (EXPIRED, close(Cause::NoRoute(-110))),
        ],
    );
    assert_live_phase(
        Connecting,
        &[
            (Event::Established, (Open, Action::Open)),
            (EXPIRED, close(Cause::NoAnswer(5000))),
            (REJECTED, close(Cause::Refused(Refusal::NoListener))),
            (UNREACHABLE, close(Cause::Unreachable(-3))),
            (CONNECT_ERROR, close(Cause::Unreachable(-4))),
            (Event::Disconnected, close(Cause::Disconnected)),
        ],
    );
}

#[test]
fn accepting_side() {
    let broken_off = [
        (REJECTED, close(Cause::Disconnected)),
        (UNREACHABLE, close(Cause::Unreachable(-3))),
        (CONNECT_ERROR, close(Cause::Unreachable(-4))),
        (Event::Disconnected, close(Cause::Disconnected)),
    ];
    let requested = [(EXPIRED, (Accepting, Action::Accept))];
    assert_live_phase(Requested, &[&requested[..], &broken_off].concat());
    let accepting = [
        (Event::Established, (Open, Action::Open)),
        (Event::Traffic, (Open, Action::OpenEarly)),
        (EXPIRED, close(Cause::NoAnswer(5000))),
    ];
    assert_live_phase(Accepting, &[&accepting[..], &broken_off].concat());
}

#[test]
fn an_open_connection_outlives_stray_events() {
    assert_live_phase(
        Open,
        &[
            (Event::Traffic, (Open, Action::None)),
            (EXPIRED, (Open, Action::None)),
            (REJECTED, close(Cause::Disconnected)),
            (Event::Disconnected, close(Cause::Disconnected)),
        ],
    );
}

#[test]
fn nothing_closes_or_releases_a_connection_twice() {
    let ends = [
        (Event::Drained, (Closed, Action::Release)),
        (EXPIRED, (Closed, Action::Release)),
    ];
    assert_phase(Draining, &ends, Action::None);
    assert_phase(Closed, &[], Action::None);
}

#[test]
fn a_shortage_in_the_connection_manager_is_this_nodes_failure() {
    for errno in [-12, -105] {
        let step = "find the way to the peer";
        for (phase, event) in [
            (Addressing, Event::AddressError(errno)),
            (Routing, Event::RouteError(errno)),
            (Connecting, Event::Unreachable(errno)),
            (Connecting, Event::ConnectError(errno)),
            (Requested, Event::ConnectError(errno)),
            (Accepting, Event::ConnectError(errno)),
        ] {
            let expected = close(Cause::Local { step, errno });
            assert_eq!(phase.on(event), expected, "{phase:?} on {event:?}");
        }
    }
}
