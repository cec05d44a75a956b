// SPDX-License-Identifier: GPL-2.0

//! A partition's connections that have work, and the tasks that give them their turns.
//!
//! [`Turns`] decides when a connection joins the queue, and [`Runners`] when a task starts.

use crate::{
    proto::{
        runners::{Orders, Runner, Runners, STALL_TIME},
        turns::{Listing, Turns, Word},
    },
    support::{
        atomic::{Atomic, Full, Relaxed},
        compat::list_item,
        invariant::broken,
        irq_lock::IrqLock,
        memory::gfp,
        prelude::*,
        task::{self, Next, Place, Spawner, Task, Wake, Work},
        timer::{Expire, Timer},
    },
};
use kernel::{
    list::{impl_list_arc_safe, AtomicTracker, List, ListArc, ListLinks, TryNewListArc},
    sync::{new_spinlock, Arc, SpinLock},
};

/// The upcalls of one partition that may sleep at once.
const RUNNERS: u32 = 256;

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
    /// Uses a turn that the caller has taken, and gives what its end has asked for.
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
    /// It refers to this poller, which so cannot be dropped with it.
    #[pin]
    target: SpinLock<Option<Arc<dyn Serve>>>,
    queue: Arc<Timer<Shared>>,
}

impl_list_arc_safe! {
    impl ListArcSafe<0> for Poller { tracked_by tracker: AtomicTracker; }
}
list_item!(Poller, links);

impl Poller {
    /// Gives its turns to `target` from now on.
    pub(crate) fn set_target(&self, target: Option<Arc<dyn Serve>>) {
        let _old = core::mem::replace(&mut *self.target.lock(), target);
    }

    /// Whether several threads may serve its partition at once.
    pub(crate) fn is_parallel(&self) -> bool {
        self.queue.width > 1
    }

    /// Does what its [`Turns`] have asked for.
    #[inline]
    pub(crate) fn list(this: &Arc<Self>, listing: Listing) {
        if listing != Listing::default() {
            change(&this.queue, |state| state.list(this.clone(), listing));
        }
    }
}

impl Wake for Arc<Poller> {
    fn wake(&self) {
        Poller::list(self, self.turns.wake());
    }
}

struct State {
    pollers: List<Poller>,
    runners: Runners,
    /// The one that ran last is last. There is room for all.
    idle: KVec<Task>,
    retired: bool,
}

impl State {
    fn list(&mut self, poller: Arc<Poller>, listing: Listing) {
        self.runners.hurry(listing.hurry);
        if listing.add {
            match ListArc::try_from_arc(poller) {
                Ok(poller) => self.pollers.push_back(poller),
                Err(_) => _ = broken!(),
            }
        }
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

impl Shared {
    /// Runs `work` under the lock, and starts a runner if it says so. Says whether to start the timer.
    fn obey(&self, work: impl FnOnce(&mut State) -> Orders) -> bool {
        let (task, watch) = self.state.with(|state| {
            let Orders { start, watch } = work(state);
            (start.then(|| state.idle.pop()).flatten(), watch)
        });
        task.iter().for_each(Task::wake);
        watch
    }
}

impl Expire for Shared {
    fn expire(&self) -> Option<u64> {
        let watch = self.obey(|state| state.runners.expire(!state.pollers.is_empty()));
        watch.then_some(STALL_TIME)
    }
}

fn change(queue: &Timer<Shared>, work: impl FnOnce(&mut State)) {
    let watch = queue.obey(|state| {
        work(state);
        state.runners.orders(!state.pollers.is_empty())
    });
    if watch {
        queue.start(STALL_TIME);
    }
}

struct RunnerWork {
    queue: Arc<Timer<Shared>>,
    task: Task,
}

impl Work for RunnerWork {
    fn run(&mut self) -> Next {
        let (mut runner, mut last) = (Runner::default(), None);
        loop {
            let (mut poller, mut retired) = (None, false);
            change(&self.queue, |state| {
                if let Some((poller, listing)) = last.take() {
                    state.list(poller, listing);
                }
                retired = state.retired;
                poller = (state.runners.admit(&mut runner).then(|| state.take())).flatten();
                if poller.is_none() && !retired {
                    state.runners.leave(&mut runner);
                    let _ = state.idle.push_within_capacity(self.task.clone());
                }
            });
            let Some(poller) = poller else {
                return if retired { Next::Done } else { Next::Linger };
            };
            let target = poller.target.lock().clone();
            let listing = target.map_or_else(|| poller.turns.end(false), |it| it.serve());
            last = Some((poller, listing));
            task::cond_resched();
        }
    }

    fn place(&self) -> Place {
        Place::Reclaim
    }
}

/// It must outlive its pollers and its tasks.
#[derive(Clone)]
pub(crate) struct RunQueue(Arc<Timer<Shared>>);

impl RunQueue {
    /// Makes one that `width` tasks serve at once, unless they sleep.
    pub(crate) fn new(width: u32) -> Result<Self> {
        let state = State {
            pollers: List::new(),
            runners: Runners::new(width, RUNNERS),
            idle: KVec::with_capacity(RUNNERS as usize, gfp()?)?,
            retired: false,
        };
        let shared = Timer::new(pin_init!(Shared { state <- IrqLock::new(state), width }))?;
        Ok(Self(Arc::new(shared, gfp()?)?))
    }

    /// Gives it its tasks. Even after a failure, they must be [retired](Self::retire).
    pub(crate) fn start(&self, spawner: &Spawner) -> Result {
        for _ in 0..RUNNERS {
            let ((task, starter), queue) = (spawner.task()?, self.0.clone());
            let work = KBox::new(RunnerWork { queue, task }, gfp()?)?;
            let task = work.task.clone();
            starter.start_idle(work);
            let _ = self
                .0
                .state
                .with(|state| state.idle.push_within_capacity(task));
        }
        Ok(())
    }

    /// Has its tasks end, once no connection is left.
    pub(crate) fn retire(&self) {
        let idle = self.0.state.with(|state| {
            state.retired = true;
            core::mem::take(&mut state.idle)
        });
        idle.iter().for_each(Task::wake);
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
