// SPDX-License-Identifier: GPL-2.0

//! A small, strict stand-in for LNet. See `Documentation/dev/test-modules.md`.
//!
//! Commands come in through [`control`] and the driver's calls through [`host`]. No lock is held
//! across the driver's `send` or `recv`.

#![deny(unsafe_code)]

use compat::prelude::*;
use kernel::sync::{new_mutex, new_spinlock};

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
#[allow(
    dead_code,
    unsafe_code,
    unused_imports,
    unused_macros,
    reason = "it is the driver's"
)]
#[path = "../../../rust/support/compat/mod.rs"]
mod compat;
#[expect(unsafe_code)]
mod cpt;
#[expect(unsafe_code)]
mod driver;
#[expect(unsafe_code)]
mod files;
#[allow(unsafe_code, reason = "inside `pinned_drop`")]
mod gpu;
#[expect(unsafe_code)]
mod host;
#[expect(unsafe_code)]
mod memory;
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
}

/// The driver links against this module and takes its NIs with it, so none is left at unload.
struct MiniLnet {
    _files: files::Files,
    _partitions: cpt::Partitions,
}

impl kernel::Module for MiniLnet {
    #[expect(unsafe_code)]
    fn init(_module: &'static ThisModule) -> Result<Self> {
        // SAFETY: This runs once, and before any use of the locks: the debugfs files do not exist
        // yet, and no other module can link against this one until it is initialised.
        unsafe {
            cpt::MASKS.init(new_mutex!(KVec::new()));
            driver::NET_LOCK.init(new_spinlock!(()));
            gpu::PROVIDER.init(new_mutex!(None));
            msg::ISSUED.init(sync::IrqSpinLock::new(None));
            nets::DRIVER.init(new_mutex!(None));
            nets::NIS.init(new_mutex!(KVec::new()));
        }

        let partitions = cpt::Partitions::new()?;
        Ok(Self {
            _files: files::Files::new(),
            _partitions: partitions,
        })
    }
}
