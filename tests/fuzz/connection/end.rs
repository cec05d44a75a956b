// SPDX-License-Identifier: GPL-2.0

//! This end of an open connection: a link, called as the driver calls it, and the LNet above.

use super::{
    books::Books,
    peer::{length, share, LONGEST},
    watched::Watched,
};
use crate::{
    common::{EXTENSIONS, KEY, LOCAL, PEER},
    decoder::fragments,
    input::Input,
    ops::{Buffer, SimulatedOps},
    queue_pair::{Mr, QueuePair},
    script::{Delay, Mishap, Script, NOT_TAKEN},
};
use fastrand::Rng;
use proto::{
    cause::Cause,
    conn::{Activity, Timers},
    credits::return_mark,
    failure::Blame,
    handshake::Agreement,
    link::{
        table_size, Delivery, Id, Link, LinkOps, Offer, Outcome, Rx, Transfer, Violation, Wait,
    },
    moderation::WINDOW,
    plan::Route,
    sizing::{QueueLimits, QueueSizes},
    wire::{self, Body, Header, MAX_IMMEDIATE},
    Millis,
};

pub const TIMEOUT: Millis = 50_000;
pub const KEEPALIVE: Millis = 1000;

pub struct End {
    link: Link<Vec<Transfer<Buffer>>>,
    pub ops: Watched,
    /// The peer's queue pair, which takes whatever comes.
    remote: QueuePair,
    /// What LNet has not answered, by tag.
    pub held: Vec<(usize, Delivery)>,
    pools: [u32; 4],
    /// The receives of the message that is arriving.
    parts: Vec<Rx>,
    /// The peer ends a key with its DONE where it can.
    peer_invalidates: bool,
}

fn script(route: Route, len: u32, mishap: Mishap) -> Script {
    Script {
        tag: 0,
        route,
        len,
        wanted: len,
        copyable: true,
        answer_copyable: true,
        delay: Delay::Late,
        mishap,
    }
}

fn mishap(possible: &[Mishap], input: &mut Input<'_>) -> Mishap {
    if input.one_in(8) {
        input.pick(possible)
    } else {
        Mishap::None
    }
}

impl End {
    pub fn new(input: &mut Input<'_>) -> Self {
        let depth = input.pick(&[3, 3, 3, 3, 4, 4, 5, 8, 9, 32, 255]);
        let roomy = QueueLimits {
            requests: u32::MAX,
            sges: 2,
            completions: u32::MAX,
        };
        let mut shape = QueueSizes::fit(depth, 2, &roomy).unwrap();
        if input.any() {
            shape = shape.shrink().unwrap();
        }
        let mark = return_mark(depth, 255, input.any::<u8>().into());
        let pools = [(); 4].map(|()| input.pick(&[1024, 1024, 1, 2]));
        let rng = Rng::with_seed(input.any::<u8>().into());
        let features = !input.any::<u8>();
        let extensions = EXTENSIONS[usize::from(features & 3)];
        let mut inner = SimulatedOps::new(shape, mark, pools, extensions, rng);
        inner.mapper.immediate = features & 4 == 0;
        let agreement = Agreement {
            peer: PEER,
            depth,
            extensions,
        };

        let mut remote = QueuePair::new(shape, extensions.message_size());
        let mr = Mr {
            address: 0,
            bytes: vec![0; LONGEST as usize],
            valid: true,
        };
        remote.regions.insert(KEY, mr);
        let storage = vec![Transfer::default(); table_size(depth).into()];
        Self {
            link: Link::new(LOCAL, agreement, mark, storage, 0),
            ops: Watched {
                inner,
                books: Books::default(),
                depth,
                closed: false,
                muted: false,
                noops: 0,
                now: 0,
                last_send: 0,
            },
            remote,
            held: Vec::new(),
            parts: Vec::new(),
            peer_invalidates: extensions.remote_invalidation && features & 24 != 0,
            pools,
        }
    }

    pub fn submit(&mut self, input: &mut Input<'_>) {
        let route = input.pick(&[Route::Put, Route::Get, Route::Immediate]);
        let mut len = length(input);
        if route == Route::Immediate {
            len %= MAX_IMMEDIATE + 1;
        }
        let mut script = script(route, len, Mishap::None);
        if self.ops.inner.extensions.long_messages {
            script.mishap = mishap(&[Mishap::Admit, Mishap::Prepare, Mishap::Expose], input);
            script.copyable = route == Route::Immediate || !input.one_in(8);
        } else {
            script.mishap = mishap(&[Mishap::Admit, Mishap::Prepare], input);
        }
        let book = self.ops.books.open(script);
        if self.ops.closed {
            return book.record.end(true, NOT_TAKEN);
        }
        book.since = Some(self.ops.now);
        self.ops.inner.outbox.push_back(book.record.script);
    }

    /// Lets a message of the peer's arrive, unless no receive is posted.
    pub fn arrive(&mut self, bytes: Vec<u8>) {
        let key = self.key_ended_by(&bytes);
        let qp = &mut self.ops.inner.qp;
        if let Some(rx) = qp.posted_receives.pop_front() {
            key.into_iter().for_each(|key| qp.end_key(key));
            qp.ended_keys.insert(rx, key);
            qp.arrivals.push_back((rx, bytes));
        }
    }

    /// The key of the sink that a DONE answers, if the peer invalidates and that key is live.
    fn key_ended_by(&self, bytes: &[u8]) -> Option<u32> {
        let (Body::PutDone(done) | Body::GetDone(done)) = wire::decode(bytes).ok()?.body else {
            return None;
        };
        let Watched {
            books,
            inner,
            closed,
            ..
        } = &self.ops;
        let question = books.questions.iter().find(|q| q.cookie == done.cookie)?;
        let mut places = inner.places.iter().flatten();
        let key = places.find(|place| place.script.tag == question.tag)?.key?;
        (self.peer_invalidates && !closed && inner.qp.regions[&key].valid).then_some(key)
    }

    /// Polls what has arrived. The link must object to a message exactly if the books do.
    pub fn receive(&mut self) -> Result<(), Violation> {
        let ops = &mut self.ops;
        let now = ops.now;
        while let Some((rx, bytes)) = ops.inner.qp.arrivals.pop_front() {
            ops.inner.buffers[usize::from(rx)] = Some(bytes.clone());
            let received = self.link.receive(ops, rx, now);
            if ops.closed {
                assert!(matches!(received, Ok(None)), "a closed link received");
                continue;
            }
            ops.muted = false;
            let partial = ops.books.partial;
            let allowed = ops.books.received(&bytes, &mut ops.inner, ops.depth, now);
            assert_eq!(received.is_ok(), allowed.is_some(), "{received:?}");
            let received = received?;

            let body = wire::decode(&bytes).unwrap().body;
            if partial.is_none() {
                self.parts.clear();
            }
            self.parts.push(rx);
            let (route, header, theirs, sink) = match body {
                Body::ImmediateNext { .. } if ops.books.partial.is_none() => {
                    (Route::Immediate, partial.unwrap().header, None, None)
                }
                Body::ShortGet(header, cookie, _) => (Route::ShortGet, header, Some(cookie), None),
                Body::Immediate(header) => (Route::Immediate, header, None, None),
                Body::PutReq(header, cookie) => (Route::Put, header, Some(cookie), None),
                Body::GetReq(header, cookie, sink) => {
                    (Route::Get, header, Some(cookie), Some(sink))
                }
                _ => {
                    assert!(received.is_none());
                    continue;
                }
            };
            let delivery = received.expect("LNet never got a message");
            let delivered = proto::wire::LnetHeader(*delivery.header(ops).unwrap());
            assert_eq!((delivered, delivery.buffers()), (header, &self.parts[..]));
            assert_eq!(delivery.transfer().is_some(), theirs.is_some());
            let script = match body {
                Body::GetReq(_, _, sink) => script(Route::Get, sink.total(), Mishap::None),
                Body::ShortGet(_, _, len) => script(Route::Get, len, Mishap::None),
                _ => script(route, header.payload_len(), Mishap::None),
            };
            let book = ops.books.open(script);
            (book.record.route, book.key) = (route, sink.map(|sink| sink.key()));
            book.theirs = theirs;
            book.sink
                .extend(sink.iter().flat_map(|&s| fragments(s, &bytes)));
            self.held.push((book.record.script.tag, delivery));
            assert!(self.held.len() <= ops.depth.into(), "no token is left");
        }
        Ok(())
    }

    /// LNet answers one of the messages that it holds.
    pub fn answer(&mut self, input: &mut Input<'_>) {
        let Some(at) = input.index(self.held.len()) else {
            return;
        };
        let (tag, delivery) = self.held.remove(at);
        let (now, ops) = (self.ops.now, &mut self.ops);
        let mut script = ops.books.all[tag].record.script;
        let Some(id) = delivery.transfer() else {
            let parts = delivery
                .parts(script.len)
                .map(|(rx, part)| ops.received(rx)[part.range()].len());
            assert_eq!(parts.sum::<usize>(), script.len as usize);
            self.link.consume(ops, delivery, now);
            return ops.books.all[tag].record.end(false, Ok(0));
        };

        // LNet takes no more than a PUT offers, but it does not know the sink of a GET.
        script.len = if script.route == Route::Get && input.one_in(8) {
            length(input)
        } else {
            share(script.len.min(LONGEST), input)
        };
        script.wanted = script.len;
        let route = ops.books.all[tag].record.route;
        script.answer_copyable = route != Route::ShortGet || !input.one_in(3);
        script.mishap = mishap(&[Mishap::Discard, Mishap::Expose, Mishap::Prepare], input);
        if script.mishap == Mishap::Discard {
            script.len = 0;
            self.link.consume(ops, delivery, now);
        } else {
            let offer = Offer {
                len: script.len,
                copyable: script.answer_copyable,
            };
            let accepted = self.link.accept(ops, delivery, &mut Some(id), offer, now);
            assert_eq!(accepted, (!ops.closed).then_some(id));
        }
        let book = &mut ops.books.all[tag];
        if ops.closed {
            return book.record.end(false, NOT_TAKEN);
        }
        (book.record.script, book.since) = (script, Some(now));
        if script.route == Route::Get {
            book.due = script.len;
        }
        ops.inner.occupy(id, script, route, false);
    }

    /// The device carries out requests up to the next completion, which is polled.
    pub fn complete(&mut self) {
        let (ops, remote) = (&mut self.ops, &mut self.remote);
        while ops.inner.qp.completable() == 0 && ops.inner.qp.can_execute(remote) {
            ops.inner.qp.execute(remote);
            let used = remote.arrivals.pop_front();
            remote.posted_receives.extend(used.map(|(rx, _)| rx));
        }
        for request in ops.inner.qp.complete() {
            if let Some(id) = request.owner {
                ops.inner.place(id).requests -= 1;
            } else {
                ops.inner.audit.noop_completed();
                ops.noops -= 1;
            }
            if request.is_reported() {
                self.link.completed(request.owner, ops.now);
            }
        }
    }

    /// Posts what can be posted. `idle` says that no further completion is expected.
    pub fn post(&mut self, idle: bool) {
        let ops = &mut self.ops;
        ops.inner.mapper.run();
        self.link.post(ops, ops.now);
        if idle {
            self.link.post_noop(ops, ops.now);
        }
        ops.inner.end_batch();
        if !ops.closed {
            ops.assert_receives_suffice();
            // A transfer that lacks only its completion must not be forgotten.
            let mut places = ops.inner.places.iter().flatten();
            let due = places.any(|place| place.concluded && place.requests > 0);
            let deadline = self.link.deadline().filter(|&at| at <= ops.now + WINDOW);
            assert!(!due || self.link.awaits_completion(false) || deadline.is_some());
        }
    }

    /// Takes the transfers that have ended, and says whether there were any.
    pub fn finish(&mut self) -> bool {
        let any = self.link.has_finished();
        while let Some((id, outcome)) = self.link.next_finished(&mut None) {
            self.finalize(id, outcome);
        }
        any
    }

    fn finalize(&mut self, id: Id, outcome: Outcome) {
        let place = self.ops.inner.vacate(id);
        let qp = &mut self.ops.inner.qp;
        let mr = place.key.and_then(|key| qp.regions.remove(&key));
        let book = &mut self.ops.books.all[place.script.tag];
        book.record.end(place.own, outcome);
        book.since = None;
        match outcome {
            Ok(len) => {
                assert_eq!(book.status, Some(len as i32), "not what the wire said");
                assert!(len <= place.script.len, "a length beyond the buffer");
            }
            Err(failure) => assert!((-4095..0).contains(&failure.errno)),
        }

        // The driver deregisters what a stopped queue pair has not invalidated.
        if qp.stopped {
            let sent_data = place.route == Route::Immediate || book.written > 0;
            let flushed = place.requests > 0;
            let lost = outcome.is_ok() && sent_data && flushed;
            return assert!(!lost, "succeeded although its data was flushed");
        }
        assert_eq!(place.requests, 0, "ended with requests posted");
        SimulatedOps::audit_key(&place, mr.as_ref());
        assert_eq!(book.theirs, None, "ended without answering the peer");
        let succeeded = book.status.is_some_and(|status| status >= 0);
        assert_eq!(outcome.is_ok(), succeeded);
        assert!(book.status.is_some() || place.script.mishap == Mishap::Admit);
    }

    /// What has waited longest, and for how long. No wait may escape the timeout.
    pub fn longest_wait(&mut self) -> Option<(Wait, Millis)> {
        self.finish();
        let longest = self.link.longest_wait(self.ops.waiting());
        let since = longest.map(|(_, since)| since);
        let oldest = self.ops.books.all.iter().filter_map(|b| b.since).min();
        if self.ops.noops == 0 {
            assert_eq!(since, oldest);
        } else {
            assert!(since.unwrap() <= oldest.unwrap_or(self.ops.now));
        }
        longest.map(|(wait, since)| (wait, self.ops.now - since))
    }

    pub fn keep_alive(&mut self, interval: Millis) {
        let ops = &mut self.ops;
        let next = self.link.keep_alive(interval, ops.now);
        assert!((ops.now..=ops.now + interval).contains(&next));
        ops.inner.audit.keepalive_due |= ops.now >= ops.last_send + interval;
    }

    pub fn mute(&mut self) {
        self.link.mute();
        self.ops.muted = true;
    }

    /// `first_noop` says that iWARP's NOOP is due now.
    pub fn check_timers(&mut self, timers: &mut Timers, first_noop: bool) -> Result<bool, Cause> {
        self.finish();
        let ops = &mut self.ops;
        let activity = Activity {
            waiting: ops.waiting(),
            last_alive: ops.last_send,
            sending: !ops.inner.qp.is_idle(),
            timeout: TIMEOUT,
            keepalive: Some(KEEPALIVE),
        };
        let notify = timers.check(&mut self.link, &activity, ops.now)?;
        ops.inner.audit.keepalive_due |= first_noop || ops.now >= ops.last_send + KEEPALIVE;
        ops.muted &= !first_noop;
        Ok(notify)
    }

    pub fn close(&mut self) {
        self.link.close();
        self.ops.closed = true;
    }

    /// Ends all that is left once the device has stopped.
    pub fn release(&mut self, blame: Blame) {
        self.finish();
        self.ops.inner.qp.stop();
        self.link.abort(blame);
        self.finish();
        for script in self.ops.inner.outbox.drain(..) {
            self.ops.books.all[script.tag].record.end(true, NOT_TAKEN);
        }
    }

    pub fn assert_unbroken(&mut self) {
        assert_eq!(self.link.take_broken(), None, "a broken invariant");
    }

    /// Every message has ended, and given back what it borrowed.
    pub fn assert_nothing_is_left(&self) {
        for record in self.ops.books.all.iter().map(|book| &book.record) {
            assert!(record.sent.xor(record.received).is_some(), "{record:?}");
        }
        assert_eq!(self.ops.inner.pools, self.pools);
        assert!(self.ops.inner.qp.regions.is_empty());
    }
}
