// SPDX-License-Identifier: GPL-2.0

//! How the module fits the kernel and the Lustre that it was built for.

use super::{Scenario, BESIDE_C, ONCE, REAL_LNET};
use crate::guest::host_file;
use crate::node::Node;
use crate::pairing::Driver;
use crate::tools::{ctl, expect_exit, expect_loaded, with_installed};
use anyhow::{ensure, Context, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new("build-named", BESIDE_C, named),
    Scenario::new("build-backtrace", ONCE, backtrace),
    Scenario::new("build-for-other-lustre", REAL_LNET, other_lustre),
    Scenario::new("build-falls-back-to-c", REAL_LNET, falls_back).without_adapters(),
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

/// Writes a copy of the module that expects an LNet of other source. Gives both srcversions.
fn copy_for_other_lustre(node: &Node<'_>, file: &str) -> Result<[String; 2]> {
    let loaded = modinfo(node, "lnet_srcversion")?;
    let other = "0".repeat(loaded.len());
    node.guest.run(&format!(
        "rm -f {file}; LC_ALL=C /bin/sed s/{loaded}/{other}/g {} >{file}",
        host_file(&node.module)
    ))?;
    Ok([loaded, other])
}

fn other_lustre(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let [loaded, other] = copy_for_other_lustre(a, "/run/other.ko")?;
    a.guest
        .run("/sbin/insmod /run/other.ko || true; [ ! -e /sys/module/ko2iblnd ]")?;
    let line = a.wait_for_log("cannot load")?;
    let built_for = format!("Lustre {} (lnet srcversion {other})", modinfo(a, "lustre")?);
    let running = a.guest.run("cat /sys/module/lnet/version")?;
    let running = format!("{} (lnet srcversion {loaded})", running.trim());
    ensure!(
        line.contains(&built_for) && line.contains(&running),
        "it logged {line:?}"
    );
    a.guest.run("rm /run/other.ko")?;
    a.connect(b, "")
}

/// LNet asks modprobe for the driver, and gets the C driver with the same options if it must.
fn falls_back(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const INSTALLED: &str = "/lib/modules/$(uname -r)/ko2iblnd-rust/ko2iblnd.ko";
    const FELL_BACK: &str = "C driver is in use, because the Rust driver in";
    // As in Lustre's own file, a command chooses an alias with options. This one hides a failure,
    // and fails when it is only asked what it would do.
    const PROFILE: &str = "alias ko2iblnd-opa ko2iblnd
options ko2iblnd-opa keepalive=77
install ko2iblnd /sbin/modprobe --ignore-install ko2iblnd-opa; case $MODPROBE_OPTIONS in *show*) false; esac";

    let configure = |more: &str| {
        a.guest.run(&format!(
            "cd /etc/modprobe.d; echo '{more}' >ko2iblnd.conf
            echo \"options ko2iblnd peer_credits=16 cksum=1 # it's enough (so far)\" >>ko2iblnd.conf"
        ))
    };
    let comes_up_on = |driver, keepalive, fell_back| {
        a.net_add(0)?;
        expect_loaded(a, driver)?;
        let gauge = format!("ko2iblnd_fell_back {}", u8::from(fell_back));
        expect_exit(a, "metrics", 0, &[&gauge])?;
        let options = a
            .guest
            .run("cd /sys/module/ko2iblnd/parameters; cat peer_credits keepalive cksum | xargs")?;
        let expected = format!("16 {keepalive} {}", u8::from(driver == Driver::Rust));
        ensure!(options.trim() == expected, "{options}");
        a.ping(b)?;
        a.net_del(0)?;
        a.guest.run("rmmod ko2iblnd").map(drop)
    };
    a.allow_both_drivers();
    b.up("")?;
    with_installed(&[a], || {
        configure(PROFILE)?;
        comes_up_on(Driver::Rust, 77, false)?;
        configure("")?;
        let given = a.guest.run(
            "/sbin/modprobe ko2iblnd retry-count=3
            cat /sys/module/ko2iblnd/parameters/retry_count; rmmod ko2iblnd",
        )?;
        ensure!(given.trim() == "3", "the command line gave {given}");
        a.expect_log(FELL_BACK, 0)?;

        // A canary's command line outranks the choice in its image.
        configure(PROFILE)?;
        a.guest.run(&ctl("choose C"))?;
        comes_up_on(Driver::C, 77, false)?;
        a.guest.run(
            "echo quiet ko2iblndctl.driver=rust >/run/line; mount --bind /run/line /proc/cmdline",
        )?;
        comes_up_on(Driver::Rust, 77, false)?;
        a.guest
            .run(&format!("umount /proc/cmdline; {}", ctl("choose rust")))?;
        configure("")?;

        copy_for_other_lustre(a, INSTALLED)?;
        comes_up_on(Driver::C, 100, true)?;
        a.expect_log(FELL_BACK, 1)?;
        // Where the kernel's symbol versions come first, only ko2iblndctl says this.
        let line = a.wait_for_log("cannot load")?;
        a.expect_log(line.split_once("] ").context("no time")?.1, 2)?;

        mends_without_driver(a, b)?;

        a.guest.run(&format!("echo damaged >{INSTALLED}"))?;
        configure(PROFILE)?;
        comes_up_on(Driver::C, 77, true)?;
        a.expect_log(FELL_BACK, 2)?;

        configure("install ko2iblnd /bin/false")?;
        a.guest
            .run("/sbin/modprobe ko2iblnd || true; [ ! -e /sys/module/ko2iblnd ]")?;

        configure("")?;
        a.guest
            .run(&format!("rm {INSTALLED}; /sbin/depmod 2>/dev/null"))?;
        comes_up_on(Driver::C, 100, true)?;
        a.expect_log("the Rust driver is not installed for Linux", 1)
    })?;
    a.up("")
}

/// Lustre has been updated, and a `softdep` line keeps modprobe from falling back.
fn mends_without_driver(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    a.guest.run(
        "echo 'softdep ko2iblnd pre: lnet' >>/etc/modprobe.d/ko2iblnd.conf
        printf 'net:\\n    - net type: o2ib\\n      local NI(s):\\n        - interfaces:\\n              0: eth0\\n' >/etc/lnet.conf
        lnetctl import /etc/lnet.conf || true",
    )?;
    let named = [
        "state: down",
        "was built for another Lustre",
        "cure: ko2iblndctl switch c",
    ];
    expect_exit(a, "status", 0, &named)?;
    expect_exit(a, "doctor", 6, &["has a softdep line"])?;
    expect_exit(a, "switch rust", 1, &["was built for another Lustre"])?;
    expect_exit(a, "switch c", 0, &[&format!("NIDs: {}", a.nid())])?;
    a.ping(b)?;
    a.net_del(0)?;
    a.guest.run("rmmod ko2iblnd").map(drop)
}
