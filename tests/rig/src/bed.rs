// SPDX-License-Identifier: GPL-2.0

//! The guests of a scenario, and the wires between them.

use crate::guest::{Card, Guest, Spec, Topology};
use anyhow::Result;
use std::fs::{self, OpenOptions};
use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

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

pub struct Bed {
    /// Guests a and b.
    pub ends: [Guest; 2],
    pub router: Option<Guest>,
}

impl Bed {
    pub fn guests(&self) -> impl Iterator<Item = &Guest> {
        self.ends.iter().chain(&self.router)
    }
}

/// Boots the guests as far as working RDMA devices, with their consoles in the directory `logs`.
pub fn boot(specs: &[Spec], logs: &Path) -> Result<Bed> {
    fs::create_dir_all(logs)?;
    let wires: &[_] = match specs[0].topology {
        Topology::OneRail | Topology::Partitions => &[[0, 1]],
        Topology::TwoRails => &[[0, 1], [0, 1]],
        Topology::Routed => &[[0, 2], [1, 2]],
    };
    let mut cards: [Vec<Card>; 3] = Default::default();
    for (subnet, &guests) in (0..).zip(wires) {
        for (index, card) in guests.into_iter().zip(wire(subnet, guests)?) {
            cards[usize::from(index)].push(card);
        }
    }

    let [a, b, c] = cards;
    let bed = Bed {
        ends: [
            Guest::start(&specs[0], 0, a, logs)?,
            Guest::start(&specs[1], 1, b, logs)?,
        ],
        router: (specs.get(2))
            .map(|spec| Guest::start(spec, 2, c, logs))
            .transpose()?,
    };
    for guest in bed.guests() {
        guest.finish_boot()?;
    }
    Ok(bed)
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

/// A place in `logs` that no later run replaces. Its name is the time in seconds since 1970.
pub fn dated(logs: &Path) -> PathBuf {
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    logs.join(now.as_secs().to_string())
}
