// SPDX-License-Identifier: GPL-2.0

//! Formatting without allocating.

use core::fmt::{self, Write};

/// Formatted ASCII text, cut short at `N` bytes.
pub(crate) struct Line<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Line<N> {
    pub(crate) fn of(what: fmt::Arguments<'_>) -> Self {
        let mut line = Self {
            bytes: [0; N],
            len: 0,
        };
        // Writing to a line never fails.
        let _ = line.write_fmt(what);
        line
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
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

impl<const N: usize> fmt::Display for Line<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(core::str::from_utf8(self.bytes()).unwrap_or_default())
    }
}
