// SPDX-License-Identifier: GPL-2.0

//! A listener that rejects the driver's requests.

use super::{survives, Case, Change, Outcome, PING};
use crate::message::{reason::*, reject, Message, ALL_ONES, LNET_MAGIC, MAGIC, VERSION};
use crate::session::Session;
use crate::stage::Stage;
use anyhow::{ensure, Result};
use std::time::{Duration, Instant};

const INVALID: &str = "it found the request invalid";
const UNCLAIMED: &str = "no NI answers on that address";

fn turn_down(stage: &Stage<'_>, reason: u64, change: Change) -> Result<()> {
    let refusal = change(Message::reject(reason, stage.big_endian));
    stage.incoming()?.0.reject(&refusal.bytes)
}

fn serve(mut session: Session) -> Result<Outcome> {
    session.answer_ping()?;
    survives(&mut session)
}

pub fn refusals(iwarp: bool) -> Vec<Case> {
    let bare = if iwarp {
        "its transport gave"
    } else {
        UNCLAIMED
    };
    #[rustfmt::skip]
    let table: [(_, _, Change, _); 16] = [
        ("as invalid", FATAL, |m| m, INVALID),
        ("for want of resources", NO_RESOURCES, |m| m, "it is out of resources"),
        ("for the port", SERVICE, |m| m, "it does not serve that port"),
        ("for reason 0", 0, |m| m, "the unknown reason 0"),
        ("for reason 255", 255, |m| m, "the unknown reason 255"),
        ("for depth 2", DEPTH, |m| m.with(reject::DEPTH, 2), "a queue depth of 2"),
        ("for the same depth", DEPTH, |m| m.with(reject::DEPTH, 8), "a queue depth of 8"),
        ("for the greatest depth", DEPTH, |m| m.with(reject::DEPTH, ALL_ONES), "depth of 65535"),
        ("for no fragments", FRAGMENTS, |m| m, "a limit of 0 fragments"),
        ("for 258 fragments", FRAGMENTS, |m| m.with(reject::FRAGMENTS, 258), "258 fragments"),
        ("of version 1", INCOMPATIBLE, |m| m.with(VERSION, 0x11), "only protocol version 0x11"),
        ("of the last version", RACE, |m| m.with(VERSION, ALL_ONES), "version 0xffff"),
        ("with LNet's magic", FATAL, |m| m.with(MAGIC, LNET_MAGIC), INVALID),
        ("with a foreign magic", FATAL, |m| m.with(MAGIC, ALL_ONES), UNCLAIMED),
        ("cut after its reason", DEPTH, |m| m.cut(7), "a queue depth of 0"),
        ("of no bytes", FATAL, |m| m.cut(0), bare),
    ];
    let case = |(name, reason, change, words): (&str, _, _, &'static str)| {
        Case::new(format!("reject {name}"), move |stage| {
            turn_down(stage, reason, change)?;
            Ok(Outcome::Closed(words.to_owned()))
        })
        .cued(PING, false)
    };
    table.map(case).into()
}

pub fn retried() -> Vec<Case> {
    let garbled = |(name, reason)| {
        Case::new(
            format!("reject {name}, its other fields full"),
            move |stage| {
                turn_down(stage, reason, |refusal| {
                    use reject::*;
                    let fields = [PADDING, STAMP, DEPTH, FRAGMENTS, MESSAGE_SIZE];
                    (fields.into_iter()).fold(refusal, |m, field| m.with(field, ALL_ONES))
                })?;
                serve(stage.accept()?)
            },
        )
    };
    let shallow = Case::new("reject for depth 4, in the other byte order", |stage| {
        stage.big_endian = true;
        turn_down(stage, DEPTH, |m| m.with(reject::DEPTH, 4))?;
        let session = stage.accept()?;
        ensure!(session.depth == 4, "it asked for {}", session.depth);
        serve(session)
    });
    let reasons = [
        ("as stale", STALE),
        ("as early", EARLY),
        ("as incompatible", INCOMPATIBLE),
    ];
    let cases = reasons.map(garbled).into_iter().chain([shallow]);
    cases.map(|case| case.cued(PING, true)).collect()
}

/// The C driver's releases disagree on who wins a race, so the driver must cope with either verdict.
pub fn races() -> Vec<Case> {
    let stubborn = Case::new("race that the peer claims, and gives up", |stage| {
        // The pauses double from 10 ms. The kernel's clock may cut each short by a tick.
        const REJECTS: u32 = 7;
        const PAUSES: Duration = Duration::from_millis(10 * ((1 << REJECTS) - 1 - REJECTS as u64));

        let refusal = Message::reject(RACE, false);
        let mut request = stage.incoming()?;
        let start = Instant::now();
        for _ in 0..REJECTS {
            request.0.reject(&refusal.bytes)?;
            request = stage.incoming()?;
        }
        let taken = start.elapsed();
        ensure!(taken >= PAUSES, "{REJECTS} retries took only {taken:?}");
        serve(stage.admit(request, |ack| ack)?)
    });
    let won = Case::new("race that the peer wins", |stage| {
        let (request, _) = stage.incoming()?;
        let session = stage.connect()?;
        request.reject(&Message::reject(RACE, false).bytes)?;
        serve(session)
    });
    let conceded = Case::new("race that the peer concedes", |stage| {
        let request = stage.incoming()?;
        let mut own = stage.connect()?;
        own.answer_ping()?;
        own.ping()?;
        let mut other = stage.admit(request, |ack| ack)?;
        // LNet's answers take turns on the two connections, but credits return on their own.
        for session in [&mut own, &mut other] {
            super::sequences::cycle_credits(session)?;
        }
        Ok(Outcome::Unremarkable)
    });
    [stubborn, won, conceded]
        .map(|case| case.cued(PING, true))
        .into()
}
