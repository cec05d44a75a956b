// SPDX-License-Identifier: GPL-2.0

//! Keeps the manual's tables in step with the driver's source, and its links in working order.

mod imports;
mod links;
mod tables;

use regex_lite::Regex;
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

fn top() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

fn read(path: impl AsRef<Path>) -> String {
    let path = top().join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Every file below `directory` that has this `extension`.
fn files(directory: &Path, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(files(&path, extension));
        } else if path.extension().is_some_and(|other| other == extension) {
            found.push(path);
        }
    }
    found
}

/// The groups of each match.
fn captures<const N: usize>(pattern: &str, text: &str) -> Vec<[String; N]> {
    let pattern = Regex::new(pattern).unwrap();
    let found = pattern.captures_iter(text);
    found.map(|c| c.extract().1.map(str::to_owned)).collect()
}

/// The one group of each match.
fn matches(pattern: &str, text: &str) -> Vec<String> {
    captures::<1>(pattern, text).into_flattened()
}

#[track_caller]
fn assert_same(source: impl IntoIterator<Item = String>, manual: impl IntoIterator<Item = String>) {
    let (source, manual) = (BTreeSet::from_iter(source), BTreeSet::from_iter(manual));
    assert!(!source.is_empty(), "nothing was found in the source");
    assert!(
        source == manual,
        "only in the source: {:#?}\nonly in the manual: {:#?}",
        Vec::from_iter(source.difference(&manual)),
        Vec::from_iter(manual.difference(&source)),
    );
}

#[test]
fn parameters_have_their_names_types_defaults_and_modes() {
    let source = read("rust/helpers/params.c");
    let defaults = captures(r#"(?m)^\t\.(\w+) = "?(.*?)"?,$"#, &source);
    let declared = captures(r"(?m)^PARAM\((\w+),\s+(\w+),\s+(\d+),", &source);
    let declared = declared.iter().map(|[name, kind, mode]| {
        let default = defaults.iter().find(|[other, _]| other == name);
        let default = default.map_or("0", |[_, value]| value);
        format!("`{name}` {kind} {default} {mode}")
    });
    let rows = tables::rows("parameters.md", "Parameter");
    assert_same(declared, rows.iter().map(|row| row[..4].join(" ")));
}

#[test]
fn lnetctl_keys_are_those_of_the_glue() {
    let keys = matches(r#"KEY\("(\w+)""#, &read("rust/helpers/lustre_netlink.c"));
    assert_same(
        keys,
        tables::quoted("parameters.md", "Key in `lnd tunables`"),
    );
}

#[test]
fn tracepoints_are_those_of_the_header() {
    let events = matches(
        r"(?m)^(?:TRACE_EVENT\(|DEFINE_EVENT\(\w+, )(\w+),",
        &read("include/ko2iblnd_events.h"),
    );
    assert_same(events, tables::quoted("troubleshooting.md", "Tracepoint"));
}

fn codes() -> Vec<String> {
    matches(r#"(?m)^    \w+ = "(\w+)",$"#, &read("rust/proto/code.rs"))
}

#[test]
fn codes_are_those_of_the_source() {
    assert_same(codes(), tables::quoted("troubleshooting.md", "Code"));
}

#[test]
fn every_code_has_an_example_line_unless_it_is_routine() {
    let page = read("Documentation/troubleshooting.md");
    let shown = matches(r"(?m)^ko2iblnd: .* \[(\w+)\]$", &page);
    let routine = ["requested", "disconnected", "black_hole"].map(str::to_owned);
    assert_same(codes(), shown.into_iter().chain(routine));
}

#[test]
fn alerts_are_those_of_the_rules() {
    let alerts = matches(r"alert: (\w+)", &read("tools/prometheus/alerts.yml"));
    assert_same(alerts, tables::quoted("monitoring.md", "Alert"));
}

/// Only Rust's lines reach Lustre's debug log. The stand-in for `warn_on!` has no words of its own.
#[test]
fn the_c_helpers_log_nothing() {
    let stand_in = "void helper_warn_on(bool condition)\n{\n\tWARN_ON(condition);\n}";
    let call =
        r"\b(printk|pr_\w+|dev_(?:err|warn|info)\w*|WARN\w*|C(?:ERROR|WARN|NETERR)|LCONSOLE\w*)\(";
    for file in files(&top().join("rust/helpers"), "c") {
        let calls = matches(call, &read(&file).replace(stand_in, ""));
        assert!(calls.is_empty(), "{} calls {calls:?}", file.display());
    }
}
