// SPDX-License-Identifier: GPL-2.0

//! The [`Port`] that a link drives: its decisions, carried out on a channel.

use super::{
    super::{
        encoding, finish,
        pools::{Count, Kit},
        report,
    },
    channel::Channel,
    Conn,
};
use crate::{
    lnet::{self, Msg},
    proto::{
        failure::Failure,
        link::{Id, Opening, Port, Rx, Source, Waiting},
        plan::{self, Route},
        regions::Want,
        wire::{self, Body, Envelope, LnetHeader, Message, Window},
    },
    rdma::{Direction, Mapping, RemoteRange},
    support::{
        bounce::Staged, errno::ENOTRECOVERABLE, invariant::broken, pages::Pages, prelude::*,
    },
};
use core::task::Poll;

/// A channel, together with the connection that it belongs to.
pub(super) struct Attached<'a> {
    pub(super) channel: &'a mut Channel,
    pub(super) conn: &'a Conn,
}

impl Attached<'_> {
    fn take(&self, want: Want) -> Option<Kit> {
        self.channel.pools.take(want, &self.conn.waiter)
    }

    fn needs_bounce(&self, msg: &Msg) -> bool {
        !self.channel.pools.config.fits(msg.vector())
    }

    fn unusable(&mut self, error: Error) -> Failure {
        // That, or a queue pair that refuses requests, is the connection's failure and not this buffer's.
        if error == ENOTRECOVERABLE {
            self.channel.check(Err(error));
        } else if !self.channel.qp.has_halted() {
            report::unusable_buffer(self.conn, error);
        }
        Failure::local(error.to_errno())
    }

    /// Maps the first `len` bytes of a transfer's message, lends them to the queue pair, and gives
    /// the number of DMA segments. What is not used stays in `kit`.
    fn lend(&mut self, id: Id, kit: &mut Kit, len: u32, direction: Direction) -> Result<u32> {
        let msg = self.channel.places.take(id).ok_or_else(|| broken!())?;
        let Some(list) = kit.list.take() else {
            self.channel.keep(id, msg);
            return Err(broken!());
        };
        let bounced = kit.bounce.is_some();
        let staged = Staged::new(msg, kit.bounce.take());
        let len = if bounced { staged.vector().len() } else { len };
        let (error, staged, list) = match Mapping::new(list, staged, len, direction) {
            Ok(mapping) => {
                let segments = mapping.segments();
                let Err(mapping) = self.channel.qp.lend(id.0, mapping) else {
                    return Ok(segments);
                };
                let (staged, list) = mapping.unmap();
                (broken!(), staged, list)
            }
            Err(unmapped) => unmapped,
        };
        let (msg, bounce) = staged.into_parts();
        self.channel.keep(id, msg);
        (kit.list, kit.bounce) = (Some(list), bounce);
        Err(error)
    }

    /// Registers a lent transfer with the region in `kit`, where it stays if that fails.
    fn register(&mut self, id: Id, kit: &mut Kit) -> Result<RemoteRange> {
        if lnet::simulates_short_map() {
            return Err(EINVAL);
        }
        let region = kit.region.take().ok_or(ENOENT)?;
        match self.channel.qp.register(id.0, region) {
            Ok(range) => {
                self.channel.pools.count(Count::Registrations);
                Ok(range)
            }
            Err((error, region)) => {
                kit.region = Some(region);
                Err(error)
            }
        }
    }

    /// Gives a lent transfer a dirty region that fits it, if there is one.
    fn reuse(&mut self, id: Id) -> Option<RemoteRange> {
        let range = self.channel.qp.reuse(id.0)?;
        self.channel.pools.count(Count::CacheHits);
        self.channel.pools.regions_cleaned(1);
        Some(range)
    }

    fn give_back(&self, kit: Kit) {
        if kit.list.is_some() || kit.region.is_some() || kit.bounce.is_some() {
            self.channel.pools.put(kit);
        }
    }

    /// Undoes [`Self::lend`], for a transfer that has no region.
    fn unlend(&mut self, id: Id, kit: &mut Kit) -> Result {
        let returned = self
            .channel
            .qp
            .reclaim(id.0)
            .and_then(|loan| loan.revoke().ok());
        let (staged, list) = returned.ok_or_else(|| broken!())?.0.unmap();
        let (msg, bounce) = staged.into_parts();
        self.channel.keep(id, msg);
        (kit.list, kit.bounce) = (Some(list), bounce);
        Ok(())
    }

    fn register_sink(&mut self, id: Id, kit: &mut Kit, len: u32) -> Result<RemoteRange> {
        if kit.bounce.is_none() {
            self.lend(id, kit, len, Direction::FromDevice)?;
            match self.register(id, kit) {
                // An IOMMU whose pages are smaller than the host's can put gaps between them.
                Err(error) if error == ERANGE => self.unlend(id, kit)?,
                registered => return registered,
            }
            kit.bounce = Some(self.channel.pools.urgent_bounce()?);
        }
        self.channel.pools.count(Count::BouncedSinks);
        self.lend(id, kit, len, Direction::FromDevice)?;
        self.register(id, kit)
    }

    fn open_sink(&mut self, id: Id, mut kit: Kit, len: u32) -> Result<Window, Failure> {
        let range = self.register_sink(id, &mut kit, len);
        self.give_back(kit);
        range
            .map(|RemoteRange { key, address, .. }| Window { key, address, len })
            .map_err(|error| self.unusable(error))
    }

    fn admit_get(
        &mut self,
        id: Id,
        header: LnetHeader,
        bounce: bool,
    ) -> Poll<Result<Opening, Failure>> {
        let Some(kit) = self.take(Want::GetSink { bounce }) else {
            return Poll::Pending;
        };
        let mut sink = None;
        if let Some(get) = self.channel.backlog.pop() {
            let msg = get.expect_reply(&self.conn.net.ni);
            sink = msg.has_reply().then_some(msg.len());
            self.channel.keep(id, msg);
        }
        Poll::Ready(if let Some(len) = sink {
            self.open_sink(id, kit, len)
                .map(|sink| Opening::Get(header, sink))
        } else {
            self.channel.pools.put(kit);
            Err(Failure::local(EIO.to_errno()))
        })
    }
}

impl Port for Attached<'_> {
    fn free_slots(&self) -> u32 {
        self.channel.qp.free_slots()
    }

    fn waiting(&self) -> Option<Waiting> {
        self.channel.waiting()
    }

    fn admit(&mut self, id: Id) -> Poll<Result<Opening, Failure>> {
        let Some((front, _)) = self.channel.backlog.front() else {
            return Poll::Pending;
        };
        let header = LnetHeader(front.header());
        let opening = match finish::route(front) {
            Route::Get => return self.admit_get(id, header, self.needs_bounce(front.msg())),
            Route::Put => Opening::Put(header),
            Route::Immediate if self.channel.qp.has_buffer(Body::Immediate(header).size()) => {
                Opening::Immediate(header)
            }
            // A send completion will bring a buffer back.
            Route::Immediate => return Poll::Pending,
        };
        if let Some(msg) = self.channel.backlog.pop() {
            self.channel.keep(id, msg.into_msg());
        }
        Poll::Ready(Ok(opening))
    }

    fn expose(&mut self, id: Id) -> Poll<Result<Window, Failure>> {
        let msg = match self.channel.places.msg(id) {
            Ok(msg) => msg,
            Err(error) => return Poll::Ready(Err(self.unusable(error))),
        };
        let (len, bounce) = (msg.len(), self.needs_bounce(msg));
        match self.take(Want::PutSink { bounce }) {
            Some(kit) => Poll::Ready(self.open_sink(id, kit, len)),
            None => Poll::Pending,
        }
    }

    fn prepare(&mut self, id: Id, len: u32) -> Poll<Result<Source, Failure>> {
        let Some(mut kit) = self.take(Want::Source) else {
            return Poll::Pending;
        };
        let config = self.channel.pools.config;
        let vector = self.channel.places.msg(id).map(Msg::vector);
        let seamless = vector.is_ok_and(|vector| config.fits(vector.prefix(len)));

        let lent = self.lend(id, &mut kit, len, Direction::ToDevice);
        let source = lent.map(|segments| {
            let registered = seamless
                && plan::worth_registering(segments, self.channel.qp.sges())
                && (self.reuse(id).is_some() || {
                    kit.region = self.channel.pools.spare_region();
                    self.register(id, &mut kit).is_ok()
                });
            if registered {
                return Source::Registered;
            }
            self.channel.pools.count(Count::GatheredSources);
            Source::Gathered
        });
        self.give_back(kit);
        Poll::Ready(source.map_err(|error| self.unusable(error)))
    }

    fn must_revoke_sources(&self) -> bool {
        !self.conn.net.fmr
    }

    fn write(&mut self, id: Id, target: Window) -> u32 {
        let Window { key, address, len } = target;
        let written = self
            .channel
            .qp
            .write(id.0, RemoteRange { key, address, len });
        self.channel.check(written.map(drop));
        written.unwrap_or(0)
    }

    fn send(&mut self, id: Option<Id>, envelope: &Envelope, body: &Body<Window>) {
        let Channel {
            qp,
            places,
            counters,
            ..
        } = &mut *self.channel;
        counters.sent = counters.sent.wrapping_add(1);
        self.conn.trace.send(body.name(), envelope.credits);

        // A source's pages wait for its DONE, and must not wait for the next transfer's too.
        let prompt = matches!(body, Body::PutDone(_) | Body::GetDone(_));
        let result = qp.send(body.size(), id, prompt, |buffer| {
            if let Body::Immediate(_) = body {
                let msg = places.msg(id.ok_or_else(|| broken!())?)?;
                msg.read(wire::payload_mut(buffer).ok_or(EINVAL)?)?;
            }
            encoding::encode(buffer, envelope, body)
        });
        self.channel.check(result);
    }

    fn revoke(&mut self, id: Id) {
        self.channel.pools.count(Count::Invalidations);
        let result = self.channel.qp.invalidate(id.0, Some(id));
        self.channel.check(result);
    }

    fn received(&self, rx: Rx) -> &[u8] {
        self.channel.qp.received(rx).unwrap_or_else(|| {
            self.conn.abort_broken(broken!());
            &[]
        })
    }

    fn arrived(&mut self, Message { envelope, body }: &Message) {
        let received = &mut self.channel.counters.received;
        *received = received.wrapping_add(1);
        self.conn.trace.receive(body.name(), envelope.credits);
    }

    fn repost(&mut self, rx: Rx) {
        let result = self.channel.qp.repost(rx);
        self.channel.check(result);
    }
}
