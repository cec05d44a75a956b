// SPDX-License-Identifier: GPL-2.0

//! Giving messages back to LNet. No lock may be held while one is finalized.

use super::{log, ni::Ni};
use crate::{
    lnet::{Msg, MsgQueue, Outgoing, Status},
    proto::{failure::Failure, link::Outcome, nid::Nid, plan::Route},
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

/// A GET can have only one reply. Sending it again would fail, and lower a sound NI's health.
pub(crate) fn settled(failure: Failure, has_reply: bool) -> Failure {
    if has_reply {
        failure.without_resend()
    } else {
        failure
    }
}

/// Why a message to or from `peer` cannot move, if its buffer is not all there. That must not count
/// against this NI, or any peer could take it out of service.
pub(crate) fn defect(local: Nid, peer: Nid, msg: &Msg) -> Option<Failure> {
    (!msg.vector().is_whole()).then(|| {
        log::beyond_buffer(local, peer);
        Failure::remote(EFAULT.to_errno())
    })
}

/// Fails a message that never became a transfer.
pub(crate) fn unsent<T>(ni: &Ni<T>, msg: Outgoing, failure: Failure) {
    let failure = settled(failure, route(&msg) == Route::Get);
    fail(ni, msg, status(Err(failure)));
}

/// The same, with any status that LNet has for a failure.
pub(crate) fn fail<T>(ni: &Ni<T>, msg: Outgoing, status: Status) {
    // The sender of a large GET waits for its reply to end too.
    let msg = match route(&msg) {
        Route::Get | Route::ShortGet => msg.expect_reply(&ni.lnet),
        Route::Immediate | Route::Put => msg.into_msg(),
    };
    msg.finalize(status);
}

/// Fails a message that no request has used.
pub(crate) fn abandon(msg: Msg, failure: Failure) {
    let failure = settled(failure, msg.has_reply());
    msg.finalize(status(Err(failure)));
}

pub(crate) fn all_unsent<T>(ni: &Ni<T>, mut queue: MsgQueue, failure: Failure) {
    while let Some(msg) = queue.pop() {
        unsent(ni, msg, failure);
    }
}
