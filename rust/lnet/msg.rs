// SPDX-License-Identifier: GPL-2.0

//! Messages, each of which is finalized exactly once.

use super::{strays, Header, Replier};
use crate::support::{
    bindings, clock,
    pages::{Foreign, Pages, Vector},
    prelude::*,
};
use core::{mem::ManuallyDrop, ptr::NonNull};

static GPU: Foreign = Foreign {
    map: bindings::lnh_gpu_map,
    unmap: bindings::lnh_gpu_unmap,
};

/// How a message ended.
#[derive(Clone, Copy)]
pub(crate) struct Status {
    errno: c_int,
    health: u32,
    /// The bytes that moved by RDMA.
    len: u32,
}

impl Status {
    /// A success, for which `len` bytes moved by RDMA.
    pub(crate) fn moved(len: u32) -> Self {
        Self {
            errno: 0,
            health: 0,
            len,
        }
    }

    /// A failure, with one of LNet's ten health statuses for failures.
    pub(crate) fn failed(error: Error, health: u32) -> Self {
        Self {
            errno: error.to_errno(),
            health: health.clamp(1, 10),
            len: 0,
        }
    }
}

/// A message that the driver owns, with its buffer.
///
/// It must be finalized. Dropping it is a bug, which is logged and fails the message later.
///
/// # Invariants
///
/// The driver owns `raw`, and `pages` is the host's description of its buffer. With a `reply`, the
/// message is a direct GET.
pub(crate) struct Msg {
    raw: NonNull<bindings::lnh_msg>,
    pages: bindings::lnh_pages,
    reply: Option<Reply>,
    since: u64,
}

/// Stands for the reply to a GET whose data comes by RDMA. Finalizing the reply tells the GET's
/// sender that the sink is filled, so the reply is never separated from the `Msg` that has the
/// sink.
///
/// # Invariants
///
/// The driver owns `raw`, which comes from `lnh_msg_create_reply` for `ni`.
struct Reply {
    raw: NonNull<bindings::lnh_msg>,
    /// A reply does not keep its NI up.
    ni: Replier,
}

// SAFETY: Any thread may use and finalize a message.
unsafe impl Send for Msg {}

impl Msg {
    /// # Safety
    ///
    /// The invariants must hold, and nothing else may stand for the message.
    pub(super) unsafe fn from_raw(
        raw: NonNull<bindings::lnh_msg>,
        pages: bindings::lnh_pages,
    ) -> Self {
        Self {
            raw,
            pages,
            reply: None,
            since: 0,
        }
    }

    /// Starts timing a received message. Most messages end at once, and need no timing.
    pub(crate) fn start(&mut self) {
        self.since = clock::micros();
    }

    /// When LNet handed the message over to be sent, or `start` was called, in microseconds.
    pub(crate) fn since(&self) -> u64 {
        self.since
    }

    /// Whether [`Outgoing::expect_reply`] has given the message a reply. LNet makes only one reply
    /// for a GET.
    pub(crate) fn has_reply(&self) -> bool {
        self.reply.is_some()
    }

    /// What LNet could do if this message fails.
    pub(crate) fn failover(&self) -> bindings::lnh_failover {
        let mut failover = bindings::lnh_failover::default();
        // SAFETY: The message is ours, and `failover` is valid for writing.
        unsafe { bindings::lnh_msg_failover(self.raw.as_ptr(), &mut failover) };
        failover
    }

    /// The length of the buffer.
    pub(crate) fn len(&self) -> u32 {
        self.pages.len
    }

    /// Gives the message and its buffer back to LNet, and then its reply.
    ///
    /// This sleeps and may call into the driver again, so the caller must hold no lock.
    #[inline(always)]
    pub(crate) fn finalize(self, status: Status) {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: The message was ours, and is consumed.
        unsafe { bindings::lnh_msg_finalize(this.raw.as_ptr(), status.errno, status.health) };
        if let Some(reply) = this.reply.take() {
            let raw = reply.raw.as_ptr();
            // SAFETY: The reply was ours too, and is consumed. Its `Replier` keeps the NI valid,
            // and the length is within the sink.
            unsafe {
                bindings::lnh_msg_set_reply_len(reply.ni.as_raw(), raw, status.len.min(this.len()));
                bindings::lnh_msg_finalize(raw, status.errno, status.health);
            }
        }
    }
}

// SAFETY: The host keeps the vector's pages, whose entries cross no page boundary, for the driver
// until the message is finalized, which happens only when this value is consumed or dropped. The
// host says which pages may be written, and maps GPU pages.
unsafe impl Pages for Msg {
    fn vector(&self) -> Vector<'_> {
        let pages = self.pages;
        if pages.len == 0 || pages.vec.is_null() {
            return Vector::new(&[], 0, pages.len);
        }
        // SAFETY: The host keeps `count` entries valid and unchanged until the finalize.
        let entries = unsafe { core::slice::from_raw_parts(pages.vec, pages.count as usize) };
        Vector::new(entries, pages.offset, pages.len)
    }

    fn is_writable(&self) -> bool {
        self.pages.sink
    }

    fn foreign(&self) -> Option<&'static Foreign> {
        (self.pages.gpu && self.pages.len > 0).then_some(&GPU)
    }
}

impl Drop for Msg {
    fn drop(&mut self) {
        // The reply is adopted first, because the stray that was adopted last is finalized first.
        let reply = self.reply.as_ref().map(|reply| reply.raw);
        for raw in [reply, Some(self.raw)].into_iter().flatten() {
            // SAFETY: The message is ours, and is not used again.
            unsafe { strays::adopt(raw) };
        }
    }
}

/// A message to send.
///
/// # Invariants
///
/// The message came through `lnh_ops.send`, and the other fields are the host's description of it.
/// It has no reply.
pub(crate) struct Outgoing {
    msg: Msg,
    target: u64,
    direct_get: bool,
    held_back: u32,
}

impl Outgoing {
    /// # Safety
    ///
    /// The driver must own `raw` through `lnh_ops.send`, and nothing else may stand for it.
    pub(super) unsafe fn from_raw(raw: NonNull<bindings::lnh_msg>, since: u64) -> Self {
        let mut send = bindings::lnh_send::default();
        // SAFETY: The caller guarantees the message, and `send` is valid for writing.
        unsafe { bindings::lnh_msg_describe(raw.as_ptr(), &mut send) };
        // INVARIANT: All of this is the host's description.
        Self {
            msg: Msg {
                raw,
                pages: send.pages,
                reply: None,
                since,
            },
            target: send.target,
            direct_get: send.direct_get,
            held_back: send.held_back,
        }
    }

    pub(super) fn into_raw(self) -> NonNull<bindings::lnh_msg> {
        ManuallyDrop::new(self).msg.raw
    }

    /// The NID of the next hop.
    pub(crate) fn target(&self) -> u64 {
        self.target
    }

    /// Whether this is a GET whose next hop is its destination. Its buffer is then the sink.
    pub(crate) fn is_direct_get(&self) -> bool {
        self.direct_get
    }

    /// How many other messages to the same target waited in LNet for a credit.
    pub(crate) fn held_back(&self) -> u32 {
        self.held_back
    }

    pub(crate) fn header(&self, to: &mut Header) {
        // SAFETY: The message came through `send`, and `to` has the full size.
        unsafe { bindings::lnh_msg_header(self.msg.raw.as_ptr(), to.as_mut_ptr()) };
    }

    /// How an administrator's rule wants this message to fail, if one does. Ask only once.
    pub(crate) fn simulated_failure(&self) -> Option<Status> {
        // SAFETY: The message came through `send`.
        let health = unsafe { bindings::lnh_msg_simulated_failure(self.msg.raw.as_ptr()) };
        (health != 0).then(|| Status::failed(EINVAL, health))
    }

    pub(crate) fn msg(&self) -> &Msg {
        &self.msg
    }

    pub(crate) fn into_msg(self) -> Msg {
        self.msg
    }

    /// Turns a direct GET into one whose reply comes by RDMA.
    ///
    /// Any other message gets no reply, nor does a GET for which LNet cannot make one.
    pub(crate) fn expect_reply(self, ni: &Replier) -> Msg {
        let mut msg = self.msg;
        if self.direct_get {
            // SAFETY: The NI is valid, and the message is a direct GET. If LNet is resending a GET
            // that has had a reply, LNet makes no second reply.
            let raw = unsafe { bindings::lnh_msg_create_reply(ni.as_raw(), msg.raw.as_ptr()) };
            // INVARIANT: The host gives us the reply.
            msg.reply = NonNull::new(raw).map(|raw| Reply {
                raw,
                ni: ni.clone(),
            });
        }
        msg
    }
}
