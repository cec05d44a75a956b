// SPDX-License-Identifier: GPL-2.0

//! Tasks: state that is run whenever it is woken or its time has come.
//!
//! The `kernel` crate can neither create a workqueue, nor wait for work at unload.

mod workers;

pub(crate) use workers::{Spawner, Workers, Workqueue};

use super::{
    atomic::{Atomic, Full},
    bindings, clock,
    fault::Point,
    memory::gfp,
    noio,
    prelude::*,
    timer::{Expire, Timer},
};
use core::cell::UnsafeCell;
use kernel::{bindings::work_struct, container_of, sync::Arc, types::Opaque};

/// When a task wants to run next, if nothing wakes it sooner.
pub(crate) enum Next {
    /// After the other tasks that are ready.
    Again,
    /// At about this time of [`clock::now`].
    Until(u64),
    /// Only when woken.
    Idle,
    /// Never. The task's work is dropped.
    Done,
}

/// What a task runs: one call at a time, in process context, under [`noio::scope`].
pub(crate) trait Work: Send {
    /// Does whatever work is pending. This may be called when there is none.
    fn run(&mut self) -> Next;

    /// Where the next run should be.
    fn place(&self) -> Place {
        Place::Ordinary
    }
}

/// The kind of workqueue that a task runs on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Place {
    /// A workqueue that memory reclaim does not wait for, so its tasks may flush any other work.
    Ordinary,
    /// A workqueue that makes progress without free memory. Its tasks must flush no ordinary work.
    Reclaim,
    /// An ordinary workqueue that runs only as many tasks at once as a device takes commands.
    Commands,
}

/// Something that is told of work. It may be used and dropped in any context.
pub(crate) trait Wake: Send + Sync {
    fn wake(&self);
}

impl<T: Wake> Expire for T {
    fn expire(&self) -> Option<u64> {
        self.wake();
        None
    }
}

/// Lets other threads have the CPU, in a run that may go on for long.
pub(crate) fn cond_resched() {
    // SAFETY: This has no preconditions.
    unsafe { bindings::helper_cond_resched() };
}

impl Spawner {
    pub(crate) fn task(&self) -> Result<(Task, Starter)> {
        let inner = pin_init!(Inner {
            work <- Opaque::ffi_init(|work| {
                // SAFETY: `work` is valid for writing and stays where it is.
                unsafe { bindings::helper_init_work(work, Some(Inner::work_function)) }
            }),
            state: Atomic::new(BUSY),
            running: UnsafeCell::new(None),
            spawner: self.clone(),
        });
        // INVARIANT: The starter has the right to run the task.
        let task = Task(Arc::pin_init(inner, gfp()?)?);
        Ok((task.clone(), Starter(Timer::new(task)?)))
    }
}

struct Running {
    work: KBox<dyn Work>,
    place: Place,
    /// The timer holds a reference to the task, and so also keeps an idle task alive.
    timer: Timer<Task>,
}

/// Nobody has the right to run the task. Whoever changes this state takes that right.
const IDLE: u32 = 0;
/// Somebody has the right to run the task.
const BUSY: u32 = 1;
/// Somebody has the right to run the task, and must begin another run.
const WOKEN: u32 = 2;

/// # Invariants
///
/// - `running` belongs to whoever has the right to run the task.
/// - While `work` is queued, it has that right and a reference to its `Inner`.
#[pin_data]
struct Inner {
    #[pin]
    work: Opaque<work_struct>,
    state: Atomic<u32>,
    running: UnsafeCell<Option<Running>>,
    spawner: Spawner,
}

// SAFETY: The work item may be used from any thread, and the work is `Send`.
unsafe impl Send for Inner {}
// SAFETY: The work item has its own lock, and by the invariants one thread at a time uses the cell.
unsafe impl Sync for Inner {}

impl Inner {
    /// # Safety
    ///
    /// The caller must have the right to run the task, and gives it up.
    unsafe fn queue(this: Arc<Self>) {
        // SAFETY: The caller has the right to run the task, and so owns `running`.
        let running = unsafe { &*this.running.get() };
        let place = running.as_ref().map_or(Place::Ordinary, |it| it.place);
        let (queue, work) = (this.spawner.queue(place), this.work.get());
        core::mem::forget(this);
        // SAFETY: The queue is valid by the invariant of `Spawner`. The work item is initialized
        // and not queued, and now has the right to run the task and the reference that `this` held.
        unsafe { bindings::helper_queue_work(queue, work) };
    }

    /// Makes the task idle, unless it has been woken or should run `again`.
    ///
    /// # Safety
    ///
    /// As for [`Inner::queue`].
    unsafe fn rest(this: Arc<Self>, again: bool) {
        if again || this.state.cmpxchg(BUSY, IDLE, Full).is_err() {
            // SAFETY: The task has not become idle, so this thread still has the right to run it.
            unsafe { Self::queue(this) };
        }
    }

    /// # Safety
    ///
    /// Only the work item of an `Inner` may call this.
    unsafe extern "C" fn work_function(work: *mut work_struct) {
        let work = work.cast::<Opaque<work_struct>>();
        // SAFETY: The work item is in an `Inner`, and passes on the reference that it was queued with.
        let this = unsafe { Arc::from_raw(container_of!(work, Self, work)) };
        this.state.xchg(BUSY, Full);
        // SAFETY: The work item also passes on the right to run the task, which is not given up
        // while `slot` is in use.
        let slot = unsafe { &mut *this.running.get() };
        let Some(running) = slot else { return };
        let next = noio::scope(|| running.work.run());
        running.place = running.work.place();
        match next {
            Next::Again | Next::Idle => {}
            Next::Until(time) => running.timer.start(time.saturating_sub(clock::now())),
            // The task is never idle again, so nobody else gets the right to run it.
            Next::Done => return noio::scope(|| *slot = None),
        }
        // SAFETY: This thread still has the right to run the task.
        unsafe { Self::rest(this, matches!(next, Next::Again)) };
    }
}

/// Wakes a task. It may be used, cloned and dropped in any context.
#[derive(Clone)]
pub(crate) struct Task(Arc<Inner>);

impl Task {
    /// Makes the task run once more after this call, if the task has started and is not done.
    pub(crate) fn wake(&self) {
        Point::Jitter.spin();
        if self.0.state.xchg(WOKEN, Full) == IDLE {
            // SAFETY: The exchange took the right to run the task.
            unsafe { Inner::queue(self.0.clone()) };
        }
    }
}

impl Wake for Task {
    fn wake(&self) {
        Task::wake(self);
    }
}

/// The right to give a task its work, and to run it for the first time.
pub(crate) struct Starter(Timer<Task>);

impl Starter {
    /// Runs `work` on another thread: now, and from then on until it is [`Next::Done`].
    pub(crate) fn start(self, work: KBox<impl Work + 'static>) {
        self.0.wake();
        self.start_idle(work);
    }

    /// Like `start`, but the first run waits until the task is woken.
    pub(crate) fn start_idle(self, work: KBox<impl Work + 'static>) {
        let (place, timer) = (work.place(), self.0);
        let work = KBox::into_raw(work);
        // SAFETY: The pointer is that of a box. Linux 6.12 does not coerce the box itself.
        let work = unsafe { KBox::<dyn Work>::from_raw(work) };
        let Task(inner) = Task::clone(&timer);
        // SAFETY: This is the only `Starter`, and so has the right to run the task.
        unsafe {
            *inner.running.get() = Some(Running { work, place, timer });
            Inner::rest(inner, false);
        }
    }
}
