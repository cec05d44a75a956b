// SPDX-License-Identifier: GPL-2.0

//! Listening for connection requests.

use super::{
    super::Port,
    event::{self, Handler, Route},
    Id,
};
use crate::rdma::verbs;
use crate::support::{
    bindings,
    errno::ECONNREFUSED,
    fault::Point,
    namespace::Namespace,
    noio,
    prelude::*,
    task::{Starter, Work},
};
use core::{
    net::{Ipv4Addr, SocketAddrV4},
    ptr::NonNull,
};
use kernel::{error::to_result, sync::Arc};

/// Requests that iWARP may queue for the handler.
const BACKLOG: c_int = 1024;

/// Takes the events of a [`Listener`]. Its methods may sleep, but that delays other connections.
///
/// # Examples
///
/// ```
/// struct Closed(Task);
///
/// impl cm::Acceptor for Closed {
///     fn request(&self, _: cm::Request<'_>) {}
///
///     fn device_removal(&self) {
///         self.0.wake();
///     }
/// }
/// ```
pub(crate) trait Acceptor: Send + Sync + 'static {
    /// Handles a request, under [`noio::scope`]. A request that is not adopted is turned down.
    fn request(&self, request: Request<'_>);

    /// The device's removal waits for the listener to be dropped.
    fn device_removal(&self);
}

/// A connection request whose handler is running.
///
/// # Invariants
///
/// `id` is the request's new id, which the connection manager destroys unless `adopted` is set.
///
/// # Examples
///
/// ```
/// fn turn_down(request: cm::Request<'_>) -> Result {
///     let privileged = request.source().port() < 1024;
///     request.reject(if privileged { b"busy" } else { b"port" })
/// }
/// ```
pub(crate) struct Request<'a> {
    id: NonNull<bindings::rdma_cm_id>,
    data: &'a [u8],
    adopted: &'a mut bool,
}

impl Request<'_> {
    /// The private data, which the transport may have padded.
    pub(crate) fn data(&self) -> &[u8] {
        self.data
    }

    /// Where the request comes from.
    ///
    /// Except on iWARP, the request merely states its address and port, and a process that uses `AF_IB`
    /// may state any. So on RoCE the address is that of the GID to which the connection would lead.
    pub(crate) fn source(&self) -> SocketAddrV4 {
        // SAFETY: The id is valid. Its listener has an IPv4 address, so the peer has one too, and
        // the storage has room for any.
        let address = unsafe {
            let storage = &raw const (*self.id.as_ptr()).route.addr.dst_addr;
            storage.cast::<bindings::sockaddr_in>().read()
        };
        let ip = match self.route().roce_peer() {
            Some(gid) => gid.to_ipv4_mapped().unwrap_or(Ipv4Addr::UNSPECIFIED),
            None => Ipv4Addr::from(u32::from_be(address.sin_addr.s_addr)),
        };
        SocketAddrV4::new(ip, u16::from_be(address.sin_port))
    }

    fn route(&self) -> Route<'_> {
        // SAFETY: This is the request's handler.
        unsafe { Route::of(self.id.as_ptr()) }
    }

    /// The MTU of the path that the requester chose, as [`Route::mtu`] gives it.
    pub(crate) fn mtu(&self) -> u32 {
        self.route().mtu()
    }

    /// Turns the request down with private data.
    pub(crate) fn reject(self, data: &[u8]) -> Result {
        // SAFETY: The id is valid, and this consumes the request.
        unsafe { super::reject(self.id.as_ptr(), data) }
    }

    /// Takes over the request's id, whose further events go to `handler`, and starts `work` with
    /// the id in `place`. Thus only another thread can use or drop the id.
    pub(crate) fn adopt<H: Handler, A: Work + 'static>(
        self,
        handler: Arc<H>,
        (starter, mut work): (Starter, KBox<A>),
        place: fn(&mut A) -> &mut Option<Id>,
    ) {
        let place = place(&mut work);
        // SAFETY: No code of the caller's runs on this thread until the work has started.
        *place = Some(unsafe { self.into_id(handler) });
        starter.start(work);
    }

    /// # Safety
    ///
    /// This thread must neither use nor drop the result, as it holds the lock of the id's handler.
    pub(in super::super) unsafe fn into_id<H: Handler>(self, handler: Arc<H>) -> Id {
        let raw = self.id.as_ptr();
        // SAFETY: The id's handler lock is held, so no event is reading these two fields.
        // `dispatch::<H>` expects the context to point to an `H`, as it does.
        unsafe {
            (*raw).context = Arc::as_ptr(&handler).cast_mut().cast();
            (*raw).event_handler = Some(event::dispatch::<H>);
        }
        *self.adopted = true;
        // INVARIANT: The connection manager now leaves the id to us.
        Id {
            raw: self.id,
            bound: true,
            unanswered: true,
            _context: handler,
        }
    }
}

/// An id that listens. Dropping the listener sleeps, and no call to its [`Acceptor`] runs
/// afterwards.
///
/// # Examples
///
/// ```
/// fn listen(address: SocketAddrV4, acceptor: Arc<impl cm::Acceptor>) -> Result<cm::Listener> {
///     Ok(cm::Listener::new(Namespace::initial(), address, 0, acceptor)?.0)
/// }
/// ```
pub(crate) struct Listener {
    id: Id,
}

impl Listener {
    /// Listens on `address`, which belongs to the network interface with index `interface`. Also
    /// returns the RDMA device's port that has the address.
    pub(crate) fn new<A: Acceptor>(
        namespace: &Namespace,
        address: SocketAddrV4,
        interface: c_int,
        acceptor: Arc<A>,
    ) -> Result<(Self, Port)> {
        // SAFETY: The function expects an `A`.
        let mut id = unsafe { Id::with_function(namespace, Some(dispatch::<A>), acceptor) }?;
        id.bind(address, interface)?;
        let port = id.port().ok_or(ENODEV)?;
        Point::Verbs.check()?;
        // SAFETY: The id is valid.
        to_result(unsafe { verbs::rdma_listen(id.as_raw(), BACKLOG) })?;
        Ok((Self { id }, port))
    }

    /// The port number that the listener was given, or that was chosen in place of 0.
    pub(crate) fn port(&self) -> u16 {
        // SAFETY: The id is valid and bound to an IPv4 address, which no longer changes.
        u16::from_be(unsafe {
            let storage = &raw const (*self.id.as_raw()).route.addr.src_addr;
            (*storage.cast::<bindings::sockaddr_in>()).sin_port
        })
    }
}

/// # Safety
///
/// Only the connection manager may call this, for a listener whose context points to an `A` or for
/// a new id that has inherited that context.
unsafe extern "C" fn dispatch<A: Acceptor>(
    id: *mut bindings::rdma_cm_id,
    event: *mut bindings::rdma_cm_event,
) -> c_int {
    // SAFETY: The id and the event are valid during the call. A request is handled under its
    // listener's handler lock too, so the listener and its context are still there.
    let (acceptor, event) = unsafe { (&*(*id).context.cast::<A>(), &*event) };
    match (event.event, NonNull::new(id)) {
        (bindings::RDMA_CM_EVENT_CONNECT_REQUEST, Some(id)) => {
            let mut adopted = false;
            // INVARIANT: The result below follows `adopted`.
            let request = Request {
                id,
                // SAFETY: This is the handler, and ids are made for `RDMA_PS_TCP`.
                data: unsafe { event::private_data(event) },
                adopted: &mut adopted,
            };
            noio::scope(|| acceptor.request(request));
            if !adopted {
                return ECONNREFUSED.to_errno();
            }
        }
        (bindings::RDMA_CM_EVENT_DEVICE_REMOVAL, _) => acceptor.device_removal(),
        _ => {}
    }
    0
}
