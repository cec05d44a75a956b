// SPDX-License-Identifier: GPL-2.0

//! What arrives: requests from any peer, and the answers to this node's own.

use core::mem;

use crate::{
    buffer::Buffer,
    compat::prelude::*,
    driver::Token,
    failure::{EPROTO, ESHUTDOWN},
    header::{Body, Envelope, Header, Kind, RawHeader, Verdict},
    msg::{Issued, Msg, MsgId, Role},
    ni::{Ni, NiUse},
    nid::Nid,
    stats::STATS,
};

/// A PUT or a GET that the driver awaits an answer to.
struct Request {
    token: Token,
    header: Header,
    rdma: bool,
    ni: NiUse,
}

/// A PUT that the driver is receiving, and one from the same peer that waits for its finalize.
///
/// LNet delays messages for want of buffers, and resumes them from whichever finalize frees one.
/// Delaying one at a time cannot starve a connection of credits.
struct Convoy {
    leader: MsgId,
    peer: Nid,
    follower: Option<Request>,
}

/// The requests that an NI has put off.
#[derive(Default)]
pub(crate) struct Backlog {
    holding: bool,
    held: KVec<Request>,
    convoy: Option<Convoy>,
}

impl Backlog {
    pub(crate) fn hold(&mut self) {
        self.holding = true;
    }

    /// Stops holding.
    pub(crate) fn release(&mut self) -> Released {
        self.holding = false;
        Released(mem::take(&mut self.held))
    }

    /// Keeps `request` for later, or gives it back to be answered now.
    fn defer(&mut self, request: Request) -> Option<Request> {
        if self.holding {
            // Without memory to hold it, answering is all that can be done.
            if self.held.reserve(1, GFP_KERNEL).is_err() {
                return Some(request);
            }
            let _ = self.held.push_within_capacity(request);
            STATS.receives_held.inc();
            return None;
        }

        let Envelope { kind, from, .. } = request.header.envelope;
        match &mut self.convoy {
            Some(convoy)
                if kind == Kind::Put && convoy.peer == from && convoy.follower.is_none() =>
            {
                convoy.follower = Some(request);
                None
            }
            _ => Some(request),
        }
    }
}

/// Requests that were held. They are answered with no lock held.
#[must_use]
pub(crate) struct Released(KVec<Request>);

impl Released {
    fn for_each(self, answer: impl Fn(Request)) {
        for request in self.0 {
            STATS.receives_held.dec();
            answer(request);
        }
    }

    pub(crate) fn serve(self) {
        self.for_each(Request::serve);
    }

    pub(crate) fn discard(self) {
        self.for_each(|request| request.refuse(Verdict::Discarded));
    }
}

fn discard(token: Token) {
    STATS.receives_discarded.inc();
    token.discard();
}

/// Sends an ACK, unless the NI is being deleted.
pub(crate) fn send_ack(ni: &NiUse, ack: Header) {
    if !ni.is_up() {
        return;
    }
    match Msg::new(ni, Role::Answer, ack, None).issue() {
        Ok(msg) => msg.send(),
        Err(_) => pr_err!(
            "no memory for an ACK to {}\n",
            format_args!("{}", ack.envelope.to)
        ),
    }
}

impl Request {
    fn refuse(self, verdict: Verdict) {
        discard(self.token);
        send_ack(&self.ni, self.header.ack(verdict, 0));
    }

    /// Makes the message that moves the data.
    fn prepare(&self) -> Result<Issued> {
        let Header { envelope, body } = self.header;
        let (role, header, buffer) = if envelope.kind == Kind::Put {
            let sink = Buffer::sink(body.layout, body.len.min(envelope.payload), body.seed)?;
            (Role::PutSink, self.header, sink)
        } else {
            let source = Buffer::source(body.layout, body.len, body.seed)?;
            if self.rdma {
                (Role::GetSource, self.header, source)
            } else {
                (Role::Answer, self.header.reply(), source)
            }
        };
        Msg::new(&self.ni, role, header, Some(buffer)).issue()
    }

    fn serve(self) {
        if self.header.body.unmatched {
            return self.refuse(Verdict::Discarded);
        }
        let Ok(msg) = self.prepare() else {
            return self.refuse(Verdict::NoMemory);
        };

        if self.header.envelope.kind == Kind::Put {
            self.ni.lock().backlog.convoy.get_or_insert(Convoy {
                leader: msg.id(),
                peer: self.header.envelope.from,
                follower: None,
            });
            self.token.accept(msg);
        } else if self.rdma {
            self.token.accept(msg);
        } else {
            self.token.discard();
            msg.send();
        }
    }
}

/// Serves the request, if any, that waited for the finalize of `leader`.
pub(crate) fn resume_after(ni: &Ni, leader: MsgId) {
    let convoy = match &mut ni.lock().backlog.convoy {
        convoy if convoy.as_ref().is_some_and(|c| c.leader == leader) => convoy.take(),
        _ => None,
    };
    if let Some(request) = convoy.and_then(|convoy| convoy.follower) {
        STATS.receives_delayed.inc();
        request.serve();
    }
}

/// Makes the message that receives an ACK or a REPLY, if a command is waiting for it.
fn prepare_answer(ni: &NiUse, header: &Header) -> Option<Issued> {
    let command = ni.find_command(header)?;
    if header.envelope.kind == Kind::Reply {
        command.issue_reply(ni, header, None)
    } else {
        Msg::new(ni, Role::Ack(command), *header, None).issue().ok()
    }
}

/// Takes a header from the driver.
///
/// After an error `token` was dropped unanswered. Otherwise it is answered once: before this
/// returns, or later by a [`Request`], whose [`NiUse`] keeps the NI from shutting down.
pub(crate) fn parse(ni: &Ni, raw: &RawHeader, from: Nid, token: Token, rdma: bool) -> Result {
    let envelope = Envelope::decode(raw)
        .filter(|envelope| envelope.to == ni.nid() && envelope.from == from)
        .filter(|envelope| !(rdma && envelope.kind == Kind::Ack))
        .ok_or(EPROTO)?;

    let ni = match ni.acquire() {
        Ok(ni) => Some(ni),
        Err(starting) if starting == EAGAIN => None,
        Err(_) => return Err(ESHUTDOWN.into()),
    };
    STATS.messages_received.inc();
    STATS.rdma_receives.add(rdma.into());

    let (Some(ni), Some(body)) = (&ni, Body::decode(raw)) else {
        discard(token);
        return Ok(());
    };
    let header = Header { envelope, body };

    match envelope.kind {
        Kind::Put | Kind::Get => {
            let request = Request {
                token,
                header,
                rdma,
                ni: ni.clone(),
            };
            let request = ni.lock().backlog.defer(request);
            if let Some(request) = request {
                request.serve();
            }
        }
        Kind::Ack | Kind::Reply => match prepare_answer(ni, &header) {
            Some(msg) => token.accept(msg),
            None => discard(token),
        },
    }
    Ok(())
}
