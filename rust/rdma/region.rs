// SPDX-License-Identifier: GPL-2.0

//! Memory regions for fast registration.

use super::{Domain, Mapping};
use crate::support::bindings;
use core::{mem::ManuallyDrop, ptr::NonNull};
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
};

/// A memory region. Outside a [`QueuePair`](super::QueuePair) its key opens nothing.
///
/// Dropping it sleeps.
///
/// # Invariants
///
/// `raw` is a region of `domain` that this value owns.
pub(crate) struct Region {
    raw: NonNull<bindings::ib_mr>,
    page_size: u32,
    domain: Arc<Domain>,
}

// SAFETY: Any thread may use and deregister a region.
unsafe impl Send for Region {}

impl Region {
    /// Allocates a region for up to `pages` pages of `1 << page_shift` bytes.
    pub(crate) fn new(domain: &Arc<Domain>, page_shift: u32, pages: u32) -> Result<Self> {
        let page_size = 1u32.checked_shl(page_shift).ok_or(EINVAL)?;
        // SAFETY: The domain is valid.
        let raw = from_err_ptr(unsafe {
            bindings::ib_alloc_mr(domain.as_raw(), bindings::IB_MR_TYPE_MEM_REG, pages)
        })?;
        // INVARIANT: The region is new.
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            page_size,
            domain: domain.clone(),
        })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_mr {
        self.raw.as_ptr()
    }

    pub(super) fn domain(&self) -> &Arc<Domain> {
        &self.domain
    }

    /// Points the region at all of `mapping` under a new key, ready to be registered.
    pub(super) fn cover<P>(&mut self, mapping: &Mapping<P>) -> Result {
        let (raw, segments) = (self.as_raw(), c_int::try_from(mapping.segments())?);
        // SAFETY: The region is ours and not registered, and the list has that many mapped
        // segments. Only the address and length are read, which that call sets.
        let (covered, len) = unsafe {
            let first = mapping.first_segment();
            let none = core::ptr::null_mut();
            let covered = bindings::ib_map_mr_sg(raw, first, segments, none, self.page_size);
            (covered, (*raw).length)
        };
        to_result(covered)?;
        // A gap or a full page list shows as a short count.
        if covered != segments || len != u64::from(mapping.len()) {
            return Err(EINVAL);
        }

        // SAFETY: The low byte of the keys belongs to the region's owner.
        unsafe {
            let variant = (*raw).rkey.wrapping_add(1) & 0xff;
            (*raw).lkey = (*raw).lkey & !0xff | variant;
            (*raw).rkey = (*raw).rkey & !0xff | variant;
        }
        Ok(())
    }

    /// The address of the first byte, and the local and remote keys.
    pub(super) fn address_and_keys(&self) -> (u64, u32, u32) {
        let raw = self.as_raw();
        // SAFETY: The region is valid, and only `cover` changes these fields.
        unsafe { ((*raw).iova, (*raw).lkey, (*raw).rkey) }
    }

    /// Destroys the region, which revokes its key whatever state it is in. If that fails, the key
    /// may still be valid.
    pub(super) fn deregister(self) -> Result {
        let this = ManuallyDrop::new(self);
        // SAFETY: The region is ours, and is not used again.
        to_result(unsafe { bindings::ib_dereg_mr_user(this.as_raw(), core::ptr::null_mut()) })?;
        // SAFETY: `this` is never dropped, so the reference is moved out just once.
        drop(unsafe { core::ptr::read(&this.domain) });
        Ok(())
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: The region is ours. A queue pair keeps or leaks one that a request uses.
        unsafe { bindings::ib_dereg_mr_user(self.as_raw(), core::ptr::null_mut()) };
    }
}
