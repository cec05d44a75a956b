// SPDX-License-Identifier: GPL-2.0

//! Credits that do not add up, and messages that come at the wrong time.

use super::headers::unmatched;
use super::steps::{at, fatal, Step, SIZE};
use super::transfers::answers_nothing;
use super::{closes, survives, Case};
use crate::lnet::PUT;
use crate::message::{Kind::*, *};
use crate::session::Session;
use crate::traffic::Sink;
use anyhow::{ensure, Result};

/// Spends more credits than there are, on messages that have no answer to bring them back.
pub fn cycle_credits(session: &mut Session) -> Result<()> {
    (0..=session.depth).try_for_each(|_| {
        let put = session.request(Immediate, PUT, 0);
        session.speak(unmatched(put))
    })
}

/// An answer that is sound in itself.
fn answer(session: &mut Session, kind: Kind, cookie: u64) -> Result<Message> {
    let message = session.message(kind).with(COOKIE, cookie);
    Ok(match kind {
        PutAck => message.with_sink(kind, &Sink::new(session, SIZE, 1)?.fragments),
        _ => message.with(STATUS, SIZE as u64),
    })
}

/// Sends an answer of `kind`, with the right cookie, where a message of the type `due` is.
fn instead_of(due: Kind, kind: Kind) -> Case {
    let name = format!("replaced by a {}", kind.name());
    at(due, &name, move |session, step| {
        let message = answer(session, kind, step.message.get(COOKIE))?;
        session.send(&message)?;
        closes(session, &answers_nothing(kind))
    })
}

fn overdraft(kind: Kind) -> Case {
    at(kind, "without a credit", |session, step| {
        // The credit of an accepted PUT_REQ stays with the driver until its PUT_DONE.
        for _ in 0..session.depth {
            let put = session.request(PutReq, PUT, SIZE);
            session.send(&put)?;
        }
        session.send(&step.message)?;
        closes(session, "a message for which it had no credit")
    })
}

fn credits() -> [Case; 3] {
    const SURPLUS: &str = "credits, more than it had";

    [
        fatal(Noop, "with one credit", |m| m.with(CREDITS, 1), SURPLUS),
        at(Noop, "with a credit returned twice", |session, step| {
            session.ping()?;
            session.speak(step.message.clone())?;
            session.send(&step.message.with(CREDITS, session.depth))?;
            closes(session, SURPLUS)
        }),
        at(Noop, "that brings withheld credits", |session, step| {
            while session.owed < session.depth {
                let owed = std::mem::take(&mut session.owed);
                session.ping()?;
                session.owed += owed;
            }
            let stuck = Step::reach(session, Immediate)?.message;
            session.send(&stuck)?;
            session.speak(step.message)?;
            session.expect(Immediate)?;
            survives(session)
        })
        .minilnet_only(),
    ]
}

fn crossed() -> [Case; 3] {
    let elsewhere = Case::new("PUT_DONE on another connection", |stage| {
        let mut own = stage.connect()?;
        let done = Step::reach(&mut own, PutDone)?.message;
        let mut other = stage.connect()?;
        other.send(&done)?;
        let outcome = closes(&mut other, &answers_nothing(PutDone))?;
        own.speak(done)?;
        own.ping().map(|()| outcome)
    });
    let declined = at(PutAck, "followed by a PUT_NAK", |session, step| {
        let nak = answer(session, PutNak, step.message.get(COOKIE))?;
        session.send(&step.message)?;
        session.send(&nak)?;
        closes(session, &answers_nothing(PutNak))
    });
    let same_cookie = at(GetReq, "twice with one cookie", |session, step| {
        session.speak(step.message.clone())?;
        session.speak(step.message)?;
        for _ in 0..2 {
            let status = session.expect(GetDone)?.status();
            ensure!(status > 0, "status {status}");
        }
        survives(session)
    });
    [elsewhere, declined, same_cookie]
}

pub fn cases() -> Vec<Case> {
    let handshake = "a handshake message on an open connection";
    let mut cases = Vec::from(credits());
    cases.extend([Immediate, PutReq, GetReq].map(overdraft));
    cases.extend([ConnReq, ConnAck].map(|kind| fatal(kind, "once open", |m| m, handshake)));
    // The bytes of a NOOP's cookie read as 0.
    cases.extend([PutAck, PutNak, PutDone, GetDone].map(|kind| instead_of(Noop, kind)));
    cases.extend([PutDone, GetDone].map(|kind| instead_of(PutAck, kind)));
    cases.extend([PutAck, PutNak, GetDone].map(|kind| instead_of(PutDone, kind)));
    cases.extend([PutAck, PutNak, PutDone].map(|kind| instead_of(GetDone, kind)));
    cases.extend(crossed());
    cases
}
