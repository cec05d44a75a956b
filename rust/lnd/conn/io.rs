// SPDX-License-Identifier: GPL-2.0

//! What LNet's threads do on a connection: send a message, and answer a header.

use super::{
    ops::Locked,
    payload::Payload,
    state::{Conn, Link, Rx, RxToken, State},
};
use crate::{
    lnd::{gpu, log, msg},
    lnet::{Msg, MsgQueue, Outgoing},
    proto::{
        failure::{Blame, Failure, Progress},
        link::{Delivery, Offer, Outcome},
        Millis,
    },
    support::{clock, errno::ENETDOWN, invariant::broken, pages::Pages, prelude::*},
};

impl State {
    /// Calls `visit` with the position and the bytes of each part, among the first `len` bytes of a
    /// payload that came with its header.
    fn each_part(
        &self,
        delivery: &Delivery,
        len: u32,
        mut visit: impl FnMut(u32, &[u8]) -> Result,
    ) -> Result {
        let mut left = len;
        for (rx, part) in delivery.parts(len) {
            let received = match &self.queues {
                Some(queues) => queues.qp.rq().get(rx),
                None => self.received.get(rx),
            };
            let bytes = received.ok_or_else(|| broken!())?.get(part.range());
            visit(part.at, bytes.ok_or(EFAULT)?)?;
            left = left.saturating_sub(part.len);
        }
        (left == 0).then_some(()).ok_or(EFAULT)
    }
}

/// Gives `msg` to the transfer of a request, unless the link has closed.
#[inline(never)]
fn accept(
    link: &mut Link,
    ops: &mut Locked<'_>,
    delivery: Delivery,
    msg: &mut Option<Msg>,
    now: Millis,
) {
    let offer = Offer {
        len: msg.as_ref().map_or(0, Msg::len),
        copyable: msg.as_ref().and_then(Msg::foreign).is_none(),
    };
    msg.iter_mut().for_each(Msg::start);
    let mut payload = msg.take().map_or(Payload::None, Payload::Msg);
    link.accept(ops, delivery, &mut payload, offer, now);
    *msg = payload.take_msg();
}

impl Conn {
    /// Sends a message, or gives it back if the connection is closing.
    pub(crate) fn send(&self, msg: Outgoing) -> Result<(), Outgoing> {
        let now = clock::now();
        let mut state = self.state.lock();
        match &mut *state {
            State {
                queues: Some(queues),
                closing: None,
                ..
            } => {
                queues.count_held_back(&msg, &self.stats);
                queues.backlog.push(msg);
            }
            _ => return Err(msg),
        }
        if state.post(self, now) {
            drop(state);
            self.map();
        }
        Ok(())
    }

    /// Takes over the messages that waited for the connection to open. Their timeout starts again.
    pub(crate) fn adopt(&self, waiting: &mut MsgQueue) -> Result {
        let mut state = self.state.lock();
        let queues = state.queues.as_mut().ok_or_else(|| broken!())?;
        queues.opened = clock::now();
        queues.backlog.append(waiting);
        Ok(())
    }

    /// Has the device copy an IMMEDIATE's payload to a sink in GPU memory.
    #[inline(never)]
    fn copy_to_gpu(&self, delivery: &Delivery, msg: &mut Option<Msg>) -> Result {
        let len = msg.as_ref().map_or(0, Msg::len);
        let own = (self.state.lock().queues.as_ref()).map(|queues| queues.pools.clone());
        let pools = own.or_else(|| self.owner.pools()).ok_or(ENETDOWN)?;
        gpu::write(&self.ni, &pools, msg, len, |at, to| {
            self.state.lock().each_part(delivery, len, |start, bytes| {
                let from = bytes.iter().skip(at.saturating_sub(start) as usize);
                let to = to.iter_mut().skip(start.saturating_sub(at) as usize);
                to.zip(from).for_each(|(to, from)| *to = *from);
                Ok(())
            })
        })
    }

    /// Acts on LNet's answer to a header: `msg` has the buffer for its data, if LNet wants that.
    pub(crate) fn answer(mut token: KBox<RxToken>, mut msg: Option<Msg>) {
        let Some(Rx { conn, delivery }) = token.take() else {
            return;
        };
        let (outcome, unmapped) = conn.take_answer(token, delivery, &mut msg);
        if let Some(msg) = msg {
            msg.finalize(msg::status(outcome));
        }
        if unmapped {
            conn.map();
        }
    }

    /// Leaves `msg` to be finalized with the result, unless a transfer takes it. Also says whether
    /// [`Conn::map`] must follow.
    #[inline(never)]
    fn take_answer(
        &self,
        token: KBox<RxToken>,
        delivery: Delivery,
        msg: &mut Option<Msg>,
    ) -> (Outcome, bool) {
        let defect = (msg.as_ref()).and_then(|msg| msg::defect(self.name.local, self.peer(), msg));
        let immediate = delivery.transfer().is_none();
        let for_gpu =
            immediate && defect.is_none() && msg.as_ref().and_then(Msg::foreign).is_some();
        let copied = for_gpu.then(|| self.copy_to_gpu(&delivery, msg));

        let now = clock::now();
        let mut state = self.state.lock();
        // It came from there, so there is room.
        if state.tokens.push_within_capacity(token).is_err() {
            self.fail_broken(broken!());
        }
        let outcome = match (&mut *msg, defect) {
            (_, Some(failure)) => Err(failure),
            (Some(msg), _) if immediate => copied
                .unwrap_or_else(|| {
                    state.each_part(&delivery, msg.len(), |at, bytes| msg.write(at, bytes))
                })
                .map(|()| 0)
                .map_err(|error| {
                    log::unusable_buffer(self.name, error);
                    Failure::local(error.to_errno())
                }),
            // This stands only if the link does not take the message.
            _ => Err(Failure::aborted(Progress::Offered, Blame::Remote)),
        };
        if let Some((link, mut ops)) = state.open(self) {
            if msg.is_some() && !immediate && defect.is_none() {
                accept(link, &mut ops, delivery, msg, now);
            } else {
                link.consume(&mut ops, delivery, now);
            }
        }
        (outcome, !state.polling && state.post(self, now))
    }
}
