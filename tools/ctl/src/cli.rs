// SPDX-License-Identifier: GPL-2.0

//! The command line. The help, the manual page and the completions are all made from it.

use clap::{value_parser, Args, Parser, Subcommand};
use std::path::PathBuf;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    Success = 0,
    Failed = 1,
    Usage = 2,
    Busy = 3,
    RolledBack = 4,
    NoNetwork = 5,
    Findings = 6,
}

pub const EXIT_CODES: [(Exit, &str); 7] = [
    (Exit::Success, "The command has done its work."),
    (
        Exit::Failed,
        "It failed or refused, and the node is as it was.",
    ),
    (Exit::Usage, "The command line is wrong."),
    (Exit::Busy, "Another switch or trial is under way."),
    (
        Exit::RolledBack,
        "The new driver failed, and the node works again with the old one.",
    ),
    (
        Exit::NoNetwork,
        "A net that worked before is now missing or reaches no peer.",
    ),
    (Exit::Findings, "doctor has found something to cure."),
];

fn exit_codes() -> String {
    let lines = EXIT_CODES.map(|(code, meaning)| format!("\n  {}  {meaning}", code as u8));
    format!("Exit status:{}", lines.concat())
}

pub fn version() -> String {
    let commit = option_env!("COMMIT").unwrap_or("unknown");
    format!(
        "{}, commit {commit}",
        include_str!("../../../VERSION").trim()
    )
}

/// Shows, checks, switches and tries Lustre's RDMA network driver
///
/// The module ko2iblnd is either Lustre's own C driver or the Rust driver. The two talk to each
/// other, so nodes can be switched one at a time.
#[derive(Parser)]
#[command(name = "ko2iblndctl", version = version(), after_help = exit_codes())]
pub struct Arguments {
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Say whether all is well, and show the drivers, the NIs and the last errors
    Status,
    /// List the peers, and which driver each one runs
    Peers,
    /// Check this host for what breaks o2ib under either driver
    Doctor,
    /// Replace the loaded driver, while file systems stay mounted
    ///
    /// It takes the o2ib nets down for a few seconds, and brings them back with their tunables,
    /// peers and routes. If a net then reaches no peer, it goes back to the old driver. It also
    /// finishes or undoes a switch that was killed.
    Switch(Switch),
    /// Show or set the driver that is loaded after a reboot
    ///
    /// The choice is kept in /etc/ko2iblnd-rust/driver. On the kernel's command line,
    /// ko2iblndctl.driver=rust or ko2iblndctl.driver=c overrides it.
    Choose {
        #[arg(value_parser = ["rust", "c"], ignore_case = true)]
        driver: Option<String>,
    },
    /// Compare the two drivers between this node and another, whose o2ib nets go down meanwhile
    ///
    /// It moves verified data with each pairing of the drivers, measures them, and restores both
    /// nodes. Take two nodes that may crash.
    Trial(Trial),
    /// Print the driver's counters for Prometheus, or replace a file with them
    Metrics(Metrics),
    /// Write one archive with everything that a bug report needs
    Report {
        /// The archive [default: ko2iblnd-report-HOST-DATE.tar.gz]
        file: Option<PathBuf>,
    },
    /// What modprobe runs to load ko2iblnd
    #[command(hide = true)]
    Load,
    /// What a trial runs on each node
    #[command(hide = true)]
    TrialNode,
}

#[derive(Args)]
pub struct Switch {
    /// rust, c, or a module's file
    #[arg(value_name = "DRIVER")]
    pub wanted: String,
    /// Print the steps, and change nothing
    #[arg(long, short = 'n')]
    pub dry_run: bool,
    /// Keep the new driver if no peer answers, and need no driver to go back to
    #[arg(long)]
    pub force: bool,
    /// Load the driver again if it is the loaded one, for example to apply new options
    #[arg(long)]
    pub reload: bool,
    /// Also test the net of this NID by connecting to it
    #[arg(
        long = "peer",
        value_name = "NID",
        value_delimiter = ',',
        conflicts_with = "force"
    )]
    pub peers: Vec<String>,
}

#[derive(Args)]
pub struct Trial {
    /// The other node, as the remote shell names it
    pub peer: String,
    /// This node's interface [default: the first with an RDMA device and an address]
    #[arg(long, value_name = "NAME")]
    pub interface: Option<String>,
    /// The other node's interface
    #[arg(long, value_name = "NAME")]
    pub peer_interface: Option<String>,
    /// A net that neither node has
    #[arg(long, default_value = "o2ib999", value_parser = o2ib_net)]
    pub net: String,
    /// The Rust driver on both nodes [default: the installed one]
    #[arg(long, value_name = "FILE")]
    pub rust: Option<PathBuf>,
    /// The C driver on both nodes [default: the installed one]
    #[arg(long, value_name = "FILE")]
    pub c: Option<PathBuf>,
    /// What runs a command as root on the other node [default: ssh]
    #[arg(long, value_name = "COMMAND")]
    pub rsh: Option<String>,
    /// The length of each measurement
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u32).range(1..))]
    pub seconds: u32,
    /// Where to write the report [default: ko2iblnd-trial-DATE.txt]
    #[arg(long, value_name = "FILE")]
    pub report: Option<PathBuf>,
    /// Only say what stands in the way, and which nets would go down
    #[arg(long)]
    pub check: bool,
    /// Do not ask before nets go down. Without a terminal it never asks
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Metrics {
    /// The file for node_exporter's textfile collector, or its directory
    pub file: Option<PathBuf>,
    /// Go on replacing the file
    #[arg(long, value_name = "SECONDS", requires = "file", value_parser = value_parser!(u64).range(1..))]
    pub every: Option<u64>,
    /// Leave out the totals of each peer
    #[arg(long)]
    pub no_peers: bool,
}

/// Spells it as LNet does.
fn o2ib_net(text: &str) -> Result<String, &'static str> {
    match text
        .strip_prefix("o2ib")
        .map(|rest| (rest, rest.parse::<u16>()))
    {
        Some(("", _) | (_, Ok(0))) => Ok("o2ib".into()),
        Some((_, Ok(number))) => Ok(format!("o2ib{number}")),
        _ => Err("it must be a name such as o2ib999"),
    }
}
