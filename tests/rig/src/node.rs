// SPDX-License-Identifier: GPL-2.0

//! A guest with an LNet and a driver: what a scenario is written against.

use crate::guest::{quote, run_together, Guest};
use crate::host::{Flow, Host, Lustre, Nid, Op, Transfer, BY_RDMA, MIB};
use crate::pairing::Driver;
use anyhow::{ensure, Context, Result};
use std::cell::{Cell, RefCell};
use std::fs;
use std::path::PathBuf;

const RUST_DESCRIPTION: &[u8] = b"description=LNet RDMA network driver, in Rust\0";
/// Only a build with test hooks has this.
const JITTER_PARAMETER: &[u8] = b"parmtype=test_jitter:";
/// Starts the Rust driver's log lines. The C driver's start with "LNet".
const RUST_PREFIX: &str = "] ko2iblnd: ";

pub struct Node<'a> {
    pub guest: &'a Guest,
    pub host: &'a dyn Host,
    pub driver: Driver,
    pub module: PathBuf,
    pub router: Option<&'a Node<'a>>,
    /// Parameters for every load of the Rust driver.
    preset: RefCell<String>,
    /// The value for its `test_jitter`, if it is to have one.
    jitter: Option<u32>,
    loaded: Cell<bool>,
    /// What the Rust driver must have counted when it is unloaded.
    broken_invariants: Cell<u64>,
    /// The other driver has been loaded too.
    both_drivers: Cell<bool>,
    nets: RefCell<Vec<u32>>,
}

impl<'a> Node<'a> {
    pub fn new(
        guest: &'a Guest,
        host: &'a dyn Host,
        driver: Driver,
        module: PathBuf,
    ) -> Result<Self> {
        let path = module.display();
        let bytes = fs::read(&module).with_context(|| format!("read {path}"))?;
        let has = |wanted: &[u8]| bytes.windows(wanted.len()).any(|text| text == wanted);
        let is_rust = has(RUST_DESCRIPTION);
        ensure!(
            is_rust == (driver == Driver::Rust),
            "{path} is not the {driver:?} driver"
        );
        Ok(Self {
            guest,
            host,
            driver,
            router: None,
            module,
            preset: RefCell::default(),
            jitter: Some(guest.spec.jitter).filter(|&most| most > 0 && has(JITTER_PARAMETER)),
            loaded: Cell::new(false),
            broken_invariants: Cell::new(0),
            both_drivers: Cell::new(false),
            nets: RefCell::default(),
        })
    }

    pub fn nid(&self) -> Nid {
        Nid::of(self.guest)
    }

    pub fn has_minilnet(&self) -> bool {
        self.host.is_minilnet()
    }

    pub fn router(&self) -> Result<&'a Node<'a>> {
        self.router.context("the scenario asked for no router")
    }

    /// Adds module parameters to every later load, if the driver is the Rust one.
    pub fn preset(&self, parameters: &str) {
        if self.driver == Driver::Rust {
            self.preset.replace(parameters.to_owned());
        }
    }

    pub fn set_parameter(&self, name: &str, value: u64) -> Result<()> {
        let command = format!("echo {value} >/sys/module/ko2iblnd/parameters/{name}");
        self.guest.run(&command).map(drop)
    }

    pub fn load_driver(&self, parameters: &str) -> Result<()> {
        let mut parameters = format!("{} {parameters}", self.preset.borrow());
        parameters.extend(self.jitter.map(|most| format!(" test_jitter={most}")));
        match self.guest.spec.install {
            Some(_) => self.load_by_name(&parameters)?,
            None => self.guest.insmod(&self.module, &parameters)?,
        }
        self.loaded.set(true);
        Ok(())
    }

    /// Lustre's LNet asks for the driver itself, at the first `net add`.
    fn load_by_name(&self, parameters: &str) -> Result<()> {
        let script = "#!/bin/sh\nexec /sbin/modprobe -C /run/options \"$@\"";
        self.guest.run(&format!(
            "echo '{}' >/run/options
            echo {} >/run/modprobe; chmod +x /run/modprobe
            echo /run/modprobe >/proc/sys/kernel/modprobe",
            String::from_iter(
                parameters
                    .split_whitespace()
                    .map(|it| format!("options ko2iblnd {it}\n"))
            ),
            quote(script)
        ))?;
        if self.has_minilnet() {
            self.guest.run("/run/modprobe ko2iblnd")?;
        }
        Ok(())
    }

    pub fn net_add(&self, net: u32) -> Result<()> {
        self.net_add_on(net, "eth0")
    }

    /// Starts a net on an interface, or adds the interface to it.
    pub fn net_add_on(&self, net: u32, interface: &str) -> Result<()> {
        self.host.net_add(self.guest, net, interface)?;
        self.nets.borrow_mut().retain(|&other| other != net);
        self.nets.borrow_mut().push(net);
        Ok(())
    }

    /// Starts net 0 in one CPU partition.
    pub fn net_add_in(&self, cpt: u32) -> Result<()> {
        self.host.net_add_in(self.guest, cpt)?;
        self.nets.borrow_mut().push(0);
        Ok(())
    }

    pub fn net_del(&self, net: u32) -> Result<()> {
        self.nets.borrow_mut().retain(|&other| other != net);
        self.guest.run(&self.net_del_command(net)).map(drop)
    }

    /// The release of the Lustre that its LNet is from.
    pub fn release(&self) -> Result<[u32; 3]> {
        let tree = self.guest.spec.lustre.as_deref();
        tree.filter(|_| !self.has_minilnet())
            .and_then(Lustre::release)
            .context("its LNet has no release")
    }

    /// Whether its LNet is that of a Lustre before this release.
    pub fn is_before(&self, release: [u32; 3]) -> bool {
        self.release().is_ok_and(|own| own < release)
    }

    pub fn has_c_driver_of_2_15(&self) -> bool {
        self.driver == Driver::C && self.is_before(Lustre::V2_16)
    }

    fn net_del_command(&self, net: u32) -> String {
        let command = self.host.net_del_command(net);
        if self.has_c_driver_of_2_15() {
            // It panics if it is still destroying a connection when its last peer has gone.
            return format!("lctl --net o2ib{net} del_peer || true; sleep 1; {command}");
        }
        command
    }

    /// Loads the driver with these module parameters, and starts net 0.
    pub fn up(&self, parameters: &str) -> Result<()> {
        self.load_driver(parameters)?;
        self.net_add(0)
    }

    /// Brings up this node and `peer` with the same module parameters, and connects to it.
    pub fn connect(&self, peer: &Node<'_>, parameters: &str) -> Result<()> {
        self.up(parameters)?;
        peer.up(parameters)?;
        self.ping(peer)
    }

    /// Has the next unload expect this count, and not 0.
    pub fn allow_broken_invariants(&self, count: u64) {
        self.broken_invariants.set(count);
    }

    /// Lets its kernel log have lines of the driver that it does not end with.
    pub fn allow_both_drivers(&self) {
        self.both_drivers.set(true);
    }

    /// Deletes every net and unloads the driver.
    pub fn down(&self) -> Result<()> {
        self.guest.run(&self.take_down_command()).map(drop)
    }

    /// Stops all traffic, and takes this node and `peer` down at the same time.
    pub fn down_with(&self, peer: &Node<'_>) -> Result<()> {
        self.host.stop_traffic()?;
        run_together([
            (self.guest, self.take_down_command()),
            (peer.guest, peer.take_down_command()),
        ])
    }

    /// Loses all state without a word to the peer, and comes back with LNet and no driver.
    pub fn crash(&self) -> Result<()> {
        self.nets.take();
        self.loaded.take();
        self.guest.power_cycle()?;
        self.host.target_crashed();
        self.host.load(self.guest)
    }

    /// The command that undoes [`Node::up`], which the caller must run.
    fn take_down_command(&self) -> String {
        let nets = self.nets.take().into_iter();
        let mut steps: Vec<_> = nets.map(|net| self.net_del_command(net)).collect();
        if self.loaded.take() {
            if self.driver == Driver::Rust {
                let (file, count) = (
                    "/sys/kernel/debug/ko2iblnd/driver",
                    self.broken_invariants.take(),
                );
                steps.push(format!(
                    "grep -qx 'broken_invariants: {count}' {file} || {{ cat {file}; false; }}"
                ));
            }
            steps.push("rmmod ko2iblnd".to_owned());
        }
        steps.push("[ ! -e /sys/module/ko2iblnd ]".to_owned());
        steps.join("; ")
    }

    /// Checks what the driver left behind, and which driver it was that ran.
    pub fn finish(&self, resources: &[String; 2]) -> Result<()> {
        self.host.finish(self.guest)?;
        let (name, left) = (self.guest.name, self.guest.holdings()?);
        ensure!(
            left == *resources,
            "{name}: RDMA resources and DMA mappings went from {resources:?} to {left:?}"
        );
        ensure!(
            self.both_drivers.get() || self.rust_log()?.is_empty() == (self.driver == Driver::C),
            "{name}: the kernel log is not that of the {:?} driver",
            self.driver
        );
        Ok(())
    }

    /// What the Rust driver has logged in this scenario.
    pub fn rust_log(&self) -> Result<Vec<String>> {
        let mut log = self.guest.log()?;
        log.retain(|line| line.contains(RUST_PREFIX) && !line.contains("taint"));
        Ok(log)
    }

    /// Fails unless `count` of those lines contain `text`.
    pub fn expect_log(&self, text: &str, count: usize) -> Result<()> {
        let log = self.rust_log()?;
        let found = log.iter().filter(|line| line.contains(text)).count();
        ensure!(
            found == count,
            "{found} lines say {text:?}, not {count}: {log:#?}"
        );
        Ok(())
    }

    /// Waits for one of those lines to contain `text`, and returns it.
    pub fn wait_for_log(&self, text: &str) -> Result<String> {
        let mut found = None;
        self.guest.wait_until(&format!("it logged {text:?}"), || {
            found = self.rust_log()?.into_iter().find(|l| l.contains(text));
            Ok(found.is_some())
        })?;
        Ok(found.unwrap_or_default())
    }

    pub fn ping_command(&self, to: Nid) -> String {
        self.host.ping_command(to, self.guest.seconds(20))
    }

    pub fn ping(&self, peer: &Node<'_>) -> Result<()> {
        self.guest.run(&self.ping_command(peer.nid())).map(drop)
    }

    /// Has this node and `peer` ping each other at the same time.
    pub fn ping_each_other(&self, peer: &Node<'_>) -> Result<()> {
        run_together([
            (self.guest, self.ping_command(peer.nid())),
            (peer.guest, peer.ping_command(self.nid())),
        ])
    }

    /// Whether a ping that may well fail is answered.
    pub fn reaches(&self, to: Nid) -> Result<bool> {
        let command = self.host.ping_command(to, self.guest.seconds(2));
        Ok(self.guest.try_run(&command)?.success)
    }

    /// Pings until it works, as the first after a fault may go to a dead connection.
    pub fn reconnect(&self, peer: &Node<'_>) -> Result<()> {
        self.guest
            .wait_until("the peer answered again", || self.reaches(peer.nid()))
    }

    pub fn connections_to(&self, peer: &Node<'_>) -> Result<usize> {
        let nid = peer.nid().to_string();
        Ok(self
            .host
            .connections(self.guest)?
            .iter()
            .filter(|other| **other == nid)
            .count())
    }

    pub fn wait_for_connections(&self, peer: &Node<'_>, count: usize) -> Result<()> {
        let what = format!("it had {count} connections to {}", peer.guest.name);
        self.guest
            .wait_until(&what, || Ok(self.connections_to(peer)? == count))
    }

    pub fn disconnect(&self, peer: &Node<'_>) -> Result<()> {
        self.host.disconnect(self.guest, peer.nid())
    }

    pub fn flow<'t>(&'t self, peer: &'t Node<'_>, transfer: &'t Transfer) -> Flow<'t> {
        Flow {
            from: self.guest,
            to: peer.guest,
            transfer,
        }
    }

    /// Runs transfers to `peer` one after another. No error counter of either node may move.
    pub fn transfer(&self, peer: &Node<'_>, transfers: &[Transfer]) -> Result<()> {
        self.without_errors(peer, || {
            transfers.iter().try_for_each(|transfer| {
                let context = || format!("{transfer:?} from {}", self.guest.name);
                self.host
                    .transfer(&[self.flow(peer, transfer)])
                    .with_context(context)
            })
        })
    }

    /// Runs transfers to and from `peer`, all at once. No error counter of either node may move.
    pub fn exchange(&self, peer: &Node<'_>, transfers: &[Transfer]) -> Result<()> {
        let both_ways = |transfer| [self.flow(peer, transfer), peer.flow(self, transfer)];
        let flows: Vec<_> = transfers.iter().flat_map(both_ways).collect();
        self.without_errors(peer, || self.host.transfer(&flows))
    }

    /// Shows that PUTs and GETs work by RDMA in both directions.
    pub fn verify(&self, peer: &Node<'_>) -> Result<()> {
        self.exchange(
            peer,
            &[Op::Put, Op::Get].map(|op| Transfer::new(op, BY_RDMA).repeat(4, 2)),
        )
    }

    /// Starts an endless mix of small and bulk transfers to `peer`, and waits until it flows.
    pub fn start_load(&self, peer: &Node<'_>) -> Result<()> {
        let mix = [(Op::Put, 65536), (Op::Get, 65536), (Op::Put, 1024)]
            .map(|(op, size)| Transfer::new(op, size).repeat(4, 16));
        self.host
            .start_load(&mix.each_ref().map(|transfer| self.flow(peer, transfer)))?;
        self.guest.wait_for_traffic()
    }

    /// The same with 16 transfers of 1 MiB at a time, which keep every connection busy.
    pub fn start_bulk_load(&self, peer: &Node<'_>) -> Result<()> {
        let mix = [Op::Put, Op::Get].map(|op| Transfer::new(op, MIB).repeat(8, 64));
        self.host
            .start_load(&mix.each_ref().map(|transfer| self.flow(peer, transfer)))?;
        self.guest.wait_for_traffic()
    }

    /// Fails if `action` moves an error counter of either node.
    pub fn without_errors<T>(
        &self,
        peer: &Node<'_>,
        action: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let read = || anyhow::Ok([self.host.errors(self.guest)?, peer.host.errors(peer.guest)?]);
        let before = read()?;
        let result = action()?;
        for ((node, before), after) in [self.guest, peer.guest].iter().zip(before).zip(read()?) {
            let moved: Vec<_> = after
                .iter()
                .filter(|&(key, n)| before.get(key) != Some(n))
                .collect();
            ensure!(
                moved.is_empty(),
                "{}: error counters moved to {moved:?}",
                node.name
            );
        }
        Ok(result)
    }
}
