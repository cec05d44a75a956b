// SPDX-License-Identifier: GPL-2.0

//! Why a command failed.

use crate::compat::prelude::*;
use core::fmt;
use kernel::{alloc::AllocError, bindings};

/// An errno that the `kernel` crate has no name for.
#[derive(Clone, Copy)]
pub(crate) struct Errno(u32);

pub(crate) const EAFNOSUPPORT: Errno = Errno(bindings::EAFNOSUPPORT);
pub(crate) const EBADMSG: Errno = Errno(bindings::EBADMSG);
pub(crate) const EMSGSIZE: Errno = Errno(bindings::EMSGSIZE);
pub(crate) const ENETUNREACH: Errno = Errno(bindings::ENETUNREACH);
pub(crate) const ENODATA: Errno = Errno(bindings::ENODATA);
pub(crate) const EPROTO: Errno = Errno(bindings::EPROTO);
pub(crate) const ESHUTDOWN: Errno = Errno(bindings::ESHUTDOWN);
pub(crate) const ETIMEDOUT: Errno = Errno(bindings::ETIMEDOUT);

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        Error::from_errno(-(errno.0 as c_int))
    }
}

struct Text(KVec<u8>);

impl Text {
    fn of(what: fmt::Arguments<'_>) -> Option<Self> {
        let mut text = Self(KVec::new());
        fmt::write(&mut text, what).ok().map(|()| text)
    }
}

impl fmt::Write for Text {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        let result = self.0.extend_from_slice(more.as_bytes(), GFP_KERNEL);
        result.map_err(|_| fmt::Error)
    }
}

/// An error for the command's writer, and a reason for the log.
pub(crate) struct Failure {
    error: Error,
    reason: Option<Text>,
}

impl Failure {
    pub(crate) fn new(error: impl Into<Error>, reason: fmt::Arguments<'_>) -> Self {
        Self {
            error: error.into(),
            reason: Text::of(reason),
        }
    }

    /// Logs the failure of `verb`, and returns the error for user space.
    pub(crate) fn report(self, verb: &str) -> Error {
        let reason = self
            .reason
            .as_ref()
            .and_then(|text| core::str::from_utf8(&text.0).ok());
        let reason = reason.unwrap_or("failed");
        pr_err!("{}: {} ({})\n", verb, reason, self.error.to_errno());

        // A status can come from a peer, and must not restart the system call.
        if self.error.to_errno() <= ERESTARTSYS.to_errno() {
            EIO
        } else {
            self.error
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            error,
            reason: None,
        }
    }
}

impl From<AllocError> for Failure {
    fn from(error: AllocError) -> Self {
        Error::from(error).into()
    }
}

/// Makes a [`Failure`] from an errno and a formatted reason.
macro_rules! failure {
    ($error:expr, $($reason:tt)+) => {
        $crate::failure::Failure::new($error, format_args!($($reason)+))
    };
}
pub(crate) use failure;
