// SPDX-License-Identifier: GPL-2.0

//! What the model is given, and what it can find.

use {Event::*, Upcall::*};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Work is left, no upcall sleeps, and all runners are idle.
    LostWakeUp,
    /// Work is left while an upcall sleeps.
    Stall,
    TwoHaveTheTurn,
    ListedTwice,
    /// All is done, and the state is not what it was at first.
    Residue,
}

/// What LNet does with a header before it answers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Upcall {
    Quick,
    /// It sleeps until [`Event::Rouse`].
    Slow,
}

/// What the third thread does, beside the two runners. A number says to which connection.
#[derive(Clone, Copy)]
pub enum Event {
    /// Messages complete at once, and the interrupt follows if it was asked for.
    Arrive(usize, &'static [Upcall]),
    /// LNet answers a header that it has held, and the receive is to be posted again.
    Answer(usize),
    /// A pool has what the connection waited for, and wakes it without its lock.
    Refill(usize),
    /// The stall timer expires if it is running, however busy the runners are.
    Tick,
    /// All must get done without the timer.
    Settle,
    /// All must get done, and the timer may expire twice for that.
    Outwait,
    /// Upcalls sleep no more.
    Rouse,
}

pub struct Scenario {
    /// How many runners may be awake.
    pub width: u32,
    /// [`Event::Rouse`] and [`Event::Settle`] follow these.
    pub events: &'static [Event],
}

pub const WAKES_DURING_A_TURN: Scenario = Scenario {
    width: 2,
    events: &[Arrive(0, &[Quick]), Arrive(0, &[Quick])],
};

pub const WAKES_WITHOUT_THE_LOCK: Scenario = Scenario {
    width: 2,
    events: &[Refill(0), Refill(0), Refill(0)],
};

pub const MORE_THAN_THE_BUDGET: Scenario = Scenario {
    width: 1,
    events: &[Arrive(0, &[Quick; 5]), Arrive(1, &[Quick])],
};

pub const ANSWER_DURING_A_TURN: Scenario = Scenario {
    width: 2,
    events: &[Arrive(0, &[Quick, Quick]), Answer(0)],
};

pub const ANSWER_DURING_A_SLEEP: Scenario = Scenario {
    width: 2,
    events: &[Arrive(0, &[Slow]), Answer(0), Outwait],
};

pub const ARRIVAL_DURING_A_SLEEP: Scenario = Scenario {
    width: 2,
    events: &[Arrive(0, &[Slow]), Arrive(0, &[Quick]), Settle],
};

pub const BATCH_BEHIND_A_SLEEP: Scenario = Scenario {
    width: 2,
    events: &[Arrive(0, &[Slow, Quick]), Settle],
};

pub const THE_ONLY_RUNNER_SLEEPS: Scenario = Scenario {
    width: 1,
    events: &[
        Arrive(0, &[Slow, Quick]),
        Arrive(1, &[Quick]),
        Tick,
        Outwait,
    ],
};

pub const A_RUNNER_COMES_BACK_LATE: Scenario = Scenario {
    width: 1,
    events: &[
        Arrive(0, &[Slow, Quick]),
        Tick,
        Tick,
        Rouse,
        Arrive(0, &[Quick]),
    ],
};

pub const SLEEP_DURING_A_WATCH: Scenario = Scenario {
    width: 1,
    events: &[Arrive(0, &[Quick]), Arrive(1, &[Slow, Quick]), Outwait],
};
