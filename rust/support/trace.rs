// SPDX-License-Identifier: GPL-2.0

//! The tracepoints, which `include/ko2iblnd_events.h` defines.

use super::bindings;
use core::fmt;

type Line = super::line::Line<160>;

/// Names a connection in its events.
pub(crate) type Conn = bindings::helper_trace_conn;

/// The transfer that an event is about.
pub(crate) type Subject = bindings::helper_trace_subject;

impl Subject {
    pub(crate) fn new(cookie: [u8; 8], size: u32) -> Self {
        let cookie = u64::from_le_bytes(cookie);
        Self { cookie, size }
    }
}

fn text(bytes: &[u8]) -> bindings::helper_text {
    bindings::helper_text {
        start: bytes.as_ptr(),
        len: bytes.len(),
    }
}

/// Whether sends, receives or transfers are traced. If not, the caller need not describe them.
pub(crate) fn messages_enabled() -> bool {
    // SAFETY: This has no preconditions.
    unsafe { bindings::helper_trace_messages_enabled() }
}

pub(crate) fn ni(nid: u64, state: &str) {
    // SAFETY: The text is valid for the call.
    unsafe { bindings::helper_trace_ni(nid, text(state.as_bytes())) };
}

impl Conn {
    pub(crate) fn phase(&self, phase: fmt::Arguments<'_>) {
        Line::with(phase, |phase| {
            // SAFETY: The connection and the text are valid for the call.
            unsafe { bindings::helper_trace_phase(self, text(phase)) }
        });
    }

    pub(crate) fn close(&self, code: &str, cause: fmt::Arguments<'_>) {
        Line::with(cause, |cause| {
            // SAFETY: The connection and both texts are valid for the call.
            unsafe { bindings::helper_trace_close(self, text(code.as_bytes()), text(cause)) }
        });
    }

    pub(crate) fn send(&self, kind: &str, subject: Subject, credits: u8) {
        // SAFETY: Both pointers are valid for the call.
        unsafe { bindings::helper_trace_send(self, text(kind.as_bytes()), subject, credits) };
    }

    pub(crate) fn receive(&self, kind: &str, subject: Subject, credits: u8) {
        // SAFETY: Both pointers are valid for the call.
        unsafe { bindings::helper_trace_receive(self, text(kind.as_bytes()), subject, credits) };
    }

    /// `result` is the bytes that moved by RDMA, or a negative errno.
    pub(crate) fn transfer(&self, subject: Subject, result: i32, health: u32) {
        // SAFETY: The connection is valid for the call.
        unsafe { bindings::helper_trace_transfer(self, subject, result, health) };
    }
}
