// SPDX-License-Identifier: GPL-2.0

//! What `modprobe` runs to load ko2iblnd. It loads the chosen driver, or else the other one.

use super::options::{self, Parameters};
use super::{choice::Choice, modprobe::Modprobe, Info, Installed, Kind, Loaded, Module, Record};
use crate::cli::Exit;
use crate::output::warn;
use crate::system::{command, feed, printed, read};
use anyhow::Result;
use std::process::Command;
use std::{env, fs};

const ERROR: u8 = 3;
const WARNING: u8 = 4;

fn log(level: u8, text: &str) {
    warn(format_args!("ko2iblnd: {text}"));
    let _ = fs::write("/dev/kmsg", format!("<{level}>ko2iblnd: {text}\n"));
}

/// What modprobe would have done without this project's rule.
fn usual_command(modprobe: &Modprobe) -> Command {
    // modprobe would pass its arguments through a shell, together with any comment in its configuration.
    let parent = read(format!(
        "/proc/{}/cmdline",
        std::os::unix::process::parent_id()
    ))
    .unwrap_or_default();
    let words = parent
        .split('\0')
        .skip(1)
        .filter(|word| !word.starts_with('-'));
    let (options, names): (Vec<_>, Vec<_>) = words.partition(|word| word.contains('='));
    match modprobe.other_rule() {
        Some(rule) => {
            let mut shell = command(&["sh", "-c", rule]);
            shell.env("CMDLINE_OPTS", options.join(" "));
            shell
        }
        None => {
            let alias = names.into_iter().find(|name| name.starts_with("ko2iblnd"));
            command(
                &[
                    &["modprobe", "--ignore-install", alias.unwrap_or("ko2iblnd")],
                    &options[..],
                ]
                .concat(),
            )
        }
    }
}

/// The options with which that command loads the driver. There are none if it forbids the module.
fn usual_options(modprobe: &Modprobe) -> Option<String> {
    let flags = format!(
        "{} --show-depends",
        env::var("MODPROBE_OPTIONS").unwrap_or_default()
    );
    // What a site's command does after the load may fail now.
    let steps = printed(usual_command(modprobe).env("MODPROBE_OPTIONS", flags.trim()));
    steps.lines().find_map(|step| {
        let rest = step.strip_prefix("insmod ")?;
        let (file, options) = rest.split_once(' ').unwrap_or((rest, ""));
        file.contains("ko2iblnd.ko").then(|| options.into())
    })
}

fn forbidden() -> Exit {
    log(
        WARNING,
        "no driver is loaded: an install line in modprobe.d does not load ko2iblnd",
    );
    Exit::Failed
}

/// A kernel with symbol versions refuses such a module before it can say this itself.
fn name_other_lustre(Module { info, .. }: &Module) -> Option<String> {
    let (built, running) = (
        info.get("lnet_srcversion")?,
        read("/sys/module/lnet/srcversion")?,
    );
    if built == running {
        return None;
    }
    let name = match read("/sys/module/lnet/version")?.as_str() {
        // Before Lustre 2.17, LNet has a version of its own.
        "0.7.0" => {
            let is_installed =
                Info::of("lnet").is_some_and(|lnet| lnet.get("srcversion") == Some(&running));
            let lustre = Info::of("obdclass").filter(|_| is_installed);
            (lustre.as_ref().and_then(|it| it.get("version")))
                .map_or("LNet 0.7.0".into(), |it| format!("Lustre {it}"))
        }
        version => format!("Lustre {version}"),
    };
    Some(format!(
        "cannot load: commit {} was built for Lustre {} (lnet srcversion {built}), \
         but {name} (lnet srcversion {running}) is loaded; build the driver again for that one",
        info.get("commit")?,
        info.get("lustre")?,
    ))
}

/// Corrects what would harm the driver, and records how it came to be loaded.
fn settle(installed: &Installed, modprobe: &Modprobe, fell_back: Option<String>) -> Option<()> {
    let loaded = Loaded::find()?;
    let settings =
        Parameters::of(&loaded, None, &modprobe.options, crate::lnet::release()).settings;
    let module = installed.get(loaded.build.kind);
    for (name, value) in &loaded.parameters {
        if let Some((safe, _)) = module.and_then(|it| options::correction(it, name, value)) {
            let _ = fs::write(
                format!("/sys/module/{}/parameters/{name}", loaded.name),
                safe,
            );
        }
    }
    Record::new(&Loaded::find()?, module, settings, fell_back)
        .store()
        .ok()
}

pub fn run() -> Result<Exit> {
    // It cannot see that Lustre 2.16's driver is loaded, under another name.
    if Loaded::find().is_some() {
        return Ok(Exit::Success);
    }
    let (choice, installed, modprobe) = (Choice::read(), Installed::find(), Modprobe::read()?);
    choice
        .mistakes
        .iter()
        .for_each(|mistake| log(WARNING, mistake));
    let usual = installed.usual.as_deref();
    let usual_kind = installed.usual_kind();

    // Why the chosen driver is not loaded, and the level at which to say so.
    let mut failure: Option<(u8, String)> = None;
    for kind in [choice.driver, choice.driver.other()] {
        let module = installed.get(kind);
        let file = if kind == usual_kind {
            usual
        } else {
            module.map(|it| it.info.file.as_path())
        };
        let tried = match module {
            _ if kind == usual_kind => feed(&mut usual_command(&modprobe), "").map(drop),
            Some(module) => match usual_options(&modprobe) {
                Some(options) => module.insert(&options),
                None => return Ok(forbidden()),
            },
            None => Ok(()),
        };
        // A site's command need not pass a failure on.
        if Loaded::find().is_some() {
            if let Some((level, reason)) = &failure {
                let name = if kind == Kind::C {
                    "Lustre's C driver"
                } else {
                    "the Rust driver"
                };
                log(*level, &format!("{name} is in use, because {reason}"));
            }
            settle(
                &installed,
                &modprobe,
                failure
                    .filter(|_| kind == Kind::C)
                    .map(|(_, reason)| reason),
            );
            return Ok(Exit::Success);
        }
        if let Err(error) = tried {
            warn(format_args!("{error:#}"));
        }
        if kind == usual_kind && usual.is_some() && usual_options(&modprobe).is_none() {
            return Ok(forbidden());
        }
        if let Some(line) = module.and_then(name_other_lustre) {
            log(ERROR, &line);
        }
        let own = match file {
            Some(file) => (
                ERROR,
                format!("the {kind} in {} did not load", file.display()),
            ),
            None => (
                WARNING,
                format!("the {kind} is not installed for Linux {}", installed.kernel),
            ),
        };
        match failure {
            None => failure = Some(own),
            Some((_, ref first)) => log(
                ERROR,
                &format!("no driver is loaded: {first}, and {}", own.1),
            ),
        }
    }
    Ok(Exit::Failed)
}
