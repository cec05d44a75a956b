// SPDX-License-Identifier: GPL-2.0

//! Routes, and regions with pages of 4, 16 and 64 KiB.

use proto::plan::{max_iov, region_page_shift, region_pages, worth_registering, Layout, Route};

const MIB: u32 = 1 << 20;

/// `len` contiguous bytes from `offset`, as one fragment for each page.
pub fn paged(mut offset: u32, mut len: u32, page: u32) -> Vec<(u32, u32)> {
    let mut fragments = Vec::new();
    while len > 0 {
        let piece = len.min(page - offset);
        fragments.push((offset, piece));
        (offset, len) = (0, len - piece);
    }
    fragments
}

/// What a walk makes of these `(offset, length)` fragments, and their length.
pub fn layout(fragments: impl IntoIterator<Item = (u32, u32)>) -> (Layout, u32) {
    let (mut layout, mut total) = (Layout::default(), 0u32);
    for (offset, len) in fragments {
        layout.add(offset, len);
        total += len;
    }
    (layout, total)
}

fn fits_region(fragments: impl IntoIterator<Item = (u32, u32)>, shift: u32, most: u32) -> bool {
    let (layout, len) = layout(fragments);
    layout.pages(len, shift).is_some_and(|pages| pages <= most)
}

#[test]
fn rdma_starts_above_3976_bytes() {
    for (direct_get, bulk) in [(false, Route::Put), (true, Route::Get)] {
        let routes = [0, 3976, 3977, MIB].map(|len| Route::choose(direct_get, len, true));
        assert_eq!(routes, [Route::Immediate, Route::Immediate, bulk, bulk]);
    }
}

#[test]
fn a_region_holds_a_mebibyte_at_any_offset() {
    for (shift, iov) in [(12, 256), (14, 64), (16, 16)] {
        assert_eq!(max_iov(shift), iov);
        assert_eq!(region_pages(shift, u32::MAX), iov + 1);
        assert_eq!(region_pages(shift, 10), 10);
        let page = 1 << shift;
        for offset in [0, 8, page - 8] {
            let vector = paged(offset, MIB, page);
            assert!(fits_region(vector.clone(), shift, iov + 1));
            assert_eq!(fits_region(vector, shift, iov), offset == 0);
        }
    }
    assert_eq!([20, 21, 32].map(max_iov), [1; 3]);
}

#[test]
fn fragments_must_meet_on_page_boundaries() {
    for shift in [12, 14, 16] {
        let page = 1 << shift;
        for (vector, fits) in [
            (vec![(100, 200)], true),
            (vec![(8, page - 8), (0, page), (0, 1)], true),
            (vec![(page + 8, 2 * page - 8), (3 * page, page)], true),
            (vec![(0, page), (8, page - 8)], false),
            (vec![(0, page - 1), (0, page)], false),
            (vec![(0, page), (0, page / 2), (0, page)], false),
            (vec![(0, 100), (100, 100)], false),
            (vec![(0, 3 * page + 1)], false),
            (vec![(8, u32::MAX)], false),
        ] {
            assert_eq!(fits_region(vector.clone(), shift, 3), fits, "{vector:?}");
        }
    }
}

#[test]
fn small_fragments_in_large_pages_have_gaps() {
    let vector = [(0, 4096); 256];
    let fits = [12, 14, 16, 32].map(|shift| fits_region(vector, shift, 257));
    assert_eq!(fits, [true, false, false, false]);
}

#[test]
fn regions_use_the_hosts_pages_or_the_largest_smaller_ones() {
    let (kib_4, kib_16, kib_64) = (1 << 12, 1 << 14, 1 << 16);
    for (supported, shifts) in [
        (!0xfff, [Some(12), Some(14), Some(16)]),
        (kib_4, [Some(12); 3]),
        (kib_4 | kib_16 | (1 << 21), [Some(12), Some(14), Some(14)]),
        (kib_64, [None, None, Some(16)]),
        (0, [None; 3]),
    ] {
        let chosen = [12, 14, 16].map(|host| region_page_shift(host, supported));
        assert_eq!(chosen, shifts, "{supported:#x}");
    }
}

#[test]
fn a_source_is_gathered_while_four_writes_suffice() {
    for sges in [1, 2, 30] {
        assert!(!worth_registering(MIB, 4 * sges, sges));
        assert!(worth_registering(MIB, 4 * sges + 1, sges));
    }
}

#[test]
fn a_buffer_that_the_cpu_must_not_touch_moves_by_rdma_at_any_size() {
    assert_eq!(Route::choose(false, 1, false), Route::Put);
    assert_eq!(Route::choose(true, 1, false), Route::Get);
    assert_eq!(Route::choose(false, 0, false), Route::Immediate);
}

#[test]
fn a_large_source_is_not_split_into_writes_below_256_kib() {
    for (kib, writes) in [(255, 4), (256, 1), (511, 1), (512, 2), (1024, 4)] {
        let registered = [0, 1].map(|more| worth_registering(kib << 10, 8 * writes + more, 8));
        assert_eq!(registered, [false, true], "{kib} KiB");
    }
}
