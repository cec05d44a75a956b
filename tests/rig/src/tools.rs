// SPDX-License-Identifier: GPL-2.0

//! `ko2iblndctl` in a guest, and the installed modules that it looks for.

use crate::guest::host_file;
use crate::host::Lustre;
use crate::node::Node;
use crate::pairing::Driver;
use anyhow::{ensure, Context, Result};
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A file of this project's.
pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// The root of some of Debian's packages, which are not installed.
pub fn unpacked(packages: &[&str]) -> Result<PathBuf> {
    let found =
        succeed(Command::new(project_file("scripts/guests/unpack-package.sh")).args(packages))?;
    Ok(found.trim().into())
}

/// Runs a command on the host, and returns what it printed.
pub fn succeed(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let [out, errors] = [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    ensure!(output.status.success(), "{command:?}: {out}{errors}");
    Ok(out.into_owned())
}

/// The shell command that runs it with these `words`.
pub fn ctl(words: &str) -> String {
    let command = host_file(&project_file("build/guest/ko2iblndctl"));
    format!("{command} {words}")
}

/// Runs it, which must end with that `code` and say all of `phrases`.
pub fn expect_exit(node: &Node<'_>, words: &str, code: u8, phrases: &[&str]) -> Result<String> {
    let command = format!("set +e; {}; echo exit $?", ctl(words));
    let text = node.guest.run(&command)?;
    ensure!(
        text.ends_with(&format!("exit {code}\n"))
            && phrases.iter().all(|phrase| text.contains(phrase)),
        "`{words}` did not end with {code} and {phrases:?}: {text}"
    );
    Ok(text)
}

/// Runs it with `--json`, and returns its result whatever the exit code.
pub fn json(node: &Node<'_>, words: &str) -> Result<Value> {
    let command = format!("{} --json 2>/dev/null", ctl(words));
    let text = node.guest.try_run(&command)?.text;
    serde_json::from_str(&text).with_context(|| format!("`{words}` printed {text}"))
}

pub fn expect_loaded(node: &Node<'_>, driver: Driver) -> Result<()> {
    expect_exit(
        node,
        "status",
        0,
        &[&format!("\nloaded: {driver:?} driver")],
    )
    .map(drop)
}

/// Has `modprobe` find Lustre's modules and this driver during `body`, as after `make install`.
pub fn with_installed(nodes: &[&Node<'_>], body: impl FnOnce() -> Result<()>) -> Result<()> {
    for node in nodes {
        let (guest, kernel) = (node.guest, &node.guest.spec.kernel);
        let lustre = [
            kernel.join("net/sunrpc/sunrpc.ko"),
            Lustre::find(guest, &["lnet/libcfs/libcfs.ko", "libcfs/libcfs/libcfs.ko"])?,
            Lustre::find(guest, &["lnet/lnet/lnet.ko"])?,
            Lustre::find(guest, &["lnet/selftest/lnet_selftest.ko"])?,
        ];
        guest.run(&format!(
            "grep -q overlay /proc/filesystems || insmod {}
            mkdir -p /run/layer/rules
            for lower in /usr/lib /etc; do
                own=/run/layer$lower; mkdir -p $own/upper $own/work
                mount -t overlay -o lowerdir=$lower,upperdir=$own/upper,workdir=$own/work overlay $lower
            done
            mkdir -p /etc/modprobe.d
            /bin/bash -c '. {}; modprobe_rule {}' >/etc/modprobe.d/00-ko2iblnd-rust.conf
            cd /lib; mkdir -p modules/$(uname -r)/extra modules/$(uname -r)/ko2iblnd-rust; cd modules/$(uname -r)
            ln -s {} extra; ln -s {} extra/ko2iblnd.ko; ln -s {} ko2iblnd-rust
            echo 'override ko2iblnd * ko2iblnd-rust' >/run/layer/rules/rust.conf
            /sbin/depmod -C /run/layer/rules 2>/dev/null",
            host_file(&kernel.join("fs/overlayfs/overlay.ko")),
            host_file(&project_file("scripts/lib.sh")),
            host_file(&project_file("build/guest")),
            lustre.map(|file| host_file(&file)).join(" "),
            host_file(&Lustre::c_driver(guest)?),
            host_file(&guest.spec.modules.join("lustre/ko2iblnd.ko")),
        ))?;
    }
    body()?;
    let remove = "umount -l /usr/lib /etc; rm -rf /run/layer /run/ko2iblnd-rust";
    nodes
        .iter()
        .try_for_each(|node| node.guest.run(remove).map(drop))
}

/// All of LNet's configuration, and the driver's options, that a switch or a trial must leave as it was.
pub fn configuration(node: &Node<'_>) -> Result<String> {
    node.guest.run(
        "lctl list_nids; lnetctl export --backup | sed -n '/^net:/,/^[a-z]/p' | grep '^[ -]'
        lnetctl route show -v 2>/dev/null | grep -v state: || true
        lnetctl global show; head -1 /sys/kernel/debug/lnet/routes
        cd /sys/module/ko2iblnd/parameters; grep . peer_credits keepalive",
    )
}
