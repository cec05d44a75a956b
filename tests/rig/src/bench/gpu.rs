// SPDX-License-Identifier: GPL-2.0

//! Transfers of 1 MiB between GPU buffers, one at a time, with `fakegpu.ko` as the provider.

use super::yardstick::Yardstick;
use super::{Contender, Figure, Targets, Trial, Turn};
use crate::host::{Op, MIB};
use crate::node::Node;
use crate::scenarios::gpu_lnet::{transfer, with_provider, End};
use anyhow::Result;

const ROUNDS: u32 = 12;

pub fn trial() -> Trial {
    Trial {
        hooks: true,
        ..Trial::new("gpu", Contender::WITH_EITHER_PEER, run)
    }
}

fn run(a: &Node<'_>, b: &Node<'_>, turn: &Turn<'_>) -> Result<Vec<Figure>> {
    let [near, far] = [a, b].map(|node| End {
        node,
        gpu: true,
        offset: 0,
    });
    let mut figures = Vec::new();
    with_provider(a, b, || {
        Yardstick::with(&[a, b], turn, |yardstick| {
            for (name, op, source, sink) in
                [("PUT", Op::Put, near, far), ("GET", Op::Get, far, near)]
            {
                let cost = yardstick.each(name, ROUNDS, 1, |rounds| {
                    (0..rounds).try_for_each(|seed| transfer(op, source, sink, MIB, seed))
                })?;
                figures.extend(cost.figures_for(name, Targets::LEVEL));
            }
            Ok(())
        })
    })?;
    Ok(figures)
}
