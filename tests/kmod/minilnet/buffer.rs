// SPDX-License-Identifier: GPL-2.0

//! Buffers with known contents, and the checks on them.

use core::{ops::Range, ptr};

use kernel::{
    bindings::{
        dma_data_direction, dma_data_direction_DMA_FROM_DEVICE as FROM_DEVICE,
        dma_data_direction_DMA_TO_DEVICE as TO_DEVICE,
    },
    page::PAGE_SIZE,
    sync::{new_mutex, Arc, Mutex},
};

use crate::{
    bindings::lnh_pages,
    compat::prelude::*,
    gpu::Decoys,
    layout::{Fragment, Layout},
    memory::{Memory, Page},
    page::{with_words, BioVec, Word},
    pattern::Content,
    stats::{violation, STATS},
};

/// The bytes at each end of a fragment that are watched after its finalize.
const STAMP: usize = 8;

/// The sinks that are watched at a time.
const QUARANTINED: usize = 8;

/// The pages of a message that has none.
pub(crate) const NO_PAGES: lnh_pages = lnh_pages {
    vec: ptr::null(),
    count: 0,
    offset: 0,
    len: 0,
    sink: false,
    gpu: false,
};

/// The source or sink of one transfer. Bytes outside the fragments are guards.
#[pin_data]
pub(crate) struct Buffer {
    #[pin]
    pages: Mutex<KVec<Page>>,
    /// What `vec` names in place of `pages`, if those stand for GPU memory.
    decoys: Option<Pin<KBox<Decoys>>>,
    fragments: KVec<Fragment>,
    vec: KVec<BioVec>,
    /// Where the data starts in `vec`.
    offset: u32,
    len: u32,
    seed: u64,
}

/// Builds the vector over `fragments`, and returns it with the offset of their data.
///
/// Entries to be skipped lie in the last page, which holds no fragment.
fn build_vec(pages: &[Page], fragments: &[Fragment], skip: u8) -> Result<(KVec<BioVec>, u32)> {
    let mut vec = KVec::with_capacity(usize::from(skip) + fragments.len(), GFP_KERNEL)?;
    let mut offset = 0;

    if let Some(spare) = pages.last() {
        for entry in 0..usize::from(skip) {
            let bytes = entry * 3..PAGE_SIZE;
            offset += bytes.len();
            vec.push(BioVec::new(spare, bytes), GFP_KERNEL)?;
        }
    }

    for (index, fragment) in fragments.iter().enumerate() {
        let mut bytes = fragment.bytes.clone();
        if skip > 0 && index == 0 {
            offset += bytes.start;
            bytes.start = 0;
        }
        if skip > 0 && index + 1 == fragments.len() {
            bytes.end = PAGE_SIZE;
        }
        let page = pages.get(fragment.page).ok_or(EINVAL)?;
        vec.push(BioVec::new(page, bytes), GFP_KERNEL)?;
    }
    Ok((vec, offset.try_into()?))
}

impl Buffer {
    fn new(
        layout: Layout,
        len: u32,
        seed: u64,
        direction: dma_data_direction,
    ) -> Result<Arc<Self>> {
        let fragments = layout.place(len)?;
        let count = fragments
            .last()
            .map_or(0, |last| last.page + 1 + usize::from(layout.skip > 0));

        // That decoys are adjacent says nothing of the GPU's pages.
        let real = if layout.gpu {
            Memory::Apart
        } else {
            layout.memory
        };
        let pages = real.allocate(count)?;
        let decoys = layout
            .gpu
            .then(|| Decoys::new(&pages, layout.memory, direction))
            .transpose()?;
        let build = |pages: &[Page]| build_vec(pages, &fragments, layout.skip);
        let (vec, offset) = match &decoys {
            Some(decoys) => decoys.with_pages(build)?,
            None => build(&pages)?,
        };

        Arc::pin_init(
            pin_init!(Self {
                pages <- new_mutex!(pages),
                decoys,
                fragments,
                vec,
                offset,
                len,
                seed,
            }),
            GFP_KERNEL,
        )
    }

    /// Makes a buffer that holds the payload of `seed`.
    pub(crate) fn source(layout: Layout, len: u32, seed: u64) -> Result<Arc<Self>> {
        let buffer = Self::new(layout, len, seed, TO_DEVICE)?;
        buffer.fill();
        Ok(buffer)
    }

    /// Gives a source its payload, also after [`Buffer::overwrite`].
    pub(crate) fn fill(&self) {
        self.for_each_span(|page, bytes, position| self.content(position).write(page, bytes));
    }

    /// Makes a buffer that expects the payload of `seed`.
    pub(crate) fn sink(layout: Layout, len: u32, seed: u64) -> Result<Arc<Self>> {
        let buffer = Self::new(layout, len, seed, FROM_DEVICE)?;
        buffer.for_each_span(|page, bytes, _| Content::Guard.write(page, bytes));
        Ok(buffer)
    }

    /// Destroys the payload of a source, as the next owner of its pages might.
    pub(crate) fn overwrite(&self) {
        self.for_each_span(|page, bytes, position| {
            if position.is_some() {
                Content::Guard.write(page, bytes);
            }
        });
    }

    /// Checks that the driver has left GPU memory as it must by a finalize.
    pub(crate) fn check_decoys(&self) {
        if let Some(decoys) = &self.decoys {
            decoys.check();
        }
    }

    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    /// Describes the first `len` bytes. The pointers in it are valid as long as `self` is.
    pub(crate) fn describe(&self, len: u32, sink: bool) -> lnh_pages {
        let gpu = self.decoys.is_some();
        if self.vec.is_empty() {
            return lnh_pages { gpu, ..NO_PAGES };
        }
        lnh_pages {
            vec: self.vec.as_ptr().cast(),
            count: self.vec.len() as u32,
            offset: self.offset,
            len: len.min(self.len),
            sink,
            gpu,
        }
    }

    fn content(&self, position: Option<usize>) -> Content {
        position.map_or(Content::Guard, |position| Content::Payload {
            seed: self.seed,
            position,
        })
    }

    /// Visits all bytes of all pages: fragments with their position in the data, guards without.
    fn for_each_span(&self, mut visit: impl FnMut(&[Word], Range<usize>, Option<usize>)) {
        let mut fragments = self.fragments.iter().peekable();
        let mut position = 0;

        for (index, page) in self.pages.lock().iter_mut().enumerate() {
            with_words(page, |page| {
                let mut done = 0;
                while let Some(Fragment { bytes, .. }) = fragments.next_if(|f| f.page == index) {
                    visit(page, done..bytes.start, None);
                    visit(page, bytes.clone(), Some(position));
                    position += bytes.len();
                    done = bytes.end;
                }
                visit(page, done..PAGE_SIZE, None);
            });
        }
    }

    /// Whether a sink holds `received` bytes of its payload and is otherwise untouched.
    ///
    /// A transfer that failed may have written any part of the fragments; pass `None` for it.
    fn verify(&self, received: Option<u32>) -> bool {
        let (mut inside, mut outside) = (0, 0);

        self.for_each_span(|page, bytes, position| {
            let written = match (position, received) {
                (None, _) => 0,
                (Some(_), None) => return,
                (Some(position), Some(len)) => (len as usize).saturating_sub(position),
            };
            let split = bytes.start + written.min(bytes.len());
            inside += self.content(position).count_wrong(page, bytes.start..split);
            outside += Content::Guard.count_wrong(page, split..bytes.end);
        });

        if inside + outside > 0 {
            STATS.wrong_bytes.add((inside + outside) as u64);
            pr_err!(
                "a sink of {} bytes has {} wrong in its payload and {} outside it\n",
                self.len,
                inside,
                outside
            );
            return false;
        }
        STATS.bytes_verified.add(received.unwrap_or(0).into());
        true
    }

    fn for_each_stamp(&self, mut visit: impl FnMut(&[Word], Range<usize>)) {
        self.for_each_span(|page, bytes, position| {
            if position.is_some() {
                let len = bytes.len().min(STAMP);
                visit(page, bytes.start..bytes.start + len);
                visit(page, bytes.end - len..bytes.end);
            }
        });
    }

    fn stamp(&self) {
        self.for_each_stamp(|page, bytes| Content::Guard.write(page, bytes));
    }

    fn check_stamps(&self) {
        let mut wrong = 0;
        self.for_each_stamp(|page, bytes| wrong += Content::Guard.count_wrong(page, bytes));
        if wrong > 0 {
            violation!("a sink of {} bytes changed after its finalize", self.len);
        }
    }
}

/// The latest sinks that the driver gave back, kept to catch writes that come too late.
#[pin_data]
pub(crate) struct Quarantine {
    /// The oldest comes first.
    #[pin]
    sinks: Mutex<[Option<Arc<Buffer>>; QUARANTINED]>,
}

impl Quarantine {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            sinks <- new_mutex!([const { None }; QUARANTINED]),
        })
    }

    /// Takes a sink that the driver is done with, and returns the verdict of [`Buffer::verify`].
    pub(crate) fn admit(&self, sink: &Arc<Buffer>, received: Option<u32>) -> bool {
        let intact = sink.verify(received);
        sink.stamp();

        let mut sinks = self.sinks.lock();
        let oldest = sinks[0].replace(sink.clone());
        sinks.rotate_left(1);
        drop(sinks);

        if let Some(oldest) = oldest {
            oldest.check_stamps();
        }
        intact
    }

    /// Checks and frees every sink.
    pub(crate) fn flush(&self) {
        let sinks = core::mem::take(&mut *self.sinks.lock());
        sinks.iter().flatten().for_each(|sink| sink.check_stamps());
    }
}
