// SPDX-License-Identifier: GPL-2.0

//! ICMP echoes, which show the size of packet that a path takes.

use super::{bindings, namespace::Namespace, prelude::*};
use core::{net::Ipv4Addr, ptr::NonNull};
use kernel::error::to_result;

/// What keeps a network namespace alive.
pub(crate) trait HasNamespace {
    /// Returns the same namespace at every call.
    fn namespace(&self) -> &Namespace;
}

/// A socket for echoes from one address. Its methods and its destructor may sleep, but wait for no packet.
///
/// # Invariants
///
/// `socket` came from `helper_echo_open`, in the namespace of `_owner`, and this value owns it.
pub(crate) struct EchoSocket<T> {
    socket: NonNull<bindings::socket>,
    /// The echo identifier, which tells this socket's replies from those to other sockets.
    id: u16,
    /// A kernel socket holds no reference to its namespace.
    _owner: T,
}

// SAFETY: Any thread may use and release a socket.
unsafe impl<T: Send> Send for EchoSocket<T> {}

impl<T: HasNamespace> EchoSocket<T> {
    /// Opens a socket whose packets leave and arrive by the interface with that `index`.
    pub(crate) fn new(
        owner: T,
        (from, index): (Ipv4Addr, c_int),
        to: Ipv4Addr,
        tos: u8,
    ) -> Option<Self> {
        let [from, to] = [from, to].map(|address| u32::from(address).to_be());
        // SAFETY: The namespace is valid.
        let socket =
            unsafe { bindings::helper_echo_open(owner.namespace().as_raw(), index, from, to, tos) };
        // INVARIANT: The socket has just been opened.
        Some(Self {
            socket: NonNull::new(socket)?,
            // SAFETY: This has no preconditions.
            id: unsafe { bindings::helper_get_random_u32() } as u16,
            _owner: owner,
        })
    }

    /// Sends a request in an IP packet of `size` bytes. Fails with `EMSGSIZE` if that is too large
    /// for the interface.
    pub(crate) fn send(&mut self, size: u16) -> Result {
        // SAFETY: The socket and its namespace are valid by the invariants.
        to_result(unsafe { bindings::helper_echo_send(self.socket.as_ptr(), self.id, size) })
    }

    /// Takes a packet if one has arrived. Returns the packet's size if it is an unfragmented reply,
    /// and otherwise 0.
    pub(crate) fn receive(&mut self) -> Option<u16> {
        // SAFETY: The socket and its namespace are valid by the invariants.
        let size = unsafe { bindings::helper_echo_receive(self.socket.as_ptr(), self.id) };
        size.try_into().ok()
    }
}

impl<T> Drop for EchoSocket<T> {
    fn drop(&mut self) {
        // SAFETY: The socket is ours, and its namespace's owner is dropped after this.
        unsafe { bindings::helper_echo_close(self.socket.as_ptr()) };
    }
}
