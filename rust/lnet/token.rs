// SPDX-License-Identifier: GPL-2.0

//! Handing received headers to LNet, which cannot take any for an NI that is still starting.

use super::{Header, Ni, Replier};
use crate::support::{bindings, memory::gfp, prelude::*};
use core::ops::{Deref, DerefMut};
use kernel::error::to_result;

/// The only source of [`Token`]s.
///
/// # Invariants
///
/// LNet has published `ni`.
pub(crate) struct Published<'a, T> {
    pub(super) ni: &'a Ni<T>,
}

impl<T> Published<'_, T> {
    pub(crate) fn token(&self, value: T) -> Result<Token<T>> {
        let ni = self.ni.replier();
        // INVARIANT: The NI and `T` are those of `self.ni`, which LNet has published.
        Ok(Token(KBox::new(Inner { ni, value }, gfp()?)?))
    }
}

struct Inner<T> {
    ni: Replier,
    value: T,
}

/// A value that goes to LNet with a header, and comes back with the answer. Its NI's shutdown waits
/// until it is dropped.
///
/// # Invariants
///
/// LNet has published the NI, whose driver has `T` for its tokens.
pub(crate) struct Token<T>(KBox<Inner<T>>);

impl<T: Send> Ni<T> {
    /// Hands LNet a header from the hop `from`. `rdma` says that the data moves by RDMA.
    ///
    /// On success, `token` comes back through [`recv`](super::Interface::recv), during this call or later. LNet
    /// may also send from here, so the caller must hold no lock. Another NI's token fails with `EINVAL`.
    pub(crate) fn parse(
        &self,
        header: &Header,
        from: u64,
        token: Token<T>,
        rdma: bool,
    ) -> Result<(), (Error, Token<T>)> {
        if token.0.ni.as_raw() != self.as_raw() {
            return Err((EINVAL, token));
        }
        let token = KBox::into_raw(token.0).cast();
        // SAFETY: The NI is valid, and published since it has a token. The header has its full size, and
        // the driver's `recv` expects a token of this type.
        let result = to_result(unsafe {
            bindings::lnh_parse(self.as_raw(), header.as_ptr(), from, token, rdma)
        });
        // SAFETY: After an error the host does not use the token.
        result.map_err(|error| (error, unsafe { Token::from_raw(token) }))
    }
}

impl<T> Token<T> {
    /// # Safety
    ///
    /// [`Ni::parse`] must have given `raw` to the host for this `T`, and the host must be done with it.
    pub(super) unsafe fn from_raw(raw: *mut c_void) -> Self {
        // SAFETY: `raw` came from a `KBox<Inner<T>>` in `Ni::parse`.
        Self(unsafe { KBox::from_raw(raw.cast()) })
    }
}

impl<T> Deref for Token<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T> DerefMut for Token<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0.value
    }
}
