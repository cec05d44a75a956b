// SPDX-License-Identifier: GPL-2.0

//! The administrator's command.

use anyhow::Result;
use clap::Parser;
use ko2iblndctl::cli::{Arguments, Command, Exit};
use ko2iblndctl::module::{choice, load};
use ko2iblndctl::output::{self, show};
use ko2iblndctl::{doctor, metrics, peers, report, status, switch, system, trial};
use std::process::ExitCode;

fn run(Arguments { json, command }: Arguments) -> Result<Exit> {
    match command {
        Command::Status => show(&status::run()?, json),
        Command::Peers => show(&peers::run()?, json),
        Command::Doctor => show(&doctor::run()?, json),
        Command::Switch(options) => show(&switch::run(&options)?, json),
        Command::Choose { driver } => show(&choice::run(driver.as_deref())?, json),
        Command::Trial(options) => show(&trial::run(&options)?, json),
        Command::Metrics(options) => metrics::run(&options, json),
        Command::Report { file } => show(&report::run(file)?, json),
        Command::Load => load::run(),
        Command::TrialNode => trial::serve(),
    }
}

fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let json = arguments.json;
    system::prepare_environment();
    let exit = run(arguments).unwrap_or_else(|error| output::show_error(&error, json));
    ExitCode::from(exit as u8)
}
