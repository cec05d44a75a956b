// SPDX-License-Identifier: GPL-2.0

//! Makes the mutants for `tests/turns`: copies of the driver's source, with one fault each.

use std::{env, fs, path::Path};

/// For each module, its mutants: a name, some text of the module, and what takes its place.
const MUTANTS: [(&str, &[[&str; 3]]); 2] = [("turns", TURNS), ("runners", RUNNERS)];

const TURNS: &[[&str; 3]] = &[
    [
        "wake_ignores_a_turn",
        "offer(state | WOKEN)",
        "if state & TAKEN == 0 { offer(state | WOKEN) } else { state }",
    ],
    [
        "update_skips_the_same",
        "let mut old = self.0.load();",
        "let mut old = self.0.load(); if change(old) == old { return (old, old); }",
    ],
    [
        "end_forgets_a_wake",
        "!TAKEN | another",
        "!(TAKEN | WOKEN) | another",
    ],
    [
        "end_forgets_the_rest",
        "if another { WOKEN }",
        "if another { 0 }",
    ],
    [
        "listed_counts_as_due",
        "load() & (TAKEN | WOKEN)",
        "load() & (TAKEN | WOKEN | LISTED)",
    ],
    ["pause_leaves_no_work", "| WOKEN | LISTED)", "| LISTED)"],
    ["pause_does_not_list", "| WOKEN | LISTED)", "| WOKEN)"],
    ["pause_does_not_hurry", "if more { WOKEN }", "if more { 0 }"],
    [
        "resume_always_succeeds",
        "self.update(take)",
        "self.update(|state| take(state) | TAKEN); let old = 0",
    ],
    [
        "listing_adds_again",
        "add: new & !old & LISTED",
        "add: new & LISTED",
    ],
];

const RUNNERS: &[[&str; 3]] = &[
    [
        "stall_keeps_them_awake",
        "(self.stalls.wrapping_add(1), 0)",
        "(self.stalls, self.awake)",
    ],
    ["watch_is_not_renewed", "self.watched = false;", ""],
    [
        "late_runner_counts",
        "if counted {",
        "if counted || self.awake > 0 {",
    ],
];

/// A module with a mutant of `module`, the other one as it is shipped, and the model on top of both.
fn mutant(module: &str, source: &str, [name, from, to]: [&str; 3]) -> String {
    if source.matches(from).count() != 1 {
        // A panic would also stop the build of all that uses the library.
        let error = format!("{name}: {module}.rs must have `{from}` once");
        return format!("compile_error!({error:?});\n");
    }
    let mutated = source.replace(from, to);
    let model = env::current_dir()
        .expect("no directory")
        .join("tests/turns/model/mod.rs");
    // A module that is declared hides its namesake from the glob.
    format!(
        "mod {name} {{
            use proto::*;
            #[allow(unused, clippy::all)]
            mod {module} {{\n{mutated}}}
            #[allow(clippy::duplicate_mod)]
            #[path = {model:?}]
            pub mod model;
        }}\n"
    )
}

fn main() {
    let mut code = String::new();
    for (module, mutants) in MUTANTS {
        let path = format!("../../rust/proto/{module}.rs");
        println!("cargo:rerun-if-changed={path}");
        let source = fs::read_to_string(&path).expect(&path);
        code.extend(mutants.iter().map(|&it| mutant(module, &source, it)));
    }
    let out = env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("mutants.rs"), code).expect("cannot write the mutants");
}
