// SPDX-License-Identifier: GPL-2.0

//! Traffic under Lustre's LNet, from `lst`.
//!
//! An `lst` server moves the data: it answers a client's read with a PUT and a write with a GET.
//! So the node that sends a flow is the server. Guest a is always the console.

use super::{counter, parse_counters, Flow, Nid, Op, Workload};
use crate::guest::{run_together, Guest, Topology};
use anyhow::{ensure, Context, Result};
use std::cell::{Cell, RefCell};
use std::thread::sleep;
use std::time::Duration;

/// Slows the queries, which take CPU time from the batch.
const POLL: Duration = Duration::from_millis(150);

pub struct Selftest<'a> {
    guests: &'a [Guest; 2],
    in_session: Cell<bool>,
    batches: Cell<u32>,
    /// The batches that run without end.
    loads: RefCell<Vec<String>>,
}

/// How many PUTs and GETs the NIs of a node have sent.
#[derive(Debug)]
struct Sent {
    puts: u64,
    gets: u64,
}

impl Sent {
    fn read(guest: &Guest) -> Result<Self> {
        let text = guest.run("lnetctl net show -v 2")?;
        let mut total = Self { puts: 0, gets: 0 };
        for ni in text
            .split(" nid: ")
            .skip(1)
            .filter(|ni| !ni.starts_with("0@lo"))
        {
            let (_, rest) = ni.split_once("sent_stats").context("no sent_stats")?;
            let (sent, _) = rest
                .split_once("received_stats")
                .context("no received_stats")?;
            let sent = parse_counters(sent);
            total.puts += counter(&sent, "put")?;
            total.gets += counter(&sent, "get")?;
        }
        Ok(total)
    }
}

impl<'a> Selftest<'a> {
    pub fn new(guests: &'a [Guest; 2]) -> Self {
        Self {
            guests,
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
        let query = format!("lst query --timeout {} {batch}", a.seconds(30));
        let mut requests = 1;
        a.wait_until("the lst batch ended", || {
            requests += 1;
            sleep(POLL);
            Ok(self.lst(&query)?.contains("is stopped"))
        })?;

        self.check_errors()?;

        // A batch that did nothing also stops without errors, so count the messages.
        // A message counts when its send completes, which may be after it has arrived.
        for (guest, before) in self.guests.iter().zip(before) {
            let due = self.due(guest, flows, requests);
            guest.wait_until(
                &format!("it had sent the {due:?} that the RPCs need"),
                || {
                    let after = Sent::read(guest)?;
                    Ok(
                        after.puts - before.puts >= due.puts
                            && after.gets - before.gets >= due.gets,
                    )
                },
            )?;
        }
        Ok(())
    }

    fn check_errors(&self) -> Result<()> {
        let errors = self.lst("lst show_error --session a b")?;
        ensure!(
            errors.matches("Total 0 error nodes").count() == 2,
            "lst reports: {errors}"
        );
        Ok(())
    }

    /// A query costs as much as dozens of pings, so this first waits for the wire to fall silent.
    pub fn exercise(&self, workload: &Workload, rounds: u32) -> Result<()> {
        let test = match workload.work.verb_and_size() {
            (verb, 0) => verb.to_owned(),
            (verb, size) => format!("brw {verb} size={size}"),
        };
        let (batch, concurrency) = (self.empty_batch()?, workload.concurrency);
        for (from, to) in workload.directions(self.guests) {
            self.lst(&format!(
                "lst add_test --batch {batch} --loop {rounds} --concurrency {concurrency} \
                --from {} --to {} {test}",
                from.name, to.name
            ))?;
        }
        let wire = self.guests[0].wire(0);
        self.lst(&format!(
            "[ -p /run/never ] || mkfifo /run/never
            lst run {batch}; silent=0
            until [ $silent -ge 4 ] && lst query {batch} | grep -q 'is stopped'; do
                read -t 0.1 _ <>/run/never || read now </sys/class/net/{wire}/statistics/rx_packets
                silent=$((now == last ? silent + 1 : 0)); last=$now
            done"
        ))?;
        self.check_errors()
    }

    /// What `guest` must send for the flows, and for `requests` from the console to their clients.
    fn due(&self, guest: &Guest, flows: &[Flow<'_>], requests: u64) -> Sent {
        let is = |other: &Guest| u64::from(other.name == guest.name);
        let mut due = Sent { puts: 0, gets: 0 };
        // An RPC is one PUT from either end.
        for Flow { from, to, transfer } in flows {
            due.puts += transfer.count() * (is(from) + is(to));
            match transfer.op {
                Op::Put => due.puts += transfer.count() * is(from),
                Op::Get => due.gets += transfer.count() * is(from),
            }
        }
        for client in self.guests {
            if flows.iter().any(|flow| flow.to.name == client.name) {
                due.puts += requests * (is(&self.guests[0]) + is(client));
            }
        }
        due
    }

    pub fn start_load(&self, flows: &[Flow<'_>]) -> Result<()> {
        let batch = self.add_batch(flows, true)?;
        // A lost request holds up the console until it expires.
        self.set_rpc_timeout(3 * flows.iter().map(Flow::slowness).fold(1, u32::max))?;
        self.lst(&format!("lst run {batch}"))?;
        self.loads.borrow_mut().push(batch);
        Ok(())
    }

    /// The loads' client has lost its batches, and cannot be asked to stop them.
    pub fn forget_loads(&self) {
        self.loads.take();
    }

    /// Stops the loads and ends the session.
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
        }
        Ok(())
    }

    /// Starts a session with a group for each guest, unless there is one.
    fn start_session(&self) -> Result<()> {
        if self.in_session.replace(true) {
            return Ok(());
        }
        self.set_rpc_timeout(40)?;
        // A node keeps the last session if a fault lost the request to end it.
        self.lst("lst new_session --force --timeout 3600 rig")?;
        for guest in self.guests {
            let nid = match guest.spec.topology {
                Topology::Routed => guest.run("lctl list_nids")?,
                _ => Nid::of(guest).to_string(),
            };
            self.lst(&format!("lst add_group {} {nid}", guest.name))?;
        }
        Ok(())
    }

    fn empty_batch(&self) -> Result<String> {
        self.start_session()?;
        let batch = format!("batch{}", self.batches.replace(self.batches.get() + 1));
        self.lst(&format!("lst add_batch {batch}"))?;
        Ok(batch)
    }

    fn add_batch(&self, flows: &[Flow<'_>], endless: bool) -> Result<String> {
        let batch = self.empty_batch()?;
        for Flow { from, to, transfer } in flows {
            let offset = match transfer.options.strip_prefix("remote_offset=") {
                Some(offset) => offset.parse().ok(),
                None => transfer.options.is_empty().then_some(0),
            };
            let offset = offset.with_context(|| format!("lst has no options for {transfer:?}"))?;
            // Other sizes, and an offset that adds a page, crash lnet_selftest.
            let pages = |offset: u32| (offset + transfer.size).div_ceil(4096);
            ensure!(
                transfer.size > 0 && transfer.size % 8 == 0 && pages(offset) == pages(0),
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
                brw {verb} check=full size={} off={offset}",
                transfer.concurrency, to.name, from.name, transfer.size
            ))?;
        }
        Ok(batch)
    }

    fn set_rpc_timeout(&self, seconds: u32) -> Result<()> {
        let file = "/sys/module/lnet_selftest/parameters/rpc_timeout";
        let set = |guest: &Guest| format!("echo {} >{file}", guest.seconds(seconds));
        run_together(self.guests.iter().map(|guest| (guest, set(guest))))
    }

    fn lst(&self, command: &str) -> Result<String> {
        self.guests[0].run(command)
    }
}
