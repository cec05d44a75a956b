// SPDX-License-Identifier: GPL-2.0

//! Messages that were dropped instead of finalized.
//!
//! A lost message would block its NI's shutdown for ever. The message cannot be finalized where it
//! is dropped, because finalizing sleeps and re-enters the driver, so a work item finalizes it.

use crate::support::{
    atomic::{Acquire, Atomic, Relaxed, Release},
    bindings::{self, lnh_msg},
    prelude::*,
};
use core::ptr::NonNull;
use kernel::{bindings::work_struct, types::Opaque};

/// LNet's health status for a local error that is not worth a resend.
const LOCAL_ERROR: u32 = 5;

struct Work(Opaque<work_struct>);

// SAFETY: A work item may be queued and flushed from several threads at once.
unsafe impl Sync for Work {}

static WORK: Work = Work(Opaque::uninit());

/// The address of the last stray, whose scratch area leads to the one before.
static LAST: Atomic<usize> = Atomic::new(0);

extern "C" fn finalize_all(_: *mut work_struct) {
    let mut next = LAST.xchg(0, Acquire) as *mut lnh_msg;
    while let Some(msg) = NonNull::new(next) {
        // SAFETY: The exchange made the list ours. `adopt` built the list from messages that the
        // driver owns, and each message is finalized after its link has been read.
        unsafe {
            next = (*bindings::lnh_msg_scratch(msg.as_ptr())).next;
            bindings::lnh_msg_finalize(msg.as_ptr(), EIO.to_errno(), LOCAL_ERROR);
        }
    }
}

/// # Safety
///
/// This must be called once, before the other functions here.
pub(super) unsafe fn init() {
    // SAFETY: Nothing else uses the work item yet.
    unsafe { bindings::helper_init_work(WORK.0.get(), Some(finalize_all)) };
}

/// Fails a message later, without allocating or sleeping.
///
/// # Safety
///
/// The caller must own `msg`, and gives it up.
pub(super) unsafe fn adopt(msg: NonNull<lnh_msg>) {
    // The backtrace shows who dropped the message.
    crate::support::compat::warn_on!(true);
    crate::support::invariant::broken!();
    let mut last = LAST.load(Relaxed);
    loop {
        // SAFETY: The message is not published yet, so its scratch area is the caller's.
        unsafe { (*bindings::lnh_msg_scratch(msg.as_ptr())).next = last as *mut lnh_msg };
        match LAST.cmpxchg(last, msg.as_ptr() as usize, Release) {
            Ok(_) => break,
            Err(current) => last = current,
        }
    }
    // SAFETY: There is a message, so `init` has run. The system's workqueue always exists.
    unsafe { bindings::helper_queue_long_work(WORK.0.get()) };
}

/// Waits for the work item, which must finish before its messages or the module's code can go away.
pub(super) fn flush() {
    // SAFETY: Only a registration calls this, and it has run `init`.
    unsafe { kernel::bindings::flush_work(WORK.0.get()) };
}
