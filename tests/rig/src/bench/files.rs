// SPDX-License-Identifier: GPL-2.0

//! Direct I/O and small files on a mounted file system.

use super::yardstick::Yardstick;
use super::{Contender, Figure, Targets, Trial, Turn};
use crate::filesystem::{FileSystem, MOUNT};
use crate::node::Node;
use anyhow::Result;

/// What is counted, how often it is done, and a command that does it `$count` times.
type Case = (&'static str, u32, &'static str);

const LARGE: &[Case] = &[
    (
        "a MiB written",
        16,
        "/bin/dd if=/dev/zero of=file oflag=direct conv=notrunc bs=1M count=$count",
    ),
    (
        "a MiB read",
        16,
        "/bin/dd if=file of=/dev/null iflag=direct bs=1M count=$count",
    ),
];

const SMALL: &[Case] = &[
    (
        "4 KiB written",
        500,
        "/bin/dd if=/dev/zero of=file oflag=direct conv=notrunc bs=4k count=$count",
    ),
    (
        "4 KiB read",
        500,
        "/bin/dd if=file of=/dev/null iflag=direct bs=4k count=$count",
    ),
    (
        "a file of 4 KiB made and removed",
        100,
        "head -c $((count * 4096)) /dev/zero | split -a 3 -b 4096 - small; sync; rm small*",
    ),
];

pub fn trials() -> [Trial; 2] {
    [("files-large", LARGE), ("files-small", SMALL)].map(|(name, cases)| {
        Trial::new(name, Contender::WITH_EITHER_PEER, move |a, b, turn| {
            run(a, b, turn, cases)
        })
    })
}

fn run(a: &Node<'_>, b: &Node<'_>, turn: &Turn<'_>, cases: &[Case]) -> Result<Vec<Figure>> {
    a.up("")?;
    b.up("")?;
    let system = FileSystem::mount(a, b)?;
    let mut figures = Vec::new();
    Yardstick::with(&[a, b], turn, |yardstick| {
        for &(what, rounds, command) in cases {
            let repeat = |count| {
                let command = format!("cd {MOUNT}; count={count}; {command}");
                a.guest.run(&command).map(drop)
            };
            let cost = yardstick.each(what, rounds, 1, repeat)?;
            figures.extend(
                cost.figures(Targets::LEVEL)
                    .into_iter()
                    .map(|figure| figure.of(what)),
            );
        }
        Ok(())
    })?;
    system.unmount().map(|()| figures)
}
