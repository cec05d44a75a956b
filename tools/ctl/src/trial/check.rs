// SPDX-License-Identifier: GPL-2.0

//! What a node must have for a trial. Nothing here changes it.

use super::lst;
use crate::interface::Address;
use crate::lnet;
use crate::module::{Info, Kind, Module};
use crate::output::list;
use crate::switch::decide::Node;
use crate::system::{self, has_module};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// What the command line says about one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub net: String,
    pub interface: Option<String>,
    pub rust: Option<PathBuf>,
    pub c: Option<PathBuf>,
}

/// What a trial uses on a node.
pub struct Equipment {
    pub net: String,
    pub address: Address,
    pub rust: Module,
    pub c: Module,
}

fn interface(name: Option<&str>, addresses: &[Address]) -> Result<Address, String> {
    let Some(name) = name else {
        let first = addresses
            .iter()
            .find(|it| it.has_carrier && it.has_rdma())
            .cloned();
        return first.ok_or("No interface is up with an IPv4 address and an RDMA device: check 'ip address' and 'rdma link'.".into());
    };
    let exists = Path::new("/sys/class/net")
        .join(name.split(':').next().unwrap_or(name))
        .exists();
    match addresses
        .iter()
        .find(|it| it.label == name && it.ip.is_ipv4())
    {
        None if !exists => Err(format!("There is no interface {name}: check 'ip link'.")),
        None => Err(format!(
            "{name} is down or has no IPv4 address: check 'ip address'."
        )),
        Some(it) if !it.has_carrier => Err(format!(
            "{name} has no link: check 'ip link' and the cable."
        )),
        Some(it) if !it.has_rdma() => Err(format!("{name} has no RDMA device: check 'rdma link'.")),
        Some(it) => Ok(it.clone()),
    }
}

fn driver(kind: Kind, file: Option<&Path>, node: &Node) -> Result<Module, String> {
    let (installed, name) = (&node.installed, kind.name());
    let module = match file {
        None => installed.get(kind).cloned().ok_or(format!(
            "No {kind} is installed for Linux {}: install it, or add --{name} FILE.",
            installed.kernel
        )),
        Some(file) if !file.exists() => Err(format!(
            "{} does not exist: copy it to both nodes.",
            file.display()
        )),
        Some(file) => Module::at(file)
            .filter(|it| it.build.kind == kind)
            .ok_or(format!("{} is not the {kind}.", file.display())),
    }?;
    installed
        .obstacles(&module)
        .into_iter()
        .next()
        .map_or(Ok(module), Err)
}

fn lnet_obstacles(node: &Node, net: &str) -> Vec<String> {
    let is_missing = |name: &&str| !has_module(name) && Info::of(name).is_none();
    let missing = ["lnet", "lnet_selftest"].into_iter().filter(is_missing);
    let mut found = Vec::from_iter(missing.map(|name| {
        format!("The module {name} is missing: install Lustre's modules, and those of its tests.")
    }));
    let mounts = list(system::lustre_mounts().iter().map(|it| &it.place));
    let conditions = [
        (
            !mounts.is_empty(),
            format!("Lustre is mounted on {mounts}: unmount it, since a trial may crash the node."),
        ),
        (
            node.journal.is_some(),
            "A switch or a trial did not finish: run 'ko2iblndctl status'.".into(),
        ),
        (
            lnet::is_router(),
            "This node is an LNet router: take another, or run 'lnetctl set routing 0'.".into(),
        ),
        (
            node.lnet.nis.iter().any(|ni| ni.nid.net() == net),
            format!("The net {net} is in use: name another with --net."),
        ),
        (
            lst::has_session(),
            "An lst session is under way: end it with 'lst end_session'.".into(),
        ),
    ];
    found.extend(
        conditions
            .into_iter()
            .filter(|(holds, _)| *holds)
            .map(|(_, text)| text),
    );
    found.extend(node.lost_addresses(&node.lnet.nis));
    found
}

pub fn missing_programs() -> Option<String> {
    let missing = list(
        [
            "insmod", "ip", "lctl", "lnetctl", "lst", "modinfo", "modprobe",
        ]
        .into_iter()
        .filter(|it| !system::has_program(it)),
    );
    (!missing.is_empty()).then(|| format!("These commands are missing: {missing}."))
}

/// Fails with a sentence for each obstacle.
pub fn equip(settings: Settings, node: &Node) -> Result<Equipment, Vec<String>> {
    let mut obstacles = lnet_obstacles(node, &settings.net);
    let [rust, c] = [(Kind::Rust, &settings.rust), (Kind::C, &settings.c)]
        .map(|(kind, file)| driver(kind, file.as_deref(), node));
    if let Some(loaded) = node
        .loaded
        .as_ref()
        .filter(|_| node.loaded_module(rust.iter().chain(&c)).is_none())
    {
        obstacles.push(format!(
            "The file of the loaded {} is gone, so it could not be restored: unload it first.",
            loaded.build
        ));
    }
    match (
        interface(settings.interface.as_deref(), &node.addresses),
        rust,
        c,
    ) {
        (Ok(address), Ok(rust), Ok(c)) if obstacles.is_empty() => Ok(Equipment {
            net: settings.net,
            address,
            rust,
            c,
        }),
        (address, rust, c) => Err([address.err(), rust.err(), c.err()]
            .into_iter()
            .flatten()
            .chain(obstacles)
            .collect()),
    }
}
