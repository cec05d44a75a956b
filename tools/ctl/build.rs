// SPDX-License-Identifier: GPL-2.0

//! Writes the manual page and the completions to the directory that `SHARE_DIR` names, if any.

#[path = "src/cli.rs"]
#[allow(dead_code)]
mod cli;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use std::io::{Result, Write};
use std::path::PathBuf;

const NAME: &str = "ko2iblndctl";

/// One page, with a subsection for each command.
fn manual_page(mut command: clap::Command) -> Result<Vec<u8>> {
    command.build();
    let (mut page, man) = (Vec::new(), Man::new(command.clone()).section("8"));
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;

    writeln!(page, ".SH COMMANDS")?;
    for own in command.get_subcommands().filter(|it| !it.is_hide_set()) {
        let (mut text, man) = (Vec::new(), Man::new(own.clone()));
        man.render_description_section(&mut text)?;
        man.render_options_section(&mut text)?;
        // clap_mangen's synopsis shows each option without its value.
        let usage = own.clone().render_usage().to_string();
        let usage = usage.trim_start_matches("Usage: ");
        writeln!(page, ".SS {}\n.B {usage}", own.get_name())?;
        for line in String::from_utf8_lossy(&text).lines() {
            writeln!(
                page,
                "{}",
                if line.starts_with(".SH") { ".PP" } else { line }
            )?;
        }
    }
    writeln!(page, ".SH EXIT STATUS")?;
    for (code, meaning) in cli::EXIT_CODES {
        writeln!(page, ".TP\n{}\n{meaning}", code as u8)?;
    }
    writeln!(page, ".SH SEE ALSO\nlnetctl(8), lctl(8), modprobe.d(5)")?;
    Ok(page)
}

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=src/cli.rs");
    println!("cargo::rerun-if-env-changed=SHARE_DIR");
    let Some(directory) = std::env::var_os("SHARE_DIR").map(PathBuf::from) else {
        return Ok(());
    };
    let mut command = cli::Arguments::command().disable_help_subcommand(true);
    std::fs::create_dir_all(&directory)?;
    for shell in [Shell::Bash, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut command, NAME, &directory)?;
    }
    std::fs::write(directory.join(format!("{NAME}.8")), manual_page(command)?)
}
