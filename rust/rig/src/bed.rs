// SPDX-License-Identifier: GPL-2.0

//! Two guests on one wire.

use crate::guest::{Guest, Spec};
use anyhow::Result;
use std::fs::{self, OpenOptions};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

/// Boots both guests as far as a working RDMA device, with their consoles in the directory `logs`.
pub fn boot(specs: &[Spec; 2], logs: &Path) -> Result<[Guest; 2]> {
    fs::create_dir_all(logs)?;
    let (left, right) = UnixStream::pair()?;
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
        let (wire, _far_end) = UnixStream::pair()?;
        let guest = Guest::start(&spec, 0, wire, logs)?;
        guest.wait_for_boot(Duration::from_secs(guest.seconds(4).into()))
    };
    let opens = OpenOptions::new()
        .read(true)
        .write(true)
        .open("/dev/kvm")
        .is_ok();
    spec.arch.is_native() && opens && boots().is_ok()
}
