// SPDX-License-Identifier: GPL-2.0

//! Handshakes that stall or are in the other byte order, and events that were never sent.

use super::{real, wire};
use crate::support::{
    bindings::{self, rdma_cm_id, rdma_conn_param, sockaddr},
    fault::Point,
    prelude::*,
};

/// Calls the id's handler with an event of this number, unless that would need a route or a new id.
///
/// # Safety
///
/// The id must be valid, and no listener.
pub(super) unsafe fn forge_event(id: *mut rdma_cm_id, kind: bindings::rdma_cm_event_type) {
    let status = match kind {
        bindings::RDMA_CM_EVENT_ROUTE_RESOLVED | bindings::RDMA_CM_EVENT_CONNECT_REQUEST => return,
        // A query that timed out is repeated at once, so a forged one would never wait.
        bindings::RDMA_CM_EVENT_ADDR_ERROR => kernel::bindings::EHOSTUNREACH,
        _ => kernel::bindings::ETIMEDOUT,
    };
    let mut event = bindings::rdma_cm_event {
        event: kind,
        status: (status as c_int).wrapping_neg(),
        ..Default::default()
    };
    // SAFETY: The id is valid, and the event has no private data. For these kinds the function
    // only shares the context, which is `Sync`, so it needs no handler lock.
    unsafe {
        if let Some(function) = (*id).event_handler {
            function(id, &mut event);
        }
    }
}

pub(crate) unsafe fn rdma_resolve_addr(
    id: *mut rdma_cm_id,
    source: *mut sockaddr,
    destination: *const sockaddr,
    timeout: usize,
) -> c_int {
    // SAFETY: The arguments are the caller's.
    unsafe {
        if Point::EarlyAddressError.strikes().is_none() {
            return real::rdma_resolve_addr(id, source, destination, timeout);
        }
        forge_event(id, bindings::RDMA_CM_EVENT_ADDR_ERROR);
    }
    0
}

/// Calls `verb` with the private data that the peer is to get.
///
/// # Safety
///
/// `data` must be readable for `len` bytes.
unsafe fn with_data(
    data: *const c_void,
    len: u8,
    verb: impl FnOnce(*const c_void) -> c_int,
) -> c_int {
    // SAFETY: The caller guarantees it.
    let bytes = unsafe { core::slice::from_raw_parts(data.cast(), len.into()) };
    let mut copy = [0; u8::MAX as usize];
    verb(wire::rewrite(bytes, &mut copy).map_or(data, |_| copy.as_ptr().cast()))
}

/// Sends one half of the handshake with `verb`, unless `stall` strikes.
///
/// # Safety
///
/// `param` must be valid, and have private data.
unsafe fn handshake(
    stall: Point,
    param: *mut rdma_conn_param,
    verb: impl FnOnce(&mut rdma_conn_param) -> c_int,
) -> c_int {
    if stall.strikes().is_some() {
        return 0;
    }
    // SAFETY: The caller guarantees it.
    unsafe {
        let mut param = *param;
        with_data(param.private_data, param.private_data_len, |data| {
            param.private_data = data;
            verb(&mut param)
        })
    }
}

pub(crate) unsafe fn rdma_connect(id: *mut rdma_cm_id, param: *mut rdma_conn_param) -> c_int {
    // SAFETY: The arguments are the caller's, or copies that outlive the call.
    unsafe {
        handshake(Point::StalledConnect, param, |param| {
            real::rdma_connect(id, param)
        })
    }
}

pub(crate) unsafe fn rdma_accept(id: *mut rdma_cm_id, param: *mut rdma_conn_param) -> c_int {
    // SAFETY: The arguments are the caller's, or copies that outlive the call.
    unsafe {
        handshake(Point::StalledAccept, param, |param| {
            real::rdma_accept(id, param)
        })
    }
}

pub(crate) unsafe fn rdma_reject(id: *mut rdma_cm_id, data: *const c_void, len: u8) -> c_int {
    // SAFETY: The arguments are the caller's, or copies that outlive the call.
    unsafe { with_data(data, len, |data| real::rdma_reject(id, data, len)) }
}
