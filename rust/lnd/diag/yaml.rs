// SPDX-License-Identifier: GPL-2.0

//! YAML's lists and maps.

use crate::support::debugfs;
use core::fmt::{self, Display, Formatter};

/// Writes `key` and a list, in which `entry` writes what follows the dash of each of the `items`.
pub(super) fn list<T>(
    f: &mut Formatter<'_>,
    (indent, key): (&str, &str),
    items: impl IntoIterator<Item = T>,
    mut entry: impl FnMut(&mut Formatter<'_>, T) -> fmt::Result,
) -> fmt::Result {
    let mut items = items.into_iter().peekable();
    let none = if items.peek().is_none() { " []" } else { "" };
    writeln!(f, "{indent}{key}:{none}")?;
    items.try_for_each(|item| {
        debugfs::between_entries();
        write!(f, "{indent}- ")?;
        entry(f, item)
    })
}

/// A map on one line.
pub(super) struct Map<I>(pub(super) I);

impl<K: Display, V: Display, I: IntoIterator<Item = (K, V)> + Clone> Display for Map<I> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str("{")?;
        for (index, (key, value)) in self.0.clone().into_iter().enumerate() {
            let comma = if index == 0 { "" } else { ", " };
            write!(f, "{comma}{key}: {value}")?;
        }
        f.write_str("}")
    }
}
