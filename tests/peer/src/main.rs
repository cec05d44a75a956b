// SPDX-License-Identifier: GPL-2.0

//! A peer for the driver that follows scripts, most of which break the protocol. The rig runs it in
//! guest b. See `Documentation/dev/testing.md`.

mod cases;
mod crowd;
mod flood;
mod lnet;
mod message;
mod session;
mod stage;
mod traffic;
mod verbs;

use anyhow::{ensure, Result};
use cases::{Case, Group, Outcome};
use clap::{Args, Parser, Subcommand};
use stage::{Setting, Stage};
use std::net::Ipv4Addr;
use std::sync::mpsc;
use std::thread::{self, sleep};
use std::time::Duration;

/// Tests ko2iblnd with what a faulty peer might send.
#[derive(Parser)]
struct Options {
    #[command(flatten)]
    setting: Setting,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Print each case's address and name, and what the driver's node must do for it
    Plan(Script),
    /// Run the cases, and print for each what the driver must have said
    Run(Script),
    /// Ask for many connections, and hold those that are granted
    Flood(flood::Flood),
    /// Hold many connections, and use them as ordered
    Crowd(crowd::Crowd),
}

#[derive(Args)]
struct Script {
    #[arg(required = true)]
    groups: Vec<Group>,
    /// What the driver runs on
    #[arg(long, default_value = "rxe")]
    device: cases::Device,
    /// Milliseconds to pause after each case that has no cue
    #[arg(long, default_value_t = 0)]
    pause: u64,
}

impl Script {
    /// Each case is a node of its own, so that the driver's account of it can be told from the rest.
    fn cases(&self, setting: &Setting) -> Vec<(Ipv4Addr, Case)> {
        let cases = self
            .groups
            .iter()
            .flat_map(|group| group.cases(self.device));
        let cases = cases.filter(|case| !case.needs_minilnet || setting.lnet == lnet::Lnet::Mini);
        (0..)
            .map(|index| setting.address(index))
            .zip(cases)
            .collect()
    }

    fn plan(&self, setting: &Setting) {
        for (address, case) in self.cases(setting) {
            let (commands, succeeds) = case.cue.unwrap_or_default();
            println!("{address}\t{}\t{commands}\t{succeeds}", case.name);
        }
    }

    /// Cases that wait, for their cue or for a timeout, have a thread each. The rest take turns.
    fn run(&self, setting: &Setting) -> Result<()> {
        let cases = self.cases(setting);
        let waits = |(_, case): &&(_, Case)| case.cue.is_some() || case.is_slow;
        let (waiting, prompt): (Vec<_>, Vec<_>) = cases.iter().partition(waits);
        let passed = thread::scope(|scope| {
            let (preparing, prepared) = mpsc::channel::<()>();
            let threads = Vec::from_iter(waiting.into_iter().map(|(address, case)| {
                let preparing = preparing.clone();
                scope.spawn(move || play(setting, *address, case, || drop(preparing)))
            }));
            drop(preparing);
            // This returns once every sender is gone.
            let _ = prepared.recv();
            println!("listening");

            let mut passed = 0;
            for (address, case) in prompt {
                passed += usize::from(play(setting, *address, case, || ()));
                sleep(Duration::from_millis(self.pause));
            }
            let results = threads.into_iter().map(|thread| thread.join());
            passed + results.filter(|result| matches!(result, Ok(true))).count()
        });
        ensure!(passed == cases.len(), "{passed} of {} passed", cases.len());
        Ok(())
    }
}

/// Runs a case, prints its outcome, and says whether the driver did what it expects.
fn play(setting: &Setting, address: Ipv4Addr, case: &Case, prepared: impl FnOnce()) -> bool {
    let mut stage = Stage::new(setting, address);
    let listening = case.cue.map_or(Ok(()), |_| stage.listen());
    prepared();
    let outcome = listening.and_then(|()| (case.script)(&mut stage));
    match &outcome {
        Ok(Outcome::Closed(words)) => println!("{address}\tclosed\t{words}"),
        Ok(Outcome::Refused(words)) => println!("{address}\trefused\t{words}"),
        Ok(Outcome::Warned(words)) => println!("{address}\twarned\t{words}"),
        Ok(Outcome::Unremarkable) => println!("{address}\tunremarkable\t"),
        Err(error) => println!("{address}\tFAILED\t{}: {error:#}", case.name),
    }
    outcome.is_ok()
}

fn main() -> Result<()> {
    let Options { setting, action } = Options::parse();
    match action {
        Action::Plan(script) => script.plan(&setting),
        Action::Run(script) => script.run(&setting)?,
        Action::Flood(flood) => flood.run(&setting)?,
        Action::Crowd(crowd) => crowd.run(&setting)?,
    }
    Ok(())
}
