// SPDX-License-Identifier: GPL-2.0

//! Names that C keeps in arrays.

use super::prelude::*;
use core::fmt;

/// A short name from C, such as an interface's or a device's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Name<const N: usize>(pub(crate) [c_char; N]);

impl<const N: usize> Name<N> {
    pub(crate) fn is_empty(&self) -> bool {
        self.bytes().is_empty()
    }

    /// What comes before the terminator.
    pub(crate) fn bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

impl<const N: usize> fmt::Display for Name<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.bytes().escape_ascii())
    }
}
