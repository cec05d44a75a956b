// SPDX-License-Identifier: GPL-2.0

//! The state that a connection's lock protects. It exists from the handshake until LNet has
//! answered the last header that the connection received.

use super::{
    identity::Identity,
    mapper::Job,
    payload::{Finished, Payload},
    queues::{self, Link, Qp, Queues},
    quota::Charge,
};
use crate::{
    lnd::{config, pool::PoolSet},
    lnet::{Header, Msg, MsgQueue, Outgoing},
    proto::{
        cause::Cause,
        conn::{Activity, Timers},
        failure::{Blame, Failure, Progress},
        link::{Delivery, Offer, Outcome, Pending, Wait},
        turns::Listing,
        Millis,
    },
    rdma::{Completion, DrainedQp, Messages, MrCache},
    support::{
        clock,
        fault::Point,
        invariant::{self, broken},
        memory::gfp,
        pages::Pages,
        prelude::*,
        task::Wake,
    },
};
use core::ops::ControlFlow;
use kernel::sync::Arc;

/// How many batches of completions a connection handles before the others get a turn.
pub(super) const BUDGET: u32 = 4;
/// Enough batches for all the completions that the deepest connection can have outstanding.
pub(super) const WHOLE_QUEUE: u32 = 256;

/// One thread's turn at handling a connection's completions.
pub(super) struct Turn {
    /// How many more batches may be polled, or jobs run.
    batches: u32,
    /// The turn belongs to a runner, and so follows the poller's `Turns`.
    of_runner: bool,
    begun: bool,
    /// The latest completion was for a receive.
    received: bool,
    listing: Listing,
}

impl Turn {
    /// A turn for the connection's own task, which handles completions only as the connection
    /// closes.
    pub(super) fn new(batches: u32) -> Self {
        Self {
            batches,
            of_runner: false,
            begun: false,
            received: false,
            listing: Listing::default(),
        }
    }

    pub(super) fn of_runner() -> Self {
        Self {
            of_runner: true,
            ..Self::new(BUDGET)
        }
    }

    /// Takes the change to the run queue that was asked for before the latest [`Step`].
    pub(super) fn take_listing(&mut self) -> Listing {
        core::mem::take(&mut self.listing)
    }

    /// Returns whether the turn may continue after a step.
    pub(super) fn resume(&self, id: &Identity) -> bool {
        !self.of_runner || id.poller.turns.resume()
    }

    /// Lets another runner take over during a step. That happens at once if a further message has
    /// arrived, and otherwise when the next message arrives.
    fn pause(&mut self, id: &Identity, qp: &mut Qp) {
        if self.of_runner {
            // A single receive after a send completion is usually the answer to that send, and does
            // not justify waking another runner.
            let more = id.poller.is_parallel()
                && (qp.recv_cq().pending() > usize::from(!self.received) || qp.arm_receives());
            self.listing = id.poller.turns.pause(more);
        }
    }

    fn end(&mut self, id: &Identity, again: bool) -> ControlFlow<bool> {
        if self.of_runner {
            self.listing = id.poller.turns.end(again);
        }
        ControlFlow::Break(again)
    }
}

/// Work that a turn must do without the connection's lock: have LNet parse a header, run a job, or
/// finalize a transfer, in that order of precedence. The structure is large, so it is filled in
/// place.
pub(super) struct Step<T> {
    pub(super) is_due: bool,
    pub(super) header: Header,
    pub(super) received: Option<(T, Delivery)>,
    pub(super) finished: Finished,
    pub(super) job: Option<Job>,
}

/// What is left for a connection's teardown.
pub(super) struct Remains {
    pub(super) queue_pair: Option<(DrainedQp, MrCache)>,
    /// Transfers whose regions the device would not destroy.
    pub(super) exposed: KVec<Finished>,
}

/// Gives `msg` to the transfer that the peer's request started, unless the link has closed.
#[inline(never)]
fn accept(
    queues: &mut Queues,
    (id, link): (&Identity, &mut Link),
    delivery: Delivery,
    msg: &mut Option<Msg>,
    now: Millis,
) {
    let Some(mut wanted) = msg.take() else { return };
    wanted.start();
    let (len, copyable) = (wanted.len(), wanted.foreign().is_none());
    let mut payload = Payload::Msg(wanted);
    let offer = Offer { len, copyable };
    if link
        .accept(&mut queues.ops(id), delivery, &mut payload, offer, now)
        .is_none()
    {
        *msg = payload.take_msg();
    }
}

/// `T` is the token with which LNet parses a header.
pub(super) struct Channel<T> {
    /// Present from the handshake until the connection is released.
    queues: Option<KBox<Queues>>,
    /// Present from when the connection opens until it is released.
    link: Option<Link>,
    /// The received messages that LNet still holds after the connection has been released.
    received: Messages,
    exposed: KVec<Finished>,
    /// One token for each credit that the peer has.
    tokens: KVVec<T>,
    /// Set once the connection has left its peer and takes no more messages. Messages that were not
    /// posted end with this failure.
    closing: Option<Failure>,
    /// The runners handle the completions while this is set. It is set only after the peer lists
    /// the connection as open, so that a reply to a received message finds the connection.
    served: bool,
    /// When a work request last succeeded.
    last_alive: Millis,
    clock: clock::Cached,
    /// Present if the peer asked for the connection.
    charge: Option<Charge>,
}

impl<T> Channel<T> {
    pub(super) fn new() -> Self {
        Self {
            queues: None,
            link: None,
            received: Messages::default(),
            exposed: KVec::new(),
            tokens: KVVec::new(),
            closing: None,
            served: false,
            last_alive: 0,
            clock: clock::Cached::default(),
            charge: None,
        }
    }

    pub(super) fn set_charge(&mut self, charge: Charge) {
        self.charge = Some(charge);
    }

    pub(super) fn set_queues(&mut self, queues: KBox<Queues>) {
        self.queues = Some(queues);
    }

    pub(super) fn open(&mut self, link: Link, tokens: KVVec<T>) {
        (self.link, self.tokens, self.last_alive) = (Some(link), tokens, clock::now());
        self.charge.iter_mut().for_each(Charge::establish);
    }

    /// Leaves the connection's completions to the runners from now on.
    pub(super) fn start_serving(&mut self, id: &Identity) {
        self.served = true;
        id.poller.wake();
    }

    pub(super) fn qp(&mut self) -> Option<&mut Qp> {
        Some(self.queues.as_mut()?.qp())
    }

    pub(super) fn pools(&self) -> Option<Arc<PoolSet>> {
        Some(self.queues.as_ref()?.pools().clone())
    }

    fn parts(&mut self) -> Option<(&mut Queues, &mut Link)> {
        self.queues.as_deref_mut().zip(self.link.as_mut())
    }

    pub(super) fn adopt(&mut self, waiting: &mut MsgQueue) -> Result {
        self.queues
            .as_mut()
            .ok_or_else(|| broken!())?
            .adopt(waiting);
        Ok(())
    }

    /// Posts what can be posted. Returns the job that the caller must then run, if any.
    #[inline(always)]
    fn post(&mut self, id: &Identity) -> Option<Job> {
        let now = self.clock.now();
        let (queues, link) = self.closing.is_none().then(|| self.parts())??;
        queues.post((id, link), id.poller.turns.is_due(), now);
        queues.mapper().take_job()
    }

    /// Takes `msg`, unless the connection is closing.
    pub(super) fn send(&mut self, id: &Identity, msg: &mut Option<Outgoing>) -> Option<Job> {
        let queues = self.queues.as_mut().filter(|_| self.closing.is_none())?;
        queues.push(id, msg.take()?);
        self.post(id)
    }

    /// Takes back a job that has been run, unless the connection has closed meanwhile. Returns the
    /// next job if the caller is willing to run `more`.
    pub(super) fn mapped(
        &mut self,
        id: &Identity,
        job: Job,
        more: bool,
    ) -> Result<Option<Job>, (Job, Failure)> {
        let (closing, now) = (self.closing, self.clock.now());
        let Some((queues, link)) = self.parts().filter(|_| closing.is_none()) else {
            return Err((
                job,
                closing.unwrap_or(Failure::aborted(Progress::Queued, Blame::Nobody)),
            ));
        };
        queues.mapper().store(job);
        queues.post((id, link), id.poller.turns.is_due(), now);
        if !more && queues.mapper().has_job() {
            id.poller.wake();
        }
        Ok(more.then(|| queues.mapper().take_job()).flatten())
    }

    /// Calls `visit` with the offset and the bytes of each part of a payload that arrived with its
    /// header. Only the first `len` bytes are visited.
    #[inline(always)]
    pub(super) fn each_part(
        &mut self,
        delivery: &Delivery,
        len: u32,
        mut visit: impl FnMut(u32, &[u8]) -> Result,
    ) -> Result {
        let mut left = len;
        for (rx, part) in delivery.parts(len) {
            let received = match &mut self.queues {
                Some(queues) => queues.qp().rq().get(rx),
                None => self.received.get(rx),
            };
            let bytes = received.ok_or_else(|| broken!())?.get(part.range());
            visit(part.at, bytes.ok_or(EFAULT)?)?;
            left = left.saturating_sub(part.len);
        }
        (left == 0).then_some(()).ok_or(EFAULT)
    }

    /// Acts on LNet's answer to a header. Unless a transfer takes `msg`, the caller must finalize
    /// it with the returned outcome. `ended` is that outcome, if the caller already knows it. The
    /// caller must also run any job that is left in `job`.
    #[inline(always)]
    pub(super) fn answer(
        &mut self,
        id: &Identity,
        (token, delivery): (T, Delivery),
        msg: &mut Option<Msg>,
        ended: Option<Outcome>,
        job: &mut Option<Job>,
    ) -> Outcome {
        // The token was taken from this vector, so there is room for it.
        if self.tokens.push_within_capacity(token).is_err() {
            id.fail_broken(broken!());
        }
        let (immediate, now) = (delivery.transfer().is_none(), self.clock.now());
        let ended = ended.or_else(|| {
            let msg = msg.as_mut().filter(|_| immediate)?;
            let result = self.each_part(&delivery, msg.len(), |at, bytes| msg.write(at, bytes));
            Some(queues::copied(id, result))
        });
        if let Some((queues, link)) = self.parts() {
            match msg.as_mut().filter(|_| ended.is_none()) {
                None => link.consume(&mut queues.ops(id), delivery, now),
                Some(_) => accept(queues, (id, link), delivery, msg, now),
            }
        }
        if !(immediate && id.poller.turns.is_due()) {
            *job = self.post(id);
        }
        ended.unwrap_or(Err(Failure::aborted(Progress::Offered, Blame::Remote)))
    }

    /// Continues `turn` until a step is due in `to`, or until the turn ends. At the end it returns
    /// `Break`, with whether completions may be left. A runner's turn ends before its last step, so
    /// that nothing waits for that upcall.
    #[inline(never)]
    pub(super) fn advance(
        &mut self,
        id: &Identity,
        turn: &mut Turn,
        to: &mut Step<T>,
    ) -> ControlFlow<bool> {
        let (open, now) = (self.closing.is_none(), self.clock.now());
        let Some(queues) = (self.queues.as_deref_mut()).filter(|_| !turn.of_runner || self.served)
        else {
            // Before the connection opens and after it closes, its own task handles the
            // completions.
            if turn.of_runner {
                id.events.wake();
            }
            return turn.end(id, false);
        };
        let mut fresh = !core::mem::replace(&mut turn.begun, true);
        if fresh {
            queues.qp().expect_more();
        }
        loop {
            let link = self.link.as_mut().filter(|it| it.has_finished());
            if to.is_due {
                if link.is_some() || queues.qp().has_completions() || !turn.of_runner {
                    break;
                }
            } else if link.is_some_and(|it| queues.finish(id, it, &mut to.finished).is_some()) {
                to.is_due = true;
                continue;
            } else if let Some(completion) = queues.qp().next() {
                turn.received = matches!(completion, Completion::Received(_));
                match completion {
                    Completion::Sent(_) | Completion::Received(_) => self.last_alive = now,
                    Completion::Failed { receive: false, .. } => turn.batches = WHOLE_QUEUE,
                    _ => {}
                }
                let link = self.link.as_mut();
                let Some(delivery) = link.and_then(|it| queues.complete((id, it), completion, now))
                else {
                    continue;
                };
                // The link has charged a credit, and there is a token for each credit.
                let token = self
                    .tokens
                    .pop()
                    .filter(|_| Point::Invariant.strikes().is_none());
                match token.zip(delivery.header(&queues.ops(id))) {
                    Some((token, header)) => {
                        to.header = *header;
                        (to.received, to.is_due) = (Some((token, delivery)), true);
                    }
                    None => id.fail_broken(broken!()),
                }
                continue;
            }

            // The batch is finished. If no other batch follows, no later message will carry the
            // owed credits.
            let spent = turn.batches == 0;
            let more = !spent && queues.qp().poll();
            let posts = open && !(more && core::mem::take(&mut fresh));
            if let Some(link) = self.link.as_mut().filter(|_| posts) {
                queues.post((id, link), more, now);
            }
            let has_job = posts && !spent && queues.mapper().has_job();
            turn.batches = turn.batches.saturating_sub((more || has_job).into());
            if has_job {
                if core::mem::replace(&mut to.is_due, true) {
                    break;
                }
                to.job = queues.mapper().take_job();
            }
            if !more {
                let again = spent || (!open && queues.qp().arm_sends());
                queues.rest(id, again);
                return turn.end(id, again);
            }
        }
        turn.pause(id, queues.qp());
        ControlFlow::Continue(())
    }

    pub(super) fn keep_exposed(&mut self, finished: &mut Finished) -> Result {
        self.exposed.reserve(1, gfp()?)?;
        (self
            .exposed
            .push_within_capacity(core::mem::replace(finished, Finished::empty())))
        .map_err(|_| broken!())
    }

    /// Collects send completions. A send that nobody waits for raises no completion event, and
    /// would otherwise look stuck.
    fn collect_sends(&mut self, id: &Identity) -> Option<(&mut Queues, &mut Link)> {
        let (queues, link) = self.queues.as_deref_mut().zip(self.link.as_mut())?;
        let (now, mut any) = (clock::now(), false);
        while let Some(completion) = queues.qp().collect_send() {
            if matches!(completion, Completion::Sent(_)) {
                self.last_alive = now;
            }
            queues.complete((id, link), completion, now);
            any = true;
        }
        if any {
            id.poller.wake();
        }
        Some((queues, link))
    }

    pub(super) fn check_timers(
        &mut self,
        id: &Identity,
        timers: &mut Timers,
        now: Millis,
    ) -> Result<(), Cause> {
        self.collect_sends(id);
        let last_alive = self.last_alive;
        let Some((queues, link)) = self.parts() else {
            return Ok(());
        };
        let activity = Activity {
            waiting: queues.waiting(),
            last_alive,
            sending: !queues.qp().sq().is_idle(),
            timeout: config::timeout(),
            keepalive: config::keepalive(),
        };
        if timers.check(link, &activity, now)? {
            queues.qp().notify_established();
        }
        // The link may want a NOOP now.
        id.poller.wake();
        Ok(())
    }

    pub(super) fn longest_wait(&mut self, id: &Identity) -> Option<(Wait, Millis)> {
        let (queues, link) = self.collect_sends(id)?;
        link.longest_wait(queues.waiting())
    }

    /// Sends a NOOP if a message waits.
    pub(super) fn probe(&mut self, id: &Identity) {
        let Some((queues, link)) = self.collect_sends(id) else {
            return;
        };
        if link.longest_wait(queues.waiting()).is_some() {
            link.keep_alive(0, clock::now());
            id.poller.wake();
        }
    }

    pub(super) fn each_pending(&mut self, id: &Identity, mut visit: impl FnMut(Pending)) {
        if let Some((queues, link)) = self.collect_sends(id) {
            link.pending().for_each(&mut visit);
            queues.each_unsent(|waiting, len| visit(link.unsent(&waiting, len)));
        }
    }

    /// The connection's figures for an administrator. They are copied, so that no lock is held
    /// while they are printed.
    pub(super) fn figures(
        &mut self,
        mtu: u32,
    ) -> Option<impl Iterator<Item = (&'static str, u64)> + Clone> {
        let (queues, link) = self.parts()?;
        let path = [
            ("comp_vector", queues.qp().recv_cq().vector().into()),
            ("mtu", mtu.into()),
        ];
        let gauges = link.gauges().map(|(name, value)| (name, value.into()));
        let room = [
            ("queued", queues.unsent() as u64),
            ("free_slots", queues.qp().sq().free_slots().into()),
        ];
        Some(Iterator::chain(
            Iterator::chain(path.into_iter(), gauges),
            Iterator::chain(room.into_iter(), queues.traffic().figures()),
        ))
    }

    /// When a work request last succeeded.
    pub(super) fn last_alive(&self) -> Millis {
        self.last_alive
    }

    /// When a work request last succeeded, or `None` if anything is under way.
    pub(super) fn idle_since(&mut self) -> Option<Millis> {
        let last_alive = self.last_alive;
        let (queues, link) = self.parts()?;
        (link.longest_wait(queues.waiting()).is_none()).then_some(last_alive)
    }

    pub(super) fn stop_receiving(&mut self) {
        self.link.iter_mut().for_each(Link::close);
    }

    /// Stops taking messages. Returns the jobs and unsent messages, which the caller must end with
    /// `failure`.
    pub(super) fn close(
        &mut self,
        id: &Identity,
        failure: Failure,
    ) -> ([Option<Job>; 3], MsgQueue) {
        (self.closing, self.served) = (Some(failure), false);
        self.stop_receiving();
        let unsent = self.queues.as_mut().map(|queues| queues.close(id));
        unsent.unwrap_or_default()
    }

    /// Ends every transfer. Returns whether the device has stopped using their memory.
    pub(super) fn abort(&mut self, blame: Blame) -> bool {
        let quiet = self.qp().map_or(true, Qp::quiesce);
        self.link.iter_mut().for_each(|link| link.abort(blame));
        quiet
    }

    /// Gives up the device's resources, and returns those that the teardown must destroy.
    pub(super) fn release(&mut self) -> Remains {
        if let Some((module, line)) = self.link.take().and_then(|mut link| link.take_broken()) {
            invariant::report(module, line);
        }
        let parts = self
            .queues
            .take()
            .map(|it| KBox::into_inner(it).dismantle());
        let (received, queue_pair) = parts.unzip();
        self.received = received.unwrap_or_default();
        let exposed = core::mem::take(&mut self.exposed);
        Remains {
            queue_pair,
            exposed,
        }
    }
}
