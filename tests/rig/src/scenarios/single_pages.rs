// SPDX-License-Identifier: GPL-2.0

//! A node that has much memory free, but no two pages of it adjacent.

use super::{Scenario, ONCE};
use crate::host::{Minilnet, Nid};
use crate::memory::Memory;
use crate::node::Node;
use anyhow::{ensure, Result};

pub const SCENARIOS: &[Scenario] =
    &[Scenario::new("memory-fragmented", ONCE, fragmented).only_where(|_| false)];

const FRAGMENT: &str = "/sys/module/minilnet/parameters/fragment";
const NETS: u32 = 4;

/// a connects to b and, so that it accepts too, to itself. Then it moves long messages and bulk data.
fn fragmented(a: &Node<'_>, b: &Node<'_>) -> Result<()> {
    let mut nids = String::new();
    for node in [a, b] {
        // rxe takes adjacent pages for each packet of 4 KiB.
        node.load_driver("ib_mtu=1024")?;
        for net in 0..NETS {
            node.net_add(net)?;
            nids += &format!(" {}", Nid { net, ..node.nid() });
        }
    }
    let transfer = Minilnet::command(&format!(
        "$op to=$to size=$size count=8 concurrency=4 timeout={}",
        a.guest.seconds(20)
    ));
    let commands = format!(
        "for to in{nids}; do for size in 64 6000 65536; do for op in put get; do
        {transfer}; done; done; done"
    );

    // A new process or kworker needs adjacent pages. So a first round starts the workers, and the
    // second has only the shell's own commands.
    a.guest.run(&commands)?;
    for net in 0..NETS {
        Minilnet::control(a.guest, &format!("disconnect net={net}"))?;
    }
    for guest in [a.guest, b.guest] {
        guest.wait_until("its connections were gone", || {
            Ok(guest.rc_queue_pairs()? == 0)
        })?;
    }
    // This frees what the caches have kept of that round.
    Memory::measure(a.guest)?;
    let zones = a.without_errors(b, || {
        a.guest.run(&format!(
            "trap 'echo 0 >{FRAGMENT}' EXIT; echo 1 >{FRAGMENT}
            while read zone; do echo $zone; done </proc/buddyinfo
            {commands}"
        ))
    })?;

    let (mut singles, mut blocks) = (0, 0);
    for zone in zones.lines() {
        // "Node 0, zone DMA32", and the free blocks of each order.
        for (order, count) in zone.split(' ').skip(4).enumerate() {
            *if order == 0 {
                &mut singles
            } else {
                &mut blocks
            } += count.parse::<u32>()?;
        }
    }
    ensure!(
        singles >= 25_000 && blocks < NETS,
        "memory was not as intended:\n{zones}"
    );
    let open = a.host.connections(a.guest)?.len();
    ensure!(open == 3 * NETS as usize, "a has {open} connections");
    Ok(())
}
