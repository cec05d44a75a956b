// SPDX-License-Identifier: GPL-2.0

//! A short tour: ping, verified data both ways, and the driver's log.

use crate::host::{Op, Transfer, MIB};
use crate::node::Node;
use anyhow::Result;

pub fn run(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    for node in [a, b] {
        node.up("")?;
        println!(
            "Guest {} is {}, with the {:?} driver",
            node.guest.name,
            node.nid(),
            node.driver
        );
    }
    a.ping(b)?;
    println!("a pinged b");

    for (from, to) in [(a, b), (b, a)] {
        for (op, verb) in [(Op::Put, "wrote to"), (Op::Get, "read from")] {
            for transfer in [1024, MIB].map(|size| Transfer::new(op, size).repeat(4, 2)) {
                from.transfer(to, std::slice::from_ref(&transfer))?;
                println!(
                    "{} {verb} {}: {} bytes in {} messages, all verified",
                    from.guest.name,
                    to.guest.name,
                    transfer.bytes(),
                    transfer.count()
                );
            }
        }
    }

    a.down_with(b)?;
    println!(
        "Both guests deleted the net and unloaded the driver\n\nThe Rust driver's dmesg lines:"
    );
    for node in [a, b] {
        for line in node.rust_log()? {
            println!("  {}: {line}", node.guest.name);
        }
    }
    Ok(())
}
