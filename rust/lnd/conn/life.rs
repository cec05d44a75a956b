// SPDX-License-Identifier: GPL-2.0

//! A connection's task: it carries out what [`Phase::on`] decides.

use super::{
    super::{
        admission::Seat, config, finish, keeper::KeptPools, net::Net, partition::Partition, report,
    },
    channel::Channel,
    Conn,
};
use crate::{
    proto::{
        cause::Cause,
        failure::{errno, Blame, Failure, Progress},
        farewell::{Closing, Farewell},
        handshake::{self, Dial, Request},
        history::{Incident, Stage},
        link::Violation,
        nid::Nid,
        outage::SETTLE_TIME,
        phase::{Action, Event, Phase},
        Millis,
    },
    rdma::{cm, Hardware, Transport},
    support::{
        clock,
        disposal::Disposal,
        memory::gfp,
        prelude::*,
        task::{Actor, Flow, Starter},
    },
};
use kernel::sync::Arc;

/// Batches of completions before the other connections on the CPU get a turn.
const BUDGET: u32 = 4;
/// Enough batches for all that the deepest connection can have outstanding.
const WHOLE_QUEUE: u32 = 256;
/// The time for the device to give everything back.
const DRAIN_TIME: Millis = 30_000;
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

/// What a connection leaves, in the order of its destruction. That happens on a workqueue which,
/// unlike the connection's own, may flush a provider's work.
type Debris = (Option<Hardware>, Option<cm::Id>, Arc<Conn>);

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
    blame: Blame,
    /// How long after opening a NOOP is owed, until it has been asked for.
    nudge: Option<Millis>,
    /// It opened before the connection manager's event, which is still to come.
    early: bool,
    /// The connection manager has been told of that.
    notified: bool,
    /// The disconnect is [`Farewell::Held`].
    held: bool,
    /// What has been released and not yet disposed of.
    hardware: Option<Hardware>,
    disposal: Option<Disposal<Debris>>,
    // Dropped last, because that may let the NI's shutdown return.
    pub(super) conn: Arc<Conn>,
}

/// A connection whose task has yet to start.
pub(in super::super) struct Unborn {
    life: KBox<Life>,
    starter: Starter,
}

impl Unborn {
    /// `depth` is what the device could give this peer before, if that was too little.
    pub(in super::super) fn new(
        net: &Arc<Net>,
        partition: &Arc<Partition>,
        pools: &Arc<KeptPools>,
        peer: Nid,
        role: Role,
        depth: Option<u16>,
    ) -> Result<Self> {
        let (conn, starter) = Conn::new(net, partition, peer, pools.domain.device().name())?;
        let (phase, pause, asked, nudge) = match role {
            Role::Dial(dial) => (Phase::Pausing, dial.pause, dial.depth, NUDGE_TIME),
            Role::Accept(request) => (Phase::Requested, 0, request.terms.depth, 2 * NUDGE_TIME),
        };
        let now = clock::now();
        let life = Life {
            role,
            id: None,
            pools: pools.clone(),
            depth: depth.map_or(asked, |depth| depth.min(asked)),
            phase,
            since: now,
            deadline: now.saturating_add(pause),
            blame: Blame::Nobody,
            nudge: pools.domain.is_iwarp().then_some(nudge),
            early: false,
            notified: false,
            held: false,
            hardware: None,
            disposal: Some(Disposal::new(&partition.janitor)?),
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
    pub(in super::super) fn start_with(mut self, request: cm::Request<'_>, seat: Seat) {
        self.life.conn.state.lock().seat = Some(seat);
        let inbox = self.life.conn.inbox.clone();
        inbox.set_mtu(request.mtu());
        self.life.id = Some(request.adopt(inbox));
        self.start();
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
            Action::Abandon => {
                report::undrained(&self.conn);
                self.release();
            }
        }
        Ok(())
    }

    fn enter(&mut self, phase: Phase) {
        let time = match phase {
            Phase::Closed if self.held => SETTLE_TIME,
            _ => phase.time_limit(config::timeout()),
        };
        self.conn.trace.phase(format_args!("{phase:?}"));
        self.phase = phase;
        self.since = clock::now();
        self.deadline = self.since.saturating_add(time);
    }

    fn is_roce(&self) -> bool {
        self.pools.domain.capabilities().transport == Transport::Roce
    }

    fn close(&mut self, from: Phase, cause: Cause) {
        let conn = &self.conn;
        let denied = |channel: &Channel| channel.qp.has_denied_access();
        let cause = match cause {
            // On iWARP that looks like any disconnect, and elsewhere like any flush.
            Cause::Disconnected | Cause::Completion { .. }
                if conn.state.lock().channel.as_ref().is_some_and(denied) =>
            {
                Cause::Violation(Violation::StrayWrite)
            }
            _ => cause.during(conn.net.outage()),
        };
        conn.trace.close(format_args!("{cause}"));
        self.blame = cause.blame();
        let end = Incident {
            cause,
            stage: match (from, self.role) {
                (Phase::Open, _) => Stage::Open,
                (_, Role::Dial(_)) => Stage::Dialing,
                (_, Role::Accept(_)) => Stage::Accepting,
            },
            time: clock::now(),
        };
        let parting = Partition::leave(&conn.partition, conn, &self.role, end);

        let mut state = conn.state.lock();
        state.closing = true;
        if let Some(link) = &mut state.link {
            link.close();
        }
        let last_alive = state.last_alive;
        drop(state);

        if parting.news {
            report::ended(&conn.net, conn.peer, from, &cause);
        }
        // A request that came to nothing says little about the node that it named.
        if end.stage != Stage::Accepting && parting.was_last && cause.condemns_peer() {
            conn.net.ni.peer_down(conn.peer.0, last_alive / 1000);
        }
        finish::all_unsent(&conn.net, parting.stranded, cause.unconnected());

        // This comes last because on iWARP it waits for a handshake that is under way.
        if let Some(channel) = &mut conn.state.lock().channel {
            let closing = Closing {
                cause,
                from,
                early: self.early,
                iwarp: self.pools.domain.is_iwarp(),
                cut_off: self.is_roce() && conn.net.has_link() != Some(true),
            };
            let farewell = closing.farewell();
            self.held = farewell == Farewell::Held;
            channel.qp.stop(farewell == Farewell::AtOnce);
        }
        // The device's time starts only now, however long that and the upcalls took.
        self.deadline = clock::now().saturating_add(DRAIN_TIME);
    }

    /// Ends every message that is left, and takes the queue pair apart.
    fn release(&mut self) {
        let conn = &self.conn;
        if let Some(link) = &mut conn.state.lock().link {
            link.abort(self.blame);
        }
        Conn::serve(conn, &self.pools, 0);

        let mut state = conn.state.lock();
        state.link = None;
        let (hardware, unsent) = state
            .channel
            .take()
            .map(|mut channel| {
                channel.destroy_regions();
                let (received, hardware) = channel.qp.dismantle();
                state.received = received;
                (hardware, channel.backlog)
            })
            .unzip();
        drop(state);

        let failure = Failure::aborted(Progress::Queued, self.blame);
        finish::all_unsent(&conn.net, unsent.unwrap_or_default(), failure);
        self.hardware = hardware;
    }

    /// Ends the task, unless destroying the CM id would send a disconnect that still cannot leave.
    ///
    /// A removed address loses its GID a little later, and the connection manager then sends nothing.
    fn retire(&mut self, now: Millis) -> Flow {
        if self.held && now < self.deadline {
            return Flow::Until(self.deadline);
        }
        let conn = &self.conn;
        // The link may have gone since the close.
        let wary = self.held || self.is_roce();
        if wary && conn.net.has_link() == Some(false) && conn.partition.has(&self.pools) {
            return Flow::Until(now.saturating_add(SETTLE_TIME));
        }
        if let Some(disposal) = self.disposal.take() {
            disposal.dispose((self.hardware.take(), self.id.take(), conn.clone()));
        }
        Flow::Done
    }

    /// Closes an open connection on which something has waited too long, or keeps it alive.
    fn check_clocks(&mut self, now: Millis) {
        let timeout = config::timeout();
        // Looking this often covers every wait that begins meanwhile, and a changed parameter.
        self.deadline = now.saturating_add(timeout / 4);

        let mut state = self.conn.state.lock();
        let Some((link, port)) = state.open(&self.conn) else {
            return;
        };
        if let Some((wait, since)) = link.longest_wait(port.channel.waiting()) {
            let waited = now.saturating_sub(since);
            if waited >= timeout {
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
        self.conn.net.stale_keys?;
        self.conn.state.lock().channel.as_ref()?.flush.deadline()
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
                event = self.conn.inbox.take_abort().unwrap_or(event);
            }
            self.handle(event);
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
            Phase::Closed => self.retire(now),
            _ if busy => Flow::Again,
            Phase::Open => Flow::Until(
                self.flush_deadline()
                    .map_or(self.deadline, |flush| flush.min(self.deadline)),
            ),
            _ => Flow::Until(self.deadline),
        }
    }
}
