// SPDX-License-Identifier: GPL-2.0

//! Error codes that the `kernel` crate does not name, or not in every release.

use super::prelude::*;
use kernel::bindings;

/// An error code, as a positive number.
#[derive(Clone, Copy)]
pub(crate) struct Code(u32);

pub(crate) const EADDRINUSE: Code = Code(bindings::EADDRINUSE);
pub(crate) const EADDRNOTAVAIL: Code = Code(bindings::EADDRNOTAVAIL);
pub(crate) const ECONNREFUSED: Code = Code(bindings::ECONNREFUSED);
pub(crate) const EMSGSIZE: Code = Code(bindings::EMSGSIZE);
pub(crate) const ENETDOWN: Code = Code(bindings::ENETDOWN);
pub(crate) const ENOTRECOVERABLE: Code = Code(bindings::ENOTRECOVERABLE);
pub(crate) const EOPNOTSUPP: Code = Code(bindings::EOPNOTSUPP);
pub(crate) const EOVERFLOW: Code = Code(bindings::EOVERFLOW);
pub(crate) const ESHUTDOWN: Code = Code(bindings::ESHUTDOWN);
pub(crate) const ETIMEDOUT: Code = Code(bindings::ETIMEDOUT);
pub(crate) const EXDEV: Code = Code(bindings::EXDEV);

impl Code {
    /// The negative errno.
    pub(crate) fn to_errno(self) -> c_int {
        (self.0 as c_int).wrapping_neg()
    }
}

impl From<Code> for Error {
    fn from(code: Code) -> Self {
        Self::from_errno(code.to_errno())
    }
}

impl PartialEq<Code> for Error {
    fn eq(&self, code: &Code) -> bool {
        self.to_errno() == code.to_errno()
    }
}
