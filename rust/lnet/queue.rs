// SPDX-License-Identifier: GPL-2.0

//! A queue of messages that lives in the messages.

use super::Outgoing;
use crate::support::bindings::{self, lnh_msg, lnh_scratch};
use core::{mem::ManuallyDrop, ptr::NonNull};

/// Messages that wait to be sent. Queueing never allocates.
///
/// # Invariants
///
/// `rest` gives the ends of a list of messages that this value owns as it would an [`Outgoing`],
/// linked through their scratch areas. It is empty unless there is a `front`.
#[derive(Default)]
pub(crate) struct MsgQueue {
    front: Option<Outgoing>,
    rest: Option<(NonNull<lnh_msg>, NonNull<lnh_msg>)>,
    len: usize,
}

// SAFETY: The pointers stand for `Outgoing` values, which are `Send`.
unsafe impl Send for MsgQueue {}

impl MsgQueue {
    pub(crate) fn front(&self) -> Option<&Outgoing> {
        self.front.as_ref()
    }

    /// Calls `visit` for each message, from the front.
    pub(crate) fn each(&self, mut visit: impl FnMut(&Outgoing)) {
        self.front.iter().for_each(&mut visit);
        let mut next = self.rest.map(|(first, _)| first);
        while let Some(raw) = next {
            // SAFETY: By the invariants the message is ours, and `push` filled its scratch area.
            let scratch = unsafe { bindings::lnh_msg_scratch(raw.as_ptr()).read() };
            // SAFETY: The message was an `Outgoing`. The rebuilt value is lent only while the queue
            // is borrowed, and is never dropped.
            let msg = ManuallyDrop::new(unsafe { Outgoing::from_raw(raw, scratch.word as u64) });
            visit(&msg);
            next = NonNull::new(scratch.next);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub(crate) fn push(&mut self, msg: Outgoing) {
        self.len = self.len.wrapping_add(1);
        match self.front {
            None => self.front = Some(msg),
            Some(_) => self.link(msg),
        }
    }

    #[inline(always)]
    fn link(&mut self, msg: Outgoing) {
        let (since, raw) = (msg.msg().since(), msg.into_raw());
        let scratch = lnh_scratch {
            next: core::ptr::null_mut(),
            word: since as usize,
        };
        // SAFETY: The message is ours, and so is its scratch area.
        unsafe { bindings::lnh_msg_scratch(raw.as_ptr()).write(scratch) };
        self.rest = Some(match self.rest {
            Some((first, last)) => {
                // SAFETY: By the invariants the last message is ours too, and so is its scratch
                // area.
                unsafe { (*bindings::lnh_msg_scratch(last.as_ptr())).next = raw.as_ptr() };
                (first, raw)
            }
            None => (raw, raw),
        });
    }

    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<Outgoing> {
        let msg = self.front.take()?;
        self.len = self.len.wrapping_sub(1);
        if self.rest.is_some() {
            self.advance();
        }
        Some(msg)
    }

    /// Moves the first message of `rest` to `front`, which must be empty.
    #[inline(never)]
    fn advance(&mut self) {
        if let Some((first, last)) = self.rest {
            // SAFETY: By the invariants the message is ours, and `push` filled its scratch area.
            let scratch = unsafe { bindings::lnh_msg_scratch(first.as_ptr()).read() };
            self.rest = NonNull::new(scratch.next).map(|next| (next, last));
            // SAFETY: The message was an `Outgoing`, and has just left the list.
            self.front = Some(unsafe { Outgoing::from_raw(first, scratch.word as u64) });
        }
    }

    /// Moves all of `other` to the back.
    pub(crate) fn append(&mut self, other: &mut Self) {
        while let Some(msg) = other.pop() {
            self.push(msg);
        }
    }
}

impl Drop for MsgQueue {
    fn drop(&mut self) {
        while self.pop().is_some() {}
    }
}
