// SPDX-License-Identifier: GPL-2.0

//! Carries out a link's decisions on a connection's queues.

use super::{
    payload::Payload,
    queues::Queues,
    state::{Conn, Link, State},
};
use crate::{
    lnd::{
        encoding, log, msg,
        pool::{Count, Resources},
    },
    lnet::{self, Msg},
    proto::{
        failure::Failure,
        link::{FirstMsg, Id, LinkOps, Rx, Source, Waiting},
        plan::{self, Route},
        regions::Want,
        wire::{self, Body, Envelope, LnetHeader, Message, RemoteBuffer},
        Millis,
    },
    rdma::{Direction, Mapping, RemoteRange, RwCtx},
    support::{
        bounce::Staged,
        errno::ENOTRECOVERABLE,
        invariant::{self, broken},
        pages::Pages,
        prelude::*,
    },
};
use core::task::Poll;

/// A connection whose lock is held.
pub(super) struct Locked<'a> {
    pub(super) queues: &'a mut Queues,
    conn: &'a Conn,
}

impl State {
    pub(super) fn open<'a>(&'a mut self, conn: &'a Conn) -> Option<(&'a mut Link, Locked<'a>)> {
        let queues = self.queues.as_mut()?;
        Some((self.link.as_mut()?, Locked { queues, conn }))
    }

    /// Posts what can be posted.
    pub(super) fn post(&mut self, conn: &Conn, now: Millis) {
        let (closing, polling) = (self.closing, self.polling);
        let Some((link, mut ops)) = self.open(conn).filter(|_| !closing) else {
            return;
        };
        let Queues { qp, fmr, pools, .. } = ops.queues;
        let flushed = fmr.flush(qp, pools, now);
        ops.queues.check(flushed);
        link.post(&mut ops, now);
        if !polling {
            link.post_noop(&mut ops, now);
        }
        let posted = ops.queues.qp.post();
        ops.queues.check(posted);
        if let Some((module, line)) = link.take_broken() {
            ops.queues.check(Err(invariant::report(module, line)));
        }
        if !polling && (ops.queues.fault.is_pending() || link.has_finished()) {
            conn.events.task.wake();
        }
    }
}

impl Locked<'_> {
    fn take(&self, want: Want) -> Option<Resources> {
        self.queues.pools.take(want, &self.conn.waiter)
    }

    fn needs_bounce(&self, msg: &Msg) -> bool {
        !self.queues.pools.config.fits(msg.vector())
    }

    fn unusable(&mut self, error: Error) -> Failure {
        // That, or a queue pair that refuses requests, is the connection's failure and not this buffer's.
        if error == ENOTRECOVERABLE {
            self.queues.check(Err(error));
        } else if !self.queues.qp.has_halted() {
            log::unusable_buffer(self.conn.name, error);
        }
        Failure::local(error.to_errno())
    }

    /// Maps the first `len` bytes of a transfer's message, and gives the number of DMA segments.
    /// What is not used stays in `spare`.
    #[inline(never)]
    fn map(
        &mut self,
        payload: &mut Payload,
        spare: &mut Resources,
        len: u32,
        direction: Direction,
    ) -> Result<u32> {
        let msg = payload.take_msg().ok_or_else(|| broken!())?;
        let Some(list) = spare.list.take() else {
            *payload = Payload::Msg(msg);
            return Err(broken!());
        };
        let bounced = spare.bounce.is_some();
        let staged = Staged::new(msg, spare.bounce.take());
        let len = if bounced { staged.vector().len() } else { len };
        let (error, staged, list) = match Mapping::map_sg(list, staged, len, direction) {
            Ok(mapping) => {
                let segments = mapping.segments();
                match RwCtx::new(&self.queues.qp, mapping) {
                    Ok(ctx) => {
                        *payload = Payload::Mapped(ctx);
                        return Ok(segments);
                    }
                    Err(mapping) => {
                        let (staged, list) = mapping.unmap();
                        (broken!(), staged, list)
                    }
                }
            }
            Err(unmapped) => unmapped,
        };
        let (msg, bounce) = staged.into_parts();
        (*payload, spare.list, spare.bounce) = (Payload::Msg(msg), Some(list), bounce);
        Err(error)
    }

    /// Undoes [`Self::map`], for a transfer that has no region.
    #[inline(never)]
    fn unmap(&mut self, payload: &mut Payload, spare: &mut Resources) -> Result {
        let Payload::Mapped(ctx) = core::mem::take(payload) else {
            return Err(broken!());
        };
        let retired = ctx.retire(&self.queues.qp, &mut self.queues.fmr.cache).ok();
        let unused = retired.and_then(|retired| retired.into_mapping().ok());
        let (staged, list) = unused.ok_or_else(|| broken!())?.0.unmap();
        let (msg, bounce) = staged.into_parts();
        (*payload, spare.list, spare.bounce) = (Payload::Msg(msg), Some(list), bounce);
        Ok(())
    }

    /// Registers a mapped transfer with the region in `spare`, where it stays if that fails.
    fn register(&mut self, payload: &mut Payload, spare: &mut Resources) -> Result<RemoteRange> {
        if lnet::simulates_short_map() {
            return Err(EINVAL);
        }
        let ctx = payload.mapped()?;
        match ctx.reg_mr(&mut self.queues.qp, spare.mr.take().ok_or(ENOENT)?) {
            Ok(range) => {
                self.queues.pools.count(Count::Registrations);
                Ok(range)
            }
            Err((error, mr)) => {
                spare.mr = Some(mr);
                Err(error)
            }
        }
    }

    /// Gives a mapped transfer a dirty region that fits it, if there is one.
    fn reuse(&mut self, payload: &mut Payload) -> Option<RemoteRange> {
        let range = payload
            .mapped()
            .ok()?
            .reuse_mr(&mut self.queues.fmr.cache)?;
        self.queues.pools.count(Count::CacheHits);
        self.queues.pools.regions_cleaned(1);
        Some(range)
    }

    fn give_back(&self, spare: Resources) {
        if spare.list.is_some() || spare.mr.is_some() || spare.bounce.is_some() {
            self.queues.pools.put(spare);
        }
    }

    fn register_sink(
        &mut self,
        payload: &mut Payload,
        spare: &mut Resources,
        len: u32,
    ) -> Result<RemoteRange> {
        if spare.bounce.is_none() {
            self.map(payload, spare, len, Direction::FromDevice)?;
            match self.register(payload, spare) {
                // An IOMMU whose pages are smaller than the host's can put gaps between them.
                Err(error) if error == ERANGE => self.unmap(payload, spare)?,
                registered => return registered,
            }
            spare.bounce = Some(self.queues.pools.urgent_bounce()?);
        }
        self.queues.pools.count(Count::BouncedSinks);
        self.map(payload, spare, len, Direction::FromDevice)?;
        self.register(payload, spare)
    }

    fn open_sink(
        &mut self,
        payload: &mut Payload,
        mut spare: Resources,
        len: u32,
    ) -> Result<RemoteBuffer, Failure> {
        let range = self.register_sink(payload, &mut spare, len);
        self.give_back(spare);
        range
            .map(|RemoteRange { key, address, .. }| RemoteBuffer { key, address, len })
            .map_err(|error| self.unusable(error))
    }

    fn admit_get(
        &mut self,
        payload: &mut Payload,
        header: LnetHeader,
        bounce: bool,
    ) -> Poll<Result<FirstMsg, Failure>> {
        let Some(spare) = self.take(Want::GetSink { bounce }) else {
            return Poll::Pending;
        };
        let mut sink = None;
        if let Some(get) = self.queues.backlog.pop() {
            let msg = get.expect_reply(&self.conn.ni.lnet);
            sink = msg.has_reply().then_some(msg.len());
            *payload = Payload::Msg(msg);
        }
        Poll::Ready(if let Some(len) = sink {
            self.open_sink(payload, spare, len)
                .map(|sink| FirstMsg::Get(header, sink))
        } else {
            self.queues.pools.put(spare);
            Err(Failure::local(EIO.to_errno()))
        })
    }
}

impl LinkOps for Locked<'_> {
    type Buffer = Payload;

    fn free_slots(&self) -> u32 {
        self.queues.qp.sq().free_slots()
    }

    fn waiting(&self) -> Option<Waiting> {
        self.queues.waiting()
    }

    fn admit(&mut self, _: Id, payload: &mut Payload) -> Poll<Result<FirstMsg, Failure>> {
        let Some((front, _)) = self.queues.backlog.front() else {
            return Poll::Pending;
        };
        let header = LnetHeader(front.header());
        let first = match msg::route(front) {
            Route::Get => return self.admit_get(payload, header, self.needs_bounce(front.msg())),
            Route::Put => FirstMsg::Put(header),
            Route::Immediate
                if self
                    .queues
                    .qp
                    .sq()
                    .has_buffer(Body::Immediate(header).size()) =>
            {
                FirstMsg::Immediate(header)
            }
            // A send completion will bring a buffer back.
            Route::Immediate => return Poll::Pending,
        };
        if let Some(msg) = self.queues.backlog.pop() {
            *payload = Payload::Msg(msg.into_msg());
        }
        Poll::Ready(Ok(first))
    }

    fn expose(&mut self, _: Id, payload: &mut Payload) -> Poll<Result<RemoteBuffer, Failure>> {
        let msg = match payload.msg() {
            Ok(msg) => msg,
            Err(error) => return Poll::Ready(Err(self.unusable(error))),
        };
        let (len, bounce) = (msg.len(), self.needs_bounce(msg));
        match self.take(Want::PutSink { bounce }) {
            Some(spare) => Poll::Ready(self.open_sink(payload, spare, len)),
            None => Poll::Pending,
        }
    }

    fn prepare(&mut self, _: Id, payload: &mut Payload, len: u32) -> Poll<Result<Source, Failure>> {
        let Some(mut spare) = self.take(Want::Source) else {
            return Poll::Pending;
        };
        let config = self.queues.pools.config;
        let gapless = payload
            .msg()
            .is_ok_and(|msg| config.fits(msg.vector().prefix(len)));

        let mapped = self.map(payload, &mut spare, len, Direction::ToDevice);
        let source = mapped.map(|segments| {
            let registered = gapless
                && plan::worth_registering(segments, self.queues.qp.sq().max_sge())
                && (self.reuse(payload).is_some() || {
                    spare.mr = self.queues.pools.spare_region();
                    self.register(payload, &mut spare).is_ok()
                });
            if registered {
                return Source::Registered;
            }
            self.queues.pools.count(Count::GatheredSources);
            Source::Gathered
        });
        self.give_back(spare);
        Poll::Ready(source.map_err(|error| self.unusable(error)))
    }

    fn must_invalidate_sources(&self) -> bool {
        !self.conn.ni.fmr
    }

    fn write(&mut self, _: Id, payload: &mut Payload, target: RemoteBuffer) -> u32 {
        let (RemoteBuffer { key, address, len }, qp) = (target, &mut self.queues.qp);
        let written =
            (payload.mapped()).and_then(|ctx| ctx.write(qp, RemoteRange { key, address, len }));
        self.queues.check(written.map(drop));
        written.unwrap_or(0)
    }

    fn send(
        &mut self,
        transfer: Option<(Id, &Payload)>,
        envelope: &Envelope,
        body: &Body<RemoteBuffer>,
    ) {
        let (id, payload) = transfer.unzip();
        let Queues { qp, counters, .. } = &mut *self.queues;
        counters.sent = counters.sent.wrapping_add(1);
        self.conn.trace.send(body.name(), envelope.credits);

        // A source's pages wait for its DONE, and must not wait for the next transfer's too.
        let prompt = matches!(body, Body::PutDone(_) | Body::GetDone(_));
        let result = qp.send(body.size(), id, prompt, |buffer| {
            if let Body::Immediate(_) = body {
                let msg = payload.ok_or_else(|| broken!())?.msg()?;
                msg.read(wire::payload_mut(buffer).ok_or(EINVAL)?)?;
            }
            encoding::encode(buffer, envelope, body)
        });
        self.queues.check(result);
    }

    fn invalidate(&mut self, id: Id, payload: &mut Payload) {
        self.queues.pools.count(Count::Invalidations);
        let result =
            (payload.mapped()).and_then(|ctx| ctx.invalidate(&mut self.queues.qp, Some(id)));
        self.queues.check(result);
    }

    fn received(&self, rx: Rx) -> &[u8] {
        self.queues.qp.rq().get(rx).unwrap_or_else(|| {
            self.conn.fail_broken(broken!());
            &[]
        })
    }

    fn arrived(&mut self, Message { envelope, body }: &Message) {
        let received = &mut self.queues.counters.received;
        *received = received.wrapping_add(1);
        self.conn.trace.receive(body.name(), envelope.credits);
    }

    fn repost(&mut self, rx: Rx) {
        let result = self.queues.qp.repost(rx);
        self.queues.check(result);
    }
}
