// SPDX-License-Identifier: GPL-2.0

//! The simulation's port, checked against the books.
//!
//! That port itself panics if the send queue overflows, a message goes without a credit, a receive
//! is posted twice or read while posted, or a transfer is used after its end.

use super::books::{Book, Books};
use crate::{
    common::{KEY, LOCAL, PEER},
    ops::{Buffer, SimulatedOps},
};
use proto::{
    failure::Failure,
    link::{FirstMsg, Id, LinkOps, Rx, Waiting},
    plan::Route,
    wire::{Body, Envelope, Part, RemoteBuffer},
    Millis,
};
use std::task::Poll;

pub struct Watched {
    pub inner: SimulatedOps,
    pub books: Books,
    pub depth: u16,
    pub closed: bool,
    /// It may post nothing until it has received something.
    pub muted: bool,
    /// NOOPs that have not completed.
    pub noops: u8,
    pub now: Millis,
    pub last_send: Millis,
}

impl Watched {
    fn open(&mut self) -> &mut SimulatedOps {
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

impl LinkOps for Watched {
    type Buffer = Buffer;
    type Header = proto::wire::LnetHeader;

    fn free_slots(&self) -> u32 {
        self.inner.free_slots()
    }

    fn has_buffers(&self, count: usize, size: usize) -> bool {
        self.inner.has_buffers(count, size)
    }

    fn waiting(&self) -> Option<Waiting> {
        let since = self.books.all[self.inner.outbox.front()?.tag]
            .since
            .unwrap();
        self.inner
            .waiting()
            .map(|waiting| Waiting { since, ..waiting })
    }

    fn admit(
        &mut self,
        id: Id,
        buffer: &mut Buffer,
        route: Route,
    ) -> Poll<Result<FirstMsg, Failure>> {
        self.open().admit(id, buffer, route)
    }

    fn expose(&mut self, id: Id, buffer: &mut Buffer) -> Poll<Result<RemoteBuffer, Failure>> {
        self.open().expose(id, buffer)
    }

    fn prepare(&mut self, id: Id, buffer: &mut Buffer, len: u32) -> Poll<Result<(), Failure>> {
        assert_eq!(len, self.book(id).due);
        self.open().prepare(id, buffer, len)
    }

    fn write(&mut self, id: Id, buffer: &mut Buffer, target: RemoteBuffer) -> u32 {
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
        let simulated = RemoteBuffer {
            key: KEY,
            address: book.written.into(),
            ..target
        };
        let len = self.open().write(id, buffer, simulated);
        let book = self.book(id);
        book.written += len;
        book.sink[0].address += u64::from(len);
        book.sink[0].len -= len;
        len
    }

    fn send(
        &mut self,
        transfer: Option<(Id, &mut Buffer)>,
        envelope: &Envelope,
        body: &Body<RemoteBuffer>,
        invalidate: Option<u32>,
    ) {
        let id = transfer.as_ref().map(|&(id, _)| id);
        assert_eq!((envelope.from, envelope.to), (LOCAL, PEER));
        assert!(!self.muted, "a muted link sent");
        assert_eq!(id.is_none(), *body == Body::Noop);
        match id {
            Some(id) => {
                assert!(
                    invalidate.is_none() || invalidate == self.book(id).key,
                    "ended another key"
                );
                self.books.sent(self.inner.place(id), body);
            }
            None => self.noops += 1,
        }
        // The simulated sink serves every transfer, so its key stays.
        assert!(invalidate.is_none() || self.inner.extensions.remote_invalidation);
        self.open().send(transfer, envelope, body, None);
        self.last_send = self.now;
        self.assert_receives_suffice();
    }

    fn fill(&mut self, id: Id, buffer: &mut Buffer, rx: Rx, part: Part) -> Result<(), Failure> {
        self.open().fill(id, buffer, rx, part)
    }

    fn has_invalidated(&self, rx: Rx) -> bool {
        self.inner.has_invalidated(rx)
    }

    fn was_invalidated(&mut self, id: Id, buffer: &mut Buffer, rx: Rx) -> bool {
        self.open().was_invalidated(id, buffer, rx)
    }

    fn invalidate(&mut self, id: Id, buffer: &mut Buffer) {
        assert!(self.book(id).status.is_some(), "invalidated a key in use");
        self.open().invalidate(id, buffer);
    }

    fn received(&self, rx: Rx) -> &[u8] {
        self.inner.received(rx)
    }

    fn repost(&mut self, rx: Rx) {
        self.open().repost(rx);
    }
}
