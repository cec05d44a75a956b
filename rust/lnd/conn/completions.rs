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
    support::{
        clock,
        errno::ESHUTDOWN,
        fault::Point,
        invariant::broken,
        memory::gfp,
        prelude::*,
        task::{Next, Task},
        trace,
    },
};
use kernel::sync::Arc;

/// Batches of completions before the other connections on the CPU get a turn.
pub(super) const BUDGET: u32 = 4;
/// Enough batches for all that the deepest connection can have outstanding.
pub(super) const WHOLE_QUEUE: u32 = 256;

/// One task's turn at the completions.
pub(super) struct Turn {
    /// How many more may be polled, or runs of [`Conn::map`] made.
    batches: u32,
    /// It is a poller's, which leaves a closing connection alone.
    poller: bool,
    begun: bool,
    /// The latest completion was a receive's.
    received: bool,
}

impl Turn {
    /// For the connection's own task.
    pub(super) fn new(batches: u32) -> Self {
        Self {
            batches,
            poller: false,
            begun: false,
            received: false,
        }
    }

    pub(super) fn of_poller(batches: u32) -> Self {
        Self {
            poller: true,
            ..Self::new(batches)
        }
    }
}

/// What must be done without the connection's lock.
enum Step {
    Parse(LnetHeader, Delivery, KBox<RxToken>),
    /// A transfer has ended.
    Finish,
    /// A message waits to be mapped.
    Map,
    /// The turn is over.
    End(Next),
}

#[inline(never)]
fn take_finished(conn: &Conn, link: &mut Link, queues: &mut Queues, to: &mut Option<Finished>) {
    if trace::messages_enabled() {
        conn.trace_transfer(link);
    }
    if let Some((_, outcome, payload)) = link.next_finished() {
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
                // The peer takes the messages that arrived before that for delivered.
                if !receive {
                    link.halt();
                    return None;
                }
            }
        }
        link.close();
        None
    }

    /// Lets another task go on while this one is in an upcall: at once if a further message has
    /// arrived, and otherwise with the next completion.
    fn share(&mut self, conn: &Conn, turn: &Turn) {
        let Some(Queues { qp, .. }) = self.queues.as_mut().filter(|_| conn.tasks.len() > 1) else {
            return;
        };
        // One receive behind a send is the usual answer to it, and not worth a wake-up.
        if qp.recv_cq().pending() > usize::from(!turn.received) || qp.arm_receives() {
            Task::wake_one(&conn.tasks);
        }
    }

    /// Goes on until something must be done without the lock.
    #[inline(never)]
    fn advance(&mut self, conn: &Conn, turn: &mut Turn, finished: &mut Option<Finished>) -> Step {
        if turn.poller && self.closing.is_some() {
            return Step::End(Next::Done);
        }
        let now = clock::now();
        self.polling = true;
        loop {
            let Some(queues) = &mut self.queues else {
                self.polling = false;
                return Step::End(Next::Idle);
            };
            if !core::mem::replace(&mut turn.begun, true) {
                queues.jobs.retry();
                queues.qp.expect_more();
            }
            if let Some(link) = self.link.as_mut().filter(|link| link.has_finished()) {
                take_finished(conn, link, queues, finished);
                self.share(conn, turn);
                return Step::Finish;
            }
            if let Some(completion) = queues.qp.next() {
                turn.received = matches!(completion, Completion::Received(_));
                if let Completion::Failed { receive: false, .. } = completion {
                    turn.batches = WHOLE_QUEUE;
                }
                let Some((header, delivery)) = self.complete(conn, completion, now) else {
                    continue;
                };
                let token = self.tokens.pop();
                match token.filter(|_| Point::Invariant.strikes().is_none()) {
                    Some(token) => {
                        self.share(conn, turn);
                        return Step::Parse(header, delivery, token);
                    }
                    // The link has charged a credit, and there is one for each.
                    None => conn.fail_broken(broken!()),
                }
                continue;
            }

            // The batch is through. If no other follows, nothing else will carry the credits.
            let spent = turn.batches == 0;
            self.polling = !spent && queues.qp.poll();
            let unmapped = self.post_and_arm(conn, now, self.polling);
            turn.batches = (turn.batches).saturating_sub((self.polling || unmapped).into());
            if unmapped && !spent {
                return Step::Map;
            }
            if !self.polling {
                return Step::End(self.rest(conn, spent));
            }
        }
    }

    /// Ends a turn whose budget is `spent`, or that has left no completion.
    fn rest(&mut self, conn: &Conn, spent: bool) -> Next {
        let Some(queues) = &mut self.queues else {
            return Next::Idle;
        };
        queues.count_traffic(&conn.stats);
        if let Some(fault) = queues.take_fault() {
            conn.fail(fault);
        }
        if spent || (self.closing.is_some() && queues.qp.arm_sends()) {
            return Next::Again;
        }
        let deadlines = [
            queues.fmr.deadline(),
            self.link.as_ref().and_then(Link::deadline),
        ];
        let deadline = deadlines.into_iter().flatten().min();
        (deadline.filter(|_| self.closing.is_none())).map_or(Next::Idle, Next::Until)
    }
}

impl Conn {
    /// Handles completions, and says when to come back if none wakes the task.
    pub(super) fn serve(this: &Arc<Self>, pools: &Pools, mut turn: Turn) -> Next {
        let mut finished = None;
        loop {
            let step = this.state.lock().advance(this, &mut turn, &mut finished);
            match step {
                Step::Parse(header, delivery, token) => Self::parse(this, &header, delivery, token),
                Step::Finish => {
                    let Some(it) = &mut finished else { continue };
                    match it.unmap(&this.ni, &this.name, pools) {
                        Ok(Some((msg, status))) => {
                            this.stats.completed(it.moved, msg.since());
                            msg.finalize(status);
                        }
                        Ok(None) => {}
                        Err(_) => this.keep_exposed(&mut finished),
                    }
                }
                Step::Map => this.map(),
                Step::End(next) => return next,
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
        loop {
            let mut state = self.state.lock();
            if gfp()
                .and_then(|flags| state.exposed.reserve(1, flags))
                .is_ok()
            {
                if state.exposed.push_within_capacity(finished).is_err() {
                    broken!();
                }
                return;
            }
            drop(state);
            clock::sleep(100);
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
