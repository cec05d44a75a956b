// SPDX-License-Identifier: GPL-2.0

//! A peer that stops at each step of a handshake or a transfer. The driver needs a short `timeout`.

use super::steps::{at, Step, GET_CUE};
use super::{closes, survives, Case, Outcome, PING};
use crate::message::Kind::*;

const NO_ANSWER: &str = "the handshake got no answer";
const NO_DATA: &str = "s for the peer to deliver its data";

/// What iWARP cannot show: its handshake has no third step, and a missing receive ends a connection.
fn on_roce() -> [Case; 2] {
    [
        Case::new("silence after a CONNACK", |stage| {
            closes(&mut stage.connect_with(&stage.request(), None)?, NO_ANSWER)
        }),
        Case::new("no receive for a reply", |stage| {
            let mut session = stage.connect_with(&stage.request(), Some(0))?;
            let ping = Step::reach(&mut session, Immediate)?.message;
            session.speak(ping)?;
            closes(&mut session, "s for its send to complete")
        }),
    ]
}

pub fn cases(iwarp: bool) -> Vec<Case> {
    let mut cases = vec![
        Case::new("silence after a CONNREQ", |stage| {
            let _request = stage.incoming()?;
            stage.setting.wait_until_over();
            Ok(Outcome::Closed(NO_ANSWER.to_owned()))
        })
        .cued(PING, false),
        Case::new("silence on an idle connection", |stage| {
            let mut session = stage.connect()?;
            stage.setting.wait_until_over();
            survives(&mut session)
        }),
        at(PutReq, "and then no WRITE", |session, step| {
            session.speak(step.message)?;
            session.expect(PutAck)?;
            closes(session, NO_DATA)
        }),
        at(PutDone, "never sent", |session, _| closes(session, NO_DATA)),
        at(PutAck, "never sent", |session, _| {
            closes(session, "s for the peer to accept its data")
        }),
        Case::new("silence after a GET_REQ", |stage| {
            let mut session = stage.accept()?;
            session.expect(GetReq)?;
            closes(&mut session, NO_DATA)
        })
        .cued(GET_CUE, false),
        at(GetDone, "never sent", |session, _| closes(session, NO_DATA)),
        at(Immediate, "whose credits never return", |session, step| {
            for _ in 0..session.depth {
                session.send(&step.message)?;
                session.expect(Immediate)?;
            }
            session.send(&step.message)?;
            closes(session, "s for a credit from the peer")
        })
        // Lustre's LNet counts credits of its own, and sends messages that were not asked for.
        .minilnet_only(),
    ];
    if !iwarp {
        cases.extend(on_roce());
    }
    cases.into_iter().map(Case::slow).collect()
}
