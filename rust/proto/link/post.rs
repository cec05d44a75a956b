// SPDX-License-Identifier: GPL-2.0

//! What a link posts, and in which order.

use super::{
    super::{
        failure::{errno, Failure},
        plan::{Cursor, Route},
        wire::{Body, CompletionMsg, Envelope, RemoteBuffer},
        Millis,
    },
    table::{Role, Stage},
    FirstMsg, Id, Link, LinkOps, Outcome, Source, Transfer,
};
use core::{ops::DerefMut, task::Poll};

/// The peer has two receives for NOOPs.
const MAX_NOOPS: u8 = 2;

fn ready<T>(poll: Poll<T>) -> Option<T> {
    match poll {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}

impl<B: Default + 'static, S: DerefMut<Target = [Transfer<B>]>> Link<S> {
    /// Posts all that credits, regions and slots allow, other than NOOPs.
    ///
    /// Answers and invalidations go first and have slots of their own, so bulk data never keeps
    /// the peer waiting. New messages go before WRITEs, as credits leave the WRITEs some slots.
    pub fn post(&mut self, ops: &mut impl LinkOps<Buffer = B>, now: Millis) {
        if self.closed || self.muted {
            return;
        }
        // A step can queue an urgent one, and a short transfer must not wait for the next call.
        while self
            .post_urgent(ops, now)
            .or_else(|| self.post_sink(ops, now))
            .or_else(|| self.post_message(ops, now))
            .or_else(|| self.post_source(ops, now))
            .is_some()
        {}
    }

    /// Posts a NOOP if one is due. Call it after [`Link::post`], once no more messages are expected
    /// that could carry the credits.
    pub fn post_noop(&mut self, ops: &mut impl LinkOps<Buffer = B>, now: Millis) {
        let due = self.keepalive_due || self.credits.wants_noop(self.peer_room, self.held);
        if due && !self.closed && !self.muted && self.noops < MAX_NOOPS && ops.free_slots() > 0 {
            if self.noops == 0 {
                self.noops_since = now;
            }
            self.noops = self.noops.saturating_add(1);
            self.send(ops, None, &Body::Noop, now);
        }
    }

    fn send(
        &mut self,
        ops: &mut impl LinkOps<Buffer = B>,
        id: Option<Id>,
        body: &Body<RemoteBuffer>,
        now: Millis,
    ) {
        let transfer = id.and_then(|id| {
            let transfer = self.table.get_mut(id)?;
            transfer.posted = transfer.posted.saturating_add(1);
            Some((id, &transfer.buffer))
        });
        let envelope = Envelope {
            from: self.local,
            to: self.peer,
            credits: self.credits.grant(self.peer_room),
        };
        self.keepalive_due = false;
        self.last_send = now;
        ops.send(transfer, &envelope, body);
    }

    /// Sends the message that ends an exchange.
    fn send_completion(
        &mut self,
        ops: &mut impl LinkOps<Buffer = B>,
        id: Id,
        outcome: Outcome,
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
            Role::PutSink => Body::PutNak(completion),
            Role::GetSource => Body::GetDone(completion),
            _ => Body::PutDone(completion),
        };
        self.send(ops, Some(id), &body, now);
        self.conclude(id, outcome);
    }

    /// Whether `slots` are free outside the reserve.
    fn has_spare(&self, ops: &impl LinkOps<Buffer = B>, slots: u32) -> bool {
        ops.free_slots() >= self.reserved_slots.saturating_add(slots)
    }

    fn post_urgent(&mut self, ops: &mut impl LinkOps<Buffer = B>, now: Millis) -> Option<()> {
        self.urgent.head.filter(|_| ops.free_slots() > 0)?;
        let id = self.table.pop(&mut self.urgent)?;
        let transfer = self.table.get_mut(id)?;
        match transfer.stage {
            Stage::Invalidate(outcome) => {
                transfer.stage = Stage::Concluded(outcome);
                transfer.registered = false;
                transfer.invalidating = true;
                transfer.posted = 1;
                ops.invalidate(id, &mut transfer.buffer);
            }
            Stage::Refuse(outcome) => self.send_completion(ops, id, outcome, now),
            _ => _ = holds!(self, false),
        }
        Some(())
    }

    fn post_sink(&mut self, ops: &mut impl LinkOps<Buffer = B>, now: Millis) -> Option<()> {
        let id = self.sinks.head.filter(|_| ops.free_slots() >= 2)?;
        let exposed = ready(ops.expose(id, &mut self.table.get_mut(id)?.buffer))?;
        self.table.pop(&mut self.sinks);
        match exposed {
            Ok(target) => {
                let sink = self.table.cookie(id);
                let transfer = self.table.get_mut(id)?;
                transfer.stage = Stage::Exposed;
                transfer.registered = true;
                let body = Body::PutAck {
                    source: transfer.cookie,
                    sink,
                    target,
                };
                self.send(ops, Some(id), &body, now);
            }
            Err(failure) => {
                // No PUT_DONE will come for the receive that was kept for it.
                self.credits.owe();
                self.refuse(id, Err(failure));
            }
        }
        Some(())
    }

    fn post_message(&mut self, ops: &mut impl LinkOps<Buffer = B>, now: Millis) -> Option<()> {
        let waiting = ops.waiting()?;
        let (role, slots) = match waiting.route {
            Route::Immediate => (Role::Message, 1),
            Route::Put => (Role::PutSource, 1),
            Route::Get => (Role::GetSink, 2),
        };
        let room = self.own_room.checked_sub(1)?;
        if !self.credits.can_send(waiting.is_request()) || !self.has_spare(ops, slots) {
            return None;
        }

        holds!(self, self.table.next_free().is_some());
        let id = self.table.next_free()?;
        let cookie = self.table.cookie(id);
        let admitted = ready(ops.admit(id, &mut self.table.get_mut(id)?.buffer))?;
        self.own_room = room;
        let (_, transfer) = self.table.claim(role, waiting.since)?;
        let body = match admitted {
            Ok(FirstMsg::Immediate(header)) => {
                transfer.stage = Stage::Concluded(Ok(0));
                Body::Immediate(header)
            }
            Ok(FirstMsg::Put(header)) => {
                transfer.stage = Stage::Offered;
                transfer.len = header.payload_len();
                Body::PutReq(header, cookie)
            }
            Ok(FirstMsg::Get(header, sink)) => {
                transfer.stage = Stage::Exposed;
                transfer.len = sink.len;
                transfer.registered = true;
                Body::GetReq(header, cookie, sink)
            }
            Err(failure) => {
                self.conclude(id, Err(failure));
                return Some(());
            }
        };
        self.credits.spend(waiting.is_request());
        self.send(ops, Some(id), &body, now);
        Some(())
    }

    /// Posts the next request of the first source: its registration, a WRITE, or its DONE.
    fn post_source(&mut self, ops: &mut impl LinkOps<Buffer = B>, now: Millis) -> Option<()> {
        let id = self.sources.head.filter(|_| self.has_spare(ops, 1))?;
        let transfer = self.table.get_mut(id)?;
        let Stage::Write(rx, sink) = transfer.stage else {
            holds!(self, false);
            return None;
        };

        let outcome = match &mut self.cursor {
            None if transfer.len == 0 => Ok(0),
            None => match ready(ops.prepare(id, &mut transfer.buffer, transfer.len))? {
                Ok(source) => {
                    transfer.registered =
                        source == Source::Registered && ops.must_invalidate_sources();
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

        match transfer.role {
            Role::PutSource => self.credits.answer_consumed(),
            _ => self.credits.owe(),
        }
        ops.repost(rx);
        self.cursor = None;
        self.table.pop(&mut self.sources);
        self.send_completion(ops, id, outcome, now);
        Some(())
    }
}
