// SPDX-License-Identifier: GPL-2.0

//! The input is a connection's settings, and then what happens to it, step by step.
//!
//! The rules are asserted where they could break: those of phases in `steps`, of the peer's messages in
//! `books`, of what is posted in `watched`, and of a message's end in `end`.

mod books;
mod end;
mod peer;
mod steps;
mod watched;

use crate::{input::Input, Reached};
use end::{End, KEEPALIVE, TIMEOUT};
use proto::{
    cause::Cause,
    conn::Machine,
    handshake::Refusal,
    link::Violation,
    outage::Outage,
    phase::{Event, Phase},
    wire::MAX_PARTS,
};
use steps::Steps;

/// Enough to wrap around the table of a shallow link many times.
const MOST_STEPS: usize = 600;

const EVENTS: [Event; 18] = [
    Event::Expired(0),
    Event::AddressResolved,
    Event::AddressError(-113),
    Event::AddressError(-110),
    Event::RouteResolved,
    Event::RouteError(-113),
    Event::Established,
    Event::Unreachable(-110),
    Event::ConnectError(-104),
    Event::Rejected(Refusal::NoListener),
    Event::Disconnected,
    Event::Notice,
    Event::Other("unheard of"),
    Event::Traffic,
    Event::Abort(Cause::Requested),
    Event::Abort(Cause::Outage(Outage::DeviceRemoved)),
    Event::Abort(Cause::Violation(Violation::Header(-71))),
    Event::Drained,
];

struct Connection<'a> {
    machine: Machine,
    steps: Steps<'a>,
}

pub fn run(data: &[u8], reached: &mut Reached) {
    let input = &mut Input::new(data);
    let (passive, settings) = (input.any(), input.any::<u8>());
    // Most trouble ends a connection, and so would keep it from its deeper states.
    let (calm, iwarp) = (usize::from(settings.saturating_sub(64)), settings % 4 == 1);
    let settles = input.any::<bool>();
    let mut connection = Connection {
        machine: match passive {
            true => Machine::passive(iwarp, 0),
            false => Machine::active(0, iwarp, 0),
        },
        steps: Steps::new(End::new(input), passive, iwarp, reached),
    };
    for step in 0..MOST_STEPS {
        if input.is_empty() {
            break;
        }
        if step >= calm && input.one_in(8) {
            connection.trouble(input);
        } else {
            connection.step(input);
        }
        connection.steps.end.assert_unbroken();
    }
    if settles && connection.steps.end.ops.muted {
        connection.tick(KEEPALIVE);
    }
    for _ in 1..MAX_PARTS {
        let ops = &connection.steps.end.ops;
        if settles && ops.books.partial.is_some() {
            connection.hear(peer::proper(ops, true, &mut Input::new(&[])));
        }
    }
    let whole = connection.steps.end.ops.books.partial.is_none();
    if settles && whole && connection.phase() == Phase::Open {
        connection.settle();
    }
    connection.wind_up();
}

impl Connection<'_> {
    fn phase(&self) -> Phase {
        self.machine.phase()
    }

    /// If `fails`, so does a step that the event calls for.
    fn handle(&mut self, event: Event, fails: bool) {
        match (self.phase(), event) {
            (Phase::Accepting, Event::Traffic) => {
                self.steps.awaits_rtu = Some(self.steps.end.ops.now);
                self.steps.reached.mark("opened early");
            }
            (_, Event::Established) => self.steps.awaits_rtu = None,
            _ => {}
        }
        self.steps.fails = fails;
        self.machine.handle(&mut self.steps, event);
        self.steps.fails = false;
        assert!(!matches!(event, Event::Abort(_)) || self.steps.cause.is_some());
    }

    fn abort(&mut self, cause: Cause) {
        self.handle(Event::Abort(cause), false);
    }

    /// Completions are polled from the opening to the release.
    fn is_served(&self) -> bool {
        self.steps.has_opened() && self.phase() != Phase::Closed
    }

    fn receive(&mut self) {
        if let Some(Err(violation)) = self.is_served().then(|| self.steps.end.receive()) {
            self.abort(Cause::Violation(violation));
        }
    }

    fn hear(&mut self, message: Vec<u8>) {
        self.steps.end.arrive(message);
        if self.phase() == Phase::Accepting {
            self.handle(Event::Traffic, false);
        }
        self.receive();
    }

    /// Lets `time` pass. No wait may outlast the timeout.
    fn tick(&mut self, time: u64) {
        self.steps.end.ops.now += time;
        let next = self.machine.tick(&mut self.steps, false);
        assert!(
            next.is_some() || self.phase() == Phase::Closed,
            "it stopped early"
        );
        if self.phase() == Phase::Open {
            let overdue = self
                .steps
                .end
                .longest_wait()
                .filter(|&(_, waited)| waited >= TIMEOUT);
            let stalled = self.steps.stalled.take();
            assert_eq!(stalled.is_some(), overdue.is_some(), "{overdue:?}");
            stalled.into_iter().for_each(|cause| self.abort(cause));
        }
    }

    /// The event that takes the connection one phase further, unless it is open.
    fn next_event(&self) -> Event {
        match self.phase() {
            Phase::Pausing | Phase::Requested => Event::Expired(0),
            Phase::Addressing => Event::AddressResolved,
            Phase::Routing => Event::RouteResolved,
            Phase::Connecting | Phase::Accepting => Event::Established,
            Phase::Draining | Phase::Closed => Event::Drained,
            Phase::Open => Event::Traffic,
        }
    }

    fn advance(&mut self, fails: bool) {
        self.handle(self.next_event(), fails);
        self.receive();
    }

    /// Something that happens on a healthy connection, once or a few times over.
    fn step(&mut self, input: &mut Input<'_>) {
        let kind = input.within(0..=7);
        for _ in 0..input.pick(&[1, 1, 2, 4]) {
            match (kind, self.phase()) {
                (0, Phase::Closed) => {}
                (0, _) => self.steps.end.submit(input),
                (1 | 2, Phase::Connecting | Phase::Accepting | Phase::Open | Phase::Draining) => {
                    self.hear(peer::proper(&self.steps.end.ops, kind == 1, input));
                }
                (3, _) => self.steps.end.answer(input),
                (4 | 5, Phase::Open | Phase::Draining) => self.steps.end.complete(),
                (6, Phase::Open) => self.tick(input.pick(&[1, 1, KEEPALIVE])),
                _ => self.advance(false),
            }
        }
        // LNet's threads post without waiting for the task, and the task not after each completion.
        let after = input.within(0..=7);
        if after < 5 {
            self.steps.end.finish();
        }
        if after < 7 && self.phase() == Phase::Open {
            self.steps.end.post(after % 2 == 0);
        }
    }

    fn trouble(&mut self, input: &mut Input<'_>) {
        match (input.within(0..=7), self.phase()) {
            (0..=5, Phase::Connecting | Phase::Accepting | Phase::Open | Phase::Draining) => {
                self.hear(peer::improper(&self.steps.end.ops, input));
            }
            (0, _) => self.advance(true),
            (6, _) => {
                self.steps.drained = self.steps.end.ops.inner.qp.is_idle();
                self.tick(input.within(0..=TIMEOUT));
            }
            _ => {
                self.handle(input.pick(&EVENTS), input.any());
                self.receive();
            }
        }
    }

    /// Once everybody does their part, all messages end and all credits and receives come back.
    fn settle(&mut self) {
        let (end, plain) = (&mut self.steps.end, &mut Input::new(&[]));
        end.receive().unwrap();
        for last in [false, true] {
            loop {
                end.post(true);
                if !end.ops.inner.qp.is_idle() {
                    end.complete();
                } else if !end.held.is_empty() {
                    end.answer(plain);
                } else if !end.ops.books.questions.is_empty() || end.ops.inner.audit.spent > 0 {
                    end.arrive(peer::proper(&end.ops, false, plain));
                    end.receive().unwrap();
                } else if !end.finish() && !end.ops.inner.mapper.is_due() {
                    break;
                }
            }
            if !last {
                end.keep_alive(0);
            }
        }
        end.assert_nothing_is_left();
        assert_eq!(end.longest_wait(), None);
        let ops = &end.ops.inner;
        assert_eq!(ops.audit.taken, 0, "the peer's credits were lost");
        assert_eq!(ops.qp.posted_receives.len(), ops.buffers.len());
        self.steps.reached.mark("settled");
    }

    /// Time alone ends a connection that is not open, and with it every message.
    fn wind_up(mut self) {
        if self.phase() == Phase::Open {
            self.abort(Cause::Requested);
        }
        for _ in 0..3 {
            self.tick(TIMEOUT);
        }
        assert_eq!(self.phase(), Phase::Closed);
        while !self.steps.end.held.is_empty() {
            self.steps.end.answer(&mut Input::new(&[]));
            self.steps.reached.mark("answered after the release");
        }
        self.steps.end.assert_unbroken();
        self.steps.end.assert_nothing_is_left();
        self.steps
            .reached
            .states
            .add(&self.steps.end.ops.inner.seen);
    }
}
