// SPDX-License-Identifier: GPL-2.0

//! Devices and protection domains.

use super::{Capabilities, Transport};
use crate::rdma::verbs;
use crate::support::{
    atomic::{Atomic, Full, Relaxed},
    bindings,
    fault::Point,
    memory::gfp,
    name::Name,
    pages::DmaDevice,
    prelude::*,
};
use core::{fmt, ptr::NonNull};
use kernel::{error::from_err_ptr, sync::Arc};

/// One port of an RDMA device. The device cannot finish unregistering while this exists.
///
/// # Invariants
///
/// This value holds a reference from `ib_device_try_get`, and `port` is one of the device's.
pub(crate) struct Device {
    raw: NonNull<bindings::ib_device>,
    port: u32,
}

// SAFETY: Any thread may call verbs and drop the reference.
unsafe impl Send for Device {}
// SAFETY: Several may call verbs at once.
unsafe impl Sync for Device {}

impl Device {
    /// Takes a reference to a device, unless it is being unregistered.
    ///
    /// # Safety
    ///
    /// `raw` must be null or valid for the call, and `port` must be one of its ports.
    pub(super) unsafe fn get(raw: *mut bindings::ib_device, port: u32) -> Option<Self> {
        let raw = NonNull::new(raw)?;
        // SAFETY: The caller vouches for the device.
        // INVARIANT: The value is made only if the reference was taken.
        unsafe { bindings::helper_ib_device_try_get(raw.as_ptr()) }.then(|| Self { raw, port })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_device {
        self.raw.as_ptr()
    }

    pub(super) fn port(&self) -> u32 {
        self.port
    }

    pub(crate) fn name(&self) -> DeviceName {
        let mut name = [0; bindings::HELPER_IB_NAME_SIZE as usize];
        // SAFETY: The device is valid, and `name` has the size that the call writes.
        unsafe { bindings::helper_ib_device_name(self.as_raw(), name.as_mut_ptr()) };
        DeviceName(Name(name), self.port)
    }

    /// Whether `other` is a port of the same device.
    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        self.raw == other.raw
    }

    /// Whether the port was active at its last event. On Ethernet not every change has one.
    pub(crate) fn is_active(&self) -> bool {
        // SAFETY: The device is registered.
        let state = unsafe { bindings::helper_ib_port_state(self.as_raw(), self.port) };
        matches!(
            state,
            bindings::IB_PORT_ACTIVE | bindings::IB_PORT_ACTIVE_DEFER
        )
    }

    fn query(&self) -> Capabilities {
        // SAFETY: The device is registered and has this port.
        unsafe { verbs::query_port(self.as_raw(), self.port) }
    }
}

// SAFETY: A registered device keeps its DMA device.
unsafe impl DmaDevice for Device {
    fn dma_device(&self) -> *mut bindings::device {
        // SAFETY: The device is registered.
        unsafe { bindings::helper_ib_dma_device(self.as_raw()) }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        (self.raw, self.port) == (other.raw, other.port)
    }
}

/// The name of a device and the number of a port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct DeviceName(Name<64>, u32);

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.0, self.1)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: The reference is ours.
        unsafe { bindings::ib_device_put(self.as_raw()) };
    }
}

/// The bit in [`Domain::remote_qps`] for a domain in which a key could not be revoked.
const FAILED: u32 = 1 << 31;

/// A protection domain on a port, with that port's capabilities. Dropping it sleeps.
///
/// # Invariants
///
/// `raw` is a domain of `device` that this value owns. `remote_qps` counts its queue pairs that other
/// nodes can reach, and once it has [`FAILED`] it never grows.
pub(crate) struct Domain {
    raw: NonNull<bindings::ib_pd>,
    device: Device,
    capabilities: Capabilities,
    remote_qps: Atomic<u32>,
    /// The device has kept one of its queue pairs.
    leaked: Atomic<bool>,
    /// The device has kept one of its regions.
    kept_region: Atomic<bool>,
}

// SAFETY: Any thread may use and free a domain.
unsafe impl Send for Domain {}
// SAFETY: Several may use it at once.
unsafe impl Sync for Domain {}

impl Domain {
    pub(crate) fn new(device: Device) -> Result<Arc<Self>> {
        let capabilities = device.query();
        Point::Verbs.check()?;
        // SAFETY: The device is registered.
        let raw = from_err_ptr(unsafe { verbs::ib_alloc_pd(device.as_raw()) })?;
        // INVARIANT: The domain is new.
        let domain = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            capabilities,
            remote_qps: Atomic::new(0),
            leaked: Atomic::new(false),
            kept_region: Atomic::new(false),
            device,
        };
        Ok(Arc::new(domain, gfp()?)?)
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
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

    /// Whether no other node can use any of its keys, now or later.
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

    /// Whether the device has kept one of its queue pairs, so that it stays reachable for ever.
    pub(crate) fn has_leaked(&self) -> bool {
        self.leaked.load(Relaxed)
    }

    /// The local key for any DMA address.
    pub(super) fn dma_key(&self) -> u32 {
        // SAFETY: The domain is valid, and the field never changes.
        unsafe { (*self.as_raw()).local_dma_lkey }
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // A later domain could get this one's number, and with it the keys that the device has kept.
        if !self.has_leaked() && !self.kept_region.load(Relaxed) {
            // SAFETY: The domain is ours, and everything made in it held a reference to this value.
            unsafe { verbs::ib_dealloc_pd(self.as_raw()) };
        }
    }
}
