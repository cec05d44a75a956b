// SPDX-License-Identifier: GPL-2.0

//! The choice of regions, the size of their pool, and when it is flushed.

use proto::regions::{margin, reserve, MrLimits, MrShape, Policy, Unfit};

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

/// The fragments of `len` bytes that start `offset` bytes into a page.
fn contiguous(shift: u32, mut offset: u32, mut len: u32) -> Vec<(u32, u32)> {
    let mut fragments = Vec::new();
    while len > 0 {
        let part = len.min((1 << shift) - offset);
        fragments.push((offset, part));
        (offset, len) = (0, len - part);
    }
    fragments
}

#[test]
fn regions_follow_the_hosts_page_size() {
    for (host, entries) in [(12, 257), (14, 65), (16, 17)] {
        assert_eq!(choose(RXE, host, false), Ok((false, host, entries)));
        assert!(shape(RXE, host).fits(contiguous(host, 1, 1 << 20)));
    }
}

#[test]
fn a_device_with_smaller_pages_gets_more_of_them() {
    let device = MrLimits {
        page_sizes: 1 << 12 | 1 << 21,
        ..RXE
    };
    assert_eq!(choose(device, 16, false), Ok((false, 12, 257)));
    assert!(shape(device, 16).fits(contiguous(16, 60_001, 1 << 20)));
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
    assert!(siw.fits(contiguous(12, 0, 1 << 20)));
    assert!(!siw.fits(contiguous(12, 8, 1 << 20)));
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
            assert!(shape(WITH_GAPS, host).fits(vector.clone()));
            assert!(!shape(RXE, host).fits(vector));
        }
        assert!(!shape(WITH_GAPS, host).fits(vec![(3, 5); 258]));
    }
}

#[test]
fn only_whole_pages_go_straight_to_a_device_behind_swiotlb() {
    let device = MrLimits {
        keeps_offsets: false,
        ..RXE
    };
    for (offset, len, fits) in [(0, 8192, true), (8, 8184, false), (0, 8191, false)] {
        assert_eq!(shape(device, 12).fits(contiguous(12, offset, len)), fits);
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
        // The least urgent rank leaves two margins, and must still get something.
        assert!(margin(expected) >= 1 && 2 * margin(expected) < expected / 2);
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
    use proto::regions::{left_by_sources, reserve, Want};

    for size in [1, 512, 1 << 20] {
        let reserve = reserve(size, 1);
        let bounce = false;
        let [source, put, get] = [
            Want::Source,
            Want::PutSink { bounce },
            Want::GetSink { bounce },
        ]
        .map(|want| want.leaves(reserve));
        assert_eq!((source, put.1), ((0, None), Some(0)));
        assert!(0 < put.0 && put.0 < get.0 && get.0 < reserve);
        assert!(put.1 < get.1 && get.1 < Some(left_by_sources(reserve)));
    }
}
