// SPDX-License-Identifier: GPL-2.0

//! How the module fits the kernel and the Lustre that it was built for.

use super::{Scenario, BESIDE_C, ONCE, REAL_LNET};
use crate::guest::host_file;
use crate::node::Node;
use anyhow::{ensure, Context, Result};
use std::path::Path;

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("build-named", BESIDE_C, named),
    Scenario::new("build-backtrace", ONCE, backtrace),
    Scenario::new("build-for-other-lustre", REAL_LNET, other_lustre),
];

fn modinfo(node: &Node<'_>, field: &str) -> Result<String> {
    let command = format!("/sbin/modinfo -F {field} {}", host_file(&node.module));
    let value = node.guest.run(&command)?.trim().to_owned();
    ensure!(!value.is_empty(), "modinfo has no {field}");
    Ok(value)
}

/// `modinfo` and the first log line agree with each other, and with `lctl`.
fn named(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let mut host = "minilnet".to_owned();
    if !a.has_minilnet() {
        let lustre = modinfo(a, "lustre")?;
        let tool = a.guest.run("lctl --version")?;
        ensure!(
            tool.contains(&lustre),
            "modinfo has {lustre}, and the tree {tool}"
        );
        host = format!("Lustre {lustre}");
    }
    let line = format!("commit {}, built for {host}", modinfo(a, "commit")?);
    let log = a.rust_log()?;
    let first = log.first().context("it logged nothing")?;
    ensure!(first.ends_with(&line), "{first:?} lacks {line:?}");
    Ok(())
}

/// The kernel's unwinder gets from a C helper through the driver's Rust to the start of the thread.
fn backtrace(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.connect(b, "")?;
    let stacks = a
        .guest
        .stacks_at("ko2iblnd/ko2iblnd_receive", || a.verify(b))?;
    ensure!(!stacks.is_empty(), "no stack was recorded");
    for stack in stacks {
        let rust = stack.iter().filter(|name| name.contains("ko2iblnd::"));
        ensure!(
            rust.count() >= 2 && stack.iter().any(|name| name == "kthread"),
            "a stack is {stack:#?}"
        );
    }
    Ok(())
}

/// A copy of the module that expects an LNet of other source does not load.
fn other_lustre(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let loaded = modinfo(a, "lnet_srcversion")?;
    let other = "0".repeat(loaded.len());
    a.guest.run(&format!(
        "LC_ALL=C /bin/sed s/{loaded}/{other}/g {} >/run/other.ko
        /sbin/insmod /run/other.ko || true
        [ ! -e /sys/module/ko2iblnd ]",
        host_file(&a.module)
    ))?;
    let line = a.wait_for_log("cannot load")?;
    let built_for = format!("Lustre {} (lnet srcversion {other})", modinfo(a, "lustre")?);
    let running = a.guest.run("cat /sys/module/lnet/version")?;
    let running = format!("{} (lnet srcversion {loaded})", running.trim());
    ensure!(
        line.contains(&built_for) && line.contains(&running),
        "it logged {line:?}"
    );

    // Where the kernel's symbol versions come first, udev's script has to say the same.
    let script =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../../scripts/package/check-lustre.sh");
    let (script, own) = (host_file(&script), host_file(&a.module));
    a.guest.run(&format!(
        "{script} {own}; {script} /run/other.ko; rm /run/other.ko"
    ))?;
    a.expect_log("cannot load", 2)?;
    a.expect_log(line.split_once("] ").context("no time")?.1, 2)?;
    a.connect(b, "")
}
