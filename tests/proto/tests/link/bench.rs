// SPDX-License-Identifier: GPL-2.0

//! A link whose port only records what it is asked to do.

use crate::common::{lnet_header, put_req, LNET_GET, LNET_PUT, LOCAL, PEER};
use proto::{
    failure::Failure,
    link::{
        table_size, Delivery, Id, Link, Opening, Outcome, Port, Rx, Source, Transfer, Violation,
        Wait, Waiting,
    },
    plan::Route,
    wire::{Body, Envelope, Window},
    Millis,
};
use std::{collections::VecDeque, task::Poll};

pub const DEPTH: u16 = 4;
/// The length of the transfers whose length does not matter.
pub const LEN: u32 = 8192;
/// The peer's name for its side of a transfer.
pub const THEIRS: [u8; 8] = *b"theirs..";

const SINK: Window = Window {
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
    pub revoked: Vec<Id>,
    pub sent: Vec<Body<Window>>,
    pub writes: Vec<Window>,
    pub reposted: Vec<Rx>,
    outbox: VecDeque<(Waiting, u32)>,
    buffers: Vec<Vec<u8>>,
    uncompleted: Vec<Option<Id>>,
}

impl Port for Recorder {
    fn free_slots(&self) -> u32 {
        self.free_slots
    }

    fn waiting(&self) -> Option<Waiting> {
        self.outbox.front().map(|&(waiting, _)| waiting)
    }

    fn admit(&mut self, _: Id) -> Poll<Result<Opening, Failure>> {
        let (waiting, len) = self.outbox.pop_front().unwrap();
        Poll::Ready(Ok(match waiting.route {
            Route::Immediate => Opening::Immediate(lnet_header(LNET_PUT, 0)),
            Route::Put => Opening::Put(lnet_header(LNET_PUT, len)),
            Route::Get => Opening::Get(lnet_header(LNET_GET, 0), Window { len, ..SINK }),
        }))
    }

    fn expose(&mut self, _: Id) -> Poll<Result<Window, Failure>> {
        Poll::Ready(Ok(SINK))
    }

    fn prepare(&mut self, _: Id, _: u32) -> Poll<Result<Source, Failure>> {
        Poll::Ready(Ok(if self.registers {
            Source::Registered
        } else {
            Source::Gathered
        }))
    }

    fn must_revoke_sources(&self) -> bool {
        !self.stale_sources
    }

    fn write(&mut self, _: Id, target: Window) -> u32 {
        let len = target.len.min(self.write_limit);
        self.writes.push(Window { len, ..target });
        len
    }

    fn send(&mut self, id: Option<Id>, _: &Envelope, body: &Body<Window>) {
        self.sent.push(*body);
        self.uncompleted.push(id);
    }

    fn revoke(&mut self, id: Id) {
        self.revoked.push(id);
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
    pub link: Link<Vec<Transfer>>,
    pub port: Recorder,
    pub now: Millis,
}

impl Bench {
    pub fn new() -> Self {
        let storage = vec![Transfer::default(); table_size(DEPTH).into()];
        Self {
            link: Link::new(LOCAL, PEER, DEPTH, DEPTH / 2, storage, 0),
            port: Recorder {
                free_slots: 100,
                write_limit: u32::MAX,
                ..Recorder::default()
            },
            now: 0,
        }
    }

    pub fn pump(&mut self) {
        self.link.pump(&mut self.port, self.now);
    }

    /// Says whether an idle link sends a NOOP.
    pub fn sends_noop(&mut self) -> bool {
        self.pump();
        let before = self.port.sent.len();
        self.link.pump_noop(&mut self.port, self.now);
        self.port.sent[before..] == [Body::Noop]
    }

    /// Completes what has been posted.
    pub fn complete(&mut self) {
        for id in self.port.uncompleted.drain(..) {
            self.link.completed(id, self.now);
        }
    }

    pub fn submit(&mut self, route: Route, len: u32) {
        let since = self.now;
        self.port.outbox.push_back((Waiting { route, since }, len));
        self.pump();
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
        match self.port.sent.last() {
            Some(
                Body::PutReq(_, cookie)
                | Body::GetReq(_, cookie, _)
                | Body::PutAck { sink: cookie, .. },
            ) => cookie.0,
            other => panic!("{other:?} expects no answer"),
        }
    }

    pub fn receive(&mut self, message: Vec<u8>) -> Result<Option<Delivery>, Violation> {
        let rx = self.port.buffers.len() as Rx;
        self.port.buffers.push(message);
        let received = self.link.receive(&mut self.port, rx, self.now)?;
        Ok(received.map(|(_, delivery)| delivery))
    }

    /// Receives a request, for which LNet has `len` bytes.
    pub fn accept(&mut self, request: Vec<u8>, len: u32) {
        let delivery = self.receive(request).unwrap().unwrap();
        let accepted = self.link.accept(&mut self.port, delivery, len, self.now);
        assert!(accepted.is_some());
        self.pump();
    }

    /// Receives a message, for which LNet has no use.
    pub fn consume(&mut self, message: Vec<u8>) {
        let delivery = self.receive(message).unwrap().unwrap();
        self.link.consume(&mut self.port, delivery, self.now);
    }

    pub fn finished(&mut self) -> Vec<Outcome> {
        let next = || self.link.next_finished().map(|(_, outcome)| outcome);
        std::iter::from_fn(next).collect()
    }

    /// Lets all that needs nothing more from the peer finish.
    pub fn drain(&mut self) -> Vec<Outcome> {
        self.pump();
        while !self.port.uncompleted.is_empty() {
            self.complete();
            self.pump();
        }
        self.finished()
    }

    pub fn longest_wait(&self) -> Option<(Wait, Millis)> {
        self.link.longest_wait(self.port.waiting())
    }
}

impl Drop for Bench {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.link.take_broken(), None, "a broken invariant");
        }
    }
}
