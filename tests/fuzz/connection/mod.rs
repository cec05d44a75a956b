// SPDX-License-Identifier: GPL-2.0

//! The input is a connection's settings, and then what happens to it, step by step.
//!
//! The rules are asserted where they could break: those of phases here, of the peer's messages in
//! `books`, of what is posted in `watched`, and of a message's end in `end`.

mod books;
mod end;
mod peer;
mod watched;

use crate::{input::Input, Reached};
use end::End;
use proto::{
    cause::Cause,
    handshake::Refusal,
    link::Violation,
    outage::Outage,
    phase::{Action, Event, Phase},
    Millis,
};

const TIMEOUT: Millis = 50_000;
const KEEPALIVE: Millis = 1000;
/// Enough to wrap around the table of a shallow link many times.
const MOST_STEPS: usize = 600;

const FAILED: Cause = Cause::Local {
    step: "take a step",
    errno: -12,
};

const EVENTS: [Event; 17] = [
    Event::Expired(0),
    Event::AddressResolved,
    Event::AddressError(-113),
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
    phase: Phase,
    /// The actions that bring it up and have yet to be taken, the next one last.
    ascent: Vec<Action>,
    cause: Option<Cause>,
    end: End,
    reached: &'a mut Reached,
}

pub fn run(data: &[u8], reached: &mut Reached) {
    use Action::{Accept, Connect, Open, ResolveAddress, ResolveRoute};

    let input = &mut Input::new(data);
    let (phase, ascent) = if input.any() {
        (Phase::Requested, vec![Open, Accept])
    } else {
        let ascent = vec![Open, Connect, ResolveRoute, ResolveAddress];
        (Phase::Pausing, ascent)
    };
    // Most trouble ends a connection, and so would keep it from its deeper states.
    let calm = usize::from(input.any::<u8>().saturating_sub(64));
    let settles = input.any::<bool>();
    let mut connection = Connection {
        phase,
        ascent,
        cause: None,
        end: End::new(input),
        reached,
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
        connection.end.assert_unbroken();
    }
    if settles && connection.phase == Phase::Open {
        connection.settle();
    }
    connection.wind_up();
}

impl Connection<'_> {
    /// Passes an event on as the driver does. If `fails`, so does an action that can.
    fn handle(&mut self, event: Event, fails: bool) {
        let before = self.phase;
        let (phase, action) = before.on(event);
        self.phase = phase;
        match action {
            Action::None | Action::Note => {
                assert_eq!(phase, before);
                let ends = matches!(event, Event::Abort(_));
                assert!(!ends || self.cause.is_some(), "ignored {event:?}");
            }
            Action::Close(cause) => {
                assert_eq!((self.cause.replace(cause), phase), (None, Phase::Draining));
                assert!(!cause.to_string().is_empty());
                self.end.close();
                self.reached.mark(name(cause));
            }
            Action::Release => {
                assert_eq!((before, phase), (Phase::Draining, Phase::Closed));
                assert!(matches!(event, Event::Drained | Event::Expired(_)));
                self.end.release(self.cause.unwrap().blame());
            }
            mut step => {
                if step == Action::OpenEarly {
                    assert_eq!(before, Phase::Accepting);
                    self.reached.mark("opened early");
                    step = Action::Open;
                }
                assert_eq!((self.ascent.pop(), self.cause), (Some(step), None));
                assert_eq!(phase == Phase::Open, step == Action::Open);
                if fails {
                    self.phase = before;
                    self.handle(Event::Abort(FAILED), false);
                }
            }
        }
    }

    fn abort(&mut self, cause: Cause) {
        self.handle(Event::Abort(cause), false);
    }

    /// Completions are polled from the opening to the release.
    fn is_served(&self) -> bool {
        self.ascent.is_empty() && self.phase != Phase::Closed
    }

    fn receive(&mut self) {
        if let Some(Err(violation)) = self.is_served().then(|| self.end.receive()) {
            self.abort(Cause::Violation(violation));
        }
    }

    fn hear(&mut self, message: Vec<u8>) {
        self.end.arrive(message);
        if self.phase == Phase::Accepting {
            self.handle(Event::Traffic, false);
        }
        self.receive();
    }

    fn check_clocks(&mut self) {
        match self.end.longest_wait() {
            Some((wait, waited @ TIMEOUT..)) => self.abort(Cause::Stalled(wait, waited)),
            _ => self.end.keep_alive(KEEPALIVE),
        }
    }

    /// The event that takes the connection one phase further, unless it is open.
    fn advance(&mut self) {
        let event = match self.phase {
            Phase::Pausing | Phase::Requested => Event::Expired(0),
            Phase::Addressing => Event::AddressResolved,
            Phase::Routing => Event::RouteResolved,
            Phase::Connecting | Phase::Accepting => Event::Established,
            Phase::Draining | Phase::Closed => Event::Drained,
            Phase::Open => Event::Traffic,
        };
        self.handle(event, false);
        self.receive();
    }

    /// Something that happens on a healthy connection, once or a few times over.
    fn step(&mut self, input: &mut Input<'_>) {
        let kind = input.within(0..=7);
        for _ in 0..input.pick(&[1, 1, 2, 4]) {
            match (kind, self.phase) {
                (0, Phase::Closed) => {}
                (0, _) => self.end.submit(input),
                (1 | 2, Phase::Connecting | Phase::Accepting | Phase::Open | Phase::Draining) => {
                    self.hear(peer::proper(&self.end.port, kind == 1, input));
                }
                (3, _) => self.end.answer(input),
                (4 | 5, Phase::Open | Phase::Draining) => self.end.complete(),
                (6, Phase::Open) => {
                    self.end.port.now += input.pick(&[1, 1, KEEPALIVE]);
                    self.check_clocks();
                }
                _ => self.advance(),
            }
        }
        // LNet's threads post without waiting for the task, and the task not after each completion.
        let after = input.within(0..=7);
        if after < 5 {
            self.end.finish();
        }
        if after < 7 && self.phase == Phase::Open {
            self.end.post(after % 2 == 0);
        }
    }

    fn trouble(&mut self, input: &mut Input<'_>) {
        match (input.within(0..=7), self.phase) {
            (0..=5, Phase::Connecting | Phase::Accepting | Phase::Open | Phase::Draining) => {
                self.hear(peer::improper(&self.end.port, input));
            }
            (6, Phase::Open) => {
                self.end.port.now += input.within(0..=TIMEOUT);
                self.check_clocks();
            }
            _ => {
                self.handle(input.pick(&EVENTS), input.any());
                self.receive();
            }
        }
    }

    /// Once everybody does their part, all messages end and all credits and receives come back.
    fn settle(&mut self) {
        let (end, plain) = (&mut self.end, &mut Input::new(&[]));
        end.receive().unwrap();
        for last in [false, true] {
            loop {
                end.post(true);
                if !end.port.inner.qp.is_idle() {
                    end.complete();
                } else if !end.held.is_empty() {
                    end.answer(plain);
                } else if !end.port.books.questions.is_empty() || end.port.inner.audit.spent > 0 {
                    end.arrive(peer::proper(&end.port, false, plain));
                    end.receive().unwrap();
                } else if !end.finish() {
                    break;
                }
            }
            if !last {
                end.keep_alive(0);
            }
        }
        end.assert_nothing_is_left();
        assert_eq!(end.longest_wait(), None);
        let port = &end.port.inner;
        assert_eq!(port.audit.taken, 0, "the peer's credits were lost");
        assert_eq!(port.qp.posted_receives.len(), port.buffers.len());
        self.reached.mark("settled");
    }

    /// Time alone ends a connection that is not open, and with it every message.
    fn wind_up(mut self) {
        if self.phase == Phase::Open {
            self.abort(Cause::Requested);
        }
        for _ in 0..3 {
            self.handle(Event::Expired(TIMEOUT), false);
        }
        assert_eq!(self.phase, Phase::Closed);
        while !self.end.held.is_empty() {
            self.end.answer(&mut Input::new(&[]));
            self.reached.mark("answered after the release");
        }
        self.end.assert_unbroken();
        self.end.assert_nothing_is_left();
        self.reached.states.add(&self.end.port.inner.seen);
    }
}

fn name(cause: Cause) -> &'static str {
    match cause {
        Cause::Violation(Violation::Malformed(_)) => "malformed",
        Cause::Violation(Violation::Misaddressed) => "misaddressed",
        Cause::Violation(Violation::Handshake) => "late handshake",
        Cause::Violation(Violation::SurplusCredits(_)) => "surplus credits",
        Cause::Violation(Violation::Overdraft) => "overdraft",
        Cause::Violation(Violation::UnknownCookie(_)) => "unknown cookie",
        Cause::Violation(Violation::Length { message, .. }) => message,
        Cause::Stalled(..) => "stalled",
        FAILED => "failed step",
        _ => "closed",
    }
}
