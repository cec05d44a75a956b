// SPDX-License-Identifier: GPL-2.0

//! A connection's task, which feeds events to the [`Machine`] and takes the steps that the machine
//! asks for.

use super::{
    channel::{Turn, BUDGET, WHOLE_QUEUE},
    close,
    events::EventQueue,
    identity::Identity,
    queues::Qp,
    quota::Charge,
    setup::{Role, Setup},
    shared::{Conn, Ni, Owner},
    teardown::PreparedTeardown,
};
use crate::{
    lnd::{
        config,
        log::{self, ConnName},
        pacing::{Pacer, Unanswered},
        pool::PoolSet,
        sched::Sched,
        stats::NiStats,
        waiters::Waiter,
    },
    proto::{
        cause::Cause,
        conn::{ConnOps, Machine, Timers},
        disconnect::Closed,
        mtu::MtuChoice,
        nid::Nid,
        outage::Outage,
        phase::{Event, Phase},
        Millis,
    },
    rdma::cm,
    support::{
        atomic::{Atomic, Relaxed},
        clock,
        invariant::broken,
        memory::gfp,
        prelude::*,
        task::{Next, Place, Starter, Wake, Work},
        trace,
    },
};
use kernel::sync::Arc;

/// How often a new connection checks whether LNet has published its NI.
const STARTUP_POLL_TIME: Millis = 10;

/// What only a connection's task touches.
struct Control {
    /// Present from when the pacer admits the connection's request until the request is answered.
    unanswered: Option<Unanswered>,
    teardown: Option<PreparedTeardown>,
    setup: Setup,
}

struct Worker {
    machine: Machine,
    pacer: Pacer,
    waiter: Arc<Waiter>,
    /// The event that waits for the pacer.
    held: Option<Event>,
    created: Millis,
    // Dropped last, because that may let the NI's shutdown return.
    control: Control,
}

/// What is needed to make a new connection.
pub(crate) struct Context<'a> {
    pub(crate) ni: &'a Arc<Ni>,
    pub(crate) owner: Arc<dyn Owner>,
    pub(crate) sched: &'a Sched,
    pub(crate) pools: &'a Arc<PoolSet>,
}

/// A connection whose task has yet to start.
pub(crate) struct NewConn {
    worker: KBox<Worker>,
    starter: Starter,
}

impl NewConn {
    /// `mtu_limit` is the MTU that the path to this peer seems to carry, if that is less than
    /// usual.
    pub(crate) fn new(
        context: Context<'_>,
        peer: Nid,
        role: Role,
        mtu_limit: Option<u32>,
    ) -> Result<Self> {
        static NUMBERS: Atomic<u32> = Atomic::new(1);

        let Context {
            ni,
            owner,
            sched,
            pools,
        } = context;
        let mtu = MtuChoice {
            imposed: ni.settings.mtu,
            limit: [mtu_limit, ni.mtu_limit()].into_iter().flatten().min(),
        };
        let ((task, starter), (teardown, last_starter)) =
            (sched.spawner.task()?, sched.reaper.spawner.task()?);
        let (local, events) = (ni.nid(), EventQueue::new(task, teardown, mtu)?);
        let waker: Arc<dyn Wake> = events.clone();
        let id = Identity {
            name: ConnName {
                local,
                peer,
                device: pools.pd.port().name(),
            },
            cpu: sched.next_cpu(),
            trace: trace::Conn {
                local: local.0,
                peer: peer.0,
                number: NUMBERS.fetch_add(1, Relaxed),
            },
            stats: NiStats::of_peer(&ni.stats, peer)?,
            events,
            poller: sched.queue.poller()?,
        };
        let conn = Conn::new(id, owner, ni)?;
        let (iwarp, now) = (pools.pd.is_iwarp(), clock::now());
        let worker = Worker {
            machine: match role {
                Role::Active(attempt) => Machine::active(attempt.pause, iwarp, now),
                Role::Passive(_) => Machine::passive(iwarp, now),
            },
            pacer: sched.pacer.clone(),
            waiter: Waiter::new(&waker)?,
            held: None,
            created: now,
            control: Control {
                unanswered: None,
                teardown: Some(PreparedTeardown::new(
                    &conn,
                    sched.reaper.clone(),
                    last_starter,
                )?),
                setup: Setup::new(conn, pools.clone(), role),
            },
        };
        let worker = KBox::new(worker, gfp()?)?;
        Ok(Self { worker, starter })
    }

    pub(crate) fn conn(&self) -> &Arc<Conn> {
        self.worker.control.setup.conn()
    }

    pub(crate) fn start(self) {
        self.starter.start(self.worker);
    }

    /// Starts the passive end of `request`.
    pub(crate) fn start_with(self, request: cm::Request<'_>, charge: Charge) {
        self.conn().with(|channel| channel.set_charge(charge));
        let events = self.conn().id.events.clone();
        events.set_mtu(request.mtu());
        request.adopt(events, (self.starter, self.worker), |worker| {
            worker.control.setup.id_place()
        });
    }
}

impl ConnOps for Control {
    fn now(&self) -> Millis {
        clock::now()
    }

    fn timeout(&self) -> Millis {
        config::timeout()
    }

    fn entered(&mut self, phase: Phase) {
        self.setup.conn().id.trace.phase(format_args!("{phase:?}"));
        match (phase, self.unanswered.take()) {
            (Phase::Connecting, request) => self.unanswered = request,
            (Phase::Open, Some(request)) => request.answered(),
            _ => {}
        }
    }

    fn ignored(&mut self, phase: Phase, event: &Event) {
        log::out_of_place(self.setup.conn().id.name, phase, event);
    }

    fn bind(&mut self) -> Result<(), Cause> {
        self.setup.bind_id()
    }

    fn resolve_address(&mut self, time: Millis) -> Result<(), Cause> {
        self.setup.query_address(time)
    }

    fn resolve_route(&mut self) -> Result<(), Cause> {
        self.setup.query_route()
    }

    fn connect(&mut self) -> Result<(), Cause> {
        self.setup.send_request()
    }

    fn accept(&mut self) -> Result<(), Cause> {
        self.setup.send_answer()
    }

    fn open(&mut self, muted: bool) -> Result<(), Cause> {
        self.setup.open_link(muted)
    }

    fn check_timers(&mut self, timers: &mut Timers, now: Millis) {
        let conn = self.setup.conn();
        // The NI may have moved to another device, and then nothing else watches this connection's
        // device.
        if self.setup.pools().pd.has_failed() {
            conn.id.fail(Cause::Outage(Outage::DeviceFatal));
        } else if let Err(cause) = conn.with(|channel| channel.check_timers(&conn.id, timers, now))
        {
            conn.id.fail(cause);
        }
    }

    fn close(&mut self, from: Phase, cause: Cause) -> Closed {
        let setup = &self.setup;
        close::stop(
            (setup.conn(), setup.pools()),
            setup.attempt(),
            self.teardown.as_mut(),
            from,
            cause,
        )
    }

    fn is_drained(&self) -> bool {
        (self.setup.conn()).with(|channel| channel.qp().map_or(true, |qp| qp.is_drained()))
    }

    fn release(&mut self, closed: Closed) {
        let id = self.setup.id_place().take();
        let (conn, pools) = (self.setup.conn(), self.setup.pools());
        close::abort(conn, pools, closed);
        match self.teardown.take() {
            Some(teardown) => teardown.start(conn, pools, id, closed),
            None => conn.id.fail_broken(broken!()),
        }
    }
}

impl Worker {
    /// If the pacer postpones the connection request, returns the latest time to try again. A
    /// request is postponed for at most `timeout`.
    fn postponed(&mut self) -> Option<Millis> {
        let Control {
            unanswered, setup, ..
        } = &mut self.control;
        if setup.pools().pd.is_iwarp() {
            return None;
        }
        let limit = self.created.saturating_add(config::timeout());
        let waits = clock::now() < limit && !setup.conn().id.events.is_aborted();
        *unanswered = self.pacer.admit(waits.then_some(&self.waiter));
        unanswered.is_none().then_some(limit)
    }

    /// Handles completions. Returns whether completions may be left.
    fn serve(&self, batches: u32) -> bool {
        let setup = &self.control.setup;
        Conn::serve(setup.conn(), setup.pools(), &mut Turn::new(batches))
    }

    /// Feeds the machine an event. Returns whether the task may stay on its present workqueue.
    fn handle(&mut self, event: Event) -> bool {
        let place = self.place();
        self.machine.handle(&mut self.control, event);
        self.place() == place
    }
}

impl Work for Worker {
    fn run(&mut self) -> Next {
        let conn = self.control.setup.conn().clone();
        while let Some(mut event) = self.held.take().or_else(|| conn.id.events.take()) {
            if (self.machine.phase(), event) == (Phase::Routing, Event::RouteResolved) {
                if let Some(time) = self.postponed() {
                    self.held = Some(event);
                    return Next::Until(time);
                }
            }
            if (self.machine.phase(), event) == (Phase::Open, Event::Disconnected) {
                // Handle the completions first. The peer considers the messages that it sent before
                // disconnecting delivered. Also, a failed work request explains more than the
                // disconnect that it provoked.
                self.serve(WHOLE_QUEUE);
                event = conn.id.events.take_cause().map_or(event, Event::Abort);
            }
            if !self.handle(event) {
                return Next::Again;
            }
        }
        let phase = self.machine.phase();
        // A request can arrive before LNet has published the NI. An active connection can be that
        // early too, if this node answers the request by connecting back.
        let is_new = matches!(phase, Phase::Requested | Phase::Pausing);
        if is_new && conn.ni.lnet.published().is_none() {
            return Next::Until(clock::now().saturating_add(STARTUP_POLL_TIME));
        }
        // The peer's first message may arrive before the connection manager reports the connection
        // as established.
        let has_traffic = |qp: &mut Qp| qp.poll() && qp.recv_cq().has_success();
        if phase == Phase::Accepting && conn.with(|channel| channel.qp().is_some_and(has_traffic)) {
            self.handle(Event::Traffic);
            return Next::Again;
        }
        let busy = phase == Phase::Draining && self.serve(BUDGET);
        match self.machine.tick(&mut self.control, busy) {
            None => Next::Done,
            Some(0) => Next::Again,
            Some(time) => Next::Until(time),
        }
    }

    fn place(&self) -> Place {
        match self.machine.phase() {
            // Even without free memory, the connection must be able to fail its messages, so that
            // LNet can send them another way.
            Phase::Connecting | Phase::Accepting | Phase::Open | Phase::Draining => Place::Reclaim,
            // On iWARP the connect call waits for TCP's handshake.
            Phase::Routing if self.control.setup.pools().pd.is_iwarp() => Place::Ordinary,
            // These phases end with creating a queue pair.
            Phase::Routing | Phase::Requested => Place::Commands,
            _ => Place::Ordinary,
        }
    }
}
