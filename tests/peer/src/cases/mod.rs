// SPDX-License-Identifier: GPL-2.0

//! The scripts. Each checks what the driver does on the wire, and says what it must have reported.

mod bulk;
mod envelopes;
mod extensions;
mod handshakes;
mod headers;
mod rejects;
mod sequences;
mod silence;
mod steps;
mod transfers;

use crate::message::{Kind::*, Message};
use crate::session::Session;
use crate::stage::Stage;
use anyhow::Result;
use clap::ValueEnum;

#[derive(Clone, Copy, ValueEnum)]
pub enum Group {
    /// Each field of a CONNREQ and a CONNACK, and rejects that invite another try
    Handshakes,
    /// Rejects that end an attempt
    Refusals,
    /// Rejects for a race, under either rule for who wins it
    Races,
    /// Each field of the common header, and lengths
    Envelopes,
    /// Each field of the common header, in each type of message that spends a credit
    RequestEnvelopes,
    /// The same in each type of answer
    AnswerEnvelopes,
    /// Each field of the LNet header
    Headers,
    /// Cookies, descriptors, statuses and WRITEs
    Transfers,
    /// Credits, and messages out of order
    Sequences,
    /// The messages of the extensions, with and without an agreement on them
    Extensions,
    /// Silence at each step
    Silence,
    /// 1 MiB under several fragment limits
    FragmentLimits,
    /// Every credit in use, with the most fragments
    FullQueues,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Device {
    Rxe,
    Siw,
    /// The strict adapter.
    Adapter,
    /// The same behind swiotlb, where whole bounce pages stand in for a sink.
    Swiotlb,
}

impl Group {
    pub fn cases(self, device: Device) -> Vec<Case> {
        let iwarp = device == Device::Siw;
        match self {
            Self::Handshakes => [
                handshakes::requests(iwarp),
                handshakes::answers(iwarp),
                rejects::retried(),
            ]
            .into_iter()
            .flatten()
            .collect(),
            Self::Refusals => rejects::refusals(iwarp),
            Self::Races => rejects::races(),
            Self::Envelopes => envelopes::some(),
            Self::RequestEnvelopes => envelopes::all(&[Immediate, PutReq, GetReq]),
            Self::AnswerEnvelopes => envelopes::all(&[PutAck, PutNak, PutDone, GetDone]),
            Self::Headers => headers::cases(),
            Self::Transfers => transfers::cases(device),
            Self::Sequences => sequences::cases(),
            Self::Extensions => extensions::cases(),
            Self::Silence => silence::cases(iwarp),
            Self::FragmentLimits => bulk::fragment_limits(),
            Self::FullQueues => bulk::full_queues(),
        }
    }
}

/// What the driver must have said of a case.
pub enum Outcome {
    /// That it ended a connection or an attempt, with these words, or with one of those between `|`.
    Closed(String),
    /// That it turned a request down, with these words.
    Refused(String),
    /// That it failed one message, with these words.
    Warned(String),
    /// Nothing against the peer.
    Unremarkable,
}

type Script = dyn Fn(&mut Stage<'_>) -> Result<Outcome> + Sync;
/// Makes a faulty message of a sound one.
type Change = fn(Message) -> Message;

pub struct Case {
    pub name: String,
    /// What the driver's node must send for it, and whether that then succeeds: `ping`, or
    /// minilnet's commands with `&` between them.
    pub cue: Option<(&'static str, bool)>,
    pub needs_minilnet: bool,
    /// It waits for a timeout.
    pub is_slow: bool,
    pub script: Box<Script>,
}

impl Case {
    fn new(
        name: impl Into<String>,
        script: impl Fn(&mut Stage<'_>) -> Result<Outcome> + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            cue: None,
            needs_minilnet: false,
            is_slow: false,
            script: Box::new(script),
        }
    }

    fn cued(mut self, commands: &'static str, succeeds: bool) -> Self {
        self.cue = Some((commands, succeeds));
        self.needs_minilnet |= commands != PING;
        self
    }

    fn minilnet_only(mut self) -> Self {
        self.needs_minilnet = true;
        self
    }

    fn slow(mut self) -> Self {
        self.is_slow = true;
        self
    }
}

const PING: &str = "ping";
const TRUNCATED: &str = "a truncated message";

/// The driver must now close the connection, for the reason in `words`.
fn closes(session: &mut Session, words: &str) -> Result<Outcome> {
    session.expect_close()?;
    Ok(Outcome::Closed(words.to_owned()))
}

/// The connection must still work.
fn survives(session: &mut Session) -> Result<Outcome> {
    session.ping()?;
    Ok(Outcome::Unremarkable)
}
