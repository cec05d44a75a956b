// SPDX-License-Identifier: GPL-2.0

//! A small, strict stand-in for LNet. See `Documentation/minilnet.md`.
//!
//! Commands come in through [`control`] and the driver's calls through [`host`]. No lock is held
//! across the driver's `send` or `recv`.

#![deny(unsafe_code)]

use kernel::{
    debugfs::Scope,
    prelude::*, //
};

mod args;
mod buffer;
mod control;
mod failure;
mod finalize;
mod header;
mod layout;
mod msg;
mod nets;
mod ni;
mod nid;
mod pattern;
mod receive;
mod simulate;
mod stats;
mod transfer;
mod tunables;

#[expect(unsafe_code)]
mod bindings;
#[expect(unsafe_code)]
mod cpt;
#[expect(unsafe_code)]
mod driver;
#[expect(unsafe_code)]
mod gpu;
#[expect(unsafe_code)]
mod host;
#[expect(unsafe_code)]
mod netns;
#[expect(unsafe_code)]
mod page;
#[expect(unsafe_code)]
mod scatter;
#[expect(unsafe_code)]
mod sync;

module! {
    type: MiniLnet,
    name: "minilnet",
    description: "A small, strict stand-in for LNet",
    license: "GPL",
    params: {
        cpts: u32 {
            default: 1,
            description: "Number of CPU partitions (1 to 64)",
        },
    },
}

/// The driver links against this module and takes its NIs with it, so none is left at unload.
struct MiniLnet {
    _files: Pin<KBox<Scope<()>>>,
    _partitions: cpt::Partitions,
}

impl kernel::Module for MiniLnet {
    #[expect(unsafe_code)]
    fn init(_module: &'static ThisModule) -> Result<Self> {
        // SAFETY: This runs once, and before any use of the locks: the debugfs files do not exist
        // yet, and no other module can link against this one until it is initialised.
        unsafe {
            cpt::MASKS.init();
            driver::NET_LOCK.init();
            gpu::PROVIDER.init();
            msg::ISSUED.init();
            nets::DRIVER.init();
            nets::NIS.init();
        }

        let partitions = cpt::Partitions::new()?;
        Ok(Self {
            _files: KBox::pin_init(control::files(), GFP_KERNEL)?,
            _partitions: partitions,
        })
    }
}
