// SPDX-License-Identifier: GPL-2.0

//! The driver in guest b, whose traffic with a must go on whatever the scripted peer does.

use crate::host::{Minilnet, Op, Transfer};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Context, Result};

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
        let peer = Status::peer(a, b)?;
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
