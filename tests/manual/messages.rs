// SPDX-License-Identifier: GPL-2.0

//! Finds the driver's messages, and the phrases that are spliced into them.
//!
//! Any string with a word and a space counts, so a new way to log one needs no change here.

use super::{read, top};
use proc_macro2::{Delimiter, TokenStream, TokenTree};
use regex_lite::Regex;
use std::fs;
use std::path::{Path, PathBuf};
use syn::Lit;

/// What is no part of a normal build of the module, under `rust`.
const ELSEWHERE: [&str; 1] = ["runtime"];
/// Macros whose strings are never logged. `writeln!` is for debugfs.
const SILENT: [&str; 2] = ["module", "writeln"];

pub fn files(directory: &Path, extension: &str) -> Vec<PathBuf> {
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

/// Collects each string, with the name of the constant that it is the value of.
fn strings(tokens: TokenStream, found: &mut Vec<(Option<String>, String)>) {
    let mut before: Vec<String> = Vec::new();
    for token in tokens {
        let last: Vec<_> = before.iter().map(String::as_str).collect();
        match (&token, &last[..]) {
            (TokenTree::Group(group), [.., "#"] | [.., "#", "!"])
                if group.delimiter() == Delimiter::Bracket => {}
            (TokenTree::Group(_), [.., name, "!"]) if SILENT.contains(name) => {}
            (TokenTree::Group(group), _) => strings(group.stream(), found),
            (TokenTree::Literal(literal), _) => {
                let constant = match last[..] {
                    [.., "const", name, ":", "&", "str", "="] => Some(name.to_owned()),
                    _ => None,
                };
                if let Lit::Str(text) = Lit::new(literal.clone()) {
                    found.push((constant, text.value()));
                }
            }
            _ => {}
        }
        before.push(token.to_string());
    }
}

/// Those of one file, with constants filled in and `<>` for every other argument.
fn in_source(source: &str) -> Vec<String> {
    let mut found = Vec::new();
    strings(source.parse().unwrap(), &mut found);
    let mut texts: Vec<_> = found.iter().map(|(_, text)| text.clone()).collect();
    for (name, value) in &found {
        let Some(name) = name else { continue };
        let argument = format!("{{{name}}}");
        if texts.iter().any(|text| text.contains(&argument)) {
            texts.retain(|text| text != value);
            for text in &mut texts {
                *text = text.replace(&argument, value);
            }
        }
    }

    let argument = Regex::new(r"\{[^}]*\}").unwrap();
    let texts = texts.iter().filter(|text| !text.contains('\n'));
    texts
        .map(|text| argument.replace_all(text.trim(), "<>").into_owned())
        .filter(|text| text.contains(' ') && text.contains(char::is_alphabetic))
        .collect()
}

pub fn all() -> Vec<String> {
    let root = top().join("rust");
    let mut files = files(&root, "rs");
    files.retain(|file| {
        !ELSEWHERE
            .iter()
            .any(|path| file.starts_with(root.join(path)))
    });
    files
        .iter()
        .flat_map(|file| in_source(&read(file)))
        .collect()
}

#[test]
fn prose_is_told_from_other_strings() {
    let source = r#"
        /// Not this comment.
        #[expect(dead_code, reason = "nor this reason")]
        fn f() {
            const HINT: &str = "check it";
            log!(pr_err, "{nid}: broke after {} s; \
                          {HINT}", 1);
            failed("do a step", "word", "{a}: {b}");
            writeln!(f, "  key: {value}");
        }
    "#;
    assert_eq!(
        in_source(source),
        ["<>: broke after <> s; check it", "do a step"]
    );
}
