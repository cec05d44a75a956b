// SPDX-License-Identifier: GPL-2.0

//! Network namespaces.

use kernel::{bindings, types::Opaque};

/// A network namespace, which somebody holds a reference to.
#[repr(transparent)]
pub(crate) struct Namespace(Opaque<bindings::net>);

/// Tells a namespace from the others that exist at the same time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct NamespaceId(usize);

impl Namespace {
    /// Borrows a namespace.
    ///
    /// # Safety
    ///
    /// `net` must point to a namespace whose reference count stays above zero for `'a`.
    pub(crate) unsafe fn from_raw<'a>(net: *mut bindings::net) -> &'a Self {
        // SAFETY: The type is transparent, and the caller guarantees the lifetime.
        unsafe { &*net.cast() }
    }

    /// The namespace that the kernel starts with.
    pub(crate) fn initial() -> &'static Self {
        // SAFETY: The initial namespace is never freed.
        unsafe { Self::from_raw(super::bindings::helper_init_net()) }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::net {
        self.0.get()
    }

    pub(crate) fn id(&self) -> NamespaceId {
        NamespaceId(self.as_raw() as usize)
    }
}
