// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{verbs, Capabilities, Port, Transport};
use crate::support::{
    atomic::{Atomic, Full, Relaxed},
    bindings,
    fault::Point,
    memory::gfp,
    prelude::*,
};
use core::ptr::NonNull;
use kernel::{
    error::{from_err_ptr, to_result},
    sync::Arc,
};

/// The bit in [`Pd::remote_qps`] for a domain in which a key could not be invalidated.
const FAILED: u32 = 1 << 31;

/// A protection domain on a port, with that port's capabilities. Dropping it sleeps.
///
/// # Invariants
///
/// `raw` is a domain of the port's device that this value owns. `remote_qps` counts the domain's
/// queue pairs that other nodes can reach, and never grows once [`FAILED`] is set in it.
///
/// # Examples
///
/// ```
/// fn open(address: Ipv4Addr) -> Result<Arc<Pd>> {
///     Pd::new(cm::port_of(Namespace::initial(), address, 0)?)
/// }
/// ```
pub(crate) struct Pd {
    raw: NonNull<bindings::ib_pd>,
    port: Port,
    capabilities: Capabilities,
    remote_qps: Atomic<u32>,
    /// The device has failed to destroy one of the domain's queue pairs.
    leaked: Atomic<bool>,
    /// The device has kept a region. If that was a sink, a peer may be able to write to it.
    kept_region: Atomic<bool>,
}

// SAFETY: Any thread may use and free a domain.
unsafe impl Send for Pd {}
// SAFETY: Several threads may use a domain at once.
unsafe impl Sync for Pd {}

impl Pd {
    pub(crate) fn new(port: Port) -> Result<Arc<Self>> {
        let capabilities = port.query();
        Point::Verbs.check()?;
        // SAFETY: The device is registered.
        let raw = from_err_ptr(unsafe { verbs::ib_alloc_pd(port.device().as_raw()) })?;
        // INVARIANT: The domain is new.
        let pd = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            capabilities,
            remote_qps: Atomic::new(0),
            leaked: Atomic::new(false),
            kept_region: Atomic::new(false),
            port,
        };
        // Once the device's removal has begun, its kept domains are freed, so this domain may have
        // the number of one of them.
        // SAFETY: The device is registered.
        if !unsafe { bindings::helper_can_keep_pd(pd.port.device().as_raw()) } {
            return Err(ENODEV);
        }
        Ok(Arc::new(pd, gfp()?)?)
    }

    pub(crate) fn port(&self) -> &Port {
        &self.port
    }

    pub(crate) fn is_iwarp(&self) -> bool {
        self.capabilities().transport == Transport::Iwarp
    }

    pub(crate) fn is_roce(&self) -> bool {
        self.capabilities().transport == Transport::Roce
    }

    pub(crate) fn is_ethernet(&self) -> bool {
        self.is_roce() || self.is_iwarp()
    }

    pub(crate) fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_pd {
        self.raw.as_ptr()
    }

    /// Changes `remote_qps`, unless `change` refuses.
    fn update(&self, change: impl Fn(u32) -> Option<u32>) -> Option<()> {
        let mut old = self.remote_qps.load(Relaxed);
        while let Err(current) = self.remote_qps.cmpxchg(old, change(old)?, Full) {
            old = current;
        }
        Some(())
    }

    pub(super) fn add_remote_qp(&self) -> Result {
        self.update(|count| count.checked_add(1).filter(|&count| count < FAILED))
            .ok_or(EIO)
    }

    pub(super) fn remove_remote_qp(&self) {
        self.update(|count| count.checked_sub(1));
    }

    /// Lets no further queue pair be made, because a key may have stayed valid.
    pub(super) fn fail(&self) {
        self.update(|count| Some(count | FAILED));
    }

    /// Whether the device has failed a command so that this domain must be replaced.
    pub(crate) fn has_failed(&self) -> bool {
        self.remote_qps.load(Relaxed) & FAILED != 0
    }

    /// Whether no other node can use any of the domain's keys, now or later.
    pub(super) fn is_unreachable(&self) -> bool {
        self.remote_qps.cmpxchg(FAILED, FAILED, Full).is_ok()
    }

    pub(super) fn note_kept_region(&self) {
        self.kept_region.store(true, Relaxed);
    }

    pub(super) fn note_leak(&self) {
        self.leaked.store(true, Relaxed);
        self.fail();
    }

    /// Whether the device has failed to destroy one of the domain's queue pairs, so that the domain
    /// stays reachable for ever.
    pub(crate) fn has_leaked(&self) -> bool {
        self.leaked.load(Relaxed)
    }

    /// The local key for any DMA address.
    pub(super) fn dma_key(&self) -> u32 {
        // SAFETY: The domain is valid, and the field never changes.
        unsafe { (*self.as_raw()).local_dma_lkey }
    }
}

impl Drop for Pd {
    fn drop(&mut self) {
        if self.has_leaked() {
            return;
        }
        // SAFETY: The domain is ours, and everything made in it held a reference to this value. By
        // the contract of `KeptPds::new`, the `KeptPds` still exists.
        unsafe {
            if self.kept_region.load(Relaxed) {
                bindings::helper_keep_pd(self.as_raw());
            } else {
                verbs::ib_dealloc_pd(self.as_raw());
            }
        }
    }
}

/// Holds each domain in which the device has kept a valid key, and pins the module, until that
/// device is removed. A later domain could otherwise get the same domain number, and with it the
/// key.
///
/// # Examples
///
/// ```
/// struct Module {
///     // Dropped in this order.
///     pd: Arc<Pd>,
///     kept: KeptPds,
/// }
/// ```
pub(crate) struct KeptPds(());

impl KeptPds {
    /// # Safety
    ///
    /// A module must call this once before it makes a [`Pd`], and drop the result after the last
    /// `Pd`.
    pub(crate) unsafe fn new() -> Result<Self> {
        // SAFETY: This is the only call.
        to_result(unsafe { bindings::helper_kept_pds_init() }).map(Self)
    }
}

impl Drop for KeptPds {
    fn drop(&mut self) {
        // SAFETY: `new` has succeeded, and no domain is left to be kept.
        unsafe { bindings::helper_kept_pds_exit() };
    }
}
