// SPDX-License-Identifier: GPL-2.0

//! Working through a connection's completions, and the upcalls that they lead to.

use super::{
    payload::Finished,
    queues::Queues,
    state::{Conn, Link, Rx, RxToken, State},
};
use crate::{
    lnd::{log, pool::Pools},
    proto::{
        cause::Cause,
        fault::FailedRequest,
        link::{Delivery, Id, Violation},
        outage::Outage,
        wire::LnetHeader,
        Millis,
    },
    rdma::Completion,
    support::{clock, errno::ESHUTDOWN, fault::Point, invariant::broken, memory::gfp, prelude::*},
};
use kernel::sync::Arc;

/// What must be done without the connection's lock.
enum Step {
    Parse(LnetHeader, Delivery, KBox<RxToken>),
    /// A transfer has ended.
    Finish,
    /// Nothing is left, and the next completion will wake the task.
    Idle,
    /// The budget is used up.
    Yield,
}

#[inline(never)]
fn take_finished(conn: &Conn, link: &mut Link, queues: &mut Queues, to: &mut Option<Finished>) {
    if let Some((_, outcome, payload)) = link.next_finished() {
        match outcome {
            Ok(len) => conn.trace.transfer(len as i32, 0),
            Err(failure) => conn.trace.transfer(failure.errno, failure.health as u32),
        }
        *to = Some(queues.finish(&conn.holder, outcome, payload));
    }
}

impl State {
    /// Handles one completion, and gives the header that it brought for LNet.
    fn complete(
        &mut self,
        conn: &Conn,
        completion: Completion<Option<Id>>,
        now: Millis,
    ) -> Option<(LnetHeader, Delivery)> {
        if matches!(completion, Completion::Sent(_) | Completion::Received(_)) {
            self.last_alive = now;
        }
        let (link, mut ops) = self.open(conn)?;
        match completion {
            Completion::Sent(id) => {
                link.completed(id, now);
                return None;
            }
            Completion::Stray => {
                log::stray_completion(conn.name);
                return None;
            }
            Completion::Received(rx) => match link.receive(&mut ops, rx, now) {
                Ok(delivery) => return delivery,
                Err(violation) => ops.queues.fault.set(Cause::Violation(violation)),
            },
            Completion::Failed {
                receive,
                flushed,
                local,
                status,
            } => {
                let Queues { fault, pools, .. } = ops.queues;
                let failed = FailedRequest {
                    receive,
                    flushed,
                    local,
                    status,
                };
                fault.request_failed(failed, pools.pd.is_iwarp());
            }
        }
        link.close();
        None
    }

    /// Goes on until an upcall is due. `batches` is how many more may be polled.
    #[inline(never)]
    fn advance(&mut self, conn: &Conn, batches: &mut u32, finished: &mut Option<Finished>) -> Step {
        let now = clock::now();
        self.polling = true;
        loop {
            let Some(queues) = &mut self.queues else {
                self.polling = false;
                return Step::Idle;
            };
            if let Some(link) = self.link.as_mut().filter(|link| link.has_finished()) {
                take_finished(conn, link, queues, finished);
                return Step::Finish;
            }
            if let Some(completion) = queues.qp.next() {
                let Some((header, delivery)) = self.complete(conn, completion, now) else {
                    continue;
                };
                let token = self.tokens.pop();
                match token.filter(|_| Point::Invariant.strikes().is_none()) {
                    Some(token) => return Step::Parse(header, delivery, token),
                    // The link has charged a credit, and there is one for each.
                    None => conn.fail_broken(broken!()),
                }
                continue;
            }

            // The batch is through. If no other follows, nothing else will carry the credits.
            let spent = *batches == 0;
            *batches = batches.saturating_sub(1);
            self.polling = !spent && queues.qp.poll();
            self.post(conn, now);
            if !self.polling {
                if let Some(fault) = self.queues.as_mut().and_then(Queues::take_fault) {
                    conn.fail(fault);
                }
                return if spent { Step::Yield } else { Step::Idle };
            }
        }
    }
}

impl Conn {
    /// Handles up to `batches` of completions, and says whether there may be more.
    pub(super) fn serve(this: &Arc<Self>, pools: &Pools, mut batches: u32) -> bool {
        let mut finished = None;
        loop {
            let step = this.state.lock().advance(this, &mut batches, &mut finished);
            match step {
                Step::Parse(header, delivery, token) => Self::parse(this, &header, delivery, token),
                Step::Finish => match finished
                    .as_mut()
                    .map(|it| it.unmap(&this.ni, &this.name, pools))
                {
                    Some(Ok(Some((msg, status)))) => msg.finalize(status),
                    Some(Err(_)) => this.keep_exposed(&mut finished),
                    _ => {}
                },
                Step::Idle => return false,
                Step::Yield => return true,
            }
        }
    }

    /// Keeps a transfer whose key may still be valid, until no queue pair is left to use it.
    #[cold]
    #[inline(never)]
    fn keep_exposed(&self, finished: &mut Option<Finished>) {
        let Some(finished) = finished.take() else {
            return;
        };
        self.fail(Cause::Outage(Outage::DeviceFatal));
        // Its message could not be finalized otherwise.
        while gfp()
            .and_then(|flags| self.state.lock().exposed.reserve(1, flags))
            .is_err()
        {
            clock::sleep(100);
        }
        if self
            .state
            .lock()
            .exposed
            .push_within_capacity(finished)
            .is_err()
        {
            broken!();
        }
    }

    fn parse(this: &Arc<Self>, header: &LnetHeader, delivery: Delivery, mut token: KBox<RxToken>) {
        Point::SlowUpcall.delay();
        let rdma = delivery.transfer().is_some();
        *token = Some(Rx {
            conn: this.clone(),
            delivery,
        });
        if let Err((error, token)) = this.ni.lnet.parse(&header.0, this.peer().0, token, rdma) {
            if let Some(link) = &mut this.state.lock().link {
                link.close();
            }
            this.fail(if error == ESHUTDOWN {
                Cause::Requested
            } else {
                Cause::Violation(Violation::Header(error.to_errno()))
            });
            Self::answer(token, None);
        }
    }
}
