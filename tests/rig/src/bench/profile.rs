// SPDX-License-Identifier: GPL-2.0

//! Where the instructions go.

use std::collections::BTreeMap;

const FUNCTIONS: usize = 40;

/// The `count` commonest names, with their shares in per cent.
fn shares(names: impl Iterator<Item = String>, count: usize) -> String {
    let mut tally = BTreeMap::<_, u32>::new();
    names.for_each(|name| *tally.entry(name).or_default() += 1);
    let total = f64::from(tally.values().sum::<u32>());
    let mut tally = Vec::from_iter(tally);
    tally.sort_by_key(|&(_, hits)| std::cmp::Reverse(hits));
    let line =
        |(name, hits): &(_, u32)| format!("{:5.1}% {name}\n", f64::from(*hits) * 100.0 / total);
    tally.iter().take(count).map(line).collect()
}

/// Sums up lines of the form `function [module]`, by module and by function.
pub fn summary(samples: &str) -> String {
    let samples = samples
        .lines()
        .map(|line| line.split_once(' ').unwrap_or((line, "[kernel]")));
    let modules = samples.clone().map(|(_, module)| module.to_owned());
    let functions = samples
        .map(|(function, module)| format!("{module} {:#}", rustc_demangle::demangle(function)));
    shares(modules, usize::MAX) + &shares(functions, FUNCTIONS)
}

#[cfg(test)]
mod tests {
    #[test]
    fn samples_add_up_by_module_and_by_function() {
        let samples = "memcpy\n_RNvCs1_8ko2iblnd4send [ko2iblnd]\nmemcpy\nschedule\n";
        assert_eq!(
            super::summary(samples),
            " 75.0% [kernel]\n 25.0% [ko2iblnd]\n 50.0% [kernel] memcpy\n \
             25.0% [kernel] schedule\n 25.0% [ko2iblnd] ko2iblnd::send\n"
        );
    }
}
