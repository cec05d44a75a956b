// SPDX-License-Identifier: GPL-2.0

//! Giving messages back to LNet. No lock may be held while one is finalized.

use super::{
    conn::Conn,
    gpu,
    net::Net,
    pools::{Kit, Pools},
    report,
};
use crate::{
    lnet::{Msg, Outgoing, SendQueue, Status},
    proto::{failure::Failure, link::Outcome, nid::Nid, plan::Route},
    rdma::{Fate, Returned},
    support::{
        bounce::{Bounce, Staged},
        pages::Pages,
        prelude::*,
    },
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
        Ok(len) => Status::moved(len),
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
    let msg = match route(&msg) {
        Route::Get => msg.expect_reply(&net.ni),
        Route::Immediate | Route::Put => msg.into_msg(),
    };
    msg.finalize(status);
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
}

/// Copies `len` bytes from the bounce pages to the sink.
fn commit(
    conn: &Conn,
    pools: &Pools,
    bounce: &mut Bounce,
    msg: &mut Option<Msg>,
    len: u32,
) -> Result {
    match msg {
        Some(sink) if sink.foreign().is_none() => bounce.copy_to(sink, len),
        _ => gpu::write(&conn.net, pools, msg, len, |at, to| bounce.read(at, to)),
    }
}

impl Remains {
    /// Unmaps the pages, returns what came from `pools`, and finalizes the message. It is given back
    /// while a peer can still reach those pages.
    #[must_use]
    pub(super) fn finish(self, conn: &Conn, pools: &Pools) -> Option<Self> {
        let Self {
            mut outcome,
            mut msg,
            loan,
        } = self;
        let revoked = match loan.map(Returned::revoke).transpose() {
            Ok(revoked) => revoked,
            Err(loan) => {
                let loan = Some(loan);
                return Some(Self { outcome, msg, loan });
            }
        };
        if let Some((mapping, fate)) = revoked {
            let (staged, list) = mapping.unmap();
            let (lent, mut bounce) = staged.into_parts();
            msg = Some(lent);
            if let (Some(bounce), Ok(len)) = (&mut bounce, outcome) {
                if let Err(error) = commit(conn, pools, bounce, &mut msg, len) {
                    report::unusable_buffer(conn, error);
                    outcome = Err(Failure::local(error.to_errno()));
                }
            }
            let mut kit = Kit {
                list: Some(list),
                region: None,
                bounce,
            };
            match fate {
                Fate::Invalidated(region) => kit.region = Some(region),
                Fate::Destroyed => pools.regions_lost(1),
                Fate::Unregistered | Fate::Dirty => {}
            }
            pools.put(kit);
        }
        if let Some(msg) = msg {
            let outcome = outcome.map_err(|failure| settled(failure, msg.has_reply()));
            msg.finalize(status(outcome));
        }
        None
    }
}
