// SPDX-License-Identifier: GPL-2.0

//! Devices, their capabilities, and protection domains.

use crate::support::{bindings, log::Name};
use core::{fmt, ptr::NonNull};
use kernel::{error::from_err_ptr, prelude::*, sync::Arc};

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

/// The kind of fabric behind a port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Transport {
    InfiniBand,
    OmniPath,
    Roce,
    Iwarp,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::OmniPath => "Omni-Path",
            Self::Roce => "RoCE",
            Self::Iwarp => "iWARP",
        })
    }
}

/// What a port can do.
#[derive(Clone, Copy)]
pub(crate) struct Capabilities {
    pub(crate) transport: Transport,
    /// Whether it has fast registration.
    pub(crate) fast_registration: bool,
    /// A bit for each page size that a region may have.
    pub(crate) page_sizes: u64,
    /// Pages in one region.
    pub(crate) region_pages: u32,
    /// Work requests in one queue.
    pub(crate) requests: u32,
    /// Scatter/gather entries in one send request.
    pub(crate) sges: u32,
    /// Entries in one completion queue.
    pub(crate) completions: u32,
    pub(crate) completion_vectors: u32,
}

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

    fn query(&self) -> Capabilities {
        let (raw, port) = (self.as_raw(), self.port);
        // SAFETY: The device is registered and has this port. What is read here does not change
        // while it is.
        let (attr, vectors, transport) = unsafe {
            let transport = if bindings::helper_rdma_protocol_iwarp(raw, port) {
                Transport::Iwarp
            } else if bindings::helper_rdma_protocol_roce(raw, port) {
                Transport::Roce
            } else if bindings::helper_rdma_core_cap_opa_port(raw, port) {
                Transport::OmniPath
            } else {
                Transport::InfiniBand
            };
            (&(*raw).attrs, (*raw).num_comp_vectors, transport)
        };
        let count = |value: c_int| u32::try_from(value).unwrap_or(0);
        Capabilities {
            transport,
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

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        (self.raw, self.port) == (other.raw, other.port)
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: The device is valid. A rename may race with this, which at worst mixes two names.
        let name = unsafe { (&raw const (*self.as_raw()).name).read_volatile() };
        write!(f, "{} port {}", Name(name), self.port)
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
}

// SAFETY: Any thread may use and free a domain.
unsafe impl Send for Domain {}
// SAFETY: Several may use it at once.
unsafe impl Sync for Domain {}

impl Domain {
    pub(crate) fn new(device: Device) -> Result<Arc<Self>> {
        // SAFETY: The device is registered.
        let raw = from_err_ptr(unsafe { bindings::helper_ib_alloc_pd(device.as_raw()) })?;
        // INVARIANT: The domain is new.
        let domain = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            capabilities: device.query(),
            device,
        };
        Ok(Arc::new(domain, GFP_KERNEL)?)
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(crate) fn capabilities(&self) -> &Capabilities {
        &self.capabilities
    }

    pub(super) fn as_raw(&self) -> *mut bindings::ib_pd {
        self.raw.as_ptr()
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
