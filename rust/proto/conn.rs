// SPDX-License-Identifier: GPL-2.0

//! A connection's state machine: its [`Phase`], its timers, and the steps that it has taken.

use super::{
    cause::Cause,
    disconnect::Closed,
    failure::errno::ETIMEDOUT,
    handshake,
    link::{Link, Transfer, Wait, Waiting},
    phase::{Action, Event, Phase},
    Millis,
};
use core::ops::DerefMut;

/// How long the device has to flush all work requests. After that, the queue pair is destroyed
/// without waiting further.
const DRAIN_TIME: Millis = 1000;
/// How often to poll while draining. When mlx5 and bnxt_re flush in software, only polling shows
/// the completions.
const DRAIN_POLL_TIME: Millis = 20;
/// How long after opening the active end of an iWARP connection sends one NOOP. The passive end
/// waits twice as long, because iWARP expects the active end to send first.
///
/// siw does not notice data that arrives after its handshake but before it takes over the socket,
/// until more data follows. Without the NOOP, a lone first message could stay unread until the next
/// keepalive.
const FIRST_NOOP_TIME: Millis = 500;
/// How long a connection that opened before its RTU waits until it calls `rdma_notify`.
///
/// If a DREQ arrives right after that call, the kernel goes on repeating the REP for over a minute,
/// and destroying the CM id waits until it stops. Usually the RTU is only late, and the call is not
/// needed.
const NOTIFY_TIME: Millis = 1000;

/// The driver's side of a [`Machine`]. A step that fails closes the connection with that cause.
pub trait ConnOps {
    /// The time.
    fn now(&self) -> Millis;
    /// The `timeout` parameter.
    fn timeout(&self) -> Millis;
    /// Notes a new phase.
    fn entered(&mut self, phase: Phase);
    /// Notes an event that is out of place.
    fn ignored(&mut self, phase: Phase, event: &Event);
    /// Makes a CM id, and binds it to this node's address.
    fn bind(&mut self) -> Result<(), Cause>;
    /// Starts to resolve the peer's address, for at most `time`.
    fn resolve_address(&mut self, time: Millis) -> Result<(), Cause>;
    /// Starts to resolve the route.
    fn resolve_route(&mut self) -> Result<(), Cause>;
    /// Makes the queue pair and sends the CONNREQ.
    fn connect(&mut self) -> Result<(), Cause>;
    /// Makes the queue pair and sends the CONNACK.
    fn accept(&mut self) -> Result<(), Cause>;
    /// Starts carrying messages, with a link that is `muted` or not.
    fn open(&mut self, muted: bool) -> Result<(), Cause>;
    /// Calls [`Timers::check`], and acts on its result.
    fn check_timers(&mut self, timers: &mut Timers, now: Millis);
    /// Stops taking messages and starts draining.
    fn close(&mut self, from: Phase, cause: Cause) -> Closed;
    /// Whether the device has completed or flushed every work request.
    fn is_drained(&self) -> bool;
    /// Ends the remaining messages and frees everything.
    fn release(&mut self, closed: Closed);
}

/// What the timers of an open connection depend on.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    /// The oldest unsent message.
    pub waiting: Option<Waiting>,
    /// When a work request last succeeded.
    pub last_alive: Millis,
    /// The send queue has a work request outstanding.
    pub sending: bool,
    /// The `timeout` parameter.
    pub timeout: Millis,
    /// The `keepalive` parameter.
    pub keepalive: Option<Millis>,
}

/// The passive end's state when a message has arrived before the RTU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rtu {
    NotAwaited,
    Late,
    Notified,
}

/// When a connection next needs attention, and for what.
#[derive(Debug)]
pub struct Timers {
    /// When the phase began.
    since: Millis,
    deadline: Millis,
    /// How long after opening to send the first NOOP. Cleared once the NOOP has been asked for.
    first_noop: Option<Millis>,
    rtu: Rtu,
}

impl Timers {
    /// Whether `delay` has passed in this phase. If not, ensures that the deadline is no later than
    /// the end of the delay.
    fn has_passed(&mut self, delay: Millis, now: Millis) -> bool {
        let due = self.since.saturating_add(delay);
        if now < due {
            self.deadline = self.deadline.min(due);
        }
        now >= due
    }

    /// Fails an open connection on which something has waited too long, or else asks `link` for any
    /// NOOP that is due. Returns whether to tell the connection manager now that the connection is
    /// established.
    pub fn check<B: Default + 'static>(
        &mut self,
        link: &mut Link<impl DerefMut<Target = [Transfer<B>]>>,
        activity: &Activity,
        now: Millis,
    ) -> Result<bool, Cause> {
        let timeout = activity.timeout;
        if let Some((wait, since)) = link.longest_wait(activity.waiting) {
            let waited = now.saturating_sub(since);
            if waited >= timeout {
                // If the send queue is full because nothing completes, blame the missing
                // completions and not this node's resources.
                let silent = now.saturating_sub(activity.last_alive) >= timeout / 2;
                let stuck = wait == Wait::Resources && silent && activity.sending;
                return Err(Cause::Stalled(
                    if stuck { Wait::Completion } else { wait },
                    waited,
                ));
            }
            self.deadline = self.deadline.min(since.saturating_add(timeout));
        }
        let notify = self.rtu == Rtu::Late && self.has_passed(NOTIFY_TIME, now);
        if notify {
            self.rtu = Rtu::Notified;
        }
        if self
            .first_noop
            .is_some_and(|delay| self.has_passed(delay, now))
        {
            self.first_noop = None;
            link.send_first();
        }
        if let Some(interval) = activity.keepalive {
            self.deadline = self.deadline.min(link.keep_alive(interval, now));
        }
        Ok(notify)
    }
}

/// One connection, from its first step to its release.
#[derive(Debug)]
pub struct Machine {
    phase: Phase,
    timers: Timers,
    /// Set for the passive end on iWARP, where a message that follows the CONNACK too closely
    /// breaks the requester's handshake.
    starts_muted: bool,
    closed: Option<Closed>,
}

impl Machine {
    /// The end that connects, after `pause`.
    pub fn active(pause: Millis, iwarp: bool, now: Millis) -> Self {
        Self {
            phase: Phase::Pausing,
            timers: Timers {
                since: now,
                deadline: now.saturating_add(pause),
                first_noop: iwarp.then_some(FIRST_NOOP_TIME),
                rtu: Rtu::NotAwaited,
            },
            starts_muted: false,
            closed: None,
        }
    }

    /// The end that has got a request.
    pub fn passive(iwarp: bool, now: Millis) -> Self {
        let mut this = Self::active(0, iwarp, now);
        this.phase = Phase::Requested;
        this.timers.first_noop = iwarp.then_some(2 * FIRST_NOOP_TIME);
        this.starts_muted = iwarp;
        this
    }

    /// The present phase.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Takes the step that `event` calls for.
    pub fn handle(&mut self, ops: &mut impl ConnOps, mut event: Event) {
        while let Err(cause) = self.try_handle(ops, event) {
            event = Event::Abort(cause);
        }
    }

    fn try_handle(&mut self, ops: &mut impl ConnOps, event: Event) -> Result<(), Cause> {
        let (from, since) = (self.phase, self.timers.since);
        if event == Event::Established && self.timers.rtu != Rtu::NotAwaited {
            self.timers.rtu = Rtu::NotAwaited;
            return Ok(());
        }
        if (from, event) == (Phase::Addressing, Event::AddressError(ETIMEDOUT)) {
            let time = handshake::next_query_time(ops.now().saturating_sub(since));
            if time.is_some_and(|time| ops.resolve_address(time).is_ok()) {
                return Ok(());
            }
        }

        let (phase, action) = from.on(event);
        if phase != from {
            ops.entered(phase);
            let (now, time) = (ops.now(), phase.time_limit(ops.timeout()));
            (self.phase, self.timers.since) = (phase, now);
            self.timers.deadline = now.saturating_add(time);
        }
        let mut step = || {
            match action {
                Action::None => {}
                Action::Note => ops.ignored(from, &event),
                Action::ResolveAddress => {
                    ops.bind()?;
                    ops.resolve_address(handshake::FIRST_QUERY_TIME)?;
                }
                Action::ResolveRoute => ops.resolve_route()?,
                Action::Connect => ops.connect()?,
                Action::Accept => ops.accept()?,
                Action::Open => ops.open(self.starts_muted)?,
                Action::OpenEarly => {
                    self.timers.rtu = Rtu::Late;
                    ops.open(self.starts_muted)?;
                }
                Action::Close(cause) => {
                    self.closed = Some(ops.close(from, cause));
                    // The time for draining starts only now, however long closing took.
                    self.timers.deadline = ops.now().saturating_add(DRAIN_TIME);
                }
                Action::Release => self
                    .closed
                    .take()
                    .into_iter()
                    .for_each(|closed| ops.release(closed)),
            }
            Ok(())
        };
        // If the step fails, the new phase counts as never reached.
        step().inspect_err(|_| self.phase = from)
    }

    /// Does what is due after a turn at the completions. `busy` says that more completions may be
    /// left.
    ///
    /// Returns the time for the next call: 0 means at once, and `None` means that the connection
    /// has been released.
    pub fn tick(&mut self, ops: &mut impl ConnOps, busy: bool) -> Option<Millis> {
        let now = ops.now();
        match self.phase {
            Phase::Draining if busy => {}
            Phase::Draining if ops.is_drained() => self.handle(ops, Event::Drained),
            Phase::Closed => {}
            _ if now < self.timers.deadline => {}
            Phase::Open => {
                // Checking this often catches any wait that begins meanwhile, and any change of a
                // parameter.
                self.timers.deadline = now.saturating_add(ops.timeout() / 4);
                ops.check_timers(&mut self.timers, now);
            }
            _ => {
                self.handle(ops, Event::Expired(now.saturating_sub(self.timers.since)));
                return Some(0);
            }
        }
        match self.phase {
            Phase::Closed => None,
            _ if busy => Some(0),
            Phase::Draining => Some(now.saturating_add(DRAIN_POLL_TIME)),
            _ => Some(self.timers.deadline),
        }
    }
}
