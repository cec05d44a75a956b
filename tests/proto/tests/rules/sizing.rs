// SPDX-License-Identifier: GPL-2.0

//! Queue sizes, and the mark at which credits go back.

use proto::{
    credits::return_mark,
    sizing::{reserved_slots, QueueLimits, QueueSizes, DRAIN_SLOTS},
};
use std::iter::successors;

const RXE: QueueLimits = QueueLimits {
    requests: 1 << 20,
    sges: 32,
    completions: 32_767,
};

/// Depth, scatter/gather entries, send slots, receives and completions.
fn sizes(shape: QueueSizes) -> [u32; 5] {
    [
        shape.depth.into(),
        shape.sges,
        shape.send_slots(),
        shape.receives().into(),
        shape.completions(),
    ]
}

#[test]
fn every_depth_fits_rxe() {
    for (depth, expected) in [
        (3, [3, 2, 17, 8, 17]),
        (8, [8, 2, 37, 18, 37]),
        (128, [128, 2, 517, 258, 517]),
        (255, [255, 2, 1025, 512, 1025]),
        (1000, [255, 2, 1025, 512, 1025]),
    ] {
        assert_eq!(QueueSizes::fit(depth, 2, &RXE).map(sizes), Some(expected));
    }
    assert_eq!(QueueSizes::fit(2, 2, &RXE), None);
}

#[test]
fn sges_stay_between_one_and_the_devices_limit() {
    let sges =
        |wanted, sges| QueueSizes::fit(8, wanted, &QueueLimits { sges, ..RXE }).map(|s| s.sges);
    assert_eq!(sges(0, 32), Some(1));
    assert_eq!(sges(64, 32), Some(32));
    assert_eq!(sges(2, 0), None);
}

#[test]
fn a_tight_limit_costs_slots_before_depth() {
    for (requests, completions, expected) in [
        (517, 517, Some([128, 2, 517, 258, 517])),
        (516, 517, Some([128, 2, 261, 258, 261])),
        (517, 516, Some([128, 2, 261, 258, 261])),
        (260, 517, Some([127, 2, 259, 256, 259])),
        (517, 100, Some([47, 2, 99, 96, 99])),
        (11, 11, Some([3, 2, 11, 8, 11])),
        (10, 11, None),
        (11, 10, None),
    ] {
        let limits = QueueLimits {
            requests,
            completions,
            ..RXE
        };
        assert_eq!(QueueSizes::fit(128, 2, &limits).map(sizes), expected);
    }
}

fn retries(depth: u16) -> impl Iterator<Item = QueueSizes> {
    successors(QueueSizes::fit(depth, 2, &RXE), |shape| shape.shrink())
}

#[test]
fn shrinking_takes_what_the_peer_cannot_see_first() {
    let steps: Vec<_> = retries(20).map(sizes).collect();
    let expected = [
        [20, 2, 85, 42, 85],
        [20, 2, 45, 42, 45],
        [20, 1, 45, 42, 45],
        [10, 1, 25, 22, 25],
        [5, 1, 15, 12, 15],
        [3, 1, 11, 8, 11],
    ];
    assert_eq!(steps, expected);
}

#[test]
fn shrinking_ends_soon_and_always_leaves_room_for_a_get() {
    for depth in 3..=255 {
        assert!(retries(depth).count() <= 9);
        assert_eq!(retries(depth).last().unwrap().depth, 3);
        for shape in retries(depth) {
            assert!(shape.send_slots() >= reserved_slots(shape.depth) + DRAIN_SLOTS + 2);
        }
    }
}

#[test]
fn the_mark_is_scaled_to_the_agreed_depth() {
    for (depth, peer_credits, hiw, mark) in [
        (8, 32, 16, 4),
        (8, 8, 7, 7),
        (32, 128, 96, 24),
        (255, 8, 4, 128),
        (3, 8, 4, 2),
        (8, 0, 0, 7),
    ] {
        assert_eq!(return_mark(depth, peer_credits, hiw), mark);
    }
}

#[test]
fn the_mark_can_be_reached_but_not_three_times_over() {
    for depth in 3..=255 {
        for (peer_credits, hiw) in [(8, 0), (9, 4), (255, 127), (255, 254), (8, u16::MAX)] {
            let mark = return_mark(depth, peer_credits, hiw);
            assert!(mark < depth && 2 * mark >= depth, "{mark} at {depth}");
        }
    }
}
