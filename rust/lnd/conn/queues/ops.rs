// SPDX-License-Identifier: GPL-2.0

//! Carries out a link's decisions on a connection's queues.

use super::{
    super::{identity::Identity, payload::Payload},
    Queues,
};
use crate::{
    lnd::{encoding, log, msg, pool::Count},
    proto::{
        failure::{errno, Failure, Health},
        link::{FirstMsg, Id, LinkOps, Rx, Waiting},
        plan::Route,
        regions::Purpose,
        wire::{Announced, Body, Cookie, Envelope, Header, Part, RemoteBuffer, HEADER},
    },
    rdma::{RemoteRange, SendFlags},
    support::{errno::ENOTRECOVERABLE, invariant::broken, pages::Pages, prelude::*, trace},
};
use core::task::{ready, Poll};

/// The failure of a GET for which LNet could not create a reply.
const NO_REPLY: Failure = Failure {
    errno: errno::EIO,
    health: Health::LocalError,
};

pub(in super::super) struct Ops<'a> {
    queues: &'a mut Queues,
    id: &'a Identity,
}

impl Queues {
    /// The operations through which a link acts on these queues.
    pub(in super::super) fn ops<'a>(&'a mut self, id: &'a Identity) -> Ops<'a> {
        Ops { queues: self, id }
    }
}

impl Ops<'_> {
    #[cold]
    fn unusable(&mut self, error: Error) -> Failure {
        if error == EFAULT {
            return msg::beyond_buffer(self.id.name.local, self.id.name.peer);
        }
        // A broken invariant, or a queue pair that refuses work requests, is a failure of the
        // connection and not of this buffer.
        if error == ENOTRECOVERABLE {
            self.queues.check(Err(error));
        } else if !self.queues.qp.has_halted() {
            log::unusable_buffer(self.id.name, error);
        }
        Failure::local(error.to_errno())
    }

    /// Registers a mapped transfer, using the region that its job has prepared.
    fn register(&mut self, payload: &mut Payload) -> Result<RemoteRange> {
        let (ctx, Queues { qp, pools, .. }) = (payload.mapped()?, &mut *self.queues);
        let invalidates = ctx.has_valid_mr();
        let range = ctx.reg_mr(qp)?;
        pools.count(Count::Registrations);
        if invalidates {
            pools.count(Count::Invalidations);
        }
        Ok(range)
    }

    /// Registers a sink, and describes it for the peer. `mapped` is the result of the sink's job:
    /// the number of bytes mapped.
    fn open_sink(
        &mut self,
        payload: &mut Payload,
        mapped: Result<u32>,
    ) -> Result<RemoteBuffer, Failure> {
        let sink = mapped.and_then(|len| {
            let RemoteRange { key, address, .. } = self.register(payload)?;
            Ok(RemoteBuffer { key, address, len })
        });
        sink.map_err(|error| self.unusable(error))
    }

    #[inline(never)]
    fn admit_get(&mut self, payload: &mut Payload) -> Poll<Result<FirstMsg<Announced>, Failure>> {
        let (waiting, queues) = (self.queues.waiting(), &mut *self.queues);
        let mapped = ready!(queues
            .mapper
            .poll(Purpose::GetSink, u32::MAX, payload, |_| {
                queues.backlog.front()?.header(&mut queues.get_header);
                let msg = queues.backlog.pop()?.expect_reply(&queues.replier);
                queues.next_get = waiting.map(|it| (it, msg.has_reply()));
                Some(msg)
            }));
        if !matches!(queues.next_get.take(), Some((_, true))) {
            return Poll::Ready(Err(NO_REPLY));
        }
        queues.header = queues.get_header;
        let header = Announced::of(&queues.header);
        Poll::Ready((self.open_sink(payload, mapped)).map(|sink| FirstMsg::Get(header, sink)))
    }
}

impl LinkOps for Ops<'_> {
    type Buffer = Payload;
    type Header = Announced;

    fn free_slots(&self) -> u32 {
        self.queues.qp.sq().free_slots()
    }

    fn has_buffers(&self, count: usize, size: usize) -> bool {
        self.queues.qp.sq().has_buffers(count, size)
    }

    fn waiting(&self) -> Option<Waiting> {
        self.queues.waiting()
    }

    #[inline(always)]
    fn admit(
        &mut self,
        _: Id,
        payload: &mut Payload,
        route: Route,
    ) -> Poll<Result<FirstMsg<Announced>, Failure>> {
        if route == Route::Get {
            return self.admit_get(payload);
        }
        let Queues {
            backlog, header, ..
        } = self.queues;
        backlog
            .front()
            .into_iter()
            .for_each(|next| next.header(header));
        let (header, Some(next)) = (Announced::of(header), backlog.pop()) else {
            return Poll::Pending;
        };
        let first;
        (*payload, first) = match route {
            Route::Immediate => (
                Payload::Copied(next.into_msg()),
                Ok(FirstMsg::Immediate(header)),
            ),
            Route::Put => (Payload::Msg(next.into_msg()), Ok(FirstMsg::Put(header))),
            Route::Get | Route::ShortGet => {
                let msg = next.expect_reply(&self.queues.replier);
                let first = msg
                    .has_reply()
                    .then_some(FirstMsg::ShortGet(header, msg.len()));
                (Payload::Copied(msg), first.ok_or(NO_REPLY))
            }
        };
        Poll::Ready(first)
    }

    #[inline(never)]
    fn expose(&mut self, _: Id, payload: &mut Payload) -> Poll<Result<RemoteBuffer, Failure>> {
        let mapped =
            ready!(self
                .queues
                .mapper
                .poll(Purpose::PutSink, u32::MAX, payload, Payload::take_msg));
        Poll::Ready(self.open_sink(payload, mapped))
    }

    #[inline(never)]
    fn prepare(&mut self, _: Id, payload: &mut Payload, len: u32) -> Poll<Result<(), Failure>> {
        let Queues {
            mapper,
            pools,
            fmr,
            qp,
            ..
        } = self.queues;
        let mapped = ready!(mapper.poll(Purpose::Source, len, payload, Payload::take_msg));
        let (Ok(_), Payload::Mapped(lease)) = (mapped, &mut *payload) else {
            return Poll::Ready(mapped.map(drop).map_err(|error| self.unusable(error)));
        };
        if !(lease.ctx.can_register()
            && (fmr.reuse(lease, qp, pools) || self.register(payload).is_ok()))
        {
            self.queues.pools.count(Count::GatheredSources);
        }
        Poll::Ready(Ok(()))
    }

    fn write(&mut self, _: Id, payload: &mut Payload, target: RemoteBuffer) -> u32 {
        let (RemoteBuffer { key, address, len }, qp) = (target, &mut self.queues.qp);
        let written =
            (payload.mapped()).and_then(|ctx| ctx.write(qp, RemoteRange { key, address, len }));
        self.queues.check(written.map(drop));
        written.unwrap_or(0)
    }

    #[inline(always)]
    fn send(
        &mut self,
        transfer: Option<(Id, &mut Payload)>,
        envelope: &Envelope,
        body: &Body<RemoteBuffer, Announced>,
        invalidate: Option<u32>,
    ) {
        let (id, payload) = transfer.unzip();
        let flags = SendFlags {
            // A source's pages are released when its DONE completes. Signal the DONE, so that they
            // do not also wait for the next transfer.
            signalled: matches!(body, Body::PutDone(_) | Body::GetDone(_)),
            invalidate,
        };
        let Queues { qp, header, .. } = self.queues;
        let result = qp.send(
            body.size(),
            id,
            flags,
            #[inline(always)]
            |buffer| {
                if body.has_header() {
                    *(buffer.get_mut(HEADER).and_then(<[u8]>::first_chunk_mut)).ok_or(EINVAL)? =
                        *header;
                }
                if let Some(part) = body.part() {
                    let msg = payload.ok_or_else(|| broken!())?.copied()?;
                    msg.read(part.at, buffer.get_mut(part.range()).ok_or(EINVAL)?)?;
                }
                encoding::encode(buffer, envelope, body)
            },
        );
        self.queues.check(result);
    }

    fn fill(&mut self, _: Id, payload: &mut Payload, rx: Rx, part: Part) -> Result<(), Failure> {
        let data = self.received(rx).get(part.range()).ok_or(EFAULT);
        data.and_then(|data| payload.copied()?.write(0, data))
            .map_err(|error| self.unusable(error))
    }

    fn has_invalidated(&self, rx: Rx) -> bool {
        self.queues.qp.rq().has_invalidated(rx)
    }

    fn was_invalidated(&mut self, _: Id, payload: &mut Payload, rx: Rx) -> bool {
        let Queues { qp, pools, .. } = &mut *self.queues;
        let invalidated = payload
            .mapped()
            .is_ok_and(|ctx| ctx.was_invalidated(qp, rx));
        if invalidated {
            pools.count(Count::Invalidations);
            pools.count(Count::RemoteInvalidations);
        }
        invalidated
    }

    fn invalidate(&mut self, id: Id, payload: &mut Payload) {
        self.queues.pools.count(Count::Invalidations);
        let result =
            (payload.mapped()).and_then(|ctx| ctx.invalidate(&mut self.queues.qp, Some(id)));
        self.queues.check(result);
    }

    fn received(&self, rx: Rx) -> &[u8] {
        self.queues.qp.rq().get(rx).unwrap_or_else(|| {
            self.id.fail_broken(broken!());
            &[]
        })
    }

    #[inline(always)]
    fn departs(
        &mut self,
        cookie: Cookie,
        envelope: &Envelope,
        body: &Body<RemoteBuffer, Announced>,
    ) {
        self.queues.tally.recent().sent(body.carried());
        if trace::messages_enabled() {
            self.id.trace_send(cookie, envelope.credits, *body);
        }
    }

    #[inline(always)]
    fn arrived(&mut self, rx: Rx, carried: u32) {
        self.queues.tally.recent().received(carried);
        if trace::messages_enabled() {
            self.id.trace_receive(self.received(rx));
        }
    }

    fn repost(&mut self, rx: Rx) {
        let result = self.queues.qp.repost(rx);
        self.queues.check(result);
    }
}
