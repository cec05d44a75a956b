// SPDX-License-Identifier: GPL-2.0

//! GPU buffers under Lustre's LNet, with `fakegpu.ko` as the provider on both nodes.

use super::gpu::SIZES;
use super::{Need, Scenario, Scope};
use crate::guest::run_together;
use crate::host::{Op, MIB};
use crate::node::Node;
use crate::pairing::{Driver, Pairing};
use anyhow::{ensure, Context, Result};

pub const SCENARIOS: &[Scenario] = &[Scenario::new(
    "gpu-provider",
    Scope::Only(&[Pairing::RUST_RUST, Pairing::RUST_C]),
    provider,
)
.with_virtual_dma()
.needing(Need::LaterCDriver(
    "the C driver of Lustre 2.15 has the GPU's provider map all memory, which fakegpu refuses",
))
.with_hooks()];

const DIRECTORY: &str = "/sys/kernel/debug/fakegpu";

/// One end of a transfer.
#[derive(Clone, Copy)]
pub struct End<'a> {
    pub node: &'a Node<'a>,
    pub gpu: bool,
    pub offset: u32,
}

impl End<'_> {
    fn start(self, role: &str, size: u32, seed: u32, to: &str) -> Result<()> {
        // LNet takes at most 256 pages.
        let (gpu, offset) = (u8::from(self.gpu), self.offset.min(MIB - size));
        let text = format!("{role} gpu={gpu} size={size} offset={offset} seed={seed} {to}");
        self.node.guest.run(&command(&text)).map(drop)
    }

    fn finish_command(self) -> String {
        command(&format!("finish {}", self.node.guest.seconds(20)))
    }

    /// The mappings made and undone.
    fn counts(self) -> Result<[u64; 2]> {
        let read = |file| self.node.guest.read_number(&format!("{DIRECTORY}/{file}"));
        Ok([read("maps")?, read("unmaps")?])
    }
}

fn command(text: &str) -> String {
    format!("echo {text} >{DIRECTORY}/control")
}

fn start(op: Op, source: End<'_>, sink: End<'_>, size: u32, seed: u32) -> Result<()> {
    let mut ends = [(source, "source"), (sink, "sink")];
    if op == Op::Get {
        ends.reverse();
    }
    let [(initiator, active), (target, passive)] = ends;
    target.start(passive, size, seed, "")?;
    initiator.start(active, size, seed, &format!("to={}", target.node.nid()))
}

/// Moves one buffer. Each GPU end must be mapped and unmapped once, and no other.
pub fn transfer(op: Op, source: End<'_>, sink: End<'_>, size: u32, seed: u32) -> Result<()> {
    let before = [source.counts()?, sink.counts()?];
    start(op, source, sink, size, seed)?;
    run_together([source, sink].map(|end| (end.node.guest, end.finish_command())))?;

    for (end, before) in [source, sink].into_iter().zip(before) {
        let (name, after) = (end.node.guest.name, end.counts()?);
        ensure!(
            after == before.map(|count| count + u64::from(end.gpu)),
            "{name}: mappings made and undone went from {before:?} to {after:?}"
        );
    }
    Ok(())
}

/// Connects a to b, and has the provider loaded on both during `body`, which must cause no error.
pub fn with_provider(a: &Node<'_>, b: &Node<'_>, body: impl FnOnce() -> Result<()>) -> Result<()> {
    for node in [a, b] {
        let module = "lustre-hooks/tests/kmod/fakegpu/fakegpu.ko";
        node.guest
            .insmod(&node.guest.spec.modules.join(module), "")?;
    }
    for node in [a, b] {
        node.up(if node.driver == Driver::Rust {
            "test_dma_device=1"
        } else {
            ""
        })?;
    }
    a.ping(b)?;
    a.without_errors(b, body)?;
    run_together([a, b].map(|node| (node.guest, "rmmod fakegpu".to_owned())))
}

fn provider(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let end = |node, gpu, offset| End { node, gpu, offset };
    let (gpu, ordinary) = (end(a, true, 4093), end(b, false, 0));

    let mut seed = 0;
    with_provider(a, b, || {
        for size in SIZES {
            for (op, source, sink) in [
                (Op::Put, gpu, ordinary),
                (Op::Get, gpu, ordinary),
                (Op::Put, ordinary, gpu),
                (Op::Put, end(b, true, 77), gpu),
                (Op::Get, ordinary, gpu),
            ] {
                seed += 1;
                let from = source.node.guest.name;
                transfer(op, source, sink, size, seed)
                    .with_context(|| format!("{op:?} of {size} bytes from {from}'s buffer"))?;
            }
        }
        Ok(())
    })
}
