// SPDX-License-Identifier: GPL-2.0

//! The steps that take a connection down.

use super::{
    channel::Turn,
    shared::Conn,
    teardown::{self, PreparedTeardown},
};
use crate::{
    lnd::{config, log, msg, pool::Pools},
    proto::{
        cause::Cause,
        code::Code,
        disconnect::{Closed, Path},
        failure::{Failure, Progress},
        handshake::Attempt,
        history::{ConnEnd, Stage},
        link::Violation,
        mtu,
        outage::Outage,
        phase::Phase,
    },
    rdma::QueueError,
    support::clock,
};
use kernel::sync::Arc;

/// Finds the underlying reason for `cause`, with which the connection leaves the phase `from`.
#[inline(never)]
fn explain(conn: &Conn, pools: &Pools, from: Phase, cause: Cause) -> Cause {
    let (pd, error) = (&pools.pd, conn.with(|channel| channel.qp()?.error()));
    // A stray WRITE looks like an ordinary disconnect on iWARP, and like an ordinary flush
    // elsewhere.
    if matches!(cause, Cause::Disconnected | Cause::Completion { .. })
        && error == Some(QueueError::AccessDenied)
    {
        return Cause::Violation(Violation::StrayWrite);
    }
    if let Cause::Completion { .. } | Cause::Event { .. } = cause {
        let path = conn.path_mtu();
        if let Some(limit) = conn.ni.mtu_limit().filter(|&limit| path > limit) {
            return Cause::Mtu { path, limit };
        }
    }
    let cause = match cause {
        Cause::Completion { .. } if pd.is_roce() && conn.has_lost_gid() => Cause::LostGid,
        _ => cause.or_unprivileged(config::uses_privileged_port()),
    };
    // An open InfiniBand connection does not depend on IPoIB.
    let immune = from == Phase::Open && !pd.is_ethernet() && pd.port().is_active();
    // A connection can fail before the device monitor has seen the reason.
    let outage = conn.ni.outage().or_else(|| match conn.ni.interface() {
        Some(interface) => (!interface.has_link()).then_some(Outage::LinkDown),
        None => Some(Outage::AddressGone),
    });
    cause.during(outage.filter(|outage| !immune || outage.ends_connections()))
}

/// Marks the path MTU as suspect if the loss of large packets could explain why an open connection
/// ended. Call this before the connection leaves its peer, because the next message then makes a
/// new connection.
#[inline(never)]
fn check_path_mtu(conn: &Conn, pools: &Pools, cause: Cause) {
    if !(pools.pd.is_roce() && conn.path_mtu() > mtu::SAFE && cause.may_be_black_hole()) {
        return;
    }
    let disconnected = cause == Cause::Disconnected;
    if !disconnected || conn.with(|channel| channel.idle_since()).is_none() {
        conn.owner.suspect_path(conn.peer(), disconnected);
    }
}

/// Tells LNet that the peer is down, if `cause` shows that and the peer has no other connection or
/// attempt.
#[inline(never)]
fn report_peer(conn: &Conn, cause: Cause) {
    if cause.condemns_peer() && !conn.owner.is_active(conn.peer()) {
        let last_alive = conn.with(|channel| channel.last_alive());
        conn.ni.lnet.peer_down(conn.peer().0, last_alive / 1000);
    }
}

/// Detaches the connection from its peer, fails the waiting messages, and has the device flush the
/// queue pair. `attempt` is the connection's request, if it was the active end.
#[inline(never)]
pub(super) fn stop(
    (conn, pools): (&Conn, &Pools),
    attempt: Option<Attempt>,
    teardown: Option<&mut PreparedTeardown>,
    from: Phase,
    cause: Cause,
) -> Closed {
    let cause = explain(conn, pools, from, cause);
    let code = Code::from(cause);
    conn.id.trace.close(code.name(), format_args!("{cause}"));
    let stage = match (from, attempt) {
        (Phase::Open, _) => Stage::Open,
        (_, Some(_)) => Stage::Connecting,
        (_, None) => Stage::Accepting,
    };
    if from == Phase::Open {
        check_path_mtu(conn, pools, cause);
        if cause.is_silent() {
            conn.ni.renew(conn.local);
        }
    }
    let time = clock::now();
    let detached = conn
        .owner
        .closed(conn, attempt, ConnEnd { cause, stage, time });
    (conn.id.stats.lock()).ended(stage, code, detached.verdict.failed, time);

    let failure = Failure::aborted(Progress::Queued, cause.blame());
    let (jobs, backlog) = conn.with(|channel| channel.close(&conn.id, failure));

    let iwarp = pools.pd.is_iwarp();
    let closed = Closed { cause, from, iwarp };
    let path = if !pools.pd.is_roce() {
        Path::Open
    } else if conn.has_lost_gid() {
        Path::NoAddress
    } else {
        teardown::path(conn.ni.interface())
    };
    let stop = |disconnect| conn.with(|channel| channel.qp().map(|qp| qp.stop(disconnect)));
    // Failing the messages below may start the next attempt, which must not overtake the
    // disconnect.
    let early = closed.disconnects_early(path, conn.id.events.history().established)
        && teardown.is_some_and(PreparedTeardown::admits_disconnect);
    if early {
        stop(true);
    }

    if detached.verdict.failed {
        log::ended(
            conn.id.name,
            conn.ni.settings.service,
            from,
            &cause,
            detached.news,
        );
    }
    // A failed incoming request says little about the node that it claimed to come from.
    if stage == Stage::Connecting {
        report_peer(conn, cause);
    }
    msg::all_unsent(&conn.ni, detached.unsent, cause.unconnected());
    for job in jobs.into_iter().flatten() {
        job.abandon(&conn.id, &conn.ni, failure);
    }
    msg::all_unsent(&conn.ni, backlog, failure);

    // The queue pair is normally stopped last, because on iWARP stopping it waits for any handshake
    // that is under way.
    if !early {
        stop(closed.disconnects_at_once(path));
    }
    closed
}

/// Ends every message that is left.
pub(super) fn abort(conn: &Arc<Conn>, pools: &Pools, closed: Closed) {
    if !conn.with(|channel| channel.abort(closed.cause.blame())) {
        log::undrained(conn.id.name);
    }
    Conn::serve(conn, pools, &mut Turn::new(0));
    // Report the peer only now, because ending these messages may have let other messages start a
    // new attempt. A router would drop those messages if the peer were marked down.
    if closed.from == Phase::Open {
        report_peer(conn, closed.cause);
    }
}
