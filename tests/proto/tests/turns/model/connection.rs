// SPDX-License-Identifier: GPL-2.0

//! An open connection that only receives, after `lnd/conn/channel.rs` and `lnd/conn/shared.rs`.

use super::{
    turns::{Listing, Turns, Word},
    Partition,
};
use crate::scenario::{Fault, Upcall};
use loom::sync::{
    atomic::{AtomicU32, Ordering::*},
    Mutex,
};
use std::{cell::Cell, collections::VecDeque, mem};

/// Completions in a batch, and batches in a turn.
const BATCH: usize = 2;
const BUDGET: u32 = 2;

pub struct Atomic(AtomicU32);

impl Word for Atomic {
    fn load(&self) -> u32 {
        self.0.load(Relaxed)
    }

    fn compare_exchange(&self, old: u32, new: u32) -> Result<u32, u32> {
        self.0.compare_exchange(old, new, AcqRel, Relaxed)
    }
}

struct CompletionQueue {
    entries: VecDeque<Upcall>,
    armed: bool,
}

/// What the connection's lock protects.
#[derive(Default)]
struct Channel {
    batch: VecDeque<Upcall>,
    /// Receives that have been answered and not posted.
    answered: usize,
    refills_seen: u32,
}

pub struct Connection {
    pub turns: Turns<Atomic>,
    channel: Mutex<Channel>,
    device: Mutex<CompletionQueue>,
    /// Only the wake-up publishes this.
    refills: AtomicU32,
    /// For the checks: upcalls and posts that are owed, and whether a thread has the turn.
    owed: Cell<usize>,
    held: Cell<bool>,
}

impl Connection {
    pub fn new() -> Self {
        Self {
            turns: Turns(Atomic(AtomicU32::new(0))),
            channel: Mutex::default(),
            device: Mutex::new(CompletionQueue {
                entries: VecDeque::new(),
                armed: true,
            }),
            refills: AtomicU32::new(0),
            owed: Cell::new(0),
            held: Cell::new(false),
        }
    }

    pub fn is_done(&self) -> bool {
        self.owed.get() == 0
    }

    /// Whether it is as it began, and so ready for the next message.
    pub fn rests(&self) -> bool {
        self.turns.0.load() == 0 && self.device.lock().unwrap().armed
    }

    fn owe(&self, count: usize) {
        self.owed.set(self.owed.get() + count);
    }

    fn pay(&self, count: usize) {
        self.owed.set(self.owed.get() - count);
    }

    /// Says whether an interrupt follows.
    pub fn complete(&self, upcalls: &[Upcall]) -> bool {
        let mut device = self.device.lock().unwrap();
        self.owe(upcalls.len());
        device.entries.extend(upcalls);
        mem::take(&mut device.armed)
    }

    pub fn refill(&self) {
        self.owe(1);
        self.refills.fetch_add(1, Relaxed);
    }

    pub fn answer(&self) {
        let mut channel = self.channel.lock().unwrap();
        self.owe(1);
        channel.answered += 1;
        if !self.turns.is_due() {
            self.post(&mut channel);
        }
    }

    fn post(&self, channel: &mut Channel) {
        let refills = self.refills.load(Relaxed);
        let new = refills - mem::replace(&mut channel.refills_seen, refills);
        self.pay(mem::take(&mut channel.answered) + new as usize);
    }

    /// Gets a batch, or else arms the queue.
    fn poll(&self, channel: &mut Channel) -> bool {
        let mut device = self.device.lock().unwrap();
        let count = device.entries.len().min(BATCH);
        channel.batch.extend(device.entries.drain(..count));
        device.armed |= count == 0;
        count > 0
    }

    /// Goes on with a turn until it pauses for an upcall, or ends, perhaps ahead of its last one.
    fn advance(&self, batches: &mut u32, parallel: bool) -> Step {
        let (mut channel, mut upcall) = (self.channel.lock().unwrap(), None);
        let (paused, listing) = loop {
            upcall = upcall.or_else(|| channel.batch.pop_front());
            if !channel.batch.is_empty() {
                break (true, self.turns.pause(parallel));
            }
            let spent = *batches == 0;
            if spent || !self.poll(&mut channel) {
                // The driver also posts between batches, and must not depend on that.
                self.post(&mut channel);
                break (false, self.turns.end(spent));
            }
            *batches -= 1;
        };
        self.held.set(false);
        Step {
            upcall,
            paused,
            listing,
        }
    }
}

struct Step {
    upcall: Option<Upcall>,
    paused: bool,
    listing: Listing,
}

impl Partition {
    /// Notes that the caller has been told that it has the turn.
    pub fn hold(&self, index: usize) {
        self.require(
            !self.connections[index].held.replace(true),
            Fault::TwoHaveTheTurn,
        );
    }

    /// Uses a turn that `task` has taken, and gives what its end has asked for.
    pub fn serve(&self, index: usize, task: usize) -> Listing {
        let (connection, mut batches) = (&self.connections[index], BUDGET);
        loop {
            let step = connection.advance(&mut batches, self.width > 1);
            let Some(upcall) = step.upcall else {
                return step.listing;
            };
            self.list(index, step.listing);
            connection.pay(1);
            if upcall == Upcall::Slow {
                self.queue.sleep(task);
            }
            connection.answer();
            if !(step.paused && connection.turns.resume()) {
                return Listing::default();
            }
            self.hold(index);
        }
    }
}
