// SPDX-License-Identifier: GPL-2.0

//! When a peer hears of a close, and when the CM id goes.

use proto::{
    cause::Cause::{self, Disconnected, Requested, Restarted},
    disconnect::{
        Closed,
        Path::{self, NoAddress, NoLink, Open},
        Seen,
        Step::{Destroy, Disconnect, Wait},
    },
    phase::Phase,
};

const PATHS: [Path; 3] = [Open, NoLink, NoAddress];

const EARLY: Seen = Seen {
    established: false,
    ended: false,
    disconnecting: false,
    path: Open,
    waited: 0,
};
const ESTABLISHED: Seen = Seen {
    established: true,
    ..EARLY
};
const ASKED: Seen = Seen {
    disconnecting: true,
    ..ESTABLISHED
};

fn closed(cause: Cause, from: Phase, iwarp: bool) -> Closed {
    Closed { cause, from, iwarp }
}

#[test]
fn only_an_answer_that_can_leave_or_a_close_over_tcp_goes_at_once() {
    for (cause, iwarp, expected) in [
        (Disconnected, false, [true, false, false]),
        (Requested, false, [false; 3]),
        (Restarted, false, [false; 3]),
        (Disconnected, true, [true; 3]),
        (Requested, true, [true; 3]),
    ] {
        let closed = closed(cause, Phase::Open, iwarp);
        let at_once = PATHS.map(|path| closed.disconnects_at_once(path));
        assert_eq!(at_once, expected, "{closed:?}");
    }
}

#[test]
fn the_peer_hears_of_the_close_before_the_next_request() {
    let unanswered = Cause::Completion {
        request: "send",
        status: "transport retry counter exceeded",
        local: false,
    };
    for (cause, iwarp, established, expected) in [
        (unanswered, false, true, [true, false, false]),
        (unanswered, false, false, [false; 3]),
        (unanswered, true, true, [false; 3]),
        (Cause::LostGid, false, true, [false; 3]),
        (Cause::Disconnected, false, true, [false; 3]),
        (Requested, false, true, [true, false, false]),
        (Restarted, false, true, [true, false, false]),
    ] {
        let closed = closed(cause, Phase::Open, iwarp);
        let early = PATHS.map(|path| closed.disconnects_early(path, established));
        assert_eq!(early, expected, "{closed:?}");
    }
    // Its id is destroyed at once, which would cancel a DREQ that had not left yet.
    assert!(!closed(Requested, Phase::Connecting, false).disconnects_early(Open, true));
}

#[test]
fn an_id_stays_while_the_peer_may_yet_be_told() {
    let ended = |seen| Seen {
        ended: true,
        ..seen
    };
    #[rustfmt::skip]
    let table = [
        (Requested, ESTABLISHED, Open, 0, Disconnect),
        (Restarted, ESTABLISHED, Open, 1_000_000, Disconnect),
        (Requested, ASKED, Open, 179_999, Wait),
        (Requested, ASKED, Open, 180_000, Destroy),
        (Requested, ended(ASKED), Open, 0, Destroy),
        (Disconnected, ended(ESTABLISHED), Open, 0, Destroy),

        (Requested, EARLY, Open, 999, Wait),
        (Requested, EARLY, Open, 1000, Destroy),
        (Requested, ended(EARLY), Open, 0, Destroy),
        (Cause::NoAnswer(5000), EARLY, Open, 0, Destroy),

        (Requested, ESTABLISHED, NoLink, 1_000_000, Wait),
        (Disconnected, ended(ESTABLISHED), NoLink, 1_000_000, Wait),
        (Requested, ASKED, NoLink, 0, Destroy),

        (Requested, ESTABLISHED, NoAddress, 999, Wait),
        (Requested, ESTABLISHED, NoAddress, 1000, Destroy),
        (Requested, ASKED, NoAddress, 0, Destroy),
    ];
    for (cause, seen, path, waited, step) in table {
        let seen = Seen {
            path,
            waited,
            ..seen
        };
        for from in [Phase::Open, Phase::Accepting] {
            let closed = closed(cause, from, false);
            assert_eq!(closed.next(&seen), step, "{closed:?} {seen:?}");
        }
    }
}

#[test]
fn an_attempt_or_a_connection_over_tcp_leaves_no_id_behind() {
    for (from, iwarp) in [
        (Phase::Pausing, false),
        (Phase::Addressing, false),
        (Phase::Routing, false),
        (Phase::Connecting, false),
        (Phase::Requested, false),
        (Phase::Accepting, true),
        (Phase::Open, true),
    ] {
        let closed = closed(Requested, from, iwarp);
        for seen in [EARLY, ESTABLISHED, ASKED] {
            let steps = PATHS.map(|path| closed.next(&Seen { path, ..seen }));
            assert_eq!(steps, [Destroy; 3], "{closed:?} {seen:?}");
        }
    }
}
