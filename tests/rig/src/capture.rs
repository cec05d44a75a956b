// SPDX-License-Identifier: GPL-2.0

//! Provokes each kind of message from the C driver, and saves one of each as commented hex.
//!
//! The comments state what was configured and asked for, not what the bytes say.

use crate::host::{Lustre, Nid, Op, Transfer};
use crate::node::Node;
use crate::wire::{Kind, Message};
use anyhow::{ensure, Context, Result};
use std::fmt::Write;
use std::fs;
use std::path::Path;

const SMALL: u32 = 1000;
const BULK: u32 = 65536;

struct Capture<'a> {
    a: &'a Node<'a>,
    b: &'a Node<'a>,
    directory: &'a Path,
    version: String,
}

pub fn run(a: &Node<'_>, b: &Node<'_>, directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)?;
    let version = a.guest.run("lctl --version")?;
    let version = version.split_whitespace().last().context("no version")?;
    let version = version.split('_').next().unwrap_or(version).to_owned();
    let capture = Capture {
        a,
        b,
        directory,
        version,
    };
    for step in [
        Capture::transfers,
        Capture::refusals,
        Capture::queue_depth,
        Capture::wrong_net,
        Capture::stale,
        Capture::race,
        Capture::checksums,
    ] {
        step(&capture)?;
        a.down_with(b)?;
    }
    Ok(())
}

fn of(kind: Kind) -> impl Fn(&Message) -> bool {
    move |message| message.kind == kind
}

impl Capture<'_> {
    fn up(&self, of_a: &str, of_b: &str) -> Result<()> {
        self.a.up(of_a)?;
        self.b.up(of_b)
    }

    fn record(&self, action: impl FnOnce() -> Result<()>) -> Result<Vec<Message>> {
        self.a.guest.record(action)
    }

    fn transfers(&self) -> Result<()> {
        let Self { a, b, .. } = self;
        self.up("", "")?;
        let seen = self.record(|| a.ping(b))?;
        let facts = "The first connection between two new NIs, both with peer_credits=8.";
        self.save("connreq", &seen, of(Kind::ConnReq), facts)?;
        self.save("connack", &seen, of(Kind::ConnAck), facts)?;
        let facts = "The GET of an lnetctl ping, the first message after connack: no payload.";
        self.save("immediate", &seen, of(Kind::Immediate), facts)?;

        let run = |op, size| self.record(|| a.transfer(b, &[Transfer::new(op, size)]));
        let facts = format!("The PUT of an lst read of {SMALL} bytes.");
        let is_payload = |m: &Message| m.kind == Kind::Immediate && m.bytes.len() > SMALL as usize;
        self.save(
            "immediate-payload",
            &run(Op::Put, SMALL)?,
            is_payload,
            &facts,
        )?;

        let seen = run(Op::Put, BULK)?;
        let facts = format!("One PUT of {BULK} bytes (lst read): put-req, put-ack, put-done.");
        self.save("put-req", &seen, of(Kind::PutReq), &facts)?;
        self.save("put-ack", &seen, of(Kind::PutAck), &facts)?;
        self.save("put-done", &seen, of(Kind::PutDone), &facts)?;

        let seen = run(Op::Get, BULK)?;
        let facts = format!("One GET of {BULK} bytes (lst write): get-req, get-done.");
        self.save("get-req", &seen, of(Kind::GetReq), &facts)?;
        self.save("get-done", &seen, of(Kind::GetDone), &facts)
    }

    fn refusals(&self) -> Result<()> {
        let Self { a, b, .. } = self;
        self.up("", "")?;
        Lustre::discard(b.guest, a.nid(), Lustre::BULK_PORTAL)?;
        for (op, kind, name) in [
            (Op::Put, Kind::PutNak, "put-nak"),
            (Op::Get, Kind::GetDone, "get-done-no-match"),
        ] {
            let transfer = Transfer::new(op, BULK);
            let start = || a.host.start_load(&[a.flow(b, &transfer)]);
            let seen = a.guest.record_until(start, of(kind))?;
            let facts =
                format!("Answers a request for {BULK} bytes that an LNet drop rule discarded.");
            self.save(name, &seen, of(kind), &facts)?;
        }
        Lustre::stop_discarding(b.guest)
    }

    fn queue_depth(&self) -> Result<()> {
        self.up("peer_credits=32 keepalive=1 timeout=4", "")?;
        let seen = self.record(|| self.a.ping(self.b))?;
        let facts = "10.0.0.1 has peer_credits=32 and connects; 10.0.0.2 has peer_credits=8.";
        self.save("connreq-depth-32", &seen, of(Kind::ConnReq), facts)?;
        self.save("reject-queue-depth", &seen, of(Kind::Reject), facts)?;

        let facts = "A keepalive on an idle connection.";
        let seen = self.a.guest.record_until(|| Ok(()), of(Kind::Noop))?;
        self.save("noop", &seen, of(Kind::Noop), facts)
    }

    fn wrong_net(&self) -> Result<()> {
        let Self { a, b, .. } = self;
        a.load_driver("")?;
        a.net_add(1)?;
        b.up("")?;
        let seen = self.record(|| a.reaches(Nid { net: 1, ..b.nid() }).map(drop))?;
        let facts =
            "Answers a request from 10.0.0.1@o2ib1 for 10.0.0.2@o2ib1, which does not exist.";
        self.save("reject-fatal", &seen, of(Kind::Reject), facts)
    }

    fn stale(&self) -> Result<()> {
        let Self { a, b, .. } = self;
        self.up("", "")?;
        a.ping(b)?;
        b.crash()?;
        b.up("")?;
        let seen = self.record(|| b.ping(a))?;
        let facts = "Answers a peer that restarted unnoticed. Both have peer_credits=8.";
        self.save("reject-stale", &seen, of(Kind::Reject), facts)
    }

    fn race(&self) -> Result<()> {
        let Self { a, b, .. } = self;
        self.up("", "")?;
        a.guest.impair("delay 600ms")?;
        b.guest.impair("delay 600ms")?;
        let seen = self.record(|| a.ping_each_other(b))?;
        a.guest.repair()?;
        b.guest.repair()?;
        let facts = "Both nodes connected at once. Both have peer_credits=8.";
        self.save("reject-race", &seen, of(Kind::Reject), facts)
    }

    fn checksums(&self) -> Result<()> {
        let Self { a, b, .. } = self;
        self.up("cksum=1", "")?;
        let seen = self.record(|| a.ping(b))?;
        let facts = "Sent with cksum=1 and peer_credits=8, and accepted by the peer.";
        self.save("connreq-cksum", &seen, of(Kind::ConnReq), facts)?;
        let facts = format!("The GET of an lnetctl ping: no payload.\n{facts}");
        self.save("immediate-cksum", &seen, of(Kind::Immediate), &facts)
    }

    /// Writes the first of `seen` that is `wanted` to `name.hex`.
    fn save(
        &self,
        name: &str,
        seen: &[Message],
        wanted: impl Fn(&Message) -> bool,
        facts: &str,
    ) -> Result<()> {
        let message = seen
            .iter()
            .find(|m| wanted(m))
            .with_context(|| format!("no {name} was sent"))?;
        ensure!(!message.is_big_endian(), "{name} is big-endian");
        let carrier = match message.kind {
            Kind::ConnReq => "CM private data after the 36-byte rdma_cm header",
            Kind::ConnAck | Kind::Reject => "CM private data, with its padding",
            _ => "The payload of one SEND",
        };
        let comment = format!(
            "SPDX-License-Identifier: GPL-2.0\n\
            Sent by the C driver of Lustre {}, little-endian, over RoCEv2.\n\
            From {}@o2ib to {}@o2ib. {carrier}: {} bytes.\n{facts}",
            self.version,
            message.from,
            message.to,
            message.bytes.len()
        );

        let mut text = String::new();
        for line in comment.lines() {
            writeln!(text, "# {line}")?;
        }
        for row in message.bytes.chunks(16) {
            let row: Vec<_> = row.iter().map(|byte| format!("{byte:02x}")).collect();
            writeln!(text, "{}", row.join(" "))?;
        }
        let path = self.directory.join(name).with_extension("hex");
        fs::write(&path, text)?;
        println!("Wrote {}", path.display());
        Ok(())
    }
}
