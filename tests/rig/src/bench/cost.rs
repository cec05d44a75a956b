// SPDX-License-Identifier: GPL-2.0

//! What guests have spent, and the figures that are made of it.

use super::{Figure, Targets};
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Count {
    Own,
    Caused,
    Lnet,
    /// All that the guest executed.
    Instructions,
    /// One of [`VERBS`].
    Verb(&'static str),
    /// The part of the host cost that ran in the block at this address.
    Charged(u64),
    /// The part of `Caused` that the driver's block at this address caused.
    CausedBy(u64),
}

/// The lines of the yardstick's `counts`.
pub const VERBS: [&str; 9] = [
    "crossings",
    "requests",
    "registrations",
    "pages",
    "extents",
    "doorbells",
    "completions",
    "interrupts",
    "wakeups",
];

pub type Counts = BTreeMap<Count, f64>;

pub struct Cost {
    /// By the name of each guest that was measured.
    pub guests: BTreeMap<char, Counts>,
    /// On the host's clock.
    pub seconds: f64,
}

impl Cost {
    /// What each of `operations` took, if that is all that `self` has more than `base`.
    pub fn beyond(mut self, base: &Self, operations: u32) -> Self {
        let each = |more: &mut f64, less| *more = (*more - less) / f64::from(operations);
        each(&mut self.seconds, base.seconds);
        for (name, counts) in &mut self.guests {
            for (count, value) in counts {
                each(value, base.guests[name].get(count).copied().unwrap_or(0.0));
            }
        }
        self
    }

    pub fn sum(&self, count: Count) -> f64 {
        self.guests.values().map(|counts| counts[&count]).sum()
    }

    pub fn figures(&self, targets: Targets) -> Vec<Figure> {
        let (own, caused) = (self.sum(Count::Own), self.sum(Count::Caused));
        let mut figures = vec![
            Figure::new("host cost", own + caused).aiming_at(targets),
            Figure::new("own", own),
            Figure::new("caused", caused),
        ];
        figures.extend(self.guests.iter().map(|(name, counts)| {
            let cost = counts[&Count::Own] + counts[&Count::Caused];
            Figure::new(format!("host cost on {name}"), cost).aiming_at(Targets {
                rust_peer: None,
                ..targets
            })
        }));
        figures.push(Figure::new("in LNet", self.sum(Count::Lnet)));
        figures.extend(self.figures_of_guests());
        figures
    }

    /// The figures, for one of a trial's several operations.
    pub fn figures_for(&self, operation: &str, targets: Targets) -> Vec<Figure> {
        let figures = self.figures(targets).into_iter();
        figures.map(|figure| figure.of(operation)).collect()
    }

    /// Those that need no driver.
    pub fn figures_of_guests(&self) -> Vec<Figure> {
        let mut figures = vec![
            Figure::new("whole guests", self.sum(Count::Instructions)),
            Figure::rate("a second", self.seconds.recip()),
        ];
        figures.extend(VERBS.map(|name| Figure::new(name, self.sum(Count::Verb(name)))));
        figures
    }
}

#[cfg(test)]
mod tests {
    use super::{Cost, Count};

    #[test]
    fn a_block_that_only_the_longer_run_reached_counts_whole() {
        let cost = |seconds, counts: &[_]| Cost {
            guests: [('a', counts.iter().copied().collect())].into(),
            seconds,
        };
        let long = cost(5.0, &[(Count::Own, 90.0), (Count::Charged(7), 8.0)]);
        let each = long.beyond(&cost(1.0, &[(Count::Own, 10.0)]), 4);
        let found = [Count::Own, Count::Charged(7)].map(|count| each.sum(count));
        assert_eq!((found, each.seconds), ([20.0, 2.0], 1.0));
    }
}
