// SPDX-License-Identifier: GPL-2.0

//! The runs of each fault, their medians, and the verdict.

use super::faults::Fault;
use super::trial::Figures;
use std::fmt;

/// Where the C driver fails any probe, the edge of a fault may catch one more in each direction.
const PROBES: f64 = 2.0;
/// Two intervals between pings.
const SECONDS: f64 = 0.5;
/// Of the C driver's probes or seconds, if that is more.
const SHARE: f64 = 0.1;

pub enum Outcome {
    Measured(Figures),
    /// Guest a hung, had a kernel report or refused a step, or data was wrong.
    Broke(String),
    /// That happened to guest b, so the run says nothing of a's driver.
    PeerBroke(String),
}

/// One driver's runs of one fault.
#[derive(Default)]
pub struct Runs(pub Vec<Outcome>);

impl Runs {
    fn breakage(&self) -> Option<&str> {
        self.0.iter().find_map(|outcome| match outcome {
            Outcome::Broke(why) => Some(why.as_str()),
            _ => None,
        })
    }

    /// Each figure's own. A run that broke is the worst in each.
    fn median(&self) -> Option<Figures> {
        let of = |figure: fn(&Figures) -> f64| {
            let values = self.0.iter().filter_map(|outcome| match outcome {
                Outcome::Measured(figures) => Some(figure(figures)),
                Outcome::Broke(_) => Some(f64::INFINITY),
                Outcome::PeerBroke(_) => None,
            });
            let mut values: Vec<_> = values.collect();
            values.sort_by(f64::total_cmp);
            let upper = values.get(values.len() / 2)?;
            Some((values[(values.len() - 1) / 2] + upper) / 2.0)
        };
        let added = |run: &Outcome| matches!(run, Outcome::Measured(it) if it.added_rxe_again);
        Some(Figures {
            failed: of(|it| it.failed)?,
            connections: of(|it| it.connections)?,
            seconds: of(|it| it.seconds)?,
            other: of(|it| it.other)?,
            added_rxe_again: self.0.iter().any(added),
        })
    }

    /// Probes failed, connections and seconds.
    fn cells(&self) -> [String; 3] {
        let words = |text: &str| ["-", "-", text].map(str::to_owned);
        match self.median() {
            None => words("b broke"),
            Some(figures) if figures.failed.is_infinite() => words("broke"),
            Some(figures) => [
                figures.failed.to_string(),
                figures.connections.to_string(),
                match figures.seconds {
                    f64::INFINITY => "gave up".to_owned(),
                    seconds => format!("{seconds:.1}"),
                },
            ],
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Broke(why) | Self::PeerBroke(why) => write!(f, "{why}"),
            Self::Measured(it) => write!(
                f,
                "{} failed, {} lost, {:.1} s{}",
                it.failed,
                it.connections,
                it.seconds,
                ["", ", rxe added again"][usize::from(it.added_rxe_again)]
            ),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    NoWorse,
    NeitherResumes,
    /// Guest b broke in every run with one of the drivers.
    NotCompared,
    /// In these figures.
    Worse(Vec<&'static str>),
}

fn judge(rust: &Figures, c: &Figures, other: &'static str) -> Verdict {
    match (rust.seconds.is_finite(), c.seconds.is_finite()) {
        (false, false) => return Verdict::NeitherResumes,
        (false, true) => return Verdict::Worse(vec!["time"]),
        (true, false) => return Verdict::NoWorse,
        (true, true) => {}
    }
    let probes = match c.failed {
        0.0 => 0.0,
        failed => PROBES.max(SHARE * failed),
    };
    let seconds = SECONDS.max(SHARE * c.seconds);
    let excesses = [
        ("failed", rust.failed > c.failed + probes),
        ("lost", rust.connections > c.connections),
        ("time", rust.seconds > c.seconds + seconds),
        (other, rust.other > c.other),
    ];
    let worse = excesses.iter().filter(|(_, is_worse)| *is_worse);
    match worse.map(|&(name, _)| name).collect::<Vec<_>>() {
        names if names.is_empty() => Verdict::NoWorse,
        names => Verdict::Worse(names),
    }
}

pub struct Row {
    pub fault: &'static Fault,
    /// The Rust driver's, then the C driver's.
    pub runs: [Runs; 2],
}

impl Row {
    pub fn verdict(&self) -> Verdict {
        let other = self.fault.kind.other_figure().unwrap_or_default();
        match self.runs.each_ref().map(Runs::median) {
            _ if self.runs[0].breakage().is_some() => Verdict::Worse(vec!["broke"]),
            [Some(rust), Some(c)] => judge(&rust, &c, other),
            _ => Verdict::NotCompared,
        }
    }

    /// Whether the Rust driver looks worse in a figure that more runs could change.
    pub fn is_in_doubt(&self) -> bool {
        self.runs[0].breakage().is_none() && matches!(self.verdict(), Verdict::Worse(_))
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for (driver, runs) in ["Rust", "C"].iter().zip(&self.runs) {
            let figures = runs.median().unwrap_or_default();
            if let Some(name) = self.fault.kind.other_figure() {
                notes.push(format!("{driver}: {} {name}", figures.other));
            }
            if figures.added_rxe_again {
                notes.push(format!("{driver}: rxe added again"));
            }
            notes.extend(runs.breakage().map(|why| format!("{driver}: {why}")));
            let void = |run: &&Outcome| matches!(run, Outcome::PeerBroke(_));
            match runs.0.iter().filter(void).count() {
                0 => {}
                count => notes.push(format!("{driver}: b broke in {count}")),
            }
        }
        notes
    }

    fn cells(&self) -> Vec<String> {
        let [rust, c] = self.runs.each_ref().map(Runs::cells);
        let mut cells = vec![self.fault.name.to_owned(), self.runs[0].0.len().to_string()];
        cells.extend((rust.iter().zip(c)).map(|(rust, c)| format!("{rust} / {c}")));
        cells.push(match self.verdict() {
            Verdict::NoWorse => "no worse".to_owned(),
            Verdict::NeitherResumes => "neither resumes".to_owned(),
            Verdict::NotCompared => "not compared".to_owned(),
            Verdict::Worse(names) => format!("WORSE: {}", names.join(", ")),
        });
        cells.push(self.notes().join("; "));
        cells
    }
}

/// As Markdown.
pub fn print(rows: &[Row]) {
    let titles = [
        "Fault",
        "Runs",
        "Failed, Rust / C",
        "Lost",
        "Seconds",
        "Verdict",
        "Notes",
    ];
    let mut lines = vec![titles.map(str::to_owned).to_vec()];
    lines.push(vec!["---".to_owned(); titles.len()]);
    lines.extend(rows.iter().map(Row::cells));
    for line in &lines {
        for (column, cell) in line.iter().enumerate().take(titles.len() - 1) {
            let width = lines.iter().map(|line| line[column].len()).max();
            print!("| {cell:0$} ", width.unwrap_or(0));
        }
        println!("| {} |", line[titles.len() - 1]);
    }
}

#[cfg(test)]
mod tests {
    use super::{judge, Figures, Verdict};

    #[test]
    fn noise_excuses_no_connection_and_no_first_failure() {
        let verdict = |rust: [f64; 3], c: [f64; 3]| {
            let [rust, c] = [rust, c].map(|[failed, connections, seconds]| Figures {
                failed,
                connections,
                seconds,
                ..Figures::default()
            });
            judge(&rust, &c, "")
        };
        let worse = |name| Verdict::Worse(vec![name]);
        assert_eq!(verdict([7.0, 1.0, 1.5], [5.0, 1.0, 1.0]), Verdict::NoWorse);
        assert_eq!(verdict([8.0, 1.0, 1.0], [5.0, 1.0, 1.0]), worse("failed"));
        assert_eq!(verdict([1.0, 0.0, 1.0], [0.0, 0.0, 1.0]), worse("failed"));
        assert_eq!(verdict([0.0, 1.0, 0.0], [0.0; 3]), worse("lost"));
        assert_eq!(verdict([0.0, 0.0, 0.7], [0.0; 3]), worse("time"));
        assert_eq!(verdict([0.0, 0.0, f64::INFINITY], [0.0; 3]), worse("time"));
    }
}
