// SPDX-License-Identifier: GPL-2.0

//! The failures that minilnet asks the driver to simulate.

use super::{Scenario, ONCE};
use crate::host::Minilnet;
use crate::node::Node;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] = &[Scenario::new(
    "simulated-failures",
    ONCE,
    simulated_failures,
)];

fn simulated_failures(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let expect_failure = |simulation: &str, transfer: &str, health| {
        let commands = [
            "reset_stats".to_owned(),
            format!("simulate {simulation}"),
            format!("{transfer} to={}", b.nid()),
        ];
        let commands = commands.map(|text| Minilnet::command(&text)).join("; ");
        let failed = !a.guest.try_run(&commands)?.success;
        ensure!(failed, "{transfer} worked despite {simulation}");
        let found = Minilnet::stat(a.guest, "last_health")?;
        ensure!(found == health, "{simulation} gave health {found}");
        a.reconnect(b)
    };

    let transfers = ["put size=8", "put size=65536", "get size=65536"];
    for (health, transfer) in (1..=10).zip(transfers.iter().cycle()) {
        expect_failure(&format!("health={health}"), transfer, health)?;
    }
    expect_failure("short_map=1", "get size=65536", Minilnet::LOCAL_ERROR)?;
    a.verify(b)
}
