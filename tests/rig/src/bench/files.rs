// SPDX-License-Identifier: GPL-2.0

//! Direct I/O and small files on a mounted file system.

use super::yardstick::Yardstick;
use super::{Contender, Figure, Trial};
use crate::filesystem::{FileSystem, MOUNT};
use crate::node::Node;
use anyhow::Result;

/// What is counted, how often it is done, the target, and a command that does it `$count` times.
type Case = (&'static str, u32, Option<f64>, &'static str);

const LARGE: &[Case] = &[
    (
        "a MiB written",
        16,
        Some(1.0),
        "/bin/dd if=/dev/zero of=file oflag=direct conv=notrunc bs=1M count=$count",
    ),
    (
        "a MiB read",
        16,
        Some(1.0),
        "/bin/dd if=file of=/dev/null iflag=direct bs=1M count=$count",
    ),
];

const SMALL: &[Case] = &[
    (
        "4 KiB written",
        500,
        None,
        "/bin/dd if=/dev/zero of=file oflag=direct conv=notrunc bs=4k count=$count",
    ),
    (
        "4 KiB read",
        500,
        None,
        "/bin/dd if=file of=/dev/null iflag=direct bs=4k count=$count",
    ),
    (
        "a file of 4 KiB made and removed",
        100,
        None,
        "head -c $((count * 4096)) /dev/zero | split -a 3 -b 4096 - small; sync; rm small*",
    ),
];

pub fn trials() -> [Trial; 2] {
    let contenders = [Contender::C, Contender::Rust, Contender::Mixed];
    [("files-large", LARGE), ("files-small", SMALL)]
        .map(|(name, cases)| Trial::new(name, &contenders, move |a, b, _| run(a, b, cases)))
}

fn run(a: &Node<'_>, b: &Node<'_>, cases: &[Case]) -> Result<Vec<Figure>> {
    a.up("")?;
    b.up("")?;
    let system = FileSystem::mount(a, b)?;
    let mut figures = Vec::new();
    Yardstick::with(a, b, |yardstick| {
        for &(what, rounds, target, command) in cases {
            let repeat = |count| {
                let command = format!("cd {MOUNT}; count={count}; {command}");
                a.guest.run(&command).map(drop)
            };
            let cost = yardstick.each(rounds, 1, repeat)?;
            figures.extend(cost.figures(target).map(|figure| figure.of(what)));
        }
        Ok(())
    })?;
    system.unmount().map(|()| figures)
}
