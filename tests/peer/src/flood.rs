// SPDX-License-Identifier: GPL-2.0

//! Many connection requests, from any number of addresses and NIDs.

use crate::lnet;
use crate::message::{reason, reject};
use crate::session::Session;
use crate::stage::{Setting, Stage, RECEIVES};
use anyhow::{ensure, Result};
use clap::Args;
use std::net::Ipv4Addr;
use std::ops::Range;

/// The requests that are out at a time.
const WAVE: u32 = 16;
/// The NIDs that it claims start here. No route leads to them.
const FIRST_NID: Ipv4Addr = Ipv4Addr::new(10, 0, 128, 0);
/// The reasons for a request over its host's limit, and for one over `max_handshakes`.
const CROWDED: [u64; 2] = [reason::NO_RESOURCES, reason::RACE];

#[derive(Args)]
pub struct Flood {
    /// The number of requests
    #[arg(long)]
    count: u32,
    /// The addresses that take turns to send them
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    hosts: u32,
    /// The NIDs that take turns to be claimed
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    nids: u32,
    /// Never send the last packet of a handshake (RoCE only)
    #[arg(long)]
    unfinished: bool,
    /// Go on asking until the end, and fail if any of that is granted
    #[arg(long)]
    insist: bool,
}

impl Flood {
    /// Sends these requests at once, and returns the connections that were granted.
    fn wave(&self, setting: &Setting, numbers: Range<u32>) -> Result<Vec<Session>> {
        let connect = |number: u32| {
            let mut stage = Stage::new(setting, setting.address(number % self.hosts));
            stage.nid = lnet::nid(FIRST_NID) + u64::from(number % self.nids);
            let receives = (!self.unfinished).then_some(RECEIVES);
            anyhow::Ok((stage.start_connect(&stage.request(), receives)?, stage))
        };
        let mut granted = Vec::new();
        for (endpoint, stage) in numbers.map(connect).collect::<Result<Vec<_>>>()? {
            match stage.conclude(endpoint, &stage.request())? {
                Ok(session) => granted.push(session),
                // siw can lose a reject's data.
                Err(refusal) => ensure!(
                    refusal.bytes.is_empty() || CROWDED.contains(&refusal.get(reject::REASON)),
                    "a request was rejected with {refusal:x?}"
                ),
            }
        }
        Ok(granted)
    }

    /// Sends every request, prints how many were granted, and returns those.
    pub fn connect(&self, setting: &Setting) -> Result<Vec<Session>> {
        let mut held = Vec::new();
        for first in (0..self.count).step_by(WAVE as usize) {
            held.extend(self.wave(setting, first..self.count.min(first + WAVE))?);
        }
        println!("granted {}", held.len());
        Ok(held)
    }

    /// Holds what is granted until the end, and then shows that it works.
    pub fn run(&self, setting: &Setting) -> Result<()> {
        let mut held = self.connect(setting)?;
        let mut number = self.count;
        while self.insist && !setting.is_over() {
            let granted = self.wave(setting, number..number + 1)?;
            ensure!(granted.is_empty(), "request {number} was granted");
            number += 1;
        }
        setting.wait_until_over();
        held.iter_mut().try_for_each(|session| {
            ensure!(!session.endpoint.is_closed()?, "a connection was closed");
            if self.unfinished {
                return Ok(());
            }
            session.ping()
        })
    }
}
