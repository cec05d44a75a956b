// SPDX-License-Identifier: GPL-2.0

//! Where the bytes of a buffer lie in its pages.

use core::ops::Range;

use crate::{compat::prelude::*, memory::Memory};
use kernel::page::PAGE_SIZE;

/// LNet's largest payload.
pub(crate) const MAX_PAYLOAD: u32 = 1 << 20;

/// The most entries that a vector may have in front of its data.
pub(crate) const MAX_SKIP: u8 = 16;

/// What a gapped fragment leaves of its page: all that 1 MiB in 257 pages of 4 KiB can spare.
const MIN_GAP: usize = 15;

const TINY_FRAGMENTS: usize = 256;
const TINY_GAP: usize = 5;

/// How a buffer is cut up. The values are those in the header.
#[derive(Clone, Copy, Default)]
pub(crate) enum Shape {
    #[default]
    Pages = 0,
    Gaps = 1,
    Starts = 2,
    Ends = 3,
    Tiny = 4,
}

impl Shape {
    pub(crate) const ALL: [(Self, &'static str); 5] = [
        (Self::Pages, "pages"),
        (Self::Gaps, "gaps"),
        (Self::Starts, "starts"),
        (Self::Ends, "ends"),
        (Self::Tiny, "tiny"),
    ];
}

/// The member of a table such as [`Shape::ALL`] that has this name.
pub(crate) fn by_name<T: Copy>(all: &[(T, &str)], name: &str) -> Option<T> {
    Some(all.iter().find(|member| member.1 == name)?.0)
}

/// The one that has this value in the header, which is its place in the table.
pub(crate) fn by_code<T: Copy>(all: &[(T, &str)], code: u8) -> Option<T> {
    Some(all.get(usize::from(code))?.0)
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Layout {
    pub(crate) shape: Shape,
    pub(crate) offset: u32,
    pub(crate) skip: u8,
    pub(crate) gpu: bool,
    pub(crate) memory: Memory,
}

/// A non-empty run of a buffer's bytes within one of its pages.
pub(crate) struct Fragment {
    pub(crate) page: usize,
    pub(crate) bytes: Range<usize>,
}

/// Cuts `len` into `parts` lengths that differ by at most one.
fn split(len: usize, parts: usize) -> impl Iterator<Item = usize> {
    (0..parts).map(move |part| len / parts + usize::from(part < len % parts))
}

impl Layout {
    /// Places `len` bytes, in ascending order of page and position.
    pub(crate) fn place(self, len: u32) -> Result<KVec<Fragment>> {
        if len > MAX_PAYLOAD {
            return Err(EINVAL);
        }

        let len = len as usize;
        let offset = self.offset as usize % PAGE_SIZE;
        let mut fragments = KVec::new();
        let mut add = |page, start, len| {
            let bytes = start..start + len;
            fragments.push(Fragment { page, bytes }, GFP_KERNEL)
        };

        match self.shape {
            Shape::Pages => {
                let (mut page, mut start, mut left) = (0, offset, len);
                while left > 0 {
                    let len = left.min(PAGE_SIZE - start);
                    add(page, start, len)?;
                    (page, start, left) = (page + 1, 0, left - len);
                }
            }
            Shape::Gaps | Shape::Starts | Shape::Ends => {
                let parts = len.div_ceil(PAGE_SIZE - MIN_GAP).max(len.min(3));
                for (page, len) in split(len, parts).enumerate() {
                    let room = PAGE_SIZE - len;
                    let start = match self.shape {
                        Shape::Starts => room,
                        Shape::Ends => 0,
                        _ => 1 + (offset + 3 * page) % (room - 1),
                    };
                    add(page, start, len)?;
                }
            }
            Shape::Tiny => {
                let (mut page, mut start) = (0, offset);
                for len in split(len, len.min(TINY_FRAGMENTS)) {
                    if start + len > PAGE_SIZE {
                        (page, start) = (page + 1, 0);
                    }
                    add(page, start, len)?;
                    start += len + TINY_GAP;
                }
            }
        }
        Ok(fragments)
    }
}
