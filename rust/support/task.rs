// SPDX-License-Identifier: GPL-2.0

//! Tasks: state that a workqueue runs whenever it is woken or its time has come.
//!
//! The `kernel` crate can neither create a workqueue, nor choose a work item's CPU, nor wait for
//! work at unload.

use super::{
    atomic::{Acquire, Atomic, Release},
    bindings, clock,
    memory::gfp,
    noio,
    prelude::*,
    tether::{self, Anchor, Tether},
};
use core::{cell::UnsafeCell, ptr::NonNull};
use kernel::{
    bindings::{timer_list, work_struct, workqueue_struct},
    container_of,
    sync::{Arc, ArcBorrow},
    types::Opaque,
};

/// Lets a workqueue choose the CPU.
const ANY_CPU: c_int = bindings::HELPER_ANY_CPU as c_int;

/// When a task wants to run next, if nothing wakes it sooner.
pub(crate) enum Flow {
    /// After the other work on its CPU.
    Again,
    /// At about this time of [`clock::now`].
    Until(u64),
    /// Only when woken.
    Idle,
    /// Never. Its actor is dropped.
    Done,
}

/// What a task runs: one call at a time, in process context, under [`noio::scope`].
pub(crate) trait Actor: Send {
    /// Does what there is to do. It may be called for no reason.
    fn run(&mut self) -> Flow;
}

/// # Invariants
///
/// The pointer is a workqueue that this value owns.
struct OwnedQueue(NonNull<workqueue_struct>);

impl Drop for OwnedQueue {
    fn drop(&mut self) {
        // SAFETY: The queue is ours, and `Workers` drops it after every `Spawner` is gone.
        unsafe { kernel::bindings::destroy_workqueue(self.0.as_ptr()) };
    }
}

/// A workqueue. Dropping it waits for all of its tasks.
pub(crate) struct Workers {
    // Dropped in this order.
    spawner: Spawner,
    _anchor: Anchor,
    _queue: OwnedQueue,
}

// SAFETY: A workqueue may be used and destroyed from any thread.
unsafe impl Send for OwnedQueue {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for OwnedQueue {}

impl Workers {
    /// Makes a per-CPU workqueue that makes progress during reclaim, with `number` in its name.
    pub(crate) fn new(number: u32) -> Result<Self> {
        // SAFETY: This has no preconditions.
        let queue = unsafe { bindings::helper_alloc_workqueue(number) };
        // INVARIANT: The queue is new.
        Self::around(OwnedQueue(NonNull::new(queue).ok_or(ENOMEM)?))
    }

    /// Makes a workqueue that reclaim does not wait for, so its tasks may flush any other work.
    pub(crate) fn plain() -> Result<Self> {
        // SAFETY: This has no preconditions.
        let queue = unsafe { bindings::helper_alloc_plain_workqueue() };
        // INVARIANT: The queue is new.
        Self::around(OwnedQueue(NonNull::new(queue).ok_or(ENOMEM)?))
    }

    fn around(queue: OwnedQueue) -> Result<Self> {
        let (anchor, tether) = tether::pair()?;
        Ok(Self {
            // INVARIANT: The anchor is dropped before the queue.
            spawner: Spawner {
                queue: queue.0,
                _tether: tether,
            },
            _anchor: anchor,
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
/// `queue` is valid, because of the tether.
#[derive(Clone)]
pub(crate) struct Spawner {
    queue: NonNull<workqueue_struct>,
    _tether: Tether,
}

// SAFETY: Work may be queued from any thread.
unsafe impl Send for Spawner {}
// SAFETY: Work may be queued from several threads at once.
unsafe impl Sync for Spawner {}

impl Spawner {
    /// Makes a task that runs on `cpu`, or wherever it is woken if there is none.
    pub(crate) fn task(&self, cpu: Option<Cpu>) -> Result<(Task, Starter)> {
        let inner = Arc::pin_init(
            pin_init!(Inner {
                work <- Opaque::ffi_init(|work| {
                    // SAFETY: `work` is valid for writing and stays where it is.
                    unsafe { bindings::helper_init_work(work, Some(Inner::work_function)) }
                }),
                timer <- Opaque::ffi_init(|timer| {
                    // SAFETY: `timer` is valid for writing and stays where it is.
                    unsafe { bindings::helper_timer_setup(timer, Some(Inner::timer_function)) }
                }),
                started: Atomic::new(false),
                running: UnsafeCell::new(None),
                cpu: cpu.map_or(ANY_CPU, |cpu| cpu.0),
                spawner: self.clone(),
            }),
            gfp()?,
        )?;
        Ok((Task(inner.clone()), Starter(inner)))
    }
}

/// The number of a possible CPU. Work for one that is offline runs elsewhere.
#[derive(Clone, Copy)]
pub(crate) struct Cpu(c_int);

impl Cpu {
    /// Lists the CPUs of a mask.
    ///
    /// # Safety
    ///
    /// `mask` must be valid for the call, and hold only possible CPUs.
    pub(crate) unsafe fn list(mask: *const kernel::bindings::cpumask) -> Result<KVec<Self>> {
        let mut cpus = KVec::new();
        let mut from = 0;
        // SAFETY: The caller vouches for `mask`, and any start is allowed.
        while let cpu @ 0.. = unsafe { bindings::helper_cpumask_next(from, mask) } {
            cpus.push(Self(cpu), gfp()?)?;
            from = cpu.saturating_add(1);
        }
        Ok(cpus)
    }

    pub(crate) fn number(self) -> u32 {
        self.0.unsigned_abs()
    }
}

struct Running {
    actor: KBox<dyn Actor>,
    /// Keeps the task alive for its timer.
    _task: Arc<Inner>,
}

/// # Invariants
///
/// - `work` owns one reference to its `Inner` for each time that it is queued.
/// - `running` belongs to the [`Starter`] until `started` is set, and to the work function after.
/// - `timer` is pending or running only while `running` holds a value.
#[pin_data]
struct Inner {
    #[pin]
    work: Opaque<work_struct>,
    #[pin]
    timer: Opaque<timer_list>,
    started: Atomic<bool>,
    running: UnsafeCell<Option<Running>>,
    cpu: c_int,
    spawner: Spawner,
}

// SAFETY: The work item and the timer may be used from any thread, and the actor is `Send`.
unsafe impl Send for Inner {}
// SAFETY: They have their own locks, and by the invariants one thread at a time uses `running`.
unsafe impl Sync for Inner {}

impl Inner {
    fn wake(self: ArcBorrow<'_, Self>) {
        let reference = Arc::into_raw(Arc::<Self>::from(self));
        // SAFETY: The queue is valid by the invariant of `Spawner`, `cpu` is possible or the
        // wildcard, and the work item is initialized and kept alive by `reference`.
        let queued = unsafe {
            kernel::bindings::queue_work_on(self.cpu, self.spawner.queue.as_ptr(), self.work.get())
        };
        if !queued {
            // SAFETY: The work was pending already, so the reference is still ours.
            drop(unsafe { Arc::from_raw(reference) });
        }
    }

    /// # Safety
    ///
    /// Only the timer of an `Inner` may call this.
    unsafe extern "C" fn timer_function(timer: *mut timer_list) {
        // SAFETY: The timer is in an `Inner`, which by the invariants is in an `Arc` that
        // `running` keeps alive until this function has returned.
        let this = unsafe {
            ArcBorrow::from_raw(container_of!(
                timer.cast::<Opaque<timer_list>>(),
                Self,
                timer
            ))
        };
        this.wake();
    }

    /// # Safety
    ///
    /// Only the work item of an `Inner` may call this.
    unsafe extern "C" fn work_function(work: *mut work_struct) {
        // SAFETY: The work item is in an `Inner`, and passes on the reference that it was queued
        // with.
        let this = unsafe {
            Arc::from_raw(container_of!(
                work.cast::<Opaque<work_struct>>(),
                Self,
                work
            ))
        };
        if !this.started.load(Acquire) {
            return;
        }
        // SAFETY: The task has started, and a work item that stays on one queue with one function
        // never runs twice at once.
        let slot = unsafe { &mut *this.running.get() };
        let Some(running) = slot else {
            return;
        };

        match noio::scope(|| running.actor.run()) {
            Flow::Again => this.as_arc_borrow().wake(),
            Flow::Until(time) => {
                let left = u32::try_from(time.saturating_sub(clock::now())).unwrap_or(u32::MAX);
                // SAFETY: The timer is initialized, and `running` holds a value.
                unsafe { bindings::helper_timer_reduce(this.timer.get(), left.max(1)) };
            }
            Flow::Idle => {}
            Flow::Done => {
                // SAFETY: The timer is initialized, and its function takes no lock of ours.
                unsafe { bindings::helper_timer_shutdown_sync(this.timer.get()) };
                // INVARIANT: The timer has stopped for good.
                noio::scope(|| *slot = None);
            }
        }
    }
}

/// Wakes a task. It may be used, cloned and dropped in any context.
#[derive(Clone)]
pub(crate) struct Task(Arc<Inner>);

impl Task {
    /// Has the task run once more after this call, if it has started and is not done.
    pub(crate) fn wake(&self) {
        self.0.as_arc_borrow().wake();
    }
}

/// The right to give a task its actor.
pub(crate) struct Starter(Arc<Inner>);

impl Starter {
    /// Runs `actor` now, and from then on until it is [`Flow::Done`].
    pub(crate) fn start(self, actor: KBox<impl Actor + 'static>) {
        let actor = KBox::into_raw(actor);
        // SAFETY: The pointer is that of a box. Linux 6.12 does not coerce the box itself.
        let actor = unsafe { KBox::<dyn Actor>::from_raw(actor) };
        let running = Running {
            actor,
            _task: self.0.clone(),
        };
        // SAFETY: `started` is not set yet, and this is the only `Starter`.
        unsafe { *self.0.running.get() = Some(running) };
        self.0.started.store(true, Release);
        self.0.as_arc_borrow().wake();
    }
}
