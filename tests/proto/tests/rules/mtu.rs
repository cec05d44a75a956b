// SPDX-License-Identifier: GPL-2.0

//! The path MTU that an interface takes, and the paths that drop large packets.

use proto::mtu::{of_interface, BlackHole, LargePayloads};

/// A payload's length, whether it was inbound, and whether it moved.
type Payload = (u32, bool, bool);

const SENT: Payload = (1025, false, true);
const RECEIVED: Payload = (1025, true, true);
const UNSENT: Payload = (1025, false, false);
const UNRECEIVED: Payload = (1025, true, false);

fn payloads(ended: &[Payload]) -> LargePayloads {
    let mut payloads = LargePayloads::default();
    for &(len, inbound, moved) in ended {
        payloads.ended(len, inbound, moved);
    }
    payloads
}

#[test]
fn a_path_mtu_leaves_room_for_the_headers() {
    for (path, interfaces) in [
        (256, [0, 68, 607]),
        (512, [608, 1024, 1119]),
        (1024, [1120, 1500, 2143]),
        (2048, [2144, 4096, 4191]),
        (4096, [4192, 9000, u32::MAX]),
    ] {
        assert_eq!(interfaces.map(of_interface), [path; 3]);
    }
}

#[test]
fn large_payloads_are_lost_if_none_moved_in_a_direction_where_one_failed() {
    let table: [(&[Payload], bool); 10] = [
        (&[], false),
        (&[UNSENT], true),
        (&[UNRECEIVED], true),
        (&[SENT, UNSENT], false),
        (&[UNRECEIVED, RECEIVED], false),
        (&[RECEIVED, UNSENT], true),
        (&[SENT, UNSENT, UNRECEIVED], true),
        (&[(1024, false, false)], false),
        (&[(1024, false, true), UNSENT], true),
        (&[UNSENT, (1024, false, false)], true),
    ];
    for (ended, lost) in table {
        assert_eq!(payloads(ended).were_all_lost(), lost, "{ended:?}");
    }
}

/// A connection's payloads, when it opened and broke, whether that sets the limit, and the limit.
type Row<'a> = (&'a [Payload], u64, u64, bool, Option<u32>);

#[track_caller]
fn assert_breaks(rows: &[Row<'_>]) -> BlackHole {
    let mut hole = BlackHole::default();
    for &(ended, opened, now, sets, limit) in rows {
        let set = hole.record(&payloads(ended), opened, now);
        assert_eq!((set, hole.limit(now)), (sets, limit), "at {now}");
    }
    hole
}

#[test]
fn two_losses_in_a_row_lower_the_mtu_for_ten_minutes() {
    let hole = assert_breaks(&[
        (&[UNSENT], 0, 10, false, None),
        (&[UNRECEIVED], 10, 20, true, Some(1024)),
        (&[UNSENT], 20, 30, false, Some(1024)),
    ]);
    assert_eq!(
        [600_029, 600_030].map(|now| hole.limit(now)),
        [Some(1024), None]
    );
}

#[test]
fn connections_that_break_together_count_once() {
    assert_breaks(&[
        (&[UNSENT], 0, 10, false, None),
        (&[UNSENT], 9, 20, false, None),
        (&[UNSENT], 10, 30, true, Some(1024)),
    ]);
}

#[test]
fn a_loss_is_forgotten_after_ten_minutes() {
    assert_breaks(&[
        (&[UNSENT], 0, 10, false, None),
        (&[UNSENT], 20, 600_010, false, None),
        (&[UNSENT], 600_020, 1_200_009, true, Some(1024)),
        (&[UNSENT], 1_800_009, 1_800_010, false, None),
    ]);
}

#[test]
fn only_large_payloads_both_ways_clear_a_path() {
    assert_breaks(&[
        (&[UNSENT], 0, 10, false, None),
        (&[SENT, RECEIVED], 10, 20, false, None),
        (&[UNSENT], 20, 30, false, None),
        (&[], 30, 40, false, None),
        (&[RECEIVED], 40, 50, false, None),
        (&[UNSENT], 50, 60, true, Some(1024)),
        (&[SENT, RECEIVED], 60, 70, false, None),
    ]);
}

#[test]
fn the_first_loss_may_follow_payloads_that_moved_but_not_the_second() {
    assert_breaks(&[
        (&[SENT, RECEIVED, UNSENT], 0, 10, false, None),
        (&[SENT, UNSENT], 10, 20, false, None),
        (&[SENT, UNRECEIVED], 20, 30, true, Some(1024)),
    ]);
}

#[test]
fn large_payloads_in_one_direction_do_not_lift_the_limit() {
    assert_breaks(&[
        (&[UNSENT], 0, 10, false, None),
        (&[UNRECEIVED], 10, 20, true, Some(1024)),
        (&[SENT, UNSENT], 20, 30, false, Some(1024)),
        (&[SENT, RECEIVED, UNSENT], 30, 40, false, None),
    ]);
}

#[test]
fn a_peer_gets_a_fifth_of_a_second_to_connect_first() {
    let mut hole = BlackHole::default();
    assert_eq!(hole.pause(0), 0);
    hole.defer(1000);
    assert_eq!([1000, 1150, 1200].map(|now| hole.pause(now)), [200, 50, 0]);
    assert!(!hole.requested(1200));
    assert!(hole.requested(1199));
    assert_eq!(hole.pause(1200), 999);
    assert!(hole.opened(1300));
    assert_eq!((hole.pause(1300), hole.opened(1300)), (0, false));
}
