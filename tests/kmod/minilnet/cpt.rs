// SPDX-License-Identifier: GPL-2.0

//! CPU partitions.

use kernel::{bindings, sync::Mutex};

use crate::{
    bindings::{minilnet_cpt_count, minilnet_cpumask_fill},
    compat::prelude::*,
    sync::Global,
};

/// The CPUs of each partition.
pub(crate) static MASKS: Global<Mutex<KVec<bindings::cpumask>>> = Global::new();

/// Keeps the partitions' masks in place.
pub(crate) struct Partitions(());

impl Partitions {
    pub(crate) fn new() -> Result<Self> {
        if !(1..=u64::BITS).contains(&count()) {
            pr_err!("cpts must be 1 to {}\n", u64::BITS);
            return Err(EINVAL);
        }

        let mut masks = KVec::new();
        for cpt in 0..count() {
            let mut mask = bindings::cpumask::default();
            // SAFETY: `mask` is valid for writing, and the step is not 0.
            unsafe { minilnet_cpumask_fill(&mut mask, cpt, count()) };
            masks.push(mask, GFP_KERNEL)?;
        }
        *MASKS.lock() = masks;
        Ok(Self(()))
    }
}

impl Drop for Partitions {
    fn drop(&mut self) {
        *MASKS.lock() = KVec::new();
    }
}

pub(crate) fn count() -> u32 {
    // SAFETY: There are no preconditions.
    unsafe { minilnet_cpt_count() }
}

/// The CPUs of a partition. The pointer is valid until the module is unloaded.
pub(crate) fn cpus(cpt: u32) -> Option<*const bindings::cpumask> {
    MASKS.lock().get(cpt as usize).map(core::ptr::from_ref)
}

/// Some of the partitions, a bit for each.
#[derive(Clone, Copy)]
pub(crate) struct CptSet(pub(crate) u64);

impl CptSet {
    pub(crate) fn all() -> Self {
        Self(u64::MAX >> (u64::BITS - count()))
    }

    pub(crate) fn contains(self, cpt: u32) -> bool {
        self.0.checked_shr(cpt).is_some_and(|bits| bits & 1 != 0)
    }

    /// Spreads keys over the members.
    pub(crate) fn pick(self, key: u64) -> u32 {
        let nth = key.checked_rem(self.0.count_ones().into()).unwrap_or(0);
        (0..u64::BITS)
            .filter(|&cpt| self.contains(cpt))
            .nth(nth as usize)
            .unwrap_or(0)
    }
}
