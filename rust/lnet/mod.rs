// SPDX-License-Identifier: GPL-2.0

//! LNet, as a network driver sees it.
//!
//! C header: `include/lnet_host.h`

mod driver;
mod msg;
mod ni;
mod queue;
mod strays;
mod token;
mod version;

pub(crate) use driver::{Entry, Interface, Lnd, Registration};
pub(crate) use msg::{Msg, Outgoing, Status};
pub(crate) use ni::{Ni, Replier, Startup, Tunables};
pub(crate) use queue::MsgQueue;
pub(crate) use token::{Published, Token};
pub(crate) use version::{Build, Loaded};

use crate::support::{
    bindings,
    line::Line,
    log,
    pages::DmaDevice,
    prelude::*,
    task::{Place, Workqueue},
    thread::Cpus,
};
use kernel::error::{from_err_ptr, to_result};

/// How many tasks of a partition may wait for a device at once. mlx5 has as many command slots.
const COMMANDS: c_int = 32;

/// An LNet header in wire form.
pub(crate) type Header = [u8; bindings::LNH_HEADER_SIZE as usize];

/// Proof that LNet is ready for a driver.
pub(crate) struct Host(());

impl Host {
    /// Sets up the host. If the loaded LNet is not the one that this module was built for, fails
    /// with the error that `refuse` returns.
    pub(crate) fn new(refuse: fn(Loaded) -> Error) -> Result<Self> {
        Build::get().check().map_err(refuse)?;
        // SAFETY: The host is the one whose headers the glue was compiled with.
        to_result(unsafe { bindings::lnh_setup() })?;
        log::set_recorder(|failure, line| {
            // SAFETY: The host is set up, and the line has that length.
            unsafe { bindings::lnh_debug_log(failure, line.as_ptr(), line.len() as u32) }
        });
        Ok(Self(()))
    }

    /// The number of CPU partitions.
    pub(crate) fn partitions(&self) -> u32 {
        // SAFETY: The host is set up.
        unsafe { bindings::lnh_cpt_count() }
    }

    fn check(&self, partition: u32) -> Result {
        (partition < self.partitions()).then_some(()).ok_or(EINVAL)
    }

    /// The CPUs of a partition, which may be none.
    pub(crate) fn cpus(&self, partition: u32) -> Result<Cpus> {
        self.check(partition)?;
        // SAFETY: The partition exists, so it has a mask of possible CPUs that never goes away.
        Ok(unsafe { Cpus::from_raw(bindings::lnh_cpt_cpus(partition)) })
    }

    /// Makes an unbound workqueue that keeps to the CPUs of a partition.
    pub(crate) fn workqueue(&self, partition: u32, place: Place) -> Result<Workqueue> {
        self.check(partition)?;
        let (suffix, flags, active) = match place {
            Place::Reclaim => ("-io", bindings::HELPER_WQ_MEM_RECLAIM, 0),
            Place::Commands => ("-cm", 0, COMMANDS),
            Place::Ordinary => ("-ctl", 0, 0),
        };
        Line::<32>::with(format_args!("ko2iblnd{suffix}/{partition}\0"), |name| {
            // SAFETY: The partition exists, and the name ends in a NUL, as the line has room for
            // any partition number. The queue is new.
            unsafe {
                let raw =
                    bindings::lnh_cpt_workqueue(partition, name.as_ptr().cast(), flags, active);
                Workqueue::from_raw(from_err_ptr(raw)?)
            }
        })
    }
}

/// LNet's own timeout for drivers, in seconds.
pub(crate) fn default_timeout() -> u32 {
    // SAFETY: This only reads a variable of the host's.
    unsafe { bindings::lnh_default_timeout() }
}

/// Whether an administrator wants the registration that is about to be made to fail.
pub(crate) fn simulates_short_map() -> bool {
    // SAFETY: This has no preconditions.
    unsafe { bindings::lnh_simulated_short_map() }
}

/// How far `device` is from a GPU, or [`u32::MAX`] if nobody knows. It does not sleep.
pub(crate) fn gpu_priority(device: &impl DmaDevice, gpu: u32) -> u32 {
    // SAFETY: By the trait's contract the pointer is null or valid.
    unsafe { bindings::lnh_gpu_priority(device.dma_device(), gpu) }
}
