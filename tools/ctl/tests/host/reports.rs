// SPDX-License-Identifier: GPL-2.0

//! What `status`, `peers`, `metrics` and `trial` make of their input.

use crate::nodes::{assert_says, drivers, file, lnet_module};
use ko2iblndctl::debugfs::{parse_list, parse_peer_totals, parse_peers, Totals};
use ko2iblndctl::metrics::Sample;
use ko2iblndctl::module::Kind::{self, Rust, C};
use ko2iblndctl::peers::{Driver, Peers};
use ko2iblndctl::status::{assess, Ni, State, Traffic};
use ko2iblndctl::trial::figures::{Figures, LOADS};
use ko2iblndctl::trial::node;
use std::collections::BTreeSet;

/// One peer is connected, and one could not be reached.
fn traffic() -> Traffic {
    let ni = Ni {
        nid: "10.0.0.1@o2ib".into(),
        connections: Some(1),
        ..Ni::default()
    };
    Traffic {
        nis: vec![ni],
        peers: parse_peers(&file("debugfs/peers")).unwrap(),
        broken_invariants: 0,
    }
}

#[test]
fn a_dead_peer_is_an_error_with_a_cure_on_a_healthy_node() {
    let status = assess(drivers(Some(Rust)), Ok(traffic())).to_string();
    assert!(status.starts_with("state: healthy\n"), "{status}");
    assert_says(
        &status,
        &[
            "\nloaded: Rust driver",
            "10.0.0.77@o2ib",
            "[no_address]\n    cure: check the NID, the link and ARP",
        ],
    );
}

#[test]
fn the_verdict_follows_the_worst_problem() {
    let state = |change: fn(&mut Traffic)| {
        let mut traffic = traffic();
        change(&mut traffic);
        assess(drivers(Some(Rust)), Ok(traffic)).state
    };
    assert_eq!(state(|it| it.broken_invariants = 1), State::Degraded);
    assert_eq!(
        state(|it| it.nis.push(Ni {
            outage: Some("no link".into()),
            ..Ni::default()
        })),
        State::Degraded
    );
    assert_eq!(
        state(|it| it.peers.retain(|peer| peer.last_error.is_some())),
        State::Down
    );
    assert_eq!(state(|it| it.nis.clear()), State::Down);
    assert_eq!(
        assess(drivers(Some(Rust)), Err(anyhow::anyhow!("no debugfs"))).state,
        State::Unknown
    );
}

#[test]
fn an_update_of_lustre_is_named_before_and_after_the_reboot() {
    for (loaded, state, cure) in [
        (Some(Rust), State::Degraded, "choose c"),
        (None, State::Down, "switch c"),
    ] {
        let mut drivers = drivers(loaded);
        drivers.installed.lnet = lnet_module("NEW");
        let status = assess(drivers, Ok(loaded.map(|_| traffic()).unwrap_or_default()));
        assert_eq!(status.state, state);
        assert_says(&status.to_string(), &["was built for another Lustre", cure]);
    }
}

#[test]
fn only_extensions_tell_a_peers_driver() {
    let shown = file("debugfs/peers");
    let drivers = |text: &str, can_tell| {
        Vec::from_iter(
            Peers::of_rust(parse_peers(text).unwrap(), can_tell)
                .peers
                .iter()
                .map(|it| it.driver),
        )
    };
    assert_eq!(drivers(&shown, true), [Driver::C, Driver::Unknown]);
    assert_eq!(drivers(&shown, false), [Driver::Unknown; 2]);
    assert_eq!(
        drivers(&shown.replace("long_messages: 0", "long_messages: 1"), true),
        [Driver::Rust, Driver::Unknown]
    );
}

#[test]
fn a_long_list_keeps_its_entries_and_their_order() {
    let shown = file("debugfs/peer_totals");
    let entry = shown
        .split("- nid: ")
        .nth(1)
        .unwrap()
        .split_once('\n')
        .unwrap()
        .1;
    for count in [0, 1, 37, 1000] {
        let entries =
            String::from_iter((0..count).map(|number| format!("- nid: {number}@o2ib\n{entry}")));
        let all: Vec<Totals> = parse_list(&format!(
            "peers:{}\n{entries}",
            if count == 0 { " []" } else { "" }
        ))
        .unwrap();
        assert!(all
            .iter()
            .map(|peer| peer.nid.to_string())
            .eq((0..count).map(|number| format!("{number}@o2ib"))));
    }
}

#[test]
fn the_released_metrics_keep_their_names_and_values() {
    let sample = Sample {
        driver: Some(Kind::Rust),
        nis: parse_list(&file("debugfs/nis")).unwrap(),
        peers: parse_peer_totals(&file("debugfs/peer_totals")).unwrap(),
        ..Sample::default()
    };
    let labels = |name: &str| BTreeSet::from_iter(name.split(['{', ',', '}']).map(String::from));
    let series = |text: &str| {
        let sample = |line: &str| {
            line.rsplit_once(' ')
                .map(|(name, value)| (labels(name), value.parse::<f64>().unwrap()))
        };
        Vec::from_iter(
            text.lines()
                .filter(|line| !line.starts_with('#'))
                .filter_map(sample),
        )
    };
    let (released, now) = (
        series(&file("debugfs/metrics-0.2.0")),
        series(&sample.into_text().unwrap()),
    );
    assert!(released.len() > 100);
    for sample in released {
        assert!(now.contains(&sample), "{sample:?} is missing");
    }
}

#[test]
fn a_trial_calls_slower_only_what_is_beyond_the_spread() {
    let mut figures = Figures::default();
    for (pairing, rates) in [
        ([C, C], [95, 105]),
        ([Rust, C], [90, 100]),
        ([C, Rust], [40, 60]),
        ([Rust, Rust], [200, 200]),
    ] {
        let sample = |second: u32, requests| {
            [node::Sample {
                seconds: second.into(),
                busy_seconds: second.into(),
                requests,
            }; 2]
        };
        figures
            .add_load(
                &LOADS[1],
                pairing,
                &[
                    sample(0, 0),
                    sample(1, rates[0]),
                    sample(2, rates[0] + rates[1]),
                ],
            )
            .unwrap();
    }
    let slower = [
        "Pings a second: 50.0 with c/rust, and 100.0 with c/c",
        "CPU of both for a ping, us: 40000.0 with c/rust, and 20000.0 with c/c",
    ];
    assert_eq!(figures.slower(), slower);
    assert_says(
        &figures.to_string(),
        &["100.0 +-5% ", "50.0 +-20% (0.50)", "200.0 (2.00)"],
    );
}
