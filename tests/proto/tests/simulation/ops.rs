// SPDX-License-Identifier: GPL-2.0

//! A [`LinkOps`] over a simulated queue pair, with pools that run out.

use crate::{
    audit::Audit,
    queue_pair::{Mr, Operation, QueuePair},
    script::{Mishap, Script, ENOMEM},
    seen::{Seen, State},
};
use fastrand::Rng;
use proto::{
    failure::Failure,
    link::{table_size, FirstMsg, Id, LinkOps, Rx, Source, Waiting},
    plan::Route,
    sizing::QueueSizes,
    wire::{self, Body, Cookie, Envelope, Order, RemoteBuffer},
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
    /// This end sent the LNet message.
    pub own: bool,
    pub key: Option<u32>,
    /// Its requests that hold a slot.
    pub requests: u32,
    /// The cookie that the peer's answer will carry.
    pub cookie: Option<Cookie>,
    borrowed: Option<Pool>,
    /// The source's bytes that are still to be written.
    unwritten: &'static [u8],
    last_write: Option<u32>,
}

impl Place {
    fn is_sink(&self) -> bool {
        matches!(
            (self.script.route, self.own),
            (Route::Put, false) | (Route::Get, true)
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
    /// Sources' keys outlive their transfers, as under `mr_policy=fmr`.
    pub stale_sources: bool,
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
        stale_sources: bool,
        mut rng: Rng,
    ) -> Self {
        Self {
            qp: QueuePair::new(shape),
            outbox: VecDeque::new(),
            places: (0..table_size(shape.depth)).map(|_| None).collect(),
            in_use: [0; 2],
            buffers: vec![None; shape.receives().into()],
            reposts: Vec::new(),
            pools,
            stale_sources,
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

    pub fn occupy(&mut self, id: Id, script: Script, own: bool) {
        let place = Place {
            script,
            own,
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
        if let Some(pool) = place.borrowed {
            self.pools[pool as usize] += 1;
        }
        place
    }

    /// Whether a transfer has a key that must be invalidated before it ends.
    pub fn must_invalidate(&self, place: &Place) -> bool {
        place.key.is_some() && (place.is_sink() || !self.stale_sources)
    }

    /// Checks the key of a transfer that has ended on a running queue pair.
    pub fn audit_key(&mut self, place: &Place, mr: Option<&Mr>) {
        let Some(mr) = mr else {
            return;
        };
        assert!(
            !(mr.valid && self.must_invalidate(place)),
            "ended with a live key"
        );
        self.seen.note_if(mr.valid, State::StaleSource);
        self.seen.note_if(
            place.is_sink() && self.stale_sources,
            State::SinkAmongStaleSources,
        );
    }

    pub fn end_batch(&mut self) {
        self.qp.posted_receives.extend(self.reposts.drain(..));
        self.qp.signal_last();
        self.batch += 1;
    }

    fn borrow(&mut self, pool: Pool) -> Poll<Pool> {
        let Some(left) = self.pools[pool as usize].checked_sub(1) else {
            self.seen.note(match pool {
                Pool::Buffers => State::WaitedForBuffer,
                Pool::GetRegions => State::WaitedForGetRegion,
                Pool::PutRegions => State::WaitedForPutRegion,
                Pool::ScatterLists => State::WaitedForScatterList,
            });
            return Poll::Pending;
        };
        self.pools[pool as usize] = left;
        Poll::Ready(pool)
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

    fn free_slots(&self) -> u32 {
        self.qp.free_slots()
    }

    fn waiting(&self) -> Option<Waiting> {
        self.outbox.front().map(|script| Waiting {
            route: script.route,
            since: 0,
        })
    }

    fn admit(&mut self, id: Id, buffer: &mut Buffer) -> Poll<Result<FirstMsg, Failure>> {
        let script = self.outbox[0];
        let borrowed = match script.route {
            Route::Immediate => Some(ready!(self.borrow(Pool::Buffers))),
            Route::Get => Some(ready!(self.borrow(Pool::GetRegions))),
            Route::Put => None,
        };
        self.outbox.pop_front();
        assert_eq!(buffer.replace(id), None);
        self.occupy(id, script, true);
        self.place(id).borrowed = borrowed;
        self.map(id, Mishap::Admit)?;
        Poll::Ready(Ok(match script.route {
            Route::Immediate => FirstMsg::Immediate(script.header()),
            Route::Put => FirstMsg::Put(script.header()),
            Route::Get => FirstMsg::Get(script.header(), self.register(id, script.len)),
        }))
    }

    fn expose(&mut self, id: Id, buffer: &mut Buffer) -> Poll<Result<RemoteBuffer, Failure>> {
        assert_eq!(*buffer, Some(id));
        self.place(id).borrowed = Some(ready!(self.borrow(Pool::PutRegions)));
        self.map(id, Mishap::Expose)?;
        let len = self.place(id).script.wanted;
        Poll::Ready(Ok(self.register(id, len)))
    }

    fn prepare(&mut self, id: Id, buffer: &mut Buffer, len: u32) -> Poll<Result<Source, Failure>> {
        assert_eq!(*buffer, Some(id));
        self.place(id).borrowed = Some(ready!(self.borrow(Pool::ScatterLists)));
        self.map(id, Mishap::Prepare)?;
        let place = self.place(id);
        place.unwritten = &place.script.data()[..len as usize];
        Poll::Ready(Ok(if self.rng.u8(..3) == 0 {
            self.seen.note(State::Registered);
            self.register(id, 0);
            Source::Registered
        } else {
            self.seen.note(State::Gathered);
            Source::Gathered
        }))
    }

    fn must_invalidate_sources(&self) -> bool {
        !self.stale_sources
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
        transfer: Option<(Id, &Buffer)>,
        envelope: &Envelope,
        body: &Body<RemoteBuffer>,
    ) {
        let id = transfer.map(|(id, _)| id);
        assert!(transfer.is_none_or(|(id, buffer)| buffer.is_none_or(|own| own == id)));
        self.qp.posted_receives.extend(self.reposts.drain(..));
        self.audit.sent(body, envelope.credits, &mut self.seen);

        let mut bytes = vec![0; body.size()];
        wire::encode(&mut bytes, self.order, envelope, body).unwrap();
        match *body {
            Body::Immediate(_) => {
                let data = self.place(id.unwrap()).script.data();
                wire::payload_mut(&mut bytes).unwrap().copy_from_slice(data);
            }
            Body::PutReq(_, cookie) | Body::GetReq(_, cookie, _) => {
                self.place(id.unwrap()).cookie = Some(cookie);
            }
            _ => {}
        }
        self.post(id, Operation::Send(bytes));
    }

    fn invalidate(&mut self, id: Id, buffer: &mut Buffer) {
        assert_eq!(*buffer, Some(id));
        let key = self.place(id).key.expect("invalidated without a region");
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
