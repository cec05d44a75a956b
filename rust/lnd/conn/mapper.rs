// SPDX-License-Identifier: GPL-2.0

//! Maps a message's pages and points a region at them, without holding the connection's lock.
//!
//! When the link asks for its first source, sink or GET to be mapped, the answer is that the
//! mapping is pending. The thread that next drops the lock runs the [`Job`], and then has the link
//! ask again.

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
        memory::gfp,
        pages::Pages,
        prelude::*,
        task::Wake,
    },
};
use core::task::Poll;
use kernel::sync::Arc;

/// The mapping of one message. Whoever takes a job must run it and give it back to its [`Mapper`],
/// or else abandon it.
#[must_use]
pub(super) struct Job(KBox<Work>);

struct Work {
    /// The lease holds the message.
    lease: Option<Lease>,
    purpose: Purpose,
    /// How many bytes to map, and how many scatter/gather entries a WRITE may have.
    len: u32,
    sges: u32,
    /// Bounce pages for a sink that no region can cover, and whether they have replaced the sink.
    bounce: Option<KBox<Bounce>>,
    bounced: bool,
    result: Result,
    waiter: Arc<Waiter>,
    pools: Arc<PoolSet>,
}

impl Work {
    /// Maps the message. Fails with `ERANGE` for a sink that no region can cover.
    fn map(&mut self) -> Result {
        let (ctx, mut len) = (
            &mut self.lease.as_mut().ok_or_else(|| broken!())?.ctx,
            self.len,
        );
        if let Some(bounce) = self.bounce.take() {
            let (msg, _) = ctx.unmap().ok_or_else(|| broken!())?.into_parts();
            let staged = Staged::new(msg, Some(bounce));
            (len, self.bounced) = (staged.vector().len(), true);
            ctx.load(staged);
            self.pools.count(Count::BouncedSinks);
        }
        let mut layout = Layout::default();
        let entries = ctx.fill(len, |offset, len| layout.add(offset, len))?;
        let fits = self.pools.config.shape.fits(&layout, entries, len);
        if self.purpose == Purpose::Source {
            let segments = ctx.map_sg(Direction::ToDevice)?;
            // A source without a region is gathered, however many WRITEs that takes.
            if fits
                && plan::worth_registering(len, segments, self.sges)
                && !lnet::simulates_short_map()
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
        // This can still fail: an IOMMU whose pages are smaller than the host's can put gaps
        // between the pages.
        ctx.map_mr()
    }
}

impl Job {
    #[inline(never)]
    pub(super) fn run(&mut self) {
        self.0.result = self.0.map();
    }

    /// Fails the job's message, if it has one. No work request has used that message.
    #[inline(never)]
    pub(super) fn abandon<T>(mut self, id: &Identity, ni: &Ni<T>, failure: Failure) {
        let Work {
            lease,
            bounce,
            pools,
            ..
        } = &mut *self.0;
        bounce
            .take()
            .into_iter()
            .for_each(|it| pools.put_bounce(it));
        let payload = lease.take().map_or(Payload::None, Payload::Mapped);
        Finished::failed(payload, failure).finalize(id, ni, pools);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Idle,
    /// The pools had no scatter list or no region, so the message has not been taken yet.
    Starved,
    /// The pools had no bounce pages.
    Bouncing,
    Ready,
    /// The job has been taken to be run, or has been run and given back.
    Mapped,
}

/// The jobs of one connection, one at a time for each [`Purpose`].
pub(super) struct Mapper {
    stages: [Stage; 3],
    jobs: [Option<Job>; 3],
}

impl Mapper {
    /// `waker` is woken when an empty pool has items again. A WRITE may have `sges` entries.
    pub(super) fn new(pools: &Arc<PoolSet>, waker: &Arc<dyn Wake>, sges: u32) -> Result<Self> {
        let mut jobs = [None, None, None];
        for (job, purpose) in jobs.iter_mut().zip(Purpose::ALL) {
            let work = Work {
                lease: None,
                purpose,
                len: 0,
                sges,
                bounce: None,
                bounced: false,
                result: Ok(()),
                waiter: Waiter::new(waker)?,
                pools: pools.clone(),
            };
            *job = Some(Job(KBox::new(work, gfp()?)?));
        }
        let stages = [Stage::Idle; 3];
        Ok(Self { stages, jobs })
    }

    /// Once the job for `purpose` has run, moves its mapped message to `payload` and returns the
    /// mapped length.
    ///
    /// If no job has begun, calls `new` for a message as soon as the pools have enough items. `new`
    /// must leave `payload` empty. No more than `most` bytes are mapped.
    #[inline(always)]
    pub(super) fn poll(
        &mut self,
        purpose: Purpose,
        most: u32,
        payload: &mut Payload,
        new: impl FnOnce(&mut Payload) -> Option<Msg>,
    ) -> Poll<Result<u32>> {
        let index = purpose as usize;
        let (Some(stage), Some(Some(Job(work)))) =
            (self.stages.get_mut(index), self.jobs.get_mut(index))
        else {
            return Poll::Pending;
        };
        match *stage {
            Stage::Idle | Stage::Starved => {
                let has_region = purpose != Purpose::Source
                    || plan::worth_registering(most, payload.fragments(), work.sges);
                *stage = Stage::Starved;
                if let Some(mut lease) = work.pools.take(purpose, has_region, &work.waiter) {
                    let Some(msg) = new(payload) else {
                        work.pools.put(lease);
                        return Poll::Ready(Err(broken!()));
                    };
                    (work.len, work.bounced) = (msg.len().min(most), false);
                    lease.ctx.load(Staged::new(msg, None));
                    (*stage, work.lease) = (Stage::Ready, Some(lease));
                }
            }
            Stage::Ready => {}
            Stage::Mapped if work.result != Err(ERANGE) || work.bounced => {
                (*stage, *payload) = (
                    Stage::Idle,
                    work.lease.take().map_or(Payload::None, Payload::Mapped),
                );
                return Poll::Ready(work.result.map(|()| work.len));
            }
            Stage::Mapped | Stage::Bouncing => {
                work.bounce = work.pools.take_bounce(&work.waiter);
                *stage = if work.bounce.is_some() {
                    Stage::Ready
                } else {
                    Stage::Bouncing
                };
            }
        }
        Poll::Pending
    }

    pub(super) fn has_job(&self) -> bool {
        self.stages.contains(&Stage::Ready)
    }

    /// Takes a job that is ready to run. Sinks come first, because a peer waits for each sink.
    pub(super) fn take_job(&mut self) -> Option<Job> {
        let index = self
            .stages
            .iter()
            .rposition(|&stage| stage == Stage::Ready)?;
        *self.stages.get_mut(index)? = Stage::Mapped;
        self.jobs.get_mut(index)?.take()
    }

    /// Takes back a job that has been run.
    pub(super) fn store(&mut self, job: Job) {
        if let Some(place) = self.jobs.get_mut(job.0.purpose as usize) {
            *place = Some(job);
        }
    }

    /// Permanently takes the jobs that are not running.
    pub(super) fn take_all(&mut self) -> [Option<Job>; 3] {
        core::mem::take(&mut self.jobs)
    }

    /// The resource that the first message for `purpose` waits for, unless it is being mapped.
    pub(super) fn obstacle(&self, purpose: Purpose) -> Option<Resource> {
        self.jobs.get(purpose as usize)?.as_ref()?;
        match self.stages.get(purpose as usize)? {
            Stage::Starved | Stage::Bouncing => Some(Resource::Region),
            Stage::Idle | Stage::Mapped => Some(Resource::Slot),
            Stage::Ready => None,
        }
    }
}
