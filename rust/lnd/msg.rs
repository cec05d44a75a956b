// SPDX-License-Identifier: GPL-2.0

//! Giving messages back to LNet. No lock may be held while one is finalized.

use super::{log, ni::Ni};
use crate::{
    lnet::{Msg, MsgQueue, Outgoing, Status},
    proto::{failure::Failure, link::Outcome, nid::Nid, plan::Route, wire::MAX_CHAINED},
    support::{pages::Pages, prelude::*},
};

pub(crate) fn route(msg: &Outgoing) -> Route {
    Route::choose(
        msg.is_direct_get(),
        msg.msg().len(),
        msg.msg().foreign().is_none(),
    )
}

pub(crate) fn status(outcome: Outcome) -> Status {
    match outcome {
        Ok(len) => Status::moved(len),
        Err(Failure { errno, health }) => Status::failed(Error::from_errno(errno), health as u32),
    }
}

/// Adjusts the `failure` of `msg` to what LNet should be told.
#[cold]
pub(crate) fn settled<T>(ni: &Ni<T>, msg: &Msg, mut failure: Failure, has_reply: bool) -> Failure {
    // Blame the peer's NI, so that LNet tries another of the peer's NIs. Blaming this NI has not
    // made LNet avoid it, or will not because of a UDSP rule.
    let failover = msg.failover();
    if failover.other_peer_ni && (failover.resent || failover.preferred || ni.has_outage()) {
        failure = failure.on_peer();
    }
    // A GET can have only one reply. Sending the GET again would fail, and would lower the health
    // of a working NI.
    if has_reply {
        failure.without_resend()
    } else {
        failure
    }
}

/// Whether a UDSP rule has led `msg` to this NI, so that failing it during an outage lets LNet try
/// another net at once. If LNet resends the message here, it waits for the outage to end like any
/// other message.
#[cold]
pub(crate) fn is_misled(msg: &Outgoing) -> bool {
    let failover = msg.msg().failover();
    failover.preferred && !failover.resent && route(msg) != Route::Get
}

/// Logs and returns the failure of a message to or from `peer` that extends beyond its buffer. The
/// failure must not count against this NI, or any peer could take the NI out of service.
pub(crate) fn beyond_buffer(local: Nid, peer: Nid) -> Failure {
    log::beyond_buffer(local, peer);
    Failure::remote(EFAULT.to_errno())
}

/// Returns the failure of `beyond_buffer` if `msg` extends beyond its buffer. Only messages that
/// are short enough to be copied are checked here. A longer message is checked as it is mapped.
pub(crate) fn defect(local: Nid, peer: Nid, msg: &Msg) -> Option<Failure> {
    (msg.len() <= MAX_CHAINED && !msg.vector().is_whole()).then(|| beyond_buffer(local, peer))
}

/// Fails a message that never became a transfer.
pub(crate) fn unsent<T>(ni: &Ni<T>, msg: Outgoing, failure: Failure) {
    let failure = settled(ni, msg.msg(), failure, route(&msg) == Route::Get);
    fail(ni, msg, status(Err(failure)));
}

/// Fails a message that never became a transfer, with exactly this `status`.
pub(crate) fn fail<T>(ni: &Ni<T>, msg: Outgoing, status: Status) {
    // The sender of a large GET also waits for the GET's reply to be finalized.
    let msg = match route(&msg) {
        Route::Get | Route::ShortGet => msg.expect_reply(&ni.lnet.replier()),
        Route::Immediate | Route::Put => msg.into_msg(),
    };
    msg.finalize(status);
}

pub(crate) fn all_unsent<T>(ni: &Ni<T>, mut queue: MsgQueue, failure: Failure) {
    while let Some(msg) = queue.pop() {
        unsent(ni, msg, failure);
    }
}
