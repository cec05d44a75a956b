// SPDX-License-Identifier: GPL-2.0

//! Giving messages back to LNet. No lock may be held while one is finalized.

use super::{
    net::Net,
    pools::{Kit, Pools},
    report,
};
use crate::{
    lnet::{Msg, Outgoing, Reply, SendQueue, Status},
    proto::{failure::Failure, link::Outcome, nid::Nid, plan::Route},
    rdma::{Fate, Returned},
    support::{bounce::Staged, pages::Pages, prelude::*},
};

pub(super) fn route(msg: &Outgoing) -> Route {
    Route::choose(
        msg.is_direct_get(),
        msg.msg().len(),
        msg.msg().foreign().is_none(),
    )
}

pub(super) fn status(outcome: Outcome) -> Status {
    match outcome {
        Ok(_) => Status::OK,
        Err(Failure { errno, health }) => Status::failed(Error::from_errno(errno), health as u32),
    }
}

/// A GET can have only one reply. Sending it again would fail, and lower a sound NI's health.
fn settled(failure: Failure, has_reply: bool) -> Failure {
    if has_reply {
        failure.without_resend()
    } else {
        failure
    }
}

/// `len` is that of the reply.
fn finalize(net: &Net, msg: Option<Msg>, reply: Option<Reply>, status: Status, len: u32) {
    if let Some(msg) = msg {
        msg.finalize(status);
    }
    if let Some(reply) = reply {
        reply.finalize(&net.ni, status, len);
    }
}

/// Why a message to or from `peer` cannot move, if its buffer is not all there. That must not count
/// against this NI, or any peer could take it out of service.
pub(super) fn defect(net: &Net, peer: Nid, msg: &Msg) -> Option<Failure> {
    (!msg.vector().is_whole()).then(|| {
        report::beyond_buffer(net.nid(), peer);
        Failure::remote(EFAULT.to_errno())
    })
}

/// Fails a message that never became a transfer.
pub(super) fn unsent(net: &Net, msg: Outgoing, failure: Failure) {
    let failure = settled(failure, route(&msg) == Route::Get);
    fail(net, msg, status(Err(failure)));
}

/// The same, with any status that LNet has for a failure.
pub(super) fn fail(net: &Net, msg: Outgoing, status: Status) {
    // The sender of a large GET waits for its reply to end too.
    let (msg, reply) = match route(&msg) {
        Route::Get => msg.expect_reply(&net.ni),
        Route::Immediate | Route::Put => (msg.into_msg(), None),
    };
    finalize(net, Some(msg), reply, status, 0);
}

pub(super) fn all_unsent(net: &Net, mut queue: SendQueue, failure: Failure) {
    while let Some(msg) = queue.pop() {
        unsent(net, msg, failure);
    }
}

/// What is left of a transfer that has ended.
pub(super) struct Remains {
    pub(super) outcome: Outcome,
    /// Its message, unless it had none or that is in the loan.
    pub(super) msg: Option<Msg>,
    pub(super) loan: Option<Returned<Staged<Msg>>>,
    pub(super) reply: Option<Reply>,
}

impl Remains {
    /// Unmaps the pages, returns what came from `pools`, and finalizes the messages.
    pub(super) fn finish(self, net: &Net, pools: &Pools) {
        let Self {
            mut outcome,
            mut msg,
            loan,
            reply,
        } = self;
        if let Some(loan) = loan {
            let (mut staged, list) = loan.mapping.unmap();
            if let Err(error) = staged.commit(outcome.unwrap_or(0)) {
                outcome = Err(Failure::local(error.to_errno()));
            }
            let (lent, bounce) = staged.into_parts();
            msg = Some(lent);
            let mut kit = Kit {
                list: Some(list),
                region: None,
                bounce,
            };
            match loan.region {
                Fate::Invalidated(region) => kit.region = Some(region),
                Fate::Destroyed => pools.regions_lost(1),
                Fate::Unregistered | Fate::Dirty => {}
            }
            pools.put(kit);
        }
        let outcome = outcome.map_err(|failure| settled(failure, reply.is_some()));
        finalize(net, msg, reply, status(outcome), outcome.unwrap_or(0));
    }
}
