// SPDX-License-Identifier: GPL-2.0

//! A queue pair with the messages that wait for it.

mod ops;

use super::{
    fmr::Fmr,
    identity::Identity,
    mapper::{Job, Mapper},
    payload::{Finished, Payload},
};
use crate::{
    lnd::{log, msg, pool::PoolSet, run_queue::Poller},
    lnet::{self, MsgQueue, Outgoing, Replier},
    proto::{
        cause::Cause,
        failure::Failure,
        fault::{FailedRequest, Fault},
        link::{self, Delivery, Id, Outcome, Rx, Transfer, Violation, Waiting},
        plan::Route,
        regions::Purpose,
        tally::Tally,
        totals::{Resource, Traffic},
        Millis,
    },
    rdma::{Completion, DrainedQp, Messages, MrCache, QueueError, QueuePair},
    support::{
        clock,
        invariant::{self, broken},
        memory::gfp,
        pages::Pages,
        prelude::*,
        task::Wake,
        timer::{Alarm, Timer},
        trace,
    },
};
use kernel::sync::Arc;

/// A work request is tagged with the id of its transfer, if it has one.
pub(super) type Qp = QueuePair<Option<Id>>;
pub(super) type Link = link::Link<KVVec<Transfer<Payload>>>;

/// The outcome of a message whose payload came with its header, given the `result` of copying the
/// payload.
pub(super) fn copied(id: &Identity, result: Result) -> Outcome {
    result.map(|()| 0).map_err(|error| {
        if error == EFAULT {
            return msg::beyond_buffer(id.name.local, id.name.peer);
        }
        log::unusable_buffer(id.name, error);
        Failure::local(error.to_errno())
    })
}

/// The parts of a connection that hold resources of the device.
pub(super) struct Queues {
    qp: Qp,
    /// Messages that have no transfer yet.
    backlog: MsgQueue,
    /// The GET that has left the backlog to be mapped, and whether LNet could create its reply.
    /// `get_header` is the header of that GET.
    next_get: Option<(Waiting, bool)>,
    get_header: lnet::Header,
    /// The LNet header of the message that is being admitted.
    header: lnet::Header,
    /// When the connection opened. No message's timeout starts earlier.
    opened: Millis,
    mapper: Mapper,
    fmr: Fmr,
    fault: Fault,
    tally: Tally,
    /// Asks for a turn when the link or the dirty regions reach a deadline.
    alarm: Timer<Alarm<Arc<Poller>>>,
    pools: Arc<PoolSet>,
    replier: Replier,
}

impl Queues {
    /// Takes the queue pair from `qp`, or leaves it there on failure. The connection keeps up to
    /// `dirty` dirty regions.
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
            alarm: Timer::alarm(id.poller.clone())?,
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

    #[inline(always)]
    pub(super) fn push(&mut self, id: &Identity, msg: Outgoing) {
        (self.tally).count_held_back(msg.held_back(), msg.msg().since(), || id.stats.lock());
        self.backlog.push(msg);
    }

    /// Takes over the `waiting` messages, and restarts their timeouts.
    pub(super) fn adopt(&mut self, waiting: &mut MsgQueue) {
        self.opened = clock::now();
        self.backlog.append(waiting);
    }

    /// Handles one completion. Returns the message that it brought for LNet, if any.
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
                // After a failed send, keep handling the messages that have already arrived,
                // because the peer considers them delivered.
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

    /// Takes a finished transfer from `link`, counts it, and retires its pages from the queue pair.
    /// The pages are leaked if the device never released them.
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
        if let Payload::Mapped(lease) = to.payload() {
            if self.fmr.retire(lease, &self.qp, &self.pools).is_err() {
                *to.payload() = Payload::None;
            }
        }
        Some(())
    }

    /// Posts what `link` can post, and asks for a turn if any work remains. If a turn is `due` or a
    /// job is ready, NOOPs and arming the send completion queue are left to a later call.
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
        // The fault is reported only when no completions are left. Halting the link ensures that
        // they run out.
        if self.fault.is_pending() {
            link.halt();
        }
        if !last {
            return;
        }
        // On iWARP only a connection that is known to be idle closes gracefully, so every send
        // completion is awaited.
        let awaited = link.awaits_completion(self.unsent() > 0)
            || self.fmr.is_flushing()
            || self.pools.pd.is_iwarp();
        if (awaited && self.qp.arm_sends()) || self.fault.is_pending() || link.has_finished() {
            id.poller.wake();
        }
        let deadlines = [link.deadline(), self.fmr.deadline()];
        self.alarm.set(deadlines.into_iter().flatten().min(), now);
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
        (self.tally).count_waits(queues, clock::micros, || id.stats.lock());
    }

    /// Counts a turn's traffic. Also reports any fault, unless completions are left and the
    /// connection is to be served `again`.
    pub(super) fn rest(&mut self, id: &Identity, again: bool) {
        self.tally.count_traffic(|| id.stats.lock());
        if !again && (self.fault.is_pending() || self.qp.has_error()) {
            self.take_fault()
                .into_iter()
                .for_each(|fault| id.fail(fault));
        }
    }

    /// Takes the jobs and the messages that have no transfer yet, as the connection closes.
    pub(super) fn close(&mut self, id: &Identity) -> ([Option<Job>; 3], MsgQueue) {
        (self.tally).count_waits(Default::default(), clock::micros, || id.stats.lock());
        (self.mapper.take_all(), core::mem::take(&mut self.backlog))
    }

    /// Returns the received messages that LNet may still ask for, and the resources to destroy.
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
            // iWARP providers also report a reset by the peer as a local failure.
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
                // A GET's buffer is its sink, so it adds no payload to the message.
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

    /// Calls `visit` for each message that has no transfer yet, with the message's length.
    pub(super) fn each_unsent(&self, mut visit: impl FnMut(Waiting, u32)) {
        if let Some((waiting, ..)) = self.next_get {
            visit(waiting, waiting.copyable.unwrap_or(0));
        }
        (self.backlog).each(|unsent| visit(self.describe(unsent), unsent.msg().len()));
    }

    /// How many messages have no transfer yet.
    pub(super) fn unsent(&self) -> usize {
        (self.backlog.len()).saturating_add(self.next_get.is_some().into())
    }
}
