// SPDX-License-Identifier: GPL-2.0

//! The debugfs directory.

use core::fmt;
use kernel::bindings::{dentry, seq_file};

use crate::{
    bindings::{minilnet_files, minilnet_files_create, minilnet_files_remove},
    compat::{prelude::*, seq_print},
    control, nets,
    stats::STATS,
};

struct Shown(fn(&mut fmt::Formatter<'_>) -> fmt::Result);

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0(f)
    }
}

/// # Safety
///
/// `line` must be valid for `len` bytes.
unsafe extern "C" fn control(line: *const u8, len: usize) -> c_int {
    // SAFETY: The caller guarantees that.
    let line = unsafe { core::slice::from_raw_parts(line, len) };
    control::run(line).map_or_else(Error::to_errno, |()| 0)
}

/// # Safety
///
/// `out` must be valid, and the caller's alone.
unsafe extern "C" fn stats(out: *mut seq_file) {
    // SAFETY: The caller guarantees `out`.
    unsafe { seq_print(out, format_args!("{}", Shown(|f| STATS.show(f)))) };
}

/// # Safety
///
/// `out` must be valid, and the caller's alone.
unsafe extern "C" fn nets(out: *mut seq_file) {
    // SAFETY: The caller guarantees `out`.
    unsafe { seq_print(out, format_args!("{}", Shown(nets::show))) };
}

static CALLBACKS: minilnet_files = minilnet_files {
    control: Some(control),
    stats: Some(stats),
    nets: Some(nets),
};

/// Dropping it waits for the files' readers and writers.
pub(crate) struct Files(*mut dentry);

// SAFETY: Any thread may remove the directory.
unsafe impl Send for Files {}

// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Files {}

impl Files {
    pub(crate) fn new() -> Self {
        // SAFETY: The callbacks last as long as the module, which an open file pins.
        Self(unsafe { minilnet_files_create(&CALLBACKS) })
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        // SAFETY: The directory is ours.
        unsafe { minilnet_files_remove(self.0) };
    }
}
