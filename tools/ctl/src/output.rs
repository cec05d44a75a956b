// SPDX-License-Identifier: GPL-2.0

//! Printing results and errors, for people or as JSON.

use crate::cli::Exit;
use anyhow::{Error, Result};
use serde::Serialize;
use serde_json::json;
use std::fmt::{self, Display, Formatter};
use std::io::{self, BufWriter, ErrorKind, Write};
use tabwriter::TabWriter;

/// What a command has to say.
pub trait Outcome: Serialize + Display {
    /// The command has changed the node, so its exit code must not depend on whether it can print.
    const HAS_EFFECT: bool = false;

    fn exit(&self) -> Exit {
        Exit::Success
    }
}

/// An error with an exit code of its own.
#[derive(Debug)]
pub struct Failure(pub Exit, pub String);

impl Display for Failure {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}

/// Something that is wrong, and the command that cures it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub problem: String,
    pub cure: String,
    /// The cure lasts only until a reboot.
    #[serde(skip)]
    pub is_transient: bool,
}

impl Finding {
    pub fn new(problem: impl Into<String>, cure: impl Into<String>) -> Self {
        Self {
            problem: problem.into(),
            cure: cure.into(),
            is_transient: false,
        }
    }

    pub fn transient(problem: impl Into<String>, cure: impl Into<String>) -> Self {
        Self {
            is_transient: true,
            ..Self::new(problem, cure)
        }
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "problem: {}\n   cure: {}", self.problem, self.cure)
    }
}

/// Writes to the standard output. A reader that has gone is no error.
pub fn print(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub fn show<T: Outcome>(outcome: &T, json: bool) -> Result<Exit> {
    let printed = print(|out| match json {
        true => serde_json::to_writer(&mut *out, outcome)
            .map_err(Into::into)
            .and_then(|()| writeln!(out)),
        false => write!(out, "{outcome}"),
    });
    if !T::HAS_EFFECT {
        printed?;
    }
    Ok(outcome.exit())
}

pub fn show_error(error: &Error, json: bool) -> Exit {
    let exit = error
        .downcast_ref()
        .map_or(Exit::Failed, |Failure(exit, _)| *exit);
    warn(format_args!("error: {error:#}"));
    if json {
        let error = json!({"error": format!("{error:#}"), "exit": exit as u8});
        let _ = print(|out| writeln!(out, "{error}"));
    }
    exit
}

/// Unlike `eprintln`, it survives a lost terminal.
pub fn warn(line: impl Display) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Lines up rows whose cells are separated by tabs.
pub fn table(rows: impl IntoIterator<Item = String>) -> String {
    let mut table = TabWriter::new(Vec::new());
    let written = rows
        .into_iter()
        .try_for_each(|row| writeln!(table, "{row}"));
    let bytes = written.ok().and_then(|()| table.into_inner().ok());
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}

/// The items with commas between them.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}
