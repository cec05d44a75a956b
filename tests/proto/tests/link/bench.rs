// SPDX-License-Identifier: GPL-2.0

//! A link whose port only records what it is asked to do.

use crate::common::{lnet_header, put_req, LNET_GET, LNET_PUT, LOCAL, PEER};
use proto::{
    failure::Failure,
    link::{
        table_size, Delivery, FirstMsg, Id, Link, LinkOps, Outcome, Rx, Source, Transfer,
        Violation, Wait, Waiting,
    },
    plan::Route,
    wire::{Body, Envelope, RemoteBuffer},
    Millis,
};
use std::{collections::VecDeque, task::Poll};

pub const DEPTH: u16 = 4;
/// The length of the transfers whose length does not matter.
pub const LEN: u32 = 8192;
/// The peer's name for its side of a transfer.
pub const THEIRS: [u8; 8] = *b"theirs..";

const SINK: RemoteBuffer = RemoteBuffer {
    key: 7,
    address: 0x1000,
    len: LEN,
};

#[derive(Default)]
pub struct Recorder {
    pub free_slots: u32,
    /// The most that one WRITE takes.
    pub write_limit: u32,
    /// Sources are registered instead of gathered.
    pub registers: bool,
    /// Their keys outlive their transfers, as under `mr_policy=fmr`.
    pub stale_sources: bool,
    pub invalidated: Vec<Id>,
    pub sent: Vec<Body<RemoteBuffer>>,
    pub writes: Vec<RemoteBuffer>,
    pub reposted: Vec<Rx>,
    outbox: VecDeque<(Waiting, u32)>,
    buffers: Vec<Vec<u8>>,
    uncompleted: Vec<Option<Id>>,
}

impl LinkOps for Recorder {
    type Buffer = ();

    fn free_slots(&self) -> u32 {
        self.free_slots
    }

    fn waiting(&self) -> Option<Waiting> {
        self.outbox.front().map(|&(waiting, _)| waiting)
    }

    fn admit(&mut self, _: Id, (): &mut ()) -> Poll<Result<FirstMsg, Failure>> {
        let (waiting, len) = self.outbox.pop_front().unwrap();
        Poll::Ready(Ok(match waiting.route {
            Route::Immediate => FirstMsg::Immediate(lnet_header(LNET_PUT, 0)),
            Route::Put => FirstMsg::Put(lnet_header(LNET_PUT, len)),
            Route::Get => FirstMsg::Get(lnet_header(LNET_GET, 0), RemoteBuffer { len, ..SINK }),
        }))
    }

    fn expose(&mut self, _: Id, (): &mut ()) -> Poll<Result<RemoteBuffer, Failure>> {
        Poll::Ready(Ok(SINK))
    }

    fn prepare(&mut self, _: Id, (): &mut (), _: u32) -> Poll<Result<Source, Failure>> {
        Poll::Ready(Ok(if self.registers {
            Source::Registered
        } else {
            Source::Gathered
        }))
    }

    fn must_invalidate_sources(&self) -> bool {
        !self.stale_sources
    }

    fn write(&mut self, _: Id, (): &mut (), target: RemoteBuffer) -> u32 {
        let len = target.len.min(self.write_limit);
        self.writes.push(RemoteBuffer { len, ..target });
        len
    }

    fn send(&mut self, transfer: Option<(Id, &())>, _: &Envelope, body: &Body<RemoteBuffer>) {
        self.sent.push(*body);
        self.uncompleted.push(transfer.map(|(id, ())| id));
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
        let storage = vec![Transfer::default(); table_size(DEPTH).into()];
        Self {
            link: Link::new(LOCAL, PEER, DEPTH, DEPTH / 2, storage, 0),
            ops: Recorder {
                free_slots: 100,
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
        self.ops.outbox.push_back((Waiting { route, since }, len));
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
                | Body::PutAck { sink: cookie, .. },
            ) => cookie.0,
            other => panic!("{other:?} expects no answer"),
        }
    }

    pub fn receive(&mut self, message: Vec<u8>) -> Result<Option<Delivery>, Violation> {
        let rx = self.ops.buffers.len() as Rx;
        self.ops.buffers.push(message);
        let received = self.link.receive(&mut self.ops, rx, self.now)?;
        Ok(received.map(|(_, delivery)| delivery))
    }

    /// Receives a request, for which LNet has `len` bytes.
    pub fn accept(&mut self, request: Vec<u8>, len: u32) {
        let delivery = self.receive(request).unwrap().unwrap();
        let accepted = self
            .link
            .accept(&mut self.ops, delivery, &mut (), len, self.now);
        assert!(accepted.is_some());
        self.post();
    }

    /// Receives a message, for which LNet has no use.
    pub fn consume(&mut self, message: Vec<u8>) {
        let delivery = self.receive(message).unwrap().unwrap();
        self.link.consume(&mut self.ops, delivery, self.now);
    }

    pub fn finished(&mut self) -> Vec<Outcome> {
        let next = || self.link.next_finished().map(|(_, outcome, ())| outcome);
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
