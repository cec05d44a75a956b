// SPDX-License-Identifier: GPL-2.0

//! The functions of `shim.c`, and those of librdmacm that need no help.

use std::ffi::{c_int, c_void};

pub type Id = *mut c_void;
pub type Mr = *mut c_void;

// `enum rdma_cm_event_type`, which is part of the kernel's ABI.
pub const ADDR_RESOLVED: c_int = 0;
pub const ROUTE_RESOLVED: c_int = 2;
pub const CONNECT_REQUEST: c_int = 4;
pub const CONNECT_RESPONSE: c_int = 5;
pub const REJECTED: c_int = 8;
pub const ESTABLISHED: c_int = 9;
pub const DISCONNECTED: c_int = 10;

#[repr(C)]
pub struct Event {
    pub id: Id,
    pub kind: c_int,
    pub status: c_int,
    pub len: u8,
    pub data: [u8; u8::MAX as usize],
}

#[repr(C)]
#[derive(Default)]
pub struct Completion {
    pub tag: u64,
    pub len: u32,
    pub ok: bool,
}

extern "C" {
    pub fn shim_open(id: Id) -> Id;
    pub fn shim_close(id: Id, regions: *const Mr, count: usize);
    pub fn shim_bind(id: Id, address: u32, port: u16) -> c_int;
    pub fn shim_resolve(id: Id, address: u32, port: u16, ms: c_int) -> c_int;
    pub fn shim_is_iwarp(id: Id) -> bool;
    pub fn shim_cover_bad_offset(id: Id);
    pub fn shim_create_qp(id: Id, receives: u32) -> c_int;
    pub fn shim_shake(id: Id, accept: bool, data: *const u8, len: u8, qp_num: u32) -> c_int;
    pub fn shim_event(id: Id, out: &mut Event) -> c_int;
    pub fn shim_completion(id: Id, send: bool, out: &mut Completion) -> c_int;
    pub fn shim_wait(id: Id, ms: c_int) -> c_int;
    pub fn shim_region(id: Id, len: usize, bytes: &mut *mut u8, key: &mut u32) -> Mr;
    pub fn shim_receive(id: Id, region: Mr, offset: usize, len: usize) -> c_int;
    pub fn shim_send(
        id: Id,
        region: Mr,
        offset: usize,
        len: usize,
        invalidate: Option<&u32>,
    ) -> c_int;
    pub fn shim_write(id: Id, region: Mr, len: usize, address: u64, key: u32) -> c_int;

    pub fn rdma_resolve_route(id: Id, ms: c_int) -> c_int;
    pub fn rdma_listen(id: Id, backlog: c_int) -> c_int;
    pub fn rdma_reject(id: Id, data: *const u8, len: u8) -> c_int;
}
