// SPDX-License-Identifier: GPL-2.0

//! Two links against each other, over a simulated fabric with seeded timing.
//!
//! The rules are asserted where they could break: the device's in `queue_pair`, those of credits
//! and NOOPs in `audit`, a transfer's end in `node`, and outcomes in `script`. A failure names its
//! seed. `SIMULATION_SCALE=100` tries that many times more seeds.

mod audit;
#[path = "../common/mod.rs"]
mod common;
mod node;
mod ops;
mod queue_pair;
mod script;
mod seen;
mod world;

use seen::{Seen, State::*};
use world::{Setting, World};

const SHALLOW: [u16; 5] = [3, 4, 5, 8, 9];

fn simulate(depths: &[u16], seeds: u64, park: bool, scarce: bool, run: fn(&mut World)) -> Seen {
    let scale = std::env::var("SIMULATION_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let mut seen = Seen::default();
    for &depth in depths {
        let setting = Setting {
            depth,
            messages: 30 + 4 * usize::from(depth),
            park,
            scarce,
        };
        for seed in 0..seeds * scale {
            let mut world = World::new((seed << 8) | u64::from(depth), setting);
            run(&mut world);
            world.report(&mut seen);
        }
    }
    seen
}

fn close_at_random(world: &mut World) {
    let moment = world.rng.usize(..300);
    world.run(moment);
    world.tear_down();
}

#[test]
fn every_message_ends_as_scripted_and_credits_come_back() {
    simulate(&SHALLOW, 40, false, false, World::complete).assert_reached(&[
        ReceivesNearlyGone,
        OutOfCredits,
        OutOfAnswerReceives,
        OwnEntriesFull,
        PeerEntriesFull,
        AnswerOvertookCompletion,
        Gathered,
        Registered,
        StaleSource,
        SinkAmongStaleSources,
        Truncated,
        ShortReply,
        Discarded,
        MapFailed,
        NoopAtMark,
        TwoNoopsInFlight,
        Keepalive,
        SendQueueFull,
    ]);
}

#[test]
fn the_smallest_queues_and_pools_only_make_messages_wait() {
    simulate(&SHALLOW, 15, false, true, World::complete).assert_reached(&[
        WaitedForBuffer,
        WaitedForGetRegion,
        WaitedForPutRegion,
        WaitedForScatterList,
        Instalments,
    ]);
}

#[test]
fn one_credit_carries_the_traffic_while_lnet_keeps_the_rest() {
    for scarce in [false, true] {
        simulate(&SHALLOW, 10, true, scarce, World::complete)
            .assert_reached(&[AllButOneParked, NoopBelowMark]);
    }
}

#[test]
fn deep_queues_keep_the_same_rules() {
    let depths = [32, 128, 255];
    simulate(&depths, 2, false, false, World::complete).assert_reached(&[NoopAtMark, Instalments]);
    simulate(&depths, 1, true, false, World::complete)
        .assert_reached(&[AllButOneParked, NoopBelowMark]);
}

#[test]
fn a_close_at_any_moment_ends_every_message_once() {
    for (park, scarce) in [(false, false), (true, false), (false, true)] {
        simulate(&[3, 4, 8, 32], 40, park, scarce, close_at_random).assert_reached(&[
            FinishedWhileClosing,
            AbortedQueued,
            AbortedPosted,
            AbortedOffered,
            AbortedExposed,
            SucceededInAbort,
            AnsweredAfterClose,
        ]);
    }
}
