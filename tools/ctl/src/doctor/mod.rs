// SPDX-License-Identifier: GPL-2.0

//! The command `doctor`, which checks the host for what breaks o2ib under either driver.

pub mod network;
pub mod software;

use crate::cli::Exit;
use crate::output::{Finding, Outcome};
use crate::status::Drivers;
use crate::system;
use anyhow::{ensure, Result};
use serde::Serialize;
use std::fmt::{self, Display, Formatter};

#[derive(Serialize)]
pub struct Findings {
    findings: Vec<Finding>,
}

impl Outcome for Findings {
    fn exit(&self) -> Exit {
        if self.findings.is_empty() {
            Exit::Success
        } else {
            Exit::Findings
        }
    }
}

impl Display for Findings {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.findings
            .iter()
            .try_for_each(|finding| writeln!(f, "{finding}"))?;
        if self.findings.iter().any(|it| it.is_transient) {
            writeln!(f, "A cure with sysctl or ip lasts until a reboot, so put it in the node's configuration too.")?;
        }
        match self.findings.len() {
            0 => writeln!(f, "No problem was found."),
            count => writeln!(f, "Problems: {count}"),
        }
    }
}

pub fn run() -> Result<Findings> {
    ensure!(
        system::is_root(),
        "only root can see all that is checked: use sudo."
    );
    let drivers = Drivers::read()?;
    let mut findings = drivers.findings();
    findings.extend(network::Network::read(&drivers)?.findings());
    findings.extend(software::Software::read(drivers).findings());
    Ok(Findings { findings })
}
