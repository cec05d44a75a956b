// SPDX-License-Identifier: GPL-2.0

//! Runs the scripted peer in guest b, against the driver in guest a. See
//! `Documentation/scripted-peer.md`.

use crate::guest::{host_file, Guest, Job};
use crate::host::{Minilnet, Op, Transfer};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Context, Result};
use std::env;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Command;

/// The peer's addresses are this one and those after it.
pub const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 128);
const ADDRESSES: &str = "10.0.0.128/25";
/// The peer lets go of what it holds when this file exists.
const RELEASE: &str = "/run/peer.release";

/// A command in the background, which can be asked whether it has ended.
pub struct Watched<'a> {
    guest: &'a Guest,
    job: Job<'a>,
}

impl<'a> Watched<'a> {
    /// A guest has one at a time.
    pub fn start(guest: &'a Guest, command: &str) -> Result<Self> {
        guest.run("rm -f /run/watched.end; : >/run/watched")?;
        let job = guest.spawn(&format!(
            "trap 'cat /run/watched; : >/run/watched.end' EXIT; {{ {command}\n}} >>/run/watched"
        ))?;
        Ok(Self { guest, job })
    }

    pub fn has_ended(&self) -> Result<bool> {
        Ok(self.guest.try_run("[ -e /run/watched.end ]")?.success)
    }

    /// Waits for its first line, which is empty if it ends without one.
    pub fn first_line(&self) -> Result<String> {
        self.line(1)
    }

    /// The same for any line.
    pub fn line(&self, number: u32) -> Result<String> {
        let command = format!("usleep 100000; sed -n {number}p /run/watched");
        loop {
            let ended = self.has_ended()?;
            let line = self.guest.run(&command)?;
            if ended || line.ends_with('\n') {
                return Ok(line.trim().to_owned());
            }
        }
    }

    pub fn finish(self) -> Result<String> {
        self.job.finish()
    }
}

pub struct Peer<'n> {
    a: &'n Node<'n>,
    b: &'n Node<'n>,
}

/// Cargo builds it beside the rig.
fn program() -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name("peer"))
}

impl<'n> Peer<'n> {
    pub fn new(a: &'n Node<'n>, b: &'n Node<'n>) -> Self {
        Self { a, b }
    }

    fn arguments(&self, action: &str) -> String {
        let lnet = if self.a.has_minilnet() {
            "mini"
        } else {
            "real"
        };
        format!(
            "--driver {} --first {FIRST_ADDRESS} --lnet {lnet} --limit {} --until {RELEASE} {action}",
            self.a.guest.address,
            self.b.guest.seconds(30)
        )
    }

    /// Runs an action that needs no device on the host, and returns what it printed.
    pub fn ask(&self, action: &str) -> Result<String> {
        let output = Command::new(program()?)
            .args(self.arguments(action).split_whitespace())
            .output()
            .context("run the scripted peer, which scripts/rig.sh builds")?;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "peer {action}: {errors}");
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Gives guest b so many of the peer's addresses while `body` runs.
    pub fn with_addresses<T>(&self, count: usize, body: impl FnOnce() -> Result<T>) -> Result<T> {
        ensure!(count < 128, "{count} addresses do not fit in {ADDRESSES}");
        let batch = |guest: &Guest, line: &dyn Fn(Ipv4Addr) -> String| {
            let addresses = (FIRST_ADDRESS.to_bits()..).map(Ipv4Addr::from_bits);
            let lines = Vec::from_iter(addresses.take(count).map(line)).join("\n");
            guest.run(&format!("echo '{lines}' | /sbin/ip -batch -"))
        };
        let (a, b) = (self.a.guest, self.b.guest);
        batch(b, &|address| format!("address add {address} dev eth0"))?;
        // The RDMA core can miss a prompt answer to ARP, and then waits out its whole timeout.
        let card = b.run("cat /sys/class/net/eth0/address")?;
        let card = card.trim();
        batch(a, &|address| {
            format!("neigh replace {address} lladdr {card} dev eth0")
        })?;
        let result = body()?;
        batch(a, &|address| format!("neigh del {address} dev eth0"))?;
        b.run(&format!("/sbin/ip address flush dev eth0 to {ADDRESSES}"))?;
        Ok(result)
    }

    pub fn start(&self, action: &str) -> Result<Watched<'n>> {
        let (program, arguments) = (host_file(&program()?), self.arguments(action));
        // A connection takes three descriptors.
        let command = format!("ulimit -n 65536; {program} {arguments}");
        self.b.guest.run(&format!("rm -f {RELEASE}"))?;
        Watched::start(self.b.guest, &command)
    }

    pub fn release(&self) -> Result<()> {
        self.b.guest.run(&format!(": >{RELEASE}")).map(drop)
    }
}

/// The driver in guest b, whose traffic with a must go on whatever the scripted peer does.
pub struct Bystander<'n> {
    a: &'n Node<'n>,
    b: &'n Node<'n>,
    /// Those of a to b, by number.
    connections: Vec<String>,
}

impl<'n> Bystander<'n> {
    /// Both nodes must be up.
    pub fn connect(a: &'n Node<'n>, b: &'n Node<'n>) -> Result<Self> {
        b.ping(a)?;
        let connections = Self::connections(a, b)?;
        Ok(Self { a, b, connections })
    }

    fn connections(a: &Node<'_>, b: &Node<'_>) -> Result<Vec<String>> {
        let peers = Status::peers(a)?.entries("peers");
        let nid = b.nid().to_string();
        let peer = peers.iter().find(|peer| peer.values("nid") == [&nid]);
        let peer = peer.context("a does not know b")?;
        peer.expect("last_error", &[])?;
        ensure!(peer.sum("failed_transfers")? == 0, "{peer:?}");
        Ok(peer.values("number").into_iter().map(From::from).collect())
    }

    /// Moves verified data each way. The counters of a are no guide, as the peer's cases move them.
    fn transfer(&self) -> Result<()> {
        const SIZE: u32 = 8192;

        let Self { a, b, .. } = self;
        if !b.has_minilnet() {
            let transfers = [Op::Put, Op::Get].map(|op| Transfer::new(op, SIZE).repeat(1, 4));
            return (b.host).transfer(&transfers.each_ref().map(|it| b.flow(a, it)));
        }
        let keys = format!("to={} size={SIZE} timeout={}", a.nid(), b.guest.seconds(30));
        let [put, get] = ["put", "get"].map(|verb| Minilnet::command(&format!("{verb} {keys}")));
        (b.guest.run(&format!("{put}; {get}; usleep 50000"))).map(drop)
    }

    /// Keeps transferring until `done`, and fails if anything disturbs that.
    pub fn transfer_until(&self, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
        self.b.without_errors(self.b, || loop {
            let last = done()?;
            self.transfer().context("the good peer's traffic")?;
            if last {
                return Ok(());
            }
        })?;
        let connections = Self::connections(self.a, self.b)?;
        ensure!(
            connections == self.connections,
            "the good peer's connections went from {:?} to {connections:?}",
            self.connections
        );
        Ok(())
    }
}
