// SPDX-License-Identifier: GPL-2.0

//! Two links against each other, over a simulated fabric with seeded timing.
//!
//! The rules are asserted where they could break: the device's in `queue_pair`, those of credits
//! and NOOPs in `audit`, a transfer's end in `node`, and outcomes in `script`. A failure names its
//! seed. `SIMULATION_SCALE=100` tries that many times more seeds.

mod audit;
#[path = "../common/mod.rs"]
mod common;
mod mapper;
mod node;
mod ops;
mod queue_pair;
mod script;
mod seen;
mod world;

use common::EXTENSIONS;
use proto::wire::Extensions;
use seen::{Seen, State::*};
use world::{Setting, World};

const SHALLOW: [u16; 5] = [3, 4, 5, 8, 9];

/// A setting for each set of extensions. [`simulate`] adds the depth, and messages for that.
fn kinds(park: bool, scarce: bool, moderated: bool) -> [Setting; 4] {
    EXTENSIONS.map(|extensions| Setting {
        depth: 0,
        messages: if moderated { 100 } else { 30 },
        park,
        scarce,
        extensions,
        moderated,
    })
}

fn simulate(depths: &[u16], seeds: u64, kind: Setting, run: fn(&mut World)) -> Seen {
    let scale = std::env::var("SIMULATION_SCALE").map_or(1, |scale| scale.parse().unwrap());
    let mut seen = Seen::default();
    for &depth in depths {
        let setting = Setting {
            depth,
            messages: kind.messages + 4 * usize::from(depth),
            ..kind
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
    let moment = world.rng.usize(..400);
    world.run(moment);
    world.tear_down();
}

#[test]
fn every_message_ends_as_scripted_and_credits_come_back() {
    for kind in kinds(false, false, false) {
        let seen = simulate(&SHALLOW, 20, kind, World::complete);
        seen.assert_reached(&[
            ReceivesNearlyGone,
            OutOfCredits,
            OutOfAnswerReceives,
            OwnEntriesFull,
            PeerEntriesFull,
            AnswerOvertookCompletion,
            Gathered,
            Registered,
            WaitedForMapping,
            InvalidatedLocally,
            Truncated,
            ShortReply,
            Discarded,
            MapFailed,
            NoopAtMark,
            TwoNoopsInFlight,
            Keepalive,
            SendQueueFull,
        ]);
        let Extensions {
            long_messages,
            remote_invalidation,
        } = kind.extensions;
        seen.assert_reached_if(remote_invalidation, &[InvalidatedRemotely]);
        seen.assert_reached_if(
            long_messages,
            &[
                LongImmediate,
                TwoParts,
                ThreeParts,
                FellBackToPutReq,
                GetDataCopied,
                FillFailed,
                ShortGetRefused,
                SinkGranted,
                SinkRefused,
                FellBackToGetReq,
            ],
        );
    }
}

#[test]
fn the_smallest_queues_and_pools_only_make_messages_wait() {
    for kind in kinds(false, true, false) {
        simulate(&SHALLOW, 6, kind, World::complete).assert_reached(&[
            WaitedForBuffer,
            WaitedForGetRegion,
            WaitedForPutRegion,
            WaitedForScatterList,
            Instalments,
        ]);
    }
}

#[test]
fn one_credit_carries_the_traffic_while_lnet_keeps_the_rest() {
    for (scarce, moderated) in [(false, false), (true, false), (false, true)] {
        for kind in kinds(true, scarce, moderated) {
            simulate(&SHALLOW, 3, kind, World::complete)
                .assert_reached(&[AllButOneParked, NoopBelowMark]);
        }
    }
}

#[test]
fn completions_without_events_are_found_by_the_deadline() {
    for kind in kinds(false, false, true) {
        simulate(&SHALLOW, 15, kind, World::complete).assert_reached(&[
            CompletionHeld,
            FoundWithReceive,
            FoundAtDeadline,
            NoopAtDeadline,
        ]);
    }
    for kind in kinds(false, true, true) {
        simulate(&SHALLOW, 2, kind, World::complete).assert_reached(&[
            WaitedForBuffer,
            WaitedForPutRegion,
            Instalments,
        ]);
    }
}

#[test]
fn deep_queues_keep_the_same_rules() {
    let depths = [32, 128, 255];
    let (mut flowing, mut parked) = (Seen::default(), Seen::default());
    for moderated in [false, true] {
        for kind in kinds(false, false, moderated) {
            flowing.add(&simulate(&depths, 1, kind, World::complete));
        }
    }
    for kind in kinds(true, false, false) {
        parked.add(&simulate(&depths, 1, kind, World::complete));
    }
    flowing.assert_reached(&[NoopAtMark, Instalments]);
    parked.assert_reached(&[AllButOneParked, NoopBelowMark]);
}

#[test]
fn a_close_at_any_moment_ends_every_message_once() {
    for (park, scarce, moderated) in [
        (false, false, false),
        (true, false, false),
        (false, true, false),
        (false, false, true),
    ] {
        for kind in kinds(park, scarce, moderated) {
            simulate(&[3, 4, 8, 32], 25, kind, close_at_random).assert_reached(&[
                FinishedWhileClosing,
                AbortedQueued,
                AbortedPosted,
                AbortedOffered,
                AbortedExposed,
                SucceededInAbort,
                AnsweredAfterClose,
                ReceivedWhileHalted,
            ]);
        }
    }
}
