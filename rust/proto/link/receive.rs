// SPDX-License-Identifier: GPL-2.0

//! What a link does with the peer's messages, and with LNet's answers to them.

use super::{
    super::{
        failure::{errno, Failure},
        wire::{self, Body, CompletionMsg, Cookie, Descriptor, LnetHeader, Malformed, Message},
        Millis,
    },
    table::{Role, Stage},
    Id, Link, LinkOps, Rx, Transfer,
};
use core::{fmt, ops::DerefMut};

/// How a peer broke the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// The message does not parse.
    Malformed(Malformed),
    /// Its NIDs or incarnations are not the connection's.
    Misaddressed,
    /// It is a CONNREQ or a CONNACK.
    Handshake,
    /// It returns credits that the peer did not have.
    SurplusCredits(u8),
    /// The peer had no credit for it.
    Overdraft,
    /// Its cookie names no transfer that waits for such a message.
    UnknownCookie(&'static str),
    /// Its length does not suit the transfer's buffer.
    Length {
        /// The type of message.
        message: &'static str,
        /// The length that it states.
        stated: u32,
        /// The length of the buffer.
        buffer: u32,
    },
    /// LNet refused its header, with this errno.
    Header(i32),
    /// The device refused one of its WRITEs.
    StrayWrite,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed(what) => write!(f, "{what}"),
            Self::Misaddressed => write!(f, "a message of another NID or incarnation"),
            Self::Handshake => write!(f, "a handshake message on an open connection"),
            Self::SurplusCredits(count) => write!(f, "{count} credits, more than it had"),
            Self::Overdraft => write!(f, "a message for which it had no credit"),
            Self::UnknownCookie(message) => write!(f, "a {message} that answers nothing"),
            Self::Length {
                message,
                stated,
                buffer,
            } => write!(f, "a {message} of {stated} bytes for a buffer of {buffer}"),
            Self::Header(errno) => write!(f, "a header that LNet refused (error {errno})"),
            Self::StrayWrite => write!(f, "a WRITE outside the buffers that it was offered"),
        }
    }
}

/// A message for LNet. It must come back to the link, through [`Link::consume`] or
/// [`Link::accept`], or the peer's credit is lost.
#[derive(Debug)]
pub struct Delivery {
    rx: Rx,
    transfer: Option<Id>,
}

impl Delivery {
    /// The buffer that holds the message.
    pub fn rx(&self) -> Rx {
        self.rx
    }

    /// The transfer that a PUT_REQ or GET_REQ started; [`None`] for an IMMEDIATE.
    pub fn transfer(&self) -> Option<Id> {
        self.transfer
    }
}

impl<B: Default + 'static, S: DerefMut<Target = [Transfer<B>]>> Link<S> {
    /// Handles the message that arrived in `rx`, and gives what LNet should see of it.
    pub fn receive(
        &mut self,
        ops: &mut impl LinkOps<Buffer = B>,
        rx: Rx,
        now: Millis,
    ) -> Result<Option<(LnetHeader, Delivery)>, Violation> {
        if self.closed {
            return Ok(None);
        }
        self.muted = false;
        let message = wire::decode(ops.received(rx)).map_err(Violation::Malformed)?;
        ops.arrived(&message);
        let Message { envelope, body } = message;
        if (envelope.from, envelope.to) != (self.peer, self.local) {
            return Err(Violation::Misaddressed);
        }
        self.credits
            .refund(envelope.credits)
            .ok_or(Violation::SurplusCredits(envelope.credits))?;

        match body {
            Body::ConnReq(_) | Body::ConnAck(_) => return Err(Violation::Handshake),
            Body::Immediate(header) => return self.deliver(header, rx, None),
            Body::PutReq(header, cookie) => return self.deliver(header, rx, Some((cookie, None))),
            Body::GetReq(header, cookie, sink) => {
                return self.deliver(header, rx, Some((cookie, Some(sink))))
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
            Body::PutNak(completion) => {
                self.ended(Role::PutSource, "PUT_NAK", completion)?;
                self.credits.answer_consumed();
            }
            Body::GetDone(completion) => {
                self.ended(Role::GetSink, "GET_DONE", completion)?;
                self.credits.answer_consumed();
            }
            Body::PutDone(completion) => {
                self.ended(Role::PutSink, "PUT_DONE", completion)?;
                self.credits.owe();
            }
        }
        ops.repost(rx);
        Ok(None)
    }

    fn deliver(
        &mut self,
        header: LnetHeader,
        rx: Rx,
        request: Option<(Cookie, Option<Descriptor>)>,
    ) -> Result<Option<(LnetHeader, Delivery)>, Violation> {
        self.credits.charge().ok_or(Violation::Overdraft)?;
        let mut delivery = Delivery { rx, transfer: None };
        if let Some((cookie, sink)) = request {
            let role = sink.map_or(Role::PutSink, |_| Role::GetSource);
            // Every credit that the peer has is backed by an entry.
            holds!(self, self.peer_room > 0 && self.table.next_free().is_some());
            self.peer_room = self.peer_room.checked_sub(1).ok_or(Violation::Overdraft)?;
            let (id, transfer) = self.table.claim(role, 0).ok_or(Violation::Overdraft)?;
            transfer.stage = Stage::Held(sink);
            transfer.cookie = cookie;
            delivery.transfer = Some(id);
        }
        self.held = self.held.saturating_add(1);
        Ok(Some((header, delivery)))
    }

    fn put_accepted(
        &mut self,
        rx: Rx,
        source: Cookie,
        sink: Cookie,
        target: Descriptor,
        now: Millis,
    ) -> Result<(), Violation> {
        let found = self.table.find(source, Role::PutSource);
        let (id, transfer) = found.ok_or(Violation::UnknownCookie("PUT_ACK"))?;
        if target.total() > transfer.len {
            return Err(Violation::Length {
                message: "PUT_ACK",
                stated: target.total(),
                buffer: transfer.len,
            });
        }
        transfer.len = target.total();
        transfer.cookie = sink;
        transfer.since = now;
        transfer.stage = Stage::Write(rx, target);
        self.table.push(&mut self.sources, id);
        Ok(())
    }

    fn ended(
        &mut self,
        role: Role,
        message: &'static str,
        completion: CompletionMsg,
    ) -> Result<(), Violation> {
        let found = self.table.find(completion.cookie, role);
        let (id, transfer) = found.ok_or(Violation::UnknownCookie(message))?;
        let buffer = transfer.len;
        let outcome = match (u32::try_from(completion.status), role) {
            (Err(_), _) => Err(Failure::remote(completion.status)),
            // The peer wants none of the payload, which is a success for the sender.
            (Ok(_), Role::PutSource) => Ok(0),
            (Ok(stated), Role::GetSink) if stated <= buffer => Ok(stated),
            (Ok(stated), _) if stated == buffer => Ok(stated),
            (Ok(stated), _) => {
                return Err(Violation::Length {
                    message,
                    stated,
                    buffer,
                })
            }
        };
        self.conclude(id, outcome);
        Ok(())
    }

    /// Frees the buffer of a delivery that LNet is done with. A request is declined.
    pub fn consume(&mut self, ops: &mut impl LinkOps<Buffer = B>, delivery: Delivery, now: Millis) {
        holds!(self, self.held > 0);
        self.held = self.held.saturating_sub(1);
        if self.closed {
            return;
        }
        ops.repost(delivery.rx);
        self.credits.owe();
        let Some(id) = delivery.transfer else {
            return;
        };
        if let Some(transfer) = self.table.get_mut(id) {
            transfer.since = now;
            let outcome = match transfer.role {
                Role::GetSource => Err(Failure::local(errno::ENODATA)),
                _ => Ok(0),
            };
            self.refuse(id, outcome);
        }
    }

    /// Queues an answer that moves no data.
    pub(super) fn refuse(&mut self, id: Id, outcome: super::Outcome) {
        if let Some(transfer) = self.table.get_mut(id) {
            transfer.stage = Stage::Refuse(outcome);
            self.table.push(&mut self.urgent, id);
        }
    }

    /// Starts moving `len` bytes for a request: into the sink that LNet gave for a PUT, or out of
    /// the source that it gave for a GET.
    ///
    /// The transfer takes `buffer`, unless the link has closed.
    pub fn accept(
        &mut self,
        ops: &mut impl LinkOps<Buffer = B>,
        delivery: Delivery,
        buffer: &mut B,
        len: u32,
        now: Millis,
    ) -> Option<Id> {
        let id = delivery.transfer.filter(|_| !self.closed)?;
        let transfer = self.table.get_mut(id)?;
        let Stage::Held(sink) = transfer.stage else {
            holds!(self, false);
            return None;
        };
        self.held = self.held.saturating_sub(1);
        transfer.since = now;
        transfer.len = len;
        core::mem::swap(&mut transfer.buffer, buffer);

        let outcome = match sink {
            _ if len == 0 => Ok(0),
            Some(sink) if len > sink.total() => Err(Failure::remote(errno::EMSGSIZE)),
            Some(sink) => {
                transfer.stage = Stage::Write(delivery.rx, sink);
                self.table.push(&mut self.sources, id);
                return Some(id);
            }
            None => {
                // This receive is for the PUT_DONE, so its credit is not owed yet.
                ops.repost(delivery.rx);
                transfer.stage = Stage::Expose;
                self.table.push(&mut self.sinks, id);
                return Some(id);
            }
        };
        ops.repost(delivery.rx);
        self.credits.owe();
        self.refuse(id, outcome);
        Some(id)
    }
}
