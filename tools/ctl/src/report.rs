// SPDX-License-Identifier: GPL-2.0

//! The command `report`: one archive for a bug report.

use crate::interface::{rdma_ports, RDMA_DEVICES};
use crate::module::{options, Loaded};
use crate::output::Outcome;
use crate::system::{self, names_in, read, transcript};
use crate::{debugfs, doctor, peers, state, status};
use anyhow::{ensure, Context, Result};
use flate2::{write::GzEncoder, Compression};
use serde::Serialize;
use std::fmt::{self, Display, Formatter};
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

/// `lnetctl peer show` and `export` must not be among them, since they can crash a node with many peers.
const COMMANDS: [&str; 13] = [
    "dmesg",
    "lnetctl global show",
    "lnetctl net show -v 4",
    "lnetctl route show -v",
    "lnetctl stats show",
    "lnetctl udsp show",
    "modinfo ko2iblnd lnet ib_core",
    "ip -details -statistics address",
    "ip route show table all",
    "ip rule",
    "ip neighbour",
    "rdma link",
    "rdma resource",
];
const FILES: [&str; 5] = [
    "/sys/kernel/debug/lnet/peers",
    "/proc/meminfo",
    "/proc/modules",
    "/proc/interrupts",
    "/etc/lnet.conf",
];

/// The versions and devices of this node.
pub fn describe_node() -> String {
    let os = read("/etc/os-release").unwrap_or_default();
    let os = os
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="))
        .unwrap_or("unknown")
        .trim_matches('"');
    let cpus = std::thread::available_parallelism().map_or(1, usize::from);
    let (kernel, machine, page) = (
        system::kernel_release(),
        std::env::consts::ARCH,
        rustix::param::page_size(),
    );
    let core = system::run(&["modinfo", "-n", "ib_core"]);
    let iommus = names_in("/sys/class/iommu").join(" ");
    let mut lines = vec![
        format!("System: {os}, Linux {kernel} {machine}, {cpus} CPUs, pages of {page}"),
        format!(
            "Command line: {}",
            read("/proc/cmdline").unwrap_or_default()
        ),
        format!("Lustre: {}", transcript(&["lctl", "--version"]).trim()),
        format!(
            "RDMA core: {}",
            core.as_deref().map_or("no module file", str::trim)
        ),
        format!(
            "IOMMUs: {}",
            if iommus.is_empty() { "none" } else { &iommus }
        ),
        format!("ko2iblndctl: {}", crate::cli::version()),
    ];
    let facts = |directory: &str, files: &[&str]| {
        Vec::from_iter(
            files
                .iter()
                .filter_map(|it| read(format!("{directory}/{it}"))),
        )
        .join(" ")
    };
    let device = |name: &String| {
        format!(
            "Device: {name} {}",
            facts(&format!("{RDMA_DEVICES}/{name}"), &["hca_type", "fw_ver"])
        )
    };
    lines.extend(names_in(RDMA_DEVICES).iter().map(device));
    lines.extend(rdma_ports().iter().map(|(name, port)| {
        format!(
            "Port: {name} {}",
            facts(port, &["link_layer", "state", "rate"])
        )
    }));
    lines.extend(Loaded::find().map(|it| {
        format!(
            "Loaded: {}\nParameters: {}",
            it.build,
            options::spell(&it.parameters)
        )
    }));
    lines.join("\n") + "\n"
}

/// The Rust driver's files, with their names.
pub fn debugfs_files() -> impl Iterator<Item = (String, String)> {
    let file = |name: String| Some((read(format!("{}/{name}", debugfs::DIRECTORY))? + "\n", name));
    names_in(debugfs::DIRECTORY)
        .into_iter()
        .filter_map(file)
        .map(|(text, name)| (name, text))
}

fn contents() -> Vec<(String, String)> {
    fn shown(outcome: Result<impl Display>) -> String {
        outcome.map_or_else(|error| format!("error: {error:#}\n"), |it| it.to_string())
    }
    let is_relevant = |line: &&str| {
        !line.starts_with("alias") && (line.contains("ko2iblnd") || line.contains(" lnet "))
    };
    let modprobe = Vec::from_iter(
        transcript(&["modprobe", "--showconfig"])
            .lines()
            .filter(is_relevant),
    )
    .join("\n")
        + "\n";

    let own = [
        ("node", describe_node()),
        ("status", shown(status::run())),
        ("doctor", shown(doctor::run())),
        ("peers", shown(peers::run())),
        ("modprobe", modprobe),
    ];
    let mut all = Vec::from(own.map(|(name, text)| (name.to_owned(), text)));
    all.extend(debugfs_files().map(|(name, text)| (format!("debugfs/{name}"), text)));
    all.extend(COMMANDS.map(|line| {
        (
            format!("commands/{}", line.replace(' ', "_")),
            transcript(&Vec::from_iter(line.split(' '))),
        )
    }));
    let files = FILES
        .map(PathBuf::from)
        .into_iter()
        .chain(["journal.json", "steps", "loaded.json"].map(state::path));
    all.extend(
        files.filter_map(|file| Some((format!("files{}", file.display()), read(&file)? + "\n"))),
    );
    all
}

#[derive(Serialize)]
pub struct Written {
    file: PathBuf,
}

impl Outcome for Written {}

impl Display for Written {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "Wrote {}.", self.file.display())?;
        writeln!(f, "It has this node's addresses, those of its peers, and the kernel's log. Look at it before you send it.")
    }
}

pub fn run(file: Option<PathBuf>) -> Result<Written> {
    ensure!(
        system::is_root(),
        "only root can read what a report needs: use sudo."
    );
    let name = format!(
        "ko2iblnd-report-{}-{}",
        rustix::system::uname().nodename().to_string_lossy(),
        system::timestamp()
    );
    let file = match file.unwrap_or(".".into()) {
        directory if directory.is_dir() => directory.join(format!("{name}.tar.gz")),
        file => file,
    };
    let opened = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(&file);
    let output = opened.with_context(|| format!("{} cannot be made", file.display()))?;

    let write = || {
        let mut archive = tar::Builder::new(GzEncoder::new(output, Compression::default()));
        for (path, text) in contents() {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs());
            archive.append_data(&mut header, format!("{name}/{path}"), text.as_bytes())?;
        }
        archive.into_inner()?.finish().map(drop)
    };
    write()
        .inspect_err(|_| drop(fs::remove_file(&file)))
        .with_context(|| format!("{} cannot be written", file.display()))?;
    Ok(Written { file })
}
