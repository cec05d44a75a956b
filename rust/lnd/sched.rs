// SPDX-License-Identifier: GPL-2.0

//! The threads and workqueues that all NIs share.

use super::config;
use crate::{
    lnet,
    support::{
        atomic::{Atomic, Relaxed},
        memory::{filled, gfp},
        prelude::*,
        task::{Spawner, Workers},
    },
};
use kernel::sync::Arc;

/// Runs the tasks that destroy what closed connections leave.
#[derive(Clone)]
pub(crate) struct Reaper {
    pub(crate) spawner: Spawner,
    unloading: Arc<Atomic<bool>>,
}

impl Reaper {
    /// Whether the module waits for those tasks.
    pub(crate) fn is_unloading(&self) -> bool {
        self.unloading.load(Relaxed)
    }
}

/// Where the connections of one NI run in one CPU partition.
pub(crate) struct Sched {
    pub(crate) spawner: Spawner,
    pub(crate) reaper: Reaper,
    /// The CPUs whose completion vectors it uses.
    cpus: KVec<u32>,
    next_cpu: Atomic<usize>,
}

impl Sched {
    /// How many of its tasks run at once.
    pub(crate) fn width(&self) -> usize {
        self.cpus.len()
    }

    /// The CPU whose completion vector a new connection takes, unless the partition has none.
    pub(crate) fn next_cpu(&self) -> Option<u32> {
        let turn = self.next_cpu.fetch_add(1, Relaxed);
        self.cpus.get(turn.checked_rem(self.cpus.len())?).copied()
    }
}

/// Dropping it waits for all tasks.
pub(crate) struct Scheds {
    unloading: Arc<Atomic<bool>>,
    // Dropped in this order.
    partitions: KVec<(Workers, KVec<u32>)>,
    reapers: Workers,
    _managers: Workers,
}

impl Scheds {
    pub(crate) fn new(host: &lnet::Host) -> Result<Self> {
        // The threads' managers must not queue behind the end of many connections.
        let managers = Workers::plain()?;
        let reapers = Workers::plain()?;
        let unloading = Arc::new(Atomic::new(false), gfp()?)?;
        let mut numbers = 0..host.partitions();
        let partitions = filled(numbers.len(), || {
            let number = numbers.next().ok_or(EINVAL)?;
            let allowed = host.cpus(number)?;
            let mut cpus = allowed.list()?;
            cpus.truncate(config::schedulers(cpus.len()));
            let workers = Workers::on(allowed, cpus.len(), number, &managers.spawner())?;
            Ok((workers, cpus))
        })?;
        Ok(Self {
            unloading,
            partitions,
            reapers,
            _managers: managers,
        })
    }

    pub(crate) fn partitions(&self) -> usize {
        self.partitions.len()
    }

    pub(crate) fn reaper(&self) -> Reaper {
        Reaper {
            spawner: self.reapers.spawner(),
            unloading: self.unloading.clone(),
        }
    }

    pub(crate) fn of_partition(&self, number: u32) -> Result<Sched> {
        let (workers, all) = self.partitions.get(number as usize).ok_or(EINVAL)?;
        let mut cpus = KVec::new();
        cpus.extend_from_slice(all, gfp()?)?;
        Ok(Sched {
            spawner: workers.spawner(),
            reaper: self.reaper(),
            cpus,
            next_cpu: Atomic::new(0),
        })
    }
}

impl Drop for Scheds {
    fn drop(&mut self) {
        self.unloading.store(true, Relaxed);
    }
}
