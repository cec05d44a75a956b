// SPDX-License-Identifier: GPL-2.0

//! How many threads serve a partition's run queue.
//!
//! As a rule `nscheds` of them do at most. If connections wait and none has been taken for
//! [`STALL_TIME`], the runners count as asleep, and others start in their place.

use super::Millis;

/// How long the run queue may stand still.
pub const STALL_TIME: Millis = 4;

/// What the caller must do.
#[must_use]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orders {
    /// Start an idle runner, with a new [`Runner`].
    pub start: bool,
    /// Call [`Runners::expire`] after [`STALL_TIME`].
    pub watch: bool,
}

/// What one runner knows from its start until it is idle again: when it last counted as awake.
#[derive(Debug, Default)]
pub struct Runner(Option<u32>);

/// The runners of one run queue, under whose lock this is kept.
#[derive(Debug)]
pub struct Runners {
    width: u32,
    idle: u32,
    /// Those that count as awake, and those of them that have yet to look at the queue.
    awake: u32,
    starting: u32,
    /// The connections that are worth a runner each. One may leave before it has been counted.
    hurried: i32,
    stalls: u32,
    watched: bool,
    /// A runner has looked at the queue since the watch began.
    moved: bool,
}

impl Runners {
    /// For `count` idle runners, of which `width` may be awake.
    pub fn new(width: u32, count: u32) -> Self {
        Self {
            width: width.max(1),
            idle: count,
            awake: 0,
            starting: 0,
            hurried: 0,
            stalls: 0,
            watched: false,
            moved: false,
        }
    }

    /// Counts a connection that is worth a runner, if there is a `new` one.
    pub fn hurry(&mut self, new: bool) {
        self.hurried = self.hurried.wrapping_add(new.into());
    }

    /// Notes that a connection has left the queue, and whether it was `hurried`.
    pub fn delisted(&mut self, hurried: bool) {
        self.hurried = self.hurried.wrapping_sub(hurried.into());
    }

    /// Says whether `runner` may take a connection. If not, it must [leave](Self::leave).
    pub fn admit(&mut self, runner: &mut Runner) -> bool {
        match runner.0 {
            Some(stalls) if stalls == self.stalls => {}
            // One that has slept may take the place of one that has yet to get a thread.
            _ if self.starting > 0 => self.starting = self.starting.wrapping_sub(1),
            _ if self.awake < self.width => self.awake = self.awake.wrapping_add(1),
            _ => return false,
        }
        (runner.0, self.moved) = (Some(self.stalls), true);
        true
    }

    /// Notes that `runner` is idle again.
    pub fn leave(&mut self, runner: &mut Runner) {
        let counted = runner.0.take() == Some(self.stalls);
        if counted {
            // It has emptied the queue, so the next connection must not rely on those that are starting.
            let starting = core::mem::take(&mut self.starting);
            self.awake = self.awake.wrapping_sub(starting).wrapping_sub(1);
        }
        self.idle = self.idle.wrapping_add(1);
    }

    /// Must follow each change to the queue, which has connections `waiting` or not.
    pub fn orders(&mut self, waiting: bool) -> Orders {
        let wanted = self.hurried > self.starting as i32 || self.awake == 0;
        let start = waiting && wanted && self.awake < self.width && self.idle > 0;
        if start {
            self.idle = self.idle.wrapping_sub(1);
            self.awake = self.awake.wrapping_add(1);
            self.starting = self.starting.wrapping_add(1);
        }
        // One that is starting gives orders of its own.
        let watch = waiting && !self.watched && self.starting == 0;
        if watch {
            (self.watched, self.moved) = (true, false);
        }
        Orders { start, watch }
    }

    /// Says whether to call off the watch, after a runner has left a queue in which none is `waiting`.
    pub fn unwatch(&mut self, waiting: bool) -> bool {
        !waiting && self.awake == 0 && core::mem::take(&mut self.watched)
    }

    /// Ends a watch. A call that comes after it has been called off may start one runner too many.
    pub fn expire(&mut self, waiting: bool) -> Orders {
        if waiting && !self.moved && self.starting == 0 {
            (self.stalls, self.awake) = (self.stalls.wrapping_add(1), 0);
        }
        self.watched = false;
        self.orders(waiting)
    }
}
