// SPDX-License-Identifier: GPL-2.0

//! Send requests that wait to be posted as one chain.

use super::SEND_ID;
use crate::rdma::verbs;
use crate::support::{
    bindings::{self, ib_rdma_wr, ib_reg_wr, ib_send_wr, ib_sge},
    fault::Point,
    memory::filled,
    prelude::*,
};
use core::ptr::NonNull;
use kernel::error::to_result;

const REQUESTS: usize = 16;

/// A send request, without its scatter/gather entries.
#[derive(Clone, Copy)]
pub(super) enum Request {
    Send {
        inline: bool,
        invalidate: Option<u32>,
    },
    Write {
        address: u64,
        key: u32,
    },
    Register {
        mr: *mut bindings::ib_mr,
        key: u32,
        access: u32,
    },
    Invalidate {
        key: u32,
    },
}

/// A work request of any kind. Every member of the union starts with an `ib_send_wr`.
#[repr(C)]
union Raw {
    common: ib_send_wr,
    rdma: ib_rdma_wr,
    register: ib_reg_wr,
}

/// # Invariants
///
/// The first `len` of `requests` are linked into a chain whose last `next` is not yet null. Their
/// scatter/gather entries are the first `used` of `sges`, and the following `open` entries belong
/// to the next request. `sges` has room for `width` entries for each request.
pub(super) struct Batch {
    requests: KVVec<Raw>,
    sges: KVVec<ib_sge>,
    len: usize,
    used: usize,
    open: usize,
    /// The most entries in one request.
    width: usize,
}

// SAFETY: The pointers in the requests are only followed by `post`, whose caller guarantees them.
unsafe impl Send for Batch {}

impl Batch {
    pub(super) fn new(width: usize) -> Result<Self> {
        let sges = width.checked_mul(REQUESTS).ok_or(EINVAL)?;
        Ok(Self {
            // SAFETY: All of a request's fields may be zero.
            requests: filled(REQUESTS, || Ok(unsafe { core::mem::zeroed() }))?,
            sges: filled(sges, || Ok(ib_sge::default()))?,
            len: 0,
            used: 0,
            open: 0,
            width,
        })
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(super) fn has_room(&self, requests: usize) -> bool {
        requests <= REQUESTS.wrapping_sub(self.len)
    }

    /// Whether the next request can take another entry.
    pub(super) fn can_gather(&self) -> bool {
        self.has_room(1) && self.open < self.width
    }

    /// Adds an entry to the next request, if [`Batch::can_gather`].
    pub(super) fn gather(&mut self, sge: ib_sge) {
        if self.can_gather() {
            // SAFETY: By the invariants there is room for every entry of every request.
            unsafe {
                self.sges
                    .as_mut_ptr()
                    .add(self.used)
                    .add(self.open)
                    .write(sge)
            };
            self.open = self.open.wrapping_add(1);
        }
    }

    /// Adds a request, with the entries gathered since the last one.
    #[inline(always)]
    pub(super) fn push(&mut self, id: u64, request: Request, signalled: bool) -> Result {
        if !self.has_room(1) {
            return Err(ENOSPC);
        }
        let (mut flags, mut invalidated) = (
            if signalled {
                bindings::IB_SEND_SIGNALED
            } else {
                0
            },
            0,
        );
        // SAFETY: `requests` has room for this request, and every member of `Raw` starts with
        // `common`.
        unsafe {
            let raw = self.requests.as_mut_ptr().add(self.len);
            (*raw).common.opcode = match request {
                Request::Send { inline, invalidate } => {
                    flags |= if inline { bindings::IB_SEND_INLINE } else { 0 };
                    invalidated = invalidate.unwrap_or(0);
                    invalidate.map_or(bindings::IB_WR_SEND, |_| bindings::IB_WR_SEND_WITH_INV)
                }
                Request::Write { address, key } => {
                    ((*raw).rdma.remote_addr, (*raw).rdma.rkey) = (address, key);
                    bindings::IB_WR_RDMA_WRITE
                }
                Request::Register { mr, key, access } => {
                    let register = &mut (*raw).register;
                    (register.mr, register.key, register.access) = (mr, key, access as c_int);
                    bindings::IB_WR_REG_MR
                }
                Request::Invalidate { key } => {
                    invalidated = key;
                    bindings::IB_WR_LOCAL_INV
                }
            };
            let wr = &mut (*raw).common;
            (wr.next, wr.__bindgen_anon_1.wr_id) = (raw.add(1).cast(), id | SEND_ID);
            (wr.sg_list, wr.num_sge) = (self.sges.as_mut_ptr().add(self.used), self.open as c_int);
            (wr.send_flags, wr.ex.invalidate_rkey) = (flags as c_int, invalidated);
        }
        self.used = self.used.wrapping_add(core::mem::take(&mut self.open));
        self.len = self.len.wrapping_add(1);
        Ok(())
    }

    pub(super) fn clear(&mut self) {
        (self.len, self.used, self.open) = (0, 0, 0);
    }

    /// Posts and empties the batch, with its last request signalled. Returns how many requests the
    /// device accepted, which on failure is fewer than all.
    ///
    /// # Safety
    ///
    /// `qp` must be valid. The memory and regions that the requests name must belong to its domain,
    /// and must stay valid until the requests have completed.
    #[inline(always)]
    pub(super) unsafe fn post(&mut self, qp: NonNull<bindings::ib_qp>) -> (usize, Result) {
        let (count, first) = (self.len, self.requests.as_mut_ptr());
        self.clear();
        let Some(last) = count.checked_sub(1) else {
            return (0, Ok(()));
        };
        let mut refused = first.cast::<ib_send_wr>().cast_const();
        // SAFETY: By the invariants the first `count` requests are a chain, which this block
        // terminates. The caller guarantees `qp` and all that the requests name.
        let result = Point::Verbs.check().and_then(|()| unsafe {
            let last = &mut (*first.add(last)).common;
            last.next = core::ptr::null_mut();
            last.send_flags |= bindings::IB_SEND_SIGNALED as c_int;
            to_result(verbs::ib_post_send(qp.as_ptr(), first.cast(), &mut refused))
        });
        let is_refused = |&index: &usize| core::ptr::eq(first.wrapping_add(index).cast(), refused);
        let taken = result.err().and_then(|_| (0..count).find(is_refused));
        (taken.unwrap_or(count), result)
    }
}
