// SPDX-License-Identifier: GPL-2.0

//! Peers that keep the rules, at their limits.

use super::sequences::cycle_credits;
use super::{Case, Outcome};
use crate::lnet::{GET, PUT};
use crate::message::{Kind::*, *};
use crate::session::Session;
use crate::stage::RECEIVES;
use crate::traffic::Traffic;
use anyhow::{ensure, Result};

const MIB: usize = 1 << 20;

/// siw fails a send that has arrived if the disconnect beats its completion, so the driver's last
/// one must be a NOOP.
fn part(mut session: Session) -> Result<Outcome> {
    cycle_credits(&mut session)?;
    Ok(Outcome::Unremarkable)
}

/// Moves 1 MiB each way, or has the driver do so, with sinks of `limit` fragments.
fn exchange(mut session: Session, limit: usize, own: bool) -> Result<Outcome> {
    let mut traffic = Traffic::new(&mut session, limit);
    if own {
        traffic.start(PUT, MIB)?;
        traffic.start(GET, MIB)?;
    }
    traffic.finish(if own { 0 } else { 2 })?;
    part(session)
}

pub fn fragment_limits() -> Vec<Case> {
    const CUE: &str = "put size=1048576 offset=8&get size=1048576 offset=8";

    let asks = |limit: usize| {
        Case::new(format!("CONNREQ for {limit} fragments"), move |stage| {
            let request = stage.request().with(FRAGMENTS, limit as u64);
            exchange(stage.connect_with(&request, Some(RECEIVES))?, limit, true)
        })
        .minilnet_only()
    };
    let grants = |limit: usize| {
        Case::new(format!("CONNACK for {limit} fragments"), move |stage| {
            let lower = |ack: Message| ack.with(FRAGMENTS, limit as u64);
            exchange(stage.admit(stage.incoming()?, lower)?, limit, false)
        })
        .cued(CUE, true)
    };
    let insists = |limit: usize| {
        Case::new(format!("reject for {limit} fragments"), move |stage| {
            let refusal = Message::reject(reason::FRAGMENTS, false);
            let refusal = refusal.with(reject::FRAGMENTS, limit as u64);
            stage.incoming()?.0.reject(&refusal.bytes)?;
            let retry = stage.incoming()?;
            let asked = retry.1.get(FRAGMENTS);
            ensure!(asked == limit as u64, "it then asked for {asked}");
            exchange(stage.admit(retry, |ack| ack)?, limit, false)
        })
        .cued(CUE, true)
    };
    let mut cases = Vec::from([16, 17, 256].map(asks));
    cases.extend([insists(16), grants(17), grants(256)]);
    cases
}

pub fn full_queues() -> Vec<Case> {
    const CUE: &str = "put size=65536 count=8 concurrency=8&get size=65536 count=4 concurrency=4";
    const REQUESTS: usize = 12;

    let case = Case::new("every credit in use both ways", |stage| {
        // The driver asks for 256 fragments, unless the peer insists on the most.
        let refusal = Message::reject(reason::FRAGMENTS, false);
        let refusal = refusal.with(reject::FRAGMENTS, MOST_FRAGMENTS as u64);
        stage.incoming()?.0.reject(&refusal.bytes)?;
        let mut session = stage.accept()?;

        let is_request = |message: &Message| message.is(PutReq) || message.is(GetReq);
        let held = (0..session.depth).map(|_| session.find(is_request));
        let held = held.collect::<Result<Vec<_>>>()?;
        // The credits of the GET_REQs among them go back only once this end has spent its own.
        let owed = std::mem::take(&mut session.owed);
        let mut traffic = Traffic::new(&mut session, MOST_FRAGMENTS);
        for operation in [GET, GET, PUT].repeat(REQUESTS / 3) {
            traffic.start(operation, 65536)?;
        }
        traffic.flush()?;
        ensure!(traffic.session.credits == 0, "credits are left");
        traffic.session.owed += owed;
        // Answers need not come in the order of their requests.
        held.into_iter()
            .rev()
            .try_for_each(|request| traffic.handle(request))?;
        traffic.finish(REQUESTS)?;
        part(session)
    });
    vec![case.cued(CUE, true)]
}
