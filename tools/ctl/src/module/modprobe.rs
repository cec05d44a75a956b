// SPDX-License-Identifier: GPL-2.0

//! What `modprobe` has been told about ko2iblnd and LNet.

use super::options::{self, Options};
use crate::interface::RDMA_DEVICES;
use crate::system::{names_in, run};
use anyhow::Result;

/// Part of the `install` line that runs this program.
const OWN_RULE: &str = "ko2iblndctl load";

#[derive(Clone, Debug, Default)]
pub struct Modprobe {
    pub options: Options,
    /// The commands of the `install` lines, of which the first counts.
    installs: Vec<String>,
    /// With such a line, modprobe ignores every `install` line.
    pub has_softdep: bool,
    /// The options of LNet itself name an o2ib net.
    pub lnet_has_o2ib: bool,
}

impl Modprobe {
    pub fn read() -> Result<Self> {
        // Lustre's ko2iblnd-probe takes another profile for Omni-Path and True Scale.
        let omni_path = names_in(RDMA_DEVICES)
            .iter()
            .any(|name| name.starts_with("hfi") || name.starts_with("qib"));
        Ok(Self::parse(&run(&["modprobe", "--showconfig"])?, omni_path))
    }

    pub fn parse(text: &str, omni_path: bool) -> Self {
        let mut this = Self::default();
        for line in text
            .lines()
            .take_while(|line| !line.starts_with("# End of config"))
        {
            let mut words = line.splitn(3, ' ');
            let (Some(directive), Some(name), Some(rest)) =
                (words.next(), words.next(), words.next())
            else {
                continue;
            };
            match (directive, name.replace('-', "_").as_str()) {
                ("options", "ko2iblnd") => this.options.extend(options::parse(rest)),
                ("options", "ko2iblnd_opa") if omni_path => {
                    this.options.extend(options::parse(rest))
                }
                ("options", "lnet") => this.lnet_has_o2ib |= rest.contains("o2ib"),
                ("install", "ko2iblnd") => this.installs.push(rest.into()),
                ("softdep", "ko2iblnd") => this.has_softdep = true,
                _ => {}
            }
        }
        this
    }

    /// Whether it runs this program, which makes the choice of driver and falls back.
    pub fn runs_own_rule(&self) -> bool {
        !self.has_softdep
            && self
                .installs
                .first()
                .is_some_and(|command| command.contains(OWN_RULE))
    }

    pub fn has_own_rule(&self) -> bool {
        self.installs
            .iter()
            .any(|command| command.contains(OWN_RULE))
    }

    /// The command that would load the module without this project: Lustre's or the site's.
    pub fn other_rule(&self) -> Option<&str> {
        self.installs
            .iter()
            .map(String::as_str)
            .find(|command| !command.contains(OWN_RULE) && !command.contains("/ko2iblnd-rust/"))
    }
}
