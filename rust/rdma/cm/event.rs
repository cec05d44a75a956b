// SPDX-License-Identifier: GPL-2.0

//! The events of a connection's CM id.

use super::super::core_name;
use crate::support::{bindings, errno::ECONNREFUSED, fault::Point, prelude::*};
use core::{marker::PhantomData, net::Ipv6Addr};

/// Takes the events of an [`Id`](super::Id).
///
/// # Examples
///
/// ```
/// struct Waker(Task);
///
/// impl cm::Handler for Waker {
///     fn event(&self, _: cm::Event<'_>) {
///         self.0.wake();
///     }
/// }
/// ```
pub(crate) trait Handler: Send + Sync + 'static {
    /// Handles an event. This method may sleep, but that delays other connections. It may run
    /// before the call that caused the event has returned.
    fn event(&self, event: Event<'_>);
}

/// Why the other end turned a handshake down.
///
/// # Examples
///
/// ```
/// fn is_worth_repeating(rejection: cm::Rejection<'_>) -> bool {
///     matches!(rejection, cm::Rejection::Stale)
/// }
/// ```
pub(crate) enum Rejection<'a> {
    /// Nothing listens on the port.
    NoListener,
    /// The other end's connection manager still knew a connection of this queue pair.
    Stale,
    /// The listener's owner rejected the request, with this private data.
    Consumer(&'a [u8]),
    /// Any other status of the transport's.
    Other(i32),
}

/// The path of an id whose handler is running.
///
/// # Invariants
///
/// `record` is null or the id's path record, which nothing else uses for `'a`.
///
/// # Examples
///
/// ```
/// fn limit(route: &mut cm::Route<'_>) {
///     route.set_mtu(route.mtu().min(1024));
/// }
/// ```
pub(crate) struct Route<'a> {
    record: *mut bindings::sa_path_rec,
    _handler: PhantomData<&'a mut ()>,
}

impl Route<'_> {
    /// # Safety
    ///
    /// `id` must be in its handler for the lifetime, with a route that has just been resolved or
    /// has come with a request.
    pub(super) unsafe fn of(id: *mut bindings::rdma_cm_id) -> Self {
        Self {
            // SAFETY: The caller guarantees the id.
            record: unsafe { (*id).route.path_rec },
            _handler: PhantomData,
        }
    }

    /// The MTU in bytes, or 0 on iWARP, which has no such path.
    pub(crate) fn mtu(&self) -> u32 {
        // SAFETY: By the invariants the record is null or valid. Any value may be converted.
        let mtu = unsafe {
            let record = self.record.as_ref();
            record.map(|record| bindings::helper_ib_mtu_enum_to_int(record.mtu.into()))
        };
        mtu.and_then(|mtu| mtu.try_into().ok()).unwrap_or(0)
    }

    /// On RoCE, the other end's GID, which is made of its IP address.
    pub(super) fn roce_peer(&self) -> Option<Ipv6Addr> {
        use bindings::{SA_PATH_REC_TYPE_ROCE_V1, SA_PATH_REC_TYPE_ROCE_V2};

        // SAFETY: By the invariants the record is null or valid.
        let record = unsafe { self.record.as_ref() }?;
        [SA_PATH_REC_TYPE_ROCE_V1, SA_PATH_REC_TYPE_ROCE_V2]
            .contains(&record.rec_type)
            // SAFETY: Any GID is 16 bytes.
            .then(|| Ipv6Addr::from(unsafe { record.dgid.raw }))
    }

    pub(crate) fn set_mtu(&mut self, bytes: u32) {
        // SAFETY: By the invariants the record is null or ours. Any value may be converted.
        unsafe {
            if let Some(record) = self.record.as_mut() {
                record.mtu = bindings::helper_ib_mtu_int_to_enum(bytes as c_int) as u8;
            }
        }
    }
}

/// Something that happened to an id. A status is a negative errno or the transport's own.
///
/// # Examples
///
/// ```
/// fn answer(event: cm::Event<'_>) -> Option<&[u8]> {
///     match event {
///         cm::Event::Established(data) => Some(data),
///         _ => None,
///     }
/// }
/// ```
pub(crate) enum Event<'a> {
    AddressResolved,
    AddressError(i32),
    RouteResolved(Route<'a>),
    RouteError(i32),
    /// The handshake is complete. On the requesting side this has the answer's private data, which
    /// the transport may have padded.
    Established(&'a [u8]),
    /// The other end did not answer.
    Unreachable(i32),
    /// The handshake failed at this end.
    ConnectError(i32),
    Rejected(Rejection<'a>),
    Disconnected,
    /// The device's removal waits for the id to be dropped.
    DeviceRemoval,
    /// The queue pair's number is free again, or a bond has changed its active leg.
    Notice,
    /// An event that no connection of the kernel's should get, in the RDMA core's words.
    Other(&'static str),
}

/// The private data of a connection event.
///
/// # Safety
///
/// `event` must be an event of a connected port space, and its handler must be running.
pub(super) unsafe fn private_data(event: &bindings::rdma_cm_event) -> &[u8] {
    // SAFETY: Such an event uses `conn` or leaves the union zeroed, and its data, if it has any, is
    // valid during the handler.
    unsafe {
        let conn = &event.param.conn;
        if conn.private_data.is_null() {
            return &[];
        }
        core::slice::from_raw_parts(conn.private_data.cast(), conn.private_data_len.into())
    }
}

fn rejection(status: i32, data: &[u8]) -> Rejection<'_> {
    // InfiniBand's reasons are positive. iWARP has an errno, and only its data tells a listener's
    // reject from a closed port.
    match u32::try_from(status) {
        Ok(bindings::IB_CM_REJ_INVALID_SERVICE_ID) => Rejection::NoListener,
        Ok(bindings::IB_CM_REJ_STALE_CONN) => Rejection::Stale,
        Ok(bindings::IB_CM_REJ_CONSUMER_DEFINED) => Rejection::Consumer(data),
        Err(_) if !data.is_empty() => Rejection::Consumer(data),
        Err(_) if status == ECONNREFUSED.to_errno() => Rejection::NoListener,
        _ => Rejection::Other(status),
    }
}

/// # Safety
///
/// Only the connection manager may call this, for an id whose context points to an `H`.
pub(super) unsafe extern "C" fn dispatch<H: Handler>(
    id: *mut bindings::rdma_cm_id,
    event: *mut bindings::rdma_cm_event,
) -> c_int {
    // SAFETY: The id and the event are valid during the call, and the id's owner keeps the context
    // alive until the id is destroyed.
    let (handler, event) = unsafe { (&*(*id).context.cast::<H>(), &*event) };
    // SAFETY: This is the handler, and ids are made for `RDMA_PS_TCP`.
    let (data, status) = (unsafe { private_data(event) }, event.status);
    handler.event(match event.event {
        bindings::RDMA_CM_EVENT_ADDR_RESOLVED => Event::AddressResolved,
        bindings::RDMA_CM_EVENT_ADDR_ERROR => Event::AddressError(status),
        // SAFETY: This is the handler, and the route has just been resolved.
        bindings::RDMA_CM_EVENT_ROUTE_RESOLVED => Event::RouteResolved(unsafe { Route::of(id) }),
        bindings::RDMA_CM_EVENT_ROUTE_ERROR => Event::RouteError(status),
        bindings::RDMA_CM_EVENT_ESTABLISHED => {
            Point::LateEstablished.delay();
            Event::Established(data)
        }
        bindings::RDMA_CM_EVENT_UNREACHABLE => Event::Unreachable(status),
        bindings::RDMA_CM_EVENT_CONNECT_ERROR => Event::ConnectError(status),
        bindings::RDMA_CM_EVENT_REJECTED => Event::Rejected(rejection(status, data)),
        bindings::RDMA_CM_EVENT_DISCONNECTED => Event::Disconnected,
        bindings::RDMA_CM_EVENT_DEVICE_REMOVAL => Event::DeviceRemoval,
        bindings::RDMA_CM_EVENT_TIMEWAIT_EXIT | bindings::RDMA_CM_EVENT_ADDR_CHANGE => {
            Event::Notice
        }
        // SAFETY: The core has a static name for any number.
        other => Event::Other(unsafe { core_name(bindings::rdma_event_msg(other)) }),
    });
    // Any other result would make the connection manager destroy the id, which its owner still
    // holds.
    0
}
