// SPDX-License-Identifier: GPL-2.0

//! Read-only debugfs files.
//!
//! A file may stay open when the module is unloaded. With the `kernel` crate's debugfs files, that
//! causes a crash.

use super::{bindings, compat::seq_print, fault::Point, memory::gfp, prelude::*};
use core::fmt;
use kernel::sync::Arc;

/// Prints a file's contents. It may sleep.
pub(crate) type Show<T> = fn(&T, &mut fmt::Formatter<'_>) -> fmt::Result;

/// Lets other threads run between the entries of a long file.
pub(crate) fn between_entries() {
    Point::SlowRead.delay();
    super::task::cond_resched();
}

#[repr(C)]
struct File<T> {
    /// This field comes first, so that its address is that of the `File`.
    raw: bindings::helper_debugfs_file,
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
        unsafe { seq_print(out, format_args!("{}", &*file.cast::<Self>())) };
    }
}

/// A directory in the root of debugfs, if the kernel has debugfs. Dropping the directory waits for
/// the readers of its files.
///
/// # Invariants
///
/// `dentry` is this value's result from `debugfs_create_dir`. The files in it point to `files`.
pub(crate) struct Directory<T> {
    dentry: *mut kernel::bindings::dentry,
    files: KVec<File<T>>,
}

// SAFETY: Any thread may remove the directory, and the files already share `T` with other threads.
unsafe impl<T: Send + Sync> Send for Directory<T> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<T: Send + Sync> Sync for Directory<T> {}

impl<T: Send + Sync + 'static> Directory<T> {
    /// Makes a directory of files that show `data`.
    pub(crate) fn new(name: &CStr, data: &Arc<T>, listing: &[(&CStr, Show<T>)]) -> Result<Self> {
        let mut files = KVec::new();
        for &(_, show) in listing {
            let raw = bindings::helper_debugfs_file {
                show: Some(File::<T>::show),
                device: core::ptr::null_mut(),
            };
            let data = data.clone();
            files.push(File { raw, data, show }, gfp()?)?;
        }
        // SAFETY: The name is a C string.
        let dentry = unsafe { bindings::helper_debugfs_create_dir(name.as_ptr().cast()) };
        for ((name, _), file) in listing.iter().zip(&mut files) {
            let file = core::ptr::from_mut(file).cast();
            // SAFETY: debugfs takes its own errors as parents. The file stays where it is until
            // the directory has been removed.
            unsafe { bindings::helper_debugfs_create_file(name.as_ptr().cast(), dentry, file) };
        }
        // INVARIANT: `dentry` has just been created, and its files point to `files`.
        Ok(Self { dentry, files })
    }
}

impl<T> Drop for Directory<T> {
    fn drop(&mut self) {
        // SAFETY: The directory is ours. No read runs or starts after this.
        unsafe { bindings::helper_debugfs_remove(self.dentry) };
        for file in &mut self.files {
            // SAFETY: The file was created, and has been removed with its directory.
            unsafe { bindings::helper_debugfs_release_file(&mut file.raw) };
        }
    }
}
