// SPDX-License-Identifier: GPL-2.0

//! Mapping a message's pages and pointing a region at them, without the connection's lock.

use super::{
    jobs::{Job, Kind, Mapped, Slot},
    payload::Payload,
    state::{Conn, State},
};
use crate::{
    lnd::{
        msg,
        pool::{Count, Pools, Resources},
    },
    lnet::{self, Msg},
    proto::{failure::Failure, plan, regions::Want},
    rdma::{Direction, Mapping, RwCtx},
    support::{bounce::Staged, clock, invariant::broken, pages::Pages, prelude::*, task::Task},
};

/// What one thread does before it leaves the rest to the connection's tasks. It may be an application's.
const JOBS_AT_ONCE: usize = 4;

/// Maps the first `len` bytes of a message, and gives the number of DMA segments. What is not used
/// stays in `spare`.
#[inline(never)]
fn map(
    payload: &mut Payload,
    spare: &mut Resources,
    len: u32,
    direction: Direction,
) -> Result<u32> {
    let msg = payload.take_msg().ok_or_else(|| broken!())?;
    let Some(list) = spare.list.take() else {
        *payload = Payload::Msg(msg);
        return Err(broken!());
    };
    let bounced = spare.bounce.is_some();
    let staged = Staged::new(msg, spare.bounce.take());
    let len = if bounced { staged.vector().len() } else { len };
    match Mapping::map_sg(list, staged, len, direction) {
        Ok(mapping) => {
            let segments = mapping.segments();
            *payload = Payload::Mapped(RwCtx::new(mapping));
            Ok(segments)
        }
        Err((error, staged, list)) => {
            let (msg, bounce) = staged.into_parts();
            (*payload, spare.list, spare.bounce) = (Payload::Msg(msg), Some(list), bounce);
            Err(error)
        }
    }
}

/// Undoes [`map`] and [`map_mr`], for a message that no queue pair has seen.
#[inline(never)]
fn unmap(payload: &mut Payload, spare: &mut Resources) -> Result {
    let Payload::Mapped(ctx) = core::mem::take(payload) else {
        return Err(broken!());
    };
    let (mapping, mr) = ctx.into_unused().map_err(|_| broken!())?;
    let (staged, list) = mapping.unmap();
    let (msg, bounce) = staged.into_parts();
    (*payload, spare.list, spare.bounce) = (Payload::Msg(msg), Some(list), bounce);
    spare.mr = spare.mr.take().or(mr);
    Ok(())
}

/// Points the region in `spare` at a mapped message. It stays there if that fails.
fn map_mr(payload: &mut Payload, spare: &mut Resources) -> Result {
    if lnet::simulates_short_map() {
        return Err(EINVAL);
    }
    let ctx = payload.mapped()?;
    ctx.map_mr(spare.mr.take().ok_or(ENOENT)?)
        .map_err(|(error, mr)| {
            spare.mr = Some(mr);
            error
        })
}

fn map_sink(payload: &mut Payload, spare: &mut Resources, pools: &Pools) -> Result<bool> {
    let len = payload.msg()?.len();
    if spare.bounce.is_none() {
        map(payload, spare, len, Direction::FromDevice)?;
        match map_mr(payload, spare) {
            // An IOMMU whose pages are smaller than the host's can put gaps between them.
            Err(error) if error == ERANGE => unmap(payload, spare)?,
            mapped => return mapped.map(|()| true),
        }
        spare.bounce = Some(pools.urgent_bounce()?);
    }
    pools.count(Count::BouncedSinks);
    map(payload, spare, len, Direction::FromDevice)?;
    map_mr(payload, spare).map(|()| true)
}

fn map_source(
    payload: &mut Payload,
    spare: &mut Resources,
    pools: &Pools,
    (len, sges): (u32, u32),
) -> Result<bool> {
    let segments = map(payload, spare, len, Direction::ToDevice)?;
    Ok(plan::worth_registering(segments, sges) && {
        spare.mr = pools.spare_region();
        // Without a region it is gathered, unless a dirty one fits it.
        let _ = map_mr(payload, spare);
        true
    })
}

impl Job {
    fn want(&self, pools: &Pools) -> Want {
        let bounce = |msg: &Msg| !pools.config.fits(msg.vector());
        match self {
            Self::Sink(msg) => Want::PutSink {
                bounce: bounce(msg),
            },
            Self::Get(get) => Want::GetSink {
                bounce: bounce(get.msg()),
            },
            Self::Source { .. } => Want::Source,
        }
    }

    fn into_msg(self, conn: &Conn) -> Msg {
        match self {
            Self::Sink(msg) | Self::Source { msg, .. } => msg,
            Self::Get(get) => get.expect_reply(&conn.ni.lnet),
        }
    }

    /// Gives the job back if the pools have too little. They then wake the connection's task.
    #[inline(never)]
    fn run(self, conn: &Conn, pools: &Pools, round: u32) -> Slot {
        let Some(mut spare) = pools.take(self.want(pools), &conn.waiter) else {
            return Slot::Queued(self, Some(round));
        };
        let get = matches!(self, Self::Get(_));
        let source = match self {
            // A source with gaps is gathered, whatever that takes.
            Self::Source { ref msg, len, sges } => {
                match pools.config.fits(msg.vector().prefix(len)) {
                    true => Some((len, sges)),
                    false => Some((len, u32::MAX)),
                }
            }
            _ => None,
        };
        let msg = self.into_msg(conn);
        let (len, unanswerable) = (msg.len(), get && !msg.has_reply());
        let mut payload = Payload::Msg(msg);
        let result = match source {
            Some(source) => map_source(&mut payload, &mut spare, pools, source),
            None if unanswerable => Err(EIO),
            None => map_sink(&mut payload, &mut spare, pools),
        };
        pools.put_any(spare);
        Slot::Done(Mapped {
            payload,
            len,
            result,
        })
    }
}

impl Slot {
    /// The message, unmapped.
    #[inline(never)]
    fn into_msg(self, conn: &Conn, pools: &Pools) -> Option<Msg> {
        match self {
            Self::Empty | Self::Running => None,
            Self::Queued(job, _) => Some(job.into_msg(conn)),
            Self::Done(Mapped { mut payload, .. }) => {
                let mut spare = Resources::default();
                if matches!(payload, Payload::Mapped(_)) {
                    unmap(&mut payload, &mut spare).ok()?;
                }
                pools.put_any(spare);
                payload.take_msg()
            }
        }
    }
}

impl Conn {
    /// Runs jobs that are due, and posts what they make possible. No lock may be held.
    pub(super) fn map(&self) {
        if let Some((msg, failure)) = self.run_jobs() {
            msg::abandon(msg, failure);
        }
    }

    /// Gives the message of a job during which the connection has closed.
    #[inline(never)]
    fn run_jobs(&self) -> Option<(Msg, Failure)> {
        let mut state = self.state.lock();
        for _ in 0..JOBS_AT_ONCE {
            let queues = state.queues.as_mut()?;
            let (kind, round) = (queues.jobs.due()?, queues.jobs.round);
            let slot = core::mem::replace(queues.jobs.slot(kind), Slot::Running);
            let pools = queues.pools.clone();
            drop(state);

            let slot = match slot {
                Slot::Queued(job, _) => job.run(self, &pools, round),
                other => other,
            };
            state = self.state.lock();
            match &mut *state {
                State {
                    closing: None,
                    queues: Some(queues),
                    ..
                } => queues.jobs.store(kind, slot),
                State { closing, .. } => {
                    let failure = *closing;
                    drop(state);
                    return slot.into_msg(self, &pools).zip(failure);
                }
            }
            if !state.post(self, clock::now()) {
                return None;
            }
        }
        Task::wake_one(&self.tasks);
        None
    }

    /// Fails the messages of a closing connection's jobs, other than those that are running.
    pub(super) fn abandon_jobs(&self, pools: &Pools, failure: Failure) {
        for kind in [Kind::Source, Kind::Sink, Kind::Get] {
            if let Some(msg) = self.take_job(pools, kind) {
                msg::abandon(msg, failure);
            }
        }
    }

    #[inline(never)]
    fn take_job(&self, pools: &Pools, kind: Kind) -> Option<Msg> {
        let slot = core::mem::take(self.state.lock().queues.as_mut()?.jobs.slot(kind));
        slot.into_msg(self, pools)
    }
}
