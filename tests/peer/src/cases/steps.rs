// SPDX-License-Identifier: GPL-2.0

//! Brings a connection to where a message of some type is due, and builds cases from there.

use super::{closes, survives, Case, Outcome};
use crate::lnet::{pattern, GET, PUT};
use crate::message::{Kind::*, *};
use crate::session::Session;
use crate::traffic::{deliver, Sink};
use crate::verbs::Window;
use anyhow::{Context, Result};

/// The types that an open connection carries.
pub const KINDS: [Kind; 8] = [
    Noop, Immediate, PutReq, PutAck, PutNak, PutDone, GetReq, GetDone,
];
/// The size of a transfer by RDMA.
pub const SIZE: usize = 5000;
/// Has the driver ask for that much, into a sink with guard bytes on both sides.
pub const GET_CUE: &str = "get size=5000 offset=100";

/// A sound message that is due, and has not been sent.
pub struct Step {
    pub message: Message,
    /// The driver's sink, which a DONE has filled.
    sink: Option<Window>,
}

impl Step {
    pub fn sink(&self) -> Result<Window> {
        self.sink.context("the driver has named no sink")
    }

    /// The answer to a PUT_REQ, which a GET for a long reply provokes.
    fn answer(session: &mut Session, kind: Kind) -> Result<Message> {
        let get = session.request(Immediate, GET, SIZE);
        session.speak(get)?;
        let cookie = session.expect(PutReq)?.get(REQUEST_COOKIE);
        Ok(session.message(kind).with(COOKIE, cookie))
    }

    fn done(session: &mut Session, kind: Kind) -> Result<Self> {
        let (asking, cookie, message, data) = if kind == PutDone {
            let put = session.request(PutReq, PUT, SIZE);
            let data = pattern(put.get(REQUEST_COOKIE), SIZE);
            session.speak(put)?;
            (PutAck, SINK_COOKIE, session.expect(PutAck)?, data)
        } else {
            let get = session.expect(GetReq)?;
            let data = session.lnet.wanted_by(&get, session.nid);
            (GetReq, REQUEST_COOKIE, get, data)
        };
        let written = deliver(session, &message, asking, &data)?;
        Ok(Self {
            sink: message.sink(asking).pop(),
            message: (session.message(kind))
                .with(COOKIE, message.get(cookie))
                .with(STATUS, written),
        })
    }

    pub fn reach(session: &mut Session, kind: Kind) -> Result<Self> {
        let message = match kind {
            PutDone | GetDone => return Self::done(session, kind),
            Immediate => session.request(kind, GET, 64),
            PutReq => session.request(kind, PUT, SIZE),
            GetReq => session.request(kind, GET, SIZE),
            PutAck | PutNak => Self::answer(session, kind)?,
            ConnReq | ConnAck | Noop | ImmediateFirst | ImmediateNext | ShortGet | GetData
            | SinkReq => session.message(kind),
        };
        let message = match kind {
            PutAck | GetReq => message.with_sink(kind, &Sink::new(session, SIZE, 2)?.fragments),
            _ => message,
        };
        Ok(Self {
            message,
            sink: None,
        })
    }
}

/// A case that takes over where a message of `kind` is due.
pub fn at(
    kind: Kind,
    name: &str,
    script: impl Fn(&mut Session, Step) -> Result<Outcome> + Sync + 'static,
) -> Case {
    let case = Case::new(format!("{} {name}", kind.name()), move |stage| {
        let mut session = stage.open()?;
        let step = Step::reach(&mut session, kind)?;
        script(&mut session, step)
    });
    match kind {
        PutAck | PutNak => case.minilnet_only(),
        GetDone => case.cued(GET_CUE, false),
        _ => case,
    }
}

/// With this change to a message, the driver must close the connection and say `words`.
pub fn fatal(
    kind: Kind,
    name: &str,
    change: impl Fn(Message) -> Message + Sync + 'static,
    words: impl Into<String>,
) -> Case {
    let words = words.into();
    at(kind, name, move |session, step| {
        session.send(&change(step.message))?;
        closes(session, &words)
    })
}

/// With this change to a message, the connection must go on.
pub fn harmless(
    kind: Kind,
    name: &str,
    change: impl Fn(Message) -> Message + Sync + 'static,
) -> Case {
    at(kind, name, move |session, step| {
        session.send(&change(step.message))?;
        survives(session)
    })
}
