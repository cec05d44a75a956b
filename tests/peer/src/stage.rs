// SPDX-License-Identifier: GPL-2.0

//! One scripted node, and the steps of its handshakes in both roles.

use crate::lnet::{self, Lnet};
use crate::message::*;
use crate::session::Session;
use crate::verbs::{Answer, Endpoint, TICK};
use anyhow::{bail, ensure, Context, Result};
use clap::Args;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

const SERVICE: u16 = 987;
/// The driver's default `peer_credits`.
pub const QUEUE_DEPTH: usize = 8;
pub const RECEIVES: usize = 2 * QUEUE_DEPTH + 2;

#[derive(Args)]
pub struct Setting {
    /// The address of the node under test
    #[arg(long)]
    driver: Ipv4Addr,
    /// The first of this node's addresses to use
    #[arg(long)]
    first: Ipv4Addr,
    /// The LNet of the node under test
    #[arg(long)]
    pub lnet: Lnet,
    /// Seconds that any wait for the driver may take
    #[arg(long, default_value_t = 30)]
    limit: u64,
    /// The file whose appearance ends all that is held open
    #[arg(long)]
    until: PathBuf,
}

impl Setting {
    pub fn address(&self, index: u32) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.first.to_bits() + index)
    }

    pub fn is_over(&self) -> bool {
        self.until.exists()
    }

    pub fn wait_until_over(&self) {
        while !self.is_over() {
            sleep(TICK);
        }
    }
}

pub struct Stage<'a> {
    pub setting: &'a Setting,
    address: Ipv4Addr,
    /// The NID that it claims.
    pub nid: u64,
    pub big_endian: bool,
    /// It offers and grants both extensions.
    pub extended: bool,
    listener: Option<Endpoint>,
}

impl<'a> Stage<'a> {
    pub fn new(setting: &'a Setting, address: Ipv4Addr) -> Self {
        Self {
            setting,
            address,
            nid: lnet::nid(address),
            big_endian: false,
            extended: false,
            listener: None,
        }
    }

    fn limit(&self) -> Duration {
        Duration::from_secs(self.setting.limit)
    }

    /// A CONNREQ that the driver has no reason to refuse.
    pub fn request(&self) -> Message {
        Message::new(Kind::ConnReq, self.big_endian)
            .with(FROM, self.nid)
            .with(FROM_STAMP, 0x0102_0304_0506_0708)
            .with(TO, lnet::nid(self.setting.driver))
            .with(DEPTH, QUEUE_DEPTH as u64)
            .with(FRAGMENTS, MOST_FRAGMENTS as u64)
            .with(MESSAGE_SIZE, MESSAGE_LIMIT as u64)
            .with(CREDITS, if self.extended { OFFER } else { 0 })
    }

    fn create_queues(&self, endpoint: &mut Endpoint, receives: usize) -> Result<()> {
        if self.extended {
            endpoint.receive_size = LONG_MESSAGE_LIMIT;
        }
        endpoint.create_queues(receives)
    }

    /// The CONNACK that grants all of `request`.
    pub fn grant(&self, request: &Message) -> Message {
        let mut ack = (self.request())
            .with(CREDITS, 0)
            .with(TYPE, Kind::ConnAck as u64)
            .with(TO_STAMP, request.get(FROM_STAMP))
            .with(DEPTH, request.get(DEPTH))
            .with(FRAGMENTS, request.get(FRAGMENTS));
        ack.bytes.extend(TRAILER.iter().filter(|_| self.extended));
        ack
    }

    /// Sends a request. Without `receives` there is no queue pair, and the handshake cannot end.
    pub fn start_connect(&self, request: &Message, receives: Option<usize>) -> Result<Endpoint> {
        let driver = SocketAddrV4::new(self.setting.driver, SERVICE);
        let mut endpoint = Endpoint::towards(self.address, driver, self.limit())?;
        if let Some(receives) = receives {
            self.create_queues(&mut endpoint, receives)?;
        }
        endpoint.request(&request.bytes)?;
        Ok(endpoint)
    }

    /// Waits for the answer to a request: a connection, or the reject.
    pub fn conclude(
        &self,
        endpoint: Endpoint,
        request: &Message,
    ) -> Result<Result<Session, Message>> {
        let ack = match endpoint.answer()? {
            Answer::Accepted(data) => Message::received(data),
            Answer::Rejected(data) => return Ok(Err(Message::received(data))),
        };
        let echoes = [
            (TO, FROM),
            (TO_STAMP, FROM_STAMP),
            (DEPTH, DEPTH),
            (FRAGMENTS, FRAGMENTS),
        ];
        let extends = ack
            .bytes
            .get(56..)
            .is_some_and(|rest| rest.starts_with(TRAILER));
        let echoed = |&(answer, asked)| ack.get(answer) == request.get(asked);
        ensure!(
            ack.is(Kind::ConnAck) && extends == self.extended && echoes.iter().all(echoed),
            "the driver granted {ack:x?}"
        );
        Ok(Ok(Session::new(self, endpoint, request, &ack)))
    }

    /// Sends a request that must be rejected, and returns the reject.
    pub fn provoke(&self, request: &Message) -> Result<Message> {
        let deadline = Instant::now() + self.limit();
        loop {
            match self.conclude(self.start_connect(request, Some(0))?, request)? {
                Ok(_) => bail!("it was granted"),
                // siw loses the data if TCP merges it with the end of the stream.
                Err(reject) if reject.bytes.is_empty() && Instant::now() < deadline => {}
                Err(reject) => return Ok(reject),
            }
        }
    }

    pub fn connect_with(&self, request: &Message, receives: Option<usize>) -> Result<Session> {
        match self.conclude(self.start_connect(request, receives)?, request)? {
            Ok(session) => Ok(session),
            Err(reject) => bail!("rejected with reason {}", reject.get(reject::REASON)),
        }
    }

    pub fn connect(&self) -> Result<Session> {
        self.connect_with(&self.request(), Some(RECEIVES))
    }

    pub fn listen(&mut self) -> Result<()> {
        let local = SocketAddrV4::new(self.address, SERVICE);
        self.listener = Some(Endpoint::listen(local, self.limit())?);
        Ok(())
    }

    /// Waits for the driver to connect.
    pub fn incoming(&self) -> Result<(Endpoint, Message)> {
        let listener = self.listener.as_ref().context("the case has no cue")?;
        loop {
            if let Some((endpoint, data)) = listener.next_request()? {
                return Ok((endpoint, Message::received(data)));
            }
            ensure!(!self.setting.is_over(), "the driver did not connect");
            listener.wait()?;
        }
    }

    /// Accepts a request, with what `change` makes of the right answer.
    pub fn admit(
        &self,
        (mut endpoint, request): (Endpoint, Message),
        change: impl FnOnce(Message) -> Message,
    ) -> Result<Session> {
        let ack = change(self.grant(&request));
        self.create_queues(&mut endpoint, RECEIVES)?;
        endpoint.accept(&ack.bytes)?;
        Ok(Session::new(self, endpoint, &ack, &request))
    }

    pub fn accept(&self) -> Result<Session> {
        self.admit(self.incoming()?, |ack| ack)
    }

    /// Accepts if the driver has been told to connect, and connects otherwise.
    pub fn open(&self) -> Result<Session> {
        match self.listener {
            Some(_) => self.accept(),
            None => self.connect(),
        }
    }
}
