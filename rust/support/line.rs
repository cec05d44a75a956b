// SPDX-License-Identifier: GPL-2.0

//! Formatting without allocating.

use core::fmt::{self, Write};

/// Formatted ASCII text, cut short at `N` bytes.
pub(crate) struct Line<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Line<N> {
    /// Calls `take` with the bytes of `what`. Returning a line would put it on the stack twice.
    pub(crate) fn with<T>(what: fmt::Arguments<'_>, take: impl FnOnce(&[u8]) -> T) -> T {
        let mut line = Self {
            bytes: [0; N],
            len: 0,
        };
        // Writing to a line never fails.
        let _ = line.write_fmt(what);
        take(line.bytes.get(..line.len).unwrap_or_default())
    }
}

impl<const N: usize> Write for Line<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (to, from) in self.bytes.iter_mut().skip(self.len).zip(text.bytes()) {
            *to = from;
            self.len = self.len.saturating_add(1);
        }
        Ok(())
    }
}
