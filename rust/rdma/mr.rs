// SPDX-License-Identifier: GPL-2.0

//! Memory regions for fast registration.

use super::{scatter_list::ScatterList, Direction, Pd};
use crate::rdma::verbs;
use crate::support::{bindings, fault::Point, memory::gfp, prelude::*};
use core::ptr::NonNull;
use kernel::{
    error::{from_err_ptr, to_result},
    sync::Arc,
};

/// What to make a region with.
///
/// # Examples
///
/// ```
/// const MEGABYTE: MrConfig = MrConfig { gaps: false, page_shift: 12, entries: 257, memory: 0 };
/// ```
#[derive(Clone, Copy)]
pub(crate) struct MrConfig {
    /// The region takes segments of any alignment, one to an entry. The device must support that.
    pub(crate) gaps: bool,
    /// The base 2 logarithm of the region's page size.
    pub(crate) page_shift: u32,
    /// How many pages the region holds, or with `gaps` how many segments.
    pub(crate) entries: u32,
    /// How many DMA segments the region remembers, so that it can be recognized for reuse.
    pub(crate) memory: usize,
}

/// A memory region, `struct ib_mr`. Outside this module its key grants a peer no access.
///
/// Dropping it sleeps.
///
/// # Invariants
///
/// `raw` is a region of `pd` that this value owns, or null once the region has been destroyed or
/// leaked. With a `direction`, `segments` lists all DMA segments that the region was last pointed
/// at.
///
/// # Examples
///
/// ```
/// fn pair(pd: &Arc<Pd>, config: &MrConfig) -> Result<[KBox<Mr>; 2]> {
///     Ok([Mr::new(pd, config)?, Mr::new(pd, config)?])
/// }
/// ```
pub(crate) struct Mr {
    raw: *mut bindings::ib_mr,
    page_size: u32,
    /// The address of the first byte, and the local and remote keys. A provider may store to the
    /// fields of `raw` while it runs a registration, so only these copies are read then.
    name: (u64, u32, u32),
    /// Random bytes for the next keys. Each key's low byte is the previous key's plus one of these
    /// bytes, which is never 0.
    steps: u32,
    /// The region was the source of a transfer, and its key has not been invalidated since.
    pub(super) valid: bool,
    direction: Option<Direction>,
    /// The capacity of this vector never grows.
    segments: KVVec<(u64, u32)>,
    pd: Arc<Pd>,
}

// SAFETY: Any thread may use and deregister a region.
unsafe impl Send for Mr {}

impl Mr {
    pub(crate) fn new(pd: &Arc<Pd>, config: &MrConfig) -> Result<KBox<Self>> {
        let page_size = 1u32
            .checked_shl(config.page_shift)
            .filter(|&size| pd.capabilities().page_sizes & u64::from(size) != 0)
            .ok_or(EINVAL)?;
        let segments = KVVec::with_capacity(config.memory, gfp()?)?;
        let kind = if config.gaps {
            bindings::IB_MR_TYPE_SG_GAPS
        } else {
            bindings::IB_MR_TYPE_MEM_REG
        };
        Point::Verbs.check()?;
        // SAFETY: The domain is valid.
        let raw = from_err_ptr(unsafe { verbs::ib_alloc_mr(pd.as_raw(), kind, config.entries) })?;
        let raw = NonNull::new(raw).ok_or(ENOMEM)?.as_ptr();
        // INVARIANT: The region is new.
        let mr = Self {
            raw,
            // SAFETY: The region is valid, and no request refers to it.
            name: unsafe { (0, (*raw).lkey, (*raw).rkey) },
            page_size,
            steps: 0,
            valid: false,
            direction: None,
            segments,
            pd: pd.clone(),
        };
        Ok(KBox::new(mr, gfp()?)?)
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_mr {
        self.raw
    }

    pub(super) fn pd(&self) -> &Arc<Pd> {
        &self.pd
    }

    /// Points the region at all of `mapping`. It fails with `ERANGE` if the DMA segments have gaps.
    pub(super) fn map_sg(&mut self, mapping: &ScatterList) -> Result {
        let (raw, (first, segments)) = (self.as_raw(), mapping.segments());
        let segments = c_int::try_from(segments)?;
        self.direction = None;
        Point::Verbs.check()?;
        // SAFETY: The region is ours and no request uses it, and the list has that many mapped
        // segments. Only the address and length are read, which that call sets.
        let (covered, len) = unsafe {
            let none = core::ptr::null_mut();
            let covered = verbs::ib_map_mr_sg(raw, first, segments, none, self.page_size);
            (covered, (*raw).length)
        };
        to_result(covered)?;
        // A gap or a full page list shows as a short count.
        if covered != segments || len != u64::from(mapping.len()) {
            return Err(ERANGE);
        }
        let provider = self.pd.capabilities().provider;
        if mapping.direction() == Some(Direction::FromDevice) && provider.takes_any_iova() {
            // Every peer of the domain could use the key, which is easy to guess, so the address is
            // made random. The top bit stays clear so that the range does not wrap.
            // SAFETY: The region is ours, and this provider lets its owner choose the address.
            unsafe {
                let secret = u64::from(bindings::helper_get_random_u32() >> 1);
                (*raw).iova = secret << 32 | (*raw).iova & u64::from(u32::MAX);
            }
        }

        self.segments.clear();
        if mapping
            .each_segment()
            .all(|segment| self.segments.push_within_capacity(segment).is_ok())
        {
            self.direction = mapping.direction();
        }
        Ok(())
    }

    /// Gives a mapped region a new key. The caller must then register the region, because the next
    /// registration may begin by invalidating this key, which fails if the device has never seen
    /// the key.
    pub(super) fn rekey(&mut self) -> u32 {
        let (raw, (_, lkey, rkey)) = (self.as_raw(), self.name);
        // Any peer of the domain can invalidate a key that it guesses.
        while self.steps & 0xff == 0 {
            // SAFETY: Any context may ask for a random number.
            self.steps = unsafe { bindings::helper_get_random_u32() };
        }
        let variant = rkey.wrapping_add(self.steps) & 0xff;
        self.steps >>= 8;
        let (lkey, rkey) = (lkey & !0xff | variant, rkey & !0xff | variant);
        // SAFETY: The region is ours and no request uses it, and the low byte of the keys belongs to
        // its owner.
        unsafe {
            ((*raw).lkey, (*raw).rkey) = (lkey, rkey);
            self.name = ((*raw).iova, lkey, rkey);
        }
        self.valid = false;
        rkey
    }

    /// Whether the region is known to point at just the DMA addresses of `mapping`, for the same use.
    pub(super) fn covers(&self, mapping: &ScatterList) -> bool {
        self.direction
            .is_some_and(|direction| mapping.direction() == Some(direction))
            && mapping.each_segment().eq(self.segments.iter().copied())
    }

    /// The address of the first byte, and the local and remote keys.
    pub(super) fn address_and_keys(&self) -> (u64, u32, u32) {
        self.name
    }

    /// Destroys the region, which ends its key whatever state it is in. If that fails, the key
    /// may still be valid, and the domain has failed.
    pub(super) fn deregister(&mut self) -> Result {
        self.destroy().inspect_err(|_| {
            self.pd.note_kept_region();
            self.pd.fail();
        })
    }

    /// Leaks the region, and with it the protection domain, because a request on the device may
    /// still use the region.
    pub(super) fn leak(&mut self) {
        self.pd.note_kept_region();
        self.raw = core::ptr::null_mut();
    }

    fn destroy(&mut self) -> Result {
        let raw = core::mem::replace(&mut self.raw, core::ptr::null_mut());
        if raw.is_null() {
            return Ok(());
        }
        // SAFETY: The region is ours, and is not used again. An `RwCtx` or an `MrCache` keeps or
        // leaks any region that a request uses.
        to_result(unsafe { verbs::ib_dereg_mr(raw) })
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        // If the device fails to destroy the region, its key still grants a peer no access.
        let _ = self.destroy();
    }
}
