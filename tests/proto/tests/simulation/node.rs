// SPDX-License-Identifier: GPL-2.0

//! One end: a link, called as the driver calls it, and the LNet above.

use crate::{
    common::{GET_REQ, PUT_REQ, SHORT_GET},
    ops::{Buffer, Place, SimulatedOps},
    queue_pair::Mr,
    script::{Delay, Mishap, Record, Script, NOT_TAKEN},
    seen::State,
};
use proto::{
    failure::{Blame, Failure, Progress},
    link::{Delivery, Link, LinkOps, Offer, Outcome, Transfer},
    moderation::WINDOW,
    plan::Route,
    wire::{self, Body, CompletionMsg},
    Millis,
};

const KEEPALIVE: Millis = 100_000;

pub struct Node {
    link: Link<Vec<Transfer<Buffer>>>,
    pub ops: SimulatedOps,
    /// Deliveries that LNet will answer by itself.
    pub late: Vec<(Script, Delivery)>,
    /// Deliveries that it keeps.
    pub parked: Vec<(Script, Delivery)>,
    /// Something has changed since the last `post`. Nothing else has the link post.
    pub post_due: bool,
    /// Likewise for `post_noop`.
    pub noop_due: bool,
    /// Send completions are events only if the link has asked for that.
    moderated: bool,
    armed: bool,
    pub halted: bool,
    pub closed: bool,
    last_receive: Millis,
    /// The messages that LNet may still send, if it sends one for each that it gets.
    pub turns: Option<u16>,
    last_tag: Option<usize>,
    now: Millis,
}

impl Node {
    pub fn new(link: Link<Vec<Transfer<Buffer>>>, ops: SimulatedOps, moderated: bool) -> Self {
        Self {
            link,
            ops,
            late: Vec::new(),
            parked: Vec::new(),
            post_due: false,
            noop_due: false,
            moderated,
            armed: false,
            halted: false,
            closed: false,
            last_receive: 0,
            turns: None,
            last_tag: None,
            now: 0,
        }
    }

    fn changed(&mut self) {
        self.post_due = true;
        self.noop_due = true;
    }

    pub fn submit(&mut self, script: Script, ledger: &mut [Record]) {
        if self.closed {
            return ledger[script.tag].end(true, NOT_TAKEN);
        }
        let spent = u16::from(script.mishap != Mishap::Admit);
        self.turns = self.turns.map(|turns| turns.saturating_sub(spent));
        self.ops.outbox.push_back(script);
        self.changed();
    }

    /// Handles a receive. The send completions that no event announces come before it or after it.
    pub fn poll_receive(&mut self, sends_first: bool, ledger: &mut [Record]) {
        if self.moderated && sends_first {
            self.find_sends(State::FoundWithReceive);
        }
        self.receive(ledger);
        if self.moderated && !sends_first {
            self.find_sends(State::FoundWithReceive);
        }
    }

    fn receive(&mut self, ledger: &mut [Record]) {
        self.last_receive = self.now;
        self.ops
            .seen
            .note_if(self.halted && !self.closed, State::ReceivedWhileHalted);
        let left = self.ops.qp.posted_receives.len();
        self.ops.seen.note_if(left <= 2, State::ReceivesNearlyGone);
        let (rx, bytes) = self.ops.qp.arrivals.pop_front().unwrap();
        if !self.closed {
            self.observe(&bytes);
        }
        let kind = bytes[6];
        self.ops.buffers[usize::from(rx)] = Some(bytes);
        self.changed();

        let received = self.link.receive(&mut self.ops, rx, self.now);
        let Some(delivery) = received.expect("the peer broke the protocol") else {
            return;
        };
        assert!(!self.closed, "a closed link delivered a message");
        let header = proto::wire::LnetHeader(*delivery.header(&self.ops).unwrap());
        let tag = Script::tag_of(&header);
        assert!(self.last_tag.replace(tag) < Some(tag), "out of order");
        let script = ledger[tag].script;
        assert_eq!(header, script.header());
        // Now and then a message gets no answer.
        self.turns = self.turns.map(|turns| turns + u16::from(tag % 37 < 36));
        ledger[tag].delivered = true;
        ledger[tag].route = match kind {
            PUT_REQ => Route::Put,
            GET_REQ => Route::Get,
            SHORT_GET => Route::ShortGet,
            _ => Route::Immediate,
        };
        match script.delay {
            Delay::AtOnce => self.answer(script, delivery, ledger),
            Delay::Late => self.late.push((script, delivery)),
            Delay::Parked => self.parked.push((script, delivery)),
        }
    }

    fn observe(&mut self, bytes: &[u8]) {
        let message = wire::decode(bytes).unwrap();
        let ops = &mut self.ops;
        ops.audit.received(&message.body, message.envelope.credits);
        if let Body::PutNak(CompletionMsg { cookie, .. })
        | Body::GetDone(CompletionMsg { cookie, .. })
        | Body::GetData(cookie, _) = message.body
        {
            let mut places = ops.places.iter().flatten();
            let overtook = places.any(|place| place.cookie == Some(cookie) && place.requests > 0);
            ops.seen.note_if(overtook, State::AnswerOvertookCompletion);
        }
    }

    /// LNet's answer to a delivery.
    pub fn answer(&mut self, script: Script, delivery: Delivery, ledger: &mut [Record]) {
        self.changed();
        let (ops, record) = (&mut self.ops, &mut ledger[script.tag]);
        ops.seen.note_if(self.closed, State::AnsweredAfterClose);

        let Some(id) = delivery.transfer() else {
            let parts = delivery
                .parts(script.len)
                .map(|(rx, part)| &ops.received(rx)[part.range()]);
            let payload = Vec::from_iter(parts).concat();
            assert!(payload == script.data(), "wrong bytes: {script:?}");
            self.link.consume(ops, delivery, self.now);
            return record.end(false, Ok(0));
        };
        if script.mishap == Mishap::Discard {
            ops.seen.note(State::Discarded);
            self.link.consume(ops, delivery, self.now);
        } else {
            let offer = Offer {
                len: script.wanted,
                copyable: script.answer_copyable,
            };
            let accepted = self
                .link
                .accept(ops, delivery, &mut Some(id), offer, self.now);
            assert_eq!(accepted, (!self.closed).then_some(id));
        }
        if self.closed {
            record.end(false, NOT_TAKEN);
        } else {
            ops.occupy(id, script, record.route, false);
        }
    }

    /// Whether a send completion wakes the driver.
    pub fn has_send_event(&self) -> bool {
        self.ops.qp.completable() > 0 && (!self.moderated || self.armed || self.closed)
    }

    /// Whether a transfer lacks only its completion, for which no event will come.
    fn holds_completion(&self) -> bool {
        let mut places = self.ops.places.iter().flatten();
        self.moderated
            && !self.armed
            && !self.halted
            && places.any(|place| place.concluded && place.requests > 0)
    }

    /// Polls every send completion, and notes `state` if one was held.
    fn find_sends(&mut self, state: State) {
        if self.ops.qp.completable() > 0 {
            let held = self.holds_completion();
            self.poll_sends();
            let found = held && self.link.has_finished();
            self.ops.seen.note_if(found, state);
        }
    }

    pub fn poll_sends(&mut self) {
        while self.ops.qp.completable() > 0 {
            self.poll_send();
        }
    }

    pub fn map(&mut self) {
        self.ops.mapper.run();
        self.changed();
    }

    /// Lets a millisecond pass, unless the deadline has come.
    pub fn tick(&mut self) {
        self.now += Millis::from(!self.is_at_deadline());
    }

    pub fn has_deadline(&self) -> bool {
        self.link.deadline().is_some()
    }

    pub fn is_at_deadline(&self) -> bool {
        self.link
            .deadline()
            .is_some_and(|deadline| deadline <= self.now)
    }

    /// Sleeps until the deadline, and does what the driver does then.
    pub fn meet_deadline(&mut self, ledger: &mut [Record]) {
        self.now = self.now.max(self.link.deadline().unwrap());
        let (idle, taken) = (
            !self.noop_due && self.ops.qp.is_idle(),
            self.ops.audit.taken,
        );
        self.find_sends(State::FoundAtDeadline);
        self.post(true, ledger);
        self.ops
            .seen
            .note_if(idle && self.ops.audit.taken < taken, State::NoopAtDeadline);
        assert!(
            !self.has_deadline() && !self.holds_completion(),
            "waits beyond its deadline"
        );
    }

    pub fn poll_send(&mut self) {
        for request in self.ops.qp.complete() {
            match request.owner {
                Some(id) => self.ops.place(id).requests -= 1,
                None => self.ops.audit.noop_completed(),
            }
            if request.is_reported() {
                self.link.completed(request.owner, self.now);
            }
        }
        self.changed();
    }

    /// Ends a batch of completions. `idle` says that no other is expected.
    pub fn post(&mut self, idle: bool, ledger: &mut [Record]) {
        let free = self.ops.free_slots();
        self.take_finished(ledger);
        self.link.post(&mut self.ops, self.now);
        // A message that cannot be mapped finishes in `post`, and leaves room for the next.
        while self.take_finished(ledger) {
            self.link.post(&mut self.ops, self.now);
        }
        self.post_due = false;
        if idle {
            self.link.post_noop(&mut self.ops, self.now);
            self.noop_due = false;
        }
        let posted = self.ops.free_slots() < free;
        assert!(!(self.halted && posted), "a halted link posted");
        self.ops.end_batch();

        self.armed = self.link.awaits_completion(!self.ops.outbox.is_empty());
        if self.holds_completion() {
            let deadline = self
                .link
                .deadline()
                .expect("held a completion without a deadline");
            assert!(self.now < deadline && deadline <= self.last_receive + WINDOW);
            self.ops.seen.note(State::CompletionHeld);
        }
    }

    /// Takes the transfers that have finished, and says whether there were any.
    pub fn take_finished(&mut self, ledger: &mut [Record]) -> bool {
        let mut any = false;
        let mut buffer = None;
        while let Some((id, outcome)) = self.link.next_finished(&mut buffer) {
            let place = self.ops.vacate(id);
            let discarded = !place.own && place.script.mishap == Mishap::Discard;
            assert_eq!(buffer, (!discarded).then_some(id));
            let mr = place.key.and_then(|key| self.ops.qp.regions.remove(&key));
            if self.ops.qp.stopped {
                let sent_data = match place.route {
                    Route::Immediate => outcome.is_ok(),
                    _ => !place.is_sink() && matches!(outcome, Ok(1..)),
                };
                let unconfirmed = sent_data && place.requests > 0;
                assert!(!unconfirmed, "succeeded although its data was flushed");
                let seen = &mut self.ops.seen;
                seen.note_if(matches!(outcome, Ok(1..)), State::SucceededInAbort);
                if let Some(state) = abort_state(outcome) {
                    seen.note(state);
                }
            } else {
                assert_eq!(place.requests, 0, "finished with requests posted");
                SimulatedOps::audit_key(&place, mr.as_ref());
                let seen = &mut self.ops.seen;
                seen.note_if(self.closed, State::FinishedWhileClosing);
            }
            if let Ok(len @ 1..) = outcome {
                self.check_sink(&place, mr, len as usize);
            }
            ledger[place.script.tag].route = place.route;
            ledger[place.script.tag].end(place.own, outcome);
            any = true;
        }
        any
    }

    fn check_sink(&mut self, place: &Place, mr: Option<Mr>, len: usize) {
        static UNTOUCHED: [u8; wire::MAX_PAYLOAD as usize] = [0; wire::MAX_PAYLOAD as usize];

        let script = place.script;
        let short = match (script.route, place.own) {
            (Route::Put, false) => State::Truncated,
            (Route::Get, true) => State::ShortReply,
            _ => return,
        };
        let sink = mr.map(|mr| mr.bytes).xor(place.filled.clone());
        let sink = sink.expect("a sink needs either a region or a copy");
        let (filled, rest) = sink.split_at(len);
        assert!(filled == &script.data()[..len], "wrong bytes: {script:?}");
        assert!(rest == &UNTOUCHED[..rest.len()], "overrun: {script:?}");
        self.ops.seen.note_if(len < script.len as usize, short);
    }

    /// Lets the keepalive interval pass.
    pub fn keep_alive(&mut self) {
        self.now += KEEPALIVE;
        self.link.keep_alive(KEEPALIVE, self.now);
        self.ops.audit.keepalive_due = true;
        self.changed();
    }

    pub fn halt(&mut self) {
        self.link.halt();
        self.halted = true;
    }

    pub fn close(&mut self, ledger: &mut [Record]) {
        self.link.close();
        (self.halted, self.closed) = (true, true);
        for script in self.ops.outbox.drain(..) {
            ledger[script.tag].end(true, NOT_TAKEN);
        }
        self.late.append(&mut self.parked);
    }

    pub fn abort(&mut self, blame: Blame, ledger: &mut [Record]) {
        self.take_finished(ledger);
        self.ops.qp.stop();
        self.link.abort(blame);
        self.take_finished(ledger);
        self.assert_unbroken();
    }

    pub fn assert_unbroken(&mut self) {
        assert_eq!(self.link.take_broken(), None, "a broken invariant");
    }

    pub fn assert_nothing_waits(&self) {
        assert_eq!(self.link.longest_wait(self.ops.waiting()), None);
        assert!(self.ops.places.iter().all(Option::is_none));
        assert!(self.ops.qp.regions.is_empty());
    }
}

fn abort_state(outcome: Outcome) -> Option<State> {
    let failure = outcome.err()?;
    let states = [
        (Progress::Queued, State::AbortedQueued),
        (Progress::Posted, State::AbortedPosted),
        (Progress::Offered, State::AbortedOffered),
        (Progress::Exposed, State::AbortedExposed),
    ];
    let found = states
        .into_iter()
        .find(|&(progress, _)| failure == Failure::aborted(progress, Blame::Nobody));
    found.map(|(_, state)| state)
}
