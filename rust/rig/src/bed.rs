// SPDX-License-Identifier: GPL-2.0

//! The guests of a scenario, and the wires between them.

use crate::guest::{Card, Guest, Spec, Topology};
use anyhow::Result;
use std::fs::{self, OpenOptions};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

/// The cards at the ends of a new wire, for the guests with these indices.
fn wire(subnet: u8, guests: [u8; 2]) -> Result<[Card; 2]> {
    let (left, right) = UnixStream::pair()?;
    Ok(
        [(guests[0], left), (guests[1], right)].map(|(index, wire)| Card {
            address: Ipv4Addr::new(10, 0, subnet, index + 1),
            wire,
        }),
    )
}

/// Boots both guests as far as a working RDMA device, with their consoles in the directory `logs`.
pub fn boot(specs: &[Spec; 2], logs: &Path) -> Result<[Guest; 2]> {
    fs::create_dir_all(logs)?;
    let [mut left, mut right] = wire(0, [0, 1])?.map(|card| vec![card]);
    if specs[0].topology == Topology::TwoRails {
        let [a, b] = wire(1, [0, 1])?;
        left.push(a);
        right.push(b);
    }
    let guests = [
        Guest::start(&specs[0], 0, left, logs)?,
        Guest::start(&specs[1], 1, right, logs)?,
    ];
    for guest in &guests {
        guest.wait_for_boot(guest.limit())?;
        guest.start_rdma()?;
    }
    Ok(guests)
}

/// Whether the guest boots under KVM. A nested KVM may open and yet not run one.
pub fn kvm_works(spec: &Spec, logs: &Path) -> bool {
    let boots = || {
        let spec = Spec {
            kvm: true,
            ..spec.clone()
        };
        fs::create_dir_all(logs)?;
        let [card, _far_end] = wire(0, [0, 1])?;
        let guest = Guest::start(&spec, 0, vec![card], logs)?;
        guest.wait_for_boot(Duration::from_secs(guest.seconds(4).into()))
    };
    let opens = OpenOptions::new()
        .read(true)
        .write(true)
        .open("/dev/kvm")
        .is_ok();
    spec.arch.is_native() && opens && boots().is_ok()
}
