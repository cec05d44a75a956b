// SPDX-License-Identifier: GPL-2.0

//! minilnet as the host, through its files in debugfs.

use super::{
    counter, parse_counters, Counters, Flow, Host, Nid, Op, Transfer, Work, Workload, HEALTH,
};
use crate::guest::{run_together, Guest, Job};
use anyhow::{ensure, Context, Result};
use rustix::io::Errno;
use std::cell::RefCell;

const DIRECTORY: &str = "/sys/kernel/debug/minilnet";
/// A load runs while this file exists.
const LOAD_FLAG: &str = "/run/load";

pub struct Minilnet<'a> {
    guests: &'a [Guest; 2],
    build: &'static str,
    loads: RefCell<Vec<Job<'a>>>,
}

impl<'a> Minilnet<'a> {
    /// The health status that blames the node's own NI.
    pub const LOCAL_ERROR: u64 = 5;

    pub fn new(guests: &'a [Guest; 2], build: &'static str) -> Self {
        Self {
            guests,
            build,
            loads: RefCell::default(),
        }
    }

    /// The shell command that gives minilnet a command.
    pub fn command(text: &str) -> String {
        format!("echo {text} >{DIRECTORY}/control")
    }

    /// The shell command that starts `count` PUTs or GETs at once, and waits for them.
    pub fn burst(op: Op, to: Nid, size: u32, count: u64) -> String {
        let verb = verb(op);
        Self::command(&format!(
            "{verb} to={to} size={size} count={count} concurrency={count}"
        ))
    }

    pub fn control(guest: &Guest, text: &str) -> Result<()> {
        guest.run(&Self::command(text)).map(drop)
    }

    pub fn stat(guest: &Guest, key: &str) -> Result<u64> {
        counter(&Self::stats(guest)?, key)
    }

    /// How many messages have failed with this errno.
    pub fn failed_with(guest: &Guest, errno: Errno) -> Result<u64> {
        let key = format!("errno_{}", errno.raw_os_error());
        Ok(Self::stats(guest)?.get(&key).copied().unwrap_or(0))
    }

    pub fn wait_until_all_finalized(guest: &Guest) -> Result<()> {
        guest.wait_until("it had every message back", || {
            Ok(Self::stat(guest, "messages_outstanding")? == 0)
        })
    }

    pub fn stats(guest: &Guest) -> Result<Counters> {
        Ok(parse_counters(
            &guest.run(&format!("cat {DIRECTORY}/stats"))?,
        ))
    }
}

/// The values of `key` in the lines of `nets` that start with `kind`.
fn listed(guest: &Guest, kind: &str, key: &str) -> Result<Vec<String>> {
    let nets = guest.run(&format!("cat {DIRECTORY}/nets"))?;
    Ok(nets
        .lines()
        .filter_map(|line| line.strip_prefix(kind)?.strip_prefix(' '))
        .flat_map(str::split_whitespace)
        .filter_map(|word| Some(word.strip_prefix(key)?.strip_prefix('=')?.to_owned()))
        .collect())
}

fn verb(op: Op) -> &'static str {
    match op {
        Op::Put => "put",
        Op::Get => "get",
    }
}

fn flow_command(flow: &Flow<'_>, seconds: u32) -> String {
    let transfer = flow.transfer;
    let verb = verb(transfer.op);
    Minilnet::command(&format!(
        "{verb} to={} size={} count={} concurrency={} timeout={} {}",
        Nid::of(flow.to),
        transfer.size,
        transfer.count(),
        transfer.concurrency,
        flow.from.seconds(seconds),
        transfer.options
    ))
}

impl Host for Minilnet<'_> {
    fn is_minilnet(&self) -> bool {
        true
    }

    fn load(&self, guest: &Guest) -> Result<()> {
        let module = guest
            .spec
            .modules
            .join(self.build)
            .join("minilnet/minilnet.ko");
        guest.insmod(&module, "cpts=2")
    }

    fn finish(&self, guest: &Guest) -> Result<()> {
        let stats = Self::stats(guest)?;
        for key in ["violations", "wrong_bytes", "messages_outstanding"] {
            ensure!(
                counter(&stats, key)? == 0,
                "{}: {key} in {stats:?}",
                guest.name
            );
        }
        guest.run("rmmod minilnet").map(drop)
    }

    fn net_add_command(&self, net: u32, interface: &str) -> String {
        Self::command(&format!("net_add net={net} if={interface}"))
    }

    fn net_add_in(&self, guest: &Guest, cpt: u32) -> Result<()> {
        Self::control(guest, &format!("net_add if=eth0 cpts={}", 1 << cpt))
    }

    fn net_del_command(&self, net: u32) -> String {
        let seconds = self.guests[0].seconds(30);
        Self::command(&format!("net_del net={net} timeout={seconds}"))
    }

    fn tunable(&self, guest: &Guest, name: &str) -> Result<u64> {
        Ok(listed(guest, "ni", name)?
            .first()
            .context("no NI")?
            .parse()?)
    }

    fn ping_command(&self, to: Nid, seconds: u32) -> String {
        Self::command(&format!("ping to={to} timeout={seconds}"))
    }

    fn peers(&self, guest: &Guest) -> Result<Vec<String>> {
        listed(guest, "peer", "nid")
    }

    fn connections(&self, guest: &Guest) -> Result<Vec<String>> {
        listed(guest, "conn", "nid")
    }

    fn path_mtus(&self, guest: &Guest) -> Result<Vec<String>> {
        listed(guest, "conn", "mtu")
    }

    fn disconnect(&self, guest: &Guest, peer: Nid) -> Result<()> {
        Self::control(guest, &format!("disconnect to={peer}"))
    }

    fn disconnect_all(&self, guest: &Guest) -> Result<()> {
        Self::control(guest, "disconnect net=0")
    }

    fn del_peer(&self, guest: &Guest, peer: Nid) -> Result<()> {
        Self::control(guest, &format!("del_peer to={peer}"))
    }

    fn transfer(&self, flows: &[Flow<'_>]) -> Result<()> {
        let done = || -> Result<u64> {
            self.guests
                .iter()
                .map(|guest| Self::stat(guest, "transfers_done"))
                .sum()
        };
        let before = done()?;
        run_together(flows.iter().map(|flow| (flow.from, flow_command(flow, 30))))?;
        let ended = done()? - before;
        let wanted: u64 = flows.iter().map(|flow| flow.transfer.count()).sum();
        ensure!(ended == wanted, "{ended} transfers ended, not {wanted}");
        Ok(())
    }

    fn exercise(&self, workload: &Workload, rounds: u32) -> Result<()> {
        let transfer = &match workload.work {
            Work::Ping => Transfer::new(Op::Get, 64),
            Work::Write(size) => Transfer::new(Op::Put, size),
            Work::Read(size) => Transfer::new(Op::Get, size),
        }
        .repeat(workload.concurrency, rounds);
        let flows = workload.directions(self.guests);
        self.transfer(&Vec::from_iter(flows.map(|(from, to)| Flow {
            from,
            to,
            transfer,
        })))
    }

    fn start_load(&self, flows: &[Flow<'_>]) -> Result<()> {
        for guest in self.guests {
            guest.run(&format!(": >{LOAD_FLAG}"))?;
            for flow in flows.iter().filter(|flow| flow.from.name == guest.name) {
                let command = flow_command(flow, 2 * flow.slowness());
                let repeat = format!("while [ -e {LOAD_FLAG} ]; do {command} || break; done");
                self.loads.borrow_mut().push(guest.spawn(&repeat)?);
            }
        }
        Ok(())
    }

    fn stop_traffic(&self) -> Result<()> {
        for guest in self.guests {
            guest.run(&format!("rm -f {LOAD_FLAG}"))?;
        }
        self.loads
            .take()
            .into_iter()
            .try_for_each(|job| job.finish().map(drop))
    }

    fn hold(&self, guest: &Guest) -> Result<()> {
        Self::control(guest, "hold")
    }

    fn held(&self, guest: &Guest) -> Result<u64> {
        Self::stat(guest, "receives_held")
    }

    fn release(&self, guest: &Guest) -> Result<()> {
        Self::control(guest, "release")
    }

    fn errors(&self, guest: &Guest) -> Result<Counters> {
        let stats = Self::stats(guest)?;
        [
            "messages_failed",
            "wrong_bytes",
            "headers_refused",
            "peer_down",
            "violations",
        ]
        .into_iter()
        .map(|key| Ok((key.to_owned(), counter(&stats, key)?)))
        .collect()
    }

    fn failures(&self, guest: &Guest) -> Result<[u64; HEALTH.len()]> {
        let stats = Self::stats(guest)?;
        let count = |index: usize| stats.get(&format!("health_{}", index + 1)).copied();
        Ok(std::array::from_fn(|index| count(index).unwrap_or(0)))
    }

    fn is_fatal(&self, guest: &Guest, net: u32) -> Result<bool> {
        let suffix = Nid {
            net,
            ..Nid::of(guest)
        }
        .net_name();
        let nids = listed(guest, "ni", "nid")?.into_iter();
        let mut nis = nids.zip(listed(guest, "ni", "fatal")?);
        let ni = nis.find(|(nid, _)| nid.ends_with(&suffix));
        Ok(ni.context("no such NI")?.1 != "0")
    }
}
