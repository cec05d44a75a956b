// SPDX-License-Identifier: GPL-2.0

//! Mapping a message's pages and pointing a region at them, without the connection's lock.
//!
//! The link asks for the first of its GETs, sinks or sources, and finds it pending. Whoever then drops
//! the lock runs the job, and has the link ask again.

use super::{
    payload::Payload,
    state::{Conn, State},
};
use crate::{
    lnd::{
        msg,
        pool::{Count, Pools, Resources},
    },
    lnet::{self, Msg, Outgoing},
    proto::{failure::Failure, link::Waiting, plan, regions::Want, wire::LnetHeader},
    rdma::{Direction, Mapping, RwCtx},
    support::{
        bounce::Staged, clock, invariant::broken, memory::gfp, pages::Pages, prelude::*, task::Task,
    },
};
use core::task::Poll;

/// What one thread does before it leaves the rest to the connection's tasks. It may be an application's.
const JOBS_AT_ONCE: usize = 4;

/// Each has one job at a time. They are run in this order.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Sink,
    Get,
    Source,
}

pub(super) enum Job {
    /// The sink of a message that LNet has accepted.
    Sink(Msg),
    /// A GET, which has no reply yet.
    Get(Outgoing),
    /// The first `len` bytes, for WRITEs of up to `sges` entries.
    Source { msg: Msg, len: u32, sges: u32 },
}

/// What a job has made.
pub(super) struct Mapped {
    pub(super) payload: Payload,
    /// The length of its message.
    pub(super) len: u32,
    /// Whether it is to be registered.
    pub(super) result: Result<bool>,
}

#[derive(Default)]
#[expect(clippy::large_enum_variant, reason = "the data path does not allocate")]
enum Slot {
    #[default]
    Empty,
    /// The pools had too little for it in that round, if it has been tried.
    Queued(Job, Option<u32>),
    Running,
    Done(Mapped),
}

/// The jobs of one connection.
#[derive(Default)]
pub(super) struct Mapper {
    slots: [Slot; 3],
    /// The GET that has left the backlog for its job.
    pub(super) next_get: Option<(Waiting, LnetHeader)>,
    /// Counts the runs of the connection's tasks, one of which follows when the pools have more.
    round: u32,
}

impl Mapper {
    #[inline(never)]
    pub(super) fn new() -> Result<KBox<Self>> {
        Ok(KBox::new(Self::default(), gfp()?)?)
    }

    fn slot(&mut self, kind: Kind) -> &mut Slot {
        let [sink, get, source] = &mut self.slots;
        match kind {
            Kind::Sink => sink,
            Kind::Get => get,
            Kind::Source => source,
        }
    }

    /// Takes what the job of a `kind` has made. If there is none, it queues a `new` one.
    pub(super) fn poll(&mut self, kind: Kind, new: impl FnOnce() -> Result<Job>) -> Poll<Mapped> {
        let slot = self.slot(kind);
        *slot = match core::mem::take(slot) {
            Slot::Done(mapped) => return Poll::Ready(mapped),
            Slot::Empty => match new() {
                Ok(job) => Slot::Queued(job, None),
                Err(error) => {
                    return Poll::Ready(Mapped {
                        payload: Payload::None,
                        len: 0,
                        result: Err(error),
                    })
                }
            },
            pending => pending,
        };
        Poll::Pending
    }

    /// Lets the jobs that found too little try again.
    pub(super) fn retry(&mut self) {
        self.round = self.round.wrapping_add(1);
    }

    fn due(&self) -> Option<Kind> {
        let due =
            |slot: &Slot| matches!(slot, Slot::Queued(_, tried) if *tried != Some(self.round));
        let mut kinds = [Kind::Sink, Kind::Get, Kind::Source]
            .into_iter()
            .zip(&self.slots);
        kinds.find(|(_, slot)| due(slot)).map(|(kind, _)| kind)
    }

    /// Whether [`Conn::map`] has something to do.
    pub(super) fn is_due(&self) -> bool {
        self.due().is_some()
    }
}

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
            let (kind, round) = (queues.mapper.due()?, queues.mapper.round);
            let slot = core::mem::replace(queues.mapper.slot(kind), Slot::Running);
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
                } => *queues.mapper.slot(kind) = slot,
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
        let slot = core::mem::take(self.state.lock().queues.as_mut()?.mapper.slot(kind));
        slot.into_msg(self, pools)
    }
}
