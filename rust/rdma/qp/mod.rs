// SPDX-License-Identifier: GPL-2.0

//! Queue pairs of reliable connections.

mod batch;
mod dirty;
#[cfg(test_hooks)]
mod forgery;
mod loan;
mod receive;
mod send;

pub(crate) use dirty::StaleKeys;
pub(crate) use loan::{Fate, RemoteRange, Returned};
pub(crate) use receive::Messages;

use super::{
    cm::{Handshake, Id},
    core_name,
    cq::CompletionQueue,
    Domain,
};
use crate::support::{bindings, fault::Point, prelude::*, task::Task};
use core::ptr::NonNull;
use dirty::Dirty;
use kernel::{error::to_result, sync::Arc};
use loan::Loans;
use receive::Receives;
use send::Sends;

/// Set in the id of a receive, whose low 16 bits are its buffer's number. The other bits of
/// that id count up, as does a send's id.
const RECEIVE_ID: u64 = 1 << 63;

/// What to make a queue pair with.
pub(crate) struct QpConfig<'a> {
    /// The size of the send queue, of which one slot is kept for draining.
    pub(crate) send_slots: u32,
    /// Scatter/gather entries in a WRITE.
    pub(crate) sges: u32,
    /// Bytes that a send should be able to carry inline.
    pub(crate) inline: u32,
    /// Receive buffers, all of which are posted at once.
    pub(crate) receives: u16,
    /// The size of a receive buffer, and of a large send buffer.
    pub(crate) message_size: usize,
    /// The number of large send buffers.
    pub(crate) large_buffers: u16,
    /// The size of the small send buffers, of which there is one for each slot.
    pub(crate) small_size: usize,
    /// The places for mappings that are lent to the queue pair.
    pub(crate) loans: u16,
    /// The places for dirty regions.
    pub(crate) dirty: usize,
    /// The completion vector, modulo the device's number of them.
    pub(crate) vector: u32,
    /// What to wake when there are completions.
    pub(crate) task: &'a Task,
}

/// Why there is no queue pair.
pub(crate) struct NotMade {
    pub(crate) error: Error,
    /// It was the device that refused, and not the host that ran short.
    pub(crate) by_device: bool,
    pub(crate) id: Id,
}

/// Something that a queue pair has finished.
pub(crate) enum Completion<T> {
    /// The request that was posted with this tag succeeded.
    Sent(T),
    /// A message has arrived in this buffer.
    Received(u16),
    /// A request failed, and with it the connection.
    Failed {
        receive: bool,
        /// It failed only because the connection already had.
        flushed: bool,
        status: &'static str,
    },
    /// The device reported a request that was not outstanding.
    Stray,
}

/// A queue pair's objects in the device and the connection manager. Dropping them sleeps, and may
/// flush work of the provider's.
///
/// # Invariants
///
/// `raw` is the queue pair of `id`, which this value owns, and completes on `cq`.
pub(crate) struct Hardware {
    raw: NonNull<bindings::ib_qp>,
    // Dropped in this order, after the queue pair.
    cq: CompletionQueue,
    id: Id,
}

// SAFETY: Any thread may use and destroy a queue pair.
unsafe impl Send for Hardware {}

impl Hardware {
    /// Gives `id` a queue pair, which the caller must destroy before the completion queue. Also
    /// gives the capacities that may be used.
    fn create(
        id: &Id,
        domain: &Arc<Domain>,
        config: &QpConfig<'_>,
    ) -> Result<(
        NonNull<bindings::ib_qp>,
        CompletionQueue,
        bindings::ib_qp_cap,
    )> {
        let asked = bindings::ib_qp_cap {
            max_send_wr: config.send_slots,
            max_recv_wr: config.receives.into(),
            max_send_sge: config.sges,
            max_recv_sge: 1,
            max_inline_data: config.inline,
            ..Default::default()
        };
        let entries = asked
            .max_send_wr
            .checked_add(asked.max_recv_wr)
            .ok_or(EINVAL)?;
        #[cfg(test_hooks)]
        let asked = bindings::ib_qp_cap {
            max_inline_data: super::check::admit(&asked, entries)?,
            ..asked
        };

        let cq = CompletionQueue::new(domain, entries, config.vector, config.task)?;
        let mut attr = bindings::ib_qp_init_attr {
            cap: asked,
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            ..cq.qp_attr()
        };
        Point::Verbs.check()?;
        // SAFETY: The id, the domain and the completion queue are valid. The id has no queue pair,
        // because one would own it, and the call checks that it is on the domain's device.
        let raw = unsafe {
            to_result(bindings::rdma_create_qp(
                id.as_raw(),
                domain.as_raw(),
                &mut attr,
            ))?;
            (*id.as_raw()).qp
        };
        let granted = bindings::ib_qp_cap {
            // A flush completes every slot, so the completion queue bounds what is usable.
            max_send_wr: attr
                .cap
                .max_send_wr
                .min(cq.capacity().saturating_sub(asked.max_recv_wr)),
            max_send_sge: attr.cap.max_send_sge.min(asked.max_send_sge),
            max_inline_data: attr.cap.max_inline_data.min(asked.max_inline_data),
            ..asked
        };
        Ok((NonNull::new(raw).ok_or(EINVAL)?, cq, granted))
    }
}

impl Drop for Hardware {
    fn drop(&mut self) {
        #[cfg(test_hooks)]
        if let Some(kind) = Point::DestroyEvent.strikes() {
            self.id.forge_slowly(kind);
        }
        // SAFETY: The id is valid and has a queue pair, which is ours.
        unsafe { bindings::rdma_destroy_qp(self.id.as_raw()) };
    }
}

/// A queue pair with its CM id, its completion queue and its buffers.
///
/// `P` owns the pages of a lent mapping, and `T` tags a request. Requests gather in a batch, which
/// goes to the device when it is full and on [`QueuePair::flush`].
///
/// Dropping it sleeps. Whatever the device has not given back by then is leaked: call
/// [`QueuePair::stop`] and poll until [`QueuePair::is_drained`].
pub(crate) struct QueuePair<P, T> {
    // Dropped in this order.
    hardware: Hardware,
    sends: Sends<T>,
    receives: Receives,
    loans: Loans<P>,
    dirty: Dirty,
    domain: Arc<Domain>,
    /// Why nothing more is posted.
    halted: Option<Error>,
    /// It is in the error state. Until then, a provider may run requests that it said it refused.
    stopped: bool,
    #[cfg(test_hooks)]
    echo: forgery::Echo,
}

impl<P, T> QueuePair<P, T> {
    /// Makes a queue pair for `id`, which must have a route, or gives the id back.
    pub(crate) fn new(
        id: Id,
        domain: &Arc<Domain>,
        config: &QpConfig<'_>,
    ) -> Result<Self, NotMade> {
        let (raw, cq, granted) = match Hardware::create(&id, domain, config) {
            Ok(created) => created,
            Err(error) => {
                return Err(NotMade {
                    error,
                    by_device: true,
                    id,
                })
            }
        };
        let queues = || {
            Ok((
                Sends::new(domain, config, &granted)?,
                Receives::new(domain, config)?,
                Loans::new(config.loans)?,
                Dirty::new(config.dirty, granted.max_send_wr as usize)?,
            ))
        };
        match queues() {
            // INVARIANT: `create` made the queue pair on this id and completion queue.
            Ok((sends, receives, loans, dirty)) => Ok(Self {
                hardware: Hardware { raw, cq, id },
                sends,
                receives,
                loans,
                dirty,
                domain: domain.clone(),
                halted: None,
                stopped: false,
                #[cfg(test_hooks)]
                echo: None,
            }),
            Err(error) => {
                // SAFETY: The id has a queue pair, on which nothing has been posted.
                unsafe { bindings::rdma_destroy_qp(id.as_raw()) };
                Err(NotMade {
                    error,
                    by_device: false,
                    id,
                })
            }
        }
    }

    /// Turns down the request that the id came with.
    pub(crate) fn reject(&mut self, data: &[u8]) -> Result {
        self.hardware.id.reject(data)
    }

    /// Whether the device has reported refusing a WRITE of the other end's. Not every one does.
    pub(crate) fn has_denied_access(&self) -> bool {
        self.hardware.cq.has_denied_access()
    }

    /// Tells the connection manager that data has arrived, in case its last packet did not.
    pub(crate) fn notify_established(&mut self) {
        self.hardware.id.notify_established();
    }

    /// Posts the receives and sends a connection request. This takes the lock of the id's handler.
    pub(crate) fn connect(&mut self, handshake: &Handshake<'_>) -> Result {
        self.flush()?;
        self.hardware.id.connect(handshake)
    }

    /// Posts the receives and grants the id's request. This takes the lock of the id's handler.
    pub(crate) fn accept(&mut self, handshake: &Handshake<'_>) -> Result {
        self.flush()?;
        self.hardware.id.accept(handshake)
    }

    /// The message in a buffer, from [`Completion::Received`] until it is posted again.
    pub(crate) fn received(&self, buffer: u16) -> Option<&[u8]> {
        self.receives.get(buffer)
    }

    /// Posts a receive buffer again, before any send that follows.
    pub(crate) fn repost(&mut self, buffer: u16) {
        self.receives.requeue(buffer);
    }

    /// Gives the device the batch. After a failure, which is final, nothing more is posted.
    pub(crate) fn flush(&mut self) -> Result {
        if let Some(error) = self.halted {
            return Err(error);
        }
        #[cfg(test_hooks)]
        if let Some(checker) = self.domain.checker() {
            let unregistered = |sge: &&bindings::ib_sge| sge.lkey == self.domain.dma_key();
            self.sends
                .batch
                .sources()
                .filter(unregistered)
                .for_each(|sge| checker.check_source(sge));
        }
        let qp = self.hardware.raw;
        // SAFETY: Both queues were made for this queue pair, which has not halted.
        let result = unsafe { self.receives.post(qp).and_then(|()| self.sends.post(qp)) };
        self.halted = result.err();
        result
    }

    /// Gets a batch of completions for [`QueuePair::next`], unless one is left. If there is none,
    /// the task will be woken by the next.
    pub(crate) fn poll(&mut self) -> bool {
        self.hardware.cq.refill()
    }

    /// Whether the batch from [`QueuePair::poll`] shows that the connection has worked.
    pub(crate) fn has_traffic(&self) -> bool {
        let mut batch = self.hardware.cq.peek();
        batch.any(|entry| entry.status == bindings::IB_WC_SUCCESS)
    }

    /// Takes the next completion of the batch.
    pub(crate) fn next(&mut self) -> Option<Completion<T>> {
        loop {
            if let Some(tag) = self.sends.retire() {
                return Some(Completion::Sent(tag));
            }
            #[cfg(test_hooks)]
            let entry = self.forged_or_next()?;
            #[cfg(not(test_hooks))]
            let entry = self.hardware.cq.take()?;
            let (receive, ok) = (
                entry.id & RECEIVE_ID != 0,
                entry.status == bindings::IB_WC_SUCCESS,
            );
            let buffer = entry.id as u16;
            let known = if receive {
                self.receives.complete(entry.id, ok.then_some(entry.len))
            } else {
                self.sends.complete(entry.id, ok)
            };
            return Some(match (known, ok, receive) {
                (false, ..) => Completion::Stray,
                (true, true, false) => continue,
                (true, true, true) => Completion::Received(buffer),
                (true, false, _) => Completion::Failed {
                    receive,
                    flushed: entry.status == bindings::IB_WC_WR_FLUSH_ERR,
                    // SAFETY: The core has a static name for any status.
                    status: unsafe { core_name(bindings::ib_wc_status_msg(entry.status)) },
                },
            });
        }
    }

    /// Has the device give back everything that is posted. Without `disconnect`, the peer is told
    /// only when the id is destroyed.
    pub(crate) fn stop(&mut self, disconnect: bool) {
        self.halted.get_or_insert(EPIPE);
        // If a graceful close interrupts one of siw's requests, those behind it are never flushed.
        if self.domain.is_iwarp() && !self.sends.is_idle() {
            self.enter_error_state();
        }
        if disconnect {
            self.hardware.id.disconnect();
        }
        #[cfg(test_hooks)]
        if let Some(kind) = Point::DrainEvent.strikes() {
            self.hardware.id.forge(kind);
        }

        // An id that was never connected leaves its queue pair alone, and iWARP closes gracefully.
        self.enter_error_state();
        self.stopped = true;
        // SAFETY: The queue was made for this queue pair, which has halted.
        unsafe { self.sends.post_drain_marker(self.hardware.raw) };
    }

    fn enter_error_state(&mut self) {
        let qp = self.hardware.raw;
        let mut attr = bindings::ib_qp_attr {
            qp_state: bindings::IB_QPS_ERR,
            ..Default::default()
        };
        // SAFETY: The queue pair is valid. If this fails, the drain never ends and nothing is freed.
        unsafe { bindings::ib_modify_qp(qp.as_ptr(), &mut attr, bindings::IB_QP_STATE as c_int) };
    }

    pub(crate) fn completion_vector(&self) -> u32 {
        self.hardware.cq.vector()
    }

    /// Whether a post has failed or the queue pair was stopped.
    pub(crate) fn has_halted(&self) -> bool {
        self.halted.is_some()
    }

    /// Whether the device has no send request, and will get none.
    fn is_finished(&self) -> bool {
        self.stopped && self.sends.is_idle()
    }

    /// Whether the device has given back everything that was posted.
    pub(crate) fn is_drained(&self) -> bool {
        self.sends.is_idle() && self.receives.is_idle()
    }

    /// Ends the use of the queue pair. Gives the messages that were received and not posted again,
    /// and what is still to be destroyed.
    pub(crate) fn dismantle(self) -> (Messages, Hardware) {
        (self.receives.into_messages(), self.hardware)
    }
}
