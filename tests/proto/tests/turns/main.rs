// SPDX-License-Identifier: GPL-2.0

//! The driver's `Turns` and `Runners` under loom, and the mutants of them that `build.rs` makes.

mod model;
mod scenario;

use proto::{runners, turns};
use scenario::{Fault::*, *};

include!(concat!(env!("OUT_DIR"), "/mutants.rs"));

macro_rules! shipped {
    ($($test:ident: $scenario:ident,)*) => {$(
        #[test]
        fn $test() {
            assert_eq!(model::check(&$scenario), None);
        }
    )*};
}

shipped! {
    a_wake_during_a_turn_is_kept: WAKES_DURING_A_TURN,
    a_wake_publishes_its_work: WAKES_WITHOUT_THE_LOCK,
    a_spent_turn_is_followed_by_another: MORE_THAN_THE_BUDGET,
    a_due_turn_posts_for_an_answer: ANSWER_DURING_A_TURN,
    an_answer_does_not_wait_for_a_sleeper: ANSWER_DURING_A_SLEEP,
    an_arrival_waits_for_neither_sleeper_nor_timer: ARRIVAL_DURING_A_SLEEP,
    a_batch_waits_for_neither_sleeper_nor_timer: BATCH_BEHIND_A_SLEEP,
    a_sleeping_runner_is_replaced: THE_ONLY_RUNNER_SLEEPS,
    a_late_runner_loses_nothing: A_RUNNER_COMES_BACK_LATE,
    a_watch_that_saw_movement_is_renewed: SLEEP_DURING_A_WATCH,
}

macro_rules! mutants {
    ($($mutant:ident: $scenario:ident => $fault:ident,)*) => {
        mod finds_that {
            use super::*;
            $(
                #[test]
                fn $mutant() {
                    assert_eq!($mutant::model::check(&$scenario), Some($fault));
                }
            )*
        }
    };
}

mutants! {
    wake_ignores_a_turn: WAKES_DURING_A_TURN => LostWakeUp,
    update_skips_the_same: WAKES_WITHOUT_THE_LOCK => LostWakeUp,
    end_forgets_a_wake: WAKES_DURING_A_TURN => LostWakeUp,
    end_forgets_the_rest: MORE_THAN_THE_BUDGET => LostWakeUp,
    listed_counts_as_due: ANSWER_DURING_A_TURN => LostWakeUp,
    pause_leaves_no_work: THE_ONLY_RUNNER_SLEEPS => Stall,
    pause_does_not_list: THE_ONLY_RUNNER_SLEEPS => Stall,
    pause_does_not_hurry: BATCH_BEHIND_A_SLEEP => Stall,
    resume_always_succeeds: WAKES_DURING_A_TURN => TwoHaveTheTurn,
    listing_adds_again: WAKES_DURING_A_TURN => ListedTwice,
    stall_keeps_them_awake: THE_ONLY_RUNNER_SLEEPS => Stall,
    watch_is_not_renewed: SLEEP_DURING_A_WATCH => Stall,
    late_runner_counts: A_RUNNER_COMES_BACK_LATE => Residue,
}
