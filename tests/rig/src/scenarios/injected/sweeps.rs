// SPDX-License-Identifier: GPL-2.0

//! Failing each allocation, and each verb, of an operation in turn.

use super::super::{Body, Scenario, Scope, EACH_LNET, ONCE, REAL_LNET};
use super::{failures, SMALL_POOLS};
use crate::fault::Fault;
use crate::host::{Minilnet, Op, Transfer};
use crate::node::Node;
use crate::status::Status;
use anyhow::{ensure, Context, Result};
use std::collections::BTreeSet;

const fn sweep(name: &'static str, scope: Scope, body: Body) -> Scenario {
    Scenario::new(name, scope, body).with_hooks().lengthy()
}

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("sweep-start-verbs", ONCE, |a, b| start(a, b, &START_VERBS)).with_hooks(),
    sweep("sweep-start-verbs", REAL_LNET, |a, b| {
        start(a, b, &START_VERBS)
    }),
    sweep("sweep-start-alloc", EACH_LNET, |a, b| {
        start(a, b, &START_ALLOC)
    }),
    sweep("sweep-connect-verbs", Scope::Minilnet, |a, b| {
        handshake(a, b, a, &CONNECT_VERBS)
    }),
    sweep("sweep-connect-alloc", Scope::Minilnet, |a, b| {
        handshake(a, b, a, &HANDSHAKE_ALLOC)
    }),
    sweep("sweep-accept-verbs", Scope::Minilnet, |a, b| {
        handshake(a, b, b, &ACCEPT_VERBS)
    }),
    sweep("sweep-accept-alloc", Scope::Minilnet, |a, b| {
        handshake(a, b, b, &HANDSHAKE_ALLOC)
    }),
    sweep("sweep-transfer-verbs", Scope::Minilnet, transfer_verbs),
    sweep("sweep-transfer-alloc", ONCE, transfer_alloc),
];

/// What a sweep should meet.
struct Plan {
    point: &'static str,
    /// The driver's files in which the point must strike. One that is named again needs another line.
    files: &'static str,
    /// Those in which the operation may succeed all the same.
    spared: &'static str,
}

/// After the NI has started, the driver looks up the device of its address once more.
const START_VERBS: Plan = Plan {
    point: "verbs",
    files: "cm/mod.rs cm/mod.rs cm/listener.rs pd.rs mr.rs",
    spared: "cm/mod.rs",
};
const START_ALLOC: Plan = Plan {
    point: "alloc",
    files: "driver.rs shutdown.rs shutdown.rs ni.rs net.rs net.rs sched.rs table.rs partition.rs \
            quota.rs listener.rs pd.rs event.rs list.rs list.rs task/mod.rs pools.rs timer.rs \
            scatter_list.rs rw.rs mr.rs bounce.rs bounce.rs pools.rs resizer.rs cm/mod.rs",
    spared: "cm/mod.rs",
};
/// The last posts come when the data has arrived.
const CONNECT_VERBS: Plan = Plan {
    point: "verbs",
    files: "cm/mod.rs cm/mod.rs cm/mod.rs cm/mod.rs cm/mod.rs cm/mod.rs cq.rs raw.rs dma.rs \
            rq.rs batch.rs",
    spared: "rq.rs batch.rs",
};
const ACCEPT_VERBS: Plan = Plan {
    point: "verbs",
    files: "cm/mod.rs cq.rs raw.rs dma.rs rq.rs batch.rs",
    spared: "rq.rs batch.rs",
};
/// Without memory for the completion queues, the driver tries smaller ones.
const HANDSHAKE_ALLOC: Plan = Plan {
    point: "alloc",
    files: "table.rs task/mod.rs timer.rs events.rs events.rs waiters.rs run_queue.rs shared.rs \
            shared.rs teardown.rs worker.rs partition.rs cq.rs cq.rs sq.rs batch.rs batch.rs \
            buffer.rs buffer.rs rq.rs rq.rs rq.rs queues/mod.rs mapper.rs mr_cache.rs mr_cache.rs \
            setup.rs setup.rs setup.rs raw.rs",
    spared: "cq.rs raw.rs",
};
/// A source that cannot be registered is gathered.
const TRANSFER_VERBS: Plan = Plan {
    point: "verbs",
    files: "dma.rs mr.rs rq.rs batch.rs",
    spared: "mr.rs rq.rs batch.rs",
};
/// Only the growth of the pools allocates, and no transfer depends on that.
const TRANSFER_ALLOC: Plan = Plan {
    point: "alloc",
    files: "scatter_list.rs mr.rs",
    spared: "",
};

/// The failures that have been injected into one node.
struct Sweep<'a> {
    plan: &'a Plan,
    fault: Fault<'a>,
    steps: u32,
    sites: BTreeSet<String>,
}

fn is_in(site: &str, file: &str) -> bool {
    site.contains(&format!("/{file}:"))
}

impl<'a> Sweep<'a> {
    fn new(node: &Node<'a>, plan: &'a Plan) -> Self {
        Self {
            plan,
            fault: Fault::new(node, plan.point),
            steps: 0,
            sites: BTreeSet::new(),
        }
    }

    /// Fails the `turn`th call of `attempt`, which says whether it succeeded. Says whether there
    /// was such a call.
    fn step(&mut self, turn: u32, attempt: impl FnOnce() -> Result<bool>) -> Result<bool> {
        self.fault.arm_at(turn)?;
        let succeeded = attempt()?;
        let Some(site) = self.fault.finish()? else {
            ensure!(succeeded, "it failed without a fault, at turn {turn}");
            return Ok(false);
        };
        let mut spared = self.plan.spared.split(' ');
        ensure!(
            !succeeded || spared.any(|file| is_in(&site, file)),
            "the failure at {site} went unnoticed"
        );
        self.steps += 1;
        self.sites.insert(site);
        Ok(true)
    }

    /// Takes one step after another, each followed by `retry`, until one meets no call.
    fn run(
        &mut self,
        attempt: impl Fn() -> Result<bool>,
        retry: impl Fn() -> Result<()>,
    ) -> Result<()> {
        for turn in 1.. {
            let hit = self.step(turn, &attempt);
            let hit = hit.and_then(|hit| retry().map(|()| hit));
            if !hit.with_context(|| format!("{} {turn}", self.plan.point))? {
                break;
            }
        }
        Ok(())
    }

    /// Fails unless it has struck where the plan says.
    fn finish(self) -> Result<()> {
        let Self { steps, sites, .. } = self;
        println!("         {steps} steps at {} places", sites.len());
        let files = || self.plan.files.split_whitespace();
        for file in files() {
            let wanted = files().filter(|&other| other == file).count();
            let found = sites.iter().filter(|site| is_in(site, file)).count();
            ensure!(
                found >= wanted,
                "not {wanted} places of {file} in {sites:?}"
            );
        }
        Ok(())
    }
}

fn start(a: &Node<'_>, b: &Node<'_>, plan: &Plan) -> Result<()> {
    a.load_driver(SMALL_POOLS)?;
    let resources = a.guest.rdma_resources()?;
    let (add, delete) = (a.host.net_add_command(0, "eth0"), a.host.net_del_command(0));
    // An NI pins the module for as long as anything of it is left.
    let unpinned = "read users </sys/module/ko2iblnd/refcnt; [ $users = 0 ]";
    let mut sweep = Sweep::new(a, plan);
    sweep.run(
        || {
            let command = format!("if {add}; then {delete}; echo started; fi; {unpinned}");
            Ok(a.guest.run(&command)?.ends_with("started\n"))
        },
        || a.guest.run(&format!("{add}; {delete}")).map(drop),
    )?;
    a.guest.wait_for_resources(&resources)?;
    sweep.finish()?;

    a.net_add(0)?;
    b.up("")?;
    a.verify(b)
}

/// Two nodes between which minilnet moves data, one transfer at a time.
struct Pair<'a> {
    a: &'a Node<'a>,
    b: &'a Node<'a>,
    /// Their RDMA resources without a connection.
    idle: [String; 2],
}

impl<'a> Pair<'a> {
    fn up(a: &'a Node<'a>, b: &'a Node<'a>) -> Result<Self> {
        a.up(SMALL_POOLS)?;
        b.up(SMALL_POOLS)?;
        // For a second after an NI has started, the driver's watch over it would take turns.
        let probes = [a, b].map(|node| Fault::new(node, "verbs"));
        a.guest.wait_until("the drivers were at rest", || {
            probes.iter().try_for_each(|probe| probe.arm_at(1))?;
            a.guest.run("sleep 1.2")?;
            Ok([probes[0].finish()?, probes[1].finish()?] == [None, None])
        })?;
        let idle = [a.guest.rdma_resources()?, b.guest.rdma_resources()?];
        Ok(Self { a, b, idle })
    }

    fn command(&self, words: &str, seconds: u32) -> String {
        let (to, seconds) = (self.b.nid(), self.a.guest.seconds(seconds));
        Minilnet::command(&format!("{words} to={to} timeout={seconds}"))
    }

    /// Whether a transfer succeeds. If not, a driver must have failed a message.
    fn attempt(&self, words: &str) -> Result<bool> {
        let failed = || anyhow::Ok(failures(self.a)? + failures(self.b)?);
        let before = failed()?;
        let succeeded = self.a.guest.try_run(&self.command(words, 3))?.success;
        self.a.guest.wait_until("a driver failed a message", || {
            Ok(succeeded || failed()? > before)
        })?;
        Ok(succeeded)
    }

    /// Closes what there is between them, and waits until each has all of its messages back.
    fn part(&self) -> Result<()> {
        let ends = [(self.a, self.b), (self.b, self.a)];
        self.a.guest.wait_until("the nodes had parted", || {
            let mut parted = true;
            for (node, peer) in ends {
                let delete = Minilnet::command(&format!("del_peer to={}", peer.nid()));
                parted &= !node.guest.try_run(&delete)?.success
                    && Minilnet::stat(node.guest, "messages_outstanding")? == 0;
            }
            Ok(parted)
        })
    }

    /// The very next transfer must work.
    fn retry(&self, words: &str) -> Result<()> {
        self.part()?;
        self.a.guest.run(&self.command(words, 30)).map(drop)
    }

    fn finish(self) -> Result<()> {
        self.part()?;
        for (node, idle) in [self.a, self.b].into_iter().zip(&self.idle) {
            node.guest.wait_for_resources(idle)?;
        }
        self.a.verify(self.b)
    }
}

/// a connects to b for one GET, which is large enough to end with its connection.
fn handshake(a: &Node<'_>, b: &Node<'_>, node: &Node<'_>, plan: &Plan) -> Result<()> {
    const GET: &str = "get size=8192";

    let pair = Pair::up(a, b)?;
    let mut sweep = Sweep::new(node, plan);
    // A peer is allocated only until it has had an error, which would shift the later turns.
    for turn in [1, 2] {
        sweep.step(turn, || pair.attempt(GET))?;
        pair.part()?;
    }
    Fault::new(node, "verbs").arm_at(1)?;
    ensure!(!pair.attempt(GET)?, "it connected without a verb");
    pair.part()?;

    sweep.run(
        || pair.attempt(GET),
        || pair.retry(GET).and_then(|()| pair.part()),
    )?;
    sweep.finish()?;
    pair.finish()
}

fn transfer_verbs(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let pair = Pair::up(a, b)?;
    for node in [a, b] {
        let mut sweep = Sweep::new(node, &TRANSFER_VERBS);
        for words in [
            "put size=1024",
            "put size=65536",
            "get size=65536",
            "get size=20001 layout=gaps remote_layout=tiny",
        ] {
            pair.retry(words)?;
            sweep
                .run(|| pair.attempt(words), || pair.retry(words))
                .context(words)?;
        }
        sweep.finish()?;
    }
    pair.finish()
}

/// Each step has a new NI, whose pools must grow for held GETs.
fn transfer_alloc(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const GETS: u32 = 10;

    a.load_driver(&format!("{SMALL_POOLS} peer_credits=16"))?;
    b.up("peer_credits=16")?;
    let gets = Transfer::new(Op::Get, 8192).repeat(GETS, 1);
    let mut sweep = Sweep::new(a, &TRANSFER_ALLOC);
    for turn in 1.. {
        a.net_add(0)?;
        a.ping(b)?;
        b.host.hold(b.guest)?;
        sweep.fault.arm_at(turn)?;
        a.without_errors(b, || {
            a.host.start_load(&[a.flow(b, &gets)])?;
            b.guest.wait_until("every GET had a sink", || {
                Ok(b.host.held(b.guest)? == u64::from(GETS))
            })?;
            ensure!(Status::pools(a)?.sum("regions")? > 16, "no pool grew");
            b.host.release(b.guest)?;
            a.host.stop_traffic()
        })?;
        let site = sweep.fault.finish()?;
        a.net_del(0)?;
        b.wait_for_connections(a, 0)?;
        let Some(site) = site else { break };
        sweep.steps += 1;
        sweep.sites.insert(site);
    }
    sweep.finish()
}
