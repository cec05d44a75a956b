// SPDX-License-Identifier: GPL-2.0

//! Mapping a message's pages and pointing a region at them, which is done without the connection's lock.
//!
//! The link asks for the first of its sources, sinks or GETs, and finds it pending. Whoever then drops
//! the lock runs the [`Job`], and has the link ask again.

use super::{
    identity::Identity,
    payload::{Finished, Payload},
};
use crate::{
    lnd::{
        ni::Ni,
        pool::{Count, Lease, PoolSet},
        waiters::Waiter,
    },
    lnet::{self, Msg},
    proto::{
        failure::Failure,
        plan::{self, Layout},
        regions::Purpose,
        totals::Resource,
    },
    rdma::Direction,
    support::{
        bounce::{Bounce, Staged},
        invariant::broken,
        pages::Pages,
        prelude::*,
        task::Wake,
    },
};
use core::task::Poll;
use kernel::sync::Arc;

/// It must be run, and given back to its [`Mapper`] or abandoned.
#[must_use]
pub(super) struct Job {
    /// It has the message.
    lease: Lease,
    purpose: Purpose,
    /// The bytes to map, and the entries that a WRITE may have.
    len: u32,
    sges: u32,
    /// Pages that are to stand in for a sink which no region can cover, and whether they do.
    bounce: Option<KBox<Bounce>>,
    bounced: bool,
    result: Result,
    pools: Arc<PoolSet>,
}

impl Job {
    #[inline(never)]
    pub(super) fn run(&mut self) {
        self.result = self.map();
    }

    /// It fails with `ERANGE` for a sink that no region can cover.
    fn map(&mut self) -> Result {
        let (ctx, mut len) = (&mut self.lease.ctx, self.len);
        if let Some(bounce) = self.bounce.take() {
            let (msg, _) = ctx.unmap().ok_or_else(|| broken!())?.into_parts();
            let staged = Staged::new(msg, Some(bounce));
            (len, self.bounced) = (staged.vector().len(), true);
            ctx.load(staged);
            self.pools.count(Count::BouncedSinks);
        }
        let mut layout = Layout::default();
        ctx.fill(len, |offset, len| layout.add(offset, len))?;
        let fits = self.pools.config.shape.fits(&layout, len);
        if self.purpose == Purpose::Source {
            let segments = ctx.map_sg(Direction::ToDevice)?;
            // Otherwise it is gathered, whatever that takes.
            if fits && plan::worth_registering(segments, self.sges) && !lnet::simulates_short_map()
            {
                let _ = ctx.map_mr();
            }
            return Ok(());
        }
        fits.then_some(()).ok_or(ERANGE)?;
        ctx.map_sg(Direction::FromDevice)?;
        if lnet::simulates_short_map() {
            return Err(EINVAL);
        }
        // An IOMMU whose pages are smaller than the host's can still put gaps between them.
        ctx.map_mr()
    }

    /// Fails its message, which no request has used.
    #[inline(never)]
    pub(super) fn abandon<T>(self, id: &Identity, ni: &Ni<T>, failure: Failure) {
        self.bounce
            .into_iter()
            .for_each(|it| self.pools.put_bounce(it));
        Finished::failed(Payload::Mapped(self.lease), failure).finalize(id, ni, &self.pools);
    }
}

enum Stage {
    Idle,
    /// The pools had no list or no region for the message, which is still where it was.
    Starved,
    /// They had no bounce pages.
    Bouncing(Job),
    Ready(Job),
    Running,
    Done(Job),
}

struct Slot {
    stage: Stage,
    waiter: Arc<Waiter>,
}

/// The jobs of one connection, one at a time for each [`Purpose`].
pub(super) struct Mapper {
    slots: [Slot; 3],
    sges: u32,
}

impl Mapper {
    /// `waker` is told when the pools have more. A WRITE may have `sges` entries.
    pub(super) fn new(waker: &Arc<dyn Wake>, sges: u32) -> Result<Self> {
        let slot = || {
            let stage = Stage::Idle;
            Waiter::new(waker).map(|waiter| Slot { stage, waiter })
        };
        let slots = [slot()?, slot()?, slot()?];
        Ok(Self { slots, sges })
    }

    fn slot(&mut self, purpose: Purpose) -> &mut Slot {
        let [source, put, get] = &mut self.slots;
        match purpose {
            Purpose::Source => source,
            Purpose::PutSink => put,
            Purpose::GetSink => get,
        }
    }

    /// Puts in `payload` what the job for a `purpose` has mapped, and gives its length.
    ///
    /// If there is no job, `new` is asked for the message and its length as soon as the pools have
    /// enough. It must leave `payload` empty.
    pub(super) fn poll(
        &mut self,
        (purpose, pools): (Purpose, &Arc<PoolSet>),
        payload: &mut Payload,
        new: impl FnOnce(&mut Payload) -> Option<(Msg, u32)>,
    ) -> Poll<Result<u32>> {
        let sges = self.sges;
        let Slot { stage, waiter } = self.slot(purpose);
        *stage = match core::mem::replace(stage, Stage::Starved) {
            Stage::Idle | Stage::Starved => {
                let has_region = purpose != Purpose::Source
                    || plan::worth_registering(payload.fragments(), sges);
                let Some(mut lease) = pools.take(purpose, has_region, waiter) else {
                    return Poll::Pending;
                };
                let Some((msg, len)) = new(payload) else {
                    pools.put(lease);
                    return Poll::Ready(Err(broken!()));
                };
                lease.ctx.load(Staged::new(msg, None));
                Stage::Ready(Job {
                    lease,
                    purpose,
                    len,
                    sges,
                    bounce: None,
                    bounced: false,
                    result: Ok(()),
                    pools: pools.clone(),
                })
            }
            Stage::Done(job) if job.result != Err(ERANGE) || job.bounced => {
                (*stage, *payload) = (Stage::Idle, Payload::Mapped(job.lease));
                return Poll::Ready(job.result.map(|()| job.len));
            }
            Stage::Done(mut job) | Stage::Bouncing(mut job) => {
                job.bounce = pools.take_bounce(waiter);
                match job.bounce {
                    Some(_) => Stage::Ready(job),
                    None => Stage::Bouncing(job),
                }
            }
            pending => pending,
        };
        Poll::Pending
    }

    pub(super) fn has_job(&self) -> bool {
        (self.slots.iter()).any(|slot| matches!(slot.stage, Stage::Ready(_)))
    }

    /// Takes a job that can be run. Sinks come first, as a peer waits for each.
    pub(super) fn take_job(&mut self) -> Option<Job> {
        let mut slots = self.slots.iter_mut().rev();
        slots
            .find(|slot| matches!(slot.stage, Stage::Ready(_)))?
            .take(Stage::Running)
    }

    /// Takes back a job that has been run.
    pub(super) fn store(&mut self, job: Job) {
        let purpose = job.purpose;
        self.slot(purpose).stage = Stage::Done(job);
    }

    /// Takes the jobs that are not running.
    pub(super) fn take_all(&mut self) -> [Option<Job>; 3] {
        self.slots.each_mut().map(|slot| slot.take(Stage::Idle))
    }

    /// What holds up the first message for a `purpose`, unless it is being mapped.
    pub(super) fn obstacle(&self, purpose: Purpose) -> Option<Resource> {
        match self.slots.get(purpose as usize)?.stage {
            Stage::Starved | Stage::Bouncing(_) => Some(Resource::Region),
            Stage::Idle | Stage::Done(_) => Some(Resource::Slot),
            Stage::Ready(_) | Stage::Running => None,
        }
    }
}

impl Slot {
    fn take(&mut self, next: Stage) -> Option<Job> {
        match core::mem::replace(&mut self.stage, next) {
            Stage::Bouncing(job) | Stage::Ready(job) | Stage::Done(job) => Some(job),
            Stage::Idle | Stage::Starved | Stage::Running => None,
        }
    }
}
