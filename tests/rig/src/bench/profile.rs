// SPDX-License-Identifier: GPL-2.0

//! Where an operation's host cost goes.

use super::cost::{Count, Counts};
use super::tally::parse_address;
use anyhow::{Context, Result};
use std::collections::BTreeMap;
use std::fmt::Write;

const FUNCTIONS: usize = 40;

/// Own instructions, and caused ones.
type Pair = [f64; 2];

#[derive(Default)]
pub struct Profile {
    /// The driver's blocks, by section and offset.
    blocks: BTreeMap<(String, u64), Pair>,
    driver: BTreeMap<String, Pair>,
    /// What the driver caused, by the function that it ran in.
    kernel: BTreeMap<String, Pair>,
}

fn add<K: Ord>(map: &mut BTreeMap<K, Pair>, key: K, [own, caused]: Pair) {
    let sum = map.entry(key).or_default();
    *sum = [sum[0] + own, sum[1] + caused];
}

impl Profile {
    /// Adds one guest's blocks. `sections` has a line `name:address` for each of the driver's, and
    /// `names` gives a line `function [module]` for each address.
    pub fn add(
        &mut self,
        counts: &Counts,
        sections: &str,
        names: impl FnOnce(&[u64]) -> Result<String>,
    ) -> Result<()> {
        let sections = BTreeMap::from_iter(sections.lines().filter_map(|line| {
            let (name, address) = line.split_once(':')?;
            Some((parse_address(address)?, name)).filter(|_| !name.starts_with(".init"))
        }));
        let addresses = Vec::from_iter(counts.iter().filter_map(|(count, &value)| match count {
            Count::Charged(address) if value != 0.0 => Some(*address),
            _ => None,
        }));
        for (&address, line) in addresses.iter().zip(names(&addresses)?.lines()) {
            let charged = counts[&Count::Charged(address)];
            let Some(function) = line.strip_suffix(" [ko2iblnd]") else {
                add(&mut self.kernel, line.to_owned(), [0.0, charged]);
                continue;
            };
            let pair = [charged, counts[&Count::CausedBy(address)]];
            let function = format!("{:#}", rustc_demangle::demangle(function));
            add(&mut self.driver, function, pair);
            let section = sections.range(..=address).next_back();
            let (start, name) = section.with_context(|| format!("{line} is in no section"))?;
            add(&mut self.blocks, (name.to_string(), address - start), pair);
        }
        Ok(())
    }

    /// The dearest functions of the driver, and of the kernel on its behalf.
    pub fn summary(&self) -> String {
        let mut text = String::new();
        for (title, functions) in [("driver", &self.driver), ("kernel", &self.kernel)] {
            let mut functions = Vec::from_iter(functions);
            functions.sort_by(|(_, x), (_, y)| (y[0] + y[1]).total_cmp(&(x[0] + x[1])));
            let _ = writeln!(text, "{:>8}{:>8}  function of the {title}", "own", "caused");
            for (name, [own, caused]) in functions.into_iter().take(FUNCTIONS) {
                let _ = writeln!(text, "{own:8.0}{caused:8.0}  {name}");
            }
        }
        text
    }

    /// A line for each block of the driver: offset, own, caused, section.
    pub fn blocks(&self) -> String {
        let line = |((section, offset), [own, caused]): (&(String, u64), &Pair)| {
            format!("{offset:#x} {own:.2} {caused:.2} {section}\n")
        };
        self.blocks.iter().map(line).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::{Count, Counts, Profile};

    #[test]
    fn guests_add_up_by_function_and_by_offset() {
        let mut profile = Profile::default();
        for start in [0x1000, 0x2000] {
            let counts = Counts::from([
                (Count::Charged(0x10), 7.0),
                (Count::Charged(0x20), 0.0),
                (Count::Charged(start + 4), 3.0),
                (Count::CausedBy(start + 4), 7.0),
            ]);
            let names = |_: &[u64]| Ok("memcpy\n_RNvCs1_8ko2iblnd4send [ko2iblnd]\n".to_owned());
            let sections = format!(".text:{start:#x}\n.exit.text:0x9000\n");
            profile.add(&counts, &sections, names).unwrap();
        }
        assert_eq!(profile.blocks(), "0x4 6.00 14.00 .text\n");
        let summary = profile.summary();
        let lines = Vec::from_iter(summary.lines().map(str::trim));
        assert_eq!(
            [lines[1], lines[3]],
            ["6      14  ko2iblnd::send", "0      14  memcpy"]
        );
    }
}
