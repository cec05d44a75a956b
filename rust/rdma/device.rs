// SPDX-License-Identifier: GPL-2.0

//! Devices and their ports.

use super::{verbs, Capabilities};
use crate::support::{
    bindings,
    compat::{ARef, AlwaysRefCounted},
    name::Name,
    pages::DmaDevice,
};
use core::{fmt, ptr::NonNull};
use kernel::types::Opaque;

/// An RDMA device, `struct ib_device`. It cannot finish unregistering while it has a reference.
///
/// # Invariants
///
/// The device is registered, and somebody holds a reference from `ib_device_try_get`.
///
/// # Examples
///
/// ```
/// fn hold(port: &Port) -> ARef<Device> {
///     port.device().into()
/// }
/// ```
#[repr(transparent)]
pub(crate) struct Device(Opaque<bindings::ib_device>);

// SAFETY: Any thread may call verbs and drop a reference.
unsafe impl Send for Device {}
// SAFETY: Several threads may call verbs at once.
unsafe impl Sync for Device {}

// SAFETY: The core keeps a device until the count that these calls change is zero.
unsafe impl AlwaysRefCounted for Device {
    fn inc_ref(&self) {
        // SAFETY: The device is valid. By the invariant its count is not zero, so this succeeds.
        unsafe { bindings::helper_ib_device_try_get(self.as_raw()) };
    }

    unsafe fn dec_ref(device: NonNull<Self>) {
        // SAFETY: The type is transparent, and the caller owns a reference.
        unsafe { bindings::ib_device_put(device.cast().as_ptr()) };
    }
}

impl Device {
    pub(super) fn as_raw(&self) -> *mut bindings::ib_device {
        self.0.get()
    }
}

// SAFETY: A registered device keeps its DMA device.
unsafe impl DmaDevice for Device {
    fn dma_device(&self) -> *mut bindings::device {
        // SAFETY: The device is registered.
        unsafe { verbs::ib_dma_device(self.as_raw()) }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        self.as_raw() == other.as_raw()
    }
}

/// One port of a device.
///
/// # Invariants
///
/// The device has a port of this number.
///
/// # Examples
///
/// ```
/// fn active_port(address: Ipv4Addr) -> Result<Port> {
///     let port = cm::port_of(Namespace::initial(), address, 0)?;
///     port.is_active().then_some(port).ok_or(ENODEV)
/// }
/// ```
pub(crate) struct Port {
    device: ARef<Device>,
    number: u32,
}

impl Port {
    /// Takes a reference to a device, unless it is being unregistered.
    ///
    /// # Safety
    ///
    /// `device` must be null or valid for the call, and `number` must be one of its ports.
    pub(super) unsafe fn get(device: *mut bindings::ib_device, number: u32) -> Option<Self> {
        let device = NonNull::new(device)?;
        // SAFETY: The caller guarantees the device. The reference is passed on only if it was taken.
        let device = unsafe {
            bindings::helper_ib_device_try_get(device.as_ptr())
                .then(|| ARef::from_raw(device.cast()))
        }?;
        // INVARIANT: The caller guarantees the number.
        Some(Self { device, number })
    }

    pub(crate) fn device(&self) -> &Device {
        &self.device
    }

    pub(super) fn number(&self) -> u32 {
        self.number
    }

    pub(crate) fn name(&self) -> PortName {
        let mut name = [0; bindings::HELPER_IB_NAME_SIZE as usize];
        // SAFETY: The device is valid, and `name` has the size that the call writes.
        unsafe { bindings::helper_ib_device_name(self.device.as_raw(), name.as_mut_ptr()) };
        PortName(Name(name), self.number)
    }

    /// Whether the port was active at its last event. On Ethernet, not every change of state causes
    /// an event.
    pub(crate) fn is_active(&self) -> bool {
        // SAFETY: The device is registered.
        let state = unsafe { bindings::helper_ib_port_state(self.device.as_raw(), self.number) };
        matches!(
            state,
            bindings::IB_PORT_ACTIVE | bindings::IB_PORT_ACTIVE_DEFER
        )
    }

    pub(super) fn query(&self) -> Capabilities {
        // SAFETY: The device is registered and has this port.
        unsafe { verbs::query_port(self.device.as_raw(), self.number) }
    }
}

impl PartialEq for Port {
    fn eq(&self, other: &Self) -> bool {
        (self.device(), self.number) == (other.device(), other.number)
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name().fmt(f)
    }
}

/// The name of a device and the number of a port. It holds no reference.
///
/// # Examples
///
/// ```
/// fn outlive(port: Port) -> PortName {
///     port.name()
/// }
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct PortName(Name<64>, u32);

impl fmt::Display for PortName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} port {}", self.0, self.1)
    }
}
