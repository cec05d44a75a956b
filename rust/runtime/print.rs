// SPDX-License-Identifier: GPL-2.0

//! The kernel log, and panics.

use crate::bindings;
use core::fmt::{self, Write};

/// About as much as `printk()` keeps of one line.
const LINE_MAX: usize = 976;

struct Line {
    bytes: [u8; LINE_MAX],
    len: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.bytes.iter_mut().skip(self.len);
        for (to, from) in room.zip(text.bytes()) {
            *to = from;
            self.len = self.len.wrapping_add(1);
        }
        Ok(())
    }
}

/// Logs one line behind the module's name. It neither sleeps nor allocates.
///
/// Such a kernel's `printk()` cannot call back into Rust, so the line is made on the stack.
#[doc(hidden)]
#[inline(never)]
pub fn log(level: u32, text: fmt::Arguments<'_>) {
    let mut line = Line {
        bytes: [0; LINE_MAX],
        len: 0,
    };
    // What came before a failure is still worth reading.
    let _ = line.write_fmt(text);
    let text = line.bytes.get(..line.len).unwrap_or_default();
    let text = text.strip_suffix(b"\n").unwrap_or(text);
    // SAFETY: `text` has that many bytes.
    unsafe { bindings::runtime_log(level, text.as_ptr(), text.len()) };
}

/// Logs an error.
#[macro_export]
macro_rules! pr_err {
    ($($format:tt)+) => {
        $crate::print::log($crate::bindings::LOGLEVEL_ERR, format_args!($($format)+))
    };
}

/// Logs a warning.
#[macro_export]
macro_rules! pr_warn {
    ($($format:tt)+) => {
        $crate::print::log($crate::bindings::LOGLEVEL_WARNING, format_args!($($format)+))
    };
}

/// Logs a note.
#[macro_export]
macro_rules! pr_info {
    ($($format:tt)+) => {
        $crate::print::log($crate::bindings::LOGLEVEL_INFO, format_args!($($format)+))
    };
}

#[panic_handler]
fn panic(info: &core::panic::PanicInfo<'_>) -> ! {
    log(bindings::LOGLEVEL_EMERG, format_args!("{info}"));
    // objtool knows no function outside this object to be the end, so the loop tells it.
    loop {
        // SAFETY: This has no preconditions.
        unsafe { bindings::runtime_bug() };
    }
}
