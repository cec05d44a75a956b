// SPDX-License-Identifier: GPL-2.0

//! Decides which thread has the turn at handling a connection's completions.
//!
//! Only the thread that has the turn polls and arms the completion queues, and that thread posts
//! before its turn ends. The turn ends before the thread's last upcall or mapping. For each earlier
//! one, the thread pauses the turn and the connection stays in its partition's run queue. If the
//! thread then sleeps, another thread takes the turn.

/// An atomic word, whose exchanges order all memory.
pub trait Word {
    /// Its value.
    fn load(&self) -> u32;
    /// Replaces `old` by `new`, or returns the actual value if that is not `old`.
    fn compare_exchange(&self, old: u32, new: u32) -> Result<u32, u32>;
}

/// A thread has the turn.
const TAKEN: u32 = 1;
/// There may be work that no thread with the turn has looked for.
const WOKEN: u32 = 2;
/// The connection is in the run queue, or its [`Listing`] is on the way there.
const LISTED: u32 = 4;
/// A runner has been asked for since the connection was listed.
const HURRIED: u32 = 8;

/// What the caller must tell the run queue.
#[must_use]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Listing {
    /// The connection must be added.
    pub add: bool,
    /// The connection should get a runner of its own.
    pub hurry: bool,
}

impl Listing {
    fn between(old: u32, new: u32) -> Self {
        Self {
            add: new & !old & LISTED != 0,
            hurry: new & !old & HURRIED != 0,
        }
    }
}

/// What became of a connection that has left the run queue.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delisted {
    /// The caller has the turn, and must [pause](Turns::pause) or [end](Turns::end) it.
    pub taken: bool,
    /// The connection had been counted by a [`Listing::hurry`], and no longer counts.
    pub hurried: bool,
}

/// The state of one connection. It starts as 0.
///
/// [`Turns::pause`], [`Turns::end`] and [`Turns::is_due`] need the connection's lock.
pub struct Turns<W>(pub W);

fn take(state: u32) -> u32 {
    match state & (TAKEN | WOKEN) {
        WOKEN => state & !WOKEN | TAKEN,
        _ => state,
    }
}

/// Lists a connection that has work, if no thread has its turn.
fn offer(state: u32) -> u32 {
    match state & (TAKEN | WOKEN) {
        WOKEN => state | LISTED | HURRIED,
        _ => state,
    }
}

impl<W: Word> Turns<W> {
    /// Returns the old state and the new. It stores the state even if unchanged, because the store
    /// publishes the caller's work.
    fn update(&self, change: impl Fn(u32) -> u32) -> (u32, u32) {
        let mut old = self.0.load();
        while let Err(current) = self.0.compare_exchange(old, change(old)) {
            old = current;
        }
        (old, change(old))
    }

    fn list(&self, change: impl Fn(u32) -> u32) -> Listing {
        let (old, new) = self.update(change);
        Listing::between(old, new)
    }

    /// Notes that there is work. It may be called in any context.
    pub fn wake(&self) -> Listing {
        self.list(|state| offer(state | WOKEN))
    }

    /// Notes that the connection has left the run queue.
    pub fn delist(&self) -> Delisted {
        let (old, new) = self.update(|state| take(state & !(LISTED | HURRIED)));
        Delisted {
            taken: new & !old & TAKEN != 0,
            hurried: old & HURRIED != 0,
        }
    }

    /// Pauses the turn for something that may sleep. If `more` work is ready, another thread should
    /// take over at once. Otherwise that happens only if this thread is slow to
    /// [resume](Self::resume).
    pub fn pause(&self, more: bool) -> Listing {
        let more = if more { WOKEN } else { 0 };
        self.list(|state| offer(state & !TAKEN | more) | WOKEN | LISTED)
    }

    /// Says whether the caller has its turn back. If not, another thread has taken it over.
    #[must_use]
    pub fn resume(&self) -> bool {
        let (old, new) = self.update(take);
        new & !old & TAKEN != 0
    }

    /// Ends the turn. `another` says that work is left for another turn.
    pub fn end(&self, another: bool) -> Listing {
        let another = if another { WOKEN } else { 0 };
        self.list(|state| offer(state & !TAKEN | another))
    }

    /// Whether a turn is sure to post later, so that receives and NOOPs may be left to it.
    pub fn is_due(&self) -> bool {
        self.0.load() & (TAKEN | WOKEN) != 0
    }
}
