// SPDX-License-Identifier: GPL-2.0

//! Many nodes' connections to guest a, which the scripted peer supplies.

use crate::fault::Fault;
use crate::guest::Watched;
use crate::node::Node;
use crate::peer::Peer;
use anyhow::{ensure, Result};
use std::cell::Cell;

const ORDERS: &str = "/run/crowd";
/// Well within the default of `max_conns_per_host`.
const CONNECTIONS_PER_ADDRESS: u32 = 100;

pub struct Crowd<'n> {
    a: &'n Node<'n>,
    b: &'n Node<'n>,
    size: u32,
    peer: Watched<'n>,
    lines: Cell<u32>,
}

impl<'n> Crowd<'n> {
    /// Holds connections from `size` NIDs to a, which must be up, while `body` runs.
    pub fn with<T>(
        a: &'n Node<'n>,
        b: &'n Node<'n>,
        size: u32,
        body: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<T> {
        let (peer, hosts) = (Peer::new(a, b), size.div_ceil(CONNECTIONS_PER_ADDRESS));
        peer.allow_any_nid()?;
        peer.with_addresses(hosts as usize, || {
            b.guest.run(&format!("rm -f {ORDERS}; mkfifo {ORDERS}"))?;
            let options = format!("--count {size} --hosts {hosts} --nids {size} --orders {ORDERS}");
            let crowd = Self {
                a,
                b,
                size,
                peer: peer.start(&format!("crowd {options}"))?,
                lines: Cell::new(0),
            };
            crowd.expect_all_connected()?;
            let result = body(&crowd)?;
            crowd.tell("end")?;
            while !crowd.peer.has_ended()? {
                b.guest.run("usleep 200000")?;
            }
            crowd.peer.finish().map(|_| result)
        })
    }

    fn tell(&self, order: &str) -> Result<()> {
        let command = format!("echo {order} 1<>{ORDERS}");
        self.b.guest.run(&command).map(drop)
    }

    fn expect(&self, wanted: &str) -> Result<()> {
        self.lines.set(self.lines.get() + 1);
        let line = self.peer.line(self.lines.get())?;
        ensure!(line == wanted, "the crowd said {line:?}, not {wanted:?}");
        Ok(())
    }

    fn expect_all_connected(&self) -> Result<()> {
        self.expect(&format!("granted {}", self.size))
    }

    fn order(&self, order: &str) -> Result<()> {
        self.tell(order)?;
        self.expect("done")
    }

    /// Sends pings one at a time, with the connections taking turns.
    pub fn ping(&self, count: u32) -> Result<()> {
        self.order(&format!("ping {count}"))
    }

    /// Has every connection send a ping before any reply is awaited, so many times.
    pub fn ping_together(&self, rounds: u32) -> Result<()> {
        self.order(&format!("together {rounds}"))
    }

    /// Runs `body` while one connection is stuck in an upcall. It needs the test hooks.
    pub fn with_one_stalled<T>(&self, body: impl FnOnce() -> Result<T>) -> Result<T> {
        let stall = Fault::new(self.a, "slow_upcall");
        stall.arm(u32::MAX, 1, 1)?;
        self.order("ask")?;
        stall.wait_for_hits(1)?;
        let result = body();
        stall.disarm()?;
        self.order("collect")?;
        result
    }

    /// Has a drop every connection at once. Each must be granted again at the first request, and a
    /// must connect to nobody. Gives the number of lines that a logged.
    pub fn drop_and_return(&self) -> Result<usize> {
        let Self { a, size, .. } = *self;
        let sent = || anyhow::Ok([a.guest.cm_sent("req")?, a.guest.cm_sent("rej")?]);
        let (before, lines) = (sent()?, a.rust_log()?.len());

        a.host.disconnect_all(a.guest)?;
        self.tell("return")?;
        self.expect_all_connected()?;
        self.ping(size)?;

        let after = sent()?;
        ensure!(
            after == before,
            "a's requests and rejects went from {before:?} to {after:?}"
        );
        Ok(a.rust_log()?.len() - lines)
    }
}
