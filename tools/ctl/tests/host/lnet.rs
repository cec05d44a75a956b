// SPDX-License-Identifier: GPL-2.0

//! Reading what each release's `lnetctl` and `lctl` print.

use crate::nodes::{assert_says, configuration, printed, MASTER, RELEASES};
use ko2iblndctl::lnet::{config, parse_connections, parse_release, Nid};
use ko2iblndctl::output::list;

#[test]
fn each_release_shows_the_same_node() {
    for release in RELEASES {
        let found = parse_release(&printed(release, "version.txt")).unwrap();
        assert_eq!(found.map(|it| it.to_string()).join("."), release);

        let lnet = configuration(release);
        let nis = list(lnet.nis.iter().map(|ni| {
            format!(
                "{} {} {}",
                ni.nid,
                ni.interface.as_ref().unwrap(),
                ni.health
            )
        }));
        assert_eq!(
            nis, "10.0.0.1@o2ib eth0 1000, 10.0.1.1@o2ib1 eth1 0, 10.0.0.1@tcp eth0 1000",
            "{release}"
        );
        let routes = list(
            lnet.routes
                .iter()
                .map(|it| format!("{} {} {} {}", it.net, it.gateway, it.hop, it.priority)),
        );
        assert_eq!(
            routes, "tcp9 10.0.1.9@o2ib1 -1 0, o2ib7 10.0.0.2@o2ib 2 3",
            "{release}"
        );
        let added = list(
            lnet.peers
                .iter()
                .filter(|peer| peer.configured)
                .flat_map(|peer| peer.nids()),
        );
        assert_eq!(
            added, "10.0.0.8@o2ib, 10.0.1.8@o2ib1, 10.0.0.7@o2ib",
            "{release}"
        );
        assert!(lnet.discovery);
        assert!(lnet.nis[0].puts > 0, "{release}");

        let connections = parse_connections(&printed(release, "connections.txt"));
        assert!(
            !connections.is_empty()
                && connections
                    .iter()
                    .all(|it| it.peer.net() == "o2ib1" && it.mtu == Some(4096)),
            "{release}"
        );
    }
}

#[test]
fn an_ni_is_imported_with_its_tunables_in_their_sections() {
    for release in RELEASES {
        let yaml = configuration(release).nis[0].to_import(false);
        let (of_net, of_driver) = yaml.split_once("lnd tunables:").unwrap();
        assert_says(
            of_net,
            &["    - net type: o2ib\n", "0: eth0\n", " peer_credits: 16\n"],
        );
        assert_says(
            of_driver,
            &[
                " map_on_demand: 1\n",
                " peercredits_hiw: 8\n",
                " CPT: \"[0]\"\n",
            ],
        );
        assert!(
            !yaml.contains(" timeout:") && !of_net.contains("fmr"),
            "{yaml}"
        );
    }
}

#[test]
fn nothing_is_an_empty_list_and_an_error_is_not() {
    for text in ["", "\n", "route:\n"] {
        assert!(config::parse_routes(text).unwrap().is_empty());
    }
    assert!(config::parse_routes("route:\n- net: tcp9\n").is_err());
    assert!(config::parse_peers("peer:\n    - primary nid: 1@o2ib\n").is_err());
    assert!(parse_connections("<no connections>\n").is_empty());
}

#[test]
fn nids_are_spelled_as_lnet_does() {
    for (given, spelled, number) in [
        ("10.0.0.10@o2ib0", "10.0.0.10@o2ib", 0),
        ("1.1.1.1@o2ib10", "1.1.1.1@o2ib10", 10),
        ("7@kfi", "7@kfi", 0),
    ] {
        let nid = Nid::from(given);
        assert_eq!((&*nid, nid.net_number()), (spelled, number));
    }
}

#[test]
fn a_list_is_whole_although_its_key_is_repeated() {
    let shown = printed(MASTER, "peers-of-server.yaml");
    assert!(shown.matches("peer:\n").count() > 1);
    let peers = config::parse_peers(&shown).unwrap();
    assert_eq!(peers.len(), shown.matches("primary nid").count());
    assert_eq!(
        list(peers.iter().filter(|it| it.locked).map(|it| &it.primary)),
        "10.0.1.2@o2ib1"
    );
}

#[test]
fn an_error_of_lnetctl_is_given_without_its_yaml() {
    let said = "---\nadd:\n    - net:\n          errno: -22\n          descr: \"cannot add network:\n            Invalid argument\"\n...\n";
    assert_eq!(
        ko2iblndctl::system::complaint(said),
        "cannot add network: Invalid argument"
    );
    assert_eq!(
        ko2iblndctl::system::complaint("rmmod: ERROR:\n in use\n"),
        "rmmod: ERROR: in use"
    );
}

#[test]
fn the_nets_of_a_file_are_spelled_as_lnet_does() {
    let file = "net:\r\n- net type: lo\n- net type: \"o2ib0\" # old\r\n#- net type: tcp\n  - net type:  o2ib010\n";
    assert_eq!(
        ko2iblndctl::lnet::config::named_nets(file),
        ["o2ib", "o2ib10"]
    );
}
