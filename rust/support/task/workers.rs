// SPDX-License-Identifier: GPL-2.0

//! What runs tasks: an unbound workqueue, and perhaps threads on some CPUs.

use super::{
    super::{
        bindings,
        prelude::*,
        shutdown::{self, ShutdownRef, ShutdownWait},
    },
    threads::{Cpus, RunQueue, Threads},
};
use core::ptr::NonNull;
use kernel::{bindings::workqueue_struct, sync::Arc};

/// The tasks of one [`Workers::on`] that may wait for a device at once. mlx5 has as many command slots.
const COMMANDS: c_int = 32;

/// # Invariants
///
/// The pointer is a workqueue that this value owns.
struct Workqueue(NonNull<workqueue_struct>);

// SAFETY: A workqueue may be used and destroyed from any thread.
unsafe impl Send for Workqueue {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Workqueue {}

impl Drop for Workqueue {
    fn drop(&mut self) {
        // SAFETY: The queue is ours, and `Workers` drops it after every `Spawner` is gone.
        unsafe { kernel::bindings::destroy_workqueue(self.0.as_ptr()) };
    }
}

impl Workqueue {
    fn new(max_active: c_int) -> Result<Self> {
        // SAFETY: This has no preconditions.
        let queue = unsafe { bindings::helper_alloc_workqueue(max_active) };
        // INVARIANT: The queue is new.
        NonNull::new(queue).map(Self).ok_or(ENOMEM)
    }
}

/// Dropping it waits for all of its tasks.
pub(crate) struct Workers {
    // Dropped in this order.
    spawner: Spawner,
    _wait: ShutdownWait,
    _threads: Option<(Threads, Workqueue)>,
    _queue: Workqueue,
}

impl Workers {
    /// Makes a workqueue that reclaim does not wait for, so its tasks may flush any other work.
    pub(crate) fn plain() -> Result<Self> {
        Self::new(None)
    }

    /// Adds threads with `number` in their name, of which `width` run at once on `cpus`. A few always
    /// exist, and so make progress during reclaim. `manager` adds and removes the others, and must
    /// outlive the result.
    pub(crate) fn on(cpus: Cpus, width: usize, number: u32, manager: &Spawner) -> Result<Self> {
        let threads = Threads::new(cpus, width, number, manager)?;
        Self::new(Some((threads, Workqueue::new(COMMANDS)?)))
    }

    fn new(threads: Option<(Threads, Workqueue)>) -> Result<Self> {
        let queue = Workqueue::new(0)?;
        let (wait, shutdown_ref) = shutdown::pair()?;
        Ok(Self {
            // INVARIANT: The wait is dropped before the queues and the threads.
            spawner: Spawner {
                queue: queue.0,
                threads: (threads.as_ref())
                    .map(|(threads, commands)| (threads.queue(), commands.0)),
                _shutdown_ref: shutdown_ref,
            },
            _wait: wait,
            _threads: threads,
            _queue: queue,
        })
    }

    pub(crate) fn spawner(&self) -> Spawner {
        self.spawner.clone()
    }
}

/// Makes tasks on one [`Workers`].
///
/// # Invariants
///
/// The workqueues are valid, and the run queue is served, because of the `ShutdownRef`.
#[derive(Clone)]
pub(crate) struct Spawner {
    pub(super) queue: NonNull<workqueue_struct>,
    /// The threads, and the workqueue for [`Place::Commands`](super::Place::Commands).
    pub(super) threads: Option<(Arc<RunQueue>, NonNull<workqueue_struct>)>,
    _shutdown_ref: ShutdownRef,
}

// SAFETY: Work may be queued from any thread.
unsafe impl Send for Spawner {}
// SAFETY: Work may be queued from several threads at once.
unsafe impl Sync for Spawner {}
