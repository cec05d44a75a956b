// SPDX-License-Identifier: GPL-2.0

//! The run queue, after `lnd/run_queue.rs`, and what the kernel does for its tasks and its timer.

use super::{
    runners::{Orders, Runner, Runners},
    turns::Listing,
    Partition,
};
use crate::scenario::Fault;
use loom::sync::{Condvar, Mutex, MutexGuard};
use std::{collections::VecDeque, mem};

pub const RUNNERS: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Task {
    Running,
    Idle,
    Asleep,
    Retired,
}

struct State {
    listed: VecDeque<usize>,
    runners: Runners,
    tasks: [Task; RUNNERS],
    timer_runs: bool,
    roused: bool,
}

type Locked<'a> = MutexGuard<'a, State>;

pub struct RunQueue {
    state: Mutex<State>,
    wake_ups: [Condvar; RUNNERS],
    quiet: Condvar,
}

/// The fields of `runners` that come before those about stalls, which need not return to their start.
fn counts(runners: &Runners) -> String {
    let all = format!("{runners:?}");
    let (counts, _) = all.split_once("stalls").unwrap();
    assert!(["idle", "awake", "starting", "hurried"]
        .iter()
        .all(|it| counts.contains(it)));
    counts.into()
}

impl RunQueue {
    pub fn new(width: u32) -> Self {
        let state = State {
            listed: VecDeque::new(),
            runners: Runners::new(width, RUNNERS as u32),
            tasks: [Task::Running; RUNNERS],
            timer_runs: false,
            roused: false,
        };
        Self {
            state: Mutex::new(state),
            wake_ups: Default::default(),
            quiet: Condvar::new(),
        }
    }

    fn lock(&self) -> Locked<'_> {
        self.state.lock().unwrap()
    }

    /// Whether it is as it began.
    pub fn rests(&self, width: u32) -> bool {
        let (state, first) = (self.lock(), Runners::new(width, RUNNERS as u32));
        state.listed.is_empty() && counts(&state.runners) == counts(&first)
    }

    /// Wakes the first task that waits as `from`, and says whether there was one.
    fn unblock(&self, state: &mut State, from: Task, to: Task) -> bool {
        let Some(task) = state.tasks.iter().position(|&it| it == from) else {
            return false;
        };
        state.tasks[task] = to;
        self.wake_ups[task].notify_one();
        true
    }

    /// Has `task` wait while it is idle or asleep.
    fn schedule<'a>(&self, mut state: Locked<'a>, task: usize) -> Locked<'a> {
        if !state.tasks.contains(&Task::Running) {
            self.quiet.notify_one();
        }
        while matches!(state.tasks[task], Task::Idle | Task::Asleep) {
            state = self.wake_ups[task].wait(state).unwrap();
        }
        state
    }

    /// Waits until no task runs, and says whether one sleeps in an upcall.
    pub fn wait_for_quiet(&self) -> bool {
        let mut state = self.lock();
        while state.tasks.contains(&Task::Running) {
            state = self.quiet.wait(state).unwrap();
        }
        state.tasks.contains(&Task::Asleep)
    }

    pub fn sleep(&self, task: usize) {
        let mut state = self.lock();
        if !state.roused {
            state.tasks[task] = Task::Asleep;
            drop(self.schedule(state, task));
        }
    }

    pub fn rouse(&self) {
        let mut state = self.lock();
        state.roused = true;
        while self.unblock(&mut state, Task::Asleep, Task::Running) {}
    }

    pub fn retire(&self) {
        let mut state = self.lock();
        while self.unblock(&mut state, Task::Idle, Task::Retired) {}
    }

    fn obey(&self, state: &mut State, ask: fn(&mut Runners, bool) -> Orders) {
        let Orders { start, watch } = ask(&mut state.runners, !state.listed.is_empty());
        state.timer_runs |= watch;
        if start {
            assert!(
                self.unblock(state, Task::Idle, Task::Running),
                "no runner is idle"
            );
        }
    }

    pub fn tick(&self) {
        let mut state = self.lock();
        if mem::take(&mut state.timer_runs) {
            self.obey(&mut state, Runners::expire);
        }
    }
}

impl Partition {
    fn add(&self, state: &mut State, index: usize, listing: Listing) {
        state.runners.hurry(listing.hurry);
        if listing.add {
            self.require(!state.listed.contains(&index), Fault::ListedTwice);
            state.listed.push_back(index);
        }
    }

    pub fn list(&self, index: usize, listing: Listing) {
        if listing != Listing::default() {
            let mut state = self.queue.lock();
            self.add(&mut state, index, listing);
            self.queue.obey(&mut state, Runners::orders);
        }
    }

    pub fn wake(&self, index: usize) {
        self.list(index, self.connections[index].turns.wake());
    }

    /// Takes the turn of the first connection that has work.
    fn take(&self, state: &mut State) -> Option<usize> {
        loop {
            let index = state.listed.pop_front()?;
            let delisted = self.connections[index].turns.delist();
            state.runners.delisted(delisted.hurried);
            if delisted.taken {
                self.hold(index);
                return Some(index);
            }
        }
    }

    /// The life of a runner's task.
    pub fn run(&self, task: usize) {
        let mut state = self.queue.lock();
        loop {
            state.tasks[task] = Task::Idle;
            self.queue.obey(&mut state, Runners::orders);
            state = self.queue.schedule(state, task);
            if state.tasks[task] == Task::Retired {
                return;
            }
            let mut runner = Runner::default();
            while state.runners.admit(&mut runner) {
                let Some(index) = self.take(&mut state) else {
                    break;
                };
                self.queue.obey(&mut state, Runners::orders);
                drop(state);
                let listing = self.serve(index, task);
                state = self.queue.lock();
                self.add(&mut state, index, listing);
            }
            state.runners.leave(&mut runner);
            let waiting = !state.listed.is_empty();
            state.timer_runs &= !state.runners.unwatch(waiting);
        }
    }
}
