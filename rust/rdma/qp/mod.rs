// SPDX-License-Identifier: GPL-2.0

//! Queue pairs of reliable connections.

mod batch;
mod cqs;
mod mr_cache;
mod raw;
mod rq;
mod rw;
mod send_ring;
mod sq;

pub(crate) use mr_cache::MrCache;
pub(crate) use raw::CreateError;
pub(super) use raw::RawQp;
pub(crate) use rq::{Messages, RecvQueue};
pub(crate) use rw::{RemoteRange, RwCtx};
pub(crate) use sq::{SendFlags, SendQueue};

use super::{
    buffer::PIECE,
    cm::{Handshake, Id},
    core_name,
    cq::Entry,
    verbs, CompletionQueue, Pd, QueueError,
};
use crate::support::{
    atomic::{Atomic, Relaxed},
    bindings,
    prelude::*,
    task::Wake,
    thread,
};
use core::num::NonZeroU32;
use cqs::Cqs;
use kernel::{error::to_result, sync::Arc};

/// Set in the id of a receive, whose low 16 bits are its buffer's number. The other bits of
/// that id count up, as does a send's id.
const RECEIVE_ID: u64 = 1 << 63;
/// Set in the id of a send, because bnxt_re reserves one id below 2^32 and does not report the
/// completion of a request that has that id.
const SEND_ID: u64 = 1 << 62;

/// What to make a queue pair with.
///
/// # Examples
///
/// ```
/// fn shallower(config: QpConfig<'_>) -> QpConfig<'_> {
///     QpConfig { send_slots: config.send_slots / 2, ..config }
/// }
/// ```
pub(crate) struct QpConfig<'a> {
    /// The size of the send queue, of which one slot is kept for draining.
    pub(crate) send_slots: u32,
    /// Scatter/gather entries in a WRITE.
    pub(crate) sges: u32,
    /// Bytes that a send should be able to carry inline.
    pub(crate) inline: u32,
    /// Receive buffers, all of which are posted at once.
    pub(crate) receives: u16,
    /// The size of a receive buffer, which is 8 KiB at most. A message takes a scatter/gather entry
    /// for each 4 KiB.
    pub(crate) message_size: NonZeroU32,
    /// The bytes of buffer space that all sends larger than `small_size` share.
    pub(crate) send_bytes: usize,
    /// The size of the small send buffers, of which there is one for each slot.
    pub(crate) small_size: NonZeroU32,
    /// The completion vector, modulo the device's number of them.
    pub(crate) vector: u32,
    /// What to wake when there are completions.
    pub(crate) waker: &'a Arc<dyn Wake>,
}

/// Something that a queue pair has finished.
///
/// # Examples
///
/// ```
/// fn reap(qp: &mut QueuePair<()>) -> Result {
///     while let Some(completion) = qp.next() {
///         match completion {
///             Completion::Received(buffer) => qp.repost(buffer)?,
///             Completion::Failed { .. } => return Err(EIO),
///             Completion::Sent(()) | Completion::Stray => {}
///         }
///     }
///     Ok(())
/// }
/// ```
pub(crate) enum Completion<T> {
    /// The request that was posted with this tag succeeded.
    Sent(T),
    /// A message has arrived in this buffer.
    Received(u16),
    /// A request failed, and with it the connection.
    Failed {
        receive: bool,
        /// The request failed only because the connection had already failed.
        flushed: bool,
        /// The other end had no part in the failure.
        local: bool,
        status: &'static str,
    },
    /// The device reported a request that was not outstanding.
    Stray,
}

/// The remaining objects of a queue pair, which the device takes long to destroy. Dropping this
/// value sleeps, and may flush the provider's work items.
///
/// # Examples
///
/// ```
/// fn disconnect_last(qp: DrainedQp) -> cm::Id {
///     let mut id = qp.into_id();
///     id.disconnect();
///     id
/// }
/// ```
pub(crate) struct DrainedQp(RawQp);

impl DrainedQp {
    /// Destroys all but the CM id.
    pub(crate) fn into_id(self) -> Id {
        self.0.into_id()
    }
}

/// A queue pair with its CM id, its completion queues and its buffers.
///
/// `T` tags a request. Requests gather in a batch, which goes to the device when it is full and on
/// [`QueuePair::post`]. An [`RwCtx`] makes the requests that use memory other than the queue pair's
/// own buffers.
///
/// Dropping a queue pair sleeps, and leaks what was posted. To avoid the leak, call
/// [`QueuePair::stop`], poll for a while until [`QueuePair::is_drained`], and call
/// [`QueuePair::quiesce`]. Then [retire](RwCtx::retire) its transfers,
/// [empty](MrCache::end_invalidations) its cache, and end with [`QueuePair::dismantle`].
///
/// # Examples
///
/// ```
/// fn send_zeros(qp: &mut QueuePair<u32>, tag: u32) -> Result {
///     qp.send(16, tag, SendFlags::default(), |bytes| {
///         bytes.fill(0);
///         Ok(())
///     })?;
///     qp.post()
/// }
/// ```
pub(crate) struct QueuePair<T> {
    // Dropped in this order.
    raw: RawQp,
    sq: SendQueue<T>,
    rq: RecvQueue,
    pd: Arc<Pd>,
    /// A number that no other queue pair has had.
    serial: u64,
    /// Why nothing more is posted.
    halted: Option<Error>,
    /// The queue pair is in the error state, and its flush will account for every request. This is
    /// not set after a refused post, since a provider may run requests that it said it refused.
    stopped: bool,
    /// The device uses nothing that was posted, and never will.
    quiet: bool,
}

impl<T> QueuePair<T> {
    /// Makes a queue pair for `id`, which must have a route, or gives the id back.
    pub(crate) fn new(id: Id, pd: &Arc<Pd>, config: &QpConfig<'_>) -> Result<Self, CreateError> {
        static SERIALS: Atomic<u64> = Atomic::new(0);

        let pieces = config.message_size.get().div_ceil(PIECE as u32);
        let asked = bindings::ib_qp_cap {
            max_send_wr: config.send_slots,
            max_recv_wr: config.receives.into(),
            max_send_sge: config.sges.max(pieces),
            max_recv_sge: pieces,
            max_inline_data: config.inline,
            ..Default::default()
        };
        let (raw, granted) = RawQp::new(id, pd, asked, Some((config.vector, config.waker)))?;
        let queues = || {
            Ok((
                SendQueue::new(pd, config, &granted)?,
                RecvQueue::new(pd, config)?,
            ))
        };
        match queues() {
            Ok((sq, rq)) => Ok(Self {
                raw,
                sq,
                rq,
                serial: SERIALS.fetch_add(1, Relaxed),
                pd: pd.clone(),
                halted: None,
                stopped: false,
                quiet: false,
            }),
            Err(error) => Err(CreateError {
                error,
                by_device: false,
                id: raw.into_id(),
            }),
        }
    }

    pub(crate) fn sq(&self) -> &SendQueue<T> {
        &self.sq
    }

    pub(crate) fn rq(&self) -> &RecvQueue {
        &self.rq
    }

    /// The completion queue of the receives.
    pub(crate) fn recv_cq(&self) -> &CompletionQueue {
        &self.raw.cqs.receives
    }

    /// The failure that the device has reported apart from completions, if any. Such a report wakes
    /// the waker.
    pub(crate) fn error(&self) -> Option<QueueError> {
        self.recv_cq().error().or(self.raw.cqs.sends().error())
    }

    /// Whether `error` would return a failure.
    pub(crate) fn has_error(&self) -> bool {
        self.recv_cq().has_error() || self.raw.cqs.sends().has_error()
    }

    /// See [`Id::has_lost_gid`].
    pub(crate) fn has_lost_gid(&self) -> bool {
        self.raw.id.has_lost_gid()
    }

    /// Turns down the request that the id came with.
    pub(crate) fn reject(&mut self, data: &[u8]) -> Result {
        self.raw.id.reject(data)
    }

    /// Tells the connection manager that data has arrived, in case the last packet of the handshake
    /// was lost.
    pub(crate) fn notify_established(&mut self) {
        self.raw.id.notify_established();
    }

    /// Posts the receives and sends a connection request. This takes the lock of the id's handler.
    pub(crate) fn connect(&mut self, handshake: &Handshake<'_>) -> Result {
        self.post()?;
        self.raw.id.connect(handshake)
    }

    /// Posts the receives and grants the id's request. This takes the lock of the id's handler.
    pub(crate) fn accept(&mut self, handshake: &Handshake<'_>) -> Result {
        self.post()?;
        self.raw.id.accept(handshake)
    }

    /// Posts a receive buffer again, before any send that follows.
    pub(crate) fn repost(&mut self, buffer: u16) -> Result {
        self.rq.requeue(buffer)
    }

    /// Gives the device the batch. After a failure, which is final, nothing more is posted.
    pub(crate) fn post(&mut self) -> Result {
        if let Some(error) = self.halted {
            return Err(error);
        }
        let qp = self.raw.qp()?;
        // SAFETY: Both queues were made for this queue pair, which has not halted.
        let result = unsafe { self.rq.post(qp).and_then(|()| self.sq.post(qp)) };
        self.halted = result.err();
        result
    }

    /// Polls for a batch of completions for [`QueuePair::next`], unless the last batch has some
    /// left. If there are no completions, the next receive will wake the waker.
    pub(crate) fn poll(&mut self) -> bool {
        let sending = !self.sq.is_idle() || self.has_halted();
        self.raw.qp().is_ok() && self.raw.cqs.poll(sending)
    }

    /// Notes that time has passed since the last poll, so that the next poll must ask the device.
    pub(crate) fn expect_more(&mut self) {
        self.raw.cqs.receives.expect_more();
    }

    /// Makes the next send completion wake the waker too. Returns true if a send has completed
    /// already, since that completion may not wake the waker.
    pub(crate) fn arm_sends(&mut self) -> bool {
        self.raw.qp().is_ok() && !self.sq.is_idle() && self.raw.cqs.sends_mut().arm()
    }

    /// Like `arm_sends`, for the next receive, even if the current batch has completions left.
    pub(crate) fn arm_receives(&mut self) -> bool {
        self.raw.qp().is_ok() && self.raw.cqs.receives.arm()
    }

    /// Whether the current batch has completions left.
    pub(crate) fn has_completions(&self) -> bool {
        let (sends, receives) = (self.raw.cqs.sends(), self.recv_cq());
        self.sq.has_unretired() || sends.pending() > 0 || receives.pending() > 0
    }

    /// Takes the next completion of the batch. Sends come first, whatever the order on the wire.
    #[inline(always)]
    pub(crate) fn next(&mut self) -> Option<Completion<T>> {
        self.next_from(Cqs::take)
    }

    /// Takes the next send completion, and polls the device for one if need be.
    pub(crate) fn collect_send(&mut self) -> Option<Completion<T>> {
        self.raw.qp().ok()?;
        self.next_from(Cqs::collect_send)
    }

    #[inline(always)]
    fn next_from(&mut self, take: impl Fn(&mut Cqs) -> Option<Entry>) -> Option<Completion<T>> {
        loop {
            match self.sq.retire() {
                Ok(Some(tag)) => return Some(Completion::Sent(tag)),
                Ok(None) => {}
                // The next `post` returns this error.
                Err(error) => self.halted = self.halted.or(Some(error)),
            }
            let entry = take(&mut self.raw.cqs)?;
            let (receive, ok) = (
                entry.id & RECEIVE_ID != 0,
                entry.status == bindings::IB_WC_SUCCESS,
            );
            let buffer = entry.id as u16;
            let known = if receive {
                self.rq
                    .complete(entry.id, ok.then_some((entry.len, entry.invalidated)))
            } else {
                self.sq.complete(entry.id ^ SEND_ID, ok)
            };
            if !ok {
                self.raw.cqs.receives.expect_flush();
            }
            let flushed = entry.status == bindings::IB_WC_WR_FLUSH_ERR;
            // After a fatal error mlx5 flushes in software, and repeats the ids of old requests.
            return Some(match (known || flushed, ok, receive) {
                (false, ..) => Completion::Stray,
                (true, true, false) => continue,
                (true, true, true) => Completion::Received(buffer),
                (true, false, _) => Completion::Failed {
                    receive,
                    flushed,
                    local: matches!(
                        entry.status,
                        bindings::IB_WC_LOC_QP_OP_ERR
                            | bindings::IB_WC_LOC_PROT_ERR
                            | bindings::IB_WC_MW_BIND_ERR
                            | bindings::IB_WC_FATAL_ERR
                    ),
                    // SAFETY: The core has a static name for any status.
                    status: unsafe { core_name(bindings::ib_wc_status_msg(entry.status)) },
                },
            });
        }
    }

    /// Makes the device flush every posted request. With `disconnect`, the peer is told.
    pub(crate) fn stop(&mut self, disconnect: bool) {
        let refused = self.halted.is_some();
        self.halted.get_or_insert(EPIPE);
        // If a graceful close interrupts one of siw's requests, those behind it are never flushed.
        if self.pd.is_iwarp() && !self.sq.is_idle() {
            let _ = self.enter_error_state();
        }
        if disconnect {
            self.raw.id.disconnect();
        }

        // Disconnecting is not enough: it leaves the queue pair alone if the id was never
        // connected, and on iWARP it closes gracefully.
        let failed = self.enter_error_state();
        self.raw.cqs.receives.expect_flush();
        self.stopped |= failed.is_ok() && !refused;
        if let Ok(qp) = failed.and_then(|()| self.raw.qp()) {
            // SAFETY: The send queue was made for this queue pair, which has halted.
            unsafe { self.sq.post_drain_marker(qp) };
        }
    }

    fn enter_error_state(&mut self) -> Result {
        let qp = self.raw.qp()?.as_ptr();
        let mut attr = bindings::ib_qp_attr {
            qp_state: bindings::IB_QPS_ERR,
            ..Default::default()
        };
        // SAFETY: The queue pair is valid.
        to_result(unsafe { verbs::ib_modify_qp(qp, &mut attr, bindings::IB_QP_STATE as c_int) })
    }

    /// Ends the device's use of all that was posted, and says whether that worked. Unless the queue
    /// pair has drained, it is destroyed, which sleeps.
    pub(crate) fn quiesce(&mut self) -> bool {
        self.halted.get_or_insert(EPIPE);
        self.quiet |= self.stopped && self.is_drained();
        // Destroying may flush the provider's workqueue, which the caller's workqueue may not be
        // allowed to do, so another thread destroys the queue pair.
        self.quiet = self.quiet || thread::run(|| self.raw.destroy_qp()) == Ok(true);
        if self.quiet {
            self.sq.take_back();
            self.rq.take_back();
        }
        self.quiet
    }

    /// Whether a post has failed or the queue pair was stopped.
    pub(crate) fn has_halted(&self) -> bool {
        self.halted.is_some()
    }

    /// Whether the device has given back everything that was posted.
    pub(crate) fn is_drained(&self) -> bool {
        self.sq.is_idle() && self.rq.is_idle()
    }

    /// Ends the use of the queue pair, as [`QueuePair::quiesce`] does. Gives the messages that were
    /// received and not posted again, and what is still to be destroyed.
    pub(crate) fn dismantle(mut self) -> (Messages, DrainedQp) {
        self.quiesce();
        (self.rq.into_messages(), DrainedQp(self.raw))
    }
}
