// SPDX-License-Identifier: GPL-2.0

//! A connection.
//!
//! Each has a task of its own, which takes it through its phases, polls its completions and makes
//! all of its upcalls; a slow one holds up no other connection. LNet's threads post directly, under
//! the connection's lock.

mod channel;
mod completions;
mod flush;
mod inbox;
mod life;
mod port;
mod setup;
mod status;
mod teardown;

pub(super) use life::{Role, Unborn};

use super::{
    admission::Seat,
    finish::{self, Remains},
    gpu,
    net::Net,
    partition::Partition,
    pools::Waiter,
    report,
};
use crate::{
    lnet::{Msg, Outgoing, SendQueue},
    proto::{
        cause::Cause,
        failure::{Blame, Failure, Progress},
        link::{self, Delivery, Transfer},
        nid::Nid,
        wire, Millis,
    },
    rdma::{DeviceName, Messages},
    support::{
        atomic::{Atomic, Relaxed},
        clock,
        errno::{ENETDOWN, ENOTRECOVERABLE},
        invariant::{self, broken},
        memory::gfp,
        pages::Pages,
        prelude::*,
        task::Starter,
        trace,
    },
};
use channel::Channel;
use inbox::{Inbox, MtuChoice};
use kernel::sync::{new_mutex, Arc, Mutex};
use port::Attached;

type Link = link::Link<KVec<Transfer>>;

fn failed(step: &'static str, error: Error) -> Cause {
    if error == ENOTRECOVERABLE {
        return Cause::Broken;
    }
    let errno = error.to_errno();
    Cause::Local { step, errno }
}

/// What LNet holds for a message that it has parsed and not yet answered.
pub(crate) struct Receipt {
    conn: Arc<Conn>,
    delivery: Delivery,
}

#[derive(Default)]
struct State {
    /// From the handshake until the connection is released.
    channel: Option<Channel>,
    /// From when it opens until it is released.
    link: Option<Link>,
    /// After that, the messages that LNet still holds.
    received: Messages,
    /// Transfers that have ended, and whose keys the device would not revoke.
    unrevoked: KVec<Remains>,
    /// An empty receipt for each credit that the peer has.
    tokens: KVec<KBox<Option<Receipt>>>,
    /// It has left its peer, and takes no more messages.
    closing: bool,
    /// The task is between two completions, and will post when it is through.
    polling: bool,
    /// When a request last succeeded.
    last_alive: Millis,
    /// Present if the peer asked for the connection.
    seat: Option<Seat>,
}

impl State {
    fn open<'a>(&'a mut self, conn: &'a Conn) -> Option<(&'a mut Link, Attached<'a>)> {
        let channel = self.channel.as_mut()?;
        Some((self.link.as_mut()?, Attached { channel, conn }))
    }

    /// Posts what can be posted.
    fn post(&mut self, conn: &Conn, now: Millis) {
        let (closing, polling) = (self.closing, self.polling);
        let Some((link, mut port)) = self.open(conn).filter(|_| !closing) else {
            return;
        };
        port.channel.tend_regions(now);
        if !port.channel.muted {
            link.pump(&mut port, now);
            if !polling {
                link.pump_noop(&mut port, now);
            }
        }
        let flushed = port.channel.qp.flush();
        port.channel.check(flushed);
        if let Some((module, line)) = link.take_broken() {
            port.channel.check(Err(invariant::report(module, line)));
        }
        if !polling && (port.channel.fault.is_some() || link.has_finished()) {
            conn.inbox.task.wake();
        }
    }

    /// The first `len` bytes of an IMMEDIATE's payload.
    fn payload(&self, delivery: &Delivery, len: u32) -> Result<&[u8]> {
        let received = match &self.channel {
            Some(channel) => channel.qp.received(delivery.rx()),
            None => self.received.get(delivery.rx()),
        };
        wire::payload(received.ok_or_else(|| broken!())?, len).ok_or(EFAULT)
    }
}

/// LNet can hold this for any time, so only its channel and its task hold the device.
#[pin_data]
pub(super) struct Conn {
    #[pin]
    state: Mutex<State>,
    pub(super) peer: Nid,
    pub(super) device: DeviceName,
    /// The CPU whose completion vector it has.
    cpu: Option<u32>,
    trace: trace::Conn,
    inbox: Arc<Inbox>,
    /// Its places among those who wait for the pools, and those who hold dirty regions.
    waiter: Arc<Waiter>,
    holder: Arc<Waiter>,
    partition: Arc<Partition>,
    // Dropped last, because that may let the NI's shutdown return.
    pub(super) net: Arc<Net>,
}

impl Conn {
    /// Also gives the starters of its task and of its teardown.
    fn new(
        net: &Arc<Net>,
        partition: &Arc<Partition>,
        peer: Nid,
        device: DeviceName,
        mtu: MtuChoice,
    ) -> Result<(Arc<Self>, Starter, Starter)> {
        static NUMBERS: Atomic<u32> = Atomic::new(1);

        let cpu = partition.next_cpu();
        let (task, starter) = partition.spawner.task()?;
        let (teardown, last_starter) = partition.janitor.spawner.task()?;
        let inbox = Inbox::new(task, teardown, mtu)?;
        let trace = trace::Conn {
            local: net.nid().0,
            peer: peer.0,
            number: NUMBERS.fetch_add(1, Relaxed),
        };
        let waiter = Waiter::new(inbox.task.clone())?;
        let holder = Waiter::new(inbox.task.clone())?;
        let conn = pin_init!(Self {
            state <- new_mutex!(State::default()),
            peer,
            device,
            cpu,
            trace,
            inbox,
            waiter,
            holder,
            partition: partition.clone(),
            net: net.clone(),
        });
        Ok((Arc::pin_init(conn, gfp()?)?, starter, last_starter))
    }

    /// The path MTU, or 0 if there is none.
    pub(super) fn mtu(&self) -> u32 {
        self.inbox.mtu()
    }

    /// Has the connection's task close it.
    pub(super) fn abort(&self, cause: Cause) {
        self.inbox.abort(cause);
    }

    /// The same, with the error of a broken invariant.
    fn abort_broken(&self, _reported: Error) {
        self.abort(Cause::Broken);
    }

    /// Sends a message, or gives it back if the connection is closing.
    pub(super) fn send(&self, msg: Outgoing) -> Result<(), Outgoing> {
        let now = clock::now();
        let mut state = self.state.lock();
        match &mut *state {
            State {
                channel: Some(channel),
                closing: false,
                ..
            } => channel.backlog.push(msg, now),
            _ => return Err(msg),
        }
        state.post(self, now);
        Ok(())
    }

    /// Takes over the messages that waited for the connection to open. Their time starts again.
    pub(super) fn adopt(&self, waiting: &mut SendQueue) -> Result {
        let mut state = self.state.lock();
        let channel = state.channel.as_mut().ok_or_else(|| broken!())?;
        channel.backlog.append(waiting, clock::now());
        Ok(())
    }

    /// Has the device copy an IMMEDIATE's payload to a sink in GPU memory.
    fn copy_to_gpu(&self, delivery: &Delivery, msg: &mut Option<Msg>) -> Result {
        let len = msg.as_ref().map_or(0, Msg::len);
        let own = (self.state.lock().channel.as_ref()).map(|channel| channel.pools.clone());
        let pools = own.or_else(|| self.partition.pools()).ok_or(ENETDOWN)?;
        gpu::write(&self.net, &pools, msg, len, |at, to| {
            let state = self.state.lock();
            let rest = state.payload(delivery, len)?.get(at as usize..);
            let from = rest.and_then(|rest| rest.get(..to.len())).ok_or(EFAULT)?;
            to.iter_mut().zip(from).for_each(|(to, from)| *to = *from);
            Ok(())
        })
    }

    /// Acts on LNet's answer to a header: `msg` has the buffer for its data, if LNet wants that.
    pub(super) fn answer(mut token: KBox<Option<Receipt>>, mut msg: Option<Msg>) {
        let Some(Receipt { conn, delivery }) = token.take() else {
            return;
        };
        let defect = (msg.as_ref()).and_then(|msg| finish::defect(&conn.net, conn.peer, msg));
        let immediate = delivery.transfer().is_none();
        let for_gpu =
            immediate && defect.is_none() && msg.as_ref().and_then(Msg::foreign).is_some();
        let copied = for_gpu.then(|| conn.copy_to_gpu(&delivery, &mut msg));

        let now = clock::now();
        let mut state = conn.state.lock();
        // It came from there, so there is room.
        if state.tokens.push_within_capacity(token).is_err() {
            conn.abort_broken(broken!());
        }
        let outcome = match (&mut msg, defect) {
            (_, Some(failure)) => Err(failure),
            (Some(msg), _) if immediate => copied
                .unwrap_or_else(|| msg.write(0, state.payload(&delivery, msg.len())?))
                .map(|()| 0)
                .map_err(|error| {
                    report::unusable_buffer(&conn, error);
                    Failure::local(error.to_errno())
                }),
            // This stands only if the link does not take the message.
            _ => Err(Failure::aborted(Progress::Offered, Blame::Remote)),
        };
        if let Some((link, mut port)) = state.open(&conn) {
            match msg
                .as_ref()
                .filter(|_| !immediate && defect.is_none())
                .map(Msg::len)
            {
                Some(len) => {
                    let id = link.accept(&mut port, delivery, len, now);
                    if let Some((id, msg)) = id.and_then(|id| Some((id, msg.take()?))) {
                        port.channel.keep(id, msg);
                    }
                }
                None => link.consume(&mut port, delivery, now),
            }
        }
        if !state.polling {
            state.post(&conn, now);
        }
        drop(state);

        if let Some(msg) = msg {
            msg.finalize(finish::status(outcome));
        }
    }
}
