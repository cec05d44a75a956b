// SPDX-License-Identifier: GPL-2.0

//! Send requests that wait to be posted as one chain.

use super::SEND_ID;
use crate::rdma::verbs;
use crate::support::{
    bindings::{self, ib_rdma_wr, ib_reg_wr, ib_send_wr, ib_sge},
    fault::Point,
    memory::gfp,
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

/// Every member starts with the common part.
#[repr(C)]
union Raw {
    common: ib_send_wr,
    rdma: ib_rdma_wr,
    register: ib_reg_wr,
}

/// # Invariants
///
/// `sges` starts with the entries of `requests`, in order and as many as their `num_sge` says. The
/// `open` entries at its end belong to the next request.
pub(super) struct Batch {
    requests: KVec<Raw>,
    sges: KVec<ib_sge>,
    open: c_int,
    /// The most entries in one request.
    width: usize,
}

// SAFETY: The pointers in the requests are only followed by `post`, whose caller guarantees them.
unsafe impl Send for Batch {}

impl Batch {
    pub(super) fn new(width: usize) -> Result<Self> {
        Ok(Self {
            requests: KVec::with_capacity(REQUESTS, gfp()?)?,
            sges: KVec::with_capacity(width.checked_mul(REQUESTS).ok_or(EINVAL)?, gfp()?)?,
            open: 0,
            width,
        })
    }

    pub(super) fn width(&self) -> usize {
        self.width
    }

    pub(super) fn has_room(&self, requests: usize) -> bool {
        self.requests.len().saturating_add(requests) <= REQUESTS
    }

    /// Whether the next request can take another entry.
    pub(super) fn can_gather(&self) -> bool {
        self.has_room(1) && (self.open as usize) < self.width
    }

    /// Adds an entry to the next request, if [`Batch::can_gather`].
    pub(super) fn gather(&mut self, sge: ib_sge) {
        if self.can_gather() && self.sges.push_within_capacity(sge).is_ok() {
            self.open = self.open.wrapping_add(1);
        }
    }

    /// Adds a request, with the entries gathered since the last one.
    pub(super) fn push(&mut self, id: u64, request: Request, signalled: bool) -> Result {
        let mut wr = ib_send_wr {
            num_sge: self.open,
            send_flags: if signalled {
                bindings::IB_SEND_SIGNALED as c_int
            } else {
                0
            },
            ..Default::default()
        };
        wr.__bindgen_anon_1.wr_id = id | SEND_ID;
        let raw = match request {
            Request::Send { inline, invalidate } => {
                if inline {
                    wr.send_flags |= bindings::IB_SEND_INLINE as c_int;
                }
                wr.opcode =
                    invalidate.map_or(bindings::IB_WR_SEND, |_| bindings::IB_WR_SEND_WITH_INV);
                wr.ex.invalidate_rkey = invalidate.unwrap_or(0);
                Raw { common: wr }
            }
            Request::Write { address, key } => {
                wr.opcode = bindings::IB_WR_RDMA_WRITE;
                let rdma = ib_rdma_wr {
                    wr,
                    remote_addr: address,
                    rkey: key,
                };
                Raw { rdma }
            }
            Request::Register { mr, key, access } => {
                wr.opcode = bindings::IB_WR_REG_MR;
                let register = ib_reg_wr {
                    wr,
                    mr,
                    key,
                    access: access as c_int,
                };
                Raw { register }
            }
            Request::Invalidate { key } => {
                wr.opcode = bindings::IB_WR_LOCAL_INV;
                wr.ex.invalidate_rkey = key;
                Raw { common: wr }
            }
        };
        self.requests
            .push_within_capacity(raw)
            .map_err(|_| ENOSPC)?;
        self.open = 0;
        Ok(())
    }

    pub(super) fn clear(&mut self) {
        self.requests.clear();
        self.sges.clear();
        self.open = 0;
    }

    /// Posts and empties the batch, with its last request signalled. Gives how many requests the
    /// device took, which on failure is fewer than all.
    ///
    /// # Safety
    ///
    /// `qp` must be valid. The memory and regions that the requests name must belong to its domain,
    /// and must stay valid until the requests have completed.
    pub(super) unsafe fn post(&mut self, qp: NonNull<bindings::ib_qp>) -> (usize, Result) {
        let (count, first) = (self.requests.len(), self.requests.as_mut_ptr());
        if count == 0 {
            return (0, Ok(()));
        }
        if let Err(error) = Point::Verbs.check() {
            self.clear();
            return (0, Err(error));
        }
        let mut sges = self.sges.as_mut_ptr();
        for index in 0..count {
            // SAFETY: `index` is in range, and every request starts with the common part. By the
            // invariants, its entries are at `sges`.
            unsafe {
                let wr = first.add(index).cast::<ib_send_wr>();
                (*wr).sg_list = sges;
                sges = sges.add((*wr).num_sge as usize);
                if index.wrapping_add(1) < count {
                    (*wr).next = first.add(index).add(1).cast();
                } else {
                    (*wr).send_flags |= bindings::IB_SEND_SIGNALED as c_int;
                }
            }
        }

        let mut refused = first.cast::<ib_send_wr>().cast_const();
        // SAFETY: The chain is complete, and the caller guarantees the rest.
        let result =
            to_result(unsafe { verbs::ib_post_send(qp.as_ptr(), first.cast(), &mut refused) });
        let taken = (0..count)
            .position(|index| {
                result.is_err() && core::ptr::eq(first.wrapping_add(index).cast(), refused)
            })
            .unwrap_or(count);
        self.clear();
        (taken, result)
    }
}
