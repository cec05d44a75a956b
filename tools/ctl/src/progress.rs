// SPDX-License-Identifier: GPL-2.0

//! Saying what a switch or a trial is doing, on the standard error.

use crate::output::warn;
use indicatif::{ProgressBar, ProgressStyle};
use std::sync::mpsc::{channel, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

enum Line {
    Step(String),
    Note(String),
}

/// A thread does the printing, since the output may be a file on Lustre, which waits for the nets.
pub struct Progress(Option<(Sender<Line>, JoinHandle<()>)>);

impl Progress {
    /// On a terminal it shows a bar of so many `steps`, or a spinner.
    pub fn start(steps: Option<u64>) -> Self {
        let (lines, received) = channel();
        let printer = thread::spawn(move || {
            let (bar, template) = match steps {
                Some(steps) => (ProgressBar::new(steps), "[{bar:24}] {elapsed} {wide_msg}"),
                None => (ProgressBar::new_spinner(), "{spinner} {elapsed} {wide_msg}"),
            };
            if let Ok(style) = ProgressStyle::with_template(template) {
                bar.set_style(style.progress_chars("=> ").tick_chars(r"-\|/ "));
            }
            bar.enable_steady_tick(Duration::from_millis(200));
            for line in received {
                match line {
                    Line::Step(text) if !bar.is_hidden() => {
                        bar.inc(1);
                        bar.set_message(text);
                    }
                    Line::Step(text) => warn(format_args!("  {text}")),
                    Line::Note(text) => bar.suspend(|| warn(text)),
                }
            }
            bar.finish_and_clear();
        });
        Self(Some((lines, printer)))
    }

    pub fn silent() -> Self {
        Self(None)
    }

    /// On a terminal, the next step takes its place.
    pub fn step(&self, text: impl ToString) {
        self.send(Line::Step(text.to_string()));
    }

    pub fn note(&self, text: impl ToString) {
        self.send(Line::Note(text.to_string()));
    }

    fn send(&self, line: Line) {
        if let Some((lines, _)) = &self.0 {
            let _ = lines.send(line);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if let Some((lines, printer)) = self.0.take() {
            drop(lines);
            let _ = printer.join();
        }
    }
}
