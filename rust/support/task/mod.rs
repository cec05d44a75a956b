// SPDX-License-Identifier: GPL-2.0

//! Tasks: state that is run whenever it is woken or its time has come.
//!
//! The `kernel` crate can neither create a workqueue or a thread, nor wait for work at unload.

mod threads;
mod workers;

pub(crate) use threads::Cpus;
pub(crate) use workers::{Spawner, Workers};

use super::{
    atomic::{Atomic, Full},
    bindings, clock,
    memory::gfp,
    noio,
    prelude::*,
};
use core::{cell::UnsafeCell, ptr::NonNull};
use kernel::{
    bindings::{timer_list, work_struct},
    container_of,
    sync::{Arc, ArcBorrow},
    types::Opaque,
};

/// When a task wants to run next, if nothing wakes it sooner.
pub(crate) enum Next {
    /// After the other tasks that are ready.
    Again,
    /// At about this time of [`clock::now`].
    Until(u64),
    /// Only when woken.
    Idle,
    /// Never. Its work is dropped.
    Done,
}

/// What a task runs: one call at a time, in process context, under [`noio::scope`].
pub(crate) trait Work: Send {
    /// Does what there is to do. It may be called for no reason.
    fn run(&mut self) -> Next;

    /// Where the next run should be.
    fn place(&self) -> Place {
        Place::Threads
    }
}

/// Where a task of [`Workers::on`] runs. Those of other workers all run on one workqueue.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    Threads,
    /// On a workqueue that runs only as many at once as a device takes commands.
    Commands,
    /// On an ordinary workqueue, for a long wait.
    Workqueue,
}

impl Spawner {
    pub(crate) fn task(&self) -> Result<(Task, Starter)> {
        let inner = Arc::pin_init(
            // INVARIANT: The starter has the right to run it.
            pin_init!(Inner {
                work <- Opaque::ffi_init(|work| {
                    // SAFETY: `work` is valid for writing and stays where it is.
                    unsafe { bindings::helper_init_work(work, Some(Inner::work_function)) }
                }),
                timer <- Opaque::ffi_init(|timer| {
                    // SAFETY: `timer` is valid for writing and stays where it is.
                    unsafe { bindings::helper_timer_setup(timer, Some(Inner::timer_function)) }
                }),
                state: Atomic::new(BUSY),
                next: UnsafeCell::new(None),
                running: UnsafeCell::new(None),
                spawner: self.clone(),
            }),
            gfp()?,
        )?;
        Ok((Task(inner.clone()), Starter(inner)))
    }
}

struct Running {
    work: KBox<dyn Work>,
    place: Place,
    /// Keeps the task alive for its timer.
    _task: Arc<Inner>,
}

/// Nobody has the right to run the task. Who changes this state takes that right.
const IDLE: u32 = 0;
/// Somebody has.
const BUSY: u32 = 1;
/// Somebody has, and must begin another run.
const WOKEN: u32 = 2;

/// # Invariants
///
/// - `next` and `running` belong to whoever has the right to run the task.
/// - While it is queued, `work` has that right and a reference to its `Inner`.
/// - `timer` is pending or running only while `running` holds a value.
#[pin_data]
struct Inner {
    #[pin]
    work: Opaque<work_struct>,
    #[pin]
    timer: Opaque<timer_list>,
    state: Atomic<u32>,
    /// The task behind it in the threads' queue.
    next: UnsafeCell<Option<NonNull<Inner>>>,
    running: UnsafeCell<Option<Running>>,
    spawner: Spawner,
}

// SAFETY: The work item and the timer may be used from any thread, and the work is `Send`.
unsafe impl Send for Inner {}
// SAFETY: They have their own locks, and by the invariants one thread at a time uses the cells.
unsafe impl Sync for Inner {}

impl Inner {
    /// Says whether it was idle.
    fn wake(self: ArcBorrow<'_, Self>) -> bool {
        let idle = self.state.xchg(WOKEN, Full) == IDLE;
        if idle {
            // SAFETY: The exchange took the right to run it.
            unsafe { self.queue() };
        }
        idle
    }

    /// # Safety
    ///
    /// The caller must have the right to run the task, and gives it up.
    unsafe fn queue(self: ArcBorrow<'_, Self>) {
        let reference = Arc::<Self>::from(self);
        // SAFETY: The caller has that right, and passes it on with the reference. The workqueues are
        // valid by the invariant of `Spawner`, and the work item is initialized and not queued.
        unsafe {
            let running = &*self.running.get();
            let place = running.as_ref().map(|running| running.place);
            let queue = match (&self.spawner.threads, place) {
                (Some((threads, _)), Some(Place::Threads)) => return threads.push(reference),
                (Some((_, commands)), Some(Place::Commands)) => commands,
                _ => &self.spawner.queue,
            };
            core::mem::forget(reference);
            bindings::helper_queue_work(queue.as_ptr(), self.work.get());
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
        // SAFETY: The work item is in an `Inner`, and passes on the reference and the right that it
        // was queued with.
        unsafe {
            let this = container_of!(work.cast::<Opaque<work_struct>>(), Self, work);
            Self::run(Arc::from_raw(this), false);
        }
    }

    /// Runs the task once. A caller that is `on_thread` gets it back, with the right to run it, if
    /// it should run there again.
    ///
    /// # Safety
    ///
    /// The caller must have that right, and gives it up.
    unsafe fn run(this: Arc<Self>, on_thread: bool) -> Option<Arc<Self>> {
        this.state.xchg(BUSY, Full);
        // SAFETY: The caller has the right, which is not given up while this is in use.
        let slot = unsafe { &mut *this.running.get() };
        let running = slot.as_mut()?;
        let next = noio::scope(|| running.work.run());
        let place = running.work.place();
        running.place = place;

        match next {
            Next::Again | Next::Idle => {}
            Next::Until(time) => {
                let left = u32::try_from(time.saturating_sub(clock::now())).unwrap_or(u32::MAX);
                // SAFETY: The timer is initialized, and `running` holds a value.
                unsafe { bindings::helper_timer_reduce(this.timer.get(), left.max(1)) };
            }
            Next::Done => {
                // SAFETY: The timer is initialized, and its function takes no lock that is held.
                unsafe { bindings::helper_timer_shutdown_sync(this.timer.get()) };
                // INVARIANT: The timer has stopped for good, and the task is never idle again.
                noio::scope(|| *slot = None);
                return None;
            }
        }
        if !matches!(next, Next::Again) && this.state.cmpxchg(BUSY, IDLE, Full).is_ok() {
            return None;
        }
        if on_thread && place == Place::Threads {
            return Some(this);
        }
        // SAFETY: The task has not become idle, so the right is still here.
        unsafe { this.as_arc_borrow().queue() };
        None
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

    /// Wakes `tasks` in turn, up to the first that was idle.
    pub(crate) fn wake_one(tasks: &[Self]) {
        tasks.iter().any(|task| task.0.as_arc_borrow().wake());
    }
}

/// The right to give a task its work, and to run it for the first time.
pub(crate) struct Starter(Arc<Inner>);

impl Starter {
    /// Runs `work` on another thread: now, and from then on until it is [`Next::Done`].
    pub(crate) fn start(self, work: KBox<impl Work + 'static>) {
        let place = work.place();
        let work = KBox::into_raw(work);
        // SAFETY: The pointer is that of a box. Linux 6.12 does not coerce the box itself.
        let work = unsafe { KBox::<dyn Work>::from_raw(work) };
        let running = Running {
            work,
            place,
            _task: self.0.clone(),
        };
        // SAFETY: This is the only `Starter`, and so has the right to run the task.
        unsafe {
            *self.0.running.get() = Some(running);
            self.0.as_arc_borrow().queue();
        }
    }
}
