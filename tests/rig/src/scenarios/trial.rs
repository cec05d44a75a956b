// SPDX-License-Identifier: GPL-2.0

//! `ko2iblndctl trial` on a, which reaches b through OpenSSH.

use super::{Need, Scenario, AGAINST_C};
use crate::guest::Watched;
use crate::node::Node;
use crate::pairing::Driver;
use crate::ssh::with_ssh;
use crate::tools::{configuration, ctl, expect_exit, expect_loaded};
use anyhow::{ensure, Result};

const fn trial(name: &'static str, body: super::Body) -> Scenario {
    Scenario::new(name, AGAINST_C, body)
        .needing(Need::OneLustre)
        .without_adapters()
}

pub const SCENARIOS: &[Scenario] = &[
    trial("trial-passes", passes),
    trial("trial-interrupted", interrupted),
];

const TRIAL: &str = "trial --report /run/report --seconds 1 10.0.0.2";

/// a has its driver and a net. b has not even LNet, and must be left without.
fn passes(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.up("peer_credits=16")?;
    b.guest
        .run("rmmod lnet_selftest; lnetctl lnet unconfigure; rmmod lnet libcfs sunrpc")?;
    let modules = || b.guest.run("cut -d' ' -f1 /proc/modules");
    with_ssh(a, b, || {
        let before = (configuration(a)?, modules()?);
        let obstacles = [
            "here: The net o2ib is in use",
            "peer: There is no interface ib7",
            "peer: /etc/passwd is not the C driver",
            "has changed nothing",
        ];
        let wrong = format!("{TRIAL} --net o2ib0 --peer-interface=ib7 --c /etc/passwd");
        expect_exit(a, &wrong, 1, &obstacles)?;
        expect_exit(a, "trial --rsh false b", 1, &["gave no shell"])?;
        expect_exit(
            a,
            &format!("{TRIAL} --check"),
            0,
            &["takes these nets down", "Here: o2ib. On the peer: none."],
        )?;
        a.expect_log("down", 0)?;

        let trial = Watched::start(a.guest, &ctl(TRIAL))?;
        for line in 1.. {
            if trial.line(line)?.is_empty() && trial.has_ended()? {
                break;
            }
        }
        let said = trial.finish()?;
        let report = a.guest.run("cat /run/report")?;
        ensure!(report.starts_with("The trial passed"), "{report}");
        let rows = report
            .lines()
            .skip_while(|line| !line.starts_with("Data of every size"));
        let rows: Vec<Vec<_>> = rows
            .take(10)
            .map(|row| {
                row.split("  ")
                    .filter(|it| !it.is_empty())
                    .skip(1)
                    .map(str::trim)
                    .collect()
            })
            .collect();
        let positive =
            |cell: &&str| cell.split(' ').next().and_then(|it| it.parse::<f64>().ok()) > Some(0.0);
        let has_figures = |row: &Vec<&str>| {
            row.len() == 4
                && row.iter().all(positive)
                && row[1..].iter().all(|cell| cell.ends_with(')'))
        };
        ensure!(
            rows.len() == 10 && rows[0] == ["ok"; 4] && rows[1..].iter().all(has_figures),
            "{said}"
        );
        for text in [
            "--- peer: kernel log",
            "10.0.0.2@o2ib999: up on eth0",
            "rdma_bytes",
            "peer_credits=16",
            "Memory on the peer",
            "slower than the C driver",
        ] {
            ensure!(report.contains(text), "no {text:?} in {report}");
        }
        let after = (configuration(a)?, modules()?);
        ensure!(after == before, "{before:?} became {after:?}");
        expect_loaded(a, Driver::Rust)
    })?;
    b.allow_both_drivers();
    b.host.load(b.guest)
}

/// Ctrl-C, and then a kill that the command cannot notice.
fn interrupted(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "peer_credits=16")?;
    with_ssh(a, b, || {
        let before = [configuration(a)?, configuration(b)?];
        for (signal, victim, moment) in [("INT", "-", "measuring"), ("KILL", "", "verifying")] {
            // A job of a script would ignore SIGINT.
            a.guest.run(&format!(
                "rm -f /run/report; /usr/bin/setsid /usr/bin/env --default-signal=INT {} >/run/said 2>&1 &
                echo $! >/run/trial",
                ctl(TRIAL)
            ))?;
            for text in ["preparing", moment] {
                let grep = format!("sleep 0.5; grep -qF '{text}' /run/report");
                a.guest.wait_until(&format!("it said {text}"), || {
                    Ok(a.guest.try_run(&grep)?.success)
                })?;
            }
            a.guest
                .run(&format!("kill -{signal} {victim}$(cat /run/trial)"))?;
            for node in [a, b] {
                let free = "sleep 0.5; /usr/bin/flock -n /run/ko2iblnd-rust/lock true";
                node.guest.wait_until("the trial had ended", || {
                    Ok(node.guest.try_run(free)?.success)
                })?;
            }
            let (said, after) = (
                a.guest.run("cat /run/said")?,
                [configuration(a)?, configuration(b)?],
            );
            ensure!(after == before, "{said}\n{before:?} became {after:?}");
            ensure!(said.contains("did not pass") == (signal == "INT"), "{said}");
            expect_loaded(a, Driver::Rust)?;
            expect_loaded(b, Driver::C)?;
        }
        Ok(())
    })?;
    a.reconnect(b)?;
    a.verify(b)
}
