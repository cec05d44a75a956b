// SPDX-License-Identifier: GPL-2.0

//! Events on their way to a connection's task.
//!
//! The connection manager's threads are shared, so its handler only queues the event.

use crate::{
    proto::{
        cause::Cause,
        handshake::{Answer, Refusal},
        mtu::MtuChoice,
        outage::Outage,
        phase::Event,
        wire::Reject,
    },
    rdma::cm::{self, Handler, Rejection},
    support::{
        atomic::{Atomic, Relaxed},
        errno::EOVERFLOW,
        memory::gfp,
        prelude::*,
        ring::Ring,
        task::{Task, Wake},
        thread::Interrupt,
    },
};
use kernel::sync::{new_spinlock, Arc, SpinLock};

/// More events than a CM id ever receives.
const EVENTS: usize = 8;

/// The connection manager's events that decide when the CM id may be destroyed.
#[derive(Clone, Copy, Default)]
pub(super) struct History {
    pub(super) established: bool,
    pub(super) ended: bool,
    pub(super) device_removed: bool,
}

struct Pending {
    history: History,
    events: Ring<Event>,
    /// The first reason to close that did not come from the connection manager. It is kept apart
    /// from `events`, so a full ring cannot lose it.
    abort: Option<Cause>,
    answer: Answer,
}

#[pin_data]
pub(super) struct EventQueue {
    #[pin]
    pending: SpinLock<Pending>,
    task: Task,
    /// The task that takes over once `task` is done.
    teardown: Task,
    #[pin]
    interrupt: Interrupt,
    choice: MtuChoice,
    mtu: Atomic<u32>,
}

impl EventQueue {
    pub(super) fn new(task: Task, teardown: Task, choice: MtuChoice) -> Result<Arc<Self>> {
        let pending = Pending {
            history: History::default(),
            events: Ring::new(EVENTS)?,
            abort: None,
            answer: Answer::new(&[]),
        };
        let queue = pin_init!(Self {
            pending <- new_spinlock!(pending),
            task,
            teardown,
            interrupt <- Interrupt::new(),
            choice,
            mtu: Atomic::new(0),
        });
        Arc::pin_init(queue, gfp()?)
    }

    pub(super) fn abort(&self, cause: Cause) {
        self.pending.lock().abort.get_or_insert(cause);
        self.interrupt.raise();
        self.task.wake();
    }

    /// Takes the next event. The connection manager's events come first, because they explain
    /// failed work requests.
    pub(super) fn take(&self) -> Option<Event> {
        let mut pending = self.pending.lock();
        pending
            .events
            .pop()
            .or_else(|| pending.abort.take().map(Event::Abort))
    }

    /// The interrupt that is raised when there is a reason to close.
    pub(super) fn interrupt(&self) -> &Interrupt {
        &self.interrupt
    }

    /// Whether there is a reason to close.
    pub(super) fn is_aborted(&self) -> bool {
        self.pending.lock().abort.is_some()
    }

    pub(super) fn take_cause(&self) -> Option<Cause> {
        self.pending.lock().abort.take()
    }

    pub(super) fn history(&self) -> History {
        self.pending.lock().history
    }

    fn note(&self, change: impl FnOnce(&mut History)) {
        change(&mut self.pending.lock().history);
        self.teardown.wake();
    }

    pub(super) fn answer(&self) -> Answer {
        self.pending.lock().answer
    }

    pub(super) fn mtu(&self) -> u32 {
        self.mtu.load(Relaxed)
    }

    pub(super) fn set_mtu(&self, mtu: u32) {
        self.mtu.store(mtu, Relaxed);
    }
}

impl Wake for EventQueue {
    fn wake(&self) {
        self.task.wake();
    }
}

fn refusal(rejection: Rejection<'_>) -> Refusal {
    match rejection {
        Rejection::NoListener => Refusal::NoListener,
        Rejection::Stale => Refusal::StaleQueuePair,
        Rejection::Consumer(data) => {
            Reject::decode(data).map_or(Refusal::Unclaimed, Refusal::Driver)
        }
        Rejection::Other(status) => Refusal::Other(status),
    }
}

impl Handler for EventQueue {
    fn event(&self, event: cm::Event<'_>) {
        match event {
            cm::Event::Established(_) => self.note(|history| history.established = true),
            cm::Event::Disconnected | cm::Event::Rejected(_) => {
                self.note(|history| history.ended = true)
            }
            cm::Event::DeviceRemoval => self.note(|history| history.device_removed = true),
            _ => {}
        }
        let event = match event {
            cm::Event::AddressResolved => Event::AddressResolved,
            cm::Event::AddressError(status) => Event::AddressError(status),
            cm::Event::RouteResolved(mut route) => {
                let mtu = self.choice.of(route.mtu());
                if mtu != route.mtu() {
                    route.set_mtu(mtu);
                }
                self.set_mtu(route.mtu());
                Event::RouteResolved
            }
            cm::Event::RouteError(status) => Event::RouteError(status),
            cm::Event::Established(data) => {
                self.pending.lock().answer = Answer::new(data);
                Event::Established
            }
            cm::Event::Unreachable(status) => Event::Unreachable(status),
            cm::Event::ConnectError(status) => Event::ConnectError(status),
            cm::Event::Rejected(rejection) => Event::Rejected(refusal(rejection)),
            cm::Event::Disconnected => Event::Disconnected,
            cm::Event::DeviceRemoval => return self.abort(Cause::Outage(Outage::DeviceRemoved)),
            cm::Event::Notice => Event::Notice,
            cm::Event::Other(name) => Event::Other(name),
        };
        if self.pending.lock().events.push(event).is_err() {
            self.abort(Cause::local(
                "keep up with its connection manager",
                EOVERFLOW.to_errno(),
            ));
        }
        self.task.wake();
    }
}
