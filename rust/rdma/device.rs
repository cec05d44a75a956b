// SPDX-License-Identifier: GPL-2.0

//! Devices and protection domains.

use super::{Capabilities, Transport};
use crate::support::{
    bindings, fault::Point, memory::gfp, name::Name, pages::DmaDevice, prelude::*,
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
        // SAFETY: The device is valid. A rename may race with this, which at worst mixes two names.
        let name = unsafe { (&raw const (*self.as_raw()).name).read_volatile() };
        DeviceName(Name(name), self.port)
    }

    /// Whether `other` is a port of the same device.
    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        self.raw == other.raw
    }

    /// Whether the port was active at its last event. On Ethernet not every change has one.
    pub(crate) fn is_active(&self) -> bool {
        let mut state = bindings::IB_PORT_DOWN;
        // SAFETY: The device is registered, and `state` is writable. A failure leaves it alone.
        unsafe { bindings::ib_get_cached_port_state(self.as_raw(), self.port, &mut state) };
        matches!(
            state,
            bindings::IB_PORT_ACTIVE | bindings::IB_PORT_ACTIVE_DEFER
        )
    }

    fn query(&self) -> Capabilities {
        let (raw, port) = (self.as_raw(), self.port);
        // SAFETY: The device is registered and has this port. What is read here does not change
        // while it is.
        let (attr, vectors, node, iwarp, roce, mad_size) = unsafe {
            (
                &(*raw).attrs,
                (*raw).num_comp_vectors,
                bindings::helper_ibdev_to_node(raw),
                bindings::helper_rdma_protocol_iwarp(raw, port),
                bindings::helper_rdma_protocol_roce(raw, port),
                bindings::helper_rdma_max_mad_size(raw, port) as u32,
            )
        };
        let count = |value: c_int| u32::try_from(value).unwrap_or(0);
        Capabilities {
            transport: Transport::of(iwarp, roce, mad_size),
            mad_size,
            // SAFETY: The device is registered.
            replays_registrations: unsafe { bindings::helper_ib_driver_id(raw) }
                == bindings::RDMA_DRIVER_RXE,
            // SAFETY: The device is registered.
            keeps_offsets: !unsafe { bindings::helper_ib_dma_bounces(raw) },
            node,
            gap_registration: attr.kernel_cap_flags & u64::from(bindings::IBK_SG_GAPS_REG) != 0,
            fast_registration: attr.device_cap_flags
                & bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64
                != 0,
            page_sizes: attr.page_size_cap,
            region_pages: attr.max_fast_reg_page_list_len,
            requests: count(attr.max_qp_wr),
            sges: count(attr.max_send_sge),
            completions: count(attr.max_cqe),
            completion_vectors: count(vectors),
        }
    }
}

// SAFETY: A registered device keeps its DMA device.
unsafe impl DmaDevice for Device {
    fn dma_device(&self) -> *mut bindings::device {
        // SAFETY: The device is registered, and the field never changes while it is.
        unsafe { (*self.as_raw()).dma_device }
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

/// A protection domain on a port, with that port's capabilities. Dropping it sleeps.
///
/// # Invariants
///
/// `raw` is a domain of `device` that this value owns.
pub(crate) struct Domain {
    raw: NonNull<bindings::ib_pd>,
    device: Device,
    capabilities: Capabilities,
    #[cfg(test_hooks)]
    checker: Option<Pin<KBox<super::check::Checker>>>,
}

// SAFETY: Any thread may use and free a domain.
unsafe impl Send for Domain {}
// SAFETY: Several may use it at once.
unsafe impl Sync for Domain {}

impl Domain {
    pub(crate) fn new(device: Device) -> Result<Arc<Self>> {
        let capabilities = device.query();
        #[cfg(test_hooks)]
        let (capabilities, checker) = {
            let software = device.dma_device().is_null();
            (
                super::check::lower(capabilities)?,
                super::check::Checker::new(software)?,
            )
        };
        Point::Verbs.check()?;
        // SAFETY: The device is registered.
        let raw = from_err_ptr(unsafe { bindings::helper_ib_alloc_pd(device.as_raw()) })?;
        // INVARIANT: The domain is new.
        let domain = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            capabilities,
            #[cfg(test_hooks)]
            checker,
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

    pub(crate) fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_pd {
        self.raw.as_ptr()
    }

    #[cfg(test_hooks)]
    pub(crate) fn checker(&self) -> Option<&super::check::Checker> {
        self.checker.as_deref()
    }

    /// The local key for any DMA address.
    pub(super) fn dma_key(&self) -> u32 {
        // SAFETY: The domain is valid, and the field never changes.
        unsafe { (*self.as_raw()).local_dma_lkey }
    }
}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: The domain is ours, and everything made in it held a reference to this value.
        unsafe { bindings::ib_dealloc_pd_user(self.as_raw(), core::ptr::null_mut()) };
    }
}
