// SPDX-License-Identifier: GPL-2.0

//! The kernel's error codes.

use crate::{alloc::AllocError, bindings, ffi::c_int};
use core::{convert::Infallible, fmt, num::NonZeroI32, num::TryFromIntError, str::Utf8Error};

/// The codes that have names.
pub mod code {
    macro_rules! codes {
        ($($name:ident)+) => {$(
            #[doc = concat!("`-", stringify!($name), "`.")]
            pub const $name: super::Error =
                super::Error::checked((crate::bindings::$name as i32).wrapping_neg()).unwrap();
        )+};
    }

    codes! {
        EACCES EAGAIN EBUSY EEXIST EFAULT EINTR EINVAL EIO ENODEV ENOENT ENOMEM ENOSPC EPIPE ERANGE
        ERESTARTSYS
    }
}

/// A negative errno.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Error(NonZeroI32);

/// A value or an [`Error`].
pub type Result<T = (), E = Error> = core::result::Result<T, E>;

impl Error {
    const fn checked(errno: c_int) -> Option<Self> {
        match NonZeroI32::new(errno) {
            Some(code) if errno < 0 && errno.unsigned_abs() <= bindings::MAX_ERRNO => {
                Some(Self(code))
            }
            _ => None,
        }
    }

    /// Takes a negative errno. Any other number becomes `EINVAL`.
    #[inline]
    pub fn from_errno(errno: c_int) -> Self {
        Self::checked(errno).unwrap_or(code::EINVAL)
    }

    /// The negative errno.
    #[inline]
    pub fn to_errno(self) -> c_int {
        self.0.get()
    }
}

/// The code's name, or its number on a kernel that keeps no names.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = [0; 32];
        // SAFETY: `text` has that many writable bytes.
        let len = unsafe { bindings::runtime_errname(text.as_mut_ptr(), text.len(), self.0.get()) };
        let text = text.get(..len).unwrap_or_default();
        match text.strip_prefix(b"-") {
            Some(name @ [b'E', ..]) => write!(f, "{}", name.escape_ascii()),
            _ => write!(f, "Error({})", self.0),
        }
    }
}

impl From<AllocError> for Error {
    fn from(_: AllocError) -> Self {
        code::ENOMEM
    }
}

impl From<TryFromIntError> for Error {
    fn from(_: TryFromIntError) -> Self {
        code::EINVAL
    }
}

impl From<Utf8Error> for Error {
    fn from(_: Utf8Error) -> Self {
        code::EINVAL
    }
}

impl From<Infallible> for Error {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}

/// Takes the result of a C function that fails with a negative errno.
#[inline]
pub fn to_result(status: c_int) -> Result {
    match status {
        0.. => Ok(()),
        _ => Err(Error::from_errno(status)),
    }
}

/// Takes the result of a C function that fails with `ERR_PTR()`.
pub fn from_err_ptr<T>(pointer: *mut T) -> Result<*mut T> {
    let errno = c_int::try_from(pointer as isize).ok();
    errno.and_then(Error::checked).map_or(Ok(pointer), Err)
}

/// Runs `body`, and gives its error to C as a negative errno.
pub fn from_result(body: impl FnOnce() -> Result<c_int>) -> c_int {
    body().unwrap_or_else(Error::to_errno)
}
