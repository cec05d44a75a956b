// SPDX-License-Identifier: GPL-2.0

//! File I/O and metadata on a mounted file system.

use super::yardstick::Yardstick;
use super::{Contender, Figure, Targets, Trial, Turn};
use crate::filesystem::{FileSystem, MOUNT};
use crate::host::MIB;
use crate::node::Node;
use anyhow::Result;

const KIB: u32 = 1024;
/// A client can cache only what it holds a lock on.
const FORGET: &str = "lctl set_param 'ldlm.namespaces.*.lru_size=clear'";

struct Case {
    operation: String,
    rounds: u32,
    /// It does the operation `$count` times.
    command: String,
}

impl Case {
    fn new(operation: impl Into<String>, rounds: u32, command: impl Into<String>) -> Self {
        Self {
            operation: operation.into(),
            rounds,
            command: command.into(),
        }
    }
}

/// Writes and then reads of each size, so many times.
fn transfers(direct: bool, sizes: &[(u32, u32)]) -> Vec<Case> {
    let cases = |&(size, rounds): &(u32, u32)| {
        let amount = match size {
            _ if size % MIB == 0 => format!("{} MiB", size / MIB),
            _ if size % KIB == 0 => format!("{} KiB", size / KIB),
            _ => format!("{size} bytes"),
        };
        // Each run has a file of its own length, so that nothing is read ahead beyond it.
        let (dd, file) = (format!("/bin/dd bs={size} count=$count"), "file$count");
        let (write, read) = if direct {
            (format!("{dd} oflag=direct"), format!("{dd} iflag=direct"))
        } else {
            (format!("{dd} conv=fsync"), format!("{FORGET}; {dd}"))
        };
        let write = format!("{write} if=/dev/zero of={size}{file} conv=notrunc");
        let read = format!("{read} if={size}{file} of=/dev/null");
        [
            Case::new(format!("{amount} written"), rounds, write),
            Case::new(format!("{amount} read"), rounds, read),
        ]
    };
    sizes.iter().flat_map(cases).collect()
}

fn small() -> Vec<Case> {
    let mut cases = transfers(true, &[(4 * KIB, 500)]);
    cases.push(Case::new(
        "a file of 4 KiB made and removed",
        100,
        "head -c $((count * 4096)) /dev/zero | split -a 3 -b 4096 - small; sync; rm small*",
    ));
    cases
}

fn metadata() -> Vec<Case> {
    let names = "$(/usr/bin/seq -f name%g $count)";
    vec![
        Case::new(
            "a file made, listed and removed",
            100,
            format!("touch {names}; {FORGET}; ls -l >/dev/null; rm name*"),
        ),
        Case::new(
            "a directory made and removed",
            100,
            format!("mkdir {names}; rmdir name*"),
        ),
    ]
}

pub fn trials() -> [Trial; 6] {
    let direct = [(128 * KIB, 128), (4 * MIB, 8), (16 * MIB, 2)];
    let buffered = [(128 * KIB, 256), (MIB, 32), (16 * MIB, 2)];
    [
        ("files-large", transfers(true, &[(MIB, 16)])),
        ("files-small", small()),
        ("files-direct", transfers(true, &direct)),
        ("files-buffered", transfers(false, &buffered)),
        // Each but the first begins and ends inside a page.
        (
            "files-unaligned",
            transfers(true, &[(70_001, 128), (1_000_001, 16)]),
        ),
        ("files-metadata", metadata()),
    ]
    .map(|(name, cases)| {
        Trial::new(name, Contender::WITH_EITHER_PEER, move |a, b, turn| {
            run(a, b, turn, &cases)
        })
    })
}

fn run(a: &Node<'_>, b: &Node<'_>, turn: &Turn<'_>, cases: &[Case]) -> Result<Vec<Figure>> {
    a.up("")?;
    b.up("")?;
    let system = FileSystem::mount(a, b)?;
    let mut figures = Vec::new();
    Yardstick::with(&[a, b], turn, |yardstick| {
        for case in cases {
            let cost = yardstick.each(&case.operation, case.rounds, 1, |count| {
                let command = format!("cd {MOUNT}; count={count}; {}", case.command);
                a.guest.run(&command).map(drop)
            })?;
            figures.extend(cost.figures_for(&case.operation, Targets::LEVEL));
        }
        Ok(())
    })?;
    system.unmount().map(|()| figures)
}
