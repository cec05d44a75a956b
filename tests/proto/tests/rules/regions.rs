// SPDX-License-Identifier: GPL-2.0

//! The choice of regions, the size of their pool, and when it is flushed.

use crate::plan::{layout, paged};
use proto::regions::{grown, reserve, MrLimits, MrShape, Policy, Purpose, Unfit};

const RXE: MrLimits = MrLimits {
    fast: true,
    sound_keys: true,
    gaps: false,
    keeps_offsets: true,
    page_sizes: 0xffff_f000,
    entries: 512,
};
const WITH_GAPS: MrLimits = MrLimits { gaps: true, ..RXE };

/// Gaps, page shift and entries.
fn choose(device: MrLimits, host: u32, want_gaps: bool) -> Result<(bool, u32, u32), Unfit> {
    MrShape::choose(&device, host, want_gaps).map(|s| (s.gaps, s.page_shift, s.entries))
}

fn shape(device: MrLimits, host: u32) -> MrShape {
    MrShape::choose(&device, host, true).unwrap()
}

fn fits(shape: MrShape, fragments: Vec<(u32, u32)>) -> bool {
    let count = fragments.len() as u32;
    let (layout, len) = layout(fragments);
    shape.fits(&layout, count, len)
}

#[test]
fn regions_follow_the_hosts_page_size() {
    for (host, entries) in [(12, 257), (14, 65), (16, 17)] {
        assert_eq!(choose(RXE, host, false), Ok((false, host, entries)));
        assert!(fits(shape(RXE, host), paged(1, 1 << 20, 1 << host)));
    }
}

#[test]
fn a_device_with_smaller_pages_gets_more_of_them() {
    let device = MrLimits {
        page_sizes: 1 << 12 | 1 << 21,
        ..RXE
    };
    assert_eq!(choose(device, 16, false), Ok((false, 12, 257)));
    assert!(fits(shape(device, 16), paged(60_001, 1 << 20, 1 << 16)));
}

#[test]
fn a_list_of_256_pages_leaves_an_unaligned_mebibyte_to_bounce_pages() {
    let siw = shape(
        MrLimits {
            entries: 256,
            ..RXE
        },
        12,
    );
    assert!(fits(siw, paged(0, 1 << 20, 1 << 12)));
    assert!(!fits(siw, paged(8, 1 << 20, 1 << 12)));
}

#[test]
fn a_device_that_cannot_register_a_payload_is_unfit() {
    let (has, needs) = (255, 256);
    for (device, unfit, words) in [
        (
            MrLimits { fast: false, ..RXE },
            Unfit::NoRegistration,
            "cannot register memory",
        ),
        (
            MrLimits {
                page_sizes: 1 << 16,
                ..RXE
            },
            Unfit::NoPageSize,
            "as small as",
        ),
        (
            MrLimits {
                entries: has,
                ..RXE
            },
            Unfit::ShortPageList { has, needs },
            "255 pages",
        ),
    ] {
        assert_eq!(choose(device, 12, false), Err(unfit));
        assert!(unfit.to_string().contains(words), "{unfit}");
    }
}

#[test]
fn gap_regions_need_both_the_option_and_the_device() {
    for (host, plain) in [(12, 257), (14, 65), (16, 17)] {
        assert_eq!(choose(WITH_GAPS, host, true), Ok((true, host, 257)));
        assert_eq!(choose(WITH_GAPS, host, false), Ok((false, host, plain)));
        assert_eq!(choose(RXE, host, true), Ok((false, host, plain)));
    }
}

#[test]
fn only_a_gap_region_covers_a_vector_with_gaps() {
    for host in [12, 14, 16] {
        for vector in [
            vec![(0, 100), (0, 100)],
            vec![(0, 1 << host), (8, 8)],
            vec![(3, 5); 257],
        ] {
            assert!(fits(shape(WITH_GAPS, host), vector.clone()));
            assert!(!fits(shape(RXE, host), vector));
        }
        assert!(!fits(shape(WITH_GAPS, host), vec![(3, 5); 258]));
    }
}

#[test]
fn only_whole_pages_go_straight_to_a_device_behind_swiotlb() {
    let device = MrLimits {
        keeps_offsets: false,
        ..RXE
    };
    for (offset, len, whole) in [(0, 8192, true), (8, 8184, false), (0, 8191, false)] {
        assert_eq!(fits(shape(device, 12), paged(offset, len, 1 << 12)), whole);
    }
}

#[test]
fn the_reserve_is_a_sixteenth_of_a_partitions_share() {
    for (size, partitions, expected) in [
        (512, 1, 32),
        (2048, 4, 32),
        (512, 8, 8),
        (0, 1, 8),
        (u32::MAX, 1, 1024),
    ] {
        assert_eq!(reserve(size, partitions), expected);
        // The least urgent must still get something.
        assert!(Purpose::GetSink.leaves(expected) < expected / 2);
    }
}

#[test]
fn the_flush_trigger_is_shared_among_partitions() {
    for (given, cache, partitions, trigger) in [
        (384, 1, 1, 384),
        (384, 0, 4, 96),
        (0, 7, 1, 1),
        (u32::MAX, 1, 1, 1024),
    ] {
        let expected = Policy::Fmr {
            trigger,
            cache: cache != 0,
        };
        assert_eq!(Policy::fmr(given, cache, partitions), expected);
    }
}

#[test]
fn a_flush_starts_once_for_each_triggers_worth() {
    let starts = |policy: Policy| {
        (1..=10)
            .filter(|&dirty| policy.starts_flush(dirty))
            .collect::<Vec<_>>()
    };
    assert_eq!(starts(Policy::fmr(4, 1, 1)), [4, 8]);
    assert_eq!(starts(Policy::FastReg), []);
}

/// Otherwise transfers that wait for the peer could hold all that the peer's progress needs.
#[test]
fn each_rank_leaves_something_for_the_more_urgent() {
    for size in [1, 512, 1 << 20] {
        let reserve = reserve(size, 1);
        let [source, put, get] = Purpose::ALL.map(|purpose| purpose.leaves(reserve));
        assert!(source == 0 && 0 < put && put < get && get < reserve);
    }
}

#[test]
fn a_pool_doubles_up_to_eight_reserves_at_once() {
    assert_eq!(
        [0, 32, 256, 512].map(|total| grown(total, 32)),
        [1, 64, 512, 768]
    );
}
