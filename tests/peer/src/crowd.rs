// SPDX-License-Identifier: GPL-2.0

//! Many well-behaved nodes, which follow orders and print one line for each.
//!
//! Each connection needs a NID of its own, or a reply may come on another.

use crate::flood::Flood;
use crate::session::Session;
use crate::stage::Setting;
use anyhow::{bail, Context, Result};
use clap::Args;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

#[derive(Args)]
pub struct Crowd {
    #[command(flatten)]
    flood: Flood,
    /// A FIFO with one order a line: `ping COUNT`, `together ROUNDS`, `ask`, `collect`, `return` or `end`
    #[arg(long)]
    orders: PathBuf,
}

impl Crowd {
    pub fn run(&self, setting: &Setting) -> Result<()> {
        let orders = File::options().read(true).write(true).open(&self.orders)?;
        let mut held = self.flood.connect(setting)?;
        let mut asking: Option<(Session, u64)> = None;
        for order in BufReader::new(orders).lines() {
            match order?.split_whitespace().collect::<Vec<_>>()[..] {
                // The connections take turns.
                ["ping", count] => {
                    for turn in (0..held.len()).cycle().take(count.parse()?) {
                        held[turn].ping()?;
                    }
                }
                ["together", rounds] => {
                    for _ in 0..rounds.parse::<u32>()? {
                        let tags = held.iter_mut().map(Session::start_ping);
                        let tags = tags.collect::<Result<Vec<_>>>()?;
                        (held.iter_mut().zip(tags))
                            .try_for_each(|(session, tag)| session.finish_ping(tag))?;
                    }
                }
                // One of them sends a ping, and sits out until its reply is collected.
                ["ask"] => {
                    let mut session = held.pop().context("no connection")?;
                    let tag = session.start_ping()?;
                    asking = Some((session, tag));
                }
                ["collect"] => {
                    let (mut session, tag) = asking.take().context("nothing was asked")?;
                    session.finish_ping(tag)?;
                    held.push(session);
                }
                // The driver has closed them all.
                ["return"] => {
                    (held.drain(..)).try_for_each(|mut session| session.expect_close())?;
                    held = self.flood.connect(setting)?;
                    continue;
                }
                ["end"] => break,
                ref order => bail!("no such order: {order:?}"),
            }
            println!("done");
        }
        Ok(())
    }
}
