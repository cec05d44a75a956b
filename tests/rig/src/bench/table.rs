// SPDX-License-Identifier: GPL-2.0

//! Medians, spreads and ratios.

use super::Contender;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// One result of one run of a trial.
pub struct Figure {
    measure: String,
    value: f64,
    /// The most that the Rust driver's may be, as a ratio to the C driver's.
    target: Option<f64>,
}

impl Figure {
    pub fn new(measure: impl Into<String>, value: f64) -> Self {
        Self {
            measure: measure.into(),
            value,
            target: None,
        }
    }

    pub fn aiming_at(self, target: Option<f64>) -> Self {
        Self { target, ..self }
    }

    /// Names the `operation` that it is for.
    pub fn of(self, operation: &str) -> Self {
        let measure = format!("{}, {operation}", self.measure);
        Self { measure, ..self }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", rounded(self.value), self.measure)
    }
}

struct Row {
    title: String,
    target: Option<f64>,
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

    fn verdict(&self) -> String {
        let middle = |contender| self.values.get(&contender).map(|values| median(values));
        let (Some(c), Some(rust)) = (middle(Contender::C), middle(Contender::Rust)) else {
            return String::new();
        };
        if c < 0.05 {
            return String::new();
        }
        let ratio = rust / c;
        match self.target {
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
            target,
        } in figures
        {
            let title = format!("{trial}: {measure}");
            let index = self.0.iter().position(|row| row.title == title);
            let index = index.unwrap_or_else(|| {
                let values = BTreeMap::new();
                self.0.push(Row {
                    title,
                    target,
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
        write!(f, "{:width$}", "")?;
        for contender in &contenders {
            write!(f, "{:>19}", contender.name())?;
        }
        let compares = contenders.contains(&Contender::C);
        writeln!(f, "{}", if compares { "  rust/c" } else { "" })?;
        for row in &self.0 {
            let cells = contenders
                .iter()
                .map(|&&it| format!("{:>19}", row.cell(it)));
            let cells = String::from_iter(cells);
            let line = format!("{:width$}{cells}  {}", row.title, row.verdict());
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Contender, Figure, Table};

    fn row(c: &[f64], rust: &[f64]) -> String {
        let mut table = Table::default();
        for (contender, values) in [(Contender::C, c), (Contender::Rust, rust)] {
            for &value in values {
                let figure = Figure::new("KiB", value).aiming_at(Some(0.5));
                table.add("idle", contender, vec![figure]);
            }
        }
        let text = table.to_string();
        Vec::from_iter(text.lines().nth(1).unwrap().split_whitespace()).join(" ")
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
