// SPDX-License-Identifier: GPL-2.0

//! A connection's task: it carries out what [`Phase::on`] decides.

use super::{
    super::{
        admission::Seat, config, finish, keeper::KeptPools, net::Net, partition::Partition, report,
    },
    channel::Channel,
    inbox::MtuChoice,
    teardown::{self, Leftovers, Prepared},
    Conn,
};
use crate::{
    proto::{
        cause::Cause,
        failure::{errno, Failure, Progress},
        farewell::{Closed, Path},
        handshake::{self, Dial, Request},
        history::{Incident, Stage},
        link::{Violation, Wait},
        mtu,
        nid::Nid,
        outage::Outage,
        phase::{Action, Event, Phase},
        Millis,
    },
    rdma::{cm, QueueError},
    support::{
        clock,
        invariant::{self, broken},
        memory::gfp,
        prelude::*,
        task::{Actor, Flow, Place, Starter},
    },
};
use kernel::sync::Arc;

/// Batches of completions before the other connections on the CPU get a turn.
const BUDGET: u32 = 4;
/// Enough batches for all that the deepest connection can have outstanding.
const WHOLE_QUEUE: u32 = 256;
/// The time for the device to give everything back. Its queue pair is then destroyed instead.
const DRAIN_TIME: Millis = 1000;
/// How often to poll meanwhile. mlx5 and bnxt_re show a flush in software to nothing else.
const DRAIN_POLL_TIME: Millis = 20;
/// How often a request looks whether LNet has published its NI.
const STARTUP_POLL_TIME: Millis = 10;
/// How long after opening the requesting end of an iWARP connection sends one NOOP. The accepting
/// end waits twice as long, as iWARP expects it to speak second.
///
/// siw overlooks what arrives between its handshake and its taking over the socket, until more
/// follows. Without the NOOP, a lone first message could lie there until the next keepalive.
const NUDGE_TIME: Millis = 500;
/// How long a connection that opened early waits before it tells the connection manager.
///
/// If a disconnect comes right after that notice, the kernel goes on repeating the CONNACK for over
/// a minute, and destroying the id waits for that. As a rule the last packet is only late.
const NOTICE_TIME: Millis = 1000;

/// Which end of the handshake a connection is.
#[derive(Clone, Copy)]
pub(in super::super) enum Role {
    Dial(Dial),
    Accept(Request),
}

/// What only the task touches.
pub(super) struct Life {
    pub(super) role: Role,
    /// The CM id, until the queue pair takes it.
    pub(super) id: Option<cm::Id>,
    pub(super) pools: Arc<KeptPools>,
    /// The greatest depth that is worth trying, and later the one that the queue pair has.
    pub(super) depth: u16,
    phase: Phase,
    /// When the phase began, and when it needs attention.
    since: Millis,
    deadline: Millis,
    /// How it closed, and when it had opened.
    closed: Option<Closed>,
    opened: Millis,
    /// How long after opening a NOOP is owed, until it has been asked for.
    nudge: Option<Millis>,
    /// It opened before the connection manager's event, which is still to come.
    early: bool,
    /// The connection manager has been told of that.
    notified: bool,
    teardown: Option<Prepared>,
    // Dropped last, because that may let the NI's shutdown return.
    pub(super) conn: Arc<Conn>,
}

/// A connection whose task has yet to start.
pub(in super::super) struct Unborn {
    life: KBox<Life>,
    starter: Starter,
}

impl Unborn {
    /// `mtu_limit` is what the way to this peer seems to take, if that is less than usual.
    pub(in super::super) fn new(
        net: &Arc<Net>,
        partition: &Arc<Partition>,
        pools: &Arc<KeptPools>,
        peer: Nid,
        role: Role,
        mtu_limit: Option<u32>,
    ) -> Result<Self> {
        let mtu = MtuChoice {
            imposed: net.settings.mtu,
            limit: [mtu_limit, net.mtu_limit()].into_iter().flatten().min(),
        };
        let device = pools.domain.device().name();
        let (conn, starter, last_starter) = Conn::new(net, partition, peer, device, mtu)?;
        let (phase, pause, depth, nudge) = match role {
            Role::Dial(dial) => (Phase::Pausing, dial.pause, dial.depth, NUDGE_TIME),
            Role::Accept(request) => (Phase::Requested, 0, request.terms.depth, 2 * NUDGE_TIME),
        };
        let now = clock::now();
        let life = Life {
            role,
            id: None,
            pools: pools.clone(),
            depth,
            phase,
            since: now,
            deadline: now.saturating_add(pause),
            closed: None,
            opened: now,
            nudge: pools.domain.is_iwarp().then_some(nudge),
            early: false,
            notified: false,
            teardown: Some(Prepared::new(&conn, last_starter)?),
            conn,
        };
        let life = KBox::new(life, gfp()?)?;
        Ok(Self { life, starter })
    }

    pub(in super::super) fn conn(&self) -> &Arc<Conn> {
        &self.life.conn
    }

    pub(in super::super) fn start(self) {
        self.starter.start(self.life);
    }

    /// Starts the accepting end of `request`.
    pub(in super::super) fn start_with(self, request: cm::Request<'_>, seat: Seat) {
        self.life.conn.state.lock().seat = Some(seat);
        let inbox = self.life.conn.inbox.clone();
        inbox.set_mtu(request.mtu());
        request.adopt(inbox, (self.starter, self.life), |life| &mut life.id);
    }
}

impl Life {
    fn handle(&mut self, event: Event) {
        if event == Event::Established && core::mem::take(&mut self.early) {
            return;
        }
        if self.phase == Phase::Addressing && event == Event::AddressError(errno::ETIMEDOUT) {
            let time = handshake::next_query_time(clock::now().saturating_sub(self.since));
            if time.is_some_and(|time| self.query_address(time).is_ok()) {
                return;
            }
        }
        let before = self.phase;
        let (phase, action) = before.on(event);
        if phase != before {
            self.enter(phase);
        }
        if let Err(cause) = self.perform(action, before, &event) {
            // The phase was never reached.
            self.phase = before;
            self.handle(Event::Abort(cause));
        }
    }

    fn perform(&mut self, action: Action, before: Phase, event: &Event) -> Result<(), Cause> {
        match action {
            Action::None => {}
            Action::Note => report::out_of_place(&self.conn.net, self.conn.peer, before, event),
            Action::ResolveAddress => self.resolve_address()?,
            Action::ResolveRoute => self.resolve_route()?,
            Action::Connect => self.connect()?,
            Action::Accept => self.accept()?,
            Action::Open => self.open()?,
            Action::OpenEarly => {
                self.early = true;
                self.open()?
            }
            Action::Close(cause) => self.close(before, cause),
            Action::Release => self.release(),
        }
        Ok(())
    }

    fn enter(&mut self, phase: Phase) {
        let time = phase.time_limit(config::timeout());
        self.conn.trace.phase(format_args!("{phase:?}"));
        self.phase = phase;
        self.since = clock::now();
        self.deadline = self.since.saturating_add(time);
        if phase == Phase::Open {
            self.opened = self.since;
        }
    }

    /// What lies behind the `cause` with which it leaves the phase `from`.
    fn explain(&self, from: Phase, cause: Cause) -> Cause {
        let (conn, domain) = (&self.conn, &self.pools.domain);
        let denied = |channel: &Channel| channel.qp.error() == Some(QueueError::AccessDenied);
        // On iWARP that looks like any disconnect, and elsewhere like any flush.
        if matches!(cause, Cause::Disconnected | Cause::Completion { .. })
            && conn.state.lock().channel.as_ref().is_some_and(denied)
        {
            return Cause::Violation(Violation::StrayWrite);
        }
        if let Cause::Completion { .. } | Cause::Event { .. } = cause {
            let path = conn.mtu();
            if let Some(limit) = conn.net.mtu_limit().filter(|&limit| path > limit) {
                return Cause::Mtu { path, limit };
            }
        }
        // An open connection needs nothing of IPoIB.
        let immune = from == Phase::Open && !domain.is_ethernet() && domain.device().is_active();
        // A connection can fail before the warden has seen the reason.
        let outage = conn.net.outage().or_else(|| match conn.net.interface() {
            Some(interface) => (!interface.has_link()).then_some(Outage::LinkDown),
            None => Some(Outage::AddressGone),
        });
        cause.during(outage.filter(|outage| !immune || outage.ends_connections()))
    }

    fn close(&mut self, from: Phase, cause: Cause) {
        let (conn, cause) = (&self.conn, self.explain(from, cause));
        conn.trace.close(format_args!("{cause}"));
        let end = Incident {
            cause,
            stage: match (from, self.role) {
                (Phase::Open, _) => Stage::Open,
                (_, Role::Dial(_)) => Stage::Dialing,
                (_, Role::Accept(_)) => Stage::Accepting,
            },
            time: clock::now(),
        };
        if from == Phase::Open {
            self.check_path_mtu(cause);
        }
        let parting = Partition::leave(&conn.partition, conn, &self.role, end);

        let mut state = conn.state.lock();
        state.closing = true;
        if let Some(link) = &mut state.link {
            link.close();
        }
        let last_alive = state.last_alive;
        let backlog = (state.channel.as_mut()).map(|channel| core::mem::take(&mut channel.backlog));
        drop(state);

        if parting.failed {
            report::ended(&conn.net, conn.peer, from, &cause, parting.news);
        }
        // A request that came to nothing says little about the node that it named.
        if end.stage != Stage::Accepting && parting.was_last && cause.condemns_peer() {
            conn.net.ni.peer_down(conn.peer.0, last_alive / 1000);
        }
        finish::all_unsent(&conn.net, parting.stranded, cause.unconnected());
        let failure = Failure::aborted(Progress::Queued, cause.blame());
        finish::all_unsent(&conn.net, backlog.unwrap_or_default(), failure);

        let domain = &self.pools.domain;
        let closed = self.closed.insert(Closed {
            cause,
            from,
            iwarp: domain.is_iwarp(),
        });
        let path = if domain.is_roce() {
            teardown::path(conn.net.interface())
        } else {
            Path::Open
        };
        // This comes last because on iWARP it waits for a handshake that is under way.
        if let Some(channel) = &mut conn.state.lock().channel {
            channel.qp.stop(closed.disconnects_at_once(path));
        }
        // The device's time starts only now, however long that and the upcalls took.
        self.deadline = clock::now().saturating_add(DRAIN_TIME);
    }

    /// Ends every message that is left, and hands the rest to the teardown.
    fn release(&mut self) {
        let (conn, pools) = (&self.conn, &self.pools);
        let Some((closed, teardown)) = self.closed.zip(self.teardown.take()) else {
            return conn.abort_broken(broken!());
        };
        let mut state = conn.state.lock();
        if (state.channel.as_mut()).is_some_and(|channel| !channel.qp.quiesce()) {
            report::undrained(conn);
        }
        if let Some(link) = &mut state.link {
            link.abort(closed.cause.blame());
        }
        drop(state);
        Conn::serve(conn, pools, 0);

        let mut state = conn.state.lock();
        if let Some((module, line)) = state.link.take().and_then(|mut link| link.take_broken()) {
            invariant::report(module, line);
        }
        let queue_pair = state.channel.take().map(|mut channel| {
            channel.write_off_regions();
            let (received, rest) = channel.qp.dismantle();
            state.received = received;
            rest
        });
        let unrevoked = core::mem::take(&mut state.unrevoked);
        drop(state);

        teardown.start(Leftovers {
            closed,
            queue_pair,
            id: self.id.take(),
            unrevoked,
            pools: pools.clone(),
            conn: conn.clone(),
        });
    }

    /// Closes an open connection on which something has waited too long, or keeps it alive.
    fn check_clocks(&mut self, now: Millis) {
        let timeout = config::timeout();
        // Looking this often covers every wait that begins meanwhile, and a changed parameter.
        self.deadline = now.saturating_add(timeout / 4);

        // Its site may have moved on to another device, and no longer watch this one.
        if self.pools.domain.has_failed() {
            return self.conn.abort(Cause::Outage(Outage::DeviceFatal));
        }
        let mut state = self.conn.state.lock();
        let silent = now.saturating_sub(state.last_alive) >= timeout / 2;
        let Some((link, port)) = state.open(&self.conn) else {
            return;
        };
        if let Some((wait, since)) = link.longest_wait(port.channel.waiting()) {
            let waited = now.saturating_sub(since);
            if waited >= timeout {
                // A send queue that is full because nothing completes is no shortage of this node's.
                let stuck = silent && port.channel.qp.has_sends();
                let wait = if wait == Wait::Resources && stuck {
                    Wait::Completion
                } else {
                    wait
                };
                return self.conn.abort(Cause::Stalled(wait, waited));
            }
            self.deadline = self.deadline.min(since.saturating_add(timeout));
        }
        if self.early && !self.notified {
            let due = self.since.saturating_add(NOTICE_TIME);
            self.notified = now >= due;
            if self.notified {
                port.channel.qp.notify_established();
            } else {
                self.deadline = self.deadline.min(due);
            }
        }
        if let Some(due) = self.nudge.map(|delay| self.since.saturating_add(delay)) {
            if now < due {
                self.deadline = self.deadline.min(due);
            } else {
                self.nudge = None;
                port.channel.muted = false;
                link.keep_alive(0, now);
            }
        }
        if let Some(interval) = config::keepalive() {
            self.deadline = self.deadline.min(link.keep_alive(interval, now));
        }
        state.post(&self.conn, now);
    }

    /// Opens a connection whose first message has overtaken the connection manager.
    fn look_for_traffic(&mut self) {
        let mut state = self.conn.state.lock();
        let qp = state.channel.as_mut().map(|channel| &mut channel.qp);
        let traffic = qp.is_some_and(|qp| qp.poll() && qp.has_traffic());
        drop(state);
        if traffic {
            self.handle(Event::Traffic);
        }
    }

    fn flush_deadline(&self) -> Option<Millis> {
        if !self.conn.net.fmr {
            return None;
        }
        self.conn.state.lock().channel.as_ref()?.flush.deadline()
    }

    /// Draws conclusions about the path MTU from an open connection's end. This must come before it
    /// leaves its peer, as the next message then makes a new connection.
    fn check_path_mtu(&self, cause: Cause) {
        let conn = &self.conn;
        if !(self.pools.domain.is_roce() && conn.mtu() > mtu::SAFE && cause.may_be_black_hole()) {
            return;
        }
        if cause == Cause::Disconnected && self.is_busy() {
            conn.partition.defer_to(conn.peer);
        }
        let payloads = (conn.state.lock().channel.as_ref()).map(Channel::payloads_at_close);
        if payloads.is_some_and(|it| conn.partition.note_payloads(conn, &it, self.opened)) {
            report::black_hole(conn);
        }
    }

    /// Whether a transfer is under way.
    fn is_busy(&self) -> bool {
        let state = self.conn.state.lock();
        (state.link.as_ref()).is_some_and(|link| link.longest_wait(None).is_some())
    }

    fn is_drained(&self) -> bool {
        let state = self.conn.state.lock();
        state
            .channel
            .as_ref()
            .map_or(true, |channel| channel.qp.is_drained())
    }
}

impl Actor for Life {
    fn run(&mut self) -> Flow {
        while let Some(mut event) = self.conn.inbox.take() {
            if (self.phase, event) == (Phase::Open, Event::Disconnected) {
                // The peer takes what it sent before it disconnected for delivered. And a request
                // that failed meanwhile says more than the disconnect that it provoked.
                Conn::serve(&self.conn, &self.pools, WHOLE_QUEUE);
                event = self.conn.inbox.take_cause().map_or(event, Event::Abort);
            }
            let place = self.place();
            self.handle(event);
            if self.place() != place {
                return Flow::Again;
            }
        }
        if self.phase == Phase::Requested && self.conn.net.ni.is_starting() {
            return Flow::Until(clock::now().saturating_add(STARTUP_POLL_TIME));
        }
        if self.phase == Phase::Accepting {
            self.look_for_traffic();
        }

        let served = matches!(self.phase, Phase::Open | Phase::Draining);
        let busy = served && Conn::serve(&self.conn, &self.pools, BUDGET);
        let now = clock::now();
        match self.phase {
            Phase::Draining if busy => {}
            Phase::Draining if self.is_drained() => self.handle(Event::Drained),
            Phase::Closed => {}
            _ if now < self.deadline => {}
            Phase::Open => self.check_clocks(now),
            _ => {
                self.handle(Event::Expired(now.saturating_sub(self.since)));
                return Flow::Again;
            }
        }
        match self.phase {
            Phase::Closed => Flow::Done,
            _ if busy => Flow::Again,
            Phase::Open => Flow::Until(
                self.flush_deadline()
                    .map_or(self.deadline, |flush| flush.min(self.deadline)),
            ),
            Phase::Draining => Flow::Until(now.saturating_add(DRAIN_POLL_TIME)),
            _ => Flow::Until(self.deadline),
        }
    }

    /// These phases end with making a queue pair, and on siw with waiting for TCP's handshake.
    fn place(&self) -> Place {
        match self.phase {
            Phase::Routing if self.pools.domain.is_iwarp() => Place::Workqueue,
            Phase::Routing | Phase::Requested => Place::Commands,
            _ => Place::Threads,
        }
    }
}
