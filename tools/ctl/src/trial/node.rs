// SPDX-License-Identifier: GPL-2.0

//! A node's part in a trial. When its input ends, for whatever reason, it undoes every change.

use super::check::{self, Equipment, Settings};
use super::link::{Reply, MARK};
use super::{lst, usage};
use crate::cli::Exit;
use crate::lnet::{self, Configuration, Nid};
use crate::module::Kind;
use crate::progress::Progress;
use crate::state::Lock;
use crate::switch::apply::{self, Goal};
use crate::switch::{decide::Node, journal::Journal, plan};
use crate::system::{self, has_module, read, run, LogPosition};
use crate::{output, report};
use anyhow::{bail, ensure, Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{to_value, Value};
use std::net::IpAddr;
use std::time::Instant;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Comes first, and is answered with a [`Readiness`].
    Check(Settings),
    Describe,
    Prepare,
    /// Answered with the NID.
    StartDriver(Kind),
    StartSession(Nid),
    VerifySizes,
    StartLoad(u64, String),
    StopLoad,
    EndSession,
    Sample,
    MemoryGrowth,
    DriverState,
    StopDriver,
    KernelLog,
    /// Answered with sentences on what is not as it was.
    Restore,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Readiness {
    pub obstacles: Vec<String>,
    pub address: Option<IpAddr>,
    /// The node's own nets that the trial takes down.
    pub nets: Vec<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Sample {
    pub seconds: f64,
    pub busy_seconds: f64,
    /// The requests that the trial's net has sent.
    pub requests: u64,
}

struct Participant {
    _lock: Lock,
    node: Node,
    equipment: Equipment,
    began: Instant,
    position: LogPosition,
    /// The modules that the trial has loaded, the last one first.
    modules: Vec<String>,
    started_lnet: bool,
    journal: Option<Journal>,
    session: Option<lst::Session>,
    memory: i64,
}

fn module_names() -> Vec<String> {
    let table = read("/proc/modules").unwrap_or_default();
    table
        .lines()
        .filter_map(|line| line.split(' ').next())
        .map(Into::into)
        .collect()
}

impl Participant {
    fn new(settings: Settings) -> Result<Self, Vec<String>> {
        let only = |text: String| vec![text];
        if let Some(text) = (!system::is_root())
            .then(|| "Only root can run a trial.".into())
            .or_else(check::missing_programs)
        {
            return Err(only(text));
        }
        let lock = Lock::take().map_err(|_| only(super::BUSY.into()))?;
        let node = Node::read().map_err(|error| only(format!("{error:#}.")))?;
        Ok(Self {
            _lock: lock,
            equipment: check::equip(settings, &node)?,
            node,
            began: Instant::now(),
            position: LogPosition::now(),
            modules: Vec::new(),
            started_lnet: false,
            journal: None,
            session: None,
            memory: 0,
        })
    }

    fn load(&mut self, name: &str) -> Result<()> {
        if has_module(name) {
            return Ok(());
        }
        let (before, loaded) = (module_names(), run(&["modprobe", name]));
        self.modules.splice(
            ..0,
            module_names().into_iter().filter(|it| !before.contains(it)),
        );
        loaded.map(drop)
    }

    fn prepare(&mut self) -> Result<()> {
        self.load("lnet")?;
        if !lnet::is_started()? {
            run(&["lnetctl", "lnet", "configure"])?;
            self.started_lnet = true;
        }
        let Equipment { rust, c, .. } = &self.equipment;
        let needed = Vec::from_iter(
            rust.info
                .dependencies()
                .chain(c.info.dependencies())
                .chain(["lnet_selftest"])
                .map(String::from),
        );
        needed.iter().try_for_each(|name| self.load(name))?;

        self.node.lnet = Configuration::read()?;
        let Equipment { rust, c, net, .. } = &self.equipment;
        let mut journal = Journal {
            trial_net: Some(net.clone()),
            ..self.node.snapshot(self.node.loaded_module([rust, c]))
        };
        journal.begin()?;
        self.journal = Some(journal);
        self.replace_driver(None)
    }

    /// Leaves only the nets that come before any o2ib net.
    fn replace_driver(&self, kind: Option<Kind>) -> Result<()> {
        let Journal {
            lnet, parameters, ..
        } = self.journal.as_ref().context("it is not prepared")?;
        let nis = lnet.nis[..lnet.nis.len() - plan::affected(&lnet.nis).len()].to_vec();
        let module = kind.map(|kind| {
            if kind == Kind::Rust {
                &self.equipment.rust
            } else {
                &self.equipment.c
            }
        });
        let driver = module.map(|it| {
            (
                it,
                parameters
                    .carry_to(it, &self.node.modprobe.options, self.node.release)
                    .0,
            )
        });
        // With discovery, the messages could take another net.
        let lnet = &Configuration {
            nis,
            discovery: false,
            ..Configuration::default()
        };
        Goal {
            lnet,
            unload: true,
            driver,
            last_resort: false,
        }
        .reach(&Progress::silent())
        .map(drop)
    }

    fn own_ni(&self) -> Result<lnet::Ni> {
        let net = &self.equipment.net;
        lnet::nis()?
            .into_iter()
            .find(|ni| ni.nid.net() == net)
            .with_context(|| format!("LNet has no net {net}"))
    }

    fn start_driver(&mut self, kind: Kind) -> Result<Nid> {
        self.replace_driver(Some(kind))?;
        self.memory = usage::used_memory();
        let mut words = vec![
            "lnetctl",
            "net",
            "add",
            "--net",
            &self.equipment.net,
            "--if",
            &self.equipment.address.label,
        ];
        // lnetctl would change the node's IP routes.
        words.extend(
            Some("--skip-mr-route-setup")
                .filter(|option| lnet::has_option(&["net", "add"], option)),
        );
        run(&words)?;
        Ok(self.own_ni()?.nid)
    }

    fn session(&mut self) -> Result<&mut lst::Session> {
        self.session.as_mut().context("there is no lst session")
    }

    fn verify_sizes(&mut self) -> Result<()> {
        let before = self.own_ni()?.puts;
        let (due, sent) = (
            self.session()?.verify_sizes()?,
            self.own_ni()?.puts - before,
        );
        ensure!(
            sent >= due,
            "only {sent} of {due} requests were sent on {}",
            self.equipment.net
        );
        Ok(())
    }

    fn restore(&mut self) -> Result<Vec<String>> {
        self.session = None;
        let mut notes = Vec::new();
        if let Some(journal) = self.journal.take() {
            notes = apply::go_back(&journal, &self.node.modprobe.options, &Progress::silent())?;
            Journal::end()?;
        }
        // lnet_selftest keeps LNet started.
        let unload = |name: &String| {
            let is_used = system::read_number(format!("/sys/module/{name}/refcnt")) != Some(0);
            is_used || run(&["rmmod", name]).is_ok()
        };
        let (selftest, others): (Vec<_>, Vec<_>) = self
            .modules
            .drain(..)
            .partition(|name| name == "lnet_selftest");
        let mut left = Vec::from_iter(selftest.iter().filter(|name| !unload(name)));
        if std::mem::take(&mut self.started_lnet) {
            run(&["lnetctl", "lnet", "unconfigure"])?;
        }
        left.extend(others.iter().filter(|name| !unload(name)));
        notes.extend(
            left.into_iter()
                .map(|name| format!("The module {name} is still loaded.")),
        );
        Ok(notes)
    }

    fn answer(&mut self, request: Request) -> Result<Value> {
        Ok(match request {
            Request::Check(_) => bail!("it has been checked"),
            Request::Describe => {
                let Equipment {
                    address, rust, c, ..
                } = &self.equipment;
                let interface = format!("{}, {}, MTU {}", address.label, address.ip, address.mtu);
                to_value(format!(
                    "{}Interface: {interface}\nDrivers: {}; {}",
                    report::describe_node(),
                    rust.build,
                    c.build
                ))
            }
            Request::Prepare => to_value(self.prepare()?),
            Request::StartDriver(kind) => to_value(self.start_driver(kind)?),
            Request::StartSession(peer) => {
                let own = self.own_ni()?.nid;
                lst::wait_for(20, &format!("{peer} did not answer a ping"), || {
                    lnet::ping(&own, &peer)
                })?;
                self.session = Some(lst::Session::start(&own, &peer)?);
                Ok(Value::Null)
            }
            Request::VerifySizes => to_value(self.verify_sizes()?),
            Request::StartLoad(concurrency, test) => {
                to_value(self.session()?.start_load(concurrency, test)?)
            }
            Request::StopLoad => to_value(self.session()?.stop_load()?),
            Request::EndSession => to_value(self.session.take().map(drop)),
            Request::Sample => to_value(Sample {
                requests: self.own_ni()?.puts,
                seconds: self.began.elapsed().as_secs_f64(),
                busy_seconds: usage::busy_seconds()?,
            }),
            Request::MemoryGrowth => to_value(usage::used_memory() - self.memory),
            Request::DriverState => {
                let files =
                    report::debugfs_files().map(|(name, text)| format!("==> {name}\n{text}"));
                to_value(
                    String::from_iter(files) + &system::transcript(&["lnetctl", "stats", "show"]),
                )
            }
            Request::StopDriver => to_value(self.replace_driver(None)?),
            Request::KernelLog => to_value(self.position.lines_since().join("\n")),
            Request::Restore => to_value(self.restore()?),
        }?)
    }
}

fn check(settings: Settings, participant: &mut Option<Participant>) -> Readiness {
    match Participant::new(settings) {
        Ok(new) => {
            let nets = plan::nets(plan::affected(&new.node.lnet.nis))
                .into_iter()
                .map(Into::into)
                .collect();
            Readiness {
                obstacles: Vec::new(),
                address: Some(participant.insert(new).equipment.address.ip),
                nets,
            }
        }
        Err(obstacles) => Readiness {
            obstacles,
            ..Readiness::default()
        },
    }
}

pub fn serve() -> Result<Exit> {
    let say = |text: String| drop(output::print(|out| writeln!(out, "{MARK}{text}")));
    system::become_unstoppable()?;
    say(crate::cli::version());

    let mut participant: Option<Participant> = None;
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let Ok((number, request)) = serde_json::from_str(&line) else {
            break;
        };
        let result = match (request, &mut participant) {
            (request, Some(participant)) => participant.answer(request),
            (Request::Check(settings), None) => {
                to_value(check(settings, &mut participant)).map_err(Into::into)
            }
            (_, None) => break,
        };
        let reply: Reply = (number, result.map_err(|error| format!("{error:#}")));
        say(serde_json::to_string(&reply)?);
    }
    participant
        .map_or(Ok(Vec::new()), |mut it| it.restore())
        .map(|_| Exit::Success)
}
