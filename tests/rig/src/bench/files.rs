// SPDX-License-Identifier: GPL-2.0

//! Direct I/O to a mounted file system.

use super::yardstick::Yardstick;
use super::{Contender, Figure, Trial};
use crate::filesystem::{FileSystem, MOUNT};
use crate::node::Node;
use anyhow::Result;

const MIBS: u32 = 16;

pub fn trial() -> Trial {
    Trial::new("files", Contender::BOTH, |a, b, _| run(a, b))
}

fn run(a: &Node<'_>, b: &Node<'_>) -> Result<Vec<Figure>> {
    a.up("")?;
    b.up("")?;
    let system = FileSystem::mount(a, b)?;
    let mut figures = Vec::new();
    Yardstick::with(a, b, |yardstick| {
        for (done, operands) in [
            (
                "written",
                format!("if=/dev/zero of={MOUNT}/file oflag=direct conv=notrunc"),
            ),
            ("read", format!("if={MOUNT}/file of=/dev/null iflag=direct")),
        ] {
            let copy = |count| {
                a.guest
                    .run(&format!("/bin/dd {operands} bs=1M count={count}"))
                    .map(drop)
            };
            let cost = yardstick.each(MIBS, 1, copy)?;
            figures.push(Figure::new(
                format!("instructions a MiB {done}"),
                cost.instructions,
            ));
            figures.push(Figure::new(
                format!("MiB {done} a second"),
                cost.seconds.recip(),
            ));
        }
        Ok(())
    })?;
    system.unmount().map(|()| figures)
}
