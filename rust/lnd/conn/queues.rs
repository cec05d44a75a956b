// SPDX-License-Identifier: GPL-2.0

//! A queue pair with the messages that wait for it, on which a link's decisions are carried out.

use super::{
    counting::Tally,
    fmr::Fmr,
    identity::Identity,
    mapper::{Job, Mapper},
    payload::{Finished, Payload},
};
use crate::{
    lnd::{
        encoding, log, msg,
        pool::{Count, PoolSet},
        run_queue::Poller,
    },
    lnet::{self, MsgQueue, Outgoing, Replier},
    proto::{
        cause::Cause,
        failure::{errno, Failure, Health},
        fault::{FailedRequest, Fault},
        link::{self, Delivery, FirstMsg, Id, LinkOps, Outcome, Rx, Transfer, Violation, Waiting},
        mtu::LargePayloads,
        plan::Route,
        regions::Purpose,
        totals::{Resource, Traffic},
        wire::{Announced, Body, Cookie, Envelope, Header, Part, RemoteBuffer, HEADER},
        Millis,
    },
    rdma::{
        Completion, DrainedQp, Messages, MrCache, QueueError, QueuePair, RemoteRange, SendFlags,
    },
    support::{
        clock,
        errno::ENOTRECOVERABLE,
        invariant::{self, broken},
        memory::gfp,
        pages::Pages,
        prelude::*,
        task::Wake,
        timer::Timer,
        trace,
    },
};
use core::task::{ready, Poll};
use kernel::sync::Arc;

/// A request is tagged with its transfer, if it has one.
pub(super) type Qp = QueuePair<Option<Id>>;
pub(super) type Link = link::Link<KVVec<Transfer<Payload>>>;

/// The end of a GET for which LNet could make no reply.
const NO_REPLY: Failure = Failure {
    errno: errno::EIO,
    health: Health::LocalError,
};

/// The end of a message whose payload came with its header, and has been copied with that result.
pub(super) fn copied(id: &Identity, result: Result) -> Outcome {
    result.map(|()| 0).map_err(|error| {
        if error == EFAULT {
            return msg::beyond_buffer(id.name.local, id.name.peer);
        }
        log::unusable_buffer(id.name, error);
        Failure::local(error.to_errno())
    })
}

/// All of a connection that holds the device.
pub(super) struct Queues {
    qp: Qp,
    /// Messages that have no transfer yet.
    backlog: MsgQueue,
    /// The GET that has left the backlog to be mapped, whether it got a reply, and its header.
    next_get: Option<(Waiting, bool)>,
    get_header: lnet::Header,
    /// That of the message which is being admitted.
    header: lnet::Header,
    /// No timeout starts before this.
    opened: Millis,
    mapper: Mapper,
    fmr: Fmr,
    fault: Fault,
    tally: Tally,
    payloads: LargePayloads,
    /// Asks for a turn when a deadline of the link's or of the dirty regions' has come.
    timer: Timer<Arc<Poller>>,
    pools: Arc<PoolSet>,
    replier: Replier,
}

impl Queues {
    /// It keeps up to `dirty` regions. After a failure it gives the queue pair back.
    pub(super) fn new(
        qp: &mut Option<Qp>,
        (id, replier): (&Identity, Replier),
        waker: &Arc<dyn Wake>,
        (pools, dirty): (&Arc<PoolSet>, usize),
    ) -> Result<KBox<Self>> {
        let own = qp.as_ref().ok_or_else(|| broken!())?;
        let room = KBox::new_uninit(gfp()?)?;
        Ok(room.write(Self {
            backlog: MsgQueue::default(),
            next_get: None,
            get_header: [0; 72],
            header: [0; 72],
            opened: 0,
            mapper: Mapper::new(pools, waker, own.sq().max_sge())?,
            fmr: Fmr::new(MrCache::new(own, dirty)?, waker)?,
            fault: Fault::default(),
            tally: Tally::default(),
            payloads: LargePayloads::default(),
            timer: Timer::new(id.poller.clone())?,
            pools: pools.clone(),
            replier,
            qp: qp.take().ok_or_else(|| broken!())?,
        }))
    }

    pub(super) fn qp(&mut self) -> &mut Qp {
        &mut self.qp
    }

    pub(super) fn mapper(&mut self) -> &mut Mapper {
        &mut self.mapper
    }

    pub(super) fn pools(&self) -> &Arc<PoolSet> {
        &self.pools
    }

    pub(super) fn traffic(&self) -> Traffic {
        self.tally.traffic()
    }

    /// How the large payloads have fared whose transfers have ended.
    pub(super) fn payloads(&self) -> LargePayloads {
        self.payloads
    }

    /// What a link works on.
    pub(super) fn ops<'a>(&'a mut self, id: &'a Identity) -> Ops<'a> {
        Ops { queues: self, id }
    }

    #[inline(always)]
    pub(super) fn push(&mut self, id: &Identity, msg: Outgoing) {
        self.tally.count_held_back(&msg, &id.stats);
        self.backlog.push(msg);
    }

    /// Takes over messages, whose timeout starts again.
    pub(super) fn adopt(&mut self, waiting: &mut MsgQueue) {
        self.opened = clock::now();
        self.backlog.append(waiting);
    }

    /// Handles one completion, and gives what it brought for LNet.
    #[inline(always)]
    pub(super) fn complete(
        &mut self,
        (id, link): (&Identity, &mut Link),
        completion: Completion<Option<Id>>,
        now: Millis,
    ) -> Option<Delivery> {
        match completion {
            Completion::Sent(tag) => link.completed(tag, now),
            Completion::Stray => log::stray_completion(id.name),
            Completion::Received(rx) => return self.receive(id, link, rx, now),
            Completion::Failed {
                receive,
                flushed,
                local,
                status,
            } => {
                let failed = FailedRequest {
                    receive,
                    flushed,
                    local,
                    status,
                };
                self.fault.request_failed(failed, self.pools.pd.is_iwarp());
                // The peer takes the messages that arrived before a failed send for delivered.
                if receive {
                    link.close()
                } else {
                    link.halt()
                }
            }
        }
        None
    }

    #[inline(never)]
    fn receive(&mut self, id: &Identity, link: &mut Link, rx: Rx, now: Millis) -> Option<Delivery> {
        link.receive(&mut self.ops(id), rx, now)
            .unwrap_or_else(|violation| {
                self.fault.set(Cause::Violation(violation));
                link.close();
                None
            })
    }

    /// Takes a transfer that has ended from `link`, counts it, and takes its pages from the queue pair.
    /// They are leaked if the device never let go of them.
    pub(super) fn finish(
        &mut self,
        id: &Identity,
        link: &mut Link,
        to: &mut Finished,
    ) -> Option<()> {
        if trace::messages_enabled() {
            id.trace_transfer(link.first_finished()?);
        }
        let (_, outcome) = link.next_finished(to.payload())?;
        self.tally.recent().ended(to.end(outcome));
        if let Some((len, inbound)) = to.payload().extent() {
            self.payloads.ended(len, inbound, outcome.is_ok());
        }
        if let Payload::Mapped(lease) = to.payload() {
            if self.fmr.retire(lease, &self.qp, &self.pools).is_err() {
                *to.payload() = Payload::None;
            }
        }
        Some(())
    }

    /// Posts what `link` can, and asks for a turn if that has left anything to do. NOOPs and arming are
    /// left to a turn that is `due`, or to the post that follows a job.
    pub(super) fn post(&mut self, (id, link): (&Identity, &mut Link), due: bool, now: Millis) {
        if self.fmr.has_regions() {
            let flushed = self.fmr.flush(&mut self.qp, &self.pools, now);
            self.check(flushed);
        }
        link.post(&mut self.ops(id), now);
        let last = !due && !self.mapper.has_job();
        if last {
            link.post_noop(&mut self.ops(id), now);
        }
        let posted = self.qp.post();
        self.check(posted);
        if self.tally.has_waits() || self.unsent() > 0 || !link.queued().is_empty() {
            self.count_waits(id, link);
        }
        if let Some((module, line)) = link.take_broken() {
            self.check(Err(invariant::report(module, line)));
        }
        if !last {
            return;
        }
        // On iWARP only a connection that is seen to be idle closes gracefully.
        let awaited = link.awaits_completion(self.unsent() > 0)
            || self.fmr.is_flushing()
            || self.pools.pd.is_iwarp();
        if (awaited && self.qp.arm_sends()) || self.fault.is_pending() || link.has_finished() {
            id.poller.wake();
        }
    }

    #[inline(never)]
    fn count_waits(&mut self, id: &Identity, link: &Link) {
        let (queued, obstacle) = (link.queued(), |purpose| self.mapper.obstacle(purpose));
        let first_unsent = match self.waiting() {
            Some(first) if !link.has_credit_for(&first) => Some(Resource::Credit),
            _ => obstacle(Purpose::GetSink),
        };
        let queues = [
            (first_unsent, self.unsent() as u32),
            (obstacle(Purpose::PutSink), queued.sinks),
            (obstacle(Purpose::Source), queued.sources),
            (Some(Resource::Slot), queued.answers),
        ];
        self.tally.count_waits(queues, &id.stats);
    }

    /// Ends a turn that has left no completion, unless it is to go on `again`.
    pub(super) fn rest(
        &mut self,
        id: &Identity,
        deadline: Option<Millis>,
        again: bool,
        now: Millis,
    ) {
        self.tally.count_traffic(&id.stats);
        if again {
            return;
        }
        if self.fault.is_pending() || self.qp.has_error() {
            self.take_fault()
                .into_iter()
                .for_each(|fault| id.fail(fault));
        }
        if let Some(time) = [deadline, self.fmr.deadline()].into_iter().flatten().min() {
            self.timer.start(time.saturating_sub(now));
        }
    }

    /// Takes the messages that have no transfer and those that have a job, as the connection closes.
    pub(super) fn close(&mut self, id: &Identity) -> ([Option<Job>; 3], MsgQueue) {
        self.tally.count_waits(Default::default(), &id.stats);
        (self.mapper.take_all(), core::mem::take(&mut self.backlog))
    }

    /// Gives the messages that LNet may still ask for, and what is to be destroyed.
    pub(super) fn dismantle(self) -> (Messages, (DrainedQp, MrCache)) {
        let cache = self.fmr.into_cache(&self.qp, &self.pools);
        let (received, rest) = self.qp.dismantle();
        (received, (rest, cache))
    }

    /// Takes the reason to end the connection, if there is a new one.
    #[cold]
    fn take_fault(&mut self) -> Option<Cause> {
        let event = self.qp.error().map(|error| match error {
            QueueError::AccessDenied => Cause::Violation(Violation::StrayWrite),
            QueueError::Remote(name) => Cause::Event { name, local: false },
            // iWARP's providers also take the peer's reset for a failure of their own.
            QueueError::Local(name) => Cause::Event {
                name,
                local: !self.pools.pd.is_iwarp(),
            },
            QueueError::Call(error) => Cause::local("poll a completion queue", error.to_errno()),
        });
        self.fault.take(event)
    }

    fn check(&mut self, result: Result) {
        if let Err(error) = result {
            self.fault
                .set(Cause::local("post a work request", error.to_errno()));
        }
    }

    #[inline(always)]
    fn describe(&self, unsent: &Outgoing) -> Waiting {
        let route = msg::route(unsent);
        Waiting {
            route,
            copyable: match unsent.msg() {
                msg if msg.foreign().is_some() => None,
                // Its sink does not travel with it.
                _ if unsent.is_direct_get() && route == Route::Immediate => Some(0),
                msg => Some(msg.len()),
            },
            since: self.opened.max(unsent.msg().since() / 1000),
        }
    }

    /// The first message that has no transfer yet.
    #[inline(always)]
    pub(super) fn waiting(&self) -> Option<Waiting> {
        match self.next_get {
            Some((waiting, ..)) => Some(waiting),
            None => self.backlog.front().map(|first| self.describe(first)),
        }
    }

    /// Calls `visit` for each of those, with its length.
    pub(super) fn each_unsent(&self, mut visit: impl FnMut(Waiting, u32)) {
        if let Some((waiting, ..)) = self.next_get {
            visit(waiting, waiting.copyable.unwrap_or(0));
        }
        (self.backlog).each(|unsent| visit(self.describe(unsent), unsent.msg().len()));
    }

    /// The messages that have no transfer yet.
    pub(super) fn unsent(&self) -> usize {
        (self.backlog.len()).saturating_add(self.next_get.is_some().into())
    }
}

pub(super) struct Ops<'a> {
    queues: &'a mut Queues,
    id: &'a Identity,
}

impl Ops<'_> {
    #[cold]
    fn unusable(&mut self, error: Error) -> Failure {
        if error == EFAULT {
            return msg::beyond_buffer(self.id.name.local, self.id.name.peer);
        }
        // That, or a queue pair that refuses requests, is the connection's failure and not this buffer's.
        if error == ENOTRECOVERABLE {
            self.queues.check(Err(error));
        } else if !self.queues.qp.has_halted() {
            log::unusable_buffer(self.id.name, error);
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

    /// The same for a sink, if its job has `mapped` so many bytes.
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
            // A source's pages wait for its DONE, and must not wait for the next transfer's too.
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
