// SPDX-License-Identifier: GPL-2.0

//! Lustre's LNet as the host, through `lnetctl` and `lctl` in a built tree.

use super::lst::Selftest;
use super::{counter, parse_counters, Counters, Flow, Host, Nid, Workload, HEALTH};
use crate::guest::{host_file, Guest, Topology};
use anyhow::{ensure, Context, Result};
use std::fs;
use std::path::{Path, PathBuf};

/// The tree's tools and their libraries, without libtool's wrapper scripts.
const TOOLS: [&str; 3] = [
    "lnet/utils/.libs/lnetctl",
    "lnet/utils/.libs/lst",
    "lustre/utils/.libs/lctl",
];
const LIBRARIES: [&str; 2] = ["lnet/utils/lnetconfig/.libs", "lustre/utils/.libs"];

pub struct Lustre<'a> {
    selftest: Selftest<'a>,
    /// The `lnetctl ping` of Lustre 2.16 takes a timeout only together with a source.
    pings_with_source: bool,
}

impl<'a> Lustre<'a> {
    /// UDSP rules that send all traffic over net 1 for as long as that is healthy.
    pub const PREFER_NET_1: &'static str =
        "lnetctl udsp add --src o2ib1 --priority 0; lnetctl udsp add --dst o2ib1 --priority 0";

    /// Where `lst` sends the requests of its tests.
    pub const REQUEST_PORTAL: u32 = 50;
    /// Where `lst` sends bulk data and replies, but not requests.
    pub const BULK_PORTAL: u32 = 52;

    /// The first with netlink, and with the keys `timeout` and `tos`.
    pub const V2_16: [u32; 3] = [2, 16, 0];
    /// The first whose driver has a timeout of its own by default.
    pub const V2_17: [u32; 3] = [2, 17, 0];

    pub fn new(guests: &'a [Guest; 2]) -> Self {
        let trees = guests
            .iter()
            .filter_map(|guest| guest.spec.lustre.as_deref());
        Self {
            pings_with_source: trees
                .filter_map(Self::release)
                .any(|release| release[..2] == Self::V2_16[..2]),
            selftest: Selftest::new(guests),
        }
    }

    /// The first of `paths` that the guest's tree has. Some files move between releases.
    pub fn find(guest: &Guest, paths: &[&str]) -> Result<PathBuf> {
        let tree = guest.spec.lustre.as_ref();
        let tree = tree.context("this needs Lustre: set LUSTRE")?;
        let mut files = paths.iter().map(|path| tree.join(path));
        let found = files.find(|file| file.exists());
        found.with_context(|| format!("{} has no {}: build it", tree.display(), paths[0]))
    }

    /// The release of a built tree, such as `[2, 15, 8]`.
    pub fn release(tree: &Path) -> Option<[u32; 3]> {
        let config = fs::read_to_string(tree.join("config.h")).ok()?;
        let part = |name| {
            let rest = config.split_once(&format!("#define LUSTRE_{name} "))?.1;
            rest.lines().next()?.parse().ok()
        };
        Some([part("MAJOR")?, part("MINOR")?, part("PATCH")?])
    }

    pub fn c_driver(guest: &Guest) -> Result<PathBuf> {
        let paths = [
            "lnet/klnds/in-kernel-o2iblnd/ko2iblnd.ko",
            "lnet/klnds/o2iblnd/ko2iblnd.ko",
        ];
        let built = Self::find(guest, &paths)?;
        let mut bytes = fs::read(&built)?;

        // Lustre 2.16 gives it another name, so the guests get a copy with the usual one.
        const OTHER: &[u8] = b"in_kernel_ko2iblnd\0";
        const USUAL: &[u8; OTHER.len()] = b"ko2iblnd\0\0\0\0\0\0\0\0\0\0\0";
        let windows = bytes.windows(OTHER.len()).enumerate();
        let places: Vec<_> = windows
            .filter_map(|(at, text)| (text == OTHER).then_some(at))
            .collect();
        if places.is_empty() {
            return Ok(built);
        }
        for at in places {
            bytes[at..][..OTHER.len()].copy_from_slice(USUAL);
        }
        let copy = guest.console_path.with_extension("ko");
        if fs::read(&copy).ok().as_ref() != Some(&bytes) {
            fs::write(&copy, bytes)?;
        }
        Ok(copy)
    }

    /// Makes LNet discard the PUTs and GETs that `peer` sends to a portal.
    pub fn discard(guest: &Guest, peer: Nid, portal: u32) -> Result<()> {
        let own = Nid::of(guest);
        guest
            .run(&format!(
                "lctl net_drop_add -s {peer} -d {own} -r 1 -p {portal}"
            ))
            .map(drop)
    }

    pub fn stop_discarding(guest: &Guest) -> Result<()> {
        guest.run("lctl net_drop_del -a").map(drop)
    }

    /// One of the counters of `lnetctl stats show`.
    pub fn stat(guest: &Guest, key: &str) -> Result<u64> {
        counter(&stats(guest)?, key)
    }

    /// Loads LNet with these module parameters, configures it with these options, and adds `lst`.
    fn start(guest: &Guest, parameters: &str, options: &str) -> Result<()> {
        guest.insmod(&Self::find(guest, &["lnet/lnet/lnet.ko"])?, parameters)?;
        // The C driver says why a connection failed only at this level.
        guest.run("lctl set_param printk=+neterror")?;
        guest.run(&format!("lnetctl lnet configure {options}"))?;
        Self::load_selftest(guest)
    }

    fn stop(guest: &Guest) -> Result<()> {
        guest
            .run("rmmod lnet_selftest; lnetctl lnet unconfigure; rmmod lnet")
            .map(drop)
    }

    pub fn load_selftest(guest: &Guest) -> Result<()> {
        let release = guest.spec.lustre.as_deref().and_then(Self::release);
        if release.is_some_and(|release| release < Self::V2_16) {
            guest.excuse_lst_of_2_15();
        }
        guest.insmod(
            &Self::find(guest, &["lnet/selftest/lnet_selftest.ko"])?,
            "brw_srv_workitems=256 ping_srv_workitems=256",
        )
    }

    /// Puts the tools on the guest's `PATH`.
    fn install_tools(guest: &Guest) -> Result<()> {
        let file = |path| anyhow::Ok(host_file(&Self::find(guest, &[path])?));
        let mut steps = Vec::new();
        for path in LIBRARIES {
            steps.push(format!("cp -df {}/*.so.* /run/lib", file(path)?));
        }
        for path in TOOLS {
            steps.push(format!("cp {} /run/bin", file(path)?));
        }
        guest.run(&steps.join("; ")).map(drop)
    }
}

/// LNet's module parameters for a guest's place in its topology.
fn topology_parameters(guest: &Guest) -> &'static str {
    match (guest.spec.topology, guest.name) {
        (Topology::Partitions, _) => r#"'cpu_pattern="0[0,2] 1[1,3]"'"#,
        // So few that any concurrent traffic has to wait for them.
        (Topology::Routed, 'c') => {
            "tiny_router_buffers=1 small_router_buffers=1 large_router_buffers=1"
        }
        _ => "",
    }
}

fn stats(guest: &Guest) -> Result<Counters> {
    Ok(parse_counters(&guest.run("lnetctl stats show")?))
}

/// The NIDs in one of `lctl`'s lists.
fn listed(guest: &Guest, list: &str) -> Result<Vec<String>> {
    let text = guest.run(&format!("lctl --net o2ib {list}"))?;
    let words = text.split_whitespace();
    Ok(words
        .filter(|word| word.contains("@o2ib"))
        .map(str::to_owned)
        .collect())
}

impl Host for Lustre<'_> {
    fn is_minilnet(&self) -> bool {
        false
    }

    /// LNet and its selftest take seconds to load, so they stay from one scenario to the next.
    /// Ending a session drops its error counts, and deleting the nets drops most peers. But a peer
    /// that a mount has locked to its primary NID can outlive them, and then LNet is started afresh.
    fn load(&self, guest: &Guest) -> Result<()> {
        if guest.try_run("[ -d /sys/module/lnet ]")?.success {
            // The read can fail on Lustre 2.15, and then there may be a peer.
            let peers = guest.try_run("cat /sys/kernel/debug/lnet/peers")?;
            let is_peer = |line: &str| line.contains('@') && !line.starts_with("0@lo");
            if peers.success && !peers.text.lines().any(is_peer) {
                return Ok(());
            }
            Self::stop(guest)?;
            return Self::start(guest, topology_parameters(guest), "");
        }
        Self::install_tools(guest)?;
        guest.insmod(&guest.spec.kernel.join("net/sunrpc/sunrpc.ko"), "")?;
        let libcfs = Self::find(guest, &["lnet/libcfs/libcfs.ko", "libcfs/libcfs/libcfs.ko"])?;
        guest.insmod(&libcfs, "libcfs_console_ratelimit=0")?;
        Self::start(guest, topology_parameters(guest), "")
    }

    fn restart_with(&self, guest: &Guest, networks: &str) -> Result<()> {
        Self::stop(guest)?;
        Self::start(guest, &format!("'networks={networks}'"), "--all")
    }

    fn finish(&self, guest: &Guest) -> Result<()> {
        let users = guest.run("ls /sys/module/lnet/holders")?;
        ensure!(
            users.trim() == "lnet_selftest",
            "{}: LNet is still used by {users}",
            guest.name
        );
        Ok(())
    }

    fn net_add_command(&self, net: u32, interface: &str) -> String {
        format!("lnetctl net add --net o2ib{net} --if {interface}")
    }

    fn net_add_in(&self, guest: &Guest, cpt: u32) -> Result<()> {
        guest
            .run(&format!(
                "lnetctl net add --net o2ib --if eth0 --cpt '[{cpt}]'"
            ))
            .map(drop)
    }

    fn load_tcp_driver(&self, guest: &Guest) -> Result<()> {
        guest.insmod(&Self::find(guest, &["lnet/klnds/socklnd/ksocklnd.ko"])?, "")
    }

    fn net_del_command(&self, net: u32) -> String {
        format!("lnetctl net del --net o2ib{net}")
    }

    fn tunable(&self, guest: &Guest, name: &str) -> Result<u64> {
        counter(
            &parse_counters(&guest.run("lnetctl net show --net o2ib -v")?),
            &name.replace("peer_credits_hiw", "peercredits_hiw"),
        )
    }

    fn ping_command(&self, to: Nid, seconds: u32) -> String {
        let mut source = String::new();
        if self.pings_with_source {
            let to = to.to_string();
            let net = to.split_once('@').unwrap_or_default().1;
            source = format!("--source $( (lctl list_nids | grep '@{net}$' || true; lctl list_nids) | sed -n 1p) ");
        }
        // lnetctl does not pass on a timeout of 1, and LNet then waits three minutes.
        format!("lnetctl ping {source}--timeout {} {to}", seconds.max(2))
    }

    fn peers(&self, guest: &Guest) -> Result<Vec<String>> {
        listed(guest, "peer_list")
    }

    fn connections(&self, guest: &Guest) -> Result<Vec<String>> {
        listed(guest, "conn_list")
    }

    fn path_mtus(&self, guest: &Guest) -> Result<Vec<String>> {
        let list = guest.run("lctl --net o2ib conn_list")?;
        let mtus = list.lines().filter_map(|line| line.split_once(" mtu "));
        Ok(mtus.map(|(_, mtu)| mtu.trim().to_owned()).collect())
    }

    fn disconnect(&self, guest: &Guest, peer: Nid) -> Result<()> {
        guest
            .run(&format!("lctl --net o2ib disconnect {peer}"))
            .map(drop)
    }

    fn disconnect_all(&self, guest: &Guest) -> Result<()> {
        guest.run("lctl --net o2ib disconnect").map(drop)
    }

    fn del_peer(&self, guest: &Guest, peer: Nid) -> Result<()> {
        guest
            .run(&format!("lctl --net o2ib del_peer {peer}"))
            .map(drop)
    }

    fn transfer(&self, flows: &[Flow<'_>]) -> Result<()> {
        self.selftest.transfer(flows)
    }

    fn exercise(&self, workload: &Workload, rounds: u32) -> Result<()> {
        self.selftest.exercise(workload, rounds)
    }

    fn start_load(&self, flows: &[Flow<'_>]) -> Result<()> {
        self.selftest.start_load(flows)
    }

    fn stop_traffic(&self) -> Result<()> {
        self.selftest.stop()
    }

    fn target_crashed(&self) {
        self.selftest.forget_loads();
    }

    fn hold(&self, guest: &Guest) -> Result<()> {
        let own = Nid::of(guest);
        guest
            .run(&format!(
                "lctl net_delay_add -s '*@o2ib' -d {own} -r 1 -l 3600 -m GET"
            ))
            .map(drop)
    }

    fn held(&self, guest: &Guest) -> Result<u64> {
        // lctl's exit status is not 0 even when this works.
        let rules = guest.try_run("lctl net_delay_list")?.text;
        let count = rules
            .split(", ")
            .find_map(|field| field.strip_prefix("GET ")?.parse().ok());
        count.with_context(|| format!("no count of GETs in {rules:?}"))
    }

    fn release(&self, guest: &Guest) -> Result<()> {
        guest.run("lctl net_delay_del -a").map(drop)
    }

    fn errors(&self, guest: &Guest) -> Result<Counters> {
        let mut stats = stats(guest)?;
        counter(&stats, "errors")?;
        let failures = [
            "local_",
            "remote_",
            "network_",
            "response_",
            "resend_",
            "drop_",
            "errors",
        ];
        stats.retain(|key, _| failures.iter().any(|prefix| key.starts_with(prefix)));
        Ok(stats)
    }

    fn failures(&self, guest: &Guest) -> Result<[u64; HEALTH.len()]> {
        let stats = stats(guest)?;
        let mut failures = [0; HEALTH.len()];
        for (count, status) in failures.iter_mut().zip(HEALTH) {
            *count = counter(&stats, &format!("{status}_count"))?;
        }
        Ok(failures)
    }

    fn is_fatal(&self, guest: &Guest, net: u32) -> Result<bool> {
        let ni = guest.run(&format!("lnetctl net show --net o2ib{net} -v 3"))?;
        Ok(counter(&parse_counters(&ni), "fatal_error")? != 0)
    }
}
