// SPDX-License-Identifier: GPL-2.0

//! What a link does with the peer's messages.

use super::{
    super::{
        failure::Failure,
        wire::{
            self, Announced, Body, CompletionMsg, Cookie, Descriptor, Header, Message, Part,
            MAX_CHAINED,
        },
        Millis,
    },
    table::{Request, Role, Stage, Urgency},
    Delivery, Id, Link, LinkOps, Rx, Transfer, Violation,
};
use core::ops::DerefMut;

/// What LNet should see of a message.
type Received = Result<Option<Delivery>, Violation>;

fn too_long(message: &'static str, stated: u32, buffer: u32) -> Violation {
    Violation::Length {
        message,
        stated,
        buffer,
    }
}

impl<B: Default + 'static, S: DerefMut<Target = [Transfer<B>]>> Link<S> {
    /// Handles the message that arrived in `rx`. Returns the delivery for LNet, if there is one.
    pub fn receive(&mut self, ops: &mut impl LinkOps<Buffer = B>, rx: Rx, now: Millis) -> Received {
        if self.closed {
            return Ok(None);
        }
        self.muted = false;
        let bytes = ops.received(rx);
        let long = bytes.len() > wire::MESSAGE_SIZE;
        let Message { envelope, body } =
            wire::decode_as::<Announced>(bytes).map_err(Violation::Malformed)?;
        ops.arrived(rx, body.carried());
        if (envelope.from, envelope.to) != (self.peer, self.local) {
            return Err(Violation::Misaddressed);
        }
        if !self.extensions.long_messages && (long || body.is_extension()) {
            return Err(Violation::Extension(body.name()));
        }
        let is_done = matches!(body, Body::PutDone(_) | Body::GetDone(_));
        if ops.has_invalidated(rx) && !(is_done && self.extensions.remote_invalidation) {
            return Err(Violation::Invalidation(body.name()));
        }
        self.credits
            .refund(envelope.credits)
            .ok_or(Violation::SurplusCredits(envelope.credits))?;
        if self.partial.is_some() {
            return self.continued(rx, body);
        }
        match body {
            Body::Noop => {}
            Body::PutDone(_) => self.moderation.continued(now),
            _ => self.moderation.received(now),
        }

        let name = || body.name();
        match body {
            Body::ConnReq(_) | Body::ConnAck(_) => return Err(Violation::Handshake),
            Body::Immediate(_) => return self.deliver(rx, None),
            Body::ImmediateFirst(header) => return self.begun(header.payload_len(), rx),
            Body::ImmediateNext { .. } => return Err(Violation::Sequence(name())),
            Body::PutReq(_, cookie) => return self.deliver(rx, Some((cookie, Request::Put))),
            Body::GetReq(_, cookie, sink) => {
                return self.deliver(rx, Some((cookie, Request::Get(sink))))
            }
            Body::ShortGet(_, _, len) if len > wire::MAX_GET_DATA => {
                return Err(too_long(name(), len, wire::MAX_GET_DATA))
            }
            Body::ShortGet(_, cookie, len) => {
                return self.deliver(rx, Some((cookie, Request::ShortGet(len))))
            }
            Body::PutAck {
                source,
                sink,
                target,
            } => {
                // The buffer stays until the WRITEs that it describes are posted.
                self.put_accepted(rx, source, sink, target, now)?;
                return Ok(None);
            }
            Body::Noop => {}
            Body::PutNak(completion) => self.ended(ops, rx, name(), completion, |_, stage| {
                matches!(stage, Stage::Offered)
            })?,
            Body::GetDone(completion) => {
                self.ended(ops, rx, name(), completion, |role, stage| {
                    role == Role::GetSink && matches!(stage, Stage::Asked | Stage::Exposed)
                })?
            }
            Body::PutDone(completion) => {
                self.ended(ops, rx, name(), completion, |role, stage| {
                    role == Role::PutSink && matches!(stage, Stage::Exposed)
                })?
            }
            Body::GetData(cookie, len) => {
                let (id, transfer) = self.asked(cookie, name())?;
                let part = body.part().filter(|_| len <= transfer.len);
                let part = part.ok_or(too_long(name(), len, transfer.len))?;
                let filled = ops.fill(id, &mut transfer.buffer, rx, part);
                self.receive_freed(id);
                self.conclude(id, filled.map(|()| len), Urgency::Prompt);
            }
            // This receive is posted again for the GET_DONE.
            Body::SinkReq { sink, source } => {
                let (id, transfer) = self.asked(sink, name())?;
                (transfer.stage, transfer.cookie, transfer.since) = (Stage::Expose, source, now);
                self.table.push(&mut self.sinks, id);
                self.short_gets = false;
            }
        }
        ops.repost(rx);
        Ok(None)
    }

    /// Notes that the receive that a transfer had reserved for the peer's last message is free
    /// again.
    pub(super) fn receive_freed(&mut self, id: Id) {
        match self.table.get(id).map(|transfer| transfer.role) {
            Some(Role::PutSource | Role::GetSink) => self.credits.answer_consumed(),
            _ => self.credits.owe(),
        }
    }

    fn charge(&mut self) -> Result<(), Violation> {
        self.credits.charge().ok_or(Violation::Overdraft)?;
        self.held = self.held.saturating_add(1);
        Ok(())
    }

    #[inline(always)]
    fn deliver(&mut self, rx: Rx, request: Option<(Cookie, Request)>) -> Received {
        self.charge()?;
        let Some((cookie, request)) = request else {
            return Ok(Some(Delivery::new(rx, None)));
        };
        let role = match request {
            Request::Put => Role::PutSink,
            Request::Get(_) | Request::ShortGet(_) => Role::GetSource,
        };
        // There is a free table entry for every credit that the peer has.
        holds!(self, self.peer_room > 0 && self.table.next_free().is_some());
        self.peer_room = self.peer_room.checked_sub(1).ok_or(Violation::Overdraft)?;
        let (id, transfer) = self.table.claim(role, 0).ok_or(Violation::Overdraft)?;
        (transfer.stage, transfer.cookie) = (Stage::Held(request), cookie);
        Ok(Some(Delivery::new(rx, Some(id))))
    }

    fn begun(&mut self, total: u32, rx: Rx) -> Received {
        if total > MAX_CHAINED || Part::all(total).nth(1).is_none() {
            return Err(too_long("IMMEDIATE_FIRST", total, MAX_CHAINED));
        }
        self.partial = self.deliver(rx, None)?.map(|delivery| (total, delivery));
        Ok(None)
    }

    #[inline(never)]
    fn continued(&mut self, rx: Rx, body: Body<Descriptor, Announced>) -> Received {
        let misplaced = Violation::Sequence(body.name());
        let (total, mut delivery) = self.partial.take().ok_or(misplaced)?;
        let mut due = Part::all(total).skip(delivery.buffers().len());
        if !matches!(body, Body::ImmediateNext { .. }) || body.part() != due.next() {
            return Err(misplaced);
        }
        self.charge()?;
        delivery.add(rx).ok_or(misplaced)?;
        if due.next().is_none() {
            return Ok(Some(delivery));
        }
        self.partial = Some((total, delivery));
        Ok(None)
    }

    /// Finds the SHORT_GET transfer that `message` answers.
    fn asked(
        &mut self,
        cookie: Cookie,
        message: &'static str,
    ) -> Result<(Id, &mut Transfer<B>), Violation> {
        (self
            .table
            .find(cookie, |_, stage| matches!(stage, Stage::Asked)))
        .ok_or(Violation::UnknownCookie(message))
    }

    fn put_accepted(
        &mut self,
        rx: Rx,
        source: Cookie,
        sink: Cookie,
        target: Descriptor,
        now: Millis,
    ) -> Result<(), Violation> {
        let found = (self.table).find(source, |_, stage| matches!(stage, Stage::Offered));
        let (id, transfer) = found.ok_or(Violation::UnknownCookie("PUT_ACK"))?;
        let total = target.total();
        match transfer.role {
            Role::PutSource if total <= transfer.len => transfer.len = total,
            Role::GetSource if total >= transfer.len => {}
            _ => return Err(too_long("PUT_ACK", total, transfer.len)),
        }
        transfer.cookie = sink;
        transfer.since = now;
        transfer.stage = Stage::Write(rx, target);
        self.table.push(&mut self.sources, id);
        Ok(())
    }

    fn ended(
        &mut self,
        ops: &mut impl LinkOps<Buffer = B>,
        rx: Rx,
        message: &'static str,
        completion: CompletionMsg,
        waits: impl FnOnce(Role, Stage) -> bool,
    ) -> Result<(), Violation> {
        let found = self.table.find(completion.cookie, waits);
        let (id, transfer) = found.ok_or(Violation::UnknownCookie(message))?;
        // Without a registered sink, the peer cannot have written anything.
        let buffer = if transfer.registered { transfer.len } else { 0 };
        let outcome = match (u32::try_from(completion.status), transfer.role) {
            (Err(_), _) => Err(Failure::remote(completion.status)),
            // The peer wants none of the payload, which is a success for the sender.
            (Ok(_), Role::PutSource | Role::GetSource) => Ok(0),
            (Ok(stated), Role::GetSink) if stated <= buffer => Ok(stated),
            (Ok(stated), _) if stated == buffer => Ok(stated),
            (Ok(stated), _) => return Err(too_long(message, stated, buffer)),
        };
        if ops.has_invalidated(rx) {
            if !(transfer.registered && ops.was_invalidated(id, &mut transfer.buffer, rx)) {
                return Err(Violation::Invalidation(message));
            }
            transfer.registered = false;
        }
        self.receive_freed(id);
        self.conclude(id, outcome, Urgency::Prompt);
        Ok(())
    }
}
