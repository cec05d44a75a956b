// SPDX-License-Identifier: GPL-2.0

//! A peer's connections: when to make one, when to try again, and which to close.

use super::{
    cause::Cause,
    failure::errno::EBUSY,
    handshake::Attempt,
    history::{ConnEnd, Stage},
    mtu::{Deferral, Duty, Finding, Path, SAFE},
    tunables::MAX_CONNS_PER_PEER,
    Millis,
};

/// The state of a connection, as its peer's list records it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnState {
    /// This node is requesting the connection.
    Connecting,
    /// The peer is requesting the connection.
    Accepting,
    /// The connection carries messages to this incarnation of the peer.
    Open(u64),
    /// The connection has been told to close.
    Closing,
}

impl ConnState {
    /// The name of the state for an administrator.
    pub fn name(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::Accepting => "accepting",
            Self::Open(_) => "open",
            Self::Closing => "closing",
        }
    }
}

/// What a peer needs of a connection.
pub trait Connection {
    /// The path MTU, or 0 if the connection has no route yet.
    fn mtu(&self) -> u32;
    /// Tells the connection to close. The driver calls [`Peer::closed`] later.
    fn abort(&self, cause: Cause);
}

/// One of a peer's connections.
#[derive(Clone, Debug)]
pub struct PeerConn<C> {
    /// The connection.
    pub conn: C,
    /// The connection's state.
    pub state: ConnState,
}

impl<C: Connection> PeerConn<C> {
    /// Whether the connection takes messages.
    pub fn is_open(&self) -> bool {
        matches!(self.state, ConnState::Open(_))
    }

    /// Tells the connection to close.
    pub fn close(&mut self, cause: Cause) {
        self.state = ConnState::Closing;
        self.conn.abort(cause);
    }
}

/// The driver's side of a [`Peer`].
pub trait PeerOps {
    /// A connection.
    type Conn: Connection;

    /// All of the peer's connections.
    fn conns(&self) -> &[PeerConn<Self::Conn>];
    /// Starts a connection in the state [`ConnState::Connecting`], or fails with an errno.
    fn connect(&mut self, attempt: Attempt, mtu_limit: Option<u32>) -> Result<(), i32>;
    /// Since when a message has waited for a connection, if any does.
    fn oldest_waiting(&self) -> Option<Millis>;
}

/// The NI's settings, as they are now.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// The queue depth to ask for.
    pub depth: u16,
    /// The `conns_per_peer` tunable.
    pub conns: u32,
    /// The `timeout` parameter.
    pub timeout: Millis,
}

/// What follows from a connection's end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// The end is a failure.
    pub failed: bool,
    /// The messages that wait for a connection must fail.
    pub fails_waiting: bool,
}

fn has(ops: &impl PeerOps, state: ConnState) -> bool {
    ops.conns().iter().any(|conn| conn.state == state)
}

/// The greatest path MTU among the open connections.
fn greatest_mtu(conns: &[PeerConn<impl Connection>]) -> Option<u32> {
    let open = conns.iter().filter(|entry| entry.is_open());
    open.map(|entry| entry.conn.mtu()).max()
}

/// What is known of a peer beyond its connections.
#[derive(Debug, Default)]
pub struct Peer {
    path: Path,
    /// The path MTU at which the path loses packets, or has lost them in the past.
    full_mtu: Option<u32>,
    deferral: Deferral,
    /// The waiting messages depend on the peer's request, because this node has given up its own
    /// attempts.
    gave_way: bool,
    /// The connection that the next message tries first.
    turn: usize,
}

impl Peer {
    /// The connection for a message. The open ones with the greatest path MTU take turns.
    pub fn pick<'a, C: Connection>(&mut self, conns: &'a [PeerConn<C>]) -> Option<&'a C> {
        if let [only] = conns {
            return only.is_open().then_some(&only.conn);
        }
        let mtu = greatest_mtu(conns)?;
        (0..conns.len()).find_map(|_| {
            let index = Some(self.turn).filter(|&it| it < conns.len()).unwrap_or(0);
            self.turn = index.wrapping_add(1);
            let entry = conns.get(index)?;
            (entry.is_open() && entry.conn.mtu() == mtu).then_some(&entry.conn)
        })
    }

    /// The greatest path MTU to ask for or accept.
    pub fn mtu_limit(&self) -> Option<u32> {
        (self.path == Path::Drops).then_some(SAFE)
    }

    /// Forgets what probes and failures have shown about the path.
    pub fn forget_path(&mut self) {
        (self.path, self.full_mtu, self.deferral) = Default::default();
    }

    /// Starts the attempts for a message that has no connection, unless one is under way.
    pub fn connect(
        &self,
        ops: &mut impl PeerOps,
        settings: Settings,
        now: Millis,
    ) -> Result<(), i32> {
        if has(ops, ConnState::Connecting) {
            return Ok(());
        }
        let mut attempt = Attempt::new(settings.depth, now.saturating_add(settings.timeout));
        attempt.pause = self.deferral.pause(now);
        let mut start = || ops.connect(attempt, self.mtu_limit());
        start()?;
        // The message needs only one attempt, so a failure to start the others is ignored.
        let _ = (1..i64::from(settings.conns).min(MAX_CONNS_PER_PEER)).try_for_each(|_| start());
        Ok(())
    }

    /// Connects to the peer after this node has rejected the peer's own request.
    pub fn connect_back(
        &self,
        ops: &mut impl PeerOps,
        settings: Settings,
        now: Millis,
    ) -> Result<(), i32> {
        // The peer may not know of the connections that are open here, so always make at least one
        // more.
        let open = ops.conns().iter().filter(|conn| conn.is_open()).count() as u32;
        if i64::from(open) >= MAX_CONNS_PER_PEER {
            return Err(EBUSY);
        }
        let conns = settings.conns.saturating_sub(open);
        self.connect(ops, Settings { conns, ..settings }, now)
    }

    /// Ends this node's own attempts that have no route yet. The peer may already be using an
    /// attempt that has got further.
    fn give_way(&mut self, conns: &mut [PeerConn<impl Connection>]) {
        self.gave_way = true;
        for conn in conns {
            if conn.state == ConnState::Connecting && conn.conn.mtu() == 0 {
                conn.close(Cause::Requested);
            }
        }
    }

    /// Notes that a request of the peer's is being accepted.
    pub fn requested(&mut self, conns: &mut [PeerConn<impl Connection>], now: Millis) {
        if self.deferral.requested(now) {
            self.give_way(conns);
        }
    }

    /// Notes that the connection at `index` has opened, and closes the connections to other
    /// incarnations of the peer. Returns whether the new connection may carry messages.
    pub fn opened(
        &mut self,
        conns: &mut [PeerConn<impl Connection>],
        index: usize,
        incarnation: u64,
        now: Millis,
    ) -> bool {
        let wanted = conns
            .get_mut(index)
            .filter(|conn| conn.state != ConnState::Closing);
        let Some(conn) = wanted else {
            return false;
        };
        conn.state = ConnState::Open(incarnation);
        if self.deferral.opened(now) {
            self.give_way(conns);
        }
        for conn in conns {
            if conn.is_open() && conn.state != ConnState::Open(incarnation) {
                conn.close(Cause::Restarted);
            }
        }
        self.gave_way = false;
        true
    }

    /// Notes that a connection has failed as it would if large packets were lost. With `defer`,
    /// this node briefly delays its next attempt, so that the peer can connect first.
    pub fn suspect_path(&mut self, defer: bool, now: Millis) {
        if self.path == Path::Trusted {
            self.path = Path::Suspect;
        }
        if defer {
            self.deferral.defer(now);
        }
    }

    /// What the connection at `index` must do about its path MTU, if it is open. A connection with
    /// a lowered path MTU has a duty until it closes.
    pub fn duty(&self, conns: &[PeerConn<impl Connection>], index: usize) -> Option<Duty> {
        let mtu = conns.get(index).filter(|it| it.is_open())?.conn.mtu();
        if mtu > SAFE {
            return (self.path != Path::Trusted).then_some(Duty::Verify);
        }
        let full = self.full_mtu?;
        let replaced = self.path != Path::Drops && greatest_mtu(conns) > Some(SAFE);
        Some(if replaced {
            Duty::Retire
        } else {
            Duty::Recheck(full)
        })
    }

    /// Notes the `finding` of a probe by the connection at `index`. Returns whether the limit on
    /// the path MTU has changed. A new limit closes the connections that exceed it.
    pub fn probed(
        &mut self,
        conns: &mut [PeerConn<impl Connection>],
        index: usize,
        finding: Finding,
    ) -> bool {
        let before = self.mtu_limit();
        match (self.duty(conns, index), finding) {
            (Some(Duty::Verify), Finding::Lost) => {
                self.path = Path::Drops;
                self.full_mtu = conns.get(index).map(|it| it.conn.mtu());
            }
            (Some(Duty::Verify), Finding::Unknown) if before.is_some() => {}
            (Some(Duty::Verify), _) | (Some(Duty::Recheck(_)), Finding::Passed) => {
                self.path = Path::Trusted;
            }
            _ => return false,
        }
        let limit = self.mtu_limit().unwrap_or(u32::MAX);
        for entry in conns {
            if entry.is_open() && entry.conn.mtu() > limit {
                entry.close(Cause::BlackHole);
            }
        }
        self.mtu_limit() != before
    }

    /// Connects at the full path MTU after large packets have passed, unless such a connection is
    /// already open.
    pub fn restore_mtu(&self, ops: &mut impl PeerOps, settings: Settings, now: Millis) {
        // Limit the attempts, because the peer may answer each by opening another connection with
        // the lower MTU.
        let open = ops.conns().iter().filter(|conn| conn.is_open()).count() as u32;
        let has_room = open <= settings.conns.saturating_mul(2);
        if has_room && greatest_mtu(ops.conns()).is_some_and(|mtu| mtu <= SAFE) {
            // If this fails, the next recheck tries again.
            let _ = self.connect(ops, settings, now);
        }
    }

    /// Notes the `end` of a connection that `ops` no longer lists, and connects again if that may
    /// help. `attempt` is the connection's request, if it was still [`ConnState::Connecting`].
    pub fn closed(
        &mut self,
        ops: &mut impl PeerOps,
        attempt: Option<Attempt>,
        end: &ConnEnd,
        settings: Settings,
    ) -> Verdict {
        let (now, connected) = (end.time, ops.conns().iter().any(PeerConn::is_open));
        let replaced = attempt.is_some_and(|attempt| {
            let next = match &end.cause {
                Cause::Refused(refusal) => attempt.retry(refusal, connected, now),
                Cause::PortBusy => attempt.repeat(now),
                _ => None,
            };
            next.is_some_and(|next| ops.connect(next, self.mtu_limit()).is_ok())
                || (connected && end.cause.is_lost_race())
        });

        let (accepting, waiting) = (has(ops, ConnState::Accepting), ops.oldest_waiting());
        let unanswered = end.stage == Stage::Accepting && !accepting;
        if unanswered && core::mem::take(&mut self.gave_way) && waiting.is_some() {
            // If connecting fails, the waiting messages fail too.
            let _ = self.connect(ops, settings, now);
        }
        // Messages may also wait for the peer's own attempt, but a series of such attempts must not
        // hold them for ever.
        let fresh = waiting.is_some_and(|since| now.saturating_sub(since) < settings.timeout);
        let awaited = has(ops, ConnState::Connecting) || (accepting && fresh);
        // The end of this node's own attempt is never routine, because messages wait for the
        // attempt.
        let routine = end.cause.is_routine() && end.stage != Stage::Connecting;
        Verdict {
            failed: !replaced && !routine && end.cause != Cause::Requested,
            fails_waiting: !awaited,
        }
    }
}
