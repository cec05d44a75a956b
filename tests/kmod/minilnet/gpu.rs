// SPDX-License-Identifier: GPL-2.0

//! A stand-in for a GPU's memory and for its provider.
//!
//! The driver is given decoy pages full of poison. The contents are in other pages, to which only
//! the addresses from [`map`] lead.

use kernel::{
    bindings::{device, dma_data_direction, dma_data_direction_DMA_BIDIRECTIONAL as BIDIRECTIONAL},
    page::PAGE_SIZE,
    rbtree::RBTree,
    sync::{new_mutex, Mutex},
};

use crate::{
    compat::{
        atomic::{Atomic, Relaxed},
        prelude::*,
    },
    memory::{Memory, Page},
    page::{with_words, PageId},
    pattern::Content,
    scatter::ScatterList,
    stats::{violation, STATS},
    sync::Global,
};

/// The provider's priority for GPU 0. Each further GPU is one more.
const FIRST_PRIORITY: u32 = 100;

/// Whether there is a provider. It always undoes the mappings that it made.
static PRESENT: Atomic<u32> = Atomic::new(1);

/// What a decoy stands for.
#[derive(Clone, Copy)]
struct Frame {
    /// The first decoy of its buffer.
    buffer: PageId,
    address: u64,
    direction: dma_data_direction,
}

/// The arguments that a mapping is made with, and must be undone with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Request {
    device: usize,
    entries: c_int,
    direction: dma_data_direction,
}

impl Request {
    pub(crate) fn new(device: *mut device, entries: c_int, direction: dma_data_direction) -> Self {
        Self {
            device: device as usize,
            entries,
            direction,
        }
    }
}

#[derive(Default)]
pub(crate) struct Provider {
    frames: RBTree<PageId, Frame>,
    /// By the address of the list, each with the buffer that it maps.
    mappings: RBTree<usize, (Request, PageId)>,
}

pub(crate) static PROVIDER: Global<Mutex<Option<Provider>>> = Global::new();

fn with_provider<R>(f: impl FnOnce(&mut Provider) -> R) -> R {
    f(PROVIDER.lock().get_or_insert_with(Provider::default))
}

/// The pages that the driver sees of one buffer.
#[pin_data(PinnedDrop)]
pub(crate) struct Decoys {
    #[pin]
    pages: Mutex<KVec<Page>>,
}

impl Decoys {
    /// Makes a decoy for each of `real`, which the device may use in `direction`.
    pub(crate) fn new(
        real: &[Page],
        memory: Memory,
        direction: dma_data_direction,
    ) -> Result<Pin<KBox<Self>>> {
        let decoys = KBox::pin_init(
            pin_init!(Self { pages <- new_mutex!(KVec::new()) }),
            GFP_KERNEL,
        )?;
        let mut pages = decoys.pages.lock();
        let mut buffer = None;

        for (real, mut decoy) in real.iter().zip(memory.allocate(real.len())?) {
            with_words(&mut decoy, |page| Content::Poison.write(page, 0..PAGE_SIZE));
            let id = PageId::of(&decoy);
            pages.push(decoy, GFP_KERNEL)?;

            let frame = Frame {
                buffer: *buffer.get_or_insert(id),
                address: real.address(),
                direction,
            };
            with_provider(|provider| provider.frames.try_create_and_insert(id, frame, GFP_KERNEL))?;
        }
        drop(pages);
        Ok(decoys)
    }

    pub(crate) fn with_pages<R>(&self, f: impl FnOnce(&[Page]) -> R) -> R {
        f(&self.pages.lock())
    }

    /// Checks a buffer that the driver has given back.
    pub(crate) fn check(&self) {
        let mut pages = self.pages.lock();
        let changed: usize = pages
            .iter_mut()
            .map(|page| with_words(page, |page| Content::Poison.count_wrong(page, 0..PAGE_SIZE)))
            .sum();
        if changed > 0 {
            violation!("{} bytes were written to the decoys of GPU memory", changed);
        }

        let this = pages.first().map(PageId::of);
        if with_provider(|provider| provider.mappings.values().any(|m| Some(m.1) == this)) {
            violation!("GPU memory was still mapped at its finalize");
        }
    }
}

#[pinned_drop]
impl PinnedDrop for Decoys {
    fn drop(self: Pin<&mut Self>) {
        for page in self.pages.lock().iter() {
            with_provider(|provider| provider.frames.remove(&PageId::of(page)));
        }
    }
}

pub(crate) fn set_present(present: bool) {
    PRESENT.store(present.into(), Relaxed);
}

fn is_present() -> bool {
    PRESENT.load(Relaxed) != 0
}

impl Provider {
    /// Gives each entry its address, and returns the buffer that they are all in.
    fn translate(&self, list: &mut ScatterList, request: Request) -> Result<PageId, &'static str> {
        let (mut buffer, mut entries) = (None, 0);
        for mut entry in list.entries() {
            let frame = self.frames.get(&entry.page()).ok_or("of other memory")?;
            if *buffer.get_or_insert(frame.buffer) != frame.buffer {
                return Err("of two buffers");
            }
            if ![frame.direction, BIDIRECTIONAL].contains(&request.direction) {
                return Err("in the wrong direction");
            }
            entry.point_into(frame.address).ok_or("beyond a page")?;
            entries += 1;
        }
        buffer
            .filter(|_| entries == request.entries)
            .ok_or("with a wrong number of entries")
    }
}

/// Returns the number of segments, which is 0 without a provider.
pub(crate) fn map(mut list: ScatterList, request: Request) -> Result<c_int> {
    if !is_present() {
        return Ok(0);
    }

    with_provider(|provider| {
        let buffer = match provider.mappings.get(&list.id()) {
            Some(_) => Err("with a list that is mapped"),
            None => provider.translate(&mut list, request),
        };
        let buffer = buffer.map_err(|fault| {
            violation!("lnh_gpu_map {}", fault);
            EIO
        })?;
        provider
            .mappings
            .try_create_and_insert(list.id(), (request, buffer), GFP_KERNEL)?;
        STATS.gpu_maps.inc();
        Ok(request.entries)
    })
}

pub(crate) fn unmap(mut list: ScatterList, request: Request) {
    with_provider(|provider| match provider.mappings.remove(&list.id()) {
        None => violation!("lnh_gpu_unmap of a list that is not mapped"),
        Some(mapping) => {
            STATS.gpu_unmaps.inc();
            if provider.translate(&mut list, request).map(|b| (request, b)) != Ok(mapping) {
                violation!("lnh_gpu_unmap with other arguments than lnh_gpu_map");
            }
        }
    });
}

pub(crate) fn priority(gpu: u32) -> u32 {
    if is_present() {
        FIRST_PRIORITY.saturating_add(gpu)
    } else {
        u32::MAX
    }
}
