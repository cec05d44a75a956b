// SPDX-License-Identifier: GPL-2.0

//! Network namespaces and the addresses of their interfaces.

use core::fmt;
use kernel::bindings::net;

use crate::{bindings, compat::prelude::*, failure::EAFNOSUPPORT};

pub(crate) const IFNAMSIZ: usize = bindings::IFNAMSIZ as usize;

/// The name of an interface.
///
/// # Invariants
///
/// The last byte is NUL.
#[derive(Clone, Copy, Default)]
pub(crate) struct IfName([u8; IFNAMSIZ]);

impl IfName {
    /// Cuts `name` short if it does not fit.
    pub(crate) fn new(name: &[u8]) -> Self {
        let mut bytes = [0; IFNAMSIZ];
        for (to, from) in bytes.iter_mut().zip(name).take(IFNAMSIZ - 1) {
            *to = *from;
        }
        // INVARIANT: The loop left the last byte alone.
        Self(bytes)
    }

    pub(crate) fn to_bytes(self) -> [u8; IFNAMSIZ] {
        self.0
    }
}

impl fmt::Display for IfName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        name.escape_ascii().fmt(f)
    }
}

/// A network namespace.
///
/// # Invariants
///
/// Owns a reference to the namespace that it points to.
pub(crate) struct NetNs(*mut net);

// SAFETY: Any thread may put the reference.
unsafe impl Send for NetNs {}

// SAFETY: The methods only look things up, under RCU.
unsafe impl Sync for NetNs {}

impl NetNs {
    /// The namespace of the current task, which is in a system call.
    pub(crate) fn current() -> Self {
        // SAFETY: Only an exiting task has no namespaces, and that makes no system calls.
        // INVARIANT: The helper takes a reference.
        Self(unsafe { bindings::minilnet_get_current_net() })
    }

    pub(crate) fn as_raw(&self) -> *mut net {
        self.0
    }

    /// The first IPv4 address of an interface that is up.
    pub(crate) fn address_of(&self, name: &IfName) -> Result<u32> {
        let name = name.0.as_ptr();
        let mut address = 0;

        // SAFETY: By the invariants, the namespace is alive and `name` is a C string.
        if unsafe { bindings::minilnet_ipv4_address(self.0, name, &mut address) } {
            return Ok(address);
        }
        // SAFETY: As above.
        if unsafe { bindings::minilnet_has_ipv6_address(self.0, name) } {
            return Err(EAFNOSUPPORT.into());
        }
        Err(ENODEV)
    }
}

impl Drop for NetNs {
    fn drop(&mut self) {
        // SAFETY: By the invariant, the reference is ours to put.
        unsafe { bindings::minilnet_put_net(self.0) }
    }
}
