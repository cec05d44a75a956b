// SPDX-License-Identifier: GPL-2.0

//! Allocating on the way to a file system's storage.

use super::bindings;

/// Runs `work` so that no allocation in it, the RDMA core's included, starts I/O to reclaim memory.
/// That I/O could need this driver.
pub(crate) fn scope<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: This only sets a flag of the current task.
    let saved = unsafe { bindings::helper_memalloc_noio_save() };
    let result = work();
    // SAFETY: `saved` comes from this task's matching call, and scopes nest.
    unsafe { bindings::helper_memalloc_noio_restore(saved) };
    result
}
