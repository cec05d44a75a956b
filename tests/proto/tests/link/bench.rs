// SPDX-License-Identifier: GPL-2.0

//! A link whose port only records what it is asked to do.

use crate::common::{lnet_header, put_req, LNET_GET, LNET_PUT, LOCAL, PEER};
use proto::{
    failure::Failure,
    handshake::Agreement,
    link::{
        table_size, Delivery, FirstMsg, Id, Link, LinkOps, Offer, Outcome, Rx, Transfer, Violation,
        Wait, Waiting,
    },
    plan::Route,
    wire::{Body, Envelope, Extensions, Part, RemoteBuffer},
    Millis,
};
use std::{collections::VecDeque, task::Poll};

pub const DEPTH: u16 = 4;
/// The length of the transfers whose length does not matter.
pub const LEN: u32 = 8192;
/// The peer's name for its side of a transfer.
pub const THEIRS: [u8; 8] = *b"theirs..";
/// LNet's buffer for such a transfer.
pub const OFFER: Offer = Offer {
    len: LEN,
    copyable: true,
};

const SINK: RemoteBuffer = RemoteBuffer {
    key: 7,
    address: 0x1000,
    len: LEN,
};

/// The key that a message has ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Invalidation {
    OfItsSink,
    OfAnotherKey,
}

#[derive(Default)]
pub struct Recorder {
    pub free_slots: u32,
    /// The most that one WRITE takes.
    pub write_limit: u32,
    pub free_buffers: usize,
    /// Whether the CPU may touch LNet's buffers.
    pub copyable: bool,
    /// The upper half of a sink's address.
    pub secret: u32,
    /// What each message that is received has done.
    pub invalidation: Option<Invalidation>,
    /// The peer's keys that sends were to end.
    pub ended_keys: Vec<u32>,
    /// What was copied to sinks.
    pub filled: Vec<u8>,
    pub invalidated: Vec<Id>,
    pub sent: Vec<Body<RemoteBuffer>>,
    pub writes: Vec<RemoteBuffer>,
    pub reposted: Vec<Rx>,
    outbox: VecDeque<(Waiting, u32)>,
    buffers: Vec<Vec<u8>>,
    uncompleted: Vec<Option<Id>>,
}

impl Recorder {
    fn sink(&self, len: u32) -> RemoteBuffer {
        let address = SINK.address | (u64::from(self.secret) << 32);
        RemoteBuffer {
            address,
            len,
            ..SINK
        }
    }
}

impl LinkOps for Recorder {
    type Buffer = ();
    type Header = proto::wire::LnetHeader;

    fn free_slots(&self) -> u32 {
        self.free_slots
    }

    fn has_buffers(&self, count: usize, _: usize) -> bool {
        self.free_buffers >= count
    }

    fn waiting(&self) -> Option<Waiting> {
        self.outbox.front().map(|&(waiting, _)| waiting)
    }

    fn admit(&mut self, _: Id, (): &mut (), route: Route) -> Poll<Result<FirstMsg, Failure>> {
        let (_, len) = self.outbox.pop_front().unwrap();
        Poll::Ready(Ok(match route {
            Route::Immediate => FirstMsg::Immediate(lnet_header(LNET_PUT, len)),
            Route::Put => FirstMsg::Put(lnet_header(LNET_PUT, len)),
            Route::Get => FirstMsg::Get(lnet_header(LNET_GET, 0), self.sink(len)),
            Route::ShortGet => FirstMsg::ShortGet(lnet_header(LNET_GET, 0), len),
        }))
    }

    fn expose(&mut self, _: Id, (): &mut ()) -> Poll<Result<RemoteBuffer, Failure>> {
        Poll::Ready(Ok(self.sink(LEN)))
    }

    fn prepare(&mut self, _: Id, (): &mut (), _: u32) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, _: Id, (): &mut (), target: RemoteBuffer) -> u32 {
        let len = target.len.min(self.write_limit);
        self.writes.push(RemoteBuffer { len, ..target });
        len
    }

    fn send(
        &mut self,
        transfer: Option<(Id, &mut ())>,
        _: &Envelope,
        body: &Body<RemoteBuffer>,
        invalidate: Option<u32>,
    ) {
        self.sent.push(*body);
        self.ended_keys.extend(invalidate);
        self.uncompleted.push(transfer.map(|(id, ())| id));
    }

    fn fill(&mut self, _: Id, (): &mut (), rx: Rx, part: Part) -> Result<(), Failure> {
        self.filled = self.received(rx)[part.range()].to_vec();
        Ok(())
    }

    fn has_invalidated(&self, _: Rx) -> bool {
        self.invalidation.is_some()
    }

    fn was_invalidated(&mut self, _: Id, (): &mut (), _: Rx) -> bool {
        self.invalidation == Some(Invalidation::OfItsSink)
    }

    fn invalidate(&mut self, id: Id, (): &mut ()) {
        self.invalidated.push(id);
        self.uncompleted.push(Some(id));
    }

    fn received(&self, rx: Rx) -> &[u8] {
        assert!(!self.reposted.contains(&rx), "read a posted receive");
        &self.buffers[usize::from(rx)]
    }

    fn repost(&mut self, rx: Rx) {
        self.reposted.push(rx);
    }
}

pub struct Bench {
    pub link: Link<Vec<Transfer<()>>>,
    pub ops: Recorder,
    pub now: Millis,
}

impl Bench {
    pub fn new() -> Self {
        Self::with(Extensions::NONE)
    }

    pub fn with(extensions: Extensions) -> Self {
        let agreement = Agreement {
            peer: PEER,
            depth: DEPTH,
            extensions,
        };
        let storage = vec![Transfer::default(); table_size(DEPTH).into()];
        Self {
            link: Link::new(LOCAL, agreement, DEPTH / 2, storage, 0),
            ops: Recorder {
                free_slots: 100,
                free_buffers: 100,
                copyable: true,
                write_limit: u32::MAX,
                ..Recorder::default()
            },
            now: 0,
        }
    }

    pub fn post(&mut self) {
        self.link.post(&mut self.ops, self.now);
    }

    /// Says whether an idle link sends a NOOP.
    pub fn sends_noop(&mut self) -> bool {
        self.post();
        let before = self.ops.sent.len();
        self.link.post_noop(&mut self.ops, self.now);
        self.ops.sent[before..] == [Body::Noop]
    }

    /// Completes what has been posted.
    pub fn complete(&mut self) {
        for id in self.ops.uncompleted.drain(..) {
            self.link.completed(id, self.now);
        }
    }

    pub fn submit(&mut self, route: Route, len: u32) {
        let since = self.now;
        let copyable = self.ops.copyable.then_some(len);
        let waiting = Waiting {
            route,
            copyable,
            since,
        };
        self.ops.outbox.push_back((waiting, len));
        self.post();
    }

    /// Sends a request, and gives the cookie for its answer.
    pub fn request(&mut self, route: Route, len: u32) -> [u8; 8] {
        self.submit(route, len);
        self.last_cookie()
    }

    /// Accepts a PUT of [`LEN`] bytes, and gives the cookie for its PUT_DONE.
    pub fn expose(&mut self) -> [u8; 8] {
        self.accept(put_req(THEIRS, LEN), LEN);
        self.last_cookie()
    }

    /// The cookie for the answer to the last message sent.
    pub fn last_cookie(&self) -> [u8; 8] {
        match self.ops.sent.last() {
            Some(
                Body::PutReq(_, cookie)
                | Body::GetReq(_, cookie, _)
                | Body::ShortGet(_, cookie, _)
                | Body::SinkReq { source: cookie, .. }
                | Body::PutAck { sink: cookie, .. },
            ) => cookie.0,
            other => panic!("{other:?} expects no answer"),
        }
    }

    pub fn receive(&mut self, message: Vec<u8>) -> Result<Option<Delivery>, Violation> {
        let rx = self.ops.buffers.len() as Rx;
        self.ops.buffers.push(message);
        self.link.receive(&mut self.ops, rx, self.now)
    }

    /// Receives a request, for which LNet has `len` bytes.
    pub fn accept(&mut self, request: Vec<u8>, len: u32) {
        let delivery = self.receive(request).unwrap().unwrap();
        let copyable = self.ops.copyable;
        let offer = Offer { len, copyable };
        let accepted = self
            .link
            .accept(&mut self.ops, delivery, &mut (), offer, self.now);
        assert!(accepted.is_some());
        self.post();
    }

    /// Receives a message, for which LNet has no use.
    pub fn consume(&mut self, message: Vec<u8>) {
        let delivery = self.receive(message).unwrap().unwrap();
        self.link.consume(&mut self.ops, delivery, self.now);
    }

    /// The types of the messages that it has sent.
    pub fn sent(&self) -> Vec<&'static str> {
        self.ops.sent.iter().map(Body::name).collect()
    }

    pub fn finished(&mut self) -> Vec<Outcome> {
        let next = || self.link.next_finished(&mut ()).map(|(_, outcome)| outcome);
        std::iter::from_fn(next).collect()
    }

    /// Lets all that needs nothing more from the peer finish.
    pub fn drain(&mut self) -> Vec<Outcome> {
        self.post();
        while !self.ops.uncompleted.is_empty() {
            self.complete();
            self.post();
        }
        self.finished()
    }

    pub fn longest_wait(&self) -> Option<(Wait, Millis)> {
        self.link.longest_wait(self.ops.waiting())
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.link.take_broken(), None, "a broken invariant");
        }
    }
}
