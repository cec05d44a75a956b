// SPDX-License-Identifier: GPL-2.0

//! The steps that take a connection down.

use super::{
    completions::Turn,
    queues::Queues,
    setup::{Control, Role},
    state::Conn,
    teardown::{self, Zombie},
};
use crate::{
    lnd::{log, msg},
    proto::{
        cause::Cause,
        code::Code,
        disconnect::{Closed, Path},
        failure::{Failure, Progress},
        history::{ConnEnd, Stage},
        link::Violation,
        mtu,
        outage::Outage,
        phase::Phase,
        Millis,
    },
    rdma::QueueError,
    support::{
        clock,
        invariant::{self, broken},
        task::Task,
    },
};

impl Control {
    /// What lies behind the `cause` with which it leaves the phase `from`.
    #[inline(never)]
    fn explain(&self, from: Phase, cause: Cause) -> Cause {
        let (conn, pd) = (&self.conn, &self.pools.pd);
        let denied = |queues: &Queues| queues.qp.error() == Some(QueueError::AccessDenied);
        // On iWARP that looks like any disconnect, and elsewhere like any flush.
        if matches!(cause, Cause::Disconnected | Cause::Completion { .. })
            && conn.state.lock().queues.as_ref().is_some_and(denied)
        {
            return Cause::Violation(Violation::StrayWrite);
        }
        if let Cause::Completion { .. } | Cause::Event { .. } = cause {
            let path = conn.path_mtu();
            if let Some(limit) = conn.ni.mtu_limit().filter(|&limit| path > limit) {
                return Cause::Mtu { path, limit };
            }
        }
        // An open connection needs nothing of IPoIB.
        let immune = from == Phase::Open && !pd.is_ethernet() && pd.port().is_active();
        // A connection can fail before the device monitor has seen the reason.
        let outage = conn.ni.outage().or_else(|| match conn.ni.interface() {
            Some(interface) => (!interface.has_link()).then_some(Outage::LinkDown),
            None => Some(Outage::AddressGone),
        });
        cause.during(outage.filter(|outage| !immune || outage.ends_connections()))
    }

    /// Draws conclusions about the path MTU from an open connection's end. This must come before it
    /// leaves its peer, as the next message then makes a new connection.
    #[inline(never)]
    fn check_path_mtu(&self, cause: Cause, opened: Millis) {
        let conn = &self.conn;
        if !(self.pools.pd.is_roce() && conn.path_mtu() > mtu::SAFE && cause.may_be_black_hole()) {
            return;
        }
        let state = conn.state.lock();
        let Some((queues, link)) = state.queues.as_ref().zip(state.link.as_ref()) else {
            return;
        };
        let (mut payloads, busy) = (queues.payloads, link.longest_wait(None).is_some());
        for (payload, moved) in link.buffers() {
            if let Some((len, inbound)) = payload.extent() {
                payloads.ended(len, inbound, moved);
            }
        }
        drop(state);
        if cause == Cause::Disconnected && busy {
            conn.owner.defer_to(conn.peer());
        }
        if conn.owner.note_payloads(conn, &payloads, opened) {
            log::black_hole(conn.name, conn.path_mtu());
        }
    }

    /// Leaves the peer, fails the messages that wait, and has the device flush.
    #[inline(never)]
    pub(super) fn stop(&self, from: Phase, cause: Cause, since: Millis) -> Closed {
        let (conn, cause) = (&self.conn, self.explain(from, cause));
        let code = Code::from(cause);
        conn.trace.close(code.name(), format_args!("{cause}"));
        let attempt = match self.role {
            Role::Active(attempt) => Some(attempt),
            Role::Passive(_) => None,
        };
        let stage = match (from, attempt) {
            (Phase::Open, _) => Stage::Open,
            (_, Some(_)) => Stage::Connecting,
            (_, None) => Stage::Accepting,
        };
        if from == Phase::Open {
            self.check_path_mtu(cause, since);
        }
        let time = clock::now();
        let detached = conn
            .owner
            .closed(conn, attempt, ConnEnd { cause, stage, time });
        conn.stats.ended(stage, code, detached.verdict.failed);

        let failure = Failure::aborted(Progress::Queued, cause.blame());
        let mut state = conn.state.lock();
        state.closing = Some(failure);
        if let Some(link) = &mut state.link {
            link.close();
        }
        let last_alive = state.last_alive;
        let backlog = (state.queues.as_mut()).map(|queues| {
            queues.end_waits(&conn.stats);
            core::mem::take(&mut queues.backlog)
        });
        drop(state);
        conn.tasks.iter().skip(1).for_each(Task::wake);

        if detached.verdict.failed {
            log::ended(
                conn.name,
                conn.ni.settings.service,
                from,
                &cause,
                detached.news,
            );
        }
        // A request that came to nothing says little about the node that it named.
        if stage != Stage::Accepting && detached.verdict.was_last && cause.condemns_peer() {
            conn.ni.lnet.peer_down(conn.peer().0, last_alive / 1000);
        }
        msg::all_unsent(&conn.ni, detached.unsent, cause.unconnected());
        conn.abandon_jobs(&self.pools, failure);
        msg::all_unsent(&conn.ni, backlog.unwrap_or_default(), failure);

        let iwarp = self.pools.pd.is_iwarp();
        let closed = Closed { cause, from, iwarp };
        let path = if self.pools.pd.is_roce() {
            teardown::path(conn.ni.interface())
        } else {
            Path::Open
        };
        // This comes last because on iWARP it waits for a handshake that is under way.
        if let Some(queues) = &mut conn.state.lock().queues {
            queues.qp.stop(closed.disconnects_at_once(path));
        }
        closed
    }

    /// Ends every message that is left, and hands the rest to the teardown.
    pub(super) fn hand_over(&mut self, closed: Closed) {
        let conn = &self.conn;
        let mut state = conn.state.lock();
        if (state.queues.as_mut()).is_some_and(|queues| !queues.qp.quiesce()) {
            log::undrained(conn.name);
        }
        if let Some(link) = &mut state.link {
            link.abort(closed.cause.blame());
        }
        drop(state);
        Conn::serve(conn, &self.pools, Turn::new(0));
        self.start_teardown(closed);
    }

    #[inline(never)]
    fn start_teardown(&mut self, closed: Closed) {
        let (conn, pools) = (&self.conn, &self.pools);
        let Some(teardown) = self.teardown.take() else {
            return conn.fail_broken(broken!());
        };
        let mut state = conn.state.lock();
        if let Some((module, line)) = state.link.take().and_then(|mut link| link.take_broken()) {
            invariant::report(module, line);
        }
        let queue_pair = state.queues.take().map(|Queues { qp, fmr, .. }| {
            let cache = fmr.into_cache(&qp, pools);
            let (received, rest) = qp.dismantle();
            state.received = received;
            (rest, cache)
        });
        let exposed = core::mem::take(&mut state.exposed);
        drop(state);

        teardown.start(Zombie {
            closed,
            queue_pair,
            id: self.id.take(),
            exposed,
            pools: pools.clone(),
            conn: conn.clone(),
        });
    }
}
