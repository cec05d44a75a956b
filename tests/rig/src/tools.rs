// SPDX-License-Identifier: GPL-2.0

//! `ko2iblndctl` in a guest, and the installed modules that it looks for.

use crate::guest::host_file;
use crate::host::Lustre;
use crate::node::Node;
use crate::pairing::Driver;
use anyhow::{ensure, Result};
use std::path::{Path, PathBuf};

/// A file of this project's.
pub fn project_file(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// The shell command that runs it with these `words`. Its PATH is an administrator's, without BusyBox.
pub fn ctl(words: &str) -> String {
    let command = host_file(&project_file("tools/ko2iblndctl"));
    format!("env PATH=/usr/bin:/bin:/run/bin TMPDIR=/run {command} {words}")
}

/// Runs it, which must fail and say all of `phrases`.
pub fn expect_refusal(node: &Node<'_>, words: &str, phrases: &[&str]) -> Result<()> {
    let output = node.guest.try_run(&ctl(words))?;
    ensure!(
        !output.success && phrases.iter().all(|phrase| output.text.contains(phrase)),
        "`{words}` did not fail with {phrases:?}: {}",
        output.text
    );
    Ok(())
}

pub fn expect_loaded(node: &Node<'_>, driver: Driver) -> Result<()> {
    let status = node.guest.run(&ctl("status"))?;
    ensure!(
        status.starts_with(&format!("loaded: {driver:?} driver")),
        "{status}"
    );
    Ok(())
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
            mkdir -p /run/layer/upper /run/layer/work /run/layer/rules
            mount -t overlay -o lowerdir=/usr/lib,upperdir=/run/layer/upper,workdir=/run/layer/work overlay /usr/lib
            cd /lib; mkdir -p modules/$(uname -r)/extra modules/$(uname -r)/ko2iblnd-rust; cd modules/$(uname -r)
            ln -s {} extra; ln -s {} extra/ko2iblnd.ko; ln -s {} ko2iblnd-rust
            echo 'override ko2iblnd * ko2iblnd-rust' >/run/layer/rules/rust.conf
            /sbin/depmod -C /run/layer/rules 2>/dev/null",
            host_file(&kernel.join("fs/overlayfs/overlay.ko")),
            lustre.map(|file| host_file(&file)).join(" "),
            host_file(&Lustre::c_driver(guest)?),
            host_file(&guest.spec.modules.join("lustre/ko2iblnd.ko")),
        ))?;
    }
    body()?;
    let remove = "umount -l /usr/lib; rm -rf /run/layer /run/ko2iblnd-rust";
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
