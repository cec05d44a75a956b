// SPDX-License-Identifier: GPL-2.0

//! What a link posts, and in which order.

use super::{
    super::{
        failure::{errno, Failure},
        plan::{Cursor, Route},
        wire::{
            Body, CompletionMsg, Cookie, Envelope, Header, Part, RemoteBuffer, LONG_MESSAGE_SIZE,
            MAX_CHAINED, MAX_GET_DATA, PAYLOAD_OFFSET,
        },
        Millis,
    },
    table::{Role, Stage, Urgency},
    FirstMsg, Id, Link, LinkOps, Outcome, Transfer, Waiting,
};
use core::{ops::DerefMut, task::Poll};

/// The peer has two receives for NOOPs.
pub(super) const MAX_NOOPS: u8 = 2;

fn ready<T>(poll: Poll<T>) -> Option<T> {
    match poll {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

impl<B: Default + 'static, S: DerefMut<Target = [Transfer<B>]>> Link<S> {
    /// Posts all that credits, regions and slots allow, other than NOOPs.
    ///
    /// Answers and invalidations go first and have reserved slots, so bulk data never keeps the
    /// peer waiting. New messages go before WRITEs. They cannot starve the WRITEs, because credits
    /// limit how many slots they take.
    pub fn post(&mut self, ops: &mut impl LinkOps<Buffer = B>, now: Millis) {
        self.moderation.expire(now, self.holds_completion());
        if self.halted || self.muted {
            return;
        }
        // Start again from the top after each step, because a step can queue urgent work, and a
        // short transfer must not wait for the next call.
        while (self.urgent.len > 0 && self.post_urgent(ops, now).is_some())
            || (self.sinks.len > 0 && self.post_sink(ops, now).is_some())
            || (self.copies.len > 0 && self.post_copy(ops, now).is_some())
            || self.post_message(ops, now).is_some()
            || (self.sources.len > 0 && self.post_source(ops, now).is_some())
        {}
    }

    /// Posts a NOOP if one is due. Call it after [`Link::post`], once no more messages are expected
    /// that could carry the credits.
    pub fn post_noop(&mut self, ops: &mut impl LinkOps<Buffer = B>, now: Millis) {
        let carried = self.moderation.expects_send() && !self.credits.is_peer_blocked();
        let owed = !carried && self.credits.wants_noop(self.peer_room, self.held);
        let due = self.keepalive_due || owed;
        if due && !self.halted && !self.muted && self.noops < MAX_NOOPS && ops.free_slots() > 0 {
            if self.noops == 0 {
                self.noops_since = now;
            }
            self.noops = self.noops.saturating_add(1);
            self.probing |= self.keepalive_due;
            self.send(ops, None, &Body::Noop, None, now);
        }
    }

    #[inline(never)]
    fn send<O: LinkOps<Buffer = B>>(
        &mut self,
        ops: &mut O,
        id: Option<Id>,
        body: &Body<RemoteBuffer, O::Header>,
        invalidate: Option<u32>,
        now: Millis,
    ) {
        self.send_inline(ops, id, body, invalidate, now);
    }

    /// The body of `send`. It is inlined for the commonest type of message, so that the tests for
    /// the other types are compiled out.
    #[inline(always)]
    fn send_inline<O: LinkOps<Buffer = B>>(
        &mut self,
        ops: &mut O,
        id: Option<Id>,
        body: &Body<RemoteBuffer, O::Header>,
        invalidate: Option<u32>,
        now: Millis,
    ) {
        let cookie = id.map_or(Cookie::default(), |id| self.table.cookie(id));
        let transfer = id.and_then(|id| {
            let transfer = self.table.get_mut(id)?;
            transfer.posted = transfer.posted.saturating_add(1);
            Some((id, &mut transfer.buffer))
        });
        let envelope = Envelope {
            from: self.local,
            to: self.peer,
            credits: self.credits.grant(self.peer_room),
        };
        self.keepalive_due = false;
        self.last_send = now;
        if !matches!(
            body,
            Body::Noop | Body::ImmediateNext { .. } | Body::PutDone(_)
        ) {
            self.moderation.sent(now);
        }
        ops.departs(cookie, &envelope, body);
        ops.send(transfer, &envelope, body, invalidate);
    }

    /// Sends the message that ends an exchange. `key` is the key of the peer's sink, if there was
    /// one to write to.
    fn send_completion(
        &mut self,
        ops: &mut impl LinkOps<Buffer = B>,
        id: Id,
        (outcome, key): (Outcome, Option<u32>),
        now: Millis,
    ) {
        let Some(transfer) = self.table.get(id) else {
            return;
        };
        let completion = CompletionMsg {
            cookie: transfer.cookie,
            status: match outcome {
                Ok(len) => i32::try_from(len).unwrap_or(errno::EMSGSIZE),
                Err(failure) => failure.errno,
            },
        };
        let body = match transfer.role {
            Role::PutSink | Role::GetSink => Body::PutNak(completion),
            Role::GetSource => Body::GetDone(completion),
            _ => Body::PutDone(completion),
        };
        let invalidate = key.filter(|_| self.extensions.remote_invalidation);
        self.send(ops, Some(id), &body, invalidate, now);
        // A server replies only once its PUT has ended, so a PUT_DONE's completion is urgent. A
        // GET_DONE comes from a client, which has to wait for the server's reply anyway.
        let by_client = matches!(body, Body::GetDone(_));
        self.conclude(id, outcome, self.urgency(by_client));
    }

    /// Whether `slots` are free outside the reserve.
    fn has_spare(&self, ops: &impl LinkOps<Buffer = B>, slots: u32) -> bool {
        ops.free_slots() >= self.reserved_slots.saturating_add(slots)
    }

    /// The cookie of a sink at `target`.
    ///
    /// A peer that could guess the cookie might invalidate the sink's key before the key is
    /// registered. The cookie therefore depends on the upper half of the sink's address, which is
    /// random.
    fn sink_cookie(&mut self, id: Id, target: &RemoteBuffer) -> Cookie {
        if self.extensions.remote_invalidation {
            self.table.conceal(id, (target.address >> 32) as u32);
        }
        self.table.cookie(id)
    }

    #[inline(never)]
    fn post_urgent(&mut self, ops: &mut impl LinkOps<Buffer = B>, now: Millis) -> Option<()> {
        self.urgent.head().filter(|_| ops.free_slots() > 0)?;
        let id = self.table.pop(&mut self.urgent)?;
        let source = self.table.cookie(id);
        let transfer = self.table.get_mut(id)?;
        match transfer.stage {
            Stage::Invalidate(outcome) => {
                transfer.registered = false;
                transfer.posted = 1;
                ops.invalidate(id, &mut transfer.buffer);
                // As in `send_completion`, only a client can wait. The sink of a PUT is normally on
                // the client.
                let by_client = transfer.role == Role::PutSink;
                self.conclude(id, outcome, self.urgency(by_client));
            }
            Stage::Refuse(outcome) => self.send_completion(ops, id, (outcome, None), now),
            Stage::AskForSink => {
                transfer.stage = Stage::Offered;
                let sink = transfer.cookie;
                self.send(ops, Some(id), &Body::SinkReq { sink, source }, None, now);
            }
            _ => _ = holds!(self, false),
        }
        Some(())
    }

    #[inline(never)]
    fn post_sink(&mut self, ops: &mut impl LinkOps<Buffer = B>, now: Millis) -> Option<()> {
        let id = self.sinks.head().filter(|_| ops.free_slots() >= 2)?;
        let exposed = ready(ops.expose(id, &mut self.table.get_mut(id)?.buffer))?;
        self.table.pop(&mut self.sinks);
        match exposed {
            Ok(target) => {
                let sink = self.sink_cookie(id, &target);
                let transfer = self.table.get_mut(id)?;
                transfer.stage = Stage::Exposed;
                transfer.registered = true;
                let body = Body::PutAck {
                    source: transfer.cookie,
                    sink,
                    target,
                };
                self.send(ops, Some(id), &body, None, now);
            }
            Err(failure) => {
                // A receive was reserved for the transfer's DONE, which will now not come.
                self.receive_freed(id);
                self.refuse(id, Err(failure));
            }
        }
        Some(())
    }

    #[inline(never)]
    fn post_copy(&mut self, ops: &mut impl LinkOps<Buffer = B>, now: Millis) -> Option<()> {
        let id = self.copies.head().filter(|_| ops.free_slots() > 0)?;
        let &Transfer { cookie, len, .. } = self.table.get(id)?;
        let body = Body::GetData(cookie, len);
        ops.has_buffers(1, body.size()).then_some(())?;
        self.table.pop(&mut self.copies);
        self.send(ops, Some(id), &body, None, now);
        self.conclude(id, Ok(len), self.urgency(true));
        Some(())
    }

    /// The urgency of a transfer whose last work request has just been queued. `may_wait` says that
    /// the peer normally needs nothing that depends on the transfer's end.
    fn urgency(&self, may_wait: bool) -> Urgency {
        if may_wait && self.moderation.expects_receives(1) {
            Urgency::Deferred
        } else {
            Urgency::Prompt
        }
    }

    /// Chooses how a message travels. A message that would need several parts goes by RDMA unless
    /// all parts can be sent at once. A busy link thus keeps one message under way for each credit.
    fn route(&self, ops: &impl LinkOps<Buffer = B>, waiting: Waiting) -> Route {
        let long = self.extensions.long_messages;
        match (waiting.route, waiting.copyable) {
            (Route::Get, Some(..=MAX_GET_DATA)) if self.short_gets => Route::ShortGet,
            (Route::Put, Some(len @ ..=MAX_CHAINED)) if long => match Part::all(len).count() {
                1 => Route::Immediate,
                parts
                    if self.credits.can_send_all(parts)
                        && ops.has_buffers(parts, LONG_MESSAGE_SIZE)
                        && self.has_spare(ops, parts as u32) =>
                {
                    Route::Immediate
                }
                _ => Route::Put,
            },
            (route, _) => route,
        }
    }

    fn post_message(&mut self, ops: &mut impl LinkOps<Buffer = B>, now: Millis) -> Option<()> {
        let waiting = ops.waiting()?;
        let route = self.route(ops, waiting);
        let (role, slots) = match route {
            Route::Immediate => {
                let size = PAYLOAD_OFFSET.saturating_add(waiting.copyable.unwrap_or(0) as usize);
                ops.has_buffers(1, size).then_some((Role::Message, 1))?
            }
            Route::Put => (Role::PutSource, 1),
            Route::Get => (Role::GetSink, 2),
            Route::ShortGet => (Role::GetSink, 1),
        };
        let room = self.own_room.checked_sub(1)?;
        if !self.credits.can_send(role != Role::Message) || !self.has_spare(ops, slots) {
            return None;
        }

        holds!(self, self.table.next_free().is_some());
        let id = self.table.next_free()?;
        let admitted = ready(ops.admit(id, &mut self.table.get_mut(id)?.buffer, route))?;
        let cookie = match &admitted {
            Ok(FirstMsg::Get(_, sink)) => self.sink_cookie(id, sink),
            _ => self.table.cookie(id),
        };
        self.own_room = room;
        let (_, transfer) = self.table.claim(role, waiting.since)?;
        let body = match admitted {
            Ok(FirstMsg::Immediate(header)) => {
                transfer.len = header.payload_len();
                self.send_whole(ops, id, header, now);
                return Some(());
            }
            Ok(FirstMsg::Put(header)) => {
                (transfer.stage, transfer.len) = (Stage::Offered, header.payload_len());
                Body::PutReq(header, cookie)
            }
            Ok(FirstMsg::Get(header, sink)) => {
                (transfer.stage, transfer.len) = (Stage::Exposed, sink.len);
                transfer.registered = true;
                Body::GetReq(header, cookie, sink)
            }
            Ok(FirstMsg::ShortGet(header, len)) => {
                (transfer.stage, transfer.len) = (Stage::Asked, len);
                Body::ShortGet(header, cookie, len)
            }
            Err(failure) => {
                self.conclude(id, Err(failure), Urgency::Prompt);
                return Some(());
            }
        };
        self.credits.spend(true);
        self.send(ops, Some(id), &body, None, now);
        Some(())
    }

    /// Sends a header with its payload.
    #[inline(never)]
    fn send_whole<O: LinkOps<Buffer = B>>(
        &mut self,
        ops: &mut O,
        id: Id,
        header: O::Header,
        now: Millis,
    ) {
        let mut parts = Part::all(header.payload_len()).skip(1).peekable();
        self.credits.spend(false);
        match parts.peek() {
            None => self.send_inline(ops, Some(id), &Body::Immediate(header), None, now),
            Some(_) => self.send(ops, Some(id), &Body::ImmediateFirst(header), None, now),
        }
        for Part { at, len, .. } in parts {
            self.credits.spend(false);
            self.send(ops, Some(id), &Body::ImmediateNext { at, len }, None, now);
        }
        let usual = self.moderation.repeats(header.portal());
        self.conclude(id, Ok(0), self.urgency(usual));
    }

    /// Posts the next work request of the first source: its registration, a WRITE, or its DONE.
    #[inline(never)]
    fn post_source(&mut self, ops: &mut impl LinkOps<Buffer = B>, now: Millis) -> Option<()> {
        let id = self.sources.head().filter(|_| self.has_spare(ops, 1))?;
        let transfer = self.table.get_mut(id)?;
        let Stage::Write(rx, sink) = transfer.stage else {
            holds!(self, false);
            return None;
        };

        let outcome = match &mut self.cursor {
            None if transfer.len == 0 => Ok(0),
            None => match ready(ops.prepare(id, &mut transfer.buffer, transfer.len))? {
                Ok(()) => {
                    self.cursor = Some(Cursor::new(sink, transfer.len));
                    return Some(());
                }
                Err(failure) => Err(failure),
            },
            Some(cursor) if cursor.is_done() => Ok(transfer.len),
            Some(cursor) => match cursor
                .next(ops.received(rx))
                .map(|to| ops.write(id, &mut transfer.buffer, to))
            {
                Some(written @ 1..) => {
                    cursor.advance(written);
                    return Some(());
                }
                _ => Err(Failure::local(errno::EIO)),
            },
        };

        self.receive_freed(id);
        ops.repost(rx);
        self.cursor = None;
        self.table.pop(&mut self.sources);
        self.send_completion(ops, id, (outcome, Some(sink.key())), now);
        Some(())
    }
}
