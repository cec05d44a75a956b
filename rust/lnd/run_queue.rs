// SPDX-License-Identifier: GPL-2.0

//! A partition's connections that have work, and the runners that give them their turns.
//!
//! [`Turns`] decides when a connection joins the queue, and [`Runners`] decides when a runner
//! starts. The first `nscheds` runners are threads, because waking a work item costs about 800 more
//! instructions. The other runners, which replace runners that sleep, are tasks on the partition's
//! workqueue.

use crate::{
    proto::{
        runners::{Orders, Runner, Runners, STALL_TIME},
        turns::{Listing, Turns, Word},
    },
    support::{
        atomic::{Atomic, Full, Relaxed},
        compat::list_item,
        fault::Point,
        invariant::broken,
        irq_lock::IrqLock,
        memory::gfp,
        prelude::*,
        task::{self, Next, Place, Spawner, Task, Wake, Work},
        thread::{Cpus, Routine, Thread},
        timer::{Expire, Timer},
    },
};
use kernel::{
    list::{impl_list_arc_safe, AtomicTracker, List, ListArc, ListLinks, TryNewListArc},
    sync::{new_spinlock, Arc, SpinLock},
};

/// How many additional runners a partition has, to replace runners that sleep.
const TASKS: u32 = 256;

impl Word for Atomic<u32> {
    fn load(&self) -> u32 {
        Self::load(self, Relaxed)
    }

    fn compare_exchange(&self, old: u32, new: u32) -> Result<u32, u32> {
        self.cmpxchg(old, new, Full)
    }
}

/// What a [`Poller`] gives turns to.
pub(crate) trait Serve: Send + Sync {
    /// Serves a turn that the caller has taken. Returns the change to the queue that the end of the
    /// turn calls for.
    fn serve(&self) -> Listing;
}

/// A connection's place in the queue. Unlike the connection, it may be dropped in any context.
#[pin_data]
pub(crate) struct Poller {
    pub(crate) turns: Turns<Atomic<u32>>,
    #[pin]
    links: ListLinks,
    #[pin]
    tracker: AtomicTracker,
    /// The target holds a reference to this poller, so the poller is never dropped while it has a
    /// target.
    #[pin]
    target: SpinLock<Option<Arc<dyn Serve>>>,
    queue: Arc<Timer<Shared>>,
}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Poller { tracked_by tracker: AtomicTracker; }
}
list_item!(Poller, links);

impl Poller {
    /// Gives the poller's turns to `target` from now on.
    pub(crate) fn set_target(&self, target: Option<Arc<dyn Serve>>) {
        let _old = core::mem::replace(&mut *self.target.lock(), target);
    }

    /// Whether several threads may serve the poller's partition at once.
    pub(crate) fn is_parallel(&self) -> bool {
        self.queue.width > 1
    }

    /// Applies to the run queue the `listing` that the poller's [`Turns`] returned.
    #[inline]
    pub(crate) fn list(this: &Arc<Self>, listing: Listing) {
        if listing != Listing::default() {
            change(&this.queue, |state| state.list(this.clone(), listing));
        }
    }
}

impl Wake for Arc<Poller> {
    fn wake(&self) {
        Point::Jitter.spin();
        Poller::list(self, self.turns.wake());
    }
}

struct State {
    pollers: List<Poller>,
    runners: Runners,
    threads: KVec<Thread<ThreadWork>>,
    /// The idle runners, with the most recently active last. Both vectors have capacity for all
    /// their runners.
    idle_threads: KVec<usize>,
    idle_tasks: KVec<Task>,
    retired: bool,
}

impl State {
    fn list(&mut self, poller: Arc<Poller>, listing: Listing) {
        self.runners.hurry(listing.hurry);
        if listing.add && !self.retired {
            match ListArc::try_from_arc(poller) {
                Ok(poller) => self.pollers.push_back(poller),
                Err(_) => _ = broken!(),
            }
        }
    }

    /// Starts a runner if `orders` say so. Returns whether to start the stall timer.
    fn obey(&mut self, orders: Orders) -> bool {
        if orders.start {
            match self.idle_threads.pop() {
                Some(index) => self.threads.get(index).into_iter().for_each(Thread::wake),
                None => self.idle_tasks.pop().iter().for_each(Task::wake),
            }
        }
        orders.watch
    }

    /// Takes the turn of the first connection that has work.
    fn take(&mut self) -> Option<Arc<Poller>> {
        loop {
            let poller = self.pollers.pop_front()?.into_arc();
            let delisted = poller.turns.delist();
            self.runners.delisted(delisted.hurried);
            if delisted.taken {
                return Some(poller);
            }
        }
    }
}

#[pin_data]
struct Shared {
    #[pin]
    state: IrqLock<State>,
    width: u32,
}

impl Expire for Shared {
    fn expire(&self) -> Option<u64> {
        self.state.with(|state| {
            let orders = state.runners.expire(!state.pollers.is_empty());
            state.obey(orders).then_some(STALL_TIME)
        })
    }
}

#[inline(always)]
fn change<T>(queue: &Timer<Shared>, work: impl FnOnce(&mut State) -> T) -> T {
    queue.state.with(|state| {
        let result = work(state);
        let orders = state.runners.orders(!state.pollers.is_empty());
        if state.obey(orders) {
            queue.start(STALL_TIME);
        }
        result
    })
}

/// Serves turns until none is left for this runner, and then calls `rest` to mark the runner idle.
/// Returns `false` if the queue has been retired.
fn run(queue: &Timer<Shared>, rest: &dyn Fn(&mut State)) -> bool {
    let (mut runner, mut last, mut served) = (Runner::default(), None, false);
    loop {
        let next = change(queue, |state| {
            if let Some((poller, listing)) = last.take() {
                state.list(poller, listing);
            }
            let admitted = !state.retired && state.runners.admit(&mut runner);
            let poller = admitted.then(|| state.take()).flatten();
            if poller.is_none() && !state.retired {
                state.runners.leave(&mut runner);
                rest(state);
                // Stop the stall timer, so that it does not wake an idle CPU needlessly.
                if state.runners.unwatch(!state.pollers.is_empty()) {
                    queue.stop();
                }
            }
            poller.ok_or(!state.retired)
        });
        let poller = match next {
            Ok(poller) => poller,
            Err(goes_on) => return goes_on,
        };
        // Do not yield before the first turn, because the runner has only just got the CPU.
        if core::mem::replace(&mut served, true) {
            task::cond_resched();
        }
        let target = poller.target.lock().clone();
        let listing = target.map_or_else(|| poller.turns.end(false), |it| it.serve());
        last = Some((poller, listing));
    }
}

struct ThreadWork(Arc<Timer<Shared>>, usize);

impl Routine for ThreadWork {
    fn run(&self) {
        run(&self.0, &|state| {
            _ = state.idle_threads.push_within_capacity(self.1)
        });
    }
}

struct TaskWork(Arc<Timer<Shared>>, Task);

impl Work for TaskWork {
    fn run(&mut self) -> Next {
        match run(&self.0, &|state| {
            _ = state.idle_tasks.push_within_capacity(self.1.clone())
        }) {
            true => Next::Idle,
            false => Next::Done,
        }
    }

    fn place(&self) -> Place {
        Place::Reclaim
    }
}

/// A partition's run queue. It must outlive its pollers and its tasks.
#[derive(Clone)]
pub(crate) struct RunQueue(Arc<Timer<Shared>>);

impl RunQueue {
    /// Creates a queue that `width` runners serve at once, not counting runners that sleep.
    pub(crate) fn new(width: u32) -> Result<Self> {
        let width = width.max(1);
        let state = State {
            pollers: List::new(),
            runners: Runners::new(width, width.saturating_add(TASKS)),
            threads: KVec::with_capacity(width as usize, gfp()?)?,
            idle_threads: KVec::with_capacity(width as usize, gfp()?)?,
            idle_tasks: KVec::with_capacity(TASKS as usize, gfp()?)?,
            retired: false,
        };
        let shared = Timer::new(pin_init!(Shared { state <- IrqLock::new(state), width }))?;
        Ok(Self(Arc::new(shared, gfp()?)?))
    }

    /// Creates the runners, for the partition with this `number`. Even if this fails, they must be
    /// [retired](Self::retire).
    pub(crate) fn start(&self, number: u32, cpus: Cpus, spawner: &Spawner) -> Result {
        for index in 0..self.0.width as usize {
            let thread = Thread::new(number, cpus, ThreadWork(self.0.clone(), index))?;
            let _ = self.0.state.with(|state| {
                let _ = state.idle_threads.push_within_capacity(index);
                state.threads.push_within_capacity(thread)
            });
        }
        for _ in 0..TASKS {
            let (task, starter) = spawner.task()?;
            starter.start_idle(KBox::new(TaskWork(self.0.clone(), task.clone()), gfp()?)?);
            let _ = (self.0.state).with(|state| state.idle_tasks.push_within_capacity(task));
        }
        Ok(())
    }

    /// Tells the runners to end. Call this once no connection is left.
    pub(crate) fn retire(&self) {
        let (_threads, tasks) = self.0.state.with(|state| {
            state.retired = true;
            while state.pollers.pop_front().is_some() {}
            (
                core::mem::take(&mut state.threads),
                core::mem::take(&mut state.idle_tasks),
            )
        });
        tasks.iter().for_each(Task::wake);
    }

    pub(crate) fn poller(&self) -> Result<Arc<Poller>> {
        let poller = pin_init!(Poller {
            turns: Turns(Atomic::new(0)),
            links <- ListLinks::new(),
            tracker <- AtomicTracker::new(),
            target <- new_spinlock!(None),
            queue: self.0.clone(),
        });
        Arc::pin_init(poller, gfp()?)
    }
}
