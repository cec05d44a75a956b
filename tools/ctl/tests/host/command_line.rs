// SPDX-License-Identifier: GPL-2.0

//! The program's answers to command lines that never reach the node.

use crate::nodes::assert_says;
use std::process::Command;

fn run(line: &str) -> (Option<i32>, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_ko2iblndctl"))
        .args(line.split_whitespace())
        .output()
        .unwrap();
    (
        output.status.code(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn a_mistake_is_named_with_the_code_for_usage() {
    for (line, phrase) in [
        ("", "Usage:"),
        ("stauts", "'status'"),
        ("switch", "<DRIVER>"),
        (
            "switch --force --peer 10.0.0.2@o2ib c",
            "cannot be used with",
        ),
        ("choose go", "possible values: rust, c"),
        ("metrics --every 5", "<FILE>"),
        ("trial --net tcp0 b", "such as o2ib999"),
        ("trial --seconds=0 b", "--seconds"),
    ] {
        let (code, text) = run(line);
        assert_eq!(code, Some(2), "{line}: {text}");
        assert_says(&text, &[phrase]);
    }
}

#[test]
fn the_version_and_the_exit_codes_are_shown() {
    assert_says(
        &run("--version").1,
        &[include_str!("../../../../VERSION").trim()],
    );
    assert_says(&run("--help").1, &["4  The new driver failed"]);
}

#[test]
fn an_error_is_json_too() {
    let (code, text) = run("metrics --json /dev/null/metrics");
    let error: serde_json::Value = serde_json::from_str(text.lines().next().unwrap()).unwrap();
    assert_eq!((code, error["exit"].as_u64()), (Some(1), Some(1)));
    assert_says(error["error"].as_str().unwrap(), &["/dev/null"]);
}
