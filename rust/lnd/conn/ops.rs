// SPDX-License-Identifier: GPL-2.0

//! Carries out a link's decisions on a connection's queues.

use super::{
    jobs::{Job, Kind, Mapped},
    payload::Payload,
    queues::Queues,
    state::{Conn, Link, State},
};
use crate::{
    lnd::{
        encoding, log,
        pool::{Count, Resources},
    },
    proto::{
        failure::{errno, Failure, Health},
        link::{FirstMsg, Id, LinkOps, Rx, Waiting},
        plan::Route,
        wire::{Body, Cookie, Envelope, LnetHeader, Message, Part, RemoteBuffer},
        Millis,
    },
    rdma::{RemoteRange, SendFlags},
    support::{
        errno::ENOTRECOVERABLE,
        invariant::{self, broken},
        pages::Pages,
        prelude::*,
        task::Task,
        trace,
    },
};
use core::task::{ready, Poll};

/// The end of a GET for which LNet could make no reply.
const NO_REPLY: Failure = Failure {
    errno: errno::EIO,
    health: Health::LocalError,
};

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

    /// Posts what can be posted, and says whether [`Conn::map`] must follow.
    pub(super) fn post(&mut self, conn: &Conn, now: Millis) -> bool {
        self.post_and_arm(conn, now, false)
    }

    /// The same. A caller that `polls` next needs no wake-up for what has completed already.
    pub(super) fn post_and_arm(&mut self, conn: &Conn, now: Millis, polls: bool) -> bool {
        let (closing, polling) = (self.closing.is_some(), self.polling);
        let Some((link, mut ops)) = self.open(conn).filter(|_| !closing) else {
            return false;
        };
        let Queues { qp, fmr, pools, .. } = ops.queues;
        let flushed = fmr.flush(qp, pools, now);
        ops.queues.check(flushed);
        link.post(&mut ops, now);
        // A message will follow the job, and can carry the credits.
        let mapping = ops.queues.jobs.is_due();
        if !polling && !mapping {
            link.post_noop(&mut ops, now);
        }
        let queues = ops.queues;
        let posted = queues.qp.post();
        queues.check(posted);
        queues.count_waits(link, &conn.stats);
        if let Some((module, line)) = link.take_broken() {
            queues.check(Err(invariant::report(module, line)));
        }

        // On iWARP only a connection that is seen to be idle closes gracefully.
        let awaited = link.awaits_completion(queues.unsent() > 0)
            || queues.fmr.is_flushing()
            || queues.pools.pd.is_iwarp();
        let missed = awaited && !mapping && queues.qp.arm_sends() && !polls;
        if missed || (!polling && (queues.fault.is_pending() || link.has_finished())) {
            Task::wake_one(&conn.tasks);
        }
        mapping
    }
}

impl Locked<'_> {
    fn unusable(&mut self, error: Error) -> Failure {
        // That, or a queue pair that refuses requests, is the connection's failure and not this buffer's.
        if error == ENOTRECOVERABLE {
            self.queues.check(Err(error));
        } else if !self.queues.qp.has_halted() {
            log::unusable_buffer(self.conn.name, error);
        }
        Failure::local(error.to_errno())
    }

    /// Registers a mapped transfer with the region that its job has given it.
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

    /// The same, unless a dirty region fits it. Says whether it has a region now.
    fn register_source(&mut self, payload: &mut Payload) -> Result<bool> {
        let (Queues { qp, fmr, pools, .. }, mut spare) = (&mut *self.queues, Resources::default());
        let reused = payload
            .mapped()?
            .reuse_mr(qp, &mut fmr.cache, &mut spare.mr);
        if reused {
            pools.count(Count::CacheHits);
            pools.regions_cleaned(1);
        }
        let registered = reused || self.register(payload).is_ok();
        if !registered {
            spare.mr = payload.mapped()?.unmap_mr();
        }
        self.queues.pools.put_any(spare);
        Ok(registered)
    }

    fn open_sink(
        &mut self,
        payload: &mut Payload,
        mapped: Mapped,
    ) -> Result<RemoteBuffer, Failure> {
        let len = mapped.len;
        *payload = mapped.payload;
        (mapped.result.and_then(|_| self.register(payload)))
            .map(|RemoteRange { key, address, .. }| RemoteBuffer { key, address, len })
            .map_err(|error| self.unusable(error))
    }

    #[inline(never)]
    fn admit_get(&mut self, payload: &mut Payload) -> Poll<Result<FirstMsg, Failure>> {
        let waiting = self.queues.waiting();
        let (Queues { jobs, backlog, .. }, mut left) = (&mut *self.queues, None);
        let mapped = jobs.poll(Kind::Get, || {
            let (get, waiting) = backlog.pop().zip(waiting).ok_or_else(|| broken!())?;
            left = Some((waiting, LnetHeader(get.header())));
            Ok(Job::Get(get))
        });
        jobs.next_get = jobs.next_get.or(left);
        let mapped = ready!(mapped);
        let unanswerable = matches!(&mapped.payload, Payload::Msg(msg) if !msg.has_reply());
        Poll::Ready(match jobs.next_get.take().filter(|_| !unanswerable) {
            Some((_, header)) => {
                (self.open_sink(payload, mapped)).map(|sink| FirstMsg::Get(header, sink))
            }
            None => {
                *payload = mapped.payload;
                Err(NO_REPLY)
            }
        })
    }
}

impl LinkOps for Locked<'_> {
    type Buffer = Payload;

    fn free_slots(&self) -> u32 {
        self.queues.qp.sq().free_slots()
    }

    fn free_buffers(&self, size: usize) -> usize {
        self.queues.qp.sq().free_buffers(size)
    }

    fn waiting(&self) -> Option<Waiting> {
        self.queues.waiting()
    }

    fn admit(
        &mut self,
        _: Id,
        payload: &mut Payload,
        route: Route,
    ) -> Poll<Result<FirstMsg, Failure>> {
        if route == Route::Get {
            return self.admit_get(payload);
        }
        let Some(next) = self.queues.backlog.pop() else {
            return Poll::Pending;
        };
        let header = LnetHeader(next.header());
        let first;
        (*payload, first) = match route {
            Route::Immediate => (
                Payload::Copied(next.into_msg()),
                Ok(FirstMsg::Immediate(header)),
            ),
            Route::Put => (Payload::Msg(next.into_msg()), Ok(FirstMsg::Put(header))),
            Route::Get | Route::ShortGet => {
                let msg = next.expect_reply(&self.conn.ni.lnet);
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
        let job = || payload.take_msg().map(Job::Sink).ok_or_else(|| broken!());
        let mapped = ready!(self.queues.jobs.poll(Kind::Sink, job));
        Poll::Ready(self.open_sink(payload, mapped))
    }

    #[inline(never)]
    fn prepare(&mut self, _: Id, payload: &mut Payload, len: u32) -> Poll<Result<(), Failure>> {
        let sges = self.queues.qp.sq().max_sge();
        let mapped = ready!(self.queues.jobs.poll(Kind::Source, || {
            let msg = payload.take_msg().ok_or_else(|| broken!())?;
            Ok(Job::Source { msg, len, sges })
        }));
        *payload = mapped.payload;
        let registered =
            (mapped.result).and_then(|worth| Ok(worth && self.register_source(payload)?));
        if registered == Ok(false) {
            self.queues.pools.count(Count::GatheredSources);
        }
        Poll::Ready(registered.map(drop).map_err(|error| self.unusable(error)))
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
        transfer: Option<(Id, &mut Payload)>,
        envelope: &Envelope,
        body: &Body<RemoteBuffer>,
        invalidate: Option<u32>,
    ) {
        let (id, payload) = transfer.unzip();
        let flags = SendFlags {
            // A source's pages wait for its DONE, and must not wait for the next transfer's too.
            signalled: matches!(body, Body::PutDone(_) | Body::GetDone(_)),
            invalidate,
        };
        let result = self.queues.qp.send(body.size(), id, flags, |buffer| {
            if let Some(part) = body.part() {
                let msg = payload.ok_or_else(|| broken!())?.copied()?;
                msg.read(part.at, buffer.get_mut(part.range()).ok_or(EINVAL)?)?;
            }
            encoding::encode(buffer, envelope, body)
        });
        self.queues.check(result);
    }

    fn fill(&mut self, _: Id, payload: &mut Payload, rx: Rx, part: Part) -> Result<(), Failure> {
        let data = self.received(rx).get(part.range()).ok_or(EFAULT);
        data.and_then(|data| payload.copied()?.write(0, data))
            .map_err(|error| self.unusable(error))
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
            self.conn.fail_broken(broken!());
            &[]
        })
    }

    fn departs(&mut self, cookie: Cookie, envelope: &Envelope, body: &Body<RemoteBuffer>) {
        self.queues.uncounted.sent(body.carried());
        if trace::messages_enabled() {
            self.conn.trace_send(cookie, envelope, body);
        }
    }

    fn arrived(&mut self, message: &Message) {
        self.queues.uncounted.received(message.body.carried());
        if trace::messages_enabled() {
            self.conn.trace_receive(message);
        }
    }

    fn repost(&mut self, rx: Rx) {
        let result = self.queues.qp.repost(rx);
        self.queues.check(result);
    }
}
