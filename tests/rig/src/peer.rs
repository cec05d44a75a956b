// SPDX-License-Identifier: GPL-2.0

//! Runs the scripted peer in guest b, against the driver in guest a. See
//! `Documentation/dev/testing.md`.

use crate::guest::{host_file, Guest, Watched};
use crate::node::Node;
use crate::pairing::Driver;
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
            .context("run the scripted peer, which scripts/test/rig.sh builds")?;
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
        // There are too few privileged ports for its floods.
        self.a.set_parameter("require_privileged_port", 0)?;
        batch(b, &|address| format!("address add {address} dev eth0"))?;
        // The RDMA core can miss a prompt answer to ARP, and then waits out its whole timeout.
        let card = b.hardware_address(0)?;
        batch(a, &|address| {
            format!("neigh replace {address} lladdr {card} dev eth0")
        })?;
        let result = body()?;
        batch(a, &|address| format!("neigh del {address} dev eth0"))?;
        b.run(&format!("/sbin/ip address flush dev eth0 to {ADDRESSES}"))?;
        Ok(result)
    }

    /// Lets it claim more NIDs than it has addresses.
    pub fn allow_any_nid(&self) -> Result<()> {
        match self.a.driver {
            Driver::Rust => self.a.set_parameter("require_nid_address", 0),
            Driver::C => Ok(()),
        }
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
