// SPDX-License-Identifier: GPL-2.0

//! An open connection: envelopes, credits, and waiting for the driver.

use crate::lnet::{self, Lnet, GET, OPERATION, REPLY, TAG};
use crate::message::*;
use crate::stage::Stage;
use crate::verbs::{Endpoint, TICK};
use anyhow::{bail, ensure, Context, Result};
use std::time::Instant;

pub struct Session {
    pub endpoint: Endpoint,
    pub lnet: Lnet,
    pub nid: u64,
    pub depth: u64,
    /// Credited messages that this end may send.
    pub credits: u64,
    /// Credits that are due to the driver.
    pub owed: u64,
    big_endian: bool,
    envelope: [(Field, u64); 4],
    tags: u64,
    /// siw may have overlooked the first message, and looks again when another follows.
    in_doubt: bool,
    /// On iWARP the end that accepted must not send first, or its answer may be taken as too long.
    muted: bool,
    /// The message that ended that, until it is asked for.
    first: Option<Vec<u8>>,
}

impl Session {
    /// `ours` and `theirs` are the two halves of the handshake.
    pub fn new(stage: &Stage<'_>, endpoint: Endpoint, ours: &Message, theirs: &Message) -> Self {
        let depth = ours.get(DEPTH).min(theirs.get(DEPTH));
        Self {
            lnet: stage.setting.lnet,
            nid: ours.get(FROM),
            depth,
            credits: depth,
            owed: 0,
            big_endian: stage.big_endian,
            envelope: [
                (FROM, ours.get(FROM)),
                (FROM_STAMP, ours.get(FROM_STAMP)),
                (TO, theirs.get(FROM)),
                (TO_STAMP, theirs.get(FROM_STAMP)),
            ],
            tags: 0,
            in_doubt: endpoint.is_iwarp() && ours.is(Kind::ConnReq),
            muted: endpoint.is_iwarp() && ours.is(Kind::ConnAck),
            first: None,
            endpoint,
        }
    }

    /// A message with this connection's envelope, and zeros for the rest.
    pub fn message(&self, kind: Kind) -> Message {
        let blank = Message::new(kind, self.big_endian);
        (self.envelope.iter()).fold(blank, |message, &(field, value)| message.with(field, value))
    }

    /// A number that no other request on this connection has.
    pub fn tag(&mut self) -> u64 {
        self.tags += 1;
        self.tags
    }

    /// A message that carries a new PUT or GET of `len` bytes. Its tag is also its cookie.
    pub fn request(&mut self, kind: Kind, operation: u64, len: usize) -> Message {
        let tag = self.tag();
        let message = self.lnet.request(self.message(kind), operation, len, tag);
        match kind {
            Kind::Immediate | Kind::ImmediateFirst => message,
            _ => message.with(REQUEST_COOKIE, tag),
        }
    }

    /// Sends a message as it is.
    pub fn send(&mut self, message: &Message) -> Result<()> {
        if self.muted {
            self.first = self.receive()?;
        }
        self.endpoint.send(&message.bytes, message.invalidate)
    }

    /// Sends a message by the rules: it spends a credit if it must, and returns those that are owed.
    pub fn speak(&mut self, message: Message) -> Result<()> {
        let credited = [
            Kind::Immediate,
            Kind::PutReq,
            Kind::GetReq,
            Kind::ImmediateFirst,
            Kind::ImmediateNext,
            Kind::ShortGet,
        ];
        if credited.into_iter().any(|kind| message.is(kind)) {
            while self.credits == 0 {
                self.next().context("waiting for a credit")?;
            }
            self.credits -= 1;
        }
        let owed = std::mem::take(&mut self.owed);
        self.send(&message.with(CREDITS, owed))
    }

    /// Waits for a message, or for the end of the connection.
    fn listen(&mut self) -> Result<Option<Message>> {
        let bytes = match self.first.take() {
            None => self.receive()?,
            first => first,
        };
        (bytes.map(|bytes| self.account(Message::received(bytes)))).transpose()
    }

    fn receive(&mut self) -> Result<Option<Vec<u8>>> {
        self.muted = false;
        let (start, mut nudge) = (Instant::now(), 2 * TICK);
        loop {
            let closed = self.endpoint.is_closed()?;
            if let Some(bytes) = self.endpoint.receive()? {
                return Ok(Some(bytes));
            }
            if closed {
                return Ok(None);
            }
            ensure!(start.elapsed() < self.endpoint.limit, "nothing happened");
            if self.in_doubt && start.elapsed() > nudge {
                nudge = 2 * start.elapsed();
                self.send(&self.message(Kind::Noop))?;
            } else {
                self.endpoint.wait()?;
            }
        }
    }

    fn account(&mut self, message: Message) -> Result<Message> {
        self.in_doubt &= message.is(Kind::Noop);
        self.credits += message.get(CREDITS);
        // The credit of a PUT_REQ is due only after its PUT_DONE.
        let due = [
            Kind::Immediate,
            Kind::GetReq,
            Kind::PutDone,
            Kind::ImmediateFirst,
            Kind::ImmediateNext,
            Kind::ShortGet,
        ];
        self.owed += u64::from(due.into_iter().any(|kind| message.is(kind)));
        ensure!(self.owed <= self.depth, "the driver sent without a credit");
        Ok(message)
    }

    pub fn next(&mut self) -> Result<Message> {
        self.listen()?.context("the connection closed")
    }

    /// Skips to the next message that is `wanted`.
    pub fn find(&mut self, wanted: impl Fn(&Message) -> bool) -> Result<Message> {
        loop {
            let message = self.next()?;
            if wanted(&message) {
                return Ok(message);
            }
        }
    }

    pub fn expect(&mut self, kind: Kind) -> Result<Message> {
        self.find(|message| message.is(kind))
            .with_context(|| format!("waiting for a {}", kind.name()))
    }

    pub fn expect_close(&mut self) -> Result<()> {
        while self.listen().context("waiting for a close")?.is_some() {}
        Ok(())
    }

    /// Shows that the connection still carries messages, and that all before have been handled.
    pub fn ping(&mut self) -> Result<()> {
        let tag = self.start_ping()?;
        self.finish_ping(tag)
    }

    pub fn start_ping(&mut self) -> Result<u64> {
        let ping = self.request(Kind::Immediate, GET, 64);
        let tag = ping.get(TAG);
        self.speak(ping).map(|()| tag)
    }

    pub fn finish_ping(&mut self, tag: u64) -> Result<()> {
        let is_reply = |message: &Message| {
            message.is(Kind::Immediate)
                && (message.get(OPERATION), message.get(TAG)) == (REPLY, tag)
        };
        let reply = self.find(is_reply).context("waiting for a ping's reply")?;
        if self.lnet == Lnet::Mini && !reply.bytes.ends_with(&lnet::pattern(tag, 64)) {
            bail!("a ping's reply is {reply:x?}");
        }
        Ok(())
    }

    /// Waits for a ping from the driver's node, and answers it.
    pub fn answer_ping(&mut self) -> Result<()> {
        let ping = self.find(|it| it.is(Kind::Immediate) && it.get(OPERATION) == GET)?;
        let data = self.lnet.wanted_by(&ping, self.nid);
        let reply = lnet::answer(self.message(Kind::Immediate), &ping, REPLY, data.len());
        self.speak(reply.with_payload(&data))
    }
}
