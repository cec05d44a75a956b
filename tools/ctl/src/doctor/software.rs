// SPDX-License-Identifier: GPL-2.0

//! Modules that do not suit each other, and options that do nothing.

use crate::lnet::{self, Release};
use crate::module::options::{self, Options};
use crate::module::{Info, Kind};
use crate::output::Finding;
use crate::status::Drivers;
use crate::system::{names_in, read};

/// In the order in which a file hides others of its name.
const DIRECTORIES: [&str; 4] = [
    "/etc/modprobe.d",
    "/run/modprobe.d",
    "/usr/local/lib/modprobe.d",
    "/lib/modprobe.d",
];

const UNUSED_BY_RUST: [&str; 3] = ["concurrent_sends", "map_on_demand", "ntx"];
const ONLY_FOR_FMR: [&str; 2] = ["fmr_cache", "fmr_flush_trigger"];

/// A line of `modprobe.d` about ko2iblnd.
#[derive(Clone, Debug)]
pub struct Line {
    pub file: String,
    pub directive: String,
    pub rest: String,
}

/// Those in a file's `text`.
pub fn parse_lines(file: &str, text: &str) -> Vec<Line> {
    let line = |line: &str| {
        let mut words = line.split_whitespace();
        let directive = words.next()?.into();
        (words.next()? == "ko2iblnd").then(|| Line {
            file: file.into(),
            directive,
            rest: Vec::from_iter(words).join(" "),
        })
    };
    text.replace("\\\n", "").lines().filter_map(line).collect()
}

pub struct Software {
    pub drivers: Drivers,
    pub lines: Vec<Line>,
    /// The releases of Lustre's tools, and of its installed modules.
    pub tools: Option<Release>,
    pub modules: Option<Release>,
}

impl Software {
    pub fn read(drivers: Drivers) -> Self {
        let mut files = std::collections::BTreeMap::new();
        for directory in DIRECTORIES {
            for name in names_in(directory)
                .into_iter()
                .filter(|name| name.ends_with(".conf"))
            {
                files
                    .entry(name.clone())
                    .or_insert(format!("{directory}/{name}"));
            }
        }
        Self {
            drivers,
            lines: files
                .values()
                .flat_map(|file| parse_lines(file, &read(file).unwrap_or_default()))
                .collect(),
            tools: lnet::release(),
            modules: Info::of("obdclass").and_then(|it| lnet::parse_release(it.get("version")?)),
        }
    }

    pub fn findings(&self) -> Vec<Finding> {
        [
            self.mismatches(),
            self.rules(),
            self.useless_options(),
            self.pending_options(),
        ]
        .concat()
    }

    fn mismatches(&self) -> Vec<Finding> {
        let (installed, mut found) = (&self.drivers.installed, Vec::new());
        for module in [Kind::Rust, Kind::C]
            .into_iter()
            .filter_map(|kind| installed.get(kind))
        {
            let cure = match module.build.kind {
                Kind::Rust => "make LUSTRE=DIR && make install    # in this driver's source, or install a package for this node",
                Kind::C => "./configure --with-o2ib=DIR && make install    # in Lustre's source, or install its packages for this node",
            };
            let file = module.info.file.display();
            found.extend(
                installed
                    .ofed_mismatch(module)
                    .map(|reason| Finding::new(format!("{file} {reason}."), cure)),
            );
            // The status names those of the chosen driver.
            if module.build.kind != self.drivers.choice.driver {
                found.extend(
                    installed
                        .obstacles_after_reboot(module)
                        .into_iter()
                        .map(|obstacle| Finding::new(obstacle, cure)),
                );
            }
        }
        if installed.has_stale_lnet() {
            found.push(Finding::new(
                "Lustre has been updated, and its old modules are still loaded.",
                "lustre_rmmod    # with Lustre unmounted, or reboot",
            ));
        }
        if let Some(([a, b, _], [c, d, _])) = self
            .tools
            .zip(self.modules)
            .filter(|(tools, modules)| tools[..2] != modules[..2])
        {
            let problem =
                format!("Lustre's tools are of release {a}.{b}, and its modules of {c}.{d}.");
            found.push(Finding::new(
                problem,
                "type -a lctl lnetctl    # shows which tools to update or remove",
            ));
        }
        found
    }

    fn rules(&self) -> Vec<Finding> {
        let Drivers {
            modprobe,
            installed,
            ..
        } = &self.drivers;
        if modprobe.runs_own_rule() || installed.rust.is_none() {
            return Vec::new();
        }
        let effect =
            "So modprobe neither follows the choice of driver nor falls back to the C driver.";
        let first = |directive| {
            self.lines
                .iter()
                .find(|line| line.directive == directive)
                .map(|line| &line.file)
        };
        let finding = match (first("softdep"), first("install").filter(|_| modprobe.has_own_rule())) {
            (Some(file), _) => Finding::new(
                format!("{file} has a softdep line for ko2iblnd, which overrules every install line. {effect}"),
                format!(r"sed -i -E 's/^(\s*softdep\s+)ko2iblnd\b/\1lnet/' {}    # makes it a softdep of lnet", quote(file)),
            ),
            (_, Some(file)) => Finding::new(
                format!("The install line in {file} comes before this project's. {effect}"),
                format!("mv -i {} /etc/modprobe.d/ko2iblnd-site.conf", quote(file)),
            ),
            _ => Finding::new(format!("This project's install line is missing from modprobe.d. {effect}"), "make install    # or install the package again"),
        };
        vec![finding]
    }

    /// Why an option does nothing, or harm, with the driver that this node runs.
    fn objection(&self, name: &str, value: &str) -> Option<String> {
        let Drivers {
            installed,
            loaded,
            choice,
            modprobe,
            ..
        } = &self.drivers;
        let kind = loaded.as_ref().map_or(choice.driver, |it| it.build.kind);
        let has = |kind| {
            installed
                .get(kind)
                .is_some_and(|it| it.info.parameters.contains(name))
        };
        let module = installed.get(kind)?;
        let is_fmr = modprobe
            .options
            .get("mr_policy")
            .is_some_and(|it| it == "fmr");
        match options::correction(module, name, value) {
            Some((_, reason)) if !modprobe.runs_own_rule() => {
                Some(format!("harms the {kind}, since {reason}"))
            }
            _ if !has(kind) && !has(kind.other()) => {
                Some("is not a parameter of either driver".into())
            }
            // It is kept for a switch to the chosen driver.
            _ if !has(kind) => {
                (choice.driver == kind).then(|| format!("is not a parameter of the {kind}"))
            }
            _ if name == "map_on_demand" => Some("has no effect".into()),
            _ if kind == Kind::Rust && UNUSED_BY_RUST.contains(&name) => {
                Some(format!("has no effect with the {kind}"))
            }
            _ if kind == Kind::Rust && ONLY_FOR_FMR.contains(&name) && !is_fmr => {
                Some("has no effect without mr_policy=fmr".into())
            }
            _ => None,
        }
    }

    fn useless_options(&self) -> Vec<Finding> {
        let lines = Vec::from_iter(self.lines.iter().filter(|line| line.directive == "options"));
        let mut found = Vec::new();
        for (at, Line { file, rest, .. }) in lines.iter().enumerate() {
            // Only the lines for this module are edited, with the lines that continue them.
            let edit = |script: &str, what: &str| {
                format!(
                    r"sed -i -E '/^\s*options\s+ko2iblnd(\s|$)/{{:a;/\\$/{{N;ba;}};{script};}}' {}    # removes {what}",
                    quote(file)
                )
            };
            if rest.contains('#') {
                let problem = format!("{file} has a comment behind its options, and modprobe passes that on as more options.");
                found.push(Finding::new(problem, edit(r"s/\s*#.*//", "the comment")));
            }
            for (name, value) in options::parse(rest.split('#').next().unwrap_or_default()) {
                let overrules = |line: &&&Line| {
                    options::parse(&line.rest)
                        .get(&name)
                        .is_some_and(|it| *it != value)
                };
                let later = lines[at + 1..]
                    .iter()
                    .find(overrules)
                    .filter(|it| it.file != *file);
                let reason = self
                    .objection(&name, &value)
                    .or(later.map(|it| format!("is overruled by {}", it.file)));
                // modprobe objects to a line that is left without options.
                let script = format!(
                    r"s/\s{}=[^ \t\n\\]*//g;/^\s*options\s+ko2iblnd[ \t\n\\]*$/d",
                    name.replace('_', "[-_]")
                );
                let is_plain = name
                    .chars()
                    .all(|it| it.is_ascii_alphanumeric() || it == '_');
                let cure = if is_plain {
                    edit(&script, &name)
                } else {
                    format!("sudoedit {}", quote(file))
                };
                found.extend(reason.map(|reason| {
                    Finding::new(format!("{name}={value} in {file} {reason}."), cure)
                }));
            }
        }
        found
    }

    /// What `modprobe.d` has, and the loaded driver has not.
    fn pending_options(&self) -> Vec<Finding> {
        let Drivers {
            loaded: Some(loaded),
            modprobe,
            installed,
            ..
        } = &self.drivers
        else {
            return Vec::new();
        };
        let mut pending: Options = modprobe.options.clone();
        let is_corrected = |name, value| {
            installed
                .get(loaded.build.kind)
                .and_then(|it| options::correction(it, name, value))
                .is_some()
        };
        let live = |name: &String| loaded.parameters.get(name);
        pending.retain(|name, value| live(name).is_some_and(|own| own != value));
        let finding = |(name, value): (&String, &String)| {
            let cure = format!("ko2iblndctl switch --reload --dry-run {}    # says whether a switch applies it; a reboot does", loaded.build.kind.name());
            Some(Finding::new(
                format!(
                    "modprobe.d has {name}={value}, but the loaded driver has {}.",
                    live(name)?
                ),
                cure,
            ))
        };
        pending
            .iter()
            .filter(|(name, value)| {
                !is_corrected(name, value)
                    && self
                        .objection(name, value)
                        .or(options::refusal(loaded.build.kind, name, value))
                        .is_none()
            })
            .filter_map(finding)
            .collect()
    }
}

fn quote(word: &str) -> String {
    shlex::try_quote(word).map_or(word.into(), Into::into)
}
