// SPDX-License-Identifier: GPL-2.0

//! Completions and events that a sound device never gives.

use super::{cm::forge_event, param, real, state};
use crate::support::{
    bindings::{self, ib_cq, ib_pd, ib_qp, ib_qp_attr, ib_qp_init_attr, ib_wc, rdma_cm_id},
    clock,
    fault::Point,
    prelude::*,
};
use kernel::rbtree::RBTree;

/// The milliseconds around an event, which are enough for the connection's task to act.
const PAUSE: u32 = 20;
/// The driver sets this in the id of a receive.
const RECEIVE_ID: u64 = 1 << 63;

/// A completion's id, status and length.
type Entry = (u64, bindings::ib_wc_status, u32);

fn success(id: u64) -> Entry {
    (id, bindings::IB_WC_SUCCESS, 0)
}

/// What is known of one half of a queue pair.
#[derive(Default)]
pub(super) struct Queue {
    /// The address of its CM id.
    id: usize,
    /// A post has failed, or it is in the error state.
    halted: bool,
    /// The first request that was refused.
    refused: Option<u64>,
    /// A completion that is to come after this many others.
    due: Option<(Entry, u32)>,
}

/// By the address of their completion queue.
pub(super) type Queues = RBTree<usize, Queue>;

fn with_queue<T>(cq: *mut ib_cq, work: impl FnOnce(&mut Queue) -> Option<T>) -> Option<T> {
    work(state().queues.lock().get_mut(&(cq as usize))?)
}

pub(super) fn note_refused(cq: *mut ib_cq, request: u64) {
    with_queue(cq, |queue| {
        (queue.halted, queue.refused) = (true, Some(request));
        Some(())
    });
}

pub(crate) unsafe fn rdma_create_qp(
    id: *mut rdma_cm_id,
    pd: *mut ib_pd,
    attr: *mut ib_qp_init_attr,
) -> c_int {
    // SAFETY: The caller lends the attributes.
    let attr = unsafe { &mut *attr };
    let requests = attr.cap.max_send_wr.saturating_add(attr.cap.max_recv_wr);
    if (1..requests).contains(&param!(qp_limit)) {
        return ENOMEM.to_errno();
    }
    let cqs = [attr.send_cq, attr.recv_cq];
    Point::SlowQueuePair.delay();
    let noted = cqs.into_iter().try_for_each(|cq| {
        let queue = Queue {
            id: id as usize,
            ..Queue::default()
        };
        (state().queues.lock())
            .try_create_and_insert(cq as usize, queue, GFP_KERNEL)
            .map(drop)
    });
    let status = match noted {
        // SAFETY: The arguments are the caller's.
        Ok(()) => unsafe { real::rdma_create_qp(id, pd, attr) },
        Err(error) => error.to_errno(),
    };
    if status != 0 {
        forget(cqs);
    }
    status
}

fn forget(cqs: [*mut ib_cq; 2]) {
    for cq in cqs {
        state().queues.lock().remove(&(cq as usize));
    }
}

pub(crate) unsafe fn rdma_destroy_qp(id: *mut rdma_cm_id) {
    // SAFETY: The id is the caller's, and has a queue pair.
    unsafe {
        if let Some(kind) = Point::DestroyEvent.strikes() {
            clock::sleep(PAUSE);
            forge_event(id, kind);
            clock::sleep(PAUSE);
        }
        forget([(*(*id).qp).send_cq, (*(*id).qp).recv_cq]);
        real::rdma_destroy_qp(id);
    }
}

pub(crate) unsafe fn ib_modify_qp(qp: *mut ib_qp, attr: *mut ib_qp_attr, mask: c_int) -> c_int {
    // SAFETY: The arguments are the caller's. A queue pair's id outlives it.
    unsafe {
        let [id, _] = [(*qp).send_cq, (*qp).recv_cq].map(|cq| {
            with_queue(cq, |queue| {
                queue.halted = true;
                Some(queue.id as *mut rdma_cm_id)
            })
        });
        if let Some((id, kind)) = id.zip(Point::DrainEvent.strikes()) {
            forge_event(id, kind);
        }
        real::ib_modify_qp(qp, attr, mask)
    }
}

impl Queue {
    fn forged(&mut self) -> Option<Entry> {
        if let Some((entry, 0)) = self.due {
            self.due = None;
            return Some(entry);
        }
        let refused = self.refused.take()?;
        Point::UnpostedCompletion
            .strikes()
            .map(|_| success(refused))
    }

    /// Notes a real completion, and gives the CM id if that shows the connection at work.
    fn observe(&mut self, entry: Entry) -> Option<*mut rdma_cm_id> {
        let working = entry.1 == bindings::IB_WC_SUCCESS && !self.halted;
        let repeat = match entry.0 & RECEIVE_ID {
            0 => Point::RepeatedSend,
            _ => Point::RepeatedReceive,
        };
        let unknown = || match working.then(|| Point::UnknownCompletion.strikes())?? {
            0 => Some((success(RECEIVE_ID - 1), 0)),
            _ => Some((success(RECEIVE_ID | RECEIVE_ID >> 1), 0)),
        };
        self.due = match self.due {
            Some((entry, wait)) => Some((entry, wait.saturating_sub(1))),
            None => repeat.strikes().map(|wait| (entry, wait)).or_else(unknown),
        };
        working.then_some(self.id as *mut rdma_cm_id)
    }
}

/// # Safety
///
/// Both must be valid, and belong to one connection.
unsafe fn forge_events(cq: *mut ib_cq, id: *mut rdma_cm_id) {
    let event = |kind| bindings::ib_event {
        event: kind,
        ..Default::default()
    };
    // SAFETY: The caller guarantees both. The queue's handler reads only the event's kind, and the
    // core copies the device's event.
    unsafe {
        if let Some(kind) = Point::OpenEvent.strikes() {
            forge_event(id, kind);
        }
        if let Some((kind, handler)) = Point::QueueEvent.strikes().zip((*cq).event_handler) {
            handler(&mut event(kind), (*cq).cq_context);
        }
        if let Some(kind @ (bindings::IB_EVENT_DEVICE_FATAL | bindings::IB_EVENT_PORT_ACTIVE)) =
            Point::DeviceEvent.strikes()
        {
            let mut event = event(kind);
            event.device = (*id).device;
            event.element.port_num = (*id).port_num;
            bindings::ib_dispatch_event(&event);
        }
    }
}

pub(crate) unsafe fn ib_poll_cq(cq: *mut ib_cq, entries: c_int, wcs: *mut ib_wc) -> c_int {
    if let Err(error) = Point::Poll.check() {
        return error.to_errno();
    }
    let mut polled: c_int = 0;
    while polled < entries {
        // SAFETY: The caller lends that many initialized entries.
        let wc = unsafe { &mut *wcs.add(polled as usize) };
        if let Some(entry) = with_queue(cq, Queue::forged) {
            (wc.__bindgen_anon_1.wr_id, wc.status, wc.byte_len) = entry;
        } else {
            // SAFETY: The queue is the caller's, and `wc` is writable.
            match unsafe { real::ib_poll_cq(cq, 1, wc) } {
                1 => {}
                error if polled == 0 => return error,
                _ => break,
            }
            if wc.status == bindings::IB_WC_WR_FLUSH_ERR && Point::LostFlush.strikes().is_some() {
                continue;
            }
            // SAFETY: Both members of the union are initialized by either one.
            let entry = (unsafe { wc.__bindgen_anon_1.wr_id }, wc.status, wc.byte_len);
            if let Some(id) = with_queue(cq, |queue| queue.observe(entry)) {
                // SAFETY: Who polls a queue owns its queue pair, which the id outlives.
                unsafe { forge_events(cq, id) };
            }
        }
        polled = polled.wrapping_add(1);
    }
    polled
}
