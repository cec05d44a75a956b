// SPDX-License-Identifier: GPL-2.0

//! The Rust driver's files in debugfs.

use crate::node::Node;
use anyhow::{ensure, Result};

/// The `key: value` lines of one file.
#[derive(Debug)]
pub struct Status(Vec<(String, String)>);

impl Status {
    fn read(node: &Node<'_>, file: &str) -> Result<Self> {
        let text = node
            .guest
            .run(&format!("cat /sys/kernel/debug/ko2iblnd/{file}"))?;
        let pairs = text.lines().filter_map(|line| {
            let (key, value) = line.trim_start_matches([' ', '-']).split_once(": ")?;
            Some((key.to_owned(), value.to_owned()))
        });
        Ok(Self(pairs.collect()))
    }

    pub fn devices(node: &Node<'_>) -> Result<Self> {
        Self::read(node, "devices")
    }

    pub fn pools(node: &Node<'_>) -> Result<Self> {
        Self::read(node, "pools")
    }

    /// The value of `key` in each entry.
    pub fn values(&self, key: &str) -> Vec<&str> {
        let matching = self.0.iter().filter(|(other, _)| other == key);
        matching.map(|(_, value)| value.as_str()).collect()
    }

    /// Those values, of which there must be one at least, added up.
    pub fn sum(&self, key: &str) -> Result<u64> {
        let values = self.values(key);
        ensure!(!values.is_empty(), "no {key} in {self:?}");
        values.iter().map(|value| Ok(value.parse::<u64>()?)).sum()
    }
}
