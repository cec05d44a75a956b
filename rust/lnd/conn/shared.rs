// SPDX-License-Identifier: GPL-2.0

//! The operations that any thread may call on a connection, and the work that must happen without
//! the connection's lock: upcalls, mapping, and copies to a GPU.

use super::{
    channel::{Channel, Step, Turn},
    identity::Identity,
    mapper::Job,
    payload::Finished,
    queues,
};
use crate::{
    lnd::{
        gpu, msg, ni,
        pool::{PoolSet, Pools},
        run_queue::{Poller, Serve},
    },
    lnet::{Header, Msg, MsgQueue, Outgoing, Token},
    proto::{
        cause::Cause,
        handshake::Attempt,
        history::ConnEnd,
        link::{Delivery, Outcome, Pending, Violation, Wait},
        mtu::{Duty, Finding},
        nid::Nid,
        outage::Outage,
        peer::{Connection, Verdict},
        turns::Listing,
        wire::Endpoint,
        Millis,
    },
    support::{
        clock,
        compat::lock_promptly,
        errno::{ENETDOWN, ESHUTDOWN},
        fault::Point,
        memory::gfp,
        pages::Pages,
        prelude::*,
    },
};
use core::ops::ControlFlow;
use kernel::sync::{new_mutex, Arc, Mutex};

/// How many jobs one thread runs before it leaves the rest to the runners. The thread may belong to
/// an application.
const JOBS_AT_ONCE: usize = 4;

/// What LNet holds for a message that it has parsed and not yet answered.
pub(crate) struct Rx {
    conn: Arc<Conn>,
    delivery: Delivery,
}

/// Room for an [`Rx`], allocated in advance.
pub(crate) type RxToken = Option<Rx>;
pub(crate) type Ni = ni::Ni<RxToken>;

/// What a connection must do after it has left its peer.
#[derive(Default)]
pub(crate) struct Detached {
    pub(crate) verdict: Verdict,
    /// The failure should be reported in the kernel log.
    pub(crate) news: bool,
    /// Messages that were waiting for a connection, and must now fail.
    pub(crate) unsent: MsgQueue,
}

/// The owner of a connection, which tracks the connections of each peer. Its methods take a lock
/// that nests outside the connection's lock.
pub(crate) trait Owner: Send + Sync {
    /// Lets `conn` carry messages, beginning with those that were waiting for a connection.
    fn opened(&self, conn: &Conn, incarnation: u64) -> Result;

    /// Removes `conn` from its peer. `attempt` is the connection's request, if it was the active
    /// end.
    fn closed(&self, conn: &Conn, attempt: Option<Attempt>, end: ConnEnd) -> Detached;

    /// Whether `nid` has a connection, or an attempt at one, that is not closing.
    fn is_active(&self, nid: Nid) -> bool;

    /// Has the path to `nid` probed when the next connection opens. With `defer`, this node briefly
    /// delays its next attempt, so that the peer can connect first.
    fn suspect_path(&self, nid: Nid, defer: bool);

    /// What is to be done about the path MTU of `conn`.
    fn duty(&self, conn: &Conn) -> Option<Duty>;

    /// Acts on the `finding` of a probe for `conn`. Returns whether the limit on the path MTU has
    /// changed.
    fn probed(&self, conn: &Conn, finding: Finding) -> bool;

    /// Closes `conn` in favour of the connections with a greater path MTU.
    fn retire(&self, conn: &Conn);

    /// The pools on the NI's present device, if it has one.
    fn pools(&self) -> Option<Arc<PoolSet>>;
}

/// A connection. LNet can keep a reference to it indefinitely, so only the connection's queues and
/// tasks hold resources of the device.
#[pin_data]
pub(crate) struct Conn {
    #[pin]
    channel: Mutex<Channel<Token<RxToken>>>,
    pub(super) id: Identity,
    pub(super) local: Endpoint,
    // Dropped last, because that may let the NI's shutdown return.
    pub(crate) owner: Arc<dyn Owner>,
    pub(super) ni: Arc<Ni>,
}

impl Conn {
    pub(super) fn new(id: Identity, owner: Arc<dyn Owner>, ni: &Arc<Ni>) -> Result<Arc<Self>> {
        let conn = pin_init!(Self {
            channel <- new_mutex!(Channel::new()),
            id,
            local: ni.endpoint(),
            owner,
            ni: ni.clone(),
        });
        Arc::pin_init(conn, gfp()?)
    }

    /// Runs `work` under the connection's lock.
    #[inline(always)]
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Channel<Token<RxToken>>) -> T) -> T {
        let result = work(&mut lock_promptly(&self.channel));
        Point::Jitter.spin();
        result
    }

    pub(crate) fn peer(&self) -> Nid {
        self.id.name.peer
    }

    pub(crate) fn number(&self) -> u32 {
        self.id.trace.number
    }

    /// The path MTU, or 0 if there is none.
    pub(crate) fn path_mtu(&self) -> u32 {
        self.id.events.mtu()
    }

    pub(crate) fn has_lost_gid(&self) -> bool {
        self.with(|channel| channel.qp().is_some_and(|qp| qp.has_lost_gid()))
    }

    /// The figures that the connection has so far.
    pub(crate) fn figures(&self) -> impl Iterator<Item = (&'static str, u64)> + Clone {
        let cpu = self.id.cpu.map(|cpu| ("cpu", cpu.into()));
        let open = self.with(|channel| channel.figures(self.path_mtu()));
        let number = [("number", self.number().into())].into_iter();
        Iterator::chain(Iterator::chain(number, cpu), open.into_iter().flatten())
    }

    /// What the longest-waiting message waits for, and since when.
    pub(crate) fn longest_wait(&self) -> Option<(Wait, Millis)> {
        self.with(|channel| channel.longest_wait(&self.id))
    }

    /// Has the transport find out whether the peer can be reached, if a message waits for the peer.
    pub(crate) fn probe(&self) {
        self.with(|channel| channel.probe(&self.id));
    }

    /// Calls `visit`, under the connection's lock, for each transfer and then for each unsent message.
    pub(crate) fn each_pending(&self, visit: impl FnMut(Pending)) {
        self.with(|channel| channel.each_pending(&self.id, visit));
    }

    /// Takes over the messages that waited for the connection to open, and restarts their timeouts.
    pub(crate) fn adopt(&self, waiting: &mut MsgQueue) -> Result {
        self.with(|channel| channel.adopt(waiting))
    }

    /// Sends a message, or leaves it in `msg` if the connection is closing.
    pub(crate) fn send(&self, msg: &mut Option<Outgoing>) {
        if let Some(job) = self.with(|channel| channel.send(&self.id, msg)) {
            self.map(job);
        }
    }

    /// Runs `job`, and then the jobs that become ready after it.
    #[inline(never)]
    fn map(&self, job: Job) {
        let mut next = Some(job);
        for left in (0..JOBS_AT_ONCE).rev() {
            let Some(mut job) = next.take() else { return };
            job.run();
            match self.with(|channel| channel.mapped(&self.id, job, left > 0)) {
                Ok(job) => next = job,
                Err((job, failure)) => return job.abandon(&self.id, &self.ni, failure),
            }
        }
    }

    /// Has the device copy an IMMEDIATE's payload to a sink in GPU memory.
    #[cold]
    #[inline(never)]
    fn copy_to_gpu(&self, delivery: &Delivery, msg: &mut Option<Msg>) -> Result {
        let len = msg.as_ref().map_or(0, Msg::len);
        let own = self.with(|channel| channel.pools());
        let pools = own.or_else(|| self.owner.pools()).ok_or(ENETDOWN)?;
        gpu::write(&self.ni, &pools, msg, len, |at, to| {
            self.with(|channel| {
                channel.each_part(delivery, len, |start, bytes| {
                    let from = bytes.iter().skip(at.saturating_sub(start) as usize);
                    let to = to.iter_mut().skip(start.saturating_sub(at) as usize);
                    to.zip(from).for_each(|(to, from)| *to = *from);
                    Ok(())
                })
            })
        })
    }

    /// Acts on LNet's answer to a header. If LNet wants the data, `msg` has the buffer for it.
    pub(crate) fn answer(mut token: Token<RxToken>, mut msg: Option<Msg>) {
        let Some(Rx { conn, delivery }) = token.take() else {
            return;
        };
        let mut job = None;
        let outcome = conn.take_answer((token, delivery), &mut msg, &mut job);
        if let Some(job) = job {
            conn.map(job);
        }
        if let Some(msg) = msg {
            msg.finalize(msg::status(outcome));
        }
    }

    /// See [`Channel::answer`].
    #[inline(never)]
    fn take_answer(
        &self,
        (token, delivery): (Token<RxToken>, Delivery),
        msg: &mut Option<Msg>,
        job: &mut Option<Job>,
    ) -> Outcome {
        let (id, immediate, mut ended) = (&self.id, delivery.transfer().is_none(), None);
        // An ordinary copy detects a defective buffer by itself, so only the other cases are
        // checked here.
        if let Some(wanted) = msg
            .as_ref()
            .filter(|msg| !immediate || msg.foreign().is_some())
        {
            ended = msg::defect(id.name.local, id.name.peer, wanted).map(Err);
            if immediate && ended.is_none() {
                ended = Some(queues::copied(id, self.copy_to_gpu(&delivery, msg)));
            }
        }
        self.with(|channel| channel.answer(id, (token, delivery), msg, ended, job))
    }

    /// Handles completions until `turn` is over. Returns whether completions may be left.
    pub(super) fn serve(this: &Arc<Self>, pools: &Pools, turn: &mut Turn) -> bool {
        let mut on = Step {
            is_due: false,
            header: [0; 72],
            received: None,
            finished: Finished::empty(),
            job: None,
        };
        loop {
            let flow = this.with(|channel| channel.advance(&this.id, turn, &mut on));
            if !core::mem::take(&mut on.is_due) {
                return flow == ControlFlow::Break(true);
            }
            Poller::list(&this.id.poller, turn.take_listing());
            if let Some(received) = on.received.take() {
                Self::parse(this, &on.header, received);
            } else if let Some(job) = on.job.take() {
                this.map(job);
            } else if !on.finished.finalize(&this.id, &this.ni, pools) {
                this.keep_exposed(&mut on.finished);
            }
            if flow.is_break() || !turn.resume(&this.id) {
                return flow == ControlFlow::Break(true);
            }
        }
    }

    /// Keeps a transfer whose key may still be valid, until no queue pair is left that could use
    /// the key.
    #[cold]
    #[inline(never)]
    fn keep_exposed(&self, finished: &mut Finished) {
        self.id.fail(Cause::Outage(Outage::DeviceFatal));
        // Retry until there is memory, because the message could otherwise never be finalized.
        while self.with(|channel| channel.keep_exposed(finished)).is_err() {
            clock::sleep(100);
        }
    }

    fn parse(this: &Arc<Self>, header: &Header, (mut token, delivery): (Token<RxToken>, Delivery)) {
        Point::SlowUpcall.delay();
        let (conn, rdma) = (this.clone(), delivery.transfer().is_some());
        *token = Some(Rx { conn, delivery });
        if let Err((error, token)) = this.ni.lnet.parse(header, this.peer().0, token, rdma) {
            this.with(Channel::stop_receiving);
            this.id.fail(if error == ESHUTDOWN {
                Cause::Requested
            } else {
                Cause::Violation(Violation::Header(error.to_errno()))
            });
            Self::answer(token, None);
        }
    }

    /// Lets the runners serve the connection, until its poller's target is cleared.
    pub(super) fn start_polling(this: &Arc<Self>, pools: &Arc<PoolSet>) -> Result {
        let (pools, conn) = (pools.clone(), this.clone());
        let target: Arc<dyn Serve> = Arc::new(Served { pools, conn }, gfp()?)?;
        this.id.poller.set_target(Some(target));
        Ok(())
    }
}

struct Served {
    pools: Arc<PoolSet>,
    // Dropped last, because that may let the NI's shutdown return.
    conn: Arc<Conn>,
}

impl Serve for Served {
    fn serve(&self) -> Listing {
        let mut turn = Turn::of_runner();
        Conn::serve(&self.conn, &self.pools, &mut turn);
        turn.take_listing()
    }
}

impl Connection for Arc<Conn> {
    fn mtu(&self) -> u32 {
        self.path_mtu()
    }

    fn abort(&self, cause: Cause) {
        // Renew the NI's incarnation now, because the next connection may be made before this
        // connection's task has run.
        if cause.is_silent() {
            self.ni.renew(self.local);
        }
        self.id.fail(cause);
    }
}
