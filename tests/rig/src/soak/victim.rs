// SPDX-License-Identifier: GPL-2.0

//! One of the two nodes: its load, its counters, and what each fault does to it.

use super::load::Load;
use super::schedule::{Fault, Kind};
use crate::guest::Provider;
use crate::host::{counter, Counters, Minilnet};
use crate::node::Node;
use anyhow::{ensure, Context, Result};
use std::time::{Duration, Instant};

/// What a net's deletion and a device's removal may take.
const REMOVAL_SECONDS: u32 = 10;
/// The driver's `timeout`: too long to be what ends a deletion in time.
const TIMEOUT_SECONDS: u32 = 20;
const FAILING: [&str; 4] = [
    "alloc_mr/fail",
    "create_cq/fail",
    "create_qp/fail",
    "modify_qp/fail",
];

pub struct Victim<'a> {
    pub node: &'a Node<'a>,
    peer: &'a Node<'a>,
    load: Option<Load<'a>>,
    /// minilnet's counters at each reset, added up.
    earlier: Counters,
    /// IP has refused packets since the RDMA device was added.
    was_cut_off: bool,
    pub slowest_deletion: Duration,
    pub slowest_removal: Duration,
}

impl<'a> Victim<'a> {
    /// Loads the driver.
    pub fn new(node: &'a Node<'a>, peer: &'a Node<'a>) -> Result<Self> {
        let victim = Self {
            node,
            peer,
            load: None,
            earlier: Counters::new(),
            was_cut_off: false,
            slowest_deletion: Duration::ZERO,
            slowest_removal: Duration::ZERO,
        };
        victim.prepare()?;
        Ok(victim)
    }

    /// Makes the settings that a reset loses, and loads the driver.
    fn prepare(&self) -> Result<()> {
        let guest = self.node.guest;
        // An idle CPU would otherwise keep up to 64 packets that have been sent, which looks like a leak.
        guest.run("f=/proc/sys/net/core/skb_defer_max; [ ! -e $f ] || echo 0 >$f")?;
        // It stays, because IP refuses packets while a queueing discipline is being replaced.
        guest.impair("")?;
        let timeout = guest.seconds(TIMEOUT_SECONDS);
        self.node.load_driver(&format!("timeout={timeout}"))
    }

    /// Adds the net and starts the load.
    pub fn start(&mut self) -> Result<()> {
        self.node.net_add(0)?;
        self.load = Some(Load::start(self.node, self.peer)?);
        Ok(())
    }

    /// Undoes [`Victim::start`], after which the driver may have no message.
    pub fn stop(&mut self) -> Result<()> {
        self.delete_net()?;
        self.load.take().map_or(Ok(()), Load::stop)
    }

    pub fn successes(&self) -> Result<Vec<u64>> {
        self.load.as_ref().context("no load")?.successes()
    }

    /// minilnet's counters, across resets. Fails after a wrong byte or a breach of LNet's rules.
    pub fn counters(&self) -> Result<Counters> {
        let mut counters = Minilnet::stats(self.node.guest)?;
        for key in ["wrong_bytes", "violations"] {
            let name = self.node.guest.name;
            ensure!(
                counter(&counters, key)? == 0,
                "{name}: {key} in {counters:?}"
            );
        }
        for (key, count) in &self.earlier {
            *counters.entry(key.clone()).or_default() += count;
        }
        Ok(counters)
    }

    /// Returns false if there was nothing to strike.
    pub fn strike(&mut self, Fault { kind, amount, .. }: Fault) -> Result<bool> {
        let guest = self.node.guest;
        self.was_cut_off |= kind.cuts_link();
        match kind {
            Kind::Loss => guest.change_impairment(&format!("loss {amount}%"))?,
            // The jitter also reorders packets.
            Kind::Delay => guest.change_impairment(&format!("delay {amount}ms {amount}00us"))?,
            Kind::Cable => guest.set_link(0, false)?,
            Kind::Interface => guest.set_interface(false)?,
            Kind::Address => self.ip(&format!("address del {}/24 dev eth0", guest.address))?,
            Kind::Disconnect => return self.disconnect(),
            Kind::Net => self.delete_net()?,
            Kind::Device => self.remove_device()?,
            Kind::Reset => self.reset()?,
            Kind::QpFatal => guest.set_control("qp_fatal", 1)?,
            Kind::Overflow => guest.set_control("overflows", 1)?,
            Kind::CmLoss => guest.set_control("lose_cm", 1)?,
            Kind::SlowCommands => guest.set_control("command_us", amount * 1000)?,
            Kind::FailedCommands => {
                guest.set_control(FAILING[amount as usize % FAILING.len()], 1_000_000)?;
            }
            Kind::DeviceFatal => guest.kill_adapter().map(drop)?,
        }
        Ok(true)
    }

    pub fn mend(&mut self, kind: Kind) -> Result<()> {
        let guest = self.node.guest;
        self.was_cut_off |= kind.cuts_link();
        match kind {
            Kind::Loss | Kind::Delay => guest.change_impairment("delay 0ms"),
            Kind::Cable => guest.set_link(0, true),
            Kind::Interface => guest.set_interface(true),
            Kind::Address => self.ip(&format!("address add {}/24 dev eth0", guest.address)),
            Kind::Net => self.node.net_add(0),
            Kind::Device => guest.add_device(0, "eth0"),
            Kind::SlowCommands => guest.set_control("command_us", 0),
            Kind::FailedCommands => FAILING
                .iter()
                .try_for_each(|name| guest.set_control(name, 0)),
            Kind::DeviceFatal => self.remove_device().and_then(|()| self.mend(Kind::Device)),
            Kind::Disconnect | Kind::Reset | Kind::QpFatal | Kind::Overflow | Kind::CmLoss => {
                Ok(())
            }
        }
    }

    /// Adds rxe's device again if its connection manager is deaf, and says whether it was.
    ///
    /// rxe puts a queue pair in the error state when IP refuses one of its packets, and nothing
    /// brings the connection manager's back. No other reason for that state is excused.
    pub fn revive_rxe(&mut self) -> Result<bool> {
        let guest = self.node.guest;
        if guest.spec.provider != Provider::Rxe || guest.spec.adapter.is_some() || !self.was_cut_off
        {
            return Ok(false);
        }
        if !guest.has_lost_gsi()? {
            return Ok(false);
        }
        self.remove_device()?;
        self.mend(Kind::Device)?;
        Ok(true)
    }

    fn ip(&self, words: &str) -> Result<()> {
        self.node.guest.run(&format!("ip {words}")).map(drop)
    }

    fn disconnect(&self) -> Result<bool> {
        let command = Minilnet::command(&format!("disconnect to={}", self.peer.nid()));
        let output = self.node.guest.try_run(&command)?;
        ensure!(
            output.success || output.text.contains("No such file"),
            "{command}: {}",
            output.text
        );
        Ok(output.success)
    }

    fn timed(&self, what: &str, action: impl FnOnce() -> Result<()>) -> Result<Duration> {
        let (guest, start) = (self.node.guest, Instant::now());
        action()?;
        let took = start.elapsed();
        ensure!(
            took.as_secs() < guest.seconds(REMOVAL_SECONDS).into(),
            "{}: {what} took {took:.1?}",
            guest.name
        );
        Ok(took)
    }

    fn delete_net(&mut self) -> Result<()> {
        let took = self.timed("the net's deletion", || self.node.net_del(0))?;
        self.slowest_deletion = self.slowest_deletion.max(took);
        let kept = Minilnet::stat(self.node.guest, "messages_outstanding")?;
        ensure!(kept == 0, "{kept} messages outlived their net");
        Ok(())
    }

    fn remove_device(&mut self) -> Result<()> {
        let took = self.timed("the device's removal", || self.node.guest.remove_device(0))?;
        self.slowest_removal = self.slowest_removal.max(took);
        self.was_cut_off = false;
        Ok(())
    }

    fn reset(&mut self) -> Result<()> {
        // No byte may arrive after the counters have been read.
        self.node.guest.set_link(0, false)?;
        self.earlier = self.counters()?;
        self.node.crash()?;
        self.was_cut_off = false;
        self.prepare()?;
        self.start()
    }
}
