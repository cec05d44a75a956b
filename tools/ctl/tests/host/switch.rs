// SPDX-License-Identifier: GPL-2.0

//! Whether a switch happens, and its steps.

use crate::nodes::{assert_says, lnet_module, loaded, module, node, MASTER, RELEASES};
use ko2iblndctl::cli;
use ko2iblndctl::lnet::{config::FULL_HEALTH, Configuration, Ni, Nid, Peer};
use ko2iblndctl::module::Kind;
use ko2iblndctl::output::list;
use ko2iblndctl::switch::decide::{decide, Decision, Node};
use ko2iblndctl::switch::journal::Journal;
use ko2iblndctl::switch::{apply::Goal, plan, plan::Step, proof};

fn request() -> cli::Switch {
    cli::Switch {
        wanted: String::new(),
        dry_run: false,
        force: false,
        reload: false,
        peers: Vec::new(),
    }
}

fn decide_on(node: &Node, kind: Kind) -> Decision {
    decide(node, node.installed.get(kind).unwrap(), &request())
}

fn refusal(node: &Node, kind: Kind) -> String {
    match decide_on(node, kind) {
        Decision::Refuse(obstacles) => obstacles.join("\n"),
        _ => String::new(),
    }
}

/// The journal that a switch writes, as the next one reads it, and its steps.
fn plan_of(node: &Node, kind: Kind) -> (Journal, Vec<Step>) {
    let Decision::Replace(plan) = decide_on(node, kind) else {
        panic!("it does not switch")
    };
    let driver = Some((node.installed.get(kind).unwrap(), plan.options.clone()));
    let goal = Goal {
        lnet: &plan.journal.lnet,
        unload: plan.loads,
        driver,
        last_resort: false,
    };
    let stored = serde_json::to_string(&plan.journal).unwrap();
    (
        serde_json::from_str(&stored).unwrap(),
        goal.steps(&node.lnet, node.loaded.is_some()),
    )
}

/// What LNet makes of a step.
fn simulate(node: &mut Node, step: &Step, release: &str) {
    let lnet = &mut node.lnet;
    match step {
        Step::DeleteNet(net) => {
            lnet.nis.retain(|ni| ni.nid.net() != net);
            lnet.routes.retain(|route| route.gateway.net() != net);
            lnet.peers.retain(|peer| peer.primary.net() != net);
            lnet.peers
                .iter_mut()
                .for_each(|peer| peer.others.retain(|nid| nid.net() != net));
        }
        Step::Unload => {
            assert!(node.loaded.take().is_some() && plan::affected(&lnet.nis).is_empty())
        }
        Step::Load(module, options) => assert!(node
            .loaded
            .replace(loaded(module.build.kind, release, options))
            .is_none()),
        Step::SetDiscovery(on) => lnet.discovery = *on,
        Step::LockPeers(peers) | Step::AddPeers(peers) => {
            lnet.peers
                .retain(|own| peers.iter().all(|peer| peer.primary != own.primary));
            lnet.peers.extend(peers.iter().cloned());
        }
        Step::AddNi(ni) => {
            assert!(node.loaded.is_some());
            lnet.nis.push(Ni {
                health: FULL_HEALTH,
                ..ni.clone()
            });
        }
        Step::SetHealth(nid, health) => {
            lnet.nis
                .iter_mut()
                .find(|ni| ni.nid == *nid)
                .unwrap()
                .health = *health
        }
        Step::AddRoute(route) => {
            assert!(lnet
                .nis
                .iter()
                .any(|ni| ni.nid.net() == route.gateway.net()));
            lnet.routes.push(route.clone());
        }
        Step::StartLnet(_) | Step::ImportLnetConf => unreachable!(),
    }
}

/// What must outlast a switch.
fn lasting(lnet: &Configuration) -> Vec<String> {
    let peers = lnet
        .peers
        .iter()
        .filter(|peer| peer.configured || peer.locked)
        .map(|peer| {
            // Discovery finds the other NIDs of a peer that is only locked.
            let others = peer.configured.then_some(&peer.others);
            format!("{} {} {others:?}", peer.primary, peer.locked)
        });
    let mut lines =
        Vec::from_iter(peers.chain(lnet.routes.iter().map(|route| format!("{route:?}"))));
    lines.sort();
    lines.extend(
        lnet.nis
            .iter()
            .map(|ni| format!("{} {}", ni.health, ni.to_import(false))),
    );
    lines
}

/// The node of that release, with a server that Lustre has mounted.
fn client(release: &str) -> Node {
    let mut node = node(Kind::C, release);
    let server = |nid: &str| Nid::from(&*format!("10.0.0.3@{nid}"));
    node.lnet.peers.push(Peer {
        primary: server("o2ib"),
        others: vec![server("tcp")],
        multi_rail: true,
        discovered: true,
        configured: false,
        locked: true,
    });
    node
}

#[test]
fn each_release_is_switched_by_the_same_steps() {
    let expected = "delete the net tcp, delete the net o2ib1, delete the net o2ib, unload the driver, \
        load the Rust driver 0.3.0, commit abc, add again 10.0.0.8@o2ib, 10.0.0.7@o2ib, restore the primary NID of 10.0.0.3@o2ib, \
        add the NI 10.0.0.1@o2ib, add the NI 10.0.1.1@o2ib1, set the health of 10.0.1.1@o2ib1 to 0, add the NI 10.0.0.1@tcp, \
        add the route to tcp9 through 10.0.1.9@o2ib1, add the route to o2ib7 through 10.0.0.2@o2ib";
    for release in RELEASES {
        assert_eq!(
            list(plan_of(&client(release), Kind::Rust).1),
            expected,
            "{release}"
        );
    }
}

#[test]
fn two_kills_at_any_steps_lose_nothing() {
    /// Takes so many steps of a switch, and says whether there were no more.
    fn run(node: &mut Node, kind: Kind, count: usize, release: &str) -> bool {
        let (journal, steps) = plan_of(node, kind);
        node.journal = Some(journal);
        steps
            .iter()
            .take(count)
            .for_each(|step| simulate(node, step, release));
        count >= steps.len()
    }

    for (release, kind) in RELEASES
        .into_iter()
        .flat_map(|release| [(release, Kind::Rust), (release, Kind::C)])
    {
        let before = client(release);
        for (first, second) in (0..14).flat_map(|first| (0..14).map(move |second| (first, second)))
        {
            let mut node = before.clone();
            assert_eq!(run(&mut node, Kind::Rust, first, release), first == 13);
            run(&mut node, kind.other(), second, release);
            run(&mut node, kind, usize::MAX, release);
            assert_eq!(
                lasting(&node.lnet),
                lasting(&before.lnet),
                "{release}, killed after {first} and {second} steps"
            );
            assert_eq!(node.loaded.unwrap().build.kind, kind);
        }
    }
}

#[test]
fn what_was_added_after_a_kill_stays_but_a_trials_net_goes() {
    let mut node = client(MASTER);
    node.journal = Some(Journal {
        trial_net: Some("o2ib999".into()),
        ..node.snapshot(None)
    });
    let ni = |nid: &str| Ni {
        nid: nid.into(),
        health: FULL_HEALTH,
        ..Ni::default()
    };
    node.lnet = Configuration {
        nis: vec![ni("10.0.0.1@o2ib999"), ni("10.0.0.1@tcp5")],
        ..Configuration::default()
    };
    plan_of(&node, Kind::C)
        .1
        .iter()
        .for_each(|step| simulate(&mut node, step, MASTER));
    assert_eq!(plan::nets(&node.lnet.nis), ["o2ib", "o2ib1", "tcp", "tcp5"]);
    assert!(node.lnet.discovery);
}

#[test]
fn nets_before_the_first_o2ib_stay_up() {
    let mut node = node(Kind::C, MASTER);
    node.lnet.nis.rotate_right(1);
    assert!(!list(plan_of(&node, Kind::Rust).1).contains("tcp,"));
}

#[test]
fn the_loaded_driver_is_left_alone_and_an_upgrade_is_not() {
    let mut node = node(Kind::Rust, MASTER);
    assert_eq!(decide_on(&node, Kind::Rust), Decision::Nothing);
    let again = decide(
        &node,
        &module(Kind::Rust, MASTER),
        &cli::Switch {
            reload: true,
            ..request()
        },
    );
    assert!(matches!(again, Decision::Replace(plan) if plan.loads));

    node.loaded.as_mut().unwrap().build.source = Some("older".into());
    assert_eq!(plan_of(&node, Kind::Rust).0.fallback, node.installed.c);
    node.installed.c = None;
    assert_says(
        &refusal(&node, Kind::Rust),
        &["No driver is installed to go back to"],
    );
}

#[test]
fn a_server_is_refused_if_the_mgs_would_rename_it() {
    let server = |release, nets: &str| {
        let mut node = Node {
            has_targets: true,
            ..node(Kind::C, release)
        };
        node.lnet.nis = Vec::from_iter(nets.split(' ').map(|net| Ni {
            nid: (*format!("10.0.0.1@{net}")).into(),
            ..Ni::default()
        }));
        refusal(&node, Kind::Rust)
    };
    for release in RELEASES {
        assert_eq!(
            server(release, "o2ib o2ib1 tcp").contains("o2ib and tcp have the same number"),
            release.starts_with("2.17")
        );
    }
    assert_says(
        &server(MASTER, "tcp o2ib"),
        &["tcp and o2ib have the same number"],
    );
    assert_says(
        &server(MASTER, "o2ib5 o2ib6 tcp"),
        &["tcp has a lower number"],
    );
    for nets in [
        "o2ib",
        "o2ib o2ib",
        "o2ib o2ib1 tcp2",
        "tcp o2ib1",
        "o2ib1 o2ib",
    ] {
        assert_eq!(server(MASTER, nets), "", "{nets}");
    }
    assert_eq!(refusal(&node(Kind::C, MASTER), Kind::Rust), "");
}

#[test]
fn an_update_of_lustre_is_mended_with_the_c_driver() {
    let mut node = node(Kind::Rust, MASTER);
    node.installed.lnet = lnet_module("NEW");
    assert_says(
        &refusal(&node, Kind::C),
        &["the old Lustre is still loaded"],
    );

    (
        node.loaded,
        node.lnet,
        node.installed.running_lnet,
        node.lnet_conf_has_o2ib,
    ) = (None, Configuration::default(), None, true);
    assert_says(
        &refusal(&node, Kind::Rust),
        &["was built for another Lustre"],
    );
    let Decision::Start { steps, .. } = decide_on(&node, Kind::C) else {
        panic!("it does not start")
    };
    assert_eq!(
        list(steps),
        "load the C driver 2.8.0, srcversion F00, start LNet, import /etc/lnet.conf"
    );
}

#[test]
fn a_start_that_was_killed_is_finished_by_a_switch_to_either_driver() {
    let mut node = node(Kind::C, MASTER);
    (node.lnet, node.lnet_conf_has_o2ib) = (Configuration::default(), true);
    node.journal = Some(Journal {
        starts: true,
        ..Journal::default()
    });
    let steps = |node: &Node, kind| match decide_on(node, kind) {
        Decision::Start { steps, .. } => list(steps),
        other => panic!("{other:?}"),
    };
    for kind in [Kind::C, Kind::Rust] {
        assert_eq!(steps(&node, kind), "start LNet, import /etc/lnet.conf");
    }
    node.loaded = None;
    assert_says(
        &steps(&node, Kind::Rust),
        &["load the Rust driver", "import /etc/lnet.conf"],
    );
}

#[test]
fn a_locked_peer_that_has_become_a_configured_one_is_named() {
    let mut before = node(Kind::C, MASTER).lnet;
    before.peers.truncate(1);
    (before.peers[0].locked, before.peers[0].configured) = (true, false);
    assert_eq!(plan::newly_configured(&before, &before), None);
    let mut after = before.clone();
    after.peers[0].configured = true;
    let note = plan::newly_configured(&before, &after).unwrap();
    assert_says(&note, &[&before.peers[0].primary, "lnetctl peer del"]);
}

#[test]
fn an_ni_without_its_address_is_not_deleted() {
    let mut node = node(Kind::C, MASTER);
    node.addresses.pop();
    assert_says(
        &refusal(&node, Kind::Rust),
        &["the address of 10.0.1.1@o2ib1"],
    );
}

#[test]
fn only_other_nodes_on_its_own_net_can_prove_an_ni() {
    let lnet = node(Kind::C, MASTER).lnet;
    let ask = |named: &str, connected: &str| {
        let nids = |text: &str| Vec::from_iter(text.split_whitespace().map(Nid::from));
        list(proof::candidates(
            &lnet.nis[1],
            &lnet,
            &nids(named),
            &nids(connected),
        ))
    };
    assert_eq!(ask("", ""), "10.0.1.2@o2ib1");
    assert_eq!(
        ask(
            "10.0.1.5@o2ib1 10.0.0.5@o2ib",
            "10.0.1.1@o2ib1 10.0.1.2@o2ib1 10.0.1.2@o2ib1"
        ),
        "10.0.1.5@o2ib1, 10.0.1.2@o2ib1"
    );
}

#[test]
fn an_old_journal_does_not_excuse_a_whole_server_from_the_checks() {
    let mut node = Node {
        has_targets: true,
        ..node(Kind::C, MASTER)
    };
    node.journal = Some(node.snapshot(node.installed.c.as_ref()));
    assert_says(&refusal(&node, Kind::Rust), &["have the same number"]);
    node.lnet.nis.pop();
    assert_eq!(refusal(&node, Kind::Rust), "");
}
