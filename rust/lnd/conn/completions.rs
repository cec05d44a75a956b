// SPDX-License-Identifier: GPL-2.0

//! Working through a connection's completions, and the upcalls that they lead to.

use super::{
    super::{finish::Remains, pools::Pools, report},
    channel::Channel,
    Conn, Receipt, State,
};
use crate::{
    proto::{
        cause::Cause,
        link::{Delivery, Violation},
        outage::Outage,
        wire::LnetHeader,
        Millis,
    },
    rdma::Completion,
    support::{clock, errno::ESHUTDOWN, fault::Point, invariant::broken, memory::gfp, prelude::*},
};
use kernel::sync::Arc;

/// What must be done without the connection's lock.
#[expect(clippy::large_enum_variant, reason = "the data path does not allocate")]
enum Step {
    Parse(LnetHeader, Delivery, KBox<Option<Receipt>>),
    Finish(Remains),
    /// Nothing is left, and the next completion will wake the task.
    Idle,
    /// The budget is used up.
    Yield,
}

impl State {
    /// Handles one completion, and gives the header that it brought for LNet.
    fn complete(
        &mut self,
        conn: &Conn,
        completion: Completion<Option<crate::proto::link::Id>>,
        now: Millis,
    ) -> Option<(LnetHeader, Delivery)> {
        if matches!(completion, Completion::Sent(_) | Completion::Received(_)) {
            self.last_alive = now;
        }
        let (link, mut port) = self.open(conn)?;
        port.channel.muted &= !matches!(completion, Completion::Received(_));
        let cause = match completion {
            Completion::Sent(id) => {
                link.completed(id, now);
                return None;
            }
            Completion::Stray => {
                report::stray_completion(conn);
                return None;
            }
            Completion::Received(rx) => match link.receive(&mut port, rx, now) {
                Ok(delivery) => return delivery,
                Err(violation) => Cause::Violation(violation),
            },
            // A flush says only that something else went wrong. On iWARP it is how a disconnect
            // first shows.
            Completion::Failed { flushed: true, .. } if port.channel.fault.is_some() => {
                return None
            }
            Completion::Failed { flushed: true, .. } if port.channel.pools.domain.is_iwarp() => {
                Cause::Disconnected
            }
            Completion::Failed {
                receive,
                flushed,
                local,
                status,
            } => {
                let request = if receive { "receive" } else { "send" };
                if !flushed && core::mem::take(&mut port.channel.only_flushed) {
                    port.channel.fault = None;
                }
                port.channel.only_flushed = flushed;
                // siw says that of a send which meets a closed socket.
                let local = local && !port.channel.pools.domain.is_iwarp();
                Cause::Completion {
                    request,
                    status,
                    local,
                }
            }
        };
        link.close();
        port.channel.fault.get_or_insert(cause);
        None
    }

    /// Goes on until an upcall is due. `batches` is how many more may be polled.
    fn advance(&mut self, conn: &Conn, batches: &mut u32) -> Step {
        let now = clock::now();
        self.polling = true;
        loop {
            let Some(channel) = &mut self.channel else {
                self.polling = false;
                return Step::Idle;
            };
            if let Some((id, outcome)) = self.link.as_mut().and_then(|link| link.next_finished()) {
                return Step::Finish(channel.remains(conn, id, outcome));
            }
            if let Some(completion) = channel.qp.next() {
                let Some((header, delivery)) = self.complete(conn, completion, now) else {
                    continue;
                };
                let token = self.tokens.pop();
                match token.filter(|_| Point::Invariant.strikes().is_none()) {
                    Some(token) => return Step::Parse(header, delivery, token),
                    // The link has charged a credit, and there is one for each.
                    None => conn.abort_broken(broken!()),
                }
                continue;
            }

            // The batch is through. If no other follows, nothing else will carry the credits.
            let spent = *batches == 0;
            *batches = batches.saturating_sub(1);
            self.polling = !spent && channel.qp.poll();
            self.post(conn, now);
            if !self.polling {
                if let Some(fault) = self.channel.as_mut().and_then(Channel::take_fault) {
                    conn.abort(fault);
                }
                return if spent { Step::Yield } else { Step::Idle };
            }
        }
    }
}

impl Conn {
    /// Handles up to `batches` of completions, and says whether there may be more.
    pub(super) fn serve(this: &Arc<Self>, pools: &Pools, mut batches: u32) -> bool {
        loop {
            let step = this.state.lock().advance(this, &mut batches);
            match step {
                Step::Parse(header, delivery, token) => Self::parse(this, &header, delivery, token),
                Step::Finish(remains) => {
                    if let Some(unrevoked) = remains.finish(this, pools) {
                        this.keep_unrevoked(unrevoked);
                    }
                }
                Step::Idle => return false,
                Step::Yield => return true,
            }
        }
    }

    /// Keeps a transfer whose key may still be valid, until no queue pair is left to use it.
    #[cold]
    fn keep_unrevoked(&self, remains: Remains) {
        self.abort(Cause::Outage(Outage::DeviceFatal));
        // Its message could not be finalized otherwise.
        while gfp()
            .and_then(|flags| self.state.lock().unrevoked.reserve(1, flags))
            .is_err()
        {
            clock::sleep(100);
        }
        if self
            .state
            .lock()
            .unrevoked
            .push_within_capacity(remains)
            .is_err()
        {
            broken!();
        }
    }

    fn parse(
        this: &Arc<Self>,
        header: &LnetHeader,
        delivery: Delivery,
        mut token: KBox<Option<Receipt>>,
    ) {
        Point::SlowUpcall.delay();
        let rdma = delivery.transfer().is_some();
        *token = Some(Receipt {
            conn: this.clone(),
            delivery,
        });
        if let Err((error, token)) = this.net.ni.parse(&header.0, this.peer.0, token, rdma) {
            if let Some(link) = &mut this.state.lock().link {
                link.close();
            }
            this.abort(if error == ESHUTDOWN {
                Cause::Requested
            } else {
                Cause::Violation(Violation::Header(error.to_errno()))
            });
            Self::answer(token, None);
        }
    }
}
