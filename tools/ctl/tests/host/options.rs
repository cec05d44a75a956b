// SPDX-License-Identifier: GPL-2.0

//! Parameters across switches, and the choice of driver.

use crate::nodes::{assert_says, loaded, module, node, untouched, MASTER, RELEASES};
use ko2iblndctl::module::choice::{Choice, Source};
use ko2iblndctl::module::options::{defaults, parse, spell, Parameters};
use ko2iblndctl::module::{modprobe::Modprobe, Kind, Loaded, Record};

/// A node whose driver is replaced again and again.
struct Switches {
    release: &'static str,
    loaded: Loaded,
    record: Option<Record>,
}

impl Switches {
    fn from(kind: Kind, release: &'static str, options: &str) -> Self {
        Self {
            release,
            loaded: loaded(kind, release, &parse(options)),
            record: None,
        }
    }

    /// Returns the options that the driver gets, and the notes.
    fn to(&mut self, kind: Kind, modprobe: &str) -> (String, String) {
        let (configured, release) = (parse(modprobe), node(kind, self.release).release);
        let old = Parameters::of(&self.loaded, self.record.as_ref(), &configured, release);
        let (options, notes) = old.carry_to(&module(kind, self.release), &configured, release);
        self.loaded = loaded(kind, self.release, &options);
        self.record = Some(Record::new(&self.loaded, None, old.settings, None));
        (spell(&options), notes.join("\n"))
    }
}

#[test]
fn the_defaults_are_those_of_the_drivers() {
    for release in RELEASES {
        for kind in [Kind::Rust, Kind::C] {
            let shown = untouched(kind, release);
            assert_eq!(
                defaults(|name| shown.contains_key(name), node(kind, release).release),
                shown,
                "{release}"
            );
        }
    }
}

#[test]
fn the_recorded_parameters_are_those_of_the_source() {
    let source = include_str!("../../../../rust/helpers/params.c");
    let mut names = Vec::from_iter(
        source
            .lines()
            .filter_map(|line| line.strip_prefix("PARAM(")?.split(',').next()),
    );
    names.sort();
    assert_eq!(names, Vec::from_iter(untouched(Kind::Rust, MASTER).keys()));
}

#[test]
fn untouched_defaults_are_not_passed_on() {
    for release in RELEASES {
        let (options, notes) = Switches::from(Kind::C, release, "").to(Kind::Rust, "");
        assert_eq!(options, "");
        assert_eq!(
            notes,
            "require_privileged_port changes from 0 to -1, which is the default."
        );
    }
}

#[test]
fn settings_survive_the_c_driver() {
    let settings = "cksum=1 extensions=0 keepalive=77 require_privileged_port=0";
    for (release, modprobe) in RELEASES
        .into_iter()
        .flat_map(|release| [(release, ""), (release, settings)])
    {
        let mut node = Switches::from(Kind::Rust, release, settings);
        let (options, notes) = node.to(Kind::C, modprobe);
        assert_eq!(options, "cksum=0 keepalive=77 require_privileged_port=0");
        assert_says(&notes, &["gets cksum=0", "extensions=0 is left out"]);
        node.to(Kind::C, modprobe);
        assert_eq!(node.to(Kind::Rust, modprobe).0, settings);
    }
}

#[test]
fn a_change_under_the_c_driver_outranks_what_was_held() {
    let mut node = Switches::from(Kind::Rust, MASTER, "keepalive=77");
    node.to(Kind::C, "");
    node.loaded.parameters.extend(parse("keepalive=100"));
    assert_eq!(node.to(Kind::Rust, "").0, "keepalive=100");
}

#[test]
fn new_values_in_modprobe_d_are_applied_or_named() {
    let mut node = Switches::from(Kind::C, MASTER, "keepalive=77 retry_count=2");
    let (options, notes) = node.to(
        Kind::Rust,
        "keepalive=50 retry_count=2 peer_credits=32 require_privileged_port=-1",
    );
    assert_eq!(
        options,
        "keepalive=77 peer_credits=32 require_privileged_port=-1 retry_count=2"
    );
    assert_says(
        &notes,
        &[
            "keepalive stays 77, although modprobe.d has 50",
            "from 8 to 32, as modprobe.d says. The present NIs keep",
        ],
    );

    let (options, notes) = node.to(Kind::C, "retry_count=4 require_privileged_port=-1");
    assert_eq!(
        options,
        "keepalive=77 require_privileged_port=0 retry_count=4"
    );
    assert_says(
        &notes,
        &[
            "retry_count changes from 2 to 4",
            "peer_credits changes from 32 to 8, which is the default",
        ],
    );
}

#[test]
fn going_back_ignores_new_values_in_modprobe_d() {
    let configured = parse("service=988 keepalive=50");
    let old = Parameters::of(
        &loaded(Kind::C, MASTER, &parse("keepalive=77")),
        None,
        &configured,
        None,
    );
    assert_eq!(
        spell(&old.restore_to(&module(Kind::C, MASTER), &configured, None)),
        "keepalive=77 service=987"
    );
}

#[test]
fn options_are_read_as_administrators_write_them() {
    let shown = "options ko2iblnd peer-credits=0x10  ipif_name=\"ib1\" ntx=010 # it's enough\noptions ko2iblnd_opa ntx=2048\n\
        options ko2iblnd tos=-1\r\n# End of configuration files. Dumping indexes now:\noptions ko2iblnd service=1";
    assert_eq!(
        spell(&Modprobe::parse(shown, false).options),
        "ipif_name=ib1 ntx=8 peer_credits=16 tos=-1"
    );
    assert_eq!(Modprobe::parse(shown, true).options["ntx"], "2048");
}

#[test]
fn the_command_line_outranks_the_file() {
    let choose = |line, file| {
        let choice = Choice::parse(line, file);
        (choice.driver, choice.source, choice.mistakes.len())
    };
    assert_eq!(choose("quiet", None), (Kind::Rust, Source::Default, 0));
    assert_eq!(
        choose(
            "quiet",
            Some("\u{feff}# for all nodes\r\n  C  # so far\r\n")
        ),
        (Kind::C, Source::File, 0)
    );
    assert_eq!(
        choose("ko2iblndctl.driver=\"rust\" quiet", Some("c")),
        (Kind::Rust, Source::CommandLine, 0)
    );
    assert_eq!(
        choose("ko2iblndctl.driver=rsut", Some("c")),
        (Kind::C, Source::File, 1)
    );
}
