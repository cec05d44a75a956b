// SPDX-License-Identifier: GPL-2.0

//! A connection's task, which feeds its [`Machine`] and takes the steps that it asks for.

use super::{
    completions::{Turn, BUDGET, WHOLE_QUEUE},
    events::MtuChoice,
    pacing::{self, Unanswered},
    quota::Charge,
    setup::{Control, Role},
    state::{Conn, Ni, Owner},
    teardown::PreparedTeardown,
};
use crate::{
    lnd::{config, log, pool::PoolSet, sched::Sched},
    proto::{
        cause::Cause,
        conn::{Activity, ConnOps, Machine, Timers},
        disconnect::Closed,
        handshake::PACING_TIME,
        nid::Nid,
        outage::Outage,
        phase::{Event, Phase},
        Millis,
    },
    rdma::cm,
    support::{
        clock,
        memory::gfp,
        prelude::*,
        task::{Next, Place, Starter, Work},
    },
};
use kernel::sync::Arc;

/// How often a request looks whether LNet has published its NI.
const STARTUP_POLL_TIME: Millis = 10;

struct Worker {
    machine: Machine,
    control: Control,
    created: Millis,
}

/// What new connections are made with.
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
    /// `mtu_limit` is what the way to this peer seems to take, if that is less than usual.
    pub(crate) fn new(
        context: Context<'_>,
        peer: Nid,
        role: Role,
        mtu_limit: Option<u32>,
    ) -> Result<Self> {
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
        let device = pools.pd.port().name();
        let (conn, starters) = Conn::new(ni, owner, sched, (peer, device), mtu)?;
        let (iwarp, now) = (pools.pd.is_iwarp(), clock::now());
        let (machine, depth) = match role {
            Role::Active(attempt) => (Machine::active(attempt.pause, iwarp, now), attempt.depth),
            Role::Passive(request) => (Machine::passive(iwarp, now), request.params.depth),
        };
        let control = Control {
            role,
            id: None,
            pools: pools.clone(),
            depth,
            unanswered: None,
            teardown: Some(PreparedTeardown::new(
                &conn,
                sched.reaper.clone(),
                starters.teardown,
            )?),
            pollers: starters.pollers,
            conn,
        };
        let worker = KBox::new(
            Worker {
                machine,
                control,
                created: now,
            },
            gfp()?,
        )?;
        Ok(Self {
            worker,
            starter: starters.task,
        })
    }

    pub(crate) fn conn(&self) -> &Arc<Conn> {
        &self.worker.control.conn
    }

    pub(crate) fn start(self) {
        self.starter.start(self.worker);
    }

    /// Starts the passive end of `request`.
    pub(crate) fn start_with(self, request: cm::Request<'_>, charge: Charge) {
        self.conn().state.lock().charge = Some(charge);
        let events = self.conn().events.clone();
        events.set_mtu(request.mtu());
        request.adopt(events, (self.starter, self.worker), |worker| {
            &mut worker.control.id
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
        self.conn.trace.phase(format_args!("{phase:?}"));
        match (phase, self.unanswered.take()) {
            (Phase::Connecting, _) => self.unanswered = Some(Unanswered::new()),
            (Phase::Open, Some(request)) => request.answered(),
            _ => {}
        }
    }

    fn ignored(&mut self, phase: Phase, event: &Event) {
        log::out_of_place(self.conn.name, phase, event);
    }

    fn bind(&mut self) -> Result<(), Cause> {
        self.bind_id()
    }

    fn resolve_address(&mut self, time: Millis) -> Result<(), Cause> {
        self.query_address(time)
    }

    fn resolve_route(&mut self) -> Result<(), Cause> {
        self.query_route()
    }

    fn connect(&mut self) -> Result<(), Cause> {
        self.send_request()
    }

    fn accept(&mut self) -> Result<(), Cause> {
        self.send_answer()
    }

    fn open(&mut self, muted: bool) -> Result<(), Cause> {
        self.open_link(muted)
    }

    fn check_timers(&mut self, timers: &mut Timers, now: Millis) {
        let conn = &self.conn;
        // Its NI may have moved on to another device, so that nothing else watches this one.
        if self.pools.pd.has_failed() {
            return conn.fail(Cause::Outage(Outage::DeviceFatal));
        }
        let mut state = conn.state.lock();
        let last_alive = state.last_alive;
        let Some((link, ops)) = state.open(conn) else {
            return;
        };
        let activity = Activity {
            waiting: ops.queues.waiting(),
            last_alive,
            sending: !ops.queues.qp.sq().is_idle(),
            timeout: config::timeout(),
            keepalive: config::keepalive(),
        };
        match timers.check(link, &activity, now) {
            Ok(true) => ops.queues.qp.notify_established(),
            Ok(false) => {}
            Err(cause) => return conn.fail(cause),
        }
        if state.post(conn, now) {
            conn.events.task.wake();
        }
    }

    fn close(&mut self, from: Phase, cause: Cause, since: Millis) -> Closed {
        self.stop(from, cause, since)
    }

    fn is_drained(&self) -> bool {
        let state = self.conn.state.lock();
        (state.queues.as_ref()).map_or(true, |queues| queues.qp.is_drained())
    }

    fn release(&mut self, closed: Closed) {
        self.hand_over(closed);
    }
}

impl Control {
    /// Whether a first message has overtaken the connection manager.
    fn has_traffic(&self) -> bool {
        let mut state = self.conn.state.lock();
        (state.queues.as_mut())
            .is_some_and(|queues| queues.qp.poll() && queues.qp.recv_cq().has_success())
    }
}

impl Worker {
    /// When to come back, if it should put off its request. It does so for `timeout` at most.
    fn postponed(&self) -> Option<Millis> {
        if self.machine.phase() != Phase::Routing || self.control.pools.pd.is_iwarp() {
            return None;
        }
        let now = clock::now();
        let waits = pacing::must_wait(now)
            && now.saturating_sub(self.created) < config::timeout()
            && !self.control.conn.events.is_aborted();
        waits.then(|| now.saturating_add(PACING_TIME))
    }
}

impl Work for Worker {
    fn run(&mut self) -> Next {
        if let Some(time) = self.postponed() {
            return Next::Until(time);
        }
        while let Some(mut event) = self.control.conn.events.take() {
            if (self.machine.phase(), event) == (Phase::Open, Event::Disconnected) {
                // The peer takes what it sent before it disconnected for delivered. And a request
                // that failed meanwhile says more than the disconnect that it provoked.
                Conn::serve(
                    &self.control.conn,
                    &self.control.pools,
                    Turn::new(WHOLE_QUEUE),
                );
                event = self
                    .control
                    .conn
                    .events
                    .take_cause()
                    .map_or(event, Event::Abort);
            }
            let place = self.place();
            self.machine.handle(&mut self.control, event);
            if self.place() != place {
                return Next::Again;
            }
        }
        let Self {
            machine, control, ..
        } = self;
        if machine.phase() == Phase::Requested && control.conn.ni.lnet.is_starting() {
            return Next::Until(clock::now().saturating_add(STARTUP_POLL_TIME));
        }
        if machine.phase() == Phase::Accepting && control.has_traffic() {
            machine.handle(control, Event::Traffic);
        }

        let next = match machine.phase() {
            Phase::Open | Phase::Draining => {
                Conn::serve(&control.conn, &control.pools, Turn::new(BUDGET))
            }
            _ => Next::Idle,
        };
        match (machine.tick(control, matches!(next, Next::Again)), next) {
            (None, _) => Next::Done,
            (Some(0), _) => Next::Again,
            (Some(time), Next::Until(sooner)) => Next::Until(time.min(sooner)),
            (Some(time), _) => Next::Until(time),
        }
    }

    /// These phases end with making a queue pair, and on siw with waiting for TCP's handshake.
    fn place(&self) -> Place {
        match self.machine.phase() {
            Phase::Routing if self.control.pools.pd.is_iwarp() => Place::Workqueue,
            Phase::Routing | Phase::Requested => Place::Commands,
            _ => Place::Threads,
        }
    }
}
