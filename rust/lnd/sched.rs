// SPDX-License-Identifier: GPL-2.0

//! The threads, workqueues and run queues that all NIs share.

use super::{config, pacing::Pacer, run_queue::RunQueue};
use crate::{
    lnet,
    support::{
        atomic::{Atomic, Relaxed},
        memory::gfp,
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
    /// Whether the module is unloading, and so waits for the teardown tasks.
    pub(crate) fn is_unloading(&self) -> bool {
        self.unloading.load(Relaxed)
    }
}

/// Where the connections of one NI run in one CPU partition.
pub(crate) struct Sched {
    pub(crate) spawner: Spawner,
    pub(crate) reaper: Reaper,
    pub(crate) queue: RunQueue,
    pub(crate) pacer: Pacer,
    /// The CPUs whose completion vectors the connections use.
    cpus: KVec<u32>,
    next_cpu: Atomic<usize>,
}

impl Sched {
    /// The CPU whose completion vector a new connection takes, or `None` if the partition has no
    /// CPU.
    pub(crate) fn next_cpu(&self) -> Option<u32> {
        let turn = self.next_cpu.fetch_add(1, Relaxed);
        self.cpus.get(turn.checked_rem(self.cpus.len())?).copied()
    }
}

struct Partition {
    // Dropped in this order.
    workers: Workers,
    queue: RunQueue,
    cpus: KVec<u32>,
}

impl Partition {
    fn new(host: &lnet::Host, number: u32) -> Result<Self> {
        let allowed = host.cpus(number)?;
        let cpus = allowed.list()?;
        let this = Self {
            workers: Workers::new(|place| host.workqueue(number, place))?,
            queue: RunQueue::new(config::schedulers(cpus.len()).try_into()?)?,
            cpus,
        };
        this.queue.start(number, allowed, &this.workers.spawner())?;
        Ok(this)
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        self.queue.retire();
    }
}

/// The threads and workqueues of all partitions. Dropping this waits for all tasks.
pub(crate) struct Scheds {
    unloading: Arc<Atomic<bool>>,
    // Dropped in this order. The pacer goes first, because its waiters would hold up the
    // partitions.
    pacer: Pacer,
    reapers: Workers,
    partitions: KVec<Partition>,
}

impl Scheds {
    pub(crate) fn new(host: &lnet::Host) -> Result<Self> {
        let mut partitions = KVec::new();
        for number in 0..host.partitions() {
            partitions.push(Partition::new(host, number)?, gfp()?)?;
        }
        Ok(Self {
            unloading: Arc::new(Atomic::new(false), gfp()?)?,
            pacer: Pacer::new()?,
            reapers: Workers::plain()?,
            partitions,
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
        let partition = self.partitions.get(number as usize).ok_or(EINVAL)?;
        let mut cpus = KVec::new();
        cpus.extend_from_slice(&partition.cpus, gfp()?)?;
        Ok(Sched {
            spawner: partition.workers.spawner(),
            queue: partition.queue.clone(),
            pacer: self.pacer.clone(),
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
