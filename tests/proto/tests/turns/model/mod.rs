// SPDX-License-Identifier: GPL-2.0

//! The users of `Turns` and `Runners` in small, for whichever two the parent module has.
//!
//! Loom sees neither `Rc` nor `Cell`, so what the checks keep there orders no memory.

mod connection;
mod run_queue;

use super::{runners, turns};
use crate::scenario::{Event, Fault, Scenario};
use connection::Connection;
use run_queue::{RunQueue, RUNNERS};
use std::{cell::OnceCell, panic, rc::Rc};

/// How often loom may preempt a thread in one execution, unless `LOOM_MAX_PREEMPTIONS` is set.
const PREEMPTIONS: usize = 3;

struct Partition {
    width: u32,
    connections: [Connection; 2],
    queue: RunQueue,
    /// The first one. The execution goes on, since loom cannot unwind a thread that holds a lock.
    fault: OnceCell<Fault>,
}

impl Partition {
    fn require(&self, holds: bool, fault: Fault) {
        if !holds {
            self.fault.get_or_init(|| fault);
        }
    }

    /// Waits until no runner can go on, even after some `expiries`, and requires that no work is left.
    fn settle(&self, expiries: u32) {
        let mut asleep = self.queue.wait_for_quiet();
        for _ in 0..expiries {
            self.queue.tick();
            asleep = self.queue.wait_for_quiet();
        }
        let fault = if asleep {
            Fault::Stall
        } else {
            Fault::LostWakeUp
        };
        self.require(self.connections.iter().all(Connection::is_done), fault);
    }

    fn act(&self, event: Event) {
        match event {
            Event::Arrive(index, upcalls) => {
                if self.connections[index].complete(upcalls) {
                    self.wake(index);
                }
            }
            Event::Answer(index) => self.connections[index].answer(),
            Event::Refill(index) => {
                self.connections[index].refill();
                self.wake(index);
            }
            Event::Tick => self.queue.tick(),
            Event::Settle => self.settle(0),
            Event::Outwait => self.settle(2),
            Event::Rouse => self.queue.rouse(),
        }
    }
}

fn execute(scenario: &Scenario) -> Option<Fault> {
    let partition = Rc::new(Partition {
        width: scenario.width,
        connections: [Connection::new(), Connection::new()],
        queue: RunQueue::new(scenario.width),
        fault: OnceCell::new(),
    });
    let spawn = |task| {
        let partition = partition.clone();
        loom::thread::spawn(move || partition.run(task))
    };
    let threads: [_; RUNNERS] = std::array::from_fn(spawn);
    partition.queue.wait_for_quiet();

    loom::explore();
    for &event in scenario.events.iter().chain(&[Event::Rouse, Event::Settle]) {
        partition.act(event);
    }
    loom::stop_exploring();

    let rests = partition.connections.iter().all(Connection::rests);
    partition.require(
        rests && partition.queue.rests(scenario.width),
        Fault::Residue,
    );
    partition.queue.retire();
    for thread in threads {
        thread.join().unwrap();
    }
    partition.fault.get().copied()
}

/// Gives the fault of the first interleaving that has one.
pub fn check(scenario: &'static Scenario) -> Option<Fault> {
    let search = || {
        let mut builder = loom::model::Builder::new();
        builder.preemption_bound.get_or_insert(PREEMPTIONS);
        builder.expect_explicit_explore = true;
        builder.check(|| {
            if let Some(fault) = execute(scenario) {
                panic::resume_unwind(Box::new(fault));
            }
        });
    };
    let found = panic::catch_unwind(search).err()?.downcast();
    Some(*found.unwrap_or_else(|other| panic::resume_unwind(other)))
}
