// SPDX-License-Identifier: GPL-2.0

//! The receive queue and its buffers.

use super::{
    super::{buffer::Buffer, Direction, Pd},
    QpConfig, RECEIVE_ID,
};
use crate::rdma::verbs;
use crate::support::{
    bindings,
    fault::Point,
    invariant::broken,
    memory::{filled, gfp},
    prelude::*,
    ring::Ring,
};
use core::ptr::NonNull;
use kernel::{error::to_result, sync::Arc};

/// Receives posted in one call.
const CHAIN: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Holds nothing. The device does not have it, unless it has only pretended to refuse it.
    Empty,
    /// The device may write it.
    Posted,
    /// Holds a message of this length, and it is the CPU's turn.
    Filled(usize),
}

struct Slot {
    buffer: Option<Buffer>,
    state: State,
    /// The id of its latest request. No earlier one had it, so a repeated completion shows.
    id: u64,
    /// The key that its latest message has invalidated.
    invalidated: Option<u32>,
}

/// The receive buffers of a queue pair.
///
/// # Invariants
///
/// Each slot's state is true of its buffer, and `posted` counts those that are [`State::Posted`].
/// `queued` names only slots that are [`State::Empty`], each once.
///
/// # Examples
///
/// ```
/// fn first_byte(rq: &RecvQueue, buffer: u16) -> Option<u8> {
///     rq.get(buffer)?.first().copied()
/// }
/// ```
pub(crate) struct RecvQueue {
    slots: KVec<Slot>,
    /// Room for [`RecvQueue::into_messages`].
    spare: KVec<(u16, KVec<u8>)>,
    queued: Ring<u16>,
    posted: usize,
    /// The device has been offered buffers, and has not been seen to let go of them all.
    offered: bool,
}

impl RecvQueue {
    pub(super) fn new(pd: &Arc<Pd>, config: &QpConfig<'_>) -> Result<Self> {
        let slots = filled(config.receives.into(), || {
            Ok(Slot {
                buffer: Some(Buffer::new(pd, config.message_size, Direction::FromDevice)?),
                state: State::Empty,
                id: 0,
                invalidated: None,
            })
        })?;
        let mut queued = Ring::new(slots.len())?;
        for number in 0..config.receives {
            queued.push(number).map_err(|_| EINVAL)?;
        }
        Ok(Self {
            spare: KVec::with_capacity(slots.len(), gfp()?)?,
            slots,
            queued,
            posted: 0,
            offered: false,
        })
    }

    /// The message in a buffer, from its completion until it is posted again.
    pub(crate) fn get(&self, number: u16) -> Option<&[u8]> {
        let slot = self.slots.get(usize::from(number))?;
        let State::Filled(len) = slot.state else {
            return None;
        };
        // SAFETY: In that state it is the CPU's turn.
        unsafe { slot.buffer.as_ref()?.bytes() }.get(..len)
    }

    /// Takes the key that the message in a buffer has invalidated.
    pub(super) fn take_invalidated(&mut self, number: u16) -> Option<u32> {
        self.slots.get_mut(usize::from(number))?.invalidated.take()
    }

    pub(super) fn requeue(&mut self, number: u16) -> Result {
        let slot = self.slots.get_mut(usize::from(number));
        let filled = slot.filter(|slot| matches!(slot.state, State::Filled(_)));
        filled.ok_or_else(|| broken!())?.state = State::Empty;
        // The ring has room for every slot.
        self.queued.push(number).map_err(|_| broken!())
    }

    /// Posts the queued buffers.
    ///
    /// # Safety
    ///
    /// `qp` must be the valid queue pair that these buffers were made for.
    pub(super) unsafe fn post(&mut self, qp: NonNull<bindings::ib_qp>) -> Result {
        while self.queued.len() > 0 {
            self.offered = true;
            let mut chain = [(bindings::ib_recv_wr::default(), bindings::ib_sge::default()); CHAIN];
            let mut first: *mut bindings::ib_recv_wr = core::ptr::null_mut();
            for (request, sge) in &mut chain {
                let Some(number) = self.queued.pop() else {
                    break;
                };
                let slot = self
                    .slots
                    .get_mut(usize::from(number))
                    .ok_or_else(|| broken!())?;
                let buffer = slot.buffer.as_mut().ok_or_else(|| broken!())?;
                // SAFETY: A queued buffer is empty, so no request uses it.
                *sge = unsafe { buffer.give_to_device(buffer.size()) };
                slot.id = slot.id.wrapping_add(1 << u16::BITS) | RECEIVE_ID | u64::from(number);
                request.__bindgen_anon_1.wr_id = slot.id;
                request.sg_list = sge;
                request.num_sge = 1;
                request.next = first;
                first = request;
                slot.state = State::Posted;
                self.posted = self.posted.wrapping_add(1);
            }

            let mut refused = first.cast_const();
            let result = Point::Verbs.check().and_then(|()| {
                // SAFETY: The queue pair is valid, and so is the chain, of buffers that are marked as
                // posted and so stay the device's.
                to_result(unsafe { verbs::ib_post_recv(qp.as_ptr(), first, &mut refused) })
            });
            if result.is_err() {
                // SAFETY: `refused` is in the chain, as is every link that follows it. None of
                // those requests will complete.
                while let Some(request) = unsafe { refused.as_ref() } {
                    // SAFETY: The id was stored above.
                    self.complete(unsafe { request.__bindgen_anon_1.wr_id }, None);
                    refused = request.next;
                }
                return result;
            }
        }
        Ok(())
    }

    /// Notes that the device is done with request `id`, which brought a `message` of some length that
    /// may have invalidated a key, or none. Says whether it had that request.
    pub(super) fn complete(&mut self, id: u64, message: Option<(u32, Option<u32>)>) -> bool {
        let Some(Slot {
            buffer: Some(buffer),
            state: state @ State::Posted,
            invalidated,
            ..
        }) = self
            .slots
            .get_mut(usize::from(id as u16))
            .filter(|slot| slot.id == id)
        else {
            return false;
        };
        *invalidated = message.and_then(|(_, key)| key);
        *state = message.map_or(State::Empty, |(len, _)| {
            // SAFETY: The buffer's one request has completed.
            unsafe { buffer.take_from_device(len as usize) };
            State::Filled(len as usize)
        });
        self.posted = self.posted.wrapping_sub(1);
        true
    }

    pub(super) fn is_idle(&self) -> bool {
        self.posted == 0
    }

    /// Notes that the device uses no buffer any more, and will be given none.
    pub(super) fn take_back(&mut self) {
        for slot in &mut self.slots {
            if slot.state == State::Posted {
                slot.state = State::Empty;
            }
        }
        (self.posted, self.offered) = (0, false);
    }

    /// Keeps the messages that the buffers hold.
    pub(super) fn into_messages(mut self) -> Messages {
        let mut messages = core::mem::take(&mut self.spare);
        for (slot, number) in self.slots.iter_mut().zip(0..) {
            let State::Filled(len) = slot.state else {
                continue;
            };
            if let Some(buffer) = slot.buffer.take() {
                // SAFETY: In that state no request uses it.
                let mut bytes = unsafe { buffer.into_bytes() };
                bytes.truncate(len);
                // There is room for every slot.
                let _ = messages.push_within_capacity((number, bytes));
            }
        }
        Messages(messages)
    }
}

/// Received messages that have outlived their queue pair, and do not hold up its device's removal.
///
/// # Examples
///
/// ```
/// fn close(mut qp: QueuePair<()>) -> Messages {
///     qp.stop(true);
///     qp.dismantle().0
/// }
/// ```
#[derive(Default)]
pub(crate) struct Messages(KVec<(u16, KVec<u8>)>);

impl Messages {
    /// The message that was in a buffer.
    pub(crate) fn get(&self, buffer: u16) -> Option<&[u8]> {
        let found = self.0.iter().find(|(number, _)| *number == buffer);
        found.map(|(_, bytes)| bytes.as_slice())
    }
}

impl Drop for RecvQueue {
    fn drop(&mut self) {
        for slot in self.slots.iter_mut().filter(|_| self.offered) {
            if let (State::Empty | State::Posted, Some(buffer)) = (slot.state, &mut slot.buffer) {
                buffer.leak();
            }
        }
    }
}
