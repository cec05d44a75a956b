// SPDX-License-Identifier: GPL-2.0

//! Well-behaved transfers by RDMA with minilnet, in both directions and with every byte checked.

use crate::lnet::{self, mini, pattern, ACK, GET, OPERATION, PAYLOAD_LENGTH, PUT, TAG};
use crate::message::*;
use crate::session::Session;
use crate::verbs::{Region, Window};
use anyhow::{bail, ensure, Context, Result};
use std::collections::{BTreeMap, VecDeque};

/// The bytes around each fragment, which must stay zero.
const GAP: usize = 8;

/// Memory for the driver to write.
pub struct Sink {
    region: Region,
    pub fragments: Vec<Window>,
}

impl Sink {
    pub fn new(session: &mut Session, len: usize, count: usize) -> Result<Self> {
        let region = session.endpoint.register(len + (count + 1) * GAP)?;
        let whole = session.endpoint.window(region);
        let start = |index| len * index / count;
        let fragment = |index| Window {
            address: whole.address + (start(index) + (index + 1) * GAP) as u64,
            len: start(index + 1) - start(index),
            ..whole
        };
        let fragments = (0..count).map(fragment).collect();
        Ok(Self { region, fragments })
    }

    /// Fails unless `done` reports all of the pattern of `seed`, and that alone has been written.
    fn verify(&self, session: &Session, done: &Message, seed: u64) -> Result<()> {
        let len = self.fragments.iter().map(|fragment| fragment.len).sum();
        ensure!(done.status() == len as i32, "status {}", done.status());
        let (data, mut expected) = (pattern(seed, len), vec![0; GAP]);
        let mut rest = &data[..];
        for fragment in &self.fragments {
            expected.extend_from_slice(rest.split_off(..fragment.len).unwrap_or_default());
            expected.extend([0; GAP]);
        }
        let found = session.endpoint.read(self.region, 0..expected.len());
        ensure!(found == expected, "a sink of {len} bytes has wrong ones");
        Ok(())
    }
}

/// Writes the start of `data` to the sink in a message of `kind`, and returns how much that took.
pub fn deliver(session: &mut Session, message: &Message, kind: Kind, data: &[u8]) -> Result<u64> {
    let mut rest = data;
    for Window { key, address, len } in message.sink(kind) {
        let part = rest.split_off(..len).context("the sink is too long")?;
        session.endpoint.write(part, key, address)?;
    }
    Ok((data.len() - rest.len()) as u64)
}

/// What a transfer waits for.
enum Pending {
    GetDone(Sink),
    /// The PUT_ACK for so many bytes, and then LNet's ACK.
    Put(usize),
    /// The end of this PUT_REQ.
    PutDone(Sink, Message),
}

pub struct Traffic<'a> {
    pub session: &'a mut Session,
    /// How many fragments this end's sinks have, and the driver's may have.
    fragments: usize,
    /// By this end's cookie.
    pending: BTreeMap<u64, Pending>,
    /// Messages that wait for a credit.
    backlog: VecDeque<Message>,
    served: usize,
}

impl<'a> Traffic<'a> {
    pub fn new(session: &'a mut Session, fragments: usize) -> Self {
        Self {
            session,
            fragments,
            pending: BTreeMap::new(),
            backlog: VecDeque::new(),
            served: 0,
        }
    }

    /// Queues a PUT or a GET.
    pub fn start(&mut self, operation: u64, len: usize) -> Result<()> {
        let (request, pending) = if operation == PUT {
            let request = self.session.request(Kind::PutReq, PUT, len);
            (request, Pending::Put(len))
        } else {
            let sink = Sink::new(self.session, len, self.fragments)?;
            let request = self.session.request(Kind::GetReq, GET, len);
            let request = request.with_sink(Kind::GetReq, &sink.fragments);
            (request, Pending::GetDone(sink))
        };
        self.pending.insert(request.get(TAG), pending);
        self.backlog.push_back(request);
        Ok(())
    }

    /// Sends what the credits allow.
    pub fn flush(&mut self) -> Result<()> {
        let count = self.backlog.len().min(self.session.credits as usize);
        for message in self.backlog.drain(..count) {
            self.session.speak(message)?;
        }
        if self.session.owed * 2 >= self.session.depth {
            self.session.speak(self.session.message(Kind::Noop))?;
        }
        Ok(())
    }

    /// Goes on until its own transfers have ended, and `requests` of the driver's.
    pub fn finish(mut self, requests: usize) -> Result<()> {
        loop {
            self.flush()?;
            if self.pending.is_empty() && self.backlog.is_empty() && self.served == requests {
                return self.session.ping();
            }
            let message = self.session.next()?;
            self.handle(message)?;
        }
    }

    pub fn handle(&mut self, message: Message) -> Result<()> {
        if message.is(Kind::PutReq) {
            self.expose(message)
        } else if message.is(Kind::GetReq) {
            let data = self.session.lnet.wanted_by(&message, self.session.nid);
            self.served += 1;
            self.write(&message, Kind::GetReq, &data)
        } else if message.is(Kind::PutAck) {
            let tag = message.get(COOKIE);
            let Some(&Pending::Put(len)) = self.pending.get(&tag) else {
                bail!("a PUT_ACK that answers nothing: {message:x?}");
            };
            self.write(&message, Kind::PutAck, &pattern(tag, len))
        } else if message.is(Kind::Noop) {
            Ok(())
        } else {
            self.end(&message)
        }
    }

    fn expose(&mut self, request: Message) -> Result<()> {
        let len = request.get(PAYLOAD_LENGTH) as usize;
        let (sink, tag) = (
            Sink::new(self.session, len, self.fragments)?,
            self.session.tag(),
        );
        let ack = (self.session.message(Kind::PutAck))
            .with(COOKIE, request.get(REQUEST_COOKIE))
            .with(SINK_COOKIE, tag)
            .with_sink(Kind::PutAck, &sink.fragments);
        self.pending.insert(tag, Pending::PutDone(sink, request));
        self.session.speak(ack)
    }

    fn write(&mut self, message: &Message, kind: Kind, data: &[u8]) -> Result<()> {
        let count = message.sink(kind).len();
        ensure!(count <= self.fragments, "a sink of {count} fragments");
        let (done, cookie) = match kind {
            Kind::GetReq => (Kind::GetDone, REQUEST_COOKIE),
            _ => (Kind::PutDone, SINK_COOKIE),
        };
        let written = deliver(self.session, message, kind, data)?;
        let done = (self.session.message(done))
            .with(COOKIE, message.get(cookie))
            .with(STATUS, written);
        self.session.speak(done)
    }

    fn end(&mut self, message: &Message) -> Result<()> {
        let is_ack = message.is(Kind::Immediate) && message.get(OPERATION) == ACK;
        let tag = message.get(if is_ack { TAG } else { COOKIE });
        match self.pending.remove(&tag) {
            Some(Pending::GetDone(sink)) if message.is(Kind::GetDone) => {
                sink.verify(self.session, message, tag)
            }
            Some(Pending::Put(len)) if is_ack => {
                let receipt = [mini::VERDICT, mini::LEN].map(|field| message.get(field));
                ensure!(receipt == [0, len as u64], "a PUT's ACK says {receipt:?}");
                Ok(())
            }
            Some(Pending::PutDone(sink, request)) if message.is(Kind::PutDone) => {
                self.served += 1;
                let ack = self.session.message(Kind::Immediate);
                self.backlog.push_back(lnet::answer(ack, &request, ACK, 0));
                sink.verify(self.session, message, request.get(mini::SEED))
            }
            _ => bail!("a message that answers nothing: {message:x?}"),
        }
    }
}
