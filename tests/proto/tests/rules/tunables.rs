// SPDX-License-Identifier: GPL-2.0

//! Option lines, and the values that they come to.

use proto::tunables::{path_mtu, resolve, service_port, Given, Impossible, Tunables};

const DEFAULTS: &str = "credits=256 peer_credits=8 peer_timeout=180 ntx=512 conns_per_peer=1 \
                        fmr_pool_size=512 fmr_flush_trigger=384 fmr_cache=1";

fn given(line: &str) -> Given {
    let mut given = Given::default();
    for option in line.split_whitespace() {
        let (name, value) = option.split_once('=').unwrap();
        *match name {
            "peer_timeout" => &mut given.peer_timeout,
            "peer_credits" => &mut given.peer_credits,
            "peer_buffer_credits" => &mut given.peer_buffer_credits,
            "credits" => &mut given.credits,
            "tos" => &mut given.tos,
            "peer_credits_hiw" => &mut given.peer_credits_hiw,
            "concurrent_sends" => &mut given.concurrent_sends,
            "fmr_pool_size" => &mut given.fmr_pool_size,
            "fmr_flush_trigger" => &mut given.fmr_flush_trigger,
            "fmr_cache" => &mut given.fmr_cache,
            "ntx" => &mut given.ntx,
            "conns_per_peer" => &mut given.conns_per_peer,
            "map_on_demand" | "dev_failover" => continue,
            _ => panic!("no parameter is called {name}"),
        } = Some(value.parse().unwrap());
    }
    given
}

/// The tunables of an NI, and the changes that were reported.
fn load(module: &str, ni: &str) -> Result<(Tunables, Vec<String>), Impossible> {
    let mut changes = Vec::new();
    let module = given(&format!("{DEFAULTS} {module}"));
    let tunables = resolve(&given(ni), &module, |clamp| changes.push(clamp.to_string()))?;
    Ok((tunables, changes))
}

fn next(tunables: &Tunables) -> [u16; 3] {
    [
        tunables.peer_credits,
        tunables.peer_credits_hiw,
        tunables.concurrent_sends,
    ]
}

#[test]
fn option_lines_from_the_field_load_unchanged() {
    const OPA: &str = "credits=1024 ntx=2048 fmr_pool_size=2048 fmr_flush_trigger=512 \
                       fmr_cache=1 conns_per_peer=4";
    const HPE: &str = "conns_per_peer=4 ntx=2048 credits=1024";
    let table = [
        (
            OPA,
            "peer_credits=32 peer_credits_hiw=16 concurrent_sends=64 map_on_demand=256",
            [32, 16, 64],
        ),
        (
            OPA,
            "peer_credits=128 peer_credits_hiw=64 concurrent_sends=256 map_on_demand=32",
            [128, 64, 256],
        ),
        (
            OPA,
            "peer_credits=128 peer_credits_hiw=64 map_on_demand=256",
            [128, 64, 128],
        ),
        (
            "",
            "peer_credits=32 concurrent_sends=64 peer_credits_hiw=16 map_on_demand=0",
            [32, 16, 64],
        ),
        (HPE, "peer_credits=42 concurrent_sends=84", [42, 21, 84]),
        ("", "dev_failover=1", [8, 4, 8]),
    ];
    for (shared, line, expected) in table {
        let (tunables, changes) = load(&format!("{shared} {line}"), "").unwrap();
        assert_eq!((next(&tunables), changes), (expected, vec![]), "{line}");
    }
}

#[test]
fn each_of_an_nis_values_overrides_the_modules() {
    let line = "peer_timeout=1 peer_credits=20 peer_buffer_credits=3 credits=40 tos=5 \
                peer_credits_hiw=16 concurrent_sends=17 fmr_pool_size=8 fmr_flush_trigger=9 \
                fmr_cache=0 ntx=11 conns_per_peer=12";
    let expected = Tunables {
        peer_timeout: 1,
        peer_credits: 20,
        peer_buffer_credits: 3,
        credits: 40,
        tos: Some(5),
        peer_credits_hiw: 16,
        concurrent_sends: 17,
        fmr_pool_size: 8,
        fmr_flush_trigger: 9,
        fmr_cache: 0,
        ntx: 11,
        conns_per_peer: 12,
    };
    let others = "tos=96 peer_buffer_credits=64 peer_credits_hiw=5 concurrent_sends=6";
    assert_eq!(load(others, line), Ok((expected, vec![])));
    assert_eq!(load(line, ""), Ok((expected, vec![])));
}

#[test]
fn what_is_unset_follows_the_nis_peer_credits() {
    let (tunables, changes) = load("conns_per_peer=0", "peer_credits=65").unwrap();
    assert_eq!((next(&tunables), changes), ([65, 32, 65], vec![]));
    assert_eq!((tunables.conns_per_peer, tunables.tos), (1, None));
}

#[test]
fn a_value_out_of_range_is_changed_and_reported_once() {
    type Field = fn(&Tunables) -> u16;
    #[rustfmt::skip]
    let table: [(&str, &str, i64, u16, Field); 12] = [
        ("", "peer_credits", 7, 8, |t| t.peer_credits),
        ("", "peer_credits", -5, 8, |t| t.peer_credits),
        ("", "peer_credits", 256, 255, |t| t.peer_credits),
        ("credits=20", "peer_credits", 32, 20, |t| t.peer_credits),
        ("credits=3", "peer_credits", 8, 3, |t| t.peer_credits),
        ("", "peer_credits_hiw", 3, 4, |t| t.peer_credits_hiw),
        ("", "peer_credits_hiw", 8, 7, |t| t.peer_credits_hiw),
        ("", "concurrent_sends", 3, 4, |t| t.concurrent_sends),
        ("", "concurrent_sends", i64::MAX, 16, |t| t.concurrent_sends),
        ("", "conns_per_peer", 128, 127, |t| t.conns_per_peer),
        ("", "ntx", 65_536, 65_535, |t| t.ntx),
        ("", "ntx", i64::MIN, 0, |t| t.ntx),
    ];
    for (others, name, from, to, field) in table {
        let (tunables, changes) = load(&format!("{others} {name}={from}"), "").unwrap();
        assert_eq!(field(&tunables), to);
        let report = format!("{name} changed from {from} to {to}: it must be ");
        assert!(
            matches!(&changes[..], [only] if only.starts_with(&report)),
            "{changes:?}"
        );
    }
}

#[test]
fn an_impossible_value_is_refused_by_name() {
    for (name, value) in [
        ("credits", 2i64),
        ("credits", 1 << 31),
        ("tos", 256),
        ("tos", -2),
        ("peer_timeout", 1 << 31),
        ("peer_buffer_credits", -2),
        ("fmr_pool_size", -1),
        ("fmr_flush_trigger", -1),
        ("fmr_cache", 1 << 32),
    ] {
        let refusal = load(&format!("{name}={value}"), "").unwrap_err();
        let words = format!("{name} is {value}, but must be ");
        assert!(refusal.to_string().starts_with(&words), "{refusal}");
    }
}

#[test]
fn a_negative_peer_timeout_loads_as_with_the_c_driver() {
    assert!(load("peer_timeout=-2", "").is_ok());
}

#[test]
fn service_is_a_port() {
    assert_eq!([1, 987, 65_535].map(service_port), [1, 987, 65_535].map(Ok));
    for service in [-1, 0, 65_536] {
        assert_eq!(service_port(service).unwrap_err().name, "service");
    }
}

#[test]
fn ib_mtu_is_one_of_infinibands() {
    assert_eq!(path_mtu(0), Ok(None));
    for mtu in [256, 512, 1024, 2048, 4096] {
        assert_eq!(path_mtu(mtu), Ok(Some(mtu as u32)));
    }
    for mtu in [-256, 128, 1500, 8192] {
        assert_eq!(path_mtu(mtu).unwrap_err().name, "ib_mtu");
    }
}

#[test]
fn retry_counts_fit_three_bits() {
    for (given, used) in [(-1, 0), (0, 0), (7, 7), (8, 7)] {
        let (count, clamp) = proto::tunables::retries("retry_count", given);
        assert_eq!(i32::from(count), used);
        let change = clamp.map(|clamp| (clamp.from, clamp.to));
        assert_eq!(
            change,
            (given != used).then_some((given.into(), used.into()))
        );
    }
}

#[test]
fn nscheds_is_no_more_than_the_cpus() {
    for (given, used, told) in [
        (0, 4, false),
        (1, 1, false),
        (4, 4, false),
        (5, 4, true),
        (-1, 4, true),
    ] {
        let (count, clamp) = proto::tunables::schedulers(given, 4);
        assert_eq!((count, clamp.is_some()), (used, told), "{given}");
    }
}
