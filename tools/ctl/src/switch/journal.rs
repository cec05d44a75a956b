// SPDX-License-Identifier: GPL-2.0

//! The node as it was before a switch or a trial. The file exists until the node is whole again.

use super::proof::Witnesses;
use crate::lnet::Configuration;
use crate::module::{options::Parameters, Module};
use crate::{state, system};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::fs::{self, File};
use std::io::Write;

const FILE: &str = "journal.json";
/// A line for each step that has begun.
const STEPS: &str = "steps";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub lnet: Configuration,
    pub parameters: Parameters,
    /// The `instance` of the driver that was loaded.
    pub instance: Option<u64>,
    /// The driver to go back to.
    pub fallback: Option<Module>,
    pub witnesses: Witnesses,
    /// The net that a trial adds, which is not to stay.
    pub trial_net: Option<String>,
    /// The node had no driver, and the switch starts the nets that its files name.
    #[serde(default)]
    pub starts: bool,
}

impl Journal {
    pub fn load() -> Result<Option<Self>> {
        state::load(FILE)
    }

    pub fn path() -> std::path::PathBuf {
        state::path(FILE)
    }

    pub fn exists() -> bool {
        Self::path().exists()
    }

    /// Writes it, with a copy of the driver to go back to.
    pub fn begin(&mut self) -> Result<()> {
        self.fallback = self
            .fallback
            .as_ref()
            .map(|it| it.keep_copy("fallback"))
            .transpose()?;
        fs::write(state::path(STEPS), "")?;
        state::store(FILE, self)
    }

    pub fn note_step(step: &impl std::fmt::Display) {
        let file = File::options().append(true).open(state::path(STEPS));
        let _ = file.and_then(|mut file| file.write_all(format!("{step}\n").as_bytes()));
    }

    pub fn last_step() -> Option<String> {
        system::read(state::path(STEPS))?
            .lines()
            .last()
            .map(Into::into)
    }

    pub fn end() -> Result<()> {
        fs::remove_file(state::path(FILE))?;
        for name in [STEPS, "fallback.ko", "new.ko"] {
            let _ = fs::remove_file(state::path(name));
        }
        Ok(())
    }
}
