// SPDX-License-Identifier: GPL-2.0

//! The simulation's port, checked against the books.
//!
//! That port itself panics if the send queue overflows, a message goes without a credit, a receive
//! is posted twice or read while posted, or a transfer is used after its end.

use super::books::{Book, Books};
use crate::{
    common::{KEY, LOCAL, PEER},
    port::SimulatedPort,
};
use proto::{
    failure::Failure,
    link::{Id, Opening, Port, Rx, Source, Waiting},
    wire::{Body, Envelope, Window},
    Millis,
};
use std::task::Poll;

pub struct Watched {
    pub inner: SimulatedPort,
    pub books: Books,
    pub depth: u16,
    pub closed: bool,
    /// NOOPs that have not completed.
    pub noops: u8,
    pub now: Millis,
    pub last_send: Millis,
}

impl Watched {
    fn open(&mut self) -> &mut SimulatedPort {
        assert!(!self.closed, "a closed link used its queue pair");
        &mut self.inner
    }

    fn book(&mut self, id: Id) -> &mut Book {
        &mut self.books.all[self.inner.place(id).script.tag]
    }

    /// A receive stands behind each of the peer's credits and answers, and two NOOPs.
    pub fn assert_receives_suffice(&self) {
        let credits = usize::from(self.depth - self.inner.audit.taken);
        let posted = self.inner.qp.posted_receives.len() + self.inner.qp.arrivals.len();
        let promised = credits + self.books.questions.len() + 2;
        assert!(posted >= promised, "{posted} receives for {promised}");
    }
}

impl Port for Watched {
    fn free_slots(&self) -> u32 {
        self.inner.free_slots()
    }

    fn waiting(&self) -> Option<Waiting> {
        self.inner.outbox.front().map(|script| Waiting {
            route: script.route,
            since: self.books.all[script.tag].since.unwrap(),
        })
    }

    fn admit(&mut self, id: Id) -> Poll<Result<Opening, Failure>> {
        self.open().admit(id)
    }

    fn expose(&mut self, id: Id) -> Poll<Result<Window, Failure>> {
        self.open().expose(id)
    }

    fn prepare(&mut self, id: Id, len: u32) -> Poll<Result<Source, Failure>> {
        assert_eq!(len, self.book(id).due);
        self.open().prepare(id, len)
    }

    fn must_revoke_sources(&self) -> bool {
        self.inner.must_revoke_sources()
    }

    fn write(&mut self, id: Id, target: Window) -> u32 {
        let book = self.book(id);
        while book.sink.front().is_some_and(|fragment| fragment.len == 0) {
            book.sink.pop_front();
        }
        let next = *book.sink.front().expect("a WRITE after the descriptor");
        let inside = (target.key, target.address) == (next.key, next.address);
        assert!(inside && target.len <= next.len, "{target:?} for {next:?}");
        let left = book.due - book.written;
        assert!(target.len <= left, "a WRITE beyond the source");

        // Whatever the peer calls its sink, the simulated one is at the start of one region.
        let simulated = Window {
            key: KEY,
            address: book.written.into(),
            ..target
        };
        let len = self.open().write(id, simulated);
        let book = self.book(id);
        book.written += len;
        book.sink[0].address += u64::from(len);
        book.sink[0].len -= len;
        len
    }

    fn send(&mut self, id: Option<Id>, envelope: &Envelope, body: &Body<Window>) {
        assert_eq!((envelope.from, envelope.to), (LOCAL, PEER));
        assert_eq!(id.is_none(), *body == Body::Noop);
        match id {
            Some(id) => self.books.sent(self.inner.place(id).script.tag, body),
            None => self.noops += 1,
        }
        self.open().send(id, envelope, body);
        self.last_send = self.now;
        self.assert_receives_suffice();
    }

    fn revoke(&mut self, id: Id) {
        assert!(self.book(id).status.is_some(), "revoked a key in use");
        self.open().revoke(id);
    }

    fn received(&self, rx: Rx) -> &[u8] {
        self.inner.received(rx)
    }

    fn repost(&mut self, rx: Rx) {
        self.open().repost(rx);
    }
}
