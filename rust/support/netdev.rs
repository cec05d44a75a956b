// SPDX-License-Identifier: GPL-2.0

//! The state of network interfaces.

use super::{
    bindings, memory::gfp, name::Name, namespace::Namespace, notifier::Notifier, prelude::*,
};
use core::net::Ipv4Addr;
use kernel::{error::to_result, sync::Arc, types::Opaque};

/// The name of a network interface, or the label of one of its addresses.
pub(crate) type InterfaceName = Name<{ kernel::bindings::IFNAMSIZ as usize }>;

/// What an interface was like a moment ago.
pub(crate) type State = bindings::helper_netdev_state;

impl State {
    pub(crate) fn has_link(&self) -> bool {
        // While a driver reconfigures, only the carrier drops, and the carrier returns before the
        // operational state does.
        self.up && (self.operational || self.carrier)
    }
}

/// The state of the interface that has `name`.
pub(crate) fn by_name(namespace: &Namespace, mut name: InterfaceName) -> Option<State> {
    // A label is its interface's name, a colon, and anything.
    let end = name.0.iter().position(|&byte| byte == b':' || byte == 0)?;
    *name.0.get_mut(end)? = 0;
    let mut state = State::default();
    // SAFETY: The namespace is valid, the name has just been terminated, and `state` is writable.
    unsafe { bindings::helper_netdev_by_name(namespace.as_raw(), name.0.as_ptr(), &mut state) }
        .then_some(state)
}

/// A local address, and the interface that it was configured on. Others may have it too.
#[derive(Clone, Copy)]
pub(crate) struct LocalAddress {
    pub(crate) ip: Ipv4Addr,
    pub(crate) label: InterfaceName,
}

impl LocalAddress {
    /// The state of the interface that the address was configured on or, if that interface no
    /// longer has the address, of one that does.
    pub(crate) fn interface(&self, namespace: &Namespace) -> Option<State> {
        let (address, mut state) = (u32::from(self.ip).to_be(), State::default());
        let label = self.label.0.as_ptr();
        // SAFETY: The namespace is valid, at most `IFNAMSIZ` bytes of the label are read, and
        // `state` is writable.
        unsafe {
            bindings::helper_netdev_by_address(namespace.as_raw(), address, label, &mut state)
        }
        .then_some(state)
    }

    /// Another interface on the address's subnet that answers ARP for the address.
    pub(crate) fn arp_rival(&self, namespace: &Namespace) -> Option<InterfaceName> {
        let (address, own) = (u32::from(self.ip).to_be(), self.interface(namespace)?.index);
        let mut name = Name([0; kernel::bindings::IFNAMSIZ as usize]);
        let (text, size) = (name.0.as_mut_ptr(), name.0.len());
        // SAFETY: The namespace is valid, and `text` has `size` writable bytes.
        unsafe { bindings::helper_netdev_arp_rival(namespace.as_raw(), address, own, text, size) }
            .then_some(name)
    }
}

/// Notifies a task whenever an interface or an IPv4 address changes, in any namespace.
///
/// Making and dropping a watch both sleep, and take RTNL.
///
/// # Invariants
///
/// `raw` is registered, and its context points to `_notifier`.
pub(crate) struct Watch {
    raw: Pin<KBox<Opaque<bindings::helper_netdev_watch>>>,
    _notifier: Arc<Notifier>,
}

// SAFETY: Any thread may unregister a notifier.
unsafe impl Send for Watch {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Watch {}

impl Watch {
    pub(crate) fn new(notifier: Arc<Notifier>) -> Result<Self> {
        let raw = KBox::pin(Opaque::uninit(), gfp()?)?;
        let context = Arc::as_ptr(&notifier).cast_mut().cast();
        // SAFETY: The call initializes the structure, which stays where it is. The context is what
        // the function expects. After a failure nothing is registered.
        to_result(unsafe {
            bindings::helper_netdev_watch(raw.get(), Some(Self::changed), context)
        })?;
        // INVARIANT: `raw` has just been registered.
        Ok(Self {
            raw,
            _notifier: notifier,
        })
    }

    /// # Safety
    ///
    /// `notifier` must point to a valid [`Notifier`].
    unsafe extern "C" fn changed(notifier: *mut c_void) {
        // SAFETY: The caller guarantees that `notifier` points to a valid `Notifier`.
        unsafe { &*notifier.cast::<Notifier>() }.notify();
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // SAFETY: `raw` is registered. No call of `changed` runs or starts after this.
        unsafe { bindings::helper_netdev_unwatch(self.raw.get()) };
    }
}
