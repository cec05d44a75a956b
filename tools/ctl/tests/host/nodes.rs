// SPDX-License-Identifier: GPL-2.0

//! Nodes for the tests.

use ko2iblndctl::interface::Address;
use ko2iblndctl::lnet::{self, config, Configuration};
use ko2iblndctl::module::options::{self, Options};
use ko2iblndctl::module::{
    choice::Choice, modprobe::Modprobe, Info, Installed, Kind, Loaded, Module,
};
use ko2iblndctl::status::Drivers;
use ko2iblndctl::switch::decide::Node;
use std::{fs, path::Path};

pub const RELEASES: [&str; 5] = ["2.14.0", "2.15.8", "2.16.1", "2.17.0", "2.17.57"];
pub const MASTER: &str = "2.17.57";

pub fn file(path: &str) -> String {
    fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/host")
            .join(path),
    )
    .expect(path)
}

pub fn printed(release: &str, name: &str) -> String {
    file(&format!("lnetctl/{release}/{name}"))
}

pub fn configuration(release: &str) -> Configuration {
    Configuration {
        nis: config::parse_nis(&printed(release, "nets.yaml")).unwrap(),
        routes: config::parse_routes(&printed(release, "routes.yaml")).unwrap(),
        peers: config::parse_peers(&printed(release, "peers.yaml")).unwrap(),
        discovery: config::parse_discovery(&printed(release, "global.yaml")).unwrap(),
    }
}

/// What sysfs shows of a driver that was loaded without options.
pub fn untouched(kind: Kind, release: &str) -> Options {
    let shown = match kind {
        Kind::C => printed(release, "parameters.txt"),
        Kind::Rust => file("debugfs/parameters.txt"),
    };
    let mut all = options::parse(&shown.replace(':', "="));
    // Both drivers take this default from the release.
    all.extend(
        (kind == Kind::Rust).then(|| untouched(Kind::C, release).remove_entry("timeout").unwrap()),
    );
    all
}

pub fn module(kind: Kind, release: &str) -> Module {
    let own = match kind {
        Kind::Rust => "filename: /lib/modules/6.12/ko2iblnd-rust/ko2iblnd.ko\nversion: 0.3.0\ncommit: abc\nlustre: 2.15.8\nlnet_srcversion: OLD",
        Kind::C => "filename: /lib/modules/6.12/extra/ko2iblnd.ko\nversion: 2.8.0\nsrcversion: F00\ndepends: lnet,ib_core",
    };
    let parameters = String::from_iter(
        untouched(kind, release)
            .keys()
            .map(|name| format!("\nparm:   {name}:Text (int)")),
    );
    Module::from_info(Info::parse(&format!(
        "{own}\nvermagic: 6.12 SMP{parameters}"
    )))
    .unwrap()
}

pub fn loaded(kind: Kind, release: &str, given: &Options) -> Loaded {
    let mut parameters = untouched(kind, release);
    parameters.extend(given.clone());
    Loaded {
        name: "ko2iblnd".into(),
        build: module(kind, release).build,
        parameters,
        instance: 1,
    }
}

pub fn lnet_module(srcversion: &str) -> Option<Info> {
    Some(Info::parse(&format!("srcversion: {srcversion}")))
}

pub fn installed(release: &str) -> Installed {
    let rust = module(Kind::Rust, release);
    Installed {
        kernel: "6.12".into(),
        usual: Some(rust.info.file.clone()),
        rust: Some(rust),
        c: Some(module(Kind::C, release)),
        lnet: lnet_module("OLD"),
        running_lnet: Some("OLD".into()),
        ..Installed::default()
    }
}

pub fn address(link: &str, ip: &str, mtu: u32) -> Address {
    let json = format!(
        r#"[{{"ifindex": 2, "ifname": "{link}", "flags": ["UP", "LOWER_UP"], "mtu": {mtu}, "link_type": "ether",
            "addr_info": [{{"family": "inet", "local": "{ip}", "prefixlen": 24, "label": "{link}"}}]}}]"#
    );
    Address::parse(&json).unwrap().remove(0)
}

pub fn node(kind: Kind, release: &str) -> Node {
    Node {
        release: lnet::parse_release(&printed(release, "version.txt")),
        loaded: Some(loaded(kind, release, &Options::new())),
        installed: installed(release),
        lnet: configuration(release),
        addresses: vec![
            address("eth0", "10.0.0.1", 9000),
            address("eth1", "10.0.1.1", 9000),
        ],
        ..Node::default()
    }
}

pub fn drivers(kind: Option<Kind>) -> Drivers {
    Drivers {
        loaded: kind.map(|kind| loaded(kind, MASTER, &Options::new())),
        fell_back: None,
        installed: installed(MASTER),
        modprobe: Modprobe::parse("install ko2iblnd exec /usr/sbin/ko2iblndctl load", false),
        choice: Choice::parse("", None),
        is_switching: false,
        unfinished: None,
    }
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}
