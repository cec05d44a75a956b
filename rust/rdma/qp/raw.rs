// SPDX-License-Identifier: GPL-2.0

//! A queue pair's objects in the device and the connection manager.

use super::super::{cm::Id, Pd};
use super::cqs::Cqs;
use crate::rdma::verbs;
use crate::support::{bindings, errno::EXDEV, fault::Point, memory::gfp, prelude::*, task::Wake};
use core::ptr::NonNull;
use kernel::{error::to_result, sync::Arc};

/// Why a queue pair could not be created.
///
/// # Examples
///
/// ```
/// fn may_try_smaller(failure: CreateError) -> Option<cm::Id> {
///     (failure.by_device && failure.error == ENOMEM).then_some(failure.id)
/// }
/// ```
pub(crate) struct CreateError {
    pub(crate) error: Error,
    /// Creating the queues failed. Otherwise an allocation before that did.
    pub(crate) by_device: bool,
    pub(crate) id: Id,
}

/// # Invariants
///
/// `raw` is the queue pair of `id`, and its sends complete on `cq`. All three are valid, and this
/// value owns `raw`. With `remote`, `pd` counts the queue pair among those that other nodes can
/// reach.
struct OwnedQp {
    raw: NonNull<bindings::ib_qp>,
    id: *mut bindings::rdma_cm_id,
    cq: *mut bindings::ib_cq,
    remote: bool,
    pd: Arc<Pd>,
}

impl Drop for OwnedQp {
    fn drop(&mut self) {
        // SAFETY: The id is valid and has a queue pair, which is ours. The completion queue is valid.
        let kept = unsafe {
            verbs::rdma_destroy_qp(self.id);
            bindings::helper_ib_cq_is_used(self.cq)
        };
        if kept {
            self.pd.note_leak();
        } else if self.remote {
            self.pd.remove_remote_qp();
        }
    }
}

/// A queue pair with its completion queues and its CM id. Dropping this value sleeps, and may flush
/// the provider's work items.
pub(in super::super) struct RawQp {
    // Dropped in this order.
    qp: Option<OwnedQp>,
    pub(in super::super) cqs: KBox<Cqs>,
    pub(in super::super) id: Id,
}

// SAFETY: Any thread may use and destroy a queue pair.
unsafe impl Send for RawQp {}

impl RawQp {
    /// Creates a queue pair for `id`, and also returns the capacities that may be used.
    ///
    /// `remote` has the completion vector and what to wake. Without `remote`, the queue pair must
    /// be connected only within this node.
    pub(in super::super) fn new(
        id: Id,
        pd: &Arc<Pd>,
        asked: bindings::ib_qp_cap,
        remote: Option<(u32, &Arc<dyn Wake>)>,
    ) -> Result<(Self, bindings::ib_qp_cap), CreateError> {
        match Self::create(&id, pd, asked, remote) {
            Ok((qp, cqs, granted)) => {
                let qp = Some(qp);
                Ok((Self { qp, cqs, id }, granted))
            }
            Err(error) => Err(CreateError {
                error,
                by_device: true,
                id,
            }),
        }
    }

    fn create(
        id: &Id,
        pd: &Arc<Pd>,
        asked: bindings::ib_qp_cap,
        remote: Option<(u32, &Arc<dyn Wake>)>,
    ) -> Result<(OwnedQp, KBox<Cqs>, bindings::ib_qp_cap)> {
        // For the wrong device the connection manager would return `EINVAL`, which is also how a
        // device refuses a queue size.
        if !id.is_on(pd.port().device()) || Point::OtherDevice.strikes().is_some() {
            return Err(EXDEV.into());
        }
        let (vector, waker) = remote.unzip();
        let vector = vector.unwrap_or(0);
        let cqs = KBox::new(Cqs::new(pd, &asked, vector, waker)?, gfp()?)?;
        let mut attr = bindings::ib_qp_init_attr {
            cap: asked,
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            ..cqs.receives.qp_attr(cqs.sends())
        };
        Point::Verbs.check()?;
        if remote.is_some() {
            pd.add_remote_qp()?;
        }
        // SAFETY: The id, the domain and the completion queues are valid. The id has no queue pair,
        // because the `RawQp` of such a queue pair would own the id.
        let raw = unsafe {
            to_result(verbs::rdma_create_qp(id.as_raw(), pd.as_raw(), &mut attr))
                .and_then(|()| NonNull::new((*id.as_raw()).qp).ok_or(EINVAL))
        };
        if raw.is_err() && remote.is_some() {
            pd.remove_remote_qp();
        }
        // INVARIANT: `RawQp` drops the id and the completion queue after the queue pair.
        let qp = OwnedQp {
            raw: raw?,
            id: id.as_raw(),
            cq: attr.send_cq,
            remote: remote.is_some(),
            pd: pd.clone(),
        };
        let granted = bindings::ib_qp_cap {
            // A flush completes every slot, so the completion queue bounds what is usable.
            max_send_wr: attr
                .cap
                .max_send_wr
                .min(cqs.send_capacity(asked.max_recv_wr)),
            max_send_sge: attr.cap.max_send_sge.min(asked.max_send_sge),
            max_inline_data: attr.cap.max_inline_data.min(asked.max_inline_data),
            ..asked
        };
        Ok((qp, cqs, granted))
    }

    /// The queue pair, until it is destroyed.
    pub(in super::super) fn qp(&self) -> Result<NonNull<bindings::ib_qp>> {
        self.qp.as_ref().map(|qp| qp.raw).ok_or(EPIPE)
    }

    /// Destroys the queue pair, and says whether the device has let go of it and its requests.
    pub(in super::super) fn destroy_qp(&mut self) -> bool {
        self.qp = None;
        !self.cqs.sends().is_used()
    }

    pub(super) fn into_id(mut self) -> Id {
        self.qp = None;
        self.id
    }
}
