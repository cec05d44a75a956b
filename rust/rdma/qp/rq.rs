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
};
use core::ptr::NonNull;
use kernel::{error::to_result, sync::Arc};

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// The buffer holds no message. The device does not own the buffer, unless the provider
    /// reported a post as refused and accepted it anyway.
    Empty,
    /// The device may write the buffer.
    Posted,
    /// The buffer holds a message of this length, and the CPU owns the buffer.
    Filled(usize),
}

#[repr(C)]
struct Slot {
    /// The slot's latest request. No earlier request had the same id, so a repeated completion can
    /// be recognized.
    request: bindings::ib_recv_wr,
    buffer: Buffer,
    state: State,
    sges: [bindings::ib_sge; 2],
    /// The key that the slot's latest message has invalidated.
    invalidated: Option<u32>,
}

// SAFETY: The pointers in the request are followed only during the call that sets them.
unsafe impl Send for Slot {}

impl Slot {
    fn new(pd: &Arc<Pd>, size: usize) -> Result<Self> {
        let buffer = Buffer::new(pd, size, Direction::FromDevice)?;
        let (mut sges, mut count) = ([bindings::ib_sge::default(); 2], 0usize);
        buffer.each_sge(0..size, |sge| {
            sges.iter_mut().skip(count).for_each(|it| *it = sge);
            count = count.wrapping_add(1);
        });
        let request = bindings::ib_recv_wr {
            num_sge: sges.get(..count).ok_or(EINVAL)?.len() as c_int,
            ..Default::default()
        };
        Ok(Self {
            buffer,
            state: State::Empty,
            request,
            sges,
            invalidated: None,
        })
    }

    fn id(&self) -> u64 {
        // SAFETY: Writing either member of the union initializes both.
        unsafe { self.request.__bindgen_anon_1.wr_id }
    }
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
    slots: KVVec<Slot>,
    /// Room for [`RecvQueue::into_messages`].
    spare: KVVec<(u16, KVVec<u8>)>,
    queued: KVVec<u16>,
    posted: usize,
    /// The device has been offered buffers, and has not been seen to let go of them all.
    offered: bool,
}

impl RecvQueue {
    pub(super) fn new(pd: &Arc<Pd>, config: &QpConfig<'_>) -> Result<Self> {
        let (count, mut numbers) = (config.receives.into(), 0..config.receives);
        let slots = filled(count, || Slot::new(pd, config.message_size.get() as usize))?;
        let queued = filled(count, || numbers.next().ok_or(EINVAL))?;
        Ok(Self {
            spare: KVVec::with_capacity(count, gfp()?)?,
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
        // SAFETY: The CPU owns all of a buffer that is `Filled`.
        unsafe { slot.buffer.get(len) }
    }

    /// Whether the message in a buffer has invalidated a key.
    pub(crate) fn has_invalidated(&self, number: u16) -> bool {
        (self.slots.get(usize::from(number))).is_some_and(|slot| slot.invalidated.is_some())
    }

    /// Takes the key that the message in a buffer has invalidated.
    pub(super) fn take_invalidated(&mut self, number: u16) -> Option<u32> {
        self.slots.get_mut(usize::from(number))?.invalidated.take()
    }

    pub(super) fn requeue(&mut self, number: u16) -> Result {
        let slot = self.slots.get_mut(usize::from(number));
        let Some((State::Filled(len), slot)) = slot.map(|slot| (slot.state, slot)) else {
            return Err(broken!());
        };
        slot.state = State::Empty;
        // SAFETY: No request uses a buffer that was filled.
        unsafe { slot.buffer.sync(0..len, true) };
        // There is room for every slot.
        (self.queued.push_within_capacity(number)).map_err(|_| broken!())
    }

    /// Posts the queued buffers.
    ///
    /// # Safety
    ///
    /// `qp` must be the valid queue pair that these buffers were made for.
    pub(super) unsafe fn post(&mut self, qp: NonNull<bindings::ib_qp>) -> Result {
        let (slots, mut first) = (self.slots.as_mut_ptr(), core::ptr::null_mut());
        while let Some(number) = self.queued.pop() {
            // SAFETY: `queued` names only existing slots, each once at most, so this reference does
            // not alias a slot that is already in the chain.
            let slot = unsafe { &mut *slots.add(number.into()) };
            let id = slot.id().wrapping_add(1 << u16::BITS) | RECEIVE_ID | u64::from(number);
            slot.request.__bindgen_anon_1.wr_id = id;
            (slot.request.sg_list, slot.request.next) = (slot.sges.as_mut_ptr(), first);
            slot.state = State::Posted;
            first = core::ptr::from_mut(slot).cast();
            self.posted = self.posted.wrapping_add(1);
        }
        if first.is_null() {
            return Ok(());
        }
        self.offered = true;
        let mut refused = first.cast_const();
        let result = Point::Verbs.check().and_then(|()| {
            // SAFETY: The queue pair and the chain are valid. The chain's buffers are marked as
            // posted, and so stay the device's.
            to_result(unsafe { verbs::ib_post_recv(qp.as_ptr(), first, &mut refused) })
        });
        while result.is_err() && !refused.is_null() {
            // SAFETY: `refused` is in the chain, as is every link that follows it, and each starts a
            // slot. None of those requests will complete.
            unsafe {
                let slot = refused.cast::<Slot>().cast_mut();
                ((*slot).state, refused) = (State::Empty, (*refused).next);
            }
            self.posted = self.posted.wrapping_sub(1);
        }
        result
    }

    /// Notes that the device is done with request `id`, and says whether that request was
    /// outstanding. If a message arrived, `message` has its length and any key that it invalidated.
    #[inline(always)]
    pub(super) fn complete(&mut self, id: u64, message: Option<(u32, Option<u32>)>) -> bool {
        let Some(Slot {
            buffer,
            state: state @ State::Posted,
            invalidated,
            ..
        }) = self
            .slots
            .get_mut(usize::from(id as u16))
            .filter(|slot| slot.id() == id)
        else {
            return false;
        };
        *invalidated = message.and_then(|(_, key)| key);
        *state = message.map_or(State::Empty, |(len, _)| {
            // SAFETY: The buffer's one request has completed.
            unsafe { buffer.sync(0..len as usize, false) };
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
        let mut messages = core::mem::replace(&mut self.spare, KVVec::new());
        for (slot, number) in self.slots.iter_mut().zip(0..) {
            let State::Filled(len) = slot.state else {
                continue;
            };
            // SAFETY: No request uses a buffer that is `Filled`.
            let mut bytes = unsafe { slot.buffer.take_bytes() };
            bytes.truncate(len);
            // There is room for every slot.
            let _ = messages.push_within_capacity((number, bytes));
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
pub(crate) struct Messages(KVVec<(u16, KVVec<u8>)>);

impl Default for Messages {
    fn default() -> Self {
        Self(KVVec::new())
    }
}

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
            if matches!(slot.state, State::Empty | State::Posted) {
                slot.buffer.leak();
            }
        }
    }
}
