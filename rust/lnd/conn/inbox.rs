// SPDX-License-Identifier: GPL-2.0

//! Events on their way to a connection's task.
//!
//! The connection manager's threads are shared, so its handler does no more than leave a note here.

use crate::{
    proto::{cause::Cause, handshake::Refusal, outage::Outage, phase::Event, wire::Reject},
    rdma::cm::{self, Handler, Rejection},
    support::{
        atomic::{Atomic, Relaxed},
        errno::EOVERFLOW,
        memory::gfp,
        prelude::*,
        ring::Ring,
        task::Task,
    },
};
use kernel::sync::{new_spinlock, Arc, SpinLock};

/// More than an id has in its life.
const EVENTS: usize = 8;
/// The most private data that InfiniBand allows in an answer.
const ANSWER_SIZE: usize = 196;

/// The private data of the peer's answer.
#[derive(Clone, Copy)]
pub(super) struct Answer {
    bytes: [u8; ANSWER_SIZE],
    len: usize,
}

impl Answer {
    fn new(data: &[u8]) -> Self {
        let mut bytes = [0; ANSWER_SIZE];
        bytes
            .iter_mut()
            .zip(data)
            .for_each(|(to, from)| *to = *from);
        Self {
            bytes,
            len: data.len().min(ANSWER_SIZE),
        }
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }
}

struct Mail {
    events: Ring<Event>,
    /// The first reason to close from outside the connection manager. It cannot be crowded out.
    abort: Option<Cause>,
    answer: Answer,
}

impl Mail {
    fn take_abort(&mut self) -> Option<Event> {
        self.abort.take().map(Event::Abort)
    }
}

#[pin_data]
pub(super) struct Inbox {
    #[pin]
    mail: SpinLock<Mail>,
    pub(super) task: Task,
    /// The path MTU to impose.
    wanted_mtu: Option<u32>,
    mtu: Atomic<u32>,
}

impl Inbox {
    pub(super) fn new(task: Task, wanted_mtu: Option<u32>) -> Result<Arc<Self>> {
        let mail = Mail {
            events: Ring::new(EVENTS)?,
            abort: None,
            answer: Answer::new(&[]),
        };
        let inbox = pin_init!(Self {
            mail <- new_spinlock!(mail),
            task,
            wanted_mtu,
            mtu: Atomic::new(0),
        });
        Arc::pin_init(inbox, gfp()?)
    }

    pub(super) fn abort(&self, cause: Cause) {
        self.mail.lock().abort.get_or_insert(cause);
        self.task.wake();
    }

    /// The next event. The connection manager's come first, as they explain failed requests.
    pub(super) fn take(&self) -> Option<Event> {
        let mut mail = self.mail.lock();
        mail.events.pop().or_else(|| mail.take_abort())
    }

    pub(super) fn take_abort(&self) -> Option<Event> {
        self.mail.lock().take_abort()
    }

    pub(super) fn answer(&self) -> Answer {
        self.mail.lock().answer
    }

    pub(super) fn mtu(&self) -> u32 {
        self.mtu.load(Relaxed)
    }

    pub(super) fn set_mtu(&self, mtu: u32) {
        self.mtu.store(mtu, Relaxed);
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

impl Handler for Inbox {
    fn event(&self, event: cm::Event<'_>) {
        let event = match event {
            cm::Event::AddressResolved => Event::AddressResolved,
            cm::Event::AddressError(status) => Event::AddressError(status),
            cm::Event::RouteResolved(mut route) => {
                if let Some(mtu) = self.wanted_mtu {
                    route.set_mtu(mtu);
                }
                self.set_mtu(route.mtu());
                Event::RouteResolved
            }
            cm::Event::RouteError(status) => Event::RouteError(status),
            cm::Event::Established(data) => {
                self.mail.lock().answer = Answer::new(data);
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
        if self.mail.lock().events.push(event).is_err() {
            self.abort(super::failed(
                "keep up with its connection manager",
                EOVERFLOW.into(),
            ));
        }
        self.task.wake();
    }
}
