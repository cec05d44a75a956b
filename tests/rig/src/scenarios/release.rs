// SPDX-License-Identifier: GPL-2.0

//! What a node has stored under an earlier release, and an upgrade from that release.

use super::{Scenario, Skipped, REAL_LNET};
use crate::guest::host_file;
use crate::node::Node;
use crate::tools::{configuration, expect_exit, with_installed};
use anyhow::{ensure, Context, Result};

pub const SCENARIOS: &[Scenario] =
    &[Scenario::new("stored-by-release", REAL_LNET, stored).without_adapters()];

fn stored(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const OPTIONS: &str = "peer_credits=16 keepalive=77 mr_policy=fmr cksum=1";

    let release = (a.guest.spec.release.as_ref()).context(Skipped("needs RELEASE"))?;
    b.up("")?;
    a.guest.insmod(release, OPTIONS)?;
    // Every parameter that the release has, with its value, and LNet's own export.
    let options = a.guest.run(
        "lnetctl net add --net o2ib --if eth0 --credits 128 --conns-per-peer 2 2>/dev/null
        lnetctl export --backup >/run/stored.yaml
        cd /sys/module/ko2iblnd/parameters; grep . * | tr ':\\n' '= '",
    )?;
    let before = configuration(a)?;
    let is_unchanged = || {
        let now = configuration(a)?;
        ensure!(now == before, "{before}\nbecame\n{now}");
        a.reconnect(b)
    };
    with_installed(&[a], || {
        for module in [&a.module, release] {
            expect_exit(
                a,
                &format!("switch {}", host_file(module)),
                0,
                &["Switched"],
            )?;
            is_unchanged()?;
        }
        Ok(())
    })?;

    a.guest.run("lnetctl net del --net o2ib; rmmod ko2iblnd")?;
    a.load_driver(&options)?;
    a.guest
        .run("lnetctl import </run/stored.yaml; rm /run/stored.yaml")?;
    is_unchanged()?;
    let log = a.rust_log()?;
    ensure!(
        !log.iter().any(|line| line.contains("unknown parameter")),
        "{log:#?}"
    );
    a.verify(b)?;
    a.host.stop_traffic()?;
    a.net_del(0)
}
