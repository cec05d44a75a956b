// SPDX-License-Identifier: GPL-2.0

//! Which driver `modprobe` is to load, and the command `choose`.

use super::{modprobe::Modprobe, Installed, Kind};
use crate::output::Outcome;
use crate::system::{read, replace_file};
use anyhow::{ensure, Context, Result};
use serde::Serialize;
use std::fmt::{self, Display, Formatter};
use std::{fs, path::Path};

const FILE: &str = "/etc/ko2iblnd-rust/driver";
/// The kernel passes over a parameter of a module that it does not have.
const KERNEL_PARAMETER: &str = "ko2iblndctl.driver";

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Default,
    File,
    CommandLine,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Choice {
    pub driver: Kind,
    pub source: Source,
    /// Choices that were passed over, because they name no driver.
    pub mistakes: Vec<String>,
}

impl Choice {
    pub fn read() -> Self {
        Self::parse(
            &read("/proc/cmdline").unwrap_or_default(),
            read(FILE).as_deref(),
        )
    }

    pub fn parse(command_line: &str, file: Option<&str>) -> Self {
        let mut choice = Self {
            driver: Kind::Rust,
            source: Source::Default,
            mistakes: Vec::new(),
        };
        let lines = file
            .unwrap_or_default()
            .trim_start_matches('\u{feff}')
            .lines();
        let stored = lines
            .filter_map(|line| line.split('#').next())
            .map(str::trim)
            .filter(|it| !it.is_empty());
        let booted = (command_line.split_whitespace())
            .filter_map(|word| word.strip_prefix(KERNEL_PARAMETER)?.strip_prefix('='));
        let all = stored.map(|it| (it, Source::File, FILE));
        for (word, source, place) in
            all.chain(booted.map(|it| (it, Source::CommandLine, KERNEL_PARAMETER)))
        {
            match word.trim_matches(['"', '\'']).parse() {
                Ok(driver) => (choice.driver, choice.source) = (driver, source),
                Err(()) => choice
                    .mistakes
                    .push(format!("{place} is '{word}', but must be rust or c")),
            }
        }
        choice
    }

    /// The driver that the next load will try first.
    pub fn outcome(&self, installed: &Installed, modprobe: &Modprobe) -> Option<Kind> {
        let mut present = [self.driver, self.driver.other()]
            .into_iter()
            .filter(|kind| installed.get(*kind).is_some());
        present.find(|kind| modprobe.runs_own_rule() || *kind == installed.usual_kind())
    }
}

impl Display for Choice {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.driver)?;
        match self.source {
            Source::Default => write!(f, ", by default"),
            Source::File => write!(f, ", as {FILE} says"),
            Source::CommandLine => write!(
                f,
                ", as {KERNEL_PARAMETER} on the kernel's command line says"
            ),
        }
    }
}

#[derive(Serialize)]
pub struct Chosen {
    #[serde(flatten)]
    choice: Choice,
    warnings: Vec<String>,
}

impl Outcome for Chosen {}

impl Display for Chosen {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "After a reboot or lustre_rmmod, LNet loads the {}.",
            self.choice
        )?;
        (self.choice.mistakes.iter().chain(&self.warnings))
            .try_for_each(|line| writeln!(f, "warning: {line}."))
    }
}

pub fn run(driver: Option<&str>) -> Result<Chosen> {
    let wanted = driver.and_then(|name| name.parse::<Kind>().ok());
    if let Some(kind) = wanted {
        ensure!(
            crate::system::is_root(),
            "only root can choose a driver: use sudo."
        );
        let file = Path::new(FILE);
        file.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .with_context(|| format!("{FILE} cannot be written"))?;
        replace_file(file, format!("{}\n", kind.name()).as_bytes())?;
        // A reset often comes next.
        fs::File::open(file)?.sync_all()?;
    }
    let (choice, installed, modprobe) = (Choice::read(), Installed::find(), Modprobe::read()?);
    let mut warnings = Vec::new();
    if wanted.is_some_and(|kind| kind != choice.driver) {
        warnings.push(format!("the choice is stored, but counts only once {KERNEL_PARAMETER} is off the kernel's command line"));
    }
    if installed.get(choice.driver).is_none() {
        warnings.push(format!(
            "no {} is installed for Linux {}",
            choice.driver, installed.kernel
        ));
    } else if choice.outcome(&installed, &modprobe) != Some(choice.driver) {
        warnings.push("modprobe does not follow the choice: run 'ko2iblndctl doctor'".into());
    }
    Ok(Chosen { choice, warnings })
}
