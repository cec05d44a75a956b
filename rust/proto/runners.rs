// SPDX-License-Identifier: GPL-2.0

//! How many threads serve a partition's run queue.
//!
//! Normally at most `nscheds` runners work at once. If connections wait and no runner has taken one
//! for [`STALL_TIME`], the runners count as asleep, and others start in their place.

use super::Millis;

/// How long connections may wait in the run queue without any being taken.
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

/// One runner's state from its start until it is idle again: the value of `stalls` when it last
/// counted as awake.
#[derive(Debug, Default)]
pub struct Runner(Option<u32>);

/// The runners of one run queue. The queue's lock protects this state.
#[derive(Debug)]
pub struct Runners {
    width: u32,
    idle: u32,
    /// How many runners count as awake, and how many of those have yet to look at the queue.
    awake: u32,
    starting: u32,
    /// How many queued connections should each get a runner of their own. It is signed because a
    /// connection may leave the queue before it has been counted.
    hurried: i32,
    stalls: u32,
    watched: bool,
    /// A runner has looked at the queue since the stall timer was started.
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

    /// If `new`, counts one more connection that should get a runner of its own.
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
            // A runner that has slept may take the place of a runner that is still waiting for its
            // thread.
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
            // This runner has emptied the queue. Stop counting the runners that are still starting,
            // so that the next connection does not rely on them.
            let starting = core::mem::take(&mut self.starting);
            self.awake = self.awake.wrapping_sub(starting).wrapping_sub(1);
        }
        self.idle = self.idle.wrapping_add(1);
    }

    /// Call this after each change to the queue. `waiting` says that the queue has connections.
    pub fn orders(&mut self, waiting: bool) -> Orders {
        let wanted = self.hurried > self.starting as i32 || self.awake == 0;
        let start = waiting && wanted && self.awake < self.width && self.idle > 0;
        if start {
            self.idle = self.idle.wrapping_sub(1);
            self.awake = self.awake.wrapping_add(1);
            self.starting = self.starting.wrapping_add(1);
        }
        // A runner that is starting will call `orders` itself, so no timer is needed yet.
        let watch = waiting && !self.watched && self.starting == 0;
        if watch {
            (self.watched, self.moved) = (true, false);
        }
        Orders { start, watch }
    }

    /// Returns whether to stop the stall timer, after a runner has become idle. `waiting` says that
    /// the queue has connections.
    pub fn unwatch(&mut self, waiting: bool) -> bool {
        !waiting && self.awake == 0 && core::mem::take(&mut self.watched)
    }

    /// Handles the expiry of the stall timer. A call that comes after the timer was stopped may
    /// start one runner too many.
    pub fn expire(&mut self, waiting: bool) -> Orders {
        if waiting && !self.moved && self.starting == 0 {
            (self.stalls, self.awake) = (self.stalls.wrapping_add(1), 0);
        }
        self.watched = false;
        self.orders(waiting)
    }
}
