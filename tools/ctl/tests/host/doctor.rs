// SPDX-License-Identifier: GPL-2.0

//! What `doctor` finds. The scenario tool-doctor runs the cures.

use crate::nodes::{address, assert_says, drivers, lnet_module};
use ko2iblndctl::doctor::network::{Network, Rail};
use ko2iblndctl::doctor::software::{parse_lines, Software};
use ko2iblndctl::lnet::parse_connections;
use ko2iblndctl::module::{options, Info, Kind};
use ko2iblndctl::output::list;

fn network(links: &[(&str, &str, u32)]) -> Network {
    let addresses = Vec::from_iter(links.iter().map(|&(link, ip, mtu)| address(link, ip, mtu)));
    let rail = |it: &ko2iblndctl::interface::Address| Rail {
        address: it.clone(),
        net: Some("o2ib".into()),
        way_out: Some(it.link.clone()),
        connections: Vec::new(),
    };
    let sysctls = addresses
        .iter()
        .flat_map(|it| ["arp_ignore", "arp_announce"].map(|name| ((it.link.clone(), name), 0)))
        .collect();
    Network {
        rails: addresses.iter().map(rail).collect(),
        sysctls,
        addresses,
        neighbour_limit: 1024,
        ..Network::default()
    }
}

fn software(kind: Kind, files: &[(&str, &str)]) -> Software {
    let lines = files
        .iter()
        .flat_map(|(name, text)| parse_lines(name, text))
        .collect();
    Software {
        drivers: drivers(Some(kind)),
        lines,
        tools: Some([2, 15, 8]),
        modules: Some([2, 15, 7]),
    }
}

#[test]
fn a_sound_host_has_no_finding() {
    assert_eq!(
        network(&[("eth0", "10.0.0.1", 9000), ("eth1", "10.0.1.1", 4200)]).findings(),
        []
    );
    let files = [(
        "a.conf",
        "# options ko2iblnd ntx=1\noptions ko2iblnd-opa ntx=2048\noptions ko2iblnd peer_credits=32",
    )];
    assert_eq!(software(Kind::Rust, &files).findings(), []);
}

#[test]
fn rails_in_one_subnet_need_arp_settings_and_rules() {
    let mut host = network(&[("eth0", "10.0.0.1", 9000), ("eth1.5", "10.0.0.2", 9000)]);
    host.rails[1].way_out = Some("eth0".into());
    host.sysctls.extend([
        (("eth0".into(), "arp_ignore"), 2),
        (("eth0".into(), "arp_announce"), 2),
    ]);
    let cures = list(host.findings().into_iter().map(|it| it.cure));
    assert_eq!(
        cures,
        "sysctl -w net/ipv4/conf/eth1.5/arp_ignore=1 net/ipv4/conf/eth1.5/arp_announce=2, \
         ip route add 10.0.0.0/24 dev eth1.5 src 10.0.0.2 table 1002 && ip rule add from 10.0.0.2 table 1002"
    );
}

#[test]
fn the_neighbour_table_must_hold_the_peers() {
    let mut host = Network {
        peers: 2000,
        ..network(&[])
    };
    assert_says(&list(host.findings()), &["gc_thresh3=4096"]);
    (host.peers, host.neighbour_overflows) = (10, 3);
    assert_says(
        &list(host.findings()),
        &["overflowed 3 times", "gc_thresh3=8192"],
    );
    host.neighbour_limit = 8192;
    assert_eq!(host.findings(), []);
}

#[test]
fn small_mtus_are_named_on_roce_only() {
    let mut host = network(&[("eth0", "10.0.0.1", 9000), ("eth1", "10.0.1.1", 1500)]);
    host.rails[0].connections = parse_connections("10.0.0.7@o2ib mtu 1024\n10.0.0.8@o2ib mtu 4096");
    assert_says(
        &list(host.findings()),
        &["ip link set eth1 mtu 9000", "such as that to 10.0.0.7@o2ib"],
    );
    host.ib_mtu = 2048;
    assert_says(
        &list(host.findings()),
        &["ib_mtu is 2048, which the MTU 1500 of eth1 cannot carry"],
    );
    host.rails
        .iter_mut()
        .for_each(|rail| rail.address.is_infiniband = true);
    assert_eq!(host.findings(), []);
}

#[test]
fn options_that_do_nothing_are_named_for_the_driver_in_use() {
    let files = [
        (
            "a.conf",
            "options  ko2iblnd\tntx=2048 \\\n fmr-cache=0 peer_credit=16 credits=512",
        ),
        ("b.conf", "options ko2iblnd credits=1024"),
    ];
    let problems = |kind| {
        list(
            software(kind, &files)
                .findings()
                .into_iter()
                .map(|it| it.problem),
        )
    };
    let common = "peer_credit=16 in a.conf is not a parameter of either driver.";
    assert_eq!(
        problems(Kind::C),
        format!("credits=512 in a.conf is overruled by b.conf., {common}")
    );
    assert_says(
        &problems(Kind::Rust),
        &[
            common,
            "ntx=2048 in a.conf has no effect",
            "fmr_cache=0 in a.conf has no effect without",
        ],
    );

    let mut host = software(Kind::Rust, &[]);
    host.drivers.modprobe.options = options::parse("keepalive=50 service=987");
    assert_eq!(
        list(host.findings().into_iter().map(|it| it.problem)),
        "modprobe.d has keepalive=50, but the loaded driver has 100."
    );
}

#[test]
fn a_mismatched_ofed_or_lustre_is_named() {
    let mut host = software(Kind::C, &[]);
    host.drivers.installed.ib_core = Some(Info::parse(
        "filename: /lib/modules/6.12/kernel/ib_core.ko\nintree: Y",
    ));
    assert_eq!(host.findings(), []);
    host.drivers.installed.ib_core = Some(Info::parse(
        "filename: /lib/modules/6.12/extra/ib_core.ko\ndepends: mlx_compat",
    ));
    host.drivers.installed.lnet = lnet_module("NEW");
    host.tools = Some([2, 16, 1]);
    let mismatch = "ko2iblnd.ko was built for the kernel's own RDMA stack";
    let phrases = [
        &format!("rust/{mismatch}"),
        &format!("extra/{mismatch}"),
        "old modules are still loaded",
        "of release 2.16",
    ];
    assert_says(&list(host.findings()), &phrases);
}

#[test]
fn a_lost_link_and_a_failed_gsi_queue_pair_are_named() {
    let mut host = network(&[("eth0", "10.0.0.1", 9000)]);
    host.nids = vec!["10.0.0.1@o2ib".into()];
    host.gsi_queue_pairs = "link rxe0/1 lqpn 1 type GSI state RTS sq-psn 25 comm [ib_core]".into();
    assert_eq!(host.findings(), []);
    host.addresses[0].has_carrier = false;
    host.gsi_queue_pairs = host.gsi_queue_pairs.replace("RTS", "ERR");
    assert_says(
        &list(host.findings()),
        &["has the address of 10.0.0.1@o2ib", "rxe0/1 can neither"],
    );
}

#[test]
fn an_option_that_stops_the_driver_is_named_and_no_reboot_is_advised() {
    let mut host = software(Kind::Rust, &[]);
    host.drivers.modprobe.options =
        options::parse("tos=-0x1 ib_mtu=0X400 service=+01733 mr_policy=fmr ipif_name=ib1");
    assert_eq!(host.drivers.findings(), []);
    host.drivers.modprobe.options =
        options::parse("tos=256 ib_mtu=1500 mr_policy=fast service=0 keepalive=ten");
    let phrases = [
        "tos is 256, but must be -1 to 255",
        "ib_mtu is 1500, but",
        "mr_policy is \"fast\", but",
        "service is 0, but",
        "keepalive is ten, but must be a number",
    ];
    assert_says(&list(host.drivers.findings()), &phrases);
    assert_eq!(host.findings(), []);
}
