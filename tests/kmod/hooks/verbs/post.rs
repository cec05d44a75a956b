// SPDX-License-Identifier: GPL-2.0

//! Send requests that are changed or refused on their way to the device.

use super::{cq, param, real, state, wire};
use crate::support::{
    atomic::{Atomic, Relaxed},
    bindings::{self, ib_qp, ib_rdma_wr, ib_reg_wr, ib_send_wr, ib_sge},
    fault::Point,
    prelude::*,
};

const INLINE: c_int = bindings::IB_SEND_INLINE as c_int;

/// With `test_stale_key`, sends a WRITE to where the last one before that went.
fn redirect(write: &mut ib_rdma_wr) {
    static KEY: Atomic<u32> = Atomic::new(0);
    static ADDRESS: Atomic<u64> = Atomic::new(0);

    if param!(stale_key) == 0 {
        KEY.store(write.rkey, Relaxed);
        ADDRESS.store(write.remote_addr, Relaxed);
    } else {
        (write.rkey, write.remote_addr) = (KEY.load(Relaxed), ADDRESS.load(Relaxed));
    }
}

/// # Safety
///
/// `wr` must be a complete request for `qp` that may be changed, as must its entries.
unsafe fn inspect(qp: *mut ib_qp, wr: *mut ib_send_wr) {
    // SAFETY: The caller guarantees the request, whose opcode tells its type. A region that is being
    // registered may have any address with the same offset in its page. Messages are rewritten only
    // on a software provider, where a DMA address is a pointer.
    unsafe {
        let sges: &mut [ib_sge] =
            core::slice::from_raw_parts_mut((*wr).sg_list, (*wr).num_sge as usize);
        match ((*wr).opcode, sges) {
            (bindings::IB_WR_RDMA_WRITE, [_, ..]) => redirect(&mut *wr.cast()),
            (bindings::IB_WR_REG_MR, _) => {
                let ib_reg_wr { mr, access, .. } = *wr.cast();
                if access & bindings::IB_ACCESS_REMOTE_WRITE as c_int != 0 {
                    (*mr).iova = wire::sink_address((*mr).iova);
                }
            }
            (bindings::IB_WR_SEND | bindings::IB_WR_SEND_WITH_INV, sges @ [_, ..])
                if wire::is_on() && is_plain(qp) =>
            {
                let parts = (sges.iter()).map(|sge| {
                    core::slice::from_raw_parts(sge.addr as *const u8, sge.length as usize)
                });
                if let Some(copy) = state().buffers.lock().rewritten(parts) {
                    let sge = &mut *sges.as_mut_ptr();
                    (sge.addr, sge.length) = (copy.as_ptr() as u64, copy.len() as u32);
                    (*wr).num_sge = 1;
                    (*wr).send_flags &= !INLINE;
                }
            }
            _ => {}
        }
    }
}

/// Whether a DMA address is the CPU's own.
///
/// # Safety
///
/// `qp` must be valid.
unsafe fn is_plain(qp: *mut ib_qp) -> bool {
    // SAFETY: The caller guarantees it.
    unsafe { real::ib_dma_device((*qp).device) }.is_null()
}

/// Unlike the real one, this may change the chain. The driver builds each afresh.
pub(crate) unsafe fn ib_post_send(
    qp: *mut ib_qp,
    first: *mut ib_send_wr,
    refused: *mut *const ib_send_wr,
) -> c_int {
    // SAFETY: The arguments are the caller's, and every link of the chain is a complete request.
    unsafe {
        let chain =
            || core::iter::successors(Some(first), |&wr| Some((*wr).next).filter(|n| !n.is_null()));
        chain().for_each(|wr| inspect(qp, wr));
        let taken = Point::PostSend.strikes_below(chain().count());
        let Some(cut) = taken.and_then(|taken| chain().nth(taken as usize)) else {
            return real::ib_post_send(qp, first, refused);
        };
        if let Some(last) = chain().find(|&wr| (*wr).next == cut) {
            (*last).next = core::ptr::null_mut();
            let status = real::ib_post_send(qp, first, refused);
            if status != 0 {
                return status;
            }
        }
        *refused = cut;
        cq::note_refused((*qp).send_cq, (*cut).__bindgen_anon_1.wr_id);
    }
    EIO.to_errno()
}
