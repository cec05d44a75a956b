// SPDX-License-Identifier: GPL-2.0

//! Carrying module parameters from one driver to the next.

use super::{tunables, Info, Kind, Loaded, Module, Record};
use crate::lnet::{config::NET_TUNABLES, Release};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Values by the parameter's name, as sysfs spells both.
pub type Options = BTreeMap<String, String>;

/// The defaults in which no two drivers or releases differ.
const DEFAULTS: &str = "cksum=0 concurrent_sends=0 conns_per_peer=1 credits=256 dev_failover=0
    extensions=1 fmr_cache=1 fmr_flush_trigger=384 fmr_pool_size=512 ib_mtu=0 ipif_name=ib0
    keepalive=100 map_on_demand=1 max_conns_per_host=256 max_handshakes=8192 mr_policy=fastreg
    nscheds=0 ntx=512 peer_buffer_credits=0 peer_credits=8 peer_credits_hiw=0 peer_timeout=180
    require_nid_address=1 retry_count=5 rnr_retry_count=6 service=987 tos=-1 use_fastreg_gaps=0
    use_privileged_port=1 wrq_sge=2";

/// Besides a net's own tunables, an NI keeps these from when it was added.
const NI_TUNABLES: [&str; 2] = ["conns_per_peer", "tos"];

const PORT_RULE: &str = "require_privileged_port";
/// A driver with this parameter knows the value -1 of [`PORT_RULE`], and has it by default.
const WITH_PORT_RULE: &str = "require_nid_address";

/// Reads options as the kernel does. Of two with one name, the later counts.
pub fn parse(text: &str) -> Options {
    let option = |word: &str| {
        let (name, value) = word.split_once('=')?;
        let value = value.trim_matches('"');
        let (sign, size) = value.split_at(value.starts_with(['+', '-']).into());
        let size = size.to_ascii_lowercase();
        let (digits, radix) = match (size.strip_prefix("0x"), size.starts_with('0')) {
            (Some(digits), _) => (digits, 16),
            (_, true) => (&*size, 8),
            _ => (&*size, 10),
        };
        let number = i64::from_str_radix(&format!("{sign}{digits}"), radix);
        let name = name.trim_start_matches('"').replace('-', "_");
        Some((
            name,
            number.map_or_else(|_| value.into(), |number| number.to_string()),
        ))
    };
    text.split_whitespace().filter_map(option).collect()
}

pub fn spell(options: &Options) -> String {
    Vec::from_iter(
        options
            .iter()
            .map(|(name, value)| format!("{name}={value}")),
    )
    .join(" ")
}

/// Those of a driver that `has` certain parameters.
pub fn defaults(has: impl Fn(&str) -> bool, release: Option<Release>) -> Options {
    let port = if has(WITH_PORT_RULE) { -1 } else { 0 };
    let timeout = if release.is_some_and(|it| it < [2, 17, 0]) {
        0
    } else {
        50
    };
    let mut all = parse(&format!("{DEFAULTS} {PORT_RULE}={port} timeout={timeout}"));
    all.retain(|name, _| has(name));
    all
}

/// The value that a driver must get in place of one that would harm it, and the reason.
pub fn correction(
    Module { build, info }: &Module,
    name: &str,
    value: &str,
) -> Option<(&'static str, &'static str)> {
    match name {
        "cksum" if build.kind == Kind::C && value != "0" => {
            Some(("0", "peers would refuse its checksums"))
        }
        PORT_RULE if value.starts_with('-') && !info.parameters.contains(WITH_PORT_RULE) => {
            Some(("0", "it would take -1 for 1"))
        }
        _ => None,
    }
}

/// Why a driver that has this parameter would not load, or would start no net, with this value.
pub fn refusal(kind: Kind, name: &str, value: &str) -> Option<String> {
    let impossible = match (name, value.parse::<i32>()) {
        ("ipif_name", _) => None,
        ("mr_policy", _) => return Some(tunables::is_fmr(value.as_bytes()).err()?.to_string()),
        (_, Err(_)) if value.parse::<u32>().is_ok() => None,
        (_, Err(_)) => return Some(format!("{name} is {value}, but must be a number")),
        ("service", Ok(port)) if kind == Kind::Rust => tunables::service_port(port).err(),
        ("ib_mtu", Ok(mtu)) => tunables::path_mtu(mtu).err(),
        ("tos", Ok(tos)) => tunables::type_of_service((tos != -1).then_some(tos.into())).err(),
        _ => None,
    };
    impossible.map(|it| it.to_string())
}

/// The parameters of the driver that is being replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Parameters {
    pub live: Options,
    /// What an administrator has set by other means than `modprobe.d`. It outranks that.
    pub settings: Options,
}

impl Parameters {
    pub fn of(
        loaded: &Loaded,
        record: Option<&Record>,
        configured: &Options,
        release: Option<Release>,
    ) -> Self {
        let live = loaded.parameters.clone();
        let mut settings = live.clone();
        match record {
            Some(record) => {
                settings.retain(|name, value| record.initial.get(name) != Some(value));
                for (name, value) in &record.settings {
                    settings.entry(name.clone()).or_insert(value.clone());
                }
            }
            None => {
                let defaults = defaults(|name| live.contains_key(name), release);
                settings.retain(|name, value| {
                    ![&defaults, configured]
                        .iter()
                        .any(|it| it.get(name) == Some(value))
                });
            }
        }
        Self { live, settings }
    }

    /// The options for a new driver, and a sentence for each value that is not as before or as configured.
    pub fn carry_to(
        &self,
        module: &Module,
        configured: &Options,
        release: Option<Release>,
    ) -> (Options, Vec<String>) {
        let (kind, Info { parameters, .. }) = (module.build.kind, &module.info);
        let defaults = defaults(|name| parameters.contains(name), release);
        let (mut options, mut notes) = (Options::new(), Vec::new());

        let mut wanted = defaults.clone();
        wanted.extend(configured.clone().into_iter().chain(self.settings.clone()));
        for (name, value) in wanted {
            let (set, in_file, old) = (
                self.settings.contains_key(&name),
                configured.get(&name),
                self.live.get(&name),
            );
            if !parameters.contains(&name) {
                notes.push(match old {
                    Some(_) => format!("{name}={value} is left out, since the {kind} lacks it. A switch back restores it."),
                    None => format!("{name}={value} is left out, since the {kind} lacks it."),
                });
                continue;
            }
            if let Some((safe, reason)) = correction(module, &name, &value) {
                notes.push(format!("The {kind} gets {name}={safe}, since {reason}. A switch back restores {value}."));
                options.insert(name, safe.into());
                continue;
            }
            match (in_file, old) {
                (Some(other), _) if *other != value => {
                    notes.push(format!("{name} stays {value}, although modprobe.d has {other}. That takes effect after a reboot."));
                }
                (_, Some(old)) if *old != value => {
                    let source = match (set, in_file) {
                        (true, _) => "as before the last switch",
                        (_, Some(_)) => "as modprobe.d says",
                        _ => "which is the default",
                    };
                    let fixed = NET_TUNABLES
                        .iter()
                        .chain(&NI_TUNABLES)
                        .any(|it| *it == name);
                    let scope = if fixed {
                        " The present NIs keep their own value."
                    } else {
                        ""
                    };
                    notes.push(format!(
                        "{name} changes from {old} to {value}, {source}.{scope}"
                    ));
                }
                _ => {}
            }
            if set || in_file.is_some() {
                options.insert(name, value);
            }
        }
        (options, notes)
    }

    /// The options with which a driver that is gone back to behaves as the old one did.
    pub fn restore_to(
        &self,
        module: &Module,
        configured: &Options,
        release: Option<Release>,
    ) -> Options {
        let defaults = defaults(|name| self.live.contains_key(name), release);
        let mut settings = self.live.clone();
        settings.retain(|name, value| {
            defaults.get(name) != Some(value) || configured.contains_key(name)
        });
        settings.extend(self.settings.clone());
        Self {
            live: Options::new(),
            settings,
        }
        .carry_to(module, configured, release)
        .0
    }
}
