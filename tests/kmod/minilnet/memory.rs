// SPDX-License-Identifier: GPL-2.0

//! Pages whose neighbours in physical memory are by design, and not by the allocator's luck.

use kernel::{bindings, page::PAGE_SIZE};

use crate::{
    bindings::{minilnet_alloc_run, minilnet_free_page, minilnet_page_at},
    compat::prelude::*,
    stats::STATS,
};

/// A page in the kernel's direct mapping.
///
/// # Invariants
///
/// It owns the page at this address.
pub(crate) struct Page(usize);

impl Page {
    /// Also where a software RDMA device finds it.
    pub(crate) fn address(&self) -> u64 {
        self.0 as u64
    }

    pub(crate) fn as_ptr(&self) -> *mut bindings::page {
        // SAFETY: The address is that of a page in the direct mapping.
        unsafe { minilnet_page_at(self.0) }
    }
}

impl Drop for Page {
    fn drop(&mut self) {
        // SAFETY: The page is ours, and is not used again.
        unsafe { minilnet_free_page(self.0) };
    }
}

/// Which pages of a buffer follow the one before them. The values are those in the header.
#[derive(Clone, Copy, Default)]
pub(crate) enum Memory {
    #[default]
    Apart = 0,
    Adjacent = 1,
    Runs = 2,
}

impl Memory {
    pub(crate) const ALL: [(Self, &'static str); 3] = [
        (Self::Apart, "apart"),
        (Self::Adjacent, "adjacent"),
        (Self::Runs, "runs"),
    ];

    /// The lengths of its runs of pages, which repeat.
    fn runs(self) -> &'static [usize] {
        match self {
            Self::Apart => &[1],
            Self::Adjacent => &[usize::MAX],
            Self::Runs => &[2, 1, 5, 1, 1, 17, 3, 64],
        }
    }

    pub(crate) fn allocate(self, count: usize) -> Result<KVec<Page>> {
        let mut pages = KVec::<Page>::with_capacity(count, GFP_KERNEL)?;
        for &run in self.runs().iter().cycle() {
            let run = run.min(count - pages.len());
            if run == 0 {
                break;
            }
            // SAFETY: The length is not 0, and the caller may sleep.
            let start = unsafe { minilnet_alloc_run(run) };
            if start == 0 {
                return Err(ENOMEM);
            }
            // In descending order no run continues the one before it.
            let place = pages.partition_point(|page| page.0 > start);
            for index in 0..run {
                // INVARIANT: Each page of the run is new, and can be freed by itself.
                let page = Page(start + index * PAGE_SIZE);
                // There is room for all of them.
                let _ = pages.push_within_capacity(page);
            }
            pages.get_mut(place..).ok_or(EINVAL)?.rotate_right(run);
        }

        let pairs = pages.iter().zip(pages.iter().skip(1));
        let adjacent = pairs.filter(|(page, next)| page.0 + PAGE_SIZE == next.0);
        STATS.adjacent_pages.add(adjacent.count() as u64);
        Ok(pages)
    }
}
