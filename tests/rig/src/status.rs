// SPDX-License-Identifier: GPL-2.0

//! YAML from a guest: the Rust driver's files in debugfs, and what `lnetctl` prints.

use crate::node::Node;
use anyhow::{ensure, Context, Result};
use std::fmt;
use yaml_rust2::{Yaml, YamlLoader};

/// A document, or a part of one. Keys are looked for at every depth.
pub struct Status {
    tree: Yaml,
    scalars: Vec<(String, String)>,
}

/// Calls `visit` with each value and the key that it is under. A list's items are under its key.
fn walk<'a>(key: &str, value: &'a Yaml, visit: &mut impl FnMut(&str, &'a Yaml)) {
    match value {
        Yaml::Array(items) => items.iter().for_each(|item| walk(key, item, visit)),
        Yaml::Hash(fields) => {
            visit(key, value);
            for (key, value) in fields {
                walk(key.as_str().unwrap_or_default(), value, visit);
            }
        }
        _ => visit(key, value),
    }
}

impl Status {
    fn new(tree: Yaml) -> Self {
        let mut scalars = Vec::new();
        walk("", &tree, &mut |key, value| {
            let text = match value {
                Yaml::String(text) | Yaml::Real(text) => text.clone(),
                Yaml::Integer(number) => number.to_string(),
                Yaml::Boolean(truth) => truth.to_string(),
                _ => return,
            };
            scalars.push((key.to_owned(), text));
        });
        Self { tree, scalars }
    }

    /// Fails unless `text` is one YAML mapping.
    pub fn parse(text: &str) -> Result<Self> {
        let mut documents =
            YamlLoader::load_from_str(text).with_context(|| format!("not YAML:\n{text}"))?;
        ensure!(
            matches!(documents[..], [Yaml::Hash(_)]),
            "not one mapping:\n{text}"
        );
        Ok(Self::new(documents.remove(0)))
    }

    fn read(node: &Node<'_>, file: &str) -> Result<Self> {
        let command = format!("cat /sys/kernel/debug/ko2iblnd/{file}");
        Self::parse(&node.guest.run(&command)?)
    }

    pub fn devices(node: &Node<'_>) -> Result<Self> {
        Self::read(node, "devices")
    }

    pub fn pools(node: &Node<'_>) -> Result<Self> {
        Self::read(node, "pools")
    }

    pub fn peers(node: &Node<'_>) -> Result<Self> {
        Self::read(node, "peers")
    }

    pub fn nis(node: &Node<'_>) -> Result<Self> {
        Self::read(node, "nis")
    }

    pub fn peer_totals(node: &Node<'_>) -> Result<Self> {
        Self::read(node, "peer_totals")
    }

    /// The one mapping that is under each of `keys` in turn.
    pub fn at(&self, keys: &[&str]) -> Result<Self> {
        keys.iter()
            .try_fold(Self::new(self.tree.clone()), |outer, key| {
                let mut entries = outer.entries(key);
                ensure!(entries.len() == 1, "not one {key} in {outer:?}");
                Ok(entries.remove(0))
            })
    }

    /// Every key with a plain value, in order.
    pub fn pairs(&self) -> Vec<(&str, &str)> {
        let pairs = self.scalars.iter();
        pairs.map(|(key, value)| (&**key, &**value)).collect()
    }

    /// The entry in `node`'s peers for `peer` on net 0.
    pub fn peer(node: &Node<'_>, peer: &Node<'_>) -> Result<Self> {
        Self::peers(node)?.entry_of(peer)
    }

    /// The same in any list of peers.
    pub fn entry_of(&self, peer: &Node<'_>) -> Result<Self> {
        let nid = peer.nid().to_string();
        let mut peers = self.entries("peers").into_iter();
        let entry = peers.find(|entry| entry.values("nid") == [&nid]);
        entry.with_context(|| format!("no {nid} in {self:?}"))
    }

    /// The mappings under `key`.
    pub fn entries(&self, key: &str) -> Vec<Self> {
        let mut entries = Vec::new();
        walk("", &self.tree, &mut |other, value| {
            if other == key && value.is_hash() {
                entries.push(Self::new(value.clone()));
            }
        });
        entries
    }

    /// The value of `key` in each entry.
    pub fn values(&self, key: &str) -> Vec<&str> {
        let matching = self.scalars.iter().filter(|(other, _)| other == key);
        matching.map(|(_, value)| value.as_str()).collect()
    }

    /// Whether both show one and the same connection.
    pub fn shares_connection(&self, other: &Self) -> bool {
        let numbers = other.values("number");
        self.values("number").iter().any(|it| numbers.contains(it))
    }

    /// Fails unless those values are `expected`.
    pub fn expect(&self, key: &str, expected: &[&str]) -> Result<()> {
        ensure!(
            self.values(key) == expected,
            "{key} is not {expected:?} in {self:?}"
        );
        Ok(())
    }

    /// Those values, of which there must be one at least, added up.
    pub fn sum(&self, key: &str) -> Result<u64> {
        let values = self.values(key);
        ensure!(!values.is_empty(), "no {key} in {self:?}");
        values.iter().map(|value| Ok(value.parse::<u64>()?)).sum()
    }
}

impl fmt::Debug for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.scalars.iter().map(|(key, value)| (key, value));
        f.debug_map().entries(pairs).finish()
    }
}
