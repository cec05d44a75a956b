// SPDX-License-Identifier: GPL-2.0

//! The unbound workqueues that run tasks.

use super::{
    super::{
        bindings,
        prelude::*,
        shutdown::{self, ShutdownRef, ShutdownWait},
    },
    Place,
};
use core::ptr::NonNull;
use kernel::bindings::workqueue_struct;

/// # Invariants
///
/// The pointer is a workqueue that this value owns.
pub(crate) struct Workqueue(NonNull<workqueue_struct>);

// SAFETY: A workqueue may be used and destroyed from any thread.
unsafe impl Send for Workqueue {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Workqueue {}

impl Workqueue {
    /// # Safety
    ///
    /// `raw` must be null, or a workqueue that the caller gives up.
    pub(crate) unsafe fn from_raw(raw: *mut workqueue_struct) -> Result<Self> {
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }
}

impl Drop for Workqueue {
    fn drop(&mut self) {
        // SAFETY: The queue is ours, and `Workers` drops it after every `Spawner` is gone.
        unsafe { kernel::bindings::destroy_workqueue(self.0.as_ptr()) };
    }
}

/// The workqueues for a set of tasks. Dropping this value waits for all of those tasks.
pub(crate) struct Workers {
    // Dropped in this order.
    spawner: Spawner,
    _wait: ShutdownWait,
    _queues: (Workqueue, Option<[Workqueue; 2]>),
}

impl Workers {
    /// Makes workers that run every task, whatever its [`Place`], on one workqueue that memory
    /// reclaim does not wait for.
    pub(crate) fn plain() -> Result<Self> {
        // SAFETY: The call has no preconditions, and gives a new queue or null.
        let queue = unsafe { Workqueue::from_raw(bindings::helper_alloc_workqueue()) }?;
        Self::with(queue, None)
    }

    /// Makes workers with the workqueue that `make` gives for each [`Place`].
    pub(crate) fn new(make: impl Fn(Place) -> Result<Workqueue>) -> Result<Self> {
        let special = [make(Place::Reclaim)?, make(Place::Commands)?];
        Self::with(make(Place::Ordinary)?, Some(special))
    }

    fn with(ordinary: Workqueue, special: Option<[Workqueue; 2]>) -> Result<Self> {
        let (wait, shutdown_ref) = shutdown::pair()?;
        let [reclaim, commands] =
            (special.as_ref()).map_or([ordinary.0; 2], |[first, second]| [first.0, second.0]);
        Ok(Self {
            // INVARIANT: The wait is dropped before the queues.
            spawner: Spawner {
                ordinary: ordinary.0,
                reclaim,
                commands,
                _shutdown_ref: shutdown_ref,
            },
            _wait: wait,
            _queues: (ordinary, special),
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
/// The workqueues are valid, because of the `ShutdownRef`.
#[derive(Clone)]
pub(crate) struct Spawner {
    ordinary: NonNull<workqueue_struct>,
    reclaim: NonNull<workqueue_struct>,
    commands: NonNull<workqueue_struct>,
    _shutdown_ref: ShutdownRef,
}

// SAFETY: Work may be queued from any thread.
unsafe impl Send for Spawner {}
// SAFETY: Work may be queued from several threads at once.
unsafe impl Sync for Spawner {}

impl Spawner {
    pub(super) fn queue(&self, place: Place) -> *mut workqueue_struct {
        match place {
            Place::Ordinary => self.ordinary.as_ptr(),
            Place::Reclaim => self.reclaim.as_ptr(),
            Place::Commands => self.commands.as_ptr(),
        }
    }
}
