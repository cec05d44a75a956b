// SPDX-License-Identifier: GPL-2.0

//! Joins the user's terminal to a shell in either guest.

use crate::guest::Guest;
use crate::node::Node;
use anyhow::{ensure, Result};
use rustix::event::{poll, PollFd, PollFlags};
use rustix::termios::{isatty, tcgetattr, tcgetwinsize, tcsetattr, OptionalActions, Termios};
use std::io::{stdin, stdout, Read, Write};

/// Ctrl-]
const SWITCH: u8 = 0x1d;
/// What a guest prints when its shell exits.
const GOODBYE: u8 = 0x1c;

/// Keeps the terminal raw, so that every key reaches the guest.
struct RawTerminal(Termios);

impl RawTerminal {
    fn enter() -> Result<Self> {
        let saved = tcgetattr(stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw)?;
        Ok(Self(saved))
    }
}

impl Drop for RawTerminal {
    fn drop(&mut self) {
        // A terminal that has gone needs no restoring.
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}

pub fn run(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    ensure!(isatty(stdin()), "the shell needs a terminal");
    let size = tcgetwinsize(stdin())?;
    for node in [a, b] {
        node.up("")?;
        let (guest, rows, columns) = (node.guest, size.ws_row, size.ws_col);
        guest.run(&format!(
            "cd /run; export HOME=/run TERM=vt100 PS1='{}# '
            (stty rows {rows} cols {columns} </dev/hvc0 || :
            setsid sh -c 'exec sh -i <>/dev/hvc0 >&0 2>&0' || :
            printf '\\{GOODBYE:o}' >/dev/hvc0) 3<>/dev/hvc0 >/dev/null 2>&1 &",
            guest.name
        ))?;
        println!(
            "Guest {} is {}, with the {:?} driver",
            guest.name,
            node.nid(),
            node.driver
        );
    }
    println!("Try: {}", a.ping_command(b.nid()));
    println!("The host's files are in /run/host. Ctrl-] switches guests, and 'exit' ends both.");

    let _raw = RawTerminal::enter()?;
    forward([a.guest, b.guest])
}

/// Copies between the terminal and the current guest until a shell exits.
fn forward(mut guests: [&Guest; 2]) -> Result<()> {
    let mut terminals = [guests[0].terminal()?, guests[1].terminal()?];
    let (keyboard, mut screen) = (stdin(), stdout());
    let mut buffer = [0; 4096];
    loop {
        let mut terminal = &terminals[0];
        let mut ready = [
            PollFd::new(&keyboard, PollFlags::IN),
            PollFd::new(terminal, PollFlags::IN),
        ];
        poll(&mut ready, None)?;
        let [typed, printed] = ready.map(|source| !source.revents().is_empty());

        if printed {
            let count = terminal.read(&mut buffer)?;
            if count == 0 || buffer[..count].ends_with(&[GOODBYE]) {
                return Ok(screen.write_all(b"\r\n")?);
            }
            screen.write_all(&buffer[..count])?;
        }
        if typed {
            let count = rustix::io::read(&keyboard, &mut buffer)?;
            if count == 0 {
                return Ok(());
            }
            for &key in &buffer[..count] {
                if key == SWITCH {
                    guests.swap(0, 1);
                    terminals.swap(0, 1);
                    write!(screen, "\r\n[guest {}]\r\n", guests[0].name)?;
                } else {
                    terminals[0].write_all(&[key])?;
                }
            }
        }
        screen.flush()?;
    }
}
