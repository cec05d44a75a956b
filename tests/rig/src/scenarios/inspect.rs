// SPDX-License-Identifier: GPL-2.0

//! `ko2iblndctl status`, `peers`, `doctor` and `report`.

use super::{steps::wait_for_fatal, Scenario, AGAINST_C};
use crate::node::Node;
use crate::pairing::{Driver, Pairing};
use crate::tools::{ctl, expect_exit, json, with_installed};
use anyhow::{ensure, Context, Result};

pub const SCENARIOS: &[Scenario] = &[
    Scenario::new(
        "tool-status",
        super::Scope::Only(&[Pairing::MINILNET, Pairing::RUST_C, Pairing::RUST_RUST]),
        status,
    )
    .without_adapters(),
    Scenario::new("tool-doctor", AGAINST_C, doctor)
        .with_two_rails()
        .without_adapters(),
];

fn status(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    expect_exit(a, "status", 0, &["state: down", "No driver is loaded"])?;
    a.up("")?;
    ensure!(!a.reaches(b.nid())?, "b answered");
    expect_exit(
        a,
        "status",
        0,
        &[
            "state: down",
            "has had no connection",
            "[refused_no_",
            "    cure: check",
        ],
    )?;

    b.up("")?;
    a.reconnect(b)?;
    for node in [a, b] {
        let status = json(node, "status")?;
        ensure!(
            status["state"] == "healthy" && status["nis"][0]["connections"].as_u64() > Some(0),
            "{status}"
        );
    }
    let (peers, nid) = (json(a, "peers")?, b.nid().to_string());
    let peer = peers["peers"]
        .as_array()
        .and_then(|all| all.iter().find(|peer| peer["nid"] == nid));
    let driver = if b.driver == Driver::Rust {
        "rust"
    } else {
        "c"
    };
    ensure!(peer.is_some_and(|peer| peer["driver"] == driver), "{peers}");
    expect_exit(b, "peers", 0, &[&a.nid().to_string()])?;

    a.guest.set_link(0, false)?;
    wait_for_fatal(a, 0, true)?;
    expect_exit(
        a,
        "status",
        0,
        &[
            "state: down",
            "out of service: its interface has no link",
            "cure: check `ip link`",
        ],
    )?;
    a.guest.set_link(0, true)?;
    wait_for_fatal(a, 0, false)?;

    let listing = a.guest.run(&format!("{}; /bin/tar -xzOf /run/r.tgz --wildcards '*/debugfs/nis' '*/status' '*/dmesg'; rm /run/r.tgz", ctl("report /run/r.tgz")))?;
    for text in [
        "outage_causes: {link_down: 1}",
        "loaded: Rust driver",
        "up on eth0",
    ] {
        ensure!(
            listing.contains(text),
            "the report lacks {text:?}: {listing}"
        );
    }
    Ok(())
}

/// Each cure is run as it is printed, and must leave nothing to find.
fn doctor(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    const OPTIONS: &str = r"options ko2iblnd ntx=2048 peer_credit=16 \\\n  keepalive=100 # tuned\noptions ko2iblnd map-on-demand=256\nsoftdep ko2iblnd pre: lnet\n";

    let second = a.guest.address_of(1);
    a.connect(b, "")?;
    with_installed(&[a], || {
        expect_exit(a, "doctor", 0, &["No problem was found"])?;
        let mtu = a.guest.read_number("/sys/class/net/eth1/mtu")?;
        a.guest.run(&format!(
            "printf '{OPTIONS}' >/etc/modprobe.d/site.conf; cd /proc/sys/net/ipv4; echo 1 >neigh/default/gc_thresh3
            ip address flush dev eth1; ip address add 10.0.0.101/24 dev eth1; ip link set eth1 mtu 1500"
        ))?;
        a.net_add_on(0, "eth1")?;
        let problems = [
            "eth0, eth1 share a subnet",
            "Packets from 10.0.0.101 leave through eth0",
            "eth1 has the MTU 1500",
            "The neighbour table holds 1 entries",
            "has a softdep line",
            "has a comment behind its options",
            "ntx=2048 in /etc/modprobe.d/site.conf has no effect",
            "peer_credit=16 in /etc/modprobe.d/site.conf is not a parameter",
            "map_on_demand=256 in",
        ];
        expect_exit(a, "doctor", 6, &problems)?;
        for finding in json(a, "doctor")?["findings"]
            .as_array()
            .context("no findings")?
        {
            let cure = finding["cure"].as_str().context("no cure")?;
            a.guest
                .run(&format!("PATH=/usr/sbin:/usr/bin:$PATH; {cure}"))?;
        }
        expect_exit(a, "doctor", 0, &["No problem was found"])?;
        let left = a
            .guest
            .run(r"tr -d '\\' </etc/modprobe.d/site.conf | xargs")?;
        ensure!(
            left.trim() == "options ko2iblnd keepalive=100 softdep lnet pre: lnet",
            "{left}"
        );

        a.net_del(0)?;
        a.guest.run(&format!(
            "/sbin/ip rule del from 10.0.0.101; ip address flush dev eth1; ip address add {second}/24 dev eth1; ip link set eth1 mtu {mtu}
            cd /proc/sys/net/ipv4; echo 1024 >neigh/default/gc_thresh3; echo 512 >neigh/default/gc_thresh2
            for file in conf/eth[01]/arp_ignore conf/eth[01]/arp_announce; do echo 0 >$file; done"
        )).map(drop)
    })
}
