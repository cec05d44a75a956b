// SPDX-License-Identifier: GPL-2.0

//! Which traffic lets completions and credits wait.

use proto::{
    moderation::{Moderation, WINDOW},
    Millis,
};

const DEPTH: u16 = 8;

/// Exchanges requests and answers until the traffic is steady, and says how many that took.
fn warm_up(moderation: &mut Moderation, now: Millis) -> u32 {
    let steady = |_: &u32| {
        moderation.sent(now);
        moderation.received(now);
        moderation.deadline().is_some()
    };
    (1..1 << 20).find(steady).expect("never steady")
}

fn steady() -> Moderation {
    let mut moderation = Moderation::new(DEPTH);
    warm_up(&mut moderation, 100);
    moderation
}

fn defers(moderation: &Moderation) -> bool {
    moderation.expects_receives(1) || moderation.expects_send()
}

#[test]
fn a_one_way_stream_is_never_deferred() {
    for step in [Moderation::sent, Moderation::received] {
        let mut moderation = Moderation::new(DEPTH);
        for count in 0..1000 {
            step(&mut moderation, count / 100);
            assert!(!defers(&moderation) && moderation.deadline().is_none());
        }
    }
}

#[test]
fn a_ping_pong_is_deferred_after_sixteen_turns() {
    let mut moderation = Moderation::new(DEPTH);
    moderation.received(100);
    assert_eq!(warm_up(&mut moderation, 100), 16);
    assert!(moderation.expects_send() && !moderation.expects_receives(1));
    moderation.sent(101);
    assert!(moderation.expects_receives(1) && !moderation.expects_send());
    assert!(!moderation.expects_receives(2));
}

#[test]
fn a_slow_ping_pong_is_not() {
    let mut moderation = Moderation::new(DEPTH);
    for turn in 0..100 {
        moderation.sent(turn * WINDOW);
        moderation.received(turn * WINDOW);
        assert!(!defers(&moderation));
    }
}

#[test]
fn a_stream_that_follows_a_ping_pong_is_deferred_for_a_depth_at_most() {
    for step in [Moderation::sent, Moderation::received] {
        let mut moderation = steady();
        (0..=DEPTH).for_each(|_| step(&mut moderation, 100));
        assert!(!defers(&moderation));
    }
}

#[test]
fn deferring_ends_a_window_after_the_last_receive() {
    let mut moderation = steady();
    moderation.received(102);
    moderation.sent(103);
    moderation.expire(101 + WINDOW, true);
    assert_eq!(
        (defers(&moderation), moderation.deadline()),
        (true, Some(102 + WINDOW))
    );
    moderation.expire(102 + WINDOW, true);
    assert_eq!((defers(&moderation), moderation.deadline()), (false, None));
}

#[test]
fn only_a_send_that_waited_for_a_held_completion_raises_the_threshold() {
    let end = 100 + WINDOW;
    for (held, answered, pause, turns) in [
        (true, false, 0, 256),
        (true, false, WINDOW - 1, 256),
        (true, false, WINDOW, 16),
        (true, true, 0, 16),
        (false, false, 0, 16),
    ] {
        let mut moderation = steady();
        moderation.sent(100);
        moderation.expire(end, held);
        if answered {
            moderation.received(end);
        }
        moderation.sent(end + pause);
        moderation.expire(1000, false);
        moderation.received(1000);
        assert_eq!(
            warm_up(&mut moderation, 1000),
            turns,
            "{held} {answered} {pause}"
        );
    }
}

#[test]
fn the_threshold_has_a_limit_and_halves_after_a_long_run() {
    let (mut moderation, mut now) = (Moderation::new(DEPTH), 0);
    for turns in [16, 256, 4096, 65_536] {
        moderation.received(now);
        assert_eq!(warm_up(&mut moderation, now), turns);
        moderation.expire(now + WINDOW, true);
        moderation.sent(now + WINDOW);
        now += 100;
    }
    for turns in [65_536, 32_768, 32_768] {
        moderation.received(now);
        assert_eq!(warm_up(&mut moderation, now), turns);
        now += 100;
    }
}

#[test]
fn a_portal_is_the_rule_from_its_ninth_message_in_a_row() {
    let mut moderation = Moderation::new(DEPTH);
    for portal in [Some(4), Some(8), None, Some(4)] {
        for count in 1..300 {
            assert_eq!(moderation.repeats(portal), count > 8);
        }
    }
}
