// SPDX-License-Identifier: GPL-2.0

//! When a peer hears of a close.

use proto::{
    cause::Cause,
    farewell::{Closing, Farewell},
    phase::Phase,
};

fn farewell(change: impl FnOnce(&mut Closing)) -> Farewell {
    let mut closing = Closing {
        cause: Cause::Requested,
        from: Phase::Open,
        early: false,
        iwarp: false,
        cut_off: false,
    };
    change(&mut closing);
    closing.farewell()
}

#[test]
fn a_close_goes_with_the_id_unless_it_answers_or_is_over_tcp() {
    assert_eq!(farewell(|_| {}), Farewell::ByDestroying);
    assert_eq!(farewell(|it| it.iwarp = true), Farewell::AtOnce);
    assert_eq!(
        farewell(|it| it.cause = Cause::Disconnected),
        Farewell::AtOnce
    );
}

#[test]
fn it_waits_for_the_last_packet_of_the_handshake() {
    assert_eq!(farewell(|it| it.early = true), Farewell::Held);
    assert_eq!(farewell(|it| it.from = Phase::Accepting), Farewell::Held);
    assert_eq!(
        farewell(|it| (it.early, it.iwarp) = (true, true)),
        Farewell::AtOnce
    );
}

#[test]
fn every_close_waits_for_the_link() {
    for cause in [Cause::Requested, Cause::Disconnected] {
        assert_eq!(
            farewell(|it| (it.cause, it.cut_off) = (cause, true)),
            Farewell::Held
        );
    }
}
