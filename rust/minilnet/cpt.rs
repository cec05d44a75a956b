// SPDX-License-Identifier: GPL-2.0

//! CPU partitions.

use kernel::{
    bindings,
    cpu::{
        nr_cpu_ids,
        CpuId, //
    },
    cpumask::CpumaskVar,
    prelude::*,
    sync::global_lock, //
};

use crate::{
    bindings::minilnet_cpu_online,
    module_parameters, //
};

/// The CPUs of one partition.
pub(crate) struct Mask(CpumaskVar);

// SAFETY: A `CpumaskVar` is plain memory, which any thread may use and free.
unsafe impl Send for Mask {}

global_lock! {
    // SAFETY: Initialised at module load, before its first use.
    pub(crate) unsafe(uninit) static MASKS: Mutex<KVec<Mask>> = KVec::new();
}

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
            let mut mask = CpumaskVar::new_zero(GFP_KERNEL)?;
            (cpt..nr_cpu_ids())
                .step_by(count() as usize)
                // SAFETY: The helper accepts any number.
                .filter(|&cpu| unsafe { minilnet_cpu_online(cpu) })
                .filter_map(CpuId::from_u32)
                .for_each(|cpu| mask.set(cpu));
            masks.push(Mask(mask), GFP_KERNEL)?;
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
    *module_parameters::cpts.value()
}

/// The CPUs of a partition. The pointer is valid until the module is unloaded.
pub(crate) fn cpus(cpt: u32) -> Option<*const bindings::cpumask> {
    Some(MASKS.lock().get(cpt as usize)?.0.as_raw().cast_const())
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
