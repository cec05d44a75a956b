// SPDX-License-Identifier: GPL-2.0

//! The RDMA connection manager, for IPv4.

mod event;
mod listener;

#[allow(unused_imports, reason = "a user need not name the route")]
pub(crate) use event::{Event, Handler, Rejection, Route};
pub(crate) use listener::{Acceptor, Listener, Request};

use super::{Device, Port};
use crate::rdma::verbs;
use crate::support::{bindings, fault::Point, memory::gfp, namespace::Namespace, prelude::*};
use core::{
    net::{Ipv4Addr, SocketAddrV4},
    ptr::NonNull,
};
use kernel::{
    error::{from_err_ptr, to_result},
    sync::Arc,
};

fn sockaddr(address: SocketAddrV4) -> bindings::sockaddr_in {
    bindings::sockaddr_in {
        sin_family: kernel::bindings::AF_INET as u16,
        sin_port: address.port().to_be(),
        sin_addr: bindings::in_addr {
            s_addr: u32::from(*address.ip()).to_be(),
        },
        ..Default::default()
    }
}

/// The RDMA device's port that now has the local `address` of the network interface with index
/// `interface`.
pub(crate) fn port_of(namespace: &Namespace, address: Ipv4Addr, interface: c_int) -> Result<Port> {
    struct NoHandler;

    impl Handler for NoHandler {
        fn event(&self, _: Event<'_>) {}
    }

    let mut id = Id::new(namespace, Arc::new(NoHandler, gfp()?)?)?;
    id.bind(SocketAddrV4::new(address, 0), interface)?;
    id.port().ok_or(ENODEV)
}

/// What either end sends with its half of the handshake.
///
/// # Examples
///
/// ```
/// fn connect(qp: &mut QueuePair<()>) -> Result {
///     qp.connect(&cm::Handshake { data: b"hello", retries: 6, rnr_retries: 6 })
/// }
/// ```
pub(crate) struct Handshake<'a> {
    /// Private data for the other end.
    pub(crate) data: &'a [u8],
    /// Retransmissions of an unacknowledged packet; at most 7 count.
    pub(crate) retries: u8,
    /// Retransmissions that the other end makes when no receive is ready; 7 is for ever.
    pub(crate) rnr_retries: u8,
}

impl Handshake<'_> {
    /// The parameters for a connection without RDMA READ. They point to `self.data`.
    fn raw(&self) -> Result<bindings::rdma_conn_param> {
        Ok(bindings::rdma_conn_param {
            private_data: self.data.as_ptr().cast(),
            private_data_len: self.data.len().try_into()?,
            flow_control: 1,
            retry_count: self.retries,
            rnr_retry_count: self.rnr_retries,
            ..Default::default()
        })
    }
}

/// A CM id. Dropping the id sleeps until its handler has returned, so the handler must not drop the
/// id, nor wait for a lock that is held during the drop.
///
/// # Invariants
///
/// `raw` is an id that this value owns, whose context points into `_context`. With `unanswered`,
/// the id came with a request that has been neither accepted nor rejected. Without `bound`, the
/// connection manager does not use the id of its own accord.
///
/// # Examples
///
/// ```
/// fn resolve(handler: Arc<impl cm::Handler>, peer: SocketAddrV4) -> Result<cm::Id> {
///     let mut id = cm::Id::new(Namespace::initial(), handler)?;
///     id.resolve_address(peer, 5000)?;
///     Ok(id)
/// }
/// ```
pub(crate) struct Id {
    raw: NonNull<bindings::rdma_cm_id>,
    bound: bool,
    unanswered: bool,
    _context: Arc<dyn Send + Sync>,
}

// SAFETY: Any thread may use and destroy an id.
unsafe impl Send for Id {}

impl Id {
    /// Makes an id whose events go to `handler`.
    pub(crate) fn new<H: Handler>(namespace: &Namespace, handler: Arc<H>) -> Result<Self> {
        // SAFETY: The function expects an `H`.
        unsafe { Self::with_function(namespace, Some(event::dispatch::<H>), handler) }
    }

    /// # Safety
    ///
    /// `function` must be sound for an id whose context points to a `C`.
    unsafe fn with_function<C: Send + Sync + 'static>(
        namespace: &Namespace,
        function: bindings::rdma_cm_event_handler,
        context: Arc<C>,
    ) -> Result<Self> {
        Point::Verbs.check()?;
        let pointer = Arc::as_ptr(&context).cast_mut().cast();
        // SAFETY: The namespace is valid, and the caller guarantees the function.
        let raw =
            from_err_ptr(unsafe { verbs::rdma_create_id(namespace.as_raw(), function, pointer) })?;
        // INVARIANT: The id is new.
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            bound: false,
            unanswered: false,
            _context: context,
        })
    }

    pub(super) fn as_raw(&self) -> *mut bindings::rdma_cm_id {
        self.raw.as_ptr()
    }

    /// Lets other ids that do not listen bind to the same port.
    pub(crate) fn share_port(&mut self) -> Result {
        Point::Verbs.check()?;
        // SAFETY: The id is valid.
        to_result(unsafe { verbs::rdma_set_reuseaddr(self.as_raw(), 1) })
    }

    pub(crate) fn set_type_of_service(&mut self, tos: u8) {
        // SAFETY: The id is valid.
        unsafe { verbs::rdma_set_service_type(self.as_raw(), tos.into()) };
    }

    /// Binds to a local address, and so to the device that has it. A failed bind may be tried
    /// again.
    ///
    /// The connection manager would take whichever interface got the address last, so it is given
    /// the index of the right interface.
    pub(crate) fn bind(&mut self, address: SocketAddrV4, interface: c_int) -> Result {
        Point::Verbs.check()?;
        if core::mem::replace(&mut self.bound, true) {
            return Err(EINVAL);
        }
        let mut address = sockaddr(address);
        // SAFETY: The id is valid, and nothing else uses it while it is not bound. The address is
        // complete for its family.
        to_result(unsafe {
            (*self.as_raw()).route.addr.dev_addr.bound_dev_if = interface;
            verbs::rdma_bind_addr(self.as_raw(), (&raw mut address).cast())
        })
        .inspect_err(|_| self.bound = false)
    }

    /// Starts to resolve the peer's address, from the one that the id is bound to.
    pub(crate) fn resolve_address(&mut self, peer: SocketAddrV4, timeout_ms: u64) -> Result {
        Point::Verbs.check()?;
        self.bound = true;
        let (none, peer) = (core::ptr::null_mut(), sockaddr(peer));
        // SAFETY: The id is valid, and the address is complete for its family.
        to_result(unsafe {
            verbs::rdma_resolve_addr(
                self.as_raw(),
                none,
                (&raw const peer).cast(),
                timeout_ms as usize,
            )
        })
    }

    /// Starts to resolve the route, after [`Event::AddressResolved`].
    pub(crate) fn resolve_route(&mut self, timeout_ms: u64) -> Result {
        Point::Verbs.check()?;
        // SAFETY: The id is valid, and the call checks its state.
        to_result(unsafe { verbs::rdma_resolve_route(self.as_raw(), timeout_ms as usize) })
    }

    /// Marks the id's request as answered, or fails if it already was. iWARP does not survive a
    /// second answer.
    fn answer(&mut self) -> Result {
        core::mem::take(&mut self.unanswered)
            .then_some(())
            .ok_or(EINVAL)
    }

    /// Turns down the request that this id came with.
    pub(crate) fn reject(&mut self, data: &[u8]) -> Result {
        self.answer()?;
        // SAFETY: The id is valid, and its request had no answer.
        unsafe { reject(self.as_raw(), data) }
    }

    /// The port that the id is bound to, unless the id is unbound or the device is being
    /// unregistered.
    fn port(&self) -> Option<Port> {
        let raw = self.as_raw();
        // SAFETY: The id is valid, and keeps its device until it is destroyed. The callers have
        // bound it and resolve nothing, so its binding is complete and never changes.
        unsafe { Port::get((*raw).device, bindings::helper_rdma_port(raw)) }
    }

    /// Whether the id's route, which must have been resolved, leads through `device`.
    pub(super) fn is_on(&self, device: &Device) -> bool {
        // SAFETY: The id is valid, and a volatile read is the kernel's `READ_ONCE`.
        unsafe { (&raw const (*self.as_raw()).device).read_volatile() == device.as_raw() }
    }

    /// On RoCE, whether the id's source GID has been deleted, as also happens when a bond changes
    /// its active leg. The connection can then send no packet, even if the address has returned.
    pub(crate) fn has_lost_gid(&self) -> bool {
        // SAFETY: The id is valid, and holds a reference to its GID.
        unsafe { bindings::helper_rdma_has_lost_gid(self.as_raw()) }
    }

    /// Sends a request. The id must have a queue pair.
    pub(super) fn connect(&mut self, handshake: &Handshake<'_>) -> Result {
        Point::Verbs.check()?;
        let mut param = handshake.raw()?;
        // SAFETY: The id is valid, and the private data outlives the call, which copies it.
        to_result(unsafe { verbs::rdma_connect(self.as_raw(), &mut param) })
    }

    /// Grants the request that this id came with. The id must have a queue pair.
    pub(super) fn accept(&mut self, handshake: &Handshake<'_>) -> Result {
        Point::Verbs.check()?;
        let mut param = handshake.raw()?;
        self.answer()?;
        // SAFETY: As in `connect`, and the request had no answer. This is not the id's handler.
        to_result(unsafe { verbs::rdma_accept(self.as_raw(), &mut param) })
    }

    pub(super) fn notify_established(&mut self) {
        // SAFETY: The id is valid. The call fails harmlessly if the handshake's last packet did
        // arrive.
        unsafe { verbs::rdma_notify(self.as_raw(), bindings::IB_EVENT_COMM_EST) };
    }

    /// Tells the other end that the connection is over. InfiniBand and RoCE repeat the message
    /// until the other end answers. [`Event::Disconnected`] follows.
    pub(crate) fn disconnect(&mut self) {
        // SAFETY: The id is valid. The call fails harmlessly if it is not connected.
        unsafe { verbs::rdma_disconnect(self.as_raw()) };
    }
}

/// # Safety
///
/// `id` must be valid, and have come with a request that has had no answer.
unsafe fn reject(id: *mut bindings::rdma_cm_id, data: &[u8]) -> Result {
    Point::Verbs.check()?;
    let len = data.len().try_into()?;
    // SAFETY: The caller guarantees the id, and the call copies the data.
    to_result(unsafe { verbs::rdma_reject(id, data.as_ptr().cast(), len) })
}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: The id is ours. A queue pair owns its id, and is destroyed before it. No event
        // follows, so the context may go next.
        unsafe { verbs::rdma_destroy_id(self.as_raw()) };
    }
}
