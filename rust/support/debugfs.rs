// SPDX-License-Identifier: GPL-2.0

//! Read-only debugfs files.
//!
//! Those of the `kernel` crate do not pin their module, so one that is open at unload is a crash.

use super::bindings;
use core::fmt;
use kernel::{prelude::*, seq_file::SeqFile, seq_print, sync::Arc};

/// Prints a file's contents. It may sleep.
pub(crate) type Show<T> = fn(&T, &mut fmt::Formatter<'_>) -> fmt::Result;

#[repr(C)]
struct File<T> {
    /// Comes first, so that its address is the file's.
    raw: bindings::helper_debugfs_file,
    name: &'static CStr,
    data: Arc<T>,
    show: Show<T>,
}

impl<T> fmt::Display for File<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.show)(&self.data, f)
    }
}

impl<T> File<T> {
    /// # Safety
    ///
    /// Only debugfs may call this, with the `raw` of a file that has not been removed.
    unsafe extern "C" fn show(
        file: *const bindings::helper_debugfs_file,
        out: *mut kernel::bindings::seq_file,
    ) {
        // SAFETY: `raw` starts a `File`, and `out` is this reader's alone.
        let (file, out) = unsafe { (&*file.cast::<Self>(), SeqFile::from_raw(out)) };
        seq_print!(out, "{}", format_args!("{file}"));
    }
}

/// A directory in the root of debugfs, if there is one. Dropping it waits for its readers.
///
/// # Invariants
///
/// `dentry` is null, or this value's result from `debugfs_create_dir`. The files in it point to
/// `files`, which never changes.
pub(crate) struct Directory<T> {
    dentry: *mut kernel::bindings::dentry,
    files: KVec<File<T>>,
}

// SAFETY: Any thread may remove the directory, and the files share `T` with others as it is.
unsafe impl<T: Send + Sync> Send for Directory<T> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<T: Send + Sync> Sync for Directory<T> {}

impl<T: Send + Sync> Directory<T> {
    /// Prepares a directory of files that show `data`.
    pub(crate) fn new(data: &Arc<T>, listing: &[(&'static CStr, Show<T>)]) -> Result<Self> {
        let mut files = KVec::new();
        for &(name, show) in listing {
            let raw = bindings::helper_debugfs_file {
                show: Some(File::<T>::show),
            };
            let data = data.clone();
            files.push(
                File {
                    raw,
                    name,
                    data,
                    show,
                },
                GFP_KERNEL,
            )?;
        }
        // INVARIANT: There is no directory yet.
        let dentry = core::ptr::null_mut();
        Ok(Self { dentry, files })
    }

    /// Creates the directory, unless that has been done.
    pub(crate) fn publish(&mut self, name: &CStr) {
        if !self.dentry.is_null() {
            return;
        }
        // SAFETY: The name is a C string.
        self.dentry = unsafe { bindings::helper_debugfs_create_dir(name.as_char_ptr()) };
        for file in &self.files {
            let (name, file) = (file.name.as_char_ptr(), core::ptr::from_ref(file).cast());
            // SAFETY: debugfs takes its own errors as parents. The file stays where it is until
            // the directory has been removed.
            unsafe { bindings::helper_debugfs_create_file(name, self.dentry, file) };
        }
    }
}

impl<T> Drop for Directory<T> {
    fn drop(&mut self) {
        // SAFETY: The directory is null or ours. No read runs or starts after this.
        unsafe { bindings::helper_debugfs_remove(self.dentry) };
    }
}
