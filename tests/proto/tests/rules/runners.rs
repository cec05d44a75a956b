// SPDX-License-Identifier: GPL-2.0

//! When a runner starts, and when it must leave.

use proto::runners::{Runner, Runners};

/// Lists `count` hurried connections, and says how many runners that starts.
fn hurry(runners: &mut Runners, count: usize) -> usize {
    let starts = |_: &usize| {
        runners.hurry(true);
        runners.orders(true).start
    };
    (0..count).filter(starts).count()
}

/// Has a runner that has been started take a hurried connection.
fn begin(runners: &mut Runners) -> Runner {
    let mut runner = Runner::default();
    assert!(runners.admit(&mut runner));
    runners.delisted(true);
    runner
}

/// One runner of `count` may be awake. It has a connection, and a watch has begun for another.
fn busy(count: u32) -> (Runners, Runner) {
    let mut runners = Runners::new(1, count);
    assert_eq!(hurry(&mut runners, 2), 1);
    let runner = begin(&mut runners);
    let orders = runners.expire(true);
    assert!(orders.watch && !orders.start);
    (runners, runner)
}

#[test]
fn starts_keep_to_the_width_the_idle_and_the_need() {
    for (width, idle, hurried, starts) in [
        (1, 8, 5, 1),
        (3, 8, 5, 3),
        (0, 8, 5, 1),
        (4, 8, 2, 2),
        (4, 2, 5, 2),
        (4, 0, 5, 0),
    ] {
        let started = hurry(&mut Runners::new(width, idle), hurried);
        assert_eq!(started, starts, "{width} of {idle} for {hurried}");
    }
}

#[test]
fn without_hurry_one_runner_is_enough() {
    let mut runners = Runners::new(4, 8);
    for (waiting, start) in [(false, false), (true, true), (true, false)] {
        assert_eq!(runners.orders(waiting).start, start);
    }
}

#[test]
fn one_watch_runs_while_connections_wait() {
    let (mut runners, _) = busy(2);
    assert!(!runners.orders(true).watch);
    assert!(!runners.expire(false).watch);
    for (waiting, watch) in [(false, false), (true, true), (true, false)] {
        assert_eq!(runners.orders(waiting).watch, watch);
    }
}

#[test]
fn a_stall_starts_another_if_one_is_idle() {
    for (count, moves, waiting, start) in [
        (2, false, true, true),
        (1, false, true, false),
        (2, true, true, false),
        (2, false, false, false),
    ] {
        let (mut runners, mut runner) = busy(count);
        if moves {
            assert!(runners.admit(&mut runner));
        }
        let orders = runners.expire(waiting);
        assert_eq!(orders.start, start, "{count} {moves} {waiting}");
    }
}

#[test]
fn a_runner_that_has_yet_to_begin_is_not_replaced() {
    let mut runners = Runners::new(1, 8);
    assert_eq!(hurry(&mut runners, 2), 1);
    assert_eq!([(); 3].map(|()| runners.expire(true).start), [false; 3]);
}

#[test]
fn a_late_runner_leaves_unless_its_place_is_free() {
    for free in [false, true] {
        let (mut runners, mut late) = busy(3);
        assert!(runners.expire(true).start);
        let mut other = begin(&mut runners);
        if free {
            runners.leave(&mut other);
        }
        assert_eq!(runners.admit(&mut late), free);
        if !free {
            runners.leave(&mut late);
        }
        assert_eq!(hurry(&mut runners, 1), 0, "one is awake either way");
        runners.leave(if free { &mut late } else { &mut other });
        assert_eq!(hurry(&mut runners, 2), 1);
    }
}

#[test]
fn a_runner_that_gets_no_thread_holds_up_nothing_once_a_sleeper_is_back() {
    let (mut runners, mut sleeper) = busy(3);
    assert!(runners.expire(true).start);
    assert!(runners.admit(&mut sleeper));
    runners.delisted(true);
    runners.leave(&mut sleeper);
    assert_eq!(hurry(&mut runners, 1), 1);
}

#[test]
fn the_last_runner_to_leave_an_empty_queue_calls_off_the_watch() {
    let (mut runners, mut runner) = busy(2);
    assert!(!runners.unwatch(false));
    runners.leave(&mut runner);
    assert_eq!(
        [true, false, false].map(|it| runners.unwatch(it)),
        [false, true, false]
    );
}
