// SPDX-License-Identifier: GPL-2.0

//! Kernel threads that take tasks from one queue, and may run on any of some CPUs.
//!
//! A workqueue cannot do this. A bound one stops while a real-time task has its CPU, and a module
//! cannot keep an unbound one to LNet's partition. As in a workqueue, a task that sleeps holds up no
//! other: a manager looks for such, and lets another thread run in its place.

use super::{
    super::{bindings, clock, irq_lock::IrqLock, memory::gfp, prelude::*},
    Inner, Next, Spawner, Task, Work,
};
use core::ptr::NonNull;
use kernel::{bindings::cpumask, error::from_err_ptr, sync::Arc};

/// The threads that stay when there is no work, if the width allows as many.
const PERMANENT: usize = 4;
const MAX_THREADS: usize = 256;
/// How often the manager looks while tasks wait, or threads sleep in theirs.
const LOOK_TIME: u64 = 10;
/// A thread that nobody needed for this long ends.
const IDLE_TIME: u64 = 10_000;

/// A set of CPUs.
///
/// # Invariants
///
/// The mask outlives this module, and holds only possible CPUs.
#[derive(Clone, Copy)]
pub(crate) struct Cpus(*const cpumask);

// SAFETY: The mask is only read.
unsafe impl Send for Cpus {}
// SAFETY: As above.
unsafe impl Sync for Cpus {}

impl Cpus {
    /// # Safety
    ///
    /// The invariants must hold.
    pub(crate) unsafe fn from_raw(mask: *const cpumask) -> Self {
        Self(mask)
    }

    /// Their numbers.
    pub(crate) fn list(self) -> Result<KVec<u32>> {
        let (mut cpus, mut from) = (KVec::new(), 0);
        // SAFETY: The mask is valid, and any start is allowed.
        while let cpu @ 0.. = unsafe { bindings::helper_cpumask_next(from, self.0) } {
            cpus.push(cpu.unsigned_abs(), gfp()?)?;
            from = cpu.saturating_add(1);
        }
        Ok(cpus)
    }
}

type RawThread = *mut bindings::task_struct;

/// # Invariants
///
/// - `ready` gives the ends of a list through [`Inner::next`]. It owns a reference to each task in
///   it, and the right to run that.
/// - The threads in `idle` have not ended.
struct State {
    ready: Option<(NonNull<Inner>, NonNull<Inner>)>,
    /// The threads that wait for a task, with the latest last. It has room for all.
    idle: KVec<RawThread>,
    threads: usize,
    /// The threads that slept in a task when the manager last looked.
    blocked: usize,
    /// The fewest that were idle since the manager last ended some.
    fewest_idle: usize,
    /// The manager will look again soon.
    watched: bool,
    retired: bool,
}

// SAFETY: The tasks are `Send` and `Sync`, and any thread may wake another.
unsafe impl Send for State {}

impl State {
    /// # Safety
    ///
    /// The caller must have the right to run `task`, and gives it up.
    unsafe fn push(&mut self, task: Arc<Inner>) {
        // SAFETY: The pointer of an `Arc` is not null. With the right to run a task goes its link,
        // and the list has the right to run the last one.
        unsafe {
            *task.next.get() = None;
            let task = NonNull::new_unchecked(Arc::into_raw(task).cast_mut());
            let first = self.ready.map_or(task, |(first, last)| {
                *last.as_ref().next.get() = Some(task);
                first
            });
            self.ready = Some((first, task));
        }
    }

    /// Gives a task, with the right to run it.
    fn pop(&mut self) -> Option<Arc<Inner>> {
        let (first, last) = self.ready?;
        // SAFETY: By the invariants, the link and a reference are the list's.
        unsafe {
            self.ready = (*first.as_ref().next.get()).map(|next| (next, last));
            Some(Arc::from_raw(first.as_ptr()))
        }
    }

    fn has_room(&self, width: usize) -> bool {
        self.threads < (width.saturating_add(self.idle.len())).saturating_add(self.blocked)
    }

    /// Wakes the thread whose caches are warmest, and says whether one was idle.
    fn wake_one(&mut self) -> bool {
        let Some(thread) = self.idle.pop() else {
            return false;
        };
        self.fewest_idle = self.fewest_idle.min(self.idle.len());
        // SAFETY: It was idle, and takes the lock again before it ends.
        unsafe { bindings::helper_thread_wake(thread) };
        true
    }
}

/// The tasks that wait for a thread.
#[pin_data]
pub(super) struct RunQueue {
    #[pin]
    state: IrqLock<State>,
    cpus: Cpus,
    /// The threads that may be runnable at once.
    width: usize,
    manager: Task,
}

impl RunQueue {
    /// # Safety
    ///
    /// The caller must have the right to run `task`, and gives it up.
    pub(super) unsafe fn push(&self, task: Arc<Inner>) {
        let unserved = self.state.with(|state| {
            // SAFETY: The caller guarantees that.
            unsafe { state.push(task) };
            let served = state.has_room(self.width) && state.wake_one();
            !served && !core::mem::replace(&mut state.watched, true)
        });
        if unserved {
            self.manager.wake();
        }
    }

    /// # Safety
    ///
    /// This must be a kernel thread's function, and `queue` a [`RunQueue`] that outlives the thread.
    unsafe extern "C" fn serve(queue: *mut c_void) -> c_int {
        // SAFETY: The caller guarantees the queue. Its mask is valid.
        let (queue, thread) = unsafe {
            let queue = &*queue.cast::<Self>();
            (queue, bindings::helper_thread_enter(queue.cpus.0))
        };
        let mut again = None;
        loop {
            let next = queue.state.with(|state| {
                if let Some(task) = again.take() {
                    // SAFETY: Running it gave the right back.
                    unsafe { state.push(task) };
                }
                let next = state.pop();
                if next.is_none() {
                    // There is room for every thread.
                    let _ = state.idle.push_within_capacity(thread);
                    // SAFETY: The sleep follows.
                    unsafe { bindings::helper_thread_prepare_to_sleep() };
                }
                next
            });
            if let Some(task) = next {
                // SAFETY: The queue gave the right to run it.
                again = unsafe { Inner::run(task, true) };
                // SAFETY: No lock is held.
                unsafe { bindings::helper_cond_resched() };
                continue;
            }
            // SAFETY: This is a kernel thread, which has prepared and holds no lock.
            let goes_on = unsafe { bindings::helper_thread_sleep() };
            queue.state.with(|state| {
                state.idle.retain(|other| *other != thread);
                // It may have been woken for a task as well.
                if !goes_on && state.ready.is_some() {
                    state.wake_one();
                }
            });
            if !goes_on {
                return 0;
            }
        }
    }
}

/// Dropping it waits for the thread to end, which it does when it next has no task.
///
/// # Invariants
///
/// `raw` is a thread that serves `_queue`, and that only this value stops.
struct Thread {
    raw: RawThread,
    _queue: Arc<RunQueue>,
}

// SAFETY: Any thread may stop another.
unsafe impl Send for Thread {}

impl Thread {
    fn new(queue: &Arc<RunQueue>, number: u32) -> Result<Self> {
        let data = Arc::as_ptr(queue).cast_mut().cast();
        // SAFETY: The function expects a queue, which the result keeps until the thread has ended.
        let raw = from_err_ptr(unsafe {
            bindings::helper_thread_start(Some(RunQueue::serve), data, number)
        })?;
        // INVARIANT: It has just been started.
        Ok(Self {
            raw,
            _queue: queue.clone(),
        })
    }

    fn is_runnable(&self) -> bool {
        // SAFETY: The thread has not been stopped.
        unsafe { bindings::helper_thread_is_runnable(self.raw) }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: The thread is ours to stop.
        unsafe { bindings::helper_thread_stop(self.raw) };
    }
}

struct Manager {
    threads: KVec<Thread>,
    queue: Arc<RunQueue>,
    number: u32,
    next_trim: u64,
}

impl Manager {
    fn permanent(&self) -> usize {
        self.queue.width.min(PERMANENT)
    }

    fn add_thread(&mut self) -> Result {
        self.threads.reserve(1, gfp()?)?;
        let thread = Thread::new(&self.queue, self.number)?;
        self.threads
            .push_within_capacity(thread)
            .map_err(|_| ENOSPC)?;
        let count = self.threads.len();
        self.queue.state.with(|state| state.threads = count);
        Ok(())
    }

    /// Ends the threads that nobody has needed since the last call.
    fn trim(&mut self) {
        let permanent = self.permanent();
        while let Some(surplus) = self.queue.state.with(|state| {
            let left = state.fewest_idle.checked_sub(1);
            let Some(left) = left.filter(|_| state.threads > permanent) else {
                state.fewest_idle = state.idle.len();
                return None;
            };
            // Once it is not listed, it is not woken for a task that could hold up its end.
            let thread = state.idle.remove(0).ok()?;
            (state.fewest_idle, state.threads) = (left, state.threads.saturating_sub(1));
            Some(thread)
        }) {
            self.threads.retain(|thread| thread.raw != surplus);
        }
    }
}

impl Work for Manager {
    fn run(&mut self) -> Next {
        let width = self.queue.width;
        let seen = self.queue.state.with(|state| {
            let asleep = self.threads.iter().filter(|thread| !thread.is_runnable());
            state.blocked = asleep.count().saturating_sub(state.idle.len());
            let waiting = state.ready.is_some();
            state.watched = waiting || state.blocked > 0;
            let short = waiting && state.has_room(width) && !state.wake_one();
            (!state.retired).then_some((short, state.watched))
        });
        let Some((short, watched)) = seen else {
            return Next::Done;
        };
        if short && self.threads.len() < MAX_THREADS {
            // Without it the task waits for a thread that exists.
            let _ = self.add_thread();
        }

        let now = clock::now();
        if now >= self.next_trim {
            self.next_trim = now.saturating_add(IDLE_TIME);
            self.trim();
        }
        if watched {
            Next::Until(now.saturating_add(LOOK_TIME))
        } else if self.threads.len() > self.permanent() {
            Next::Until(self.next_trim)
        } else {
            Next::Idle
        }
    }
}

/// A queue with threads, which end some time after this is dropped.
pub(super) struct Threads(Arc<RunQueue>);

impl Threads {
    pub(super) fn new(cpus: Cpus, width: usize, number: u32, manager: &Spawner) -> Result<Self> {
        let (task, starter) = manager.task()?;
        let state = State {
            ready: None,
            idle: KVec::with_capacity(MAX_THREADS, gfp()?)?,
            threads: 0,
            blocked: 0,
            fewest_idle: 0,
            watched: false,
            retired: false,
        };
        let queue = pin_init!(RunQueue {
            state <- IrqLock::new(state),
            cpus,
            width: width.max(1),
            manager: task,
        });
        let queue = Arc::pin_init(queue, gfp()?)?;
        let mut manager = Manager {
            threads: KVec::new(),
            queue: queue.clone(),
            number,
            next_trim: 0,
        };
        (0..manager.permanent()).try_for_each(|_| manager.add_thread())?;
        starter.start(KBox::new(manager, gfp()?)?);
        Ok(Self(queue))
    }

    pub(super) fn queue(&self) -> Arc<RunQueue> {
        self.0.clone()
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.0.state.with(|state| state.retired = true);
        self.0.manager.wake();
    }
}
