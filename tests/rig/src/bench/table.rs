// SPDX-License-Identifier: GPL-2.0

//! Medians, spreads and ratios.

use super::Contender;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// The most that this driver's figure may be, as a ratio to the C driver's.
#[derive(Clone, Copy, Default)]
pub struct Targets {
    pub rust_peer: Option<f64>,
    pub c_peer: Option<f64>,
}

impl Targets {
    /// No dearer than the C driver.
    pub const LEVEL: Self = Self::new(1.0, 1.0);

    pub const fn new(rust_peer: f64, c_peer: f64) -> Self {
        Self {
            rust_peer: Some(rust_peer),
            c_peer: Some(c_peer),
        }
    }
}

/// One result of one run of a trial.
pub struct Figure {
    measure: String,
    value: f64,
    targets: Targets,
    is_rate: bool,
}

impl Figure {
    pub fn new(measure: impl Into<String>, value: f64) -> Self {
        Self {
            measure: measure.into(),
            value,
            targets: Targets::default(),
            is_rate: false,
        }
    }

    pub fn rate(measure: &str, value: f64) -> Self {
        Self {
            is_rate: true,
            ..Self::new(measure, value)
        }
    }

    pub fn aiming_at(self, targets: Targets) -> Self {
        Self { targets, ..self }
    }

    /// Names the `operation` that it is for.
    pub fn of(self, operation: &str) -> Self {
        let measure = format!("{}, {operation}", self.measure);
        Self { measure, ..self }
    }

    /// Joins `figures` with those of a run that measured the other guest.
    pub fn join(figures: &mut Vec<Self>, others: Vec<Self>) {
        for other in others {
            match figures.iter_mut().find(|it| it.measure == other.measure) {
                Some(it) if it.is_rate => it.value = (it.value + other.value) / 2.0,
                Some(it) => it.value += other.value,
                None => figures.push(other),
            }
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", rounded(self.value), self.measure)
    }
}

struct Row {
    title: String,
    targets: Targets,
    /// In ascending order.
    values: BTreeMap<Contender, Vec<f64>>,
}

#[derive(Default)]
pub struct Table(Vec<Row>);

fn rounded(value: f64) -> String {
    let decimals = if value.abs() < 100.0 { 1 } else { 0 };
    format!("{value:.decimals$}")
}

fn median(sorted: &[f64]) -> f64 {
    (sorted[(sorted.len() - 1) / 2] + sorted[sorted.len() / 2]) / 2.0
}

impl Row {
    /// The median, and half of the range.
    fn cell(&self, contender: Contender) -> String {
        match self.values.get(&contender).map(Vec::as_slice) {
            Some(values @ [least, .., most]) => {
                let spread = rounded((most - least) / 2.0);
                format!("{} ±{spread}", rounded(median(values)))
            }
            Some([value]) => rounded(*value),
            _ => String::new(),
        }
    }

    fn verdict(&self, contender: Contender) -> String {
        let middle = |contender| self.values.get(&contender).map(|values| median(values));
        let (Some(c), Some(rust)) = (middle(Contender::C), middle(contender)) else {
            return String::new();
        };
        if c < 0.05 {
            return String::new();
        }
        let ratio = rust / c;
        let target = match contender {
            Contender::Mixed => self.targets.c_peer,
            _ => self.targets.rust_peer,
        };
        match target {
            Some(target) if ratio <= target => format!("{ratio:.2} (meets {target:.2})"),
            Some(target) => format!("{ratio:.2} (MISSES {target:.2})"),
            None => format!("{ratio:.2}"),
        }
    }
}

impl Table {
    pub(super) fn add(&mut self, trial: &str, contender: Contender, figures: Vec<Figure>) {
        for Figure {
            measure,
            value,
            targets,
            ..
        } in figures
        {
            let title = format!("{trial}: {measure}");
            let index = self.0.iter().position(|row| row.title == title);
            let index = index.unwrap_or_else(|| {
                let values = BTreeMap::new();
                self.0.push(Row {
                    title,
                    targets,
                    values,
                });
                self.0.len() - 1
            });
            let values = self.0[index].values.entry(contender).or_default();
            values.push(value);
            values.sort_by(f64::total_cmp);
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let contenders = BTreeSet::from_iter(self.0.iter().flat_map(|row| row.values.keys()));
        let width = self.0.iter().map(|row| row.title.len()).max().unwrap_or(0);
        let compared = [Contender::Rust, Contender::Mixed].into_iter();
        let compared = Vec::from_iter(
            compared.filter(|it| contenders.contains(it) && contenders.contains(&Contender::C)),
        );
        type Cell<'a> = &'a dyn Fn(Contender) -> String;
        let mut line = |title: &str, cell: Cell<'_>, ratio: Cell<'_>| {
            let cells = contenders.iter().map(|&&it| format!("{:>19}", cell(it)));
            let ratios = compared.iter().map(|&it| format!("  {:18}", ratio(it)));
            let cells = String::from_iter(cells.chain(ratios));
            writeln!(f, "{}", format!("{title:width$}{cells}").trim_end())
        };
        let peer = |it: Contender| it.peer().to_owned();
        line("", &|it| it.name().to_owned(), &|it| {
            format!("{}/c", it.name())
        })?;
        line("", &peer, &peer)?;
        for row in &self.0 {
            line(&row.title, &|it| row.cell(it), &|it| row.verdict(it))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Contender, Figure, Table, Targets};

    fn row_of(ours: Contender, c: &[f64], values: &[f64]) -> String {
        let mut table = Table::default();
        for (contender, values) in [(Contender::C, c), (ours, values)] {
            for &value in values {
                let figure = Figure::new("KiB", value).aiming_at(Targets::new(0.5, 0.85));
                table.add("idle", contender, vec![figure]);
            }
        }
        let text = table.to_string();
        Vec::from_iter(text.lines().nth(2).unwrap().split_whitespace()).join(" ")
    }

    fn row(c: &[f64], rust: &[f64]) -> String {
        row_of(Contender::Rust, c, rust)
    }

    #[test]
    fn a_c_peer_has_its_own_target() {
        assert_eq!(
            row_of(Contender::Mixed, &[10.0], &[6.0]),
            "idle: KiB 10.0 6.0 0.60 (meets 0.85)"
        );
    }

    #[test]
    fn the_counts_of_two_guests_add_up_but_their_rates_do_not() {
        let run = |guest, value| {
            let counts = ["both", guest].map(|name| Figure::new(name, value));
            Vec::from_iter(counts.into_iter().chain([Figure::rate("rate", value)]))
        };
        let mut figures = run("a", 1.0);
        Figure::join(&mut figures, run("b", 3.0));
        let said = Vec::from_iter(figures.iter().map(Figure::to_string));
        assert_eq!(said, ["4.0 both", "1.0 a", "2.0 rate", "3.0 b"]);
    }

    #[test]
    fn the_ratio_is_of_the_medians() {
        assert_eq!(
            row(&[1400.0, 1000.0, 900.0], &[300.0, 500.0]),
            "idle: KiB 1000 ±250 400 ±100 0.40 (meets 0.50)"
        );
        assert_eq!(
            row(&[10.0], &[6.0]),
            "idle: KiB 10.0 6.0 0.60 (MISSES 0.50)"
        );
        assert_eq!(row(&[], &[6.0]), "idle: KiB 6.0");
    }
}
