// SPDX-License-Identifier: GPL-2.0

//! A [`LinkOps`] over a simulated queue pair, with pools that run out.

use crate::{
    audit::Audit,
    common::{CHAIN_ROOM, DATA_ROOM, FIRST_ROOM, NEXT_ROOM},
    mapper::{Job, Mapper},
    queue_pair::{Mr, Operation, QueuePair},
    script::{Mishap, Script, ENOMEM},
    seen::{Seen, State},
};
use fastrand::Rng;
use proto::{
    failure::Failure,
    link::{table_size, FirstMsg, Id, LinkOps, Rx, Waiting},
    plan::Route,
    sizing::QueueSizes,
    wire::{self, Body, Cookie, Envelope, Extensions, Order, Part, RemoteBuffer},
};
use std::{
    collections::VecDeque,
    task::{ready, Poll},
};

#[derive(Clone, Copy)]
pub enum Pool {
    Buffers,
    GetRegions,
    PutRegions,
    ScatterLists,
}

/// The id that a transfer was given its pages under, which the link must keep with it.
pub type Buffer = Option<Id>;

/// What the simulation knows of a transfer.
pub struct Place {
    pub script: Script,
    /// The route that it takes.
    pub route: Route,
    /// This end sent the LNet message.
    pub own: bool,
    pub key: Option<u32>,
    /// Its requests that hold a slot.
    pub requests: u32,
    /// The cookie that the peer's answer will carry.
    pub cookie: Option<Cookie>,
    /// Its last request has been posted.
    pub concluded: bool,
    /// What a GET_DATA has brought.
    pub filled: Option<Vec<u8>>,
    send_buffers: u32,
    borrowed: Option<Pool>,
    /// The source's bytes that are still to be written.
    unwritten: &'static [u8],
    last_write: Option<u32>,
}

impl Place {
    pub fn is_sink(&self) -> bool {
        matches!(
            (self.route, self.own),
            (Route::Put, false) | (Route::Get | Route::ShortGet, true)
        )
    }
}

pub struct SimulatedOps {
    pub qp: QueuePair,
    pub outbox: VecDeque<Script>,
    pub places: Vec<Option<Place>>,
    /// The places in use, for the peer's requests and for this end's messages.
    in_use: [usize; 2],
    /// The receive buffers that the driver has, with their messages.
    pub buffers: Vec<Option<Vec<u8>>>,
    /// Receives that wait for the next send, or for the end of the batch.
    reposts: Vec<Rx>,
    /// What is free in each [`Pool`].
    pub pools: [u32; 4],
    pub extensions: Extensions,
    pub mapper: Mapper,
    pub audit: Audit,
    pub seen: Seen,
    order: Order,
    rng: Rng,
    next_key: u32,
    batch: u32,
}

impl SimulatedOps {
    pub fn new(
        shape: QueueSizes,
        mark: u16,
        pools: [u32; 4],
        extensions: Extensions,
        mut rng: Rng,
    ) -> Self {
        Self {
            qp: QueuePair::new(shape, extensions.message_size()),
            outbox: VecDeque::new(),
            places: (0..table_size(shape.depth)).map(|_| None).collect(),
            in_use: [0; 2],
            buffers: vec![None; shape.receives().into()],
            reposts: Vec::new(),
            pools,
            extensions,
            mapper: Mapper::default(),
            audit: Audit::new(shape.depth, mark),
            seen: Seen::default(),
            order: [Order::Native, Order::Swapped][rng.usize(..2)],
            rng,
            next_key: 0,
            batch: 0,
        }
    }

    pub fn place(&mut self, id: Id) -> &mut Place {
        let place = self.places[usize::from(id.0)].as_mut();
        place.expect("used a transfer that has ended")
    }

    pub fn occupy(&mut self, id: Id, script: Script, route: Route, own: bool) {
        let place = Place {
            script,
            route,
            own,
            concluded: false,
            filled: None,
            send_buffers: 0,
            key: None,
            requests: 0,
            cookie: None,
            borrowed: None,
            unwritten: &[],
            last_write: None,
        };
        let old = self.places[usize::from(id.0)].replace(place);
        assert!(old.is_none(), "{id:?} is in use");
        let side = usize::from(own);
        self.in_use[side] += 1;
        let full = [State::PeerEntriesFull, State::OwnEntriesFull][side];
        self.seen
            .note_if(self.in_use[side] == self.places.len() / 2, full);
    }

    pub fn vacate(&mut self, id: Id) -> Place {
        let place = self.places[usize::from(id.0)].take();
        let place = place.expect("a transfer ended that was not under way");
        self.in_use[usize::from(place.own)] -= 1;
        self.pools[Pool::Buffers as usize] += place.send_buffers;
        if let Some(pool) = place.borrowed {
            self.pools[pool as usize] += 1;
        }
        place
    }

    /// Checks the key of a transfer that has ended on a running queue pair.
    pub fn audit_key(place: &Place, mr: Option<&Mr>) {
        let live = mr.is_some_and(|mr| mr.valid);
        assert!(!(live && place.is_sink()), "ended with a live key");
    }

    pub fn end_batch(&mut self) {
        self.qp.posted_receives.extend(self.reposts.drain(..));
        self.qp.signal_last();
        self.batch += 1;
        let copied = self
            .outbox
            .front()
            .is_some_and(|script| script.route == Route::Immediate);
        self.seen
            .note_if(copied && !self.has_buffers(1, 0), State::WaitedForBuffer);
        self.seen
            .note_if(self.mapper.is_due(), State::WaitedForMapping);
    }

    /// Maps the pages of the message `tag`, and takes what that needs from its pool.
    fn borrow(&mut self, job: Job, tag: usize) -> Poll<Pool> {
        ready!(self.mapper.poll(job, tag));
        let (pool, state) = match job {
            Job::Admit => (Pool::GetRegions, State::WaitedForGetRegion),
            Job::Expose => (Pool::PutRegions, State::WaitedForPutRegion),
            Job::Prepare => (Pool::ScatterLists, State::WaitedForScatterList),
        };
        let Some(left) = self.pools[pool as usize].checked_sub(1) else {
            self.seen.note(state);
            return Poll::Pending;
        };
        self.pools[pool as usize] = left;
        self.mapper.take(job);
        Poll::Ready(pool)
    }

    /// Checks the route that the link has chosen for a message.
    fn audit_route(&mut self, script: &Script, route: Route) {
        let may_copy = self.extensions.long_messages && script.copyable;
        let state = match (script.route, route, script.len) {
            (Route::Put, Route::Immediate, len @ ..=CHAIN_ROOM) if may_copy => {
                match len.saturating_sub(FIRST_ROOM) {
                    0 => State::LongImmediate,
                    1..=NEXT_ROOM => State::TwoParts,
                    _ => State::ThreeParts,
                }
            }
            (Route::Put, Route::Put, len @ ..=CHAIN_ROOM) if may_copy => {
                assert!(len > FIRST_ROOM, "RDMA for what fits a message");
                State::FellBackToPutReq
            }
            (Route::Get, Route::ShortGet, ..=DATA_ROOM) if may_copy => return,
            (Route::Get, Route::Get, ..=DATA_ROOM) if may_copy => State::FellBackToGetReq,
            _ => return assert_eq!(route, script.route),
        };
        self.seen.note(state);
    }

    /// Notes what a message that is being sent means for its transfer.
    fn note_sent(&mut self, id: Id, body: &Body<RemoteBuffer>) {
        let place = self.place(id);
        match *body {
            Body::PutReq(_, cookie) | Body::GetReq(_, cookie, _) | Body::ShortGet(_, cookie, _) => {
                place.cookie = Some(cookie)
            }
            Body::PutAck { .. } | Body::SinkReq { .. } => {}
            _ => place.concluded = true,
        }
        match (place.route, body) {
            (Route::ShortGet, Body::PutAck { .. }) => self.seen.note(State::SinkGranted),
            (Route::ShortGet, Body::PutNak(_)) => {
                self.audit.sink_refused();
                self.seen.note(State::SinkRefused);
            }
            (Route::ShortGet, Body::GetDone(_)) if place.borrowed.is_none() => {
                self.seen.note(State::ShortGetRefused)
            }
            _ => {}
        }
    }

    fn map(&mut self, id: Id, step: Mishap) -> Result<(), Failure> {
        if self.place(id).script.mishap == step {
            self.seen.note(State::MapFailed);
            return Err(Failure::local(ENOMEM));
        }
        Ok(())
    }

    fn post(&mut self, id: Option<Id>, operation: Operation) {
        if let Some(id) = id {
            self.place(id).requests += 1;
        }
        self.qp.post(id, operation);
        self.seen
            .note_if(self.qp.free_slots() == 0, State::SendQueueFull);
    }

    fn register(&mut self, id: Id, len: u32) -> RemoteBuffer {
        self.next_key += 1;
        let (key, address) = (self.next_key, self.rng.u64(..1 << 62));
        let mr = Mr {
            address,
            bytes: vec![0; len as usize],
            valid: false,
        };
        self.qp.regions.insert(key, mr);
        assert_eq!(self.place(id).key.replace(key), None, "registered twice");
        self.post(Some(id), Operation::Register(key));
        RemoteBuffer { key, address, len }
    }
}

impl LinkOps for SimulatedOps {
    type Buffer = Buffer;
    type Header = proto::wire::LnetHeader;

    fn free_slots(&self) -> u32 {
        self.qp.free_slots()
    }

    fn has_buffers(&self, count: usize, _: usize) -> bool {
        self.pools[Pool::Buffers as usize] as usize >= count
    }

    fn waiting(&self) -> Option<Waiting> {
        self.outbox.front().map(|script| Waiting {
            route: script.route,
            copyable: script.copyable.then_some(script.len),
            since: 0,
        })
    }

    fn admit(
        &mut self,
        id: Id,
        buffer: &mut Buffer,
        route: Route,
    ) -> Poll<Result<FirstMsg, Failure>> {
        let script = self.outbox[0];
        let borrowed = match route {
            Route::Get => Some(ready!(self.borrow(Job::Admit, script.tag))),
            _ => None,
        };
        assert!(!self.mapper.has(Job::Admit), "left a mapped sink unused");
        self.audit_route(&script, route);
        self.outbox.pop_front();
        assert_eq!(buffer.replace(id), None);
        self.occupy(id, script, route, true);
        self.place(id).borrowed = borrowed;
        self.map(id, Mishap::Admit)?;
        Poll::Ready(Ok(match route {
            Route::Immediate => FirstMsg::Immediate(script.header()),
            Route::Put => FirstMsg::Put(script.header()),
            Route::Get => FirstMsg::Get(script.header(), self.register(id, script.len)),
            Route::ShortGet => FirstMsg::ShortGet(script.header(), script.len),
        }))
    }

    fn expose(&mut self, id: Id, buffer: &mut Buffer) -> Poll<Result<RemoteBuffer, Failure>> {
        assert_eq!(*buffer, Some(id));
        let Place { script, own, .. } = *self.place(id);
        self.place(id).borrowed = Some(ready!(self.borrow(Job::Expose, script.tag)));
        self.map(id, Mishap::Expose)?;
        let len = if own { script.len } else { script.wanted };
        Poll::Ready(Ok(self.register(id, len)))
    }

    fn prepare(&mut self, id: Id, buffer: &mut Buffer, len: u32) -> Poll<Result<(), Failure>> {
        assert_eq!(*buffer, Some(id));
        let tag = self.place(id).script.tag;
        self.place(id).borrowed = Some(ready!(self.borrow(Job::Prepare, tag)));
        self.map(id, Mishap::Prepare)?;
        let place = self.place(id);
        place.unwritten = &place.script.data()[..len as usize];
        if self.rng.u8(..3) == 0 {
            self.seen.note(State::Registered);
            self.register(id, 0);
        } else {
            self.seen.note(State::Gathered);
        }
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, id: Id, buffer: &mut Buffer, target: RemoteBuffer) -> u32 {
        assert_eq!(*buffer, Some(id));
        let (batch, pieces) = (self.batch, self.rng.u32(1..6));
        let place = self.place(id);
        let len = match place.key {
            Some(_) => target.len,
            None => target.len.min(place.script.len / pieces),
        };
        let data;
        (data, place.unwritten) = place.unwritten.split_at(len as usize);
        let resumed = place.last_write.replace(batch).is_some_and(|b| b != batch);
        self.seen.note_if(resumed, State::Instalments);
        self.post(Some(id), Operation::Write(data, target));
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
        assert!(transfer.is_none_or(|(id, buffer)| buffer.is_none_or(|own| own == id)));
        self.qp.posted_receives.extend(self.reposts.drain(..));
        self.audit.sent(body, envelope.credits, &mut self.seen);

        let mut bytes = vec![0; body.size()];
        wire::encode(&mut bytes, self.order, envelope, body).unwrap();
        let plain = bytes[6] < 0xe0 && bytes.len() <= 4096;
        assert!(
            plain || self.extensions.long_messages,
            "not negotiated: {body:?}"
        );
        let done = matches!(body, Body::PutDone(_) | Body::GetDone(_));
        let may_invalidate = done && self.extensions.remote_invalidation;
        assert!(
            invalidate.is_none() || may_invalidate,
            "an invalidation with {body:?}"
        );

        if let Some(part) = body.part() {
            let free = &mut self.pools[Pool::Buffers as usize];
            *free = free.checked_sub(1).expect("sent without a buffer");
            let place = self.place(id.unwrap());
            place.send_buffers += 1;
            bytes[part.range()]
                .copy_from_slice(&place.script.data()[part.at as usize..][..part.len as usize]);
        }
        if let Some(id) = id {
            self.note_sent(id, body);
        }
        // A sink must not rely on the peer for this.
        let invalidate = invalidate.filter(|_| self.rng.u8(..8) > 0);
        self.post(id, Operation::Send(bytes, invalidate));
    }

    fn fill(&mut self, id: Id, buffer: &mut Buffer, rx: Rx, part: Part) -> Result<(), Failure> {
        assert_eq!(*buffer, Some(id));
        let data = self.received(rx)[part.range()].to_vec();
        let place = self.place(id);
        assert!(part.len <= place.script.len, "copied beyond the sink");
        assert!(place.filled.replace(data).is_none(), "filled twice");
        if place.script.mishap == Mishap::Fill {
            self.seen.note(State::FillFailed);
            return Err(Failure::local(ENOMEM));
        }
        self.seen.note(State::GetDataCopied);
        Ok(())
    }

    fn has_invalidated(&self, rx: Rx) -> bool {
        self.qp.ended_keys[&rx].is_some()
    }

    fn was_invalidated(&mut self, id: Id, buffer: &mut Buffer, rx: Rx) -> bool {
        assert_eq!(*buffer, Some(id));
        let key = self.place(id).key.expect("a sink without a region");
        let ended = self.qp.ended_keys[&rx] == Some(key);
        self.seen.note_if(ended, State::InvalidatedRemotely);
        ended
    }

    fn invalidate(&mut self, id: Id, buffer: &mut Buffer) {
        assert_eq!(*buffer, Some(id));
        let place = self.place(id);
        assert!(place.is_sink(), "invalidated a source");
        place.concluded = true;
        let key = place.key.expect("invalidated without a region");
        self.seen.note(State::InvalidatedLocally);
        self.post(Some(id), Operation::Invalidate(key));
    }

    fn received(&self, rx: Rx) -> &[u8] {
        let buffer = self.buffers[usize::from(rx)].as_deref();
        buffer.expect("read a receive that is posted")
    }

    fn repost(&mut self, rx: Rx) {
        let buffer = self.buffers[usize::from(rx)].take();
        buffer.expect("posted a receive twice");
        self.reposts.push(rx);
    }
}
