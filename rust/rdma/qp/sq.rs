// SPDX-License-Identifier: GPL-2.0

//! The send queue: its slots, its buffers, and which requests have completed.

use super::{
    super::{buffer::PIECE, Pd},
    batch::{Batch, Request},
    send_ring::SendRing,
    QpConfig, QueuePair,
};
use crate::support::{bindings, invariant::broken, memory::filled, prelude::*};
use core::ptr::NonNull;
use kernel::sync::Arc;

/// What a send does beside carrying its bytes.
///
/// # Examples
///
/// ```
/// fn after_writes(sink: RemoteRange) -> SendFlags {
///     SendFlags { signalled: true, invalidate: Some(sink.key) }
/// }
/// ```
#[derive(Clone, Copy, Default)]
pub(crate) struct SendFlags {
    /// The send's completion does not wait for later requests of the batch.
    pub(crate) signalled: bool,
    /// The send's arrival invalidates this key at the other end.
    pub(crate) invalidate: Option<u32>,
}

/// What a request holds until it has completed.
struct Record<T> {
    tag: Option<T>,
    /// Whether the request's message is in the `small` ring, and where the message ends in its
    /// ring.
    message: Option<(bool, u32)>,
}

/// The send queue of a queue pair.
///
/// Requests are numbered in order, and a completion covers all requests up to its own.
///
/// # Invariants
///
/// - `retired <= completed <= posted <= queued`, and `succeeded <= completed`.
/// - The device has requests `completed..posted`. `batch` holds `posted..queued`, unless the queue
///   pair has halted; they are then never posted.
/// - `records` has the records of requests `retired..queued`, at their numbers modulo its length.
///   That length is a power of two, and no less than `capacity`.
/// - `small` has room for `free_small` more messages of `small_size`.
///
/// # Examples
///
/// ```
/// fn can_send(sq: &SendQueue<()>, size: usize) -> bool {
///     sq.free_slots() > 0 && sq.has_buffers(1, size)
/// }
/// ```
pub(crate) struct SendQueue<T> {
    records: KVVec<Record<T>>,
    /// How many requests the queue can hold at once.
    capacity: usize,
    pub(super) batch: Batch,
    small: SendRing,
    large: SendRing,
    free_small: usize,
    small_size: usize,
    /// The largest message that is sent inline.
    inline: usize,
    /// The device runs a registration again when it retransmits an earlier request.
    fences: bool,
    retired: u64,
    succeeded: u64,
    completed: u64,
    posted: u64,
    queued: u64,
    /// A post was cut short, so the last request that the device has may not be signalled.
    needs_marker: bool,
    /// The device has been offered requests, and has not been seen to let go of them all.
    offered: bool,
}

impl<T> SendQueue<T> {
    pub(super) fn new(
        pd: &Arc<Pd>,
        config: &QpConfig<'_>,
        granted: &bindings::ib_qp_cap,
    ) -> Result<Self> {
        let (slots, sges) = (granted.max_send_wr, granted.max_send_sge);
        if slots < config.send_slots || sges == 0 {
            return Err(EINVAL);
        }
        let usable = |slots: u32| slots.saturating_sub(1) as usize;
        let small_size = config.small_size.get() as usize;
        Ok(Self {
            records: filled(
                usable(slots).checked_next_power_of_two().ok_or(EINVAL)?,
                || {
                    Ok(Record {
                        tag: None,
                        message: None,
                    })
                },
            )?,
            capacity: usable(slots),
            batch: Batch::new(sges as usize)?,
            small: SendRing::new(pd, usable(config.send_slots), small_size)?,
            large: SendRing::new(pd, config.send_bytes.div_ceil(PIECE), PIECE)?,
            free_small: usable(config.send_slots),
            small_size,
            inline: granted.max_inline_data as usize,
            fences: pd.capabilities().provider.replays_registrations(),
            retired: 0,
            succeeded: 0,
            completed: 0,
            posted: 0,
            queued: 0,
            needs_marker: false,
            offered: false,
        })
    }

    /// How many requests the queue can hold at once.
    pub(super) fn capacity(&self) -> usize {
        self.capacity
    }

    fn room(&self) -> usize {
        self.capacity
            .wrapping_sub(self.queued.wrapping_sub(self.retired) as usize)
    }

    /// How many more requests may be queued. The count holds even if all are sends of small
    /// messages, or if one is a registration that needs an invalidation before it.
    pub(crate) fn free_slots(&self) -> u32 {
        self.room().saturating_sub(1).min(self.free_small) as u32
    }

    /// Whether there are buffers for sending `count` messages of `size`.
    pub(crate) fn has_buffers(&self, count: usize, size: usize) -> bool {
        match size <= self.small_size {
            true => self.free_small >= count,
            false => self.large.has_room(count, size),
        }
    }

    /// The scatter/gather entries that a WRITE may have.
    pub(crate) fn max_sge(&self) -> u32 {
        self.batch.width() as u32
    }

    /// Whether a registration must be preceded by an invalidation now.
    pub(super) fn needs_fence(&self) -> bool {
        self.fences && self.completed != self.queued
    }

    /// Adds a request to the batch, after [`QueuePair::make_room`], and gives the number that the
    /// next one will have.
    pub(super) fn push(
        &mut self,
        request: Request,
        tag: Option<T>,
        signalled: bool,
    ) -> Result<u64> {
        self.record(request, Record { tag, message: None }, signalled)
    }

    fn record_of(&mut self, request: u64) -> Result<&mut Record<T>> {
        let index = request as usize & self.records.len().wrapping_sub(1);
        self.records.get_mut(index).ok_or_else(|| broken!())
    }

    #[inline(always)]
    fn record(&mut self, request: Request, record: Record<T>, signalled: bool) -> Result<u64> {
        // After `make_room`, `records` and the batch both have room.
        *self.record_of(self.queued)? = record;
        (self.batch.push(self.queued, request, signalled)).map_err(|_| broken!())?;
        self.queued = self.queued.wrapping_add(1);
        Ok(self.queued)
    }

    /// Posts the batch.
    ///
    /// # Safety
    ///
    /// `qp` must be the valid queue pair that this queue was made for, and must not have halted.
    pub(super) unsafe fn post(&mut self, qp: NonNull<bindings::ib_qp>) -> Result {
        if self.batch.is_empty() {
            return Ok(());
        }
        self.offered = true;
        // SAFETY: The records and the `RwCtx`s keep all that the requests name.
        let (taken, result) = unsafe { self.batch.post(qp) };
        self.posted = self.posted.wrapping_add(taken as u64);
        self.needs_marker = result.is_err() && taken > 0;
        result
    }

    /// Drops the batch, and makes sure that the last request posted produces a completion.
    ///
    /// # Safety
    ///
    /// `qp` must be the valid queue pair that this queue was made for, and must have halted.
    pub(super) unsafe fn post_drain_marker(&mut self, qp: NonNull<bindings::ib_qp>) {
        self.batch.clear();
        // The marker repeats the number of the last request posted, so its completion covers no
        // request that was never posted.
        let (id, marker) = (
            self.posted.wrapping_sub(1),
            Request::Write { address: 0, key: 0 },
        );
        if core::mem::take(&mut self.needs_marker) && self.batch.push(id, marker, true).is_ok() {
            // SAFETY: An empty WRITE names no memory, and one slot is kept for it. The caller
            // guarantees `qp`.
            let _ = unsafe { self.batch.post(qp) };
        }
    }

    /// Notes the completion of request `id`, and says whether that request was outstanding.
    pub(super) fn complete(&mut self, id: u64, ok: bool) -> bool {
        if !(self.completed..self.posted).contains(&id) {
            // The drain marker shares its number with the last request, whose flush may have been
            // reported already.
            return !ok && id.wrapping_add(1) == self.posted;
        }
        // After a failure, nothing counts as a success.
        if ok && self.succeeded == self.completed {
            self.succeeded = id.wrapping_add(1);
        }
        self.completed = id.wrapping_add(1);
        true
    }

    /// Frees completed requests up to the next one that succeeded and has a tag, and returns the
    /// tag.
    #[inline(always)]
    pub(super) fn retire(&mut self) -> Result<Option<T>> {
        while self.retired < self.completed {
            let record = self.record_of(self.retired)?;
            let (tag, message) = (record.tag.take(), record.message);
            self.retired = self.retired.wrapping_add(1);
            match message {
                Some((true, end)) => {
                    self.small.free(end);
                    self.free_small = self.free_small.wrapping_add(1);
                }
                Some((false, end)) => self.large.free(end),
                None => {}
            }
            if tag.is_some() && self.has_succeeded(self.retired) {
                return Ok(tag);
            }
        }
        Ok(None)
    }

    /// Whether there are completed requests for [`SendQueue::retire`].
    pub(super) fn has_unretired(&self) -> bool {
        self.retired < self.completed
    }

    /// Notes that the device uses no request any more, and will be given none.
    pub(super) fn take_back(&mut self) {
        (self.completed, self.offered) = (self.posted, false);
    }

    /// Whether all requests below `end` succeeded.
    pub(super) fn has_succeeded(&self, end: u64) -> bool {
        end <= self.succeeded
    }

    /// Whether all requests below `end` have completed.
    pub(super) fn has_completed(&self, end: u64) -> bool {
        end <= self.completed
    }

    /// Whether the device has no request.
    pub(crate) fn is_idle(&self) -> bool {
        self.completed == self.posted
    }
}

impl<T> Drop for SendQueue<T> {
    fn drop(&mut self) {
        for ring in [&mut self.small, &mut self.large] {
            if self.offered && !ring.is_empty() {
                ring.buffer.leak();
            }
        }
    }
}

impl<T> QueuePair<T> {
    /// Makes sure that the send queue and the batch can take more `requests`.
    #[inline(always)]
    pub(super) fn make_room(&mut self, requests: usize) -> Result {
        if self.halted.is_some() || !self.sq.batch.has_room(requests) {
            self.post()?;
        }
        (self.sq.room() >= requests)
            .then_some(())
            .ok_or_else(|| broken!())
    }

    /// Sends the `size` bytes that `fill` writes.
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        size: usize,
        tag: T,
        SendFlags {
            signalled,
            invalidate,
        }: SendFlags,
        fill: impl FnOnce(&mut [u8]) -> Result,
    ) -> Result {
        self.make_room(1)?;
        // siw cannot both send inline and invalidate in one request, and no user in the kernel
        // tries.
        let inline = size <= self.sq.inline && invalidate.is_none();
        let (batch, small) = (&mut self.sq.batch, size <= self.sq.small_size);
        // Small messages all take the same room, so that they can be counted.
        let (ring, room) = match small {
            true => (&mut self.sq.small, self.sq.small_size),
            false => (&mut self.sq.large, size),
        };
        let fits = size > 0 && size.div_ceil(PIECE) <= batch.width();
        let (start, end) = ring.next(room).filter(|_| fits).ok_or_else(|| broken!())?;
        let range = start..start.wrapping_add(size);
        // SAFETY: No request uses the range that a ring gives next.
        let bytes = unsafe { ring.buffer.get_mut(range.clone()) }.ok_or_else(|| broken!())?;
        fill(bytes)?;
        if inline {
            // The CPU copies an inline message when the request is posted.
            batch.gather(bindings::ib_sge {
                addr: bytes.as_ptr() as u64,
                length: size as u32,
                lkey: self.pd.dma_key(),
            });
        } else {
            // SAFETY: No request uses the range yet, since it came from `ring.next`.
            unsafe { ring.buffer.sync(range.clone(), true) };
            ring.buffer.each_sge(range, |sge| batch.gather(sge));
        }
        ring.take(end);
        self.sq.free_small = self.sq.free_small.saturating_sub(small.into());
        let record = Record {
            tag: Some(tag),
            message: Some((small, end)),
        };
        // siw passes the buffer of an unsignalled send to TCP, which may still read the buffer
        // after it has been reused.
        let signalled = signalled || (!inline && self.pd.is_iwarp());
        self.sq
            .record(Request::Send { inline, invalidate }, record, signalled)
            .map(drop)
    }
}
