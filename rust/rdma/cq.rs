// SPDX-License-Identifier: GPL-2.0

//! Completion queues that wake their user, who polls them in batches.

use super::{core_name, Pd};
use crate::rdma::verbs;
use crate::support::{
    atomic::{Atomic, Full, Relaxed},
    bindings,
    fault::Point,
    memory::{filled, gfp},
    prelude::*,
    task::Wake,
};
use core::ptr::NonNull;
use kernel::{
    error::{from_err_ptr, to_result},
    sync::Arc,
};

const BATCH: usize = 16;

/// The fields of a work completion that are valid even if the request failed, and those that
/// describe a received message.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) id: u64,
    pub(super) status: bindings::ib_wc_status,
    pub(super) len: u32,
    /// The key that the received message has invalidated.
    pub(super) invalidated: Option<u32>,
}

/// The state that the event handlers of a completion queue and of its queue pair share.
struct Context {
    waker: Option<Arc<dyn Wake>>,
    /// A completion event has been requested, and has not come yet.
    armed: Atomic<bool>,
    /// The first fatal event of the completion queue or the queue pair, or [`NO_EVENT`].
    failure: Atomic<u32>,
}

const NO_EVENT: u32 = u32::MAX;

/// Why a queue pair or its completion queue has failed, if no completion says so.
///
/// # Examples
///
/// ```
/// fn peer_overstepped(qp: &QueuePair<()>) -> bool {
///     qp.error() == Some(QueueError::AccessDenied)
/// }
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum QueueError {
    /// The device has refused the other end access to memory. Not every device reports this.
    AccessDenied,
    /// The device has refused some other request from the other end. The string is the RDMA core's
    /// name for the event.
    Remote(&'static str),
    /// The device has reported a failure of its own. The string is the RDMA core's name for the
    /// event.
    Local(&'static str),
    /// Polling or arming failed.
    Call(Error),
}

/// A completion queue of one queue pair, `struct ib_cq`.
///
/// # Invariants
///
/// `raw` is a completion queue that this value owns, and its context points to `context`.
///
/// # Examples
///
/// ```
/// fn same_vector(one: &CompletionQueue, other: &CompletionQueue) -> bool {
///     one.vector() == other.vector()
/// }
/// ```
pub(crate) struct CompletionQueue {
    raw: NonNull<bindings::ib_cq>,
    batch: KVVec<bindings::ib_wc>,
    /// The part of `batch` that is still to be taken.
    pending: core::ops::Range<usize>,
    /// The last poll emptied the queue.
    emptied: bool,
    /// The queue pair may be flushing its requests. Arming does not report flushed completions on
    /// mlx5 after a fatal error, nor on bnxt_re, so the queue must be polled as well.
    flushing: bool,
    failed_call: Option<Error>,
    vector: u32,
    context: Arc<Context>,
    _pd: Arc<Pd>,
}

// SAFETY: Any thread may poll and destroy a completion queue, and `ib_wc`'s pointers are not used.
unsafe impl Send for CompletionQueue {}

impl CompletionQueue {
    /// Makes a queue with at least `entries` entries. [`Self::find`] can skip and keep up to
    /// `passed` completions while it looks for another.
    pub(super) fn new(
        pd: &Arc<Pd>,
        (entries, passed): (u32, u32),
        vector: u32,
        waker: Option<&Arc<dyn Wake>>,
    ) -> Result<Self> {
        let context = Context {
            waker: waker.cloned(),
            armed: Atomic::new(false),
            failure: Atomic::new(NO_EVENT),
        };
        let context = Arc::new(context, gfp()?)?;
        let room = BATCH.saturating_add(passed as usize);
        let batch = filled(room, || Ok(bindings::ib_wc::default()))?;
        let vectors = pd.capabilities().completion_vectors;
        let attr = bindings::ib_cq_init_attr {
            cqe: entries,
            comp_vector: vector.checked_rem(vectors).unwrap_or(0),
            flags: 0,
        };
        Point::Verbs.check()?;
        // SAFETY: The device is valid, and the context is what the handlers expect.
        let raw = from_err_ptr(unsafe {
            verbs::ib_create_cq(
                pd.port().device().as_raw(),
                Some(Self::completion),
                Some(Self::event),
                Arc::as_ptr(&context).cast_mut().cast(),
                &attr,
            )
        })?;
        // INVARIANT: The queue is new.
        Ok(Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            batch,
            pending: 0..0,
            emptied: false,
            flushing: false,
            failed_call: None,
            vector: attr.comp_vector,
            context,
            _pd: pd.clone(),
        })
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this, for a queue made by [`Self::new`].
    unsafe extern "C" fn completion(_: *mut bindings::ib_cq, context: *mut c_void) {
        // SAFETY: The context is a `Context` that outlives the queue and its events.
        let context = unsafe { &*context.cast::<Context>() };
        context.armed.store(false, Relaxed);
        context.waker.iter().for_each(|waker| waker.wake());
    }

    /// # Safety
    ///
    /// Only the RDMA core may call this, for a queue made by `Self::new` or a queue pair made from
    /// [`Self::qp_attr`].
    unsafe extern "C" fn event(event: *mut bindings::ib_event, context: *mut c_void) {
        // SAFETY: The event is valid during the call. The context outlives the completion queue,
        // which cannot be destroyed before its queue pair.
        let (event, context) = unsafe { (&*event, &*context.cast::<Context>()) };
        match event.event {
            bindings::IB_EVENT_CQ_ERR
            | bindings::IB_EVENT_QP_FATAL
            | bindings::IB_EVENT_QP_REQ_ERR
            | bindings::IB_EVENT_QP_ACCESS_ERR
            | bindings::IB_EVENT_DEVICE_FATAL => {
                let _ = context.failure.cmpxchg(NO_EVENT, event.event, Relaxed);
                context.waker.iter().for_each(|waker| waker.wake());
            }
            // The completion of the first receive says the same as `IB_EVENT_COMM_EST`. The others
            // are for alternate paths, shared receive queues and the drained state, none of which
            // is used.
            _ => {}
        }
    }

    /// The attributes of a queue pair whose receives complete here.
    pub(super) fn qp_attr(&self, sends: &Self) -> bindings::ib_qp_init_attr {
        bindings::ib_qp_init_attr {
            event_handler: Some(Self::event),
            qp_context: Arc::as_ptr(&self.context).cast_mut().cast(),
            send_cq: sends.as_raw(),
            recv_cq: self.as_raw(),
            ..Default::default()
        }
    }

    /// The failure that the device has reported apart from completions, if any. Such a report wakes
    /// the waker.
    pub(super) fn error(&self) -> Option<QueueError> {
        // SAFETY: The core has a static name for any number.
        let name = |event| unsafe { core_name(bindings::ib_event_msg(event)) };
        match self.context.failure.load(Relaxed) {
            NO_EVENT => self.failed_call.map(QueueError::Call),
            bindings::IB_EVENT_QP_ACCESS_ERR => Some(QueueError::AccessDenied),
            event @ bindings::IB_EVENT_QP_REQ_ERR => Some(QueueError::Remote(name(event))),
            event => Some(QueueError::Local(name(event))),
        }
    }

    pub(super) fn has_error(&self) -> bool {
        self.context.failure.load(Relaxed) != NO_EVENT || self.failed_call.is_some()
    }

    /// Whether a queue pair still uses this completion queue.
    pub(super) fn is_used(&self) -> bool {
        // SAFETY: The queue is valid.
        unsafe { bindings::helper_ib_cq_is_used(self.as_raw()) }
    }

    fn as_raw(&self) -> *mut bindings::ib_cq {
        self.raw.as_ptr()
    }

    pub(crate) fn vector(&self) -> u32 {
        self.vector
    }

    /// The entries that the device granted.
    pub(super) fn capacity(&self) -> u32 {
        // SAFETY: The queue is valid, and is never resized.
        unsafe { (*self.as_raw()).cqe }.try_into().unwrap_or(0)
    }

    /// Whether the rest of the current batch has a request that succeeded.
    pub(crate) fn has_success(&self) -> bool {
        let mut rest = self.pending.clone().filter_map(|index| self.entry(index));
        rest.any(|entry| entry.status == bindings::IB_WC_SUCCESS)
    }

    fn entry(&self, index: usize) -> Option<Entry> {
        self.batch.get(index).map(|wc| Entry {
            // SAFETY: Writing either member of the union initializes both.
            id: unsafe { wc.__bindgen_anon_1.wr_id },
            status: wc.status,
            len: wc.byte_len,
            invalidated: (wc.wc_flags & bindings::IB_WC_WITH_INVALIDATE as c_int != 0)
                // SAFETY: Writing either member of this union initializes both too.
                .then_some(unsafe { wc.ex.invalidate_rkey }),
        })
    }

    /// Takes the next entry of the current batch.
    pub(super) fn take(&mut self) -> Option<Entry> {
        let index = self.pending.next()?;
        self.entry(index)
    }

    /// Notes that the queue pair has failed, or has been told to enter the error state.
    pub(super) fn expect_flush(&mut self) {
        self.flushing = true;
    }

    /// Makes the next `refill` poll the device, even if the last poll emptied the queue.
    pub(super) fn expect_more(&mut self) {
        self.emptied = false;
    }

    /// How many entries of the current batch are still to be taken.
    pub(crate) fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Polls for another batch if the current one is used up, and says whether any entry is
    /// pending.
    pub(super) fn poll(&mut self) -> bool {
        if self.pending.is_empty() {
            self.pending = 0..self.poll_to(0);
        }
        !self.pending.is_empty()
    }

    /// Polls into `batch` from `start` on, and returns the number of new entries. Polls nothing if
    /// fewer than `BATCH` entries would fit there.
    #[inline(always)]
    fn poll_to(&mut self, start: usize) -> usize {
        let room = self.batch.get_mut(start..);
        let Some(room) = room.and_then(|room| room.first_chunk_mut::<BATCH>()) else {
            return 0;
        };
        // SAFETY: The queue is valid, and there is room for `BATCH` entries.
        let polled =
            unsafe { verbs::ib_poll_cq(self.raw.as_ptr(), BATCH as c_int, room.as_mut_ptr()) };
        let polled = self.check(polled).unwrap_or(0);
        self.emptied = polled < BATCH;
        polled
    }

    /// Takes the first entry of the current batch whose id is `wanted`. The others keep their order.
    pub(super) fn take_first(&mut self, wanted: fn(u64) -> bool) -> Option<Entry> {
        let is_wanted = |index: &usize| self.entry(*index).is_some_and(|entry| wanted(entry.id));
        let index = self.pending.clone().find(is_wanted)?;
        let entry = self.entry(index);
        let first = self.pending.next()?;
        self.shift((first..index).rev(), |from| from.wrapping_add(1));
        entry
    }

    /// Like `take_first`, but polls until a wanted entry turns up or the queue is empty. The
    /// entries that were skipped join the current batch.
    pub(super) fn find(&mut self, wanted: fn(u64) -> bool) -> Option<Entry> {
        loop {
            if let Some(entry) = self.take_first(wanted) {
                return Some(entry);
            }
            let (start, kept) = (self.pending.start, self.pending.len());
            self.shift(self.pending.clone(), |from| from.wrapping_sub(start));
            let polled = self.poll_to(kept);
            self.pending = 0..kept.saturating_add(polled);
            if polled == 0 {
                return None;
            }
        }
    }

    /// Moves these entries within `batch`. `copy_within` could panic.
    fn shift(&mut self, indexes: impl Iterator<Item = usize>, to: impl Fn(usize) -> usize) {
        for from in indexes {
            let entry = self.batch.get(from).copied();
            if let Some((entry, place)) = entry.zip(self.batch.get_mut(to(from))) {
                *place = entry;
            }
        }
    }

    /// Like [`Self::poll`], but if no entry is pending, the next completion will wake the waker,
    /// unless the queue has an [`error`](Self::error).
    pub(super) fn refill(&mut self) -> bool {
        while self.pending.is_empty() {
            // After a short batch the queue was empty, so arm it without first making a poll that
            // would find nothing.
            let settled = core::mem::take(&mut self.emptied) && !self.arm();
            if settled && !self.flushing {
                return false;
            }
            if !self.poll() && (settled || self.failed_call.is_some()) {
                return false;
            }
        }
        true
    }

    /// Requests a completion event, unless a request is outstanding. Says whether the caller must
    /// poll the queue before waiting for the event.
    pub(super) fn arm(&mut self) -> bool {
        if self.context.armed.xchg(true, Full) {
            return false;
        }
        let flags = bindings::IB_CQ_NEXT_COMP | bindings::IB_CQ_REPORT_MISSED_EVENTS;
        // SAFETY: The queue is valid.
        let missed = unsafe { verbs::ib_req_notify_cq(self.as_raw(), flags) };
        let missed = self.check(missed).is_some_and(|missed| missed > 0);
        // Not every provider arms a queue that has entries.
        if missed {
            self.context.armed.store(false, Relaxed);
            self.emptied = false;
        }
        missed
    }

    fn check(&mut self, result: c_int) -> Option<usize> {
        if let Err(error) = to_result(result) {
            self.failed_call.get_or_insert(error);
        }
        result.try_into().ok()
    }
}

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: The queue is ours, and the call checks that its queue pair is gone.
        if unsafe { verbs::ib_destroy_cq(self.as_raw()) } != 0 {
            // The device has kept the queue, so the handlers may still be called.
            core::mem::forget(self.context.clone());
            // SAFETY: This has no preconditions.
            unsafe { bindings::helper_pin_module() };
        }
    }
}
