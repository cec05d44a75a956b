// SPDX-License-Identifier: GPL-2.0

//! Traffic under Lustre's LNet, from `lst`.
//!
//! An `lst` server moves the data: it answers a client's read with a PUT and a write with a GET.
//! So the node that sends a flow is the server. Guest a is always the console.

use super::{counter, parse_counters, Flow, Nid, Op};
use crate::guest::{host_file, run_together, Guest};
use anyhow::{ensure, Context, Result};
use std::cell::{Cell, RefCell};
use std::path::PathBuf;

pub struct Selftest<'a> {
    guests: &'a [Guest; 2],
    module: PathBuf,
    in_session: Cell<bool>,
    batches: Cell<u32>,
    /// The batches that run without end.
    loads: RefCell<Vec<String>>,
}

/// How many PUTs and GETs an NI has sent.
struct Sent {
    puts: u64,
    gets: u64,
}

impl Sent {
    fn read(guest: &Guest) -> Result<Self> {
        let text = guest.run("lnetctl net show --net o2ib -v 2")?;
        let (_, rest) = text.split_once("sent_stats").context("no sent_stats")?;
        let (sent, _) = rest
            .split_once("received_stats")
            .context("no received_stats")?;
        let sent = parse_counters(sent);
        Ok(Self {
            puts: counter(&sent, "put")?,
            gets: counter(&sent, "get")?,
        })
    }
}

impl<'a> Selftest<'a> {
    pub fn new(guests: &'a [Guest; 2], module: PathBuf) -> Self {
        Self {
            guests,
            module,
            in_session: Cell::new(false),
            batches: Cell::new(0),
            loads: RefCell::default(),
        }
    }

    pub fn transfer(&self, flows: &[Flow<'_>]) -> Result<()> {
        let [a, b] = self.guests;
        let batch = self.add_batch(flows, false)?;
        let before = [Sent::read(a)?, Sent::read(b)?];

        self.lst(&format!("lst run {batch}"))?;
        let mut requests = 1;
        a.wait_until("the lst batch ended", || {
            requests += 1;
            Ok(self
                .lst(&format!("lst query {batch}"))?
                .contains("is stopped"))
        })?;
        let after = [Sent::read(a)?, Sent::read(b)?];

        let errors = self.lst("lst show_error a b")?;
        ensure!(
            errors.matches("Total 0 error nodes").count() == 2,
            "lst reports: {errors}"
        );

        // A batch that did nothing also stops without errors, so count the messages. Each RPC is a
        // PUT from either node, and so is each of the console's requests to a client on b.
        let mut rpcs: u64 = flows.iter().map(|flow| flow.transfer.count()).sum();
        if flows.iter().any(|flow| flow.to.name == b.name) {
            rpcs += requests;
        }
        for ((guest, before), after) in self.guests.iter().zip(before).zip(after) {
            let bulk = |op| -> u64 {
                let own = flows
                    .iter()
                    .filter(|f| f.from.name == guest.name && f.transfer.op == op);
                own.map(|flow| flow.transfer.count()).sum()
            };
            let (puts, gets) = (after.puts - before.puts, after.gets - before.gets);
            let (least_puts, least_gets) = (rpcs + bulk(Op::Put), bulk(Op::Get));
            ensure!(
                puts >= least_puts && gets >= least_gets,
                "{} sent {puts} PUTs and {gets} GETs, not {least_puts} and {least_gets}",
                guest.name
            );
        }
        Ok(())
    }

    pub fn start_load(&self, flows: &[Flow<'_>]) -> Result<()> {
        let batch = self.add_batch(flows, true)?;
        // A lost request holds up the console until it expires.
        let seconds = self.guests[0].seconds(2);
        self.run_on_both(&format!(
            "echo {seconds} >/sys/module/lnet_selftest/parameters/rpc_timeout"
        ))?;
        self.lst(&format!("lst run {batch}"))?;
        self.loads.borrow_mut().push(batch);
        Ok(())
    }

    /// Stops the loads, ends the session, and unloads the module to zero its error counts.
    pub fn stop(&self) -> Result<()> {
        // lnet_selftest deadlocks on a node whose session ends while a batch is active.
        let console = &self.guests[0];
        for batch in self.loads.take() {
            console.wait_until("the lst batch stopped", || {
                let said =
                    console.try_run(&format!("lst stop --force {batch}; lst query {batch}"))?;
                Ok(said.success && said.text.contains(&format!("{batch} [0] is stopped")))
            })?;
        }
        if self.in_session.take() {
            self.lst("lst end_session")?;
            self.run_on_both("rmmod lnet_selftest")?;
        }
        Ok(())
    }

    /// Starts a session with a group for each guest, unless there is one.
    fn start_session(&self) -> Result<()> {
        if self.in_session.replace(true) {
            return Ok(());
        }
        let module = host_file(&self.module);
        self.run_on_both(&format!(
            "insmod {module} brw_srv_workitems=256 ping_srv_workitems=256"
        ))?;
        self.lst("lst new_session --timeout 3600 rig")?;
        for guest in self.guests {
            self.lst(&format!("lst add_group {} {}", guest.name, Nid::of(guest)))?;
        }
        Ok(())
    }

    fn add_batch(&self, flows: &[Flow<'_>], endless: bool) -> Result<String> {
        self.start_session()?;
        let batch = format!("batch{}", self.batches.replace(self.batches.get() + 1));
        self.lst(&format!("lst add_batch {batch}"))?;
        for Flow { from, to, transfer } in flows {
            // Other sizes trip an assertion in lnet_selftest.
            ensure!(
                transfer.options.is_empty() && transfer.size > 0 && transfer.size % 8 == 0,
                "lst cannot make {transfer:?}"
            );
            let verb = match transfer.op {
                Op::Put => "read",
                Op::Get => "write",
            };
            let rounds = if endless {
                -1
            } else {
                i64::from(transfer.rounds)
            };
            self.lst(&format!(
                "lst add_test --batch {batch} --loop {rounds} --concurrency {} --from {} --to {} \
                brw {verb} check=full size={}",
                transfer.concurrency, to.name, from.name, transfer.size
            ))?;
        }
        Ok(batch)
    }

    fn run_on_both(&self, command: &str) -> Result<()> {
        run_together(self.guests.iter().map(|guest| (guest, command.to_owned())))
    }

    fn lst(&self, command: &str) -> Result<String> {
        self.guests[0].run(command)
    }
}
